import sys

import pytest

from pipelines.reliability.budgets import COMMANDS, measure, prepare

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="peaks are measured with the module resource")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    prepare(folder := tmp_path_factory.mktemp("peaks"), 1000)
    return folder


@pytest.mark.parametrize("command", COMMANDS)
def test_the_smallest_budget_holds_and_the_first_refusal_names_enough(command, folder):
    named, smallest, peak = measure(folder, COMMANDS[command])
    assert peak <= smallest <= named

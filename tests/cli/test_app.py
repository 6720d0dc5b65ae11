import re
from importlib.metadata import version

import pytest
from typer.main import get_command

from bitstore.cli.app import app
from tests.cli.runner import run

COMMANDS = get_command(app).commands


def test_the_version_is_that_of_the_package():
    assert run("--version").out == f"bitstore {version('bitstore')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_every_flag_once_and_no_python_type(name):
    text = run(f"{name} --help").out
    flags = [each.opts[0] for each in COMMANDS[name].params if each.param_type_name == "option"]
    for flag in flags:
        assert len(re.findall(rf"^  (?:-\w, )?{flag} ", text, re.M)) == 1, flag
    assert not re.search(r"<str>|<list|None|[{}]|\[\[", text)


def test_help_lists_a_commands_own_flags_before_the_shared_ones():
    text = run("neighbors --help").out
    assert text.startswith("Usage: bitstore neighbors [OPTIONS] STORE [FILE...|STORE]\n")
    parts = [
        "--approximate",
        "Choosing from the store:",
        "--where",
        "Reading the table:",
        "--sheet",
        "--memory",
    ]
    assert sorted(parts, key=text.index) == parts


def test_a_table_in_the_place_of_a_model_is_not_called_damaged(tmp_path):
    (table := tmp_path / "table.csv").write_text("a,b\n1,2\n")
    message = run("predict", table, table, code=1).err
    assert "is not a bitstore model" in message and "damaged" not in message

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


@pytest.mark.parametrize("name", COMMANDS)
def test_a_flag_with_one_value_is_refused_if_it_is_given_twice(name):
    for each in COMMANDS[name].params:
        if each.param_type_name == "option" and not each.multiple:
            value = [] if each.is_flag else ["1"]
            last = [*each.opts, *each.secondary_opts][-1]
            message = run(name, each.opts[0], *value, last, *value, code=1).err
            assert each.opts[0] in message and "Give it once" in message


def test_conditions_that_are_given_one_by_one_must_all_hold(tmp_path):
    (table := tmp_path / "table.csv").write_text("a,b\n" + "".join(f"{i % 5},{i % 7}\n" for i in range(35)))
    run("build --nodes 64", table, "-o", store := tmp_path / "store")
    run(
        "train --model boost --target b --where 'a > 0' --where 'b < 6'", store, "-o", model := tmp_path / "m"
    )
    assert run("info --json", model).json()["rows"] == 24
    assert len(run("predict --where 'a == 1 or a == 2' --where 'b > 3'", model, store).frame()) == 6

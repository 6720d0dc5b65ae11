from typer.main import get_command

import bitstore
from bitstore.cli.app import app
from tests.cli.runner import run
from tests.store import kit


def test_every_command_that_only_reads_a_store_takes_a_version():
    others = {"demo", "build", "append", "add", "widen", "update", "delete", "drop", "compact", "versions"}
    for name, command in get_command(app).commands.items():
        assert any("--at" in each.opts for each in command.params) != (name in others), name


def test_versions_are_listed_read_and_forgotten(tmp_path):
    kit.build(kit.frame(), store := tmp_path / "store")
    bitstore.delete(store, "index < 8")
    assert [(each["command"], each["rows"]) for each in run("versions", store, "--json").json()] == [
        ("build", 50),
        ("delete", 42),
    ]
    assert run("info", store, "--at", "1", "--json").json()["rows"] == 50
    run("train", store, "--at", "1", "--model", "ridge", "-o", model := tmp_path / "model")
    assert run("info", model, "--json").json()["store_version"] == 1
    assert run("score", model, store, "--at", "1", "--json").json()["rows"] == 50
    run("copy", store, tmp_path / "copy", "--at", "1", "--where", "index < 20", "--without", "a")
    assert bitstore.open(tmp_path / "copy").table().shape == (20, 4)
    run("compact", store, "--keep", "1")
    assert [each["command"] for each in run("versions", store, "--json").json()] == ["erase"]

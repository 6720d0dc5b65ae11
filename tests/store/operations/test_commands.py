import json
import sys

import pytest

import bitstore
from bitstore.cli import main
from tests.store import kit


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", None)  # main replaces it
    kit.csv("first.csv", kit.frame())
    kit.csv("more.csv", kit.frame(9, 1, ["maybe"]))

    def run(command, code=0):
        monkeypatch.setattr(sys, "argv", ["bitstore", *command.split()])
        with pytest.raises(SystemExit) as end:
            main()
        output = capsys.readouterr()
        assert end.value.code == code, output
        return output

    return run


BUILD = "build first.csv -o s.zarr --target y --id name --nodes 70"


def test_the_life_of_a_store(run, tmp_path):
    out = run(BUILD).out
    assert all(word in out for word in ("category", "number", "classification", "50 rows × 70 nodes"))
    assert "up to date" in run(BUILD).err
    assert "1 new class(es): 'maybe'" in run("append s.zarr more.csv").err
    assert "--again" in run("append s.zarr more.csv", 1).err
    run("widen s.zarr more.csv first.csv --nodes 200")
    (tmp_path / "s.zarr/bits/c/3/1").unlink()
    assert run("verify s.zarr", 1).out == "bits/c/3/1 is missing\n"
    assert "bits/c/3/1 is missing: repaired" in run("verify s.zarr first.csv more.csv").out
    run("copy s.zarr s.zip --nodes 100")
    info = json.loads(run("info s.zip --json").out)
    assert [info[name] for name in ("rows", "nodes", "columns", "target")] == [
        59,
        100,
        ["a", "b", "colour"],
        "y",
    ]
    assert 0 < info["bytes"] < (tmp_path / "s.zip").stat().st_size
    assert "'maybe', 'no', 'yes'" in run("info s.zip").out
    store = bitstore.open("s.zip")
    assert kit.contents(store) == kit.expected(store.layer, [kit.frame(), kit.frame(9, 1, ["maybe"])])


def test_a_dry_run_writes_nothing(run, tmp_path):
    assert "task: regression" in run("build first.csv -o s.zarr --target 1 --dry-run").out
    assert "-o STORE" in run("build first.csv", 1).err
    assert not (tmp_path / "s.zarr").exists()


def test_like_task_and_overwrite(run):
    run(f"{BUILD} --kind dense --unscaled --seed 3")
    run("build more.csv -o t.zarr --like s.zarr")
    layer = bitstore.open("t.zarr").layer
    assert (layer.kind, layer.scale, layer.seed, layer.n_nodes) == ("dense", False, 3, 70)
    assert "--overwrite" in run("build more.csv -o t.zarr --target a", 1).err
    run("build more.csv -o t.zarr --target a --task classification --overwrite")
    assert len(bitstore.open("t.zarr").target_info.labels) == 9

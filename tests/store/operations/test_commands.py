import subprocess
import sys

import pytest

import bitstore
from tests.cli.runner import run
from tests.store import kit


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kit.csv("first.csv", kit.frame())
    kit.csv("more.csv", kit.frame(9, 1, ["maybe"]))


BUILD = "build first.csv -o s.zarr --target y --id name --nodes 70"


def test_the_life_of_a_store(tmp_path):
    out = run(BUILD).out
    assert all(word in out for word in ("category", "number", "classification", "50 rows × 70 nodes"))
    assert "up to date" in run(BUILD).err
    assert "1 new class(es): 'maybe'" in run("append s.zarr more.csv").err
    assert "--again" in run("append s.zarr more.csv", code=1).err
    run("widen s.zarr more.csv first.csv --nodes 100")
    run("widen s.zarr --nodes 200")
    (tmp_path / "s.zarr/bits/c/3/1").unlink()
    assert run("verify s.zarr", code=1).out == "bits/c/3/1 is missing\n"
    assert "bits/c/3/1 is missing: repaired" in run("verify s.zarr first.csv more.csv").out
    (tmp_path / "s.zarr/bits/c/0/1").unlink()
    assert "--repair" in run("verify s.zarr", code=1).err
    run("verify s.zarr --repair")
    run("copy s.zarr s.zip --nodes 100")
    info = run("info s.zip --json").json()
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


def test_columns_are_carried_added_and_left_out_of_a_copy():
    out = run(f"{BUILD} --carry b").out
    assert "2 columns and 1 carried" in out and "keeps the values" in out
    kit.csv("new.csv", kit.frame()[["name"]].assign(c=kit.frame().a ** 2))
    assert "Added 'c', joined by 'name'" in run("add s.zarr new.csv").err
    info = run("info s.zarr --json").json()
    assert (info["columns"], info["carried"], info["has_columns"]) == (["a", "colour", "c"], ["b"], True)
    run("copy s.zarr bare.zarr --bits-only")
    assert "not stored" in run("info bare.zarr").out


def test_info_describes_a_model_too():
    run(BUILD)
    run("train s.zarr -o m.model --model ridge")
    assert run("info m.model --json").json()["target"] == "y"


@pytest.mark.parametrize("command", ["info s.zarr", "info typo.zarr", "build typo.csv -o t.zarr"])
def test_info_and_a_mistyped_path_load_no_heavy_library(command):
    run(BUILD)
    arguments = [sys.executable, "-X", "importtime", "-m", "bitstore", *command.split()]
    result = subprocess.run(arguments, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode == 0) == ("typo" not in command) and "typer" in loaded
    assert not loaded & {"numba", "dask", "pandas", "pyarrow", "scipy", "zarr", "sklearn"}


def test_a_dry_run_writes_nothing(tmp_path):
    assert "task: regression" in run("build first.csv -o s.zarr --target 1 --dry-run").out
    assert "-o STORE" in run("build first.csv", code=1).err
    assert not (tmp_path / "s.zarr").exists()


def test_like_task_and_overwrite():
    run(f"{BUILD} --kind dense --unscaled --seed 3")
    run("build more.csv -o t.zarr --like s.zarr")
    layer = bitstore.open("t.zarr").layer
    assert (layer.kind, layer.scale, layer.seed, layer.n_nodes) == ("dense", False, 3, 70)
    assert "--overwrite" in run("build more.csv -o t.zarr --target a", code=1).err
    run("build more.csv -o t.zarr --target a --task classification --overwrite")
    assert len(bitstore.open("t.zarr").target_info.labels) == 9

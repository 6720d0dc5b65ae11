import json
import sys

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore.cli import main


@pytest.fixture
def run(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["bitstore", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return command


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("explain"), np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 70, 200), "mood\x1b[31m": rng.choice(["up", "down"], 200)})
    frame.assign(group=np.where(frame.age > 40, "old", "young")).to_csv(folder / "rows.csv", index=False)
    bitstore.build(folder / "rows.csv", folder / "rows.zarr", target="group", nodes=512)
    return folder


def trained(run, folder, name, *flags):
    path = folder / f"{name}.model"
    assert run("train", folder / "rows.zarr", "-o", path, "--model", name, "--overwrite", *flags)[0] == 0
    return path


def test_a_tree_is_printed_as_nested_rules(run, folder):
    code, out, _ = run("explain", trained(run, folder, "tree", "--param", "max_depth=1"))
    assert code == 0 and out.startswith("if age ") and "\nelse:\n    '" in out and len(out.splitlines()) == 4


def test_nodes_are_printed_with_control_characters_spelled_out(run, folder):
    model = trained(run, folder, "knn")
    code, out, err = run("explain", model, "--top", 7)
    assert code == 0 and len(out.splitlines()) == 7 and "first ones" in err
    assert "\x1b" not in out and r"mood\x1b[31m" in out
    report = json.loads(run("explain", model, "--node", 3, "--node", 500, "--json")[1])
    assert [rule["node"] for rule in report["rules"]] == [3, 500]


def test_columns_are_ranked_and_plotted(run, folder, tmp_path):
    model = trained(run, folder, "xgboost", "--encoding", "words8", "--param", "n_estimators=5")
    code, out, _ = run("explain", model, folder / "rows.csv", "--plot", tmp_path / "columns.png")
    assert code == 0 and "rise in error" in out and out.splitlines()[1].startswith("age ")
    assert (tmp_path / "columns.png").read_bytes().startswith(b"\x89PNG")
    report = json.loads(run("explain", model, folder / "rows.csv", "--json", "--max-rows", 50)[1])
    assert report["rows"] == 50 and report["columns"][0]["importance"] > 0.3


def test_refusals(run, folder):
    model = trained(run, folder, "knn")
    for flags, cause in (
        (["--plot", "x.png"], "MODEL FILE"),
        ([folder / "rows.zarr"], "no raw rows"),
        (["--node", 512], "0 to 511"),
        (["--tree", 0], "no trees"),
    ):
        code, out, err = run("explain", model, *flags)
        assert code == 1 and not out and cause in err


def test_export_says_how_the_classes_are_numbered(run, folder, tmp_path):
    code, _, err = run("export", folder / "rows.zarr", "-o", tmp_path / "x.npy", "--encoding", "words64")
    assert code == 0 and "0 = 'old', 1 = 'young'" in err and np.load(tmp_path / "x.npy").shape == (200, 8)

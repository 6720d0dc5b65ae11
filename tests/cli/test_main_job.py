import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bitstore.cli import main
from bitstore.cli.learn import MODEL_HELP
from bitstore.workflows.catalogue import MODELS
from tests.samples import classes_of, mixed_table, signal

TABLE = mixed_table(200)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has a table and its store. Gives stdout, or stderr if refused."""
    monkeypatch.chdir(tmp_path)

    def run(line, refused=False):
        monkeypatch.setattr(sys, "argv", ["bitstore", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == refused, err
        assert "\x1b" not in out + err
        return err if refused else out

    TABLE.assign(name=[f"row {row}" for row in range(200)], y=classes_of(TABLE)).to_csv("t.csv", index=False)
    run("build t.csv --target y --id name --nodes 512 -o t.zarr")
    return run


def test_train_and_predict_from_a_file_and_from_a_store(run):
    assert "Validation error" in run("train t.zarr --nodes 300 -o m --memory 4GB --workers 1 --time-limit 5m")
    run("predict m t.csv -o a.csv --probabilities")
    run("predict m t.zarr -o b.parquet")
    a, b = pd.read_csv("a.csv"), pd.read_parquet("b.parquet")
    assert a.columns.tolist() == [
        "name",
        "prediction",
        "probability_high",
        "probability_low",
        "probability_middle",
    ]
    assert a["name"].tolist() == b["name"].tolist() == [f"row {row}" for row in range(200)]
    assert a["prediction"].tolist() == b["prediction"].tolist()
    assert (a["prediction"] == classes_of(TABLE)).mean() > 0.95
    TABLE[TABLE.columns[::-1]][5:6].to_csv("one.csv", index=False)
    assert run("predict m one.csv").split() == ["prediction", a["prediction"][5]]


def test_evaluate_compares_models_and_draws_widths(run, tmp_path):
    results = json.loads(run("evaluate t.zarr --model kernel --model knn --param n_neighbors=3 --json"))
    assert [result["model"] for result in results] == ["kernel", "knn"]
    assert all(result["error"] < result["trivial"]["error"] / 2 for result in results)
    lines = run("evaluate t.zarr --plot widths.png --time-order").splitlines()
    assert [line.split()[1] for line in lines[1:]] == ["64", "256", "512", "guess"]
    assert (tmp_path / "widths.png").read_bytes().startswith(b"\x89PNG")


def test_another_target_on_the_same_store(run):
    pd.DataFrame({"amount": signal(TABLE), "shop": np.arange(200) // 10}).to_csv("more.csv", index=False)
    [result] = json.loads(run("evaluate t.zarr --labels more.csv --target amount --groups shop --json"))
    assert result["r2"] > 0.9
    run("train t.zarr --labels more.csv --target amount -o m")
    run("predict m t.csv -o a.csv")
    np.testing.assert_allclose(pd.read_csv("a.csv")["prediction"], signal(TABLE), atol=0.3)


@pytest.mark.parametrize(
    "line, message",
    [
        ("train t.zarr -o t.csv --overwrite", "not a bitstore model"),
        ("train t.zarr -o m --nodes 513", "has 512 nodes"),
        ("train t.zarr -o m --memory 100MB", "Use --memory"),
        ("train t.zarr -o m --model best", "kernel, "),
        ("train t.zarr -o m --param depth=3", "alpha, "),
        ("train t.zarr -o m --time-limit soon", "like 90"),
        ("train t.zarr -o m --target flag", "--labels"),
        ("train none.zarr -o m", "none.zarr"),
        ("evaluate t.zarr --folds 1", "--folds must be"),
        ("evaluate t.zarr --groups name --time-order", "Choose one"),
        ("evaluate t.zarr --plot t.csv", ".png"),
        ("predict t.csv t.csv", "not a bitstore model"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(run, tmp_path, line, message):
    assert message in run(line, refused=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.csv", "t.zarr"]


def test_prediction_refuses_a_missing_column_another_layer_and_an_existing_output(run, tmp_path):
    run("train t.zarr -o m")
    TABLE.drop(columns="size").to_csv("short.csv", index=False)
    assert "size" in run("predict m short.csv -o a.csv", refused=True)
    run("build t.csv --target y --seed 1 --nodes 512 -o other.zarr")
    assert "another layer" in run("predict m other.zarr -o a.csv", refused=True)
    assert not (tmp_path / "a.csv").exists()
    assert "--overwrite" in run("predict m t.csv -o short.csv", refused=True)


def test_the_demo(run):
    lines = [
        line.split() for line in run("demo").splitlines() if line.startswith(("kernel", "true", "predicted"))
    ]
    assert float(lines[0][2].rstrip("%")) < 3
    assert lines[1][1:] == lines[2][1:]


def test_help_lists_every_model_and_loads_no_heavy_library():
    assert set(MODEL_HELP.replace(",", "").rstrip(".").split()) - {"or"} == set(MODELS)
    code = "import sys, bitstore.cli; print({'numpy', 'pandas', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore.learners.registry import MODELS
from tests.cli.runner import run
from tests.workflows.customers import customers

TABLE = customers(200)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learn")
    TABLE.to_csv(folder / "t.csv", index=False)
    run("build --target churned --id key --carry shop --nodes 512", folder / "t.csv", "-o", folder / "t.zarr")
    run("train --model knn", folder / "t.zarr", "-o", folder / "knn.model")
    return folder


@pytest.fixture(autouse=True)
def files(made, tmp_path, monkeypatch):
    """Each test runs in its own copy of the folder. Gives the contents of the files there."""
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "work"))
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_model_from_train_is_the_one_from_python():
    out = run("train t.zarr --nodes 300 -o m --memory 4GB --time-limit 5m --param solver=exact").out
    assert f"the trivial guess gives {np.mean(TABLE['churned'] == 'yes'):.2%}" in out
    model = bitstore.train("t.zarr", nodes=300, time_limit=300, parameters={"solver": "exact"})
    assert run("info m --json").json() == bitstore.model_info(model)
    assert "'age', 'calls'" in run("info m").out
    of_file = run("predict m t.csv --probabilities").frame()
    run("predict m t.zarr -o b.parquet")
    assert list(of_file) == ["key", "prediction", "probability_no", "probability_yes"]
    assert of_file[["key", "prediction"]].values.tolist() == pd.read_parquet("b.parquet").values.tolist()
    np.testing.assert_allclose(of_file["probability_yes"], model.predict_proba(TABLE)[:, 1], atol=1e-6)


def test_evaluate_compares_models_and_draws_widths():
    results = run("evaluate t.zarr --model ridge --model knn --param n_neighbors=3 --json").json()
    assert [result["model"] for result in results] == ["ridge", "knn"]
    assert results[0]["error"] < results[0]["trivial"]["error"]
    lines = run("evaluate t.zarr --model knn --plot widths.png --time-order").out.splitlines()
    assert [line.split()[1] for line in lines[1:5]] == ["64", "256", "512", "guess"]
    assert Path("widths.png").read_bytes().startswith(b"\x89PNG")
    assert "Without the" in run("evaluate t.zarr --model knn --only age --only plan").out


def test_another_experiment_on_the_same_store():
    run("train t.zarr --model ridge --target spend --only age --only plan --where 'calls > 1' -o m")
    TABLE[["plan", "spend", "age"]].to_csv("few.csv", index=False)
    assert run("score m few.csv --json").json()["r2"] > 0.9
    assert run("score m t.zarr --where 'calls <= 1' --json").json()["rows"] == (TABLE["calls"] <= 1).sum()
    assert run("score m few.csv").out.split()[:4] == ["model", "RMSE", "R²", "MAE"]


def test_thresholds_by_hand_and_by_a_metric():
    assert "Thresholds 'no' 0." in run("train t.zarr --model knn --optimize f1 -o m").out
    out = run("predict m t.csv --threshold 0.1 --probabilities").frame()
    assert ((out["prediction"] == "yes") == (out["probability_yes"] >= 0.1)).all()


@pytest.mark.parametrize(
    "line, message",
    [
        ("train t.zarr -o t.csv --overwrite", "not a bitstore model"),
        ("train t.zarr -o m --nodes 513", "512 nodes"),
        ("train t.zarr -o m --memory 100MB", "Use --memory"),
        ("train t.zarr -o m --param depth=3", "time_limit"),
        ("train t.zarr -o m --time-limit soon", "like 90"),
        ("train t.zarr -o m --target flag", "'flag'"),
        ("evaluate t.zarr --folds 1", "--folds must be"),
        ("evaluate t.zarr --groups key --time-order", "Choose one"),
        ("evaluate t.zarr --test ./t.zarr/", "training error"),
        ("evaluate t.zarr --plot t.csv", ".png"),
        ("predict t.csv t.csv", "not a bitstore model"),
        ("predict knn.model t.zarr -o t.csv", "--overwrite"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(files, line, message):
    before = files()
    assert message in run(line, code=1).err
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        "predict knn.model t.csv -o t.csv",
        "predict knn.model t.csv -o ./t.zarr/../knn.model",
        "predict knn.model t*.csv -o t.csv",
        "predict knn.model t.zarr -o t.zarr/zarr.json",
        "train t.zarr --labels knn.model -o knn.model",
        "evaluate t.zarr --labels t.csv -o t.csv",
        "propagate t.zarr --labels t.csv -o t.csv",
        "cluster t.zarr -k 2 --labels t.csv -o t.csv",
        "neighbors t.zarr t.csv -o t.csv",
        "score model.png t.csv --plot model.png",
        "explain model.png --plot model.png",
        "export t.zarr -o t.zarr/own.parquet",
        "build t.zarr/own.parquet -o t.zarr",
    ],
)
def test_no_command_replaces_what_it_reads(files, line):
    shutil.copy("knn.model", "model.png")
    TABLE.to_parquet("t.zarr/own.parquet")
    before = files()
    assert "which this command reads" in run(line, "--overwrite", code=1).err
    assert files() == before


def test_prediction_refuses_a_missing_column_and_another_layer():
    TABLE.drop(columns="age").to_csv("short.csv", index=False)
    assert "age" in run("predict knn.model short.csv -o a.csv", code=1).err
    run("build t.csv --target churned --seed 1 --nodes 512 -o other.zarr")
    assert "another layer" in run("predict knn.model other.zarr -o a.csv", code=1).err
    assert not Path("a.csv").exists()


def test_the_demo():
    text = run("demo").out
    lines = [line.split() for line in text.splitlines()]
    losses = [
        float(line.split()[-3]) for line in text.splitlines() if line.startswith(("bitstore", "CatBoost"))
    ]
    assert len(losses) >= 2 and losses[0] < 0.98 * min(losses[1:])
    assert ["4", "delete", "19,983"] in lines and sum(line[:1] in (["new1"], ["new3"]) for line in lines) == 2


QUICK_LINES = """
import sys
from bitstore.cli import main

for line in sys.argv[1:]:
    sys.argv = ["bitstore", *line.split()]
    try:
        main()
    except SystemExit as end:
        print("exit", end.code or 0)
print("loaded", {"pandas", "dask", "numba", "sklearn"} & set(sys.modules))
"""


def test_help_and_mistyped_paths_and_flags_load_no_heavy_library():
    lines = {
        "train --help": 0,
        "info knn.model": 0,
        "train t.zar -o m": 1,
        "train t.zarr -o no/m": 1,
        "train t.zarr -o m --model best": 1,
        "train t.zarr -o m --optimize f2": 1,
        "train t.zarr -o m --nodse 3": 2,
        "predict knn.model t.cvs": 1,
        "score knn.mode t.csv": 1,
        "evaluate t.zarr --test none.zarr": 1,
        "build t.cvs -o s.zarr": 1,
    }
    out = subprocess.run([sys.executable, "-c", QUICK_LINES, *lines], capture_output=True, text=True).stdout
    assert [int(line[5:]) for line in out.splitlines() if line.startswith("exit ")] == list(lines.values())
    assert out.endswith("loaded set()\n") and all(name in out for name in MODELS)

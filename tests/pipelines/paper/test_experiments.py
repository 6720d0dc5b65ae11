import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from matplotlib.image import imread
from sklearn.dummy import DummyClassifier
from sklearn.svm import LinearSVC

import bitstore
from pipelines.paper.comparing import collect
from pipelines.paper.datasets import BUNDLED, DataSet, bundled_sets, folder_sets, holdout_splits
from pipelines.paper.experiments import BITSTORE, EXPERIMENTS, RAW, STANDARDISED, _svm_on_words
from pipelines.paper.plots import rainclouds
from pipelines.paper.results import measurements
from pipelines.paper.running import measure_table
from pipelines.paper.settings import QUICK
from pipelines.paper.trials import Classify, Cluster, hide_labels
from pipelines.paper.views import DENSE, PAIRS, Bits, Categories, Columns, Split, Table, Words

needs_liblinear = pytest.mark.skipif(not find_spec("liblinear"), reason="liblinear is not installed")

ROOT = Path(__file__).parents[3]


def paper(*arguments):
    command = [sys.executable, "-m", "pipelines.paper", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def table(n_rows=80, seed=0):
    rng = np.random.default_rng(seed)
    size, colour = rng.normal(size=n_rows), rng.choice(["red", "green", "blue", None], n_rows)
    noise = np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows))
    kind = np.where(size > 0, "big", np.where(colour == "red", "red", "other"))
    return pd.DataFrame({"size": size, "colour": colour, "noise": noise, "kind": kind})


def data_set(frame, seed=0):
    return DataSet.of("toy", frame, 1000, seed)


def split_of(data, folder):
    train, test = data.frame[:60], data.frame[60:]
    return Split(train, test, data.y[:60], data.y[60:], folder, {PAIRS: 256, DENSE: 256}, "4GB", 0)


@needs_liblinear
def test_the_quick_mode_runs_every_experiment_and_goes_on_where_it_stopped(tmp_path):
    pytest.importorskip("xgboost")
    """One small table does, since each table costs a process and eight fits of the default model."""
    tables, out = tmp_path / "tables", tmp_path / "out"
    tables.mkdir()
    table(60).drop(columns="noise").to_csv(tables / "toy.csv", index=False)
    first = paper("--quick", "--data", tables, "--out", out)
    assert first.returncode == 0, first.stderr
    report, lines = (out / "report.md").read_text("utf-8"), pd.read_csv(out / "scores.csv")
    for name, experiment in EXPERIMENTS.items():
        own = lines[lines["experiment"] == name]
        assert set(own["set"]) == {"toy"} and imread(out / f"{name}.png").std() > 0
        assert f"## {experiment.title}" in report and f"| {name} |" in report
        if not experiment.original_classes:
            assert {RAW, STANDARDISED, "paper: 64-bit words", BITSTORE} <= set(own["arm"])
    assert lines.query("experiment == 'peers' and arm == @BITSTORE and score == 'error'")["value"].item() < 20
    assert not list(out.rglob("*.zarr"))

    saved = {path: path.stat().st_mtime_ns for path in out.rglob("*.json")}
    [lost] = (path for path in saved if "pipelines.Cluster" in (text := path.read_text()) and "dense" in text)
    lost.unlink()
    assert paper("clustering", "--quick", "--data", tables, "--out", out).returncode == 0
    assert [path for path, time in saved.items() if path.stat().st_mtime_ns != time] == [lost]
    scored = "experiment == 'clustering' and score not in ['seconds', 'peak MB']"
    assert (
        pd.read_csv(out / "scores.csv").query(scored).values.tolist() == lines.query(scored).values.tolist()
    )


def test_the_bundled_sets_and_their_picture(tmp_path):
    sets = bundled_sets(QUICK.rows, 0)
    assert [(data.name, len(data.y)) for data in sets] == [(name, QUICK.rows) for name in BUNDLED]
    errors = pd.DataFrame({BITSTORE: [1.0, 4, 2, 9], RAW: [3.0, 3, 3, 3]}, index=BUNDLED)
    rainclouds([("SVM", "error", errors)], "Title", tmp_path / "errors.png")
    assert imread(tmp_path / "errors.png").std() > 0


def test_a_result_is_keyed_by_data_settings_and_seed(tmp_path):
    def paths(frame, settings=QUICK):
        wanted = measurements(["clustering"], data_set(frame), settings, tmp_path)
        return {measurement.path for measurement in wanted}

    usual, other_cell, other_label = paths(table()), table(), table()
    complete = other_cell.dropna().index[0]
    other_cell.loc[complete, "size"] += 1e-9
    other_label.loc[other_label.dropna().query("kind == 'big'").index[0], "kind"] = "red"
    assert usual == paths(table()) == paths(table(), replace(QUICK, widths=(1,)))
    assert not usual & (paths(other_cell) | paths(other_label))
    assert not usual & (paths(table(), replace(QUICK, seed=1)) | paths(table(), replace(QUICK, restarts=4)))
    assert len(usual - paths(table(), replace(QUICK, nodes=64))) == 1


@needs_liblinear
def test_a_layer_is_built_once_at_its_widest_and_an_unfinished_table_is_left_out(tmp_path, monkeypatch):
    built, build = [], bitstore.build

    def counted(*given, **settings):
        if "kind" in settings:
            built.append((settings["kind"], settings["nodes"]))
        return build(*given, **settings)

    monkeypatch.setattr(bitstore, "build", counted)
    settings = replace(QUICK, widths=(64, 256), memory="4GB")
    wanted = list(measurements(["width"], data_set(table()), settings, tmp_path))
    assert measure_table(wanted) == []
    assert sorted(built) == [("dense", 256), ("pairs", 256)]
    assert len(collect(wanted).query("score == 'error'")) == len(wanted)
    wanted[-1].path.unlink()
    assert collect(wanted).empty


def test_a_measurement_that_fails_is_named_and_the_others_go_on(tmp_path):
    wanted = list(measurements(["clustering"], data_set(table()), replace(QUICK, memory="1MB"), tmp_path))
    failures = measure_table(wanted[::-1])
    assert [measurement.path.exists() for measurement in wanted] == [True, True, False, False]
    assert len(failures) == 2 and failures[0].startswith("toy, k-means, bitstore: A memory budget")


@pytest.mark.parametrize(
    "view", [Columns(True), Columns(False), Categories(), Words(PAIRS, 128), Words(DENSE, 128)]
)
def test_the_test_part_has_no_say_in_any_view(tmp_path, view):
    data = data_set(table())
    changed = data.frame.copy()
    changed.loc[61:, "x0"], changed.loc[61:, "x1"] = 1e6, "unseen"
    one, other = (
        view.of(split_of(replace(data, frame=frame), tmp_path / name))
        for name, frame in (("one", data.frame), ("other", changed))
    )
    pd.testing.assert_frame_equal(pd.DataFrame(one[0]), pd.DataFrame(other[0]))
    pd.testing.assert_frame_equal(pd.DataFrame(one[1][:1]), pd.DataFrame(other[1][:1]))
    assert not pd.DataFrame(one[1]).equals(pd.DataFrame(other[1]))


def test_words_are_the_bits_as_binary_fractions(tmp_path):
    split = split_of(data_set(table()), tmp_path)
    bits = Bits(DENSE, 128).of(split)[1].bits().reshape(20, 2, 64)
    np.testing.assert_allclose(Words(DENSE, 128).of(split)[1], bits @ 2.0 ** np.arange(-64, 0), rtol=1e-6)


def test_scores_on_cases_worked_by_hand(tmp_path):
    frame = pd.DataFrame({"x0": [0.0, 1, 2, 100, 101, 102]})
    split = Split(
        frame, frame[:4], np.array([5, 5, 5, 5, 2, 2]), np.array([5, 2, 2, 9]), tmp_path, {}, "4GB", 0
    )
    assert Classify(Table(), DummyClassifier(), True).run(split) == pytest.approx(
        {"error": 75, "training error": 100 / 3}
    )
    scores = Cluster(Columns(False), EXPERIMENTS["clustering"].arms(QUICK)[0].trial.learner, (2, 28)).run(
        split
    )
    assert scores["purity"] == pytest.approx([500 / 6, 100])
    assert scores["adjusted Rand index"] == pytest.approx([100 * (4 - 2.8) / (6.5 - 2.8), 0])


def test_the_papers_tables_are_complete_and_have_two_classes():
    frame = table().assign(
        empty=np.where(np.arange(80) % 4, np.nan, 1.0), target=lambda rows: rows.pop("kind")
    )
    binary, complete = data_set(frame).as_in_the_paper(), table().dropna()
    assert binary.frame.shape == (len(complete), 3) and not binary.frame.isna().any(axis=None)
    np.testing.assert_array_equal(binary.y, binary.frame["x0"] > 0)


@given(st.lists(st.integers(0, 1), min_size=20, max_size=700), st.sampled_from([0.5, 0.9]))
def test_splits_and_hidden_labels(labels, share):
    y = np.array(labels)
    splits = holdout_splits(y, 50)
    tested = np.concatenate([test for _, test in splits])
    assert len(set(tested)) == len(tested) >= min(50, len(y))
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(len(y))) and abs(len(test) - len(y) / 10) < 1
    kept = hide_labels(y, share, 0)
    assert set(kept) - {-1} == set(y) and (kept[kept >= 0] == y[kept >= 0]).all()
    assert abs((kept < 0).sum() - share * len(y)) <= 2


def test_any_folder_of_tables(tmp_path):
    table().to_csv(tmp_path / "a.v2.csv.gz", index=False, float_format="%.3f", na_rep="?")
    table().round(3).to_csv(tmp_path / "b.tsv", sep="\t", index=False)
    table().round(3).rename(columns={"kind": "target"}).iloc[:, [3, 0, 1, 2]].to_parquet(
        tmp_path / "c.parquet"
    )
    (tmp_path / "INDEX.tsv").write_text("name\tcredit\n")
    sets = folder_sets(tmp_path, 50)
    assert [data.name for data in sets] == ["a.v2", "b", "c"]
    assert len({data.digest for data in sets}) == 1 and sets[0].frame.shape == (50, 3)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no CSV, TSV or Parquet tables"),
        ({"a.csv": ""}, "Cannot read"),
        ({"a.csv": table(5).to_csv()}, "5 labelled rows"),
        ({"a.csv": table().drop(columns="kind").to_csv()}, "values in 'noise'"),
        ({"a.csv": table().to_csv(), "a.tsv": table().to_csv(sep="\t")}, "two tables named a"),
    ],
    ids=["none", "empty", "short", "regression", "twice"],
)
def test_folders_that_are_refused(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(bitstore.TableError, match=message):
        folder_sets(tmp_path, 1000)


@needs_liblinear
def test_a_larger_c_is_the_svm_on_words_as_integers(tmp_path):
    """With 8 bits, where the smallest C still regularises, and so the solution is unique."""
    split = split_of(data_set(table(120)).as_in_the_paper(), tmp_path)
    trial = _svm_on_words(replace(QUICK, memory="4GB"), 256, as_integers=True, size=8).trial
    X, y = trial.view.of(split)[0], split.y_train
    whole = X.words().view(np.uint8).astype(float)
    theirs = LinearSVC(C=1e-6, intercept_scaling=256, tol=1e-8).fit(whole, y).decision_function(whole)
    ours = trial.learner.set_params(tol=1e-8).fit(X, y).decision_function(X)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)

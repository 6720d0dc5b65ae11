import numpy as np
import pandas as pd
import pytest

import bitstore
from tests.cli.runner import run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("explain"), np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 70, 200), "mood\x1b[31m": rng.choice(["up", "down"], 200)})
    frame.assign(group=np.where(frame.age > 40, "old", "young")).to_csv(folder / "rows.csv", index=False)
    bitstore.build(folder / "rows.csv", folder / "rows.zarr", target="group", nodes=512)
    return folder


def trained(folder, name, *flags):
    run("train", folder / "rows.zarr", "-o", folder / f"{name}.model", "--model", name, "--overwrite", *flags)
    return folder / f"{name}.model"


def test_a_tree_is_printed_as_nested_rules(folder):
    out = run("explain", trained(folder, "tree", "--param", "max_depth=1")).out
    assert out.startswith("if age ") and out.splitlines()[2] == "else:"


def test_without_rows_the_columns_come_first_with_control_characters_spelled_out(folder):
    model = trained(folder, "logistic")
    out = run("explain", model, "--top", 7).out
    assert out.splitlines()[1].startswith("age ") and out.count("# node ") == 7
    assert "\x1b" not in out and r"mood\x1b[31m" in out
    report = run("explain", model, "--node", 3, "--node", 500, "--json").json()
    assert [rule["node"] for rule in report["rules"]] == [3, 500]


def test_columns_are_ranked_and_plotted(folder, tmp_path):
    model = trained(folder, "tree", "--encoding", "words8")
    out = run("explain", model, folder / "rows.csv", "--plot", tmp_path / "columns.png").out
    assert "rise in log loss" in out and out.splitlines()[1].startswith("age ")
    assert (tmp_path / "columns.png").read_bytes().startswith(b"\x89PNG")
    report = run("explain", model, folder / "rows.zarr", "--json", "--max-rows", 50).json()
    assert report["rows"] == 50 and report["columns"][0]["importance"] > 1


def test_refusals(folder, tmp_path):
    model, bits = trained(folder, "knn"), tmp_path / "bits.zarr"
    bitstore.copy(folder / "rows.zarr", bits, bits_only=True)
    for flags, cause in (
        (["--target", "group"], "MODEL FILE"),
        ([bits], "no raw rows"),
        (["--node", 512], "0 to 511"),
        (["--tree", 0], "no trees"),
    ):
        out, err, _ = run("explain", model, *flags, code=1)
        assert not out and cause in err


def test_export_says_how_the_classes_are_numbered(folder, tmp_path):
    err = run("export", folder / "rows.zarr", "-o", tmp_path / "x.npy", "--encoding", "words64").err
    assert "0 = 'old', 1 = 'young'" in err and np.load(tmp_path / "x.npy").shape == (200, 8)


def test_export_of_some_rows_for_another_target(folder, tmp_path):
    run("export --target age --where 'age > 60'", folder / "rows.zarr", "-o", tmp_path / "x.parquet")
    out, store = pd.read_parquet(tmp_path / "x.parquet"), bitstore.open(folder / "rows.zarr")
    ages, nodes = pd.read_csv(folder / "rows.csv")["age"], np.flatnonzero(~store.layer.nodes_reading(["age"]))
    assert (
        list(out) == ["age", *(f"node_{node}" for node in nodes)]
        and out["age"].tolist() == ages[ages > 60].tolist()
    )
    np.testing.assert_array_equal(out.iloc[:, 1:], store.bits.bits()[ages > 60][:, nodes])


def test_a_monotone_effect_is_said_in_words_and_shown(folder):
    model, words = folder / "monotone.model", "the probability of 'young' never rises as 'age' rises"
    assert words in run("train", folder / "rows.zarr", "-o", model, "--monotone", "AGE=-1").out
    assert words in run("info", model).out
    header, *lines = run("explain --effect age --top 5", model, folder / "rows.csv").out.splitlines()
    assert header.split(maxsplit=1) == ["age", "probability of 'young'"]
    shares = [float(line.split()[1]) for line in lines]
    assert len(shares) == 5 and shares == sorted(shares, reverse=True) and shares[0] - shares[-1] > 0.8
    assert "\x1b" not in run("explain --effect", "mood\x1b[31m", model).out
    for flags, message in [
        ("--monotone age", "COL=1"),
        ("--monotone age=1 --monotone age=-1", "two signs"),
        ("--monotone age=1 --model boost --model svm", "'svm' cannot take --monotone"),
    ]:
        assert message in run(f"evaluate {flags}", folder / "rows.zarr", code=1).err

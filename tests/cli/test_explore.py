import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

import bitstore
from tests import sizes
from tests.cli.runner import run


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Three far groups, of which the third has no label."""
    folder = tmp_path_factory.mktemp("explore")
    rows, groups = make_blobs(
        [30] * 3, centers=[[0, 0, 0], [9, 9, 0], [20, 9, 9]], shuffle=False, random_state=0
    )
    frame = pd.DataFrame(rows, columns=["a", "b", "c"]).assign(key=[f"r{row:02}" for row in range(90)])
    frame["kind"] = np.where(np.arange(90) % 10, None, np.array(["ash", "elm", None])[groups])
    frame.to_csv(folder / "rows.csv", index=False)
    bitstore.build(folder / "rows.csv", folder / "s.zarr", target="kind", id="key", nodes=1024, kind="pairs")
    return folder / "s.zarr", folder / "rows.csv", frame, groups


def test_cluster_compares_several_k_and_writes_the_best(made, tmp_path):
    store, _, frame, groups = made
    pd.DataFrame({"truth": groups}).to_csv(tmp_path / "truth.csv", index=False)
    out = tmp_path / "out.csv"
    result = run("cluster", store, "-k", "2-3,6", "-o", out, "--labels", tmp_path / "truth.csv", "--json")
    two, three, six = result.json()
    assert three["chosen"] and three["adjusted_rand_index"] == three["purity"] == six["purity"] == 1
    assert two["purity"] == pytest.approx(2 / 3) and two["inertia"] > three["inertia"] > six["inertia"]
    written = pd.read_csv(out)
    assert list(written) == ["key", "cluster", "cluster_2", "cluster_3", "cluster_6"]
    assert written["key"].tolist() == frame["key"].tolist() and written["cluster"].equals(
        written["cluster_3"]
    )


def test_cluster_keeps_its_scores_out_of_piped_rows(made):
    result = run("cluster", made[0], "-k", 3, "--nodes", 500)
    assert result.frame()["cluster"].value_counts().tolist() == [30] * 3
    assert "purity" in result.err and "Cluster 2: 30 rows (33%)" in result.err


def test_propagate_says_where_each_label_came_from(made, shrink):
    shrink(sizes.SMALL_FRAMES)
    store, _, frame, _ = made
    written = run("propagate", store).frame()
    assert written["key"].tolist() == frame["key"].tolist()
    assert written["prediction"].tolist() == ["ash"] * 30 + ["elm"] * 60
    assert written["source"].tolist() == (["given"] + ["propagated"] * 9) * 6 + ["nearest"] * 30
    assert written["confidence"].round(6).tolist() == [1] * 60 + [0] * 30


def test_neighbors_of_a_file_of_a_store_and_of_the_stored_rows(made, shrink):
    shrink(sizes.SMALL_FRAMES)
    store, table, frame, _ = made
    of_file = run("neighbors", store, table, "-k", 3, "--nodes", 700).frame()
    assert list(of_file) == ["key", "row", "rank", "neighbor", "distance", "neighbor_key", "neighbor_kind"]
    bits = bitstore.open(store).bits[:, :700].bits()
    assert (
        of_file["distance"].tolist()
        == (bits[of_file["row"]] != bits[of_file["neighbor"]]).sum(axis=1).tolist()
    )
    first = of_file[of_file["rank"] == 1]
    assert first["key"].tolist() == first["neighbor_key"].tolist() == frame["key"].tolist()
    assert of_file.equals(run("neighbors", store, store, "-k", 3, "--nodes", 700).frame())
    others = run("neighbors", store, "-k", 2, "--nodes", 700).frame()
    assert others["neighbor"].tolist() == of_file["neighbor"][of_file["rank"] > 1].tolist()
    assert others["key"].tolist() == np.repeat(frame["key"], 2).tolist()
    assert others["neighbor_key"].tolist() == frame["key"][others["neighbor"]].tolist()


def test_neighbors_and_labels_among_some_rows_and_columns(made):
    store, _, frame, _ = made
    near = run("neighbors -k 1 --where 'b > 5' --only c", store).frame()
    assert near["row"].tolist() == list(range(30, 90)) and (near["neighbor"] >= 30).all()
    assert near["neighbor_key"].tolist() == frame["key"][near["neighbor"]].tolist()
    assert np.median(np.abs(frame["c"][30:].to_numpy() - frame["c"][near["neighbor"]].to_numpy())) < 0.1
    spread = run("propagate --where 'c < 5' --without c", store).frame()
    assert spread["prediction"].tolist() == ["ash"] * 30 + ["elm"] * 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cluster", "-k", "91"], "91 clusters of 90 rows"),
        (["cluster", "-k", "5-2"], "Write -k like"),
        (["cluster", "-k", "1-999999999999"], "at most 100"),
        (["neighbors", "-k", "90"], "90 neighbours among 89 other rows"),
        (["neighbors", "--id", "key"], "need a FILE"),
        (["propagate", "-k", "90"], "90 neighbours"),
    ],
)
def test_refusals_write_nothing(made, tmp_path, arguments, message):
    assert message in run(arguments[0], made[0], *arguments[1:], "-o", tmp_path / "out.csv", code=1).err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["svm", "logistic", "ridge", "knn"])
def test_the_models_train_and_predict_by_name(made, tmp_path, name):
    store, table, _, _ = made
    run("train", store, "-o", tmp_path / "model", "--model", name, "--nodes", 512)
    written = run("predict", tmp_path / "model", table).frame()
    assert written["prediction"][:60].tolist() == ["ash"] * 30 + ["elm"] * 30

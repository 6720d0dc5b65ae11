import numpy as np
import pandas as pd
import pytest

import bitstore


def segments(n_rows, seed):
    """Three far groups, which `income`, `day` and `plan` tell apart, and one column of noise."""
    rng = np.random.default_rng(seed)
    group = np.arange(n_rows) % 3
    table = {
        "income": (np.array([20_000, 50_000, 90_000])[group] + rng.normal(0, 2000, n_rows)).round(),
        "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(400 * group + rng.integers(30, size=n_rows), "D"),
        "plan": np.array(["basic", "plus", None])[group],
        "noise": rng.normal(size=n_rows),
    }
    return pd.DataFrame(table), group


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return bitstore.build(segments(300, 0)[0], tmp_path_factory.mktemp("segments") / "s.zarr", nodes=1024)


def test_clusters_are_described_drawn_and_applied_to_new_rows(store, tmp_path):
    found = bitstore.cluster(store, 3, save=tmp_path / "m", plot=tmp_path / "clusters.svg")
    table, _ = segments(300, 0)
    for group, plan in enumerate(["plan is basic", "plan is plus", "plan is empty"]):
        cluster = found.clusters[found.labels[group]]
        texts = {trait["column"]: trait["text"] for trait in cluster["traits"]}
        low, high = np.quantile(table["income"][group::3], [0.1, 0.9], method="inverted_cdf")
        assert cluster["size"] == 100 and set(texts) == {"income", "day", "plan"}
        assert (
            texts["plan"] == f"{plan}: 100% (others 0%)" and plan in (tmp_path / "clusters.svg").read_text()
        )
        assert texts["income"].startswith(f"income {low:,.0f} to {high:,.0f} (others ")
        assert texts["day"].startswith(f"day {2021 + group}-")
    new, groups = segments(30, 1)
    out = bitstore.predict(tmp_path / "m", new, reasons=1)
    assert out["prediction"].tolist() == found.labels[groups].tolist() and "noise" not in set(out["reason_1"])


def test_a_store_of_bits_alone_is_described_by_its_nodes(store, tmp_path):
    found = bitstore.cluster(bitstore.copy(store.location, tmp_path / "bits.zarr", bits_only=True), 3)
    assert all(cluster["traits"][0]["text"].endswith(": 100% (others 0%)") for cluster in found.clusters)


def test_only_the_chosen_rows_and_columns_count(store, tmp_path):
    found = bitstore.cluster(store, 2, tmp_path / "out.csv", only="noise", where="income > 30000")
    assert [[trait["column"] for trait in cluster["traits"]] for cluster in found.clusters] == [["noise"]] * 2
    assert pd.read_csv(tmp_path / "out.csv")["row"].tolist() == np.flatnonzero(np.arange(300) % 3).tolist()

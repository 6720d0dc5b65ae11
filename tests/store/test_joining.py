"""`add` and a table of labels are matched to the stored rows in one way."""

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import TableError
from bitstore.workflows.labels import LabelTable
from tests.store import kit

N = 120
ORDER = np.random.default_rng(0).permutation(N)
VALUES = np.arange(N) / 4
KEYS = {
    "text": np.array([f"C-{row:04}" for row in range(N)], object),
    "counter": np.arange(N),
    "whole": np.arange(N) * 7919 % 1009 + 5000,
    "repeated": np.arange(N) // 3,
}


@pytest.fixture(params=["add", "labels"])
def join(request, path):
    """Gives the column `v` of a table in the order of a store that has these ids."""

    def joined(keys, table):
        stored = kit.frame(N).assign(name=keys)
        store = kit.build(kit.csv(path.with_name("stored.csv"), stored), path, nodes=64, overwrite=True)
        if request.param == "add":
            return bitstore.add(path, table).table("v").v.tolist()
        return LabelTable(table, store).column("v", "regression")[1].tolist()

    return joined


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("spelling", ["frame", "csv", "floats"])
def test_ids_under_another_name_are_not_matched_by_position(join, tmp_path, kind, spelling):
    def given(rows):
        table = pd.DataFrame({"customer": KEYS[kind][rows], "v": VALUES[rows]})
        table = table.astype(float) if spelling == "floats" and kind != "text" else table
        return table if spelling == "frame" else kit.csv(tmp_path / "new.csv", table)

    with pytest.raises(TableError, match="'customer' holds the store's ids in another order"):
        join(KEYS[kind], given(ORDER))
    assert join(KEYS[kind], given(np.arange(N))) == VALUES.tolist()


def test_so_are_ids_of_which_a_few_differ_or_two_are_swapped(join):
    changed, swapped = KEYS["text"][ORDER], KEYS["text"].copy()
    changed[:5], swapped[-2:] = list("vwxyz"), KEYS["text"][:-3:-1]
    for keys in (changed, swapped):
        with pytest.raises(TableError, match="another order"):
            join(KEYS["text"], pd.DataFrame({"customer": keys, "v": VALUES}))


def test_counts_that_lie_among_the_ids_are_no_ids(join):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.integers(18, 70, N), "visits": random.integers(0, N, N), "v": VALUES})
    assert join(KEYS["counter"], table) == VALUES.tolist()


def test_a_frames_index_is_joined_by_if_it_has_the_ids_name_and_else_refused(join):
    table = pd.DataFrame({"v": VALUES}, KEYS["text"]).iloc[ORDER]
    assert join(KEYS["text"], table.rename_axis("name")) == VALUES.tolist()
    for name in (None, "customer"):
        with pytest.raises(TableError, match="index holds the store's ids"):
            join(KEYS["text"], table.rename_axis(name))
    with pytest.raises(TableError, match="index is a shuffle"):
        join(KEYS["text"], pd.DataFrame({"v": VALUES}).iloc[ORDER])


@pytest.mark.parametrize(
    ("stored", "given"),
    [
        (KEYS["whole"], KEYS["whole"] + 0.0),
        (KEYS["whole"] + 0.0, KEYS["whole"]),
        ([f"{row}.0" if row % 2 else f"{row}" for row in range(N)], KEYS["counter"]),
    ],
)
def test_a_whole_number_matches_with_or_without_zero_decimals(join, tmp_path, stored, given):
    table = pd.DataFrame({"name": given, "v": VALUES}).iloc[ORDER]
    assert join(stored, kit.csv(tmp_path / "new.csv", table)) == VALUES.tolist()


def test_ids_that_differ_only_in_zeros_stay_apart(join, tmp_path):
    keys = np.array([spelling % (row // 3) for row, spelling in enumerate(["%d", "%d.0", "0%d"] * (N // 3))])
    table = pd.DataFrame({"name": keys, "v": VALUES}).iloc[ORDER]
    assert join(keys, kit.csv(tmp_path / "new.csv", table)) == VALUES.tolist()


def test_repeated_ids_match_as_floats_in_the_stores_order(join, tmp_path):
    table = pd.DataFrame({"name": KEYS["repeated"] + 0.0, "v": VALUES})
    assert join(KEYS["repeated"], kit.csv(tmp_path / "new.csv", table)) == VALUES.tolist()


def test_an_index_that_was_saved_with_its_frame_is_not_overlooked(join, tmp_path):
    table, parquet = pd.DataFrame({"v": VALUES}, KEYS["text"]).iloc[ORDER], tmp_path / "new.parquet"
    table.rename_axis("name").to_parquet(parquet)
    assert join(KEYS["text"], parquet) == VALUES.tolist()
    table.rename_axis("customer").to_parquet(parquet)
    table.to_csv(tmp_path / "new.csv")
    for file in (parquet, tmp_path / "new.csv"):
        with pytest.raises(TableError, match="holds the store's ids in another order"):
            join(KEYS["text"], file)


def test_a_file_is_searched_for_ids_in_the_layout_that_its_scan_found(path, tmp_path):
    kit.build(kit.frame(N), path, carry="a")
    kit.frame(9, 1).to_csv(source := tmp_path / "more.csv", index=False, header=False)
    assert bitstore.append(path, source).n_rows == N + 9
    (source := tmp_path / "new.csv").write_text("A title\n\nv;w\n" + "1,5;2\n2,5;3\n3,5;1\n" * 43)
    assert bitstore.add(path, source).table("v").v[:3].tolist() == [1.5, 2.5, 3.5]

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

import bitstore
from bitstore import StoreError
from bitstore.runtime import Plan
from bitstore.store.ids import Ids
from tests.store import kit

TIGHT = Plan(450_000_000, 1)
TEXTS = st.lists(st.sampled_from([None, "a", "b", "é", "7", "07", "7.0"]), max_size=12)


def ids_of(texts, step=5):
    return Ids(lambda: (pa.array(texts[at : at + step], pa.string()) for at in range(0, len(texts), step)))


def found(ids, among, plan=TIGHT):
    """For each row that has a match, the first."""
    pairs = [pair for rows, others in ids.find(among, plan) for pair in zip(rows, others, strict=True)]
    return dict(reversed(pairs))


@given(TEXTS, TEXTS, st.integers(1, 6))
def test_lookups_agree_with_python(ours, theirs, step):
    ids, others = ids_of(ours), ids_of(theirs, step)
    assert found(ids, others) == {row: theirs.index(x) for row, x in enumerate(ours) if x and x in theirs}
    repeats = [row for row, text in enumerate(ours) if text and text in ours[:row]]
    assert ids.first_repeat(TIGHT) == (repeats[0] if repeats else None)
    assert ids.equals(others) == (ours == theirs) and ids.equals(ids_of(ours, step))


def test_more_ids_than_fit_in_one_hash_table():
    order = np.random.default_rng(0).permutation(400_000)
    ids, shuffled = (ids_of(numbers.astype(str), 50_000) for numbers in (np.arange(400_000), order))
    runs = list(shuffled.find(ids, TIGHT))
    rows, others = map(np.concatenate, zip(*runs, strict=True))
    assert len(runs) > 4 and len(rows) == 400_000 and np.array_equal(order[rows], others)
    assert shuffled.first_repeat(TIGHT) is None
    assert ids_of(np.append(order, order[300_000]).astype(str), 50_000).first_repeat(TIGHT) == 400_000


def test_only_a_whole_numbers_zero_decimals_are_taken_off():
    texts = ["18.0", "-3.00", "0.0", "1.10", "018.0", "a.0", "1.0.0", "10", None]
    (stripped,) = ids_of(texts, 20).without_zero_decimals().read()
    assert stripped.to_pylist() == ["18", "-3", "0", *texts[3:]]


def test_stored_ids_are_those_of_their_version_and_are_checked(path):
    table = kit.frame().assign(name=[None if row % 9 == 0 else "é" * row for row in range(50)])
    ids = Ids.of_store(kit.build(table, path).snapshot)
    bitstore.append(path, kit.frame(5, 1))
    assert pa.chunked_array(ids.read()).to_pylist() == [None if pd.isna(x) else x for x in table.name]
    (path / "ids/c/1").write_bytes((path / "ids/c/0").read_bytes())
    with pytest.raises(StoreError, match="ids/c/1"):
        list(ids.read())

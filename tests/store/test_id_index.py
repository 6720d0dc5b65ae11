import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bitstore
from bitstore import BitstoreError, TableError
from bitstore.store.backends.folder import Folder
from bitstore.store.id_index import hashes
from tests import sizes
from tests.store import kit


@pytest.fixture
def reads(hook):
    """The chunks of ids that are read."""
    keys, read = [], Folder.read

    def recorded(files, key, limit):
        keys.extend([key] * key.startswith("ids/c/"))
        return read(files, key, limit)

    hook(Folder, "read", recorded)
    return keys


def index_files(store):
    return {name: at for name, at in store.snapshot.record.files.items() if name.startswith("cache/ids/")}


def test_the_hash_is_the_one_of_the_specification():
    def expected(text):
        x = 0xCBF29CE484222325
        for byte in text.encode():
            x = (x ^ byte) * 0x100000001B3 % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    texts = ["skipped", "", "7", "é0-1", "a long id " * 9]
    assert hashes(pa.array(texts)[1:]).tolist() == list(map(expected, texts[1:]))


def test_get_agrees_with_pandas_among_repeated_and_empty_ids(path, shrink):
    shrink(sizes.SHORT_SORTS)
    random = np.random.default_rng(0)
    table = kit.frame(750).assign(name=[f"k{n}" if n % 9 else None for n in random.integers(0, 900, 750)])
    store, known = kit.build(table, path), table.name.dropna().unique()
    for ids in (*np.array_split(known, 20), known, known[[3, 1, 3]]):
        expected = pd.concat(table[table.name == each] for each in ids)
        pd.testing.assert_frame_equal(store.get(ids), expected)
    view = store.select(where="colour == 'red'")
    red, other = (
        table.dropna().drop_duplicates("name", keep=False).query(f"colour {s} 'red'") for s in ("==", "!=")
    )
    assert view.get(red.name.iloc[5], "a").equals(red[5:6][["a"]]) and view.get([]).empty
    for unknown in ("nobody", other.name.iloc[0], None):
        with pytest.raises(BitstoreError, match=f"No row has the 'name' '{unknown}'"):
            view.get(unknown)


def test_lookups_read_only_the_chunks_that_hold_their_ids(path, reads):
    kit.build(table := kit.frame(610).assign(name=range(610)), path)
    reads.clear()
    assert bitstore.open(path).get([333.0], "a").a.tolist() == [table.a[333]]
    bitstore.update(path, pd.DataFrame({"name": ["333.0"], "y": "no"}))
    bitstore.append(path, kit.frame(5, 1).assign(name=range(700, 705)))
    assert set(reads) == {"ids/c/16", "ids/c/30"}
    with pytest.raises(TableError, match="in the store already"):
        bitstore.append(path, kit.frame(2, 2).assign(name=["800", "17.0"]))


def test_appends_and_deletions_leave_the_index_of_one_build(path, tmp_path):
    table = kit.frame(200)
    kit.build(table[:10], path)
    for start in range(10, 200, 38):
        bitstore.append(path, table[start : start + 38])
    assert index_files(bitstore.open(path)) == index_files(kit.build(table, tmp_path / "whole")) != {}
    store = bitstore.delete(path, ids=["é0-170"])
    assert index_files(store) == index_files(kit.build(table.drop(170), tmp_path / "less"))
    assert bitstore.open(path, at=3).get("é0-50").index.tolist() == [50]


def test_a_damaged_index_is_passed_over_and_repaired(path):
    files = index_files(kit.build(kit.frame(100), path))
    for file in path.glob("ledger/files/*"):
        file.write_bytes(bytes(8))
    assert bitstore.open(path).get("é0-50").index.tolist() == [50]
    assert bitstore.verify(path, repair=True).repaired and index_files(bitstore.open(path)) == files

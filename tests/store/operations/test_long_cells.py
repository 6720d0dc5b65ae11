"""Blocks and files are bounded by the bytes of their cells, and no result depends on where they end."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import bitstore
from bitstore.layer import rules_for
from bitstore.store.operations import chunk_shapes
from bitstore.tables import ReadOptions, open_table
from tests import sizes
from tests.store import kit

LIMIT, LONG = sizes.TEXT_BYTES, 70_000


def notes(n_rows, seed, long=()):
    words = np.random.default_rng(seed).choice(
        ["the", "rent", "was", "paid", "late", "in", "full"], (n_rows, 9)
    )
    texts = [" ".join(row) + " again" * (LONG // 6) * (at in long) for at, row in enumerate(words)]
    return kit.frame(n_rows, seed).assign(note=texts)


@pytest.fixture(autouse=True)
def small_files(shrink):
    shrink(sizes.SMALL_TEXT_FILES)


def largest_file(path):
    return max(pq.read_table(file).nbytes for file in path.glob("table/*/*.parquet"))


def test_every_job_cuts_its_files_where_cells_are_long(path):
    first, more = notes(70, 0, range(20, 45)), notes(40, 1, range(3, 25))
    added = first[["name"]].assign(reply=notes(70, 2, range(0, 70, 3)).note)
    kit.build(first, path, text="note")
    bitstore.add(path, added[::-1], text="reply")
    more = more.assign(a=more.a + 3, reply=notes(40, 3).note)
    store = bitstore.widen(path, nodes=bitstore.append(path, more).n_nodes + 100)
    assert kit.contents(store) == kit.expected(store.layer, [first.merge(added), more])
    assert largest_file(path) < LIMIT + 2 * LONG

    files = kit.snapshot(path)
    for folder in ("bits", "table", "ids"):
        shutil.rmtree(path / folder)
    assert bitstore.verify(path, [first, more, added[::-1]]).ok
    assert kit.snapshot(path) == files


@pytest.mark.parametrize("steps", [12, 25, 40])
def test_chunks_that_several_blocks_share_are_whole_after_an_interruption(path, steps):
    tables = [notes(21, 0), notes(60, 1, range(50)).assign(b=5.0)]
    kit.build(tables[0], path, text="note")
    assert kit.dies(steps, lambda: bitstore.append(path, tables[1]))
    store = bitstore.append(path, tables[1])
    assert kit.contents(store) == kit.expected(store.layer, tables)


@pytest.mark.parametrize("role", ["text", "carry"])
def test_a_few_long_cells_need_no_large_budget(path, tmp_path, monkeypatch, role, shrink):
    shrink(sizes.MEDIUM_TEXT_FILES)
    monkeypatch.setitem(chunk_shapes.CHUNKS, "bits", (1024, 128))
    monkeypatch.setitem(chunk_shapes.CHUNKS, "table", (2**16,))
    bitstore.build(notes(300, 0), path, "y", nodes=64, **{role: "note"})
    more = notes(6000, 1)
    more.loc[5997:, "note"] = "late " * 190_000 + "again"
    store = bitstore.append(path, kit.csv(tmp_path / "more.csv", more), memory="700MB")
    pd.testing.assert_series_equal(store.table("note").note[300:], more.note, check_index=False)
    assert len(list(path.glob("table/0/*"))) < 6


def test_blocks_end_where_their_text_is_enough():
    table = notes(200, 0, range(20, 170))
    opened = open_table(table, options=ReadOptions(text=["note"]), rules=rules_for("mixed"))
    blocks = list(opened.blocks(190))
    sizes = [block.arrays["note"].nbytes for block in blocks]
    assert [block.start for block in blocks] == [0, 80, 140, 190] and max(sizes) < 2**22 + 2 * LONG
    assert [text for block in blocks for text in block.arrays["note"].to_pylist()] == table.note.tolist()

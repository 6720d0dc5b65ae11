"""A stream must give what the whole table gives, wherever its batches end."""

import gzip
import io
from itertools import pairwise
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bitstore
from bitstore import TableError
from bitstore.schema import FULL
from bitstore.tables import fingerprint, open_table
from tests import sizes
from tests.cli.runner import run
from tests.store import kit
from tests.tables.every_type import assert_same_cells, every_type, whole

SHORT_PIECES = {"tables.readers.streams.BATCH_CELLS": 1000}


class OnlyTheInterface:
    def __init__(self, reader):
        self.reader = reader

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


def spans(n_rows, seed):
    return pairwise([0, *np.sort(np.random.default_rng(seed).integers(0, n_rows, 9)).tolist(), n_rows])


def frames(frame, seed=0):
    return (frame[start:stop] for start, stop in spans(len(frame), seed))


def batches(frame, seed=0):
    batch = pa.RecordBatch.from_pandas(frame, preserve_index=False)
    return (batch[start:stop] for start, stop in spans(len(frame), seed))


def reader(frame, seed=0):
    parts = list(batches(frame, seed))
    return pa.RecordBatchReader.from_batches(parts[0].schema, parts)


STREAMS = [frames, batches, reader, lambda *given: OnlyTheInterface(reader(*given))]


@pytest.mark.parametrize("seed", range(len(STREAMS)))
def test_a_stream_is_read_as_its_whole_table(seed):
    frame = every_type(seed)
    expected = open_table(frame, target="label", rules=FULL, values=True)
    with sizes.shrunk(SHORT_PIECES):
        table = open_table(STREAMS[seed](frame, seed), target="label", rules=FULL, values=True)
    assert len(table.local_parts()) > 1 and table.schema == expected.schema
    assert_same_cells(whole(table), whole(expected))
    assert whole(table).values.equals(whole(expected).values)
    np.testing.assert_array_equal(whole(table).target, whole(expected).target)


def test_chunks_may_differ_in_their_types_and_in_the_order_of_their_columns(tmp_path):
    frame = kit.frame(90).assign(
        count=[row % 7 for row in range(89)] + [None], late=[None] * 60 + ["x", "y", "z"] * 10
    )
    text = frame.to_csv(index=False, float_format="%g")
    chunks = list(pd.read_csv(io.StringIO(text), chunksize=20))
    chunks[1] = chunks[1].iloc[:, ::-1]
    chunks[2] = pl.from_pandas(chunks[2])
    expected = kit.build(pd.read_csv(io.StringIO(text)), tmp_path / "whole")
    store = kit.build(iter(chunks), tmp_path / "stream")
    assert kit.contents(store) == kit.contents(expected)
    pd.testing.assert_frame_equal(store.table(), expected.table())


def test_a_stream_that_fills_one_frame_again_and_again_gives_every_filling():
    def refilled():
        values = np.zeros((2, 1))
        for step in range(3):
            values[:] = step
            yield pd.DataFrame(values, columns=["x"], copy=False)

    assert whole(open_table(refilled())).numbers.ravel().tolist() == [0, 0, 1, 1, 2, 2]


def test_a_stream_is_known_by_its_content():
    frame = kit.frame(300)
    with sizes.shrunk(SHORT_PIECES):
        assert fingerprint(frames(frame, 1)) == fingerprint(frames(frame, 2)) == fingerprint(frame)
        assert fingerprint(frames(frame[:-1])) != fingerprint(frame)


def test_every_function_takes_a_stream(tmp_path):
    first, more = kit.frame(200), kit.frame(100, 1)
    both = pd.concat([first, more])
    with sizes.shrunk(SHORT_PIECES):
        kit.build(frames(first), tmp_path / "store")
        store = bitstore.append(tmp_path / "store", reader(more))
        assert kit.contents(store) == kit.expected(store.layer, [first, more])
        store = bitstore.add(tmp_path / "store", batches(both[["name"]].assign(c=np.arange(300) % 9)[::-1]))
        assert store.table()["c"].tolist() == [row % 9 for row in range(300)]
        labels = frames(both[["name"]].assign(high=both.a > 0))
        model = bitstore.train(store, model="boost", labels=labels, without="c")
        assert bitstore.predict(model, frames(more)).equals(bitstore.predict(model, more))
        assert (model.predict(reader(more)) == (more.a > 0)).mean() > 0.9


def test_a_store_with_history_takes_streams_as_it_takes_frames(tmp_path):
    rows = kit.frame(260).assign(day=pd.date_range("2024-01-01", periods=260))
    colours = pd.DataFrame({"colour": ["red", "green", "blue"], "warmth": [9.5, 4, 1]})

    def results(given, location):
        kit.build(given(rows[:200]), location, time="day", entity="colour")
        bitstore.add(location, given(colours), on="colour", name="colours")
        bitstore.append(location, given(rows[200:250]))
        bitstore.update(location, given(rows[:90][["name"]].assign(b=0.25)))
        bitstore.delete(location, ids=given(rows[90:160][["name"]]))
        store = bitstore.open(location)
        model = bitstore.train(store, model="boost", parameters={"max_iter": 9})
        predicted = bitstore.predict(model, given(rows[250:]), store=store, probabilities=True)
        return store.table(), predicted

    with sizes.shrunk(SHORT_PIECES):
        pairs = zip(
            results(frames, tmp_path / "streams"), results(pd.DataFrame, tmp_path / "frames"), strict=True
        )
    for found, expected in pairs:
        pd.testing.assert_frame_equal(found, expected)


def failing():
    yield kit.frame(50, 1)
    raise ConnectionError("lost")


@pytest.mark.parametrize(
    ("stream", "error", "message"),
    [
        (lambda: iter([]), TableError, "no rows in the stream"),
        (lambda: iter([{"a": 1}]), TableError, "gave a dict"),
        (lambda: [kit.frame(), kit.frame().drop(columns="b")], TableError, "Batch 2 .* 'b'"),
        (lambda: OnlyTheInterface(pa.chunked_array([[1]])), TableError, "cannot be read as a table"),
        (failing, ConnectionError, "lost"),
    ],
)
def test_a_bad_stream_changes_nothing(tmp_path, stream, error, message):
    before = kit.contents(kit.build(kit.frame(), tmp_path / "store"))
    with pytest.raises(error, match=message):
        bitstore.append(tmp_path / "store", stream())
    assert kit.contents(tmp_path / "store") == before


def piped(data, line, code=0):
    with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(data))):
        return run(line, code=code)


def test_commands_read_any_format_from_stdin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, more = kit.frame(200), kit.frame(100, 1)
    both = pd.concat([first, more])
    piped(first.to_csv(index=False).encode(), "build - -o store --target y --id name")
    piped(more.to_parquet(), "append store -")
    assert kit.contents("store") == kit.expected(bitstore.open("store").layer, [first, more])
    piped(
        both[["name"]].assign(c=1.5).to_json(orient="records", lines=True).encode(), "add store - --carry c"
    )
    assert set(bitstore.open("store").table()["c"]) == {1.5}

    piped(b"name,c\n" + first.name[0].encode() + b",2.5\n", "update store -")
    assert bitstore.open("store").head(2)["c"].tolist() == [2.5, 1.5]

    labels = both[["name"]].assign(high=both.a > 0).to_csv(index=False).encode()
    piped(labels, "train store --model boost --labels - -o model")
    packed = gzip.compress(kit.csv(tmp_path / "more.csv", more).read_bytes())
    assert piped(packed, "predict model -").out == run("predict model more.csv").out
    assert "none" in piped(b"", "append store -", code=1).err
    assert "Line 3 of stdin" in piped(b"a,b,colour\n1,2,red\n1,2,red,4\n1,2,red\n", "predict model -", 1).err

"""What the tests of stores and jobs share."""

from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import bitstore
from bitstore.runtime import listening
from bitstore.runtime.progress import Listener
from bitstore.store.backends.folder import Folder
from bitstore.store.operations import chunk_shapes

# Sizes that divide neither each other nor the tables, so that small tables meet every kind of edge.
SMALL_CHUNKS = {"bits": (16, 2), "target": (24,), "ids": (20,), "table": (32,)}


@contextmanager
def small_chunks():
    """Flushing to disk is left out too: only a power cut could tell, and it is most of the time."""
    with mock.patch.dict(chunk_shapes.CHUNKS, SMALL_CHUNKS), mock.patch("os.fsync"):
        yield


def frame(n_rows=50, seed=0, classes=("no", "yes")):
    """Its numbers are clipped, so that one such table holds no value that is new to the layer of another."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(n_rows, 2)).round(3).clip(-0.8, 0.8), columns=["a", "b"])
    table["colour"] = random.choice(["red", "green", "blue"], n_rows)
    table["name"] = [f"é{seed}-{row}" for row in range(n_rows)]
    table["y"] = np.resize(classes, n_rows)
    return table


def csv(path, table):
    table.to_csv(path, index=False)
    return path


def build(table, location, nodes=200, **options):
    return bitstore.build(table, location, "y", nodes=nodes, id="name", **options)


def contents(location):
    store = location if isinstance(location, bitstore.Store) else bitstore.open(location)
    words = store.bits.words().tolist()
    cells = _cells(store.table(), store.layer)
    return store.n_nodes, words, store.target.tolist(), store.ids.tolist(), store.layer.identity, cells


def _cells(table, layer):
    names = sorted(column.name for column in layer.schema.stored)
    return {name: [None if pd.isna(cell) else cell for cell in table[name]] for name in names}


def expected(layer, tables):
    """What `contents` should give, worked out without a store."""
    words = np.vstack([layer.transform(table).words() for table in tables]).tolist()
    whole = pd.concat(tables)
    return layer.n_nodes, words, whole.y.tolist(), whole.name.tolist(), layer.identity, _cells(whole, layer)


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


class Killed(BaseException):
    pass


@contextmanager
def dying_after(steps, files=Folder):
    """After this many changes to any store, nothing more can be written, as if the process were gone."""
    left = iter(range(steps))

    def mortal(method):
        def run(self, key, *rest, **condition):
            if "ledger/lock" not in key and next(left, None) is None:
                raise Killed
            return method(self, key, *rest, **condition)

        return run

    with mock.patch.multiple(
        files, **{name: mortal(getattr(files, name)) for name in ("write", "move", "delete")}
    ):
        yield


def dies(steps, job, files=Folder):
    try:
        with dying_after(steps, files):
            job()
    except Killed:
        return True
    return False


@contextmanager
def counting_bits():
    """A list of the number of bits in each call to the layer."""
    counts, encode = [], bitstore.Layer.encode

    def counted(layer, block, nodes, schema):
        counts.append(len(block) * len(nodes))
        return encode(layer, block, nodes, schema)

    with mock.patch.object(bitstore.Layer, "encode", counted):
        yield counts


@contextmanager
def steps(before=lambda label: None):
    """A list of the labels of the steps that show progress. `before` is called with each as it begins."""
    labels = []

    class Recorder(Listener):
        def track(self, label, total):
            labels.append(label)
            before(label)
            return super().track(label, total)

    with listening(Recorder()):
        yield labels

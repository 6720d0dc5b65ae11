import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import bitstore
from bitstore import StoreError
from bitstore.store.format.writer import Draft
from tests.store import kit

FIRST, MORE = kit.frame(20), kit.frame(15, 1, ["maybe"]).assign(a=np.arange(15.0))
JOBS = {
    "build": lambda path: kit.build(FIRST, path, nodes=130, kind="mixed"),
    "overwrite": lambda path: kit.build(MORE, path, nodes=70, overwrite=True),
    "append": lambda path: bitstore.append(path, MORE),
    "widen": lambda path: bitstore.widen(path, nodes=300),
    "add": lambda path: bitstore.add(path, FIRST[["name"]].assign(c=FIRST.a * FIRST.b)[::-1]),
    "copy": lambda path: bitstore.copy(path.with_name("start"), path, nodes=70),
}


def seen(path):
    try:
        return kit.contents(path)
    except StoreError as error:
        assert "unfinished" in str(error) or "no store" in str(error)
        return None


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.usefixtures("stopped_clock")
def test_a_death_at_every_step_leaves_before_or_after_and_running_again_finishes(path, tmp_path, name):
    def reset():
        shutil.rmtree(path, ignore_errors=True)
        if name not in ("build", "copy"):
            shutil.copytree(tmp_path / "start", path)

    JOBS["build"](tmp_path / "start")
    reset()
    before, after, files = seen(path), kit.contents(JOBS[name](path)), kit.snapshot(path)
    outcomes = []
    for steps in count():
        reset()
        if not kit.dies(steps, lambda: JOBS[name](path)):
            break
        outcomes.append([before, after].index(seen(path)))
        if (path / "bits/zarr.json").exists() and name not in (
            "widen",
            "add",
        ):  # These fill the last word early.
            assert zarr.open_array(path / "bits", mode="r")[:].tolist() in (after[1], before and before[1])
        JOBS[name](path)
        assert kit.snapshot(path) == files
    assert set(outcomes) == {0, 1}


def test_insisting_on_an_append_is_not_taken_for_finishing_another_job(path):
    JOBS["build"](path)
    nodes = JOBS["append"](path).n_nodes + 64
    steps = count()
    while bitstore.open(path).n_nodes < nodes:
        assert kit.dies(next(steps), lambda: bitstore.widen(path, nodes=nodes))
    assert zarr.open_group(path, mode="r").attrs["bitstore"]["state"] == "settling"
    assert bitstore.append(path, MORE, again=True).bits.shape == (50, nodes)


def test_a_reader_sees_whole_versions_while_the_store_grows(path):
    tables = [kit.frame(20, seed) for seed in range(6)]
    _, words, labels, *_ = kit.expected(kit.build(tables[0], path.with_name("wide"), nodes=700).layer, tables)
    wide = bitstore.BitMatrix.from_words(np.array(words, np.uint64), 700)
    kit.build(tables[0], path, nodes=100)

    def grow():
        for number in range(1, 6):
            bitstore.append(path, tables[number])
            bitstore.widen(path, nodes=100 + 100 * number)

    with ThreadPoolExecutor(1) as pool:
        growing = pool.submit(grow)
        while not growing.done():
            store = bitstore.open(path)
            assert np.array_equal(store.bits.words(), wide[: store.n_rows, : store.n_nodes].words())
            assert store.target.tolist() == labels[: store.n_rows]
        growing.result()


DEATHS = st.none() | st.integers(0, 30)


class Stores(RuleBasedStateMachine):
    """The model is the table that the store should hold. A job that dies may be left for others to find.

    The store's layer, applied to that table, must give the store's bits, and no bit may ever change.
    """

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.names = (self.folder / str(number) for number in count())
        self.path, self.readers, self.seeds = next(self.names), [], count(1)

    def teardown(self):
        shutil.rmtree(self.folder)

    def attempt(self, job, table, death, retry):
        """Whether the job took effect."""
        before = seen(self.path)
        died = kit.dies(10**6 if death is None else death, job)
        if died and retry:
            job()
        elif died and seen(self.path) == before:
            return False
        self.table = table
        return True

    @initialize(kind=st.sampled_from(["mixed", "pairs", "dense"]), death=DEATHS)
    def begin(self, kind, death):
        self.build(20, 100, kind, death, retry=True)

    @rule(
        n_rows=st.integers(20, 40),
        nodes=st.integers(1, 200),
        kind=st.sampled_from(["mixed", "pairs", "dense"]),
        death=DEATHS,
        retry=st.booleans(),
    )
    def build(self, n_rows, nodes, kind, death, retry):
        table = kit.frame(n_rows, next(self.seeds))
        job = partial(kit.build, table, self.path, nodes=nodes, kind=kind, overwrite=True)
        if self.attempt(job, table, death, retry):
            self.readers, self.kind, self.bits = [], kind, np.empty((0, 0))

    @rule(n_rows=st.integers(1, 40), drift=st.integers(0, 3), death=DEATHS, retry=st.booleans())
    def append(self, n_rows, drift, death, retry):
        more = kit.frame(n_rows, next(self.seeds), ["maybe", "no"])
        more = more.assign(**{name: more.b * drift for name in self.table if name not in more})
        more = more.assign(a=more.a + drift, colour=more.colour.replace("red", f"shade {drift}"))
        table = pd.concat([self.table, more], ignore_index=True)
        self.attempt(partial(bitstore.append, self.path, more), table, death, retry)

    @rule(carried=st.booleans(), by_id=st.booleans(), death=DEATHS, retry=st.booleans())
    def add(self, carried, by_id, death, retry):
        name = f"c{next(self.seeds)}"
        table = self.table.assign(**{name: (self.table.a * self.table.b).round(2)})
        new = table[["name", name]][::-1] if by_id else table[[name]].reset_index(drop=True)
        carry = [name] if carried or self.kind == "dense" else []
        self.attempt(partial(bitstore.add, self.path, new, carry=carry), table, death, retry)

    @rule(more=st.integers(0, 150), death=DEATHS, retry=st.booleans())
    def widen(self, more, death, retry):
        nodes = bitstore.open(self.path).n_nodes + more
        self.attempt(partial(bitstore.widen, self.path, nodes=nodes), self.table, death, retry)

    @rule(fewer=st.integers(0, 100), zipped=st.booleans(), death=DEATHS)
    def copy(self, fewer, zipped, death):
        source = bitstore.copy(self.path, next(self.names).with_suffix(".zip")) if zipped else self.path
        self.path, nodes = next(self.names), max(1, bitstore.open(source).n_nodes - fewer)
        self.attempt(partial(bitstore.copy, source, self.path, nodes=nodes), self.table, death, True)
        self.bits = self.bits[:, :nodes]

    @rule(which=st.integers(0, 99), death=DEATHS)
    def lose_and_repair(self, which, death):
        record = bitstore.open(self.path).snapshot.record
        keys = sorted(key for key in record.chunk_keys() if key.startswith(("bits", "layer")))
        (self.path / keys[which % len(keys)]).unlink()
        kit.dies(10**6 if death is None else death, partial(bitstore.verify, self.path, repair=True))
        assert bitstore.verify(self.path, repair=True).ok

    @rule()
    def reopen(self):
        self.readers = [*self.readers[-1:], (bitstore.open(self.path), kit.contents(self.path))]

    @invariant()
    def everyone_sees_a_whole_version(self):
        store = bitstore.open(self.path)
        assert kit.contents(store) == kit.expected(store.layer, [self.table])
        assert set(store.columns) == set(self.table)
        earlier, self.bits = self.bits, store.bits.bits()
        assert np.array_equal(self.bits[: len(earlier), : earlier.shape[1]], earlier)
        assert all(kit.contents(reader) == version for reader, version in self.readers)


TestStores = Stores.TestCase
TestStores.settings = settings(max_examples=6, stateful_step_count=12)


def before_each_rename(hook, path, check):
    """Call `check(file, new_key)` whenever the system is asked to put a file into the store."""
    replace = os.replace

    def renaming(source, target):
        if Path(source).is_file() and Path(target).is_relative_to(path):
            check(Path(source), Path(target).resolve().relative_to(path.resolve()).as_posix())
        replace(source, target)

    hook(os, "replace", renaming)


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot flush a folder")
@pytest.mark.parametrize("name", ["build", "overwrite", "append", "add"])
def test_every_file_is_flushed_before_the_record_refers_to_it(path, name, hook):
    if name != "build":
        JOBS["build"](path)
    unflushed, renamed = set(), []

    def renaming(file, new_key):
        assert new_key != "zarr.json" or not unflushed
        renamed.append(new_key)
        unflushed.add((path / new_key).parent.stat().st_ino)

    before_each_rename(hook, path, renaming)
    hook(os, "fsync", lambda file: unflushed.discard(os.fstat(file).st_ino))
    JOBS[name](path)
    assert not unflushed and renamed[-1] == "zarr.json" and any(key.startswith("table/") for key in renamed)


@pytest.mark.parametrize("name", ["build", "overwrite", "append", "widen", "add"])
def test_no_power_cut_can_tear_a_file_that_is_in_use_or_listed_as_done(path, name, hook):
    if name != "build":
        JOBS["build"](path)
    in_use, synced, checkpoint = set(kit.snapshot(path)), set(), Draft.checkpoint

    renamed, listed = [], set()

    def on_disk(file):
        return (file.stat().st_ino, file.stat().st_mtime_ns) in synced

    def renaming(file, new_key):
        assert on_disk(file) or not (new_key in in_use or new_key == "zarr.json")
        if new_key == "zarr.json":
            assert all(on_disk(path / key) for key in kit.snapshot(path).keys() - in_use - {"ledger/lock"})
        renamed.append(new_key)

    def checking(draft):
        checkpoint(draft)
        draft._next_checkpoint = 0  # After every chunk, however long that takes.
        for array, grid in draft.record.layouts.items():
            done = {draft.prefix + grid.key(at) for at in grid.indices() if draft.checksums[array][at]}
            assert all(on_disk(path / key) for key in done - in_use)
            listed.update(done - in_use)

    hook(os, "fsync", lambda file: synced.add((os.fstat(file).st_ino, os.fstat(file).st_mtime_ns)))
    hook(Draft, "checkpoint", checking)
    before_each_rename(hook, path, renaming)
    JOBS[name](path)
    assert synced and listed and "zarr.json" in renamed

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import bitstore
from bitstore import StoreError
from bitstore.store.backends.files import Folder
from bitstore.store.format.draft import Draft
from bitstore.store.format.writer import Writer
from tests.store import kit

FIRST, MORE = kit.frame(20), kit.frame(15, 1, ["maybe"])
JOBS = {
    "build": lambda path: kit.build(FIRST, path, nodes=130, kind="dense"),
    "overwrite": lambda path: kit.build(MORE, path, nodes=70, overwrite=True),
    "append": lambda path: bitstore.append(path, MORE),
    "widen": lambda path: bitstore.widen(path, FIRST, 300),
    "copy": lambda path: bitstore.copy(path.with_name("start"), path, nodes=70),
}


def seen(path):
    try:
        return kit.contents(path)
    except StoreError as error:
        assert "unfinished" in str(error) or "no store" in str(error)
        return None


@pytest.mark.parametrize("name", JOBS)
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
        if (path / "bits/zarr.json").exists() and name != "widen":  # a widening fills the last word early
            assert zarr.open_array(path / "bits", mode="r")[:].tolist() in (after[1], before and before[1])
        JOBS[name](path)
        assert kit.snapshot(path) == files
    assert set(outcomes) == {0, 1}


def test_insisting_on_an_append_is_not_taken_for_finishing_another_job(path, monkeypatch):
    JOBS["build"](path)
    JOBS["append"](path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Writer, "settle", lambda *_: 1 / 0)
        bitstore.widen(path, [FIRST, MORE], 300)
    assert bitstore.append(path, MORE, again=True).bits.shape == (50, 300)


def test_a_reader_sees_whole_versions_while_the_store_grows(path):
    tables = [kit.frame(20, seed) for seed in range(6)]
    _, words, labels, *_ = kit.expected(kit.build(tables[0], path.with_name("wide"), nodes=700).layer, tables)
    wide = bitstore.BitMatrix.from_words(np.array(words, np.uint64), 700)
    kit.build(tables[0], path, nodes=100)

    def grow():
        for number in range(1, 6):
            bitstore.append(path, tables[number])
            bitstore.widen(path, tables[: number + 1], 100 + 100 * number)

    with ThreadPoolExecutor(1) as pool:
        growing = pool.submit(grow)
        while not growing.done():
            store = bitstore.open(path)
            assert np.array_equal(store.bits.words(), wide[: store.n_rows, : store.n_nodes].words())
            assert store.target.tolist() == labels[: store.n_rows]
        growing.result()


DEATHS = st.none() | st.integers(0, 30)
TABLES = st.builds(kit.frame, st.integers(1, 40), st.integers(0, 99), st.sampled_from([["a", "b"], ["c"]]))


class Stores(RuleBasedStateMachine):
    """The model is a layer, a width and a list of tables. A job that dies may be left for others to find."""

    WIDEST = 600

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.names = (self.folder / str(number) for number in count())
        self.path, self.readers, self.model = next(self.names), [], None

    def teardown(self):
        shutil.rmtree(self.folder)

    @staticmethod
    def expected(model):
        layer, nodes, tables = model
        return kit.expected(layer.prefix(nodes), tables)

    def attempt(self, job, model, death, retry):
        """Whether the job took effect."""
        died = kit.dies(10**6 if death is None else death, job)
        if died and retry:
            job()
        elif died and seen(self.path) != self.expected(model):
            return False
        self.model = model
        return True

    @initialize(kind=st.sampled_from(["pairs", "dense"]), death=DEATHS)
    def begin(self, kind, death):
        self.build(kit.frame(20), 100, kind, death, retry=True)

    @rule(
        table=st.builds(kit.frame, st.integers(20, 40), st.integers(0, 99)),
        nodes=st.integers(1, 200),
        kind=st.sampled_from(["pairs", "dense"]),
        death=DEATHS,
        retry=st.booleans(),
    )
    def build(self, table, nodes, kind, death, retry):
        layer = kit.build(table, next(self.names), nodes=self.WIDEST, kind=kind).layer

        def job():
            kit.build(table, self.path, nodes=nodes, kind=kind, overwrite=True)

        if self.attempt(job, (layer, nodes, [table]), death, retry):
            self.readers = []

    @rule(table=TABLES, death=DEATHS, retry=st.booleans())
    def append(self, table, death, retry):
        layer, nodes, tables = self.model
        if not any(table.equals(other) for other in tables):
            self.attempt(
                lambda: bitstore.append(self.path, table), (layer, nodes, [*tables, table]), death, retry
            )

    @rule(more=st.integers(0, 150), death=DEATHS, retry=st.booleans())
    def widen(self, more, death, retry):
        layer, nodes, tables = self.model
        nodes = min(self.WIDEST, nodes + more)
        self.attempt(lambda: bitstore.widen(self.path, tables, nodes), (layer, nodes, tables), death, retry)

    @rule(fewer=st.integers(0, 100), zipped=st.booleans(), death=DEATHS)
    def copy(self, fewer, zipped, death):
        layer, nodes, tables = self.model
        source = bitstore.copy(self.path, next(self.names).with_suffix(".zip")) if zipped else self.path
        self.path, nodes = next(self.names), max(1, nodes - fewer)
        self.attempt(
            lambda: bitstore.copy(source, self.path, nodes=nodes), (layer, nodes, tables), death, True
        )

    @rule()
    def reopen(self):
        self.readers = [*self.readers[-1:], (bitstore.open(self.path), self.expected(self.model))]

    @invariant()
    def everyone_sees_a_whole_version(self):
        assert kit.contents(self.path) == self.expected(self.model)
        assert all(kit.contents(reader) == version for reader, version in self.readers)


TestStores = Stores.TestCase
TestStores.settings = settings(max_examples=8, stateful_step_count=12)


def test_real_kills_and_random_damage():
    command = [
        sys.executable,
        "-m",
        "pipelines.reliability.durability",
        "--kills",
        "6",
        "--damages",
        "30",
        "--no-places",
    ]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "finished: 6" in result.stdout and "reported: 30" in result.stdout


@pytest.mark.parametrize("name", ["build", "overwrite", "append"])
def test_every_file_is_flushed_before_the_record_refers_to_it(path, monkeypatch, name):
    if name != "build":
        JOBS["build"](path)
    unflushed, rename = set(), Folder._rename

    def renaming(self, key, new_key):
        assert new_key != "zarr.json" or not unflushed
        rename(self, key, new_key)
        unflushed.add((path / new_key).parent)

    monkeypatch.setattr(Folder, "_rename", renaming)
    monkeypatch.setattr("bitstore.store.backends.files.sync_folder", unflushed.discard)
    JOBS[name](path)
    assert not unflushed


@pytest.mark.parametrize("name", ["build", "overwrite", "append", "widen"])
def test_no_power_cut_can_tear_a_file_that_is_in_use_or_listed_as_done(path, monkeypatch, name):
    if name != "build":
        JOBS["build"](path)
    in_use, synced, rename, checkpoint = set(kit.snapshot(path)), set(), Folder._rename, Draft.checkpoint

    def on_disk(file):
        return (file.stat().st_ino, file.stat().st_mtime_ns) in synced

    def renaming(self, key, new_key):
        assert on_disk(path / key) or not (new_key in in_use or new_key == "zarr.json")
        if new_key == "zarr.json":
            assert all(on_disk(path / key) for key in kit.snapshot(path).keys() - in_use - {"ledger/lock"})
        rename(self, key, new_key)

    def checking(draft):
        for array, grid in draft.record.grids.items():
            done = {draft.prefix + grid.key(at) for at in grid.indices() if draft.checksums[array][at]}
            assert all(on_disk(path / key) for key in done - in_use)
        checkpoint(draft)

    monkeypatch.setattr(
        os, "fsync", lambda file: synced.add((os.fstat(file).st_ino, os.fstat(file).st_mtime_ns))
    )
    monkeypatch.setattr("bitstore.store.format.draft.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Draft, "checkpoint", checking)
    monkeypatch.setattr(Folder, "_rename", renaming)
    JOBS[name](path)
    assert synced

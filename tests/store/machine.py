"""A state machine that gives a store any commands in any order, and does the same to a pandas frame.

A command may be killed after any write, and is then repeated or given up. A file may be damaged.
"""

import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import zarr
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from numcodecs import Zstd

import bitstore
from bitstore import StoreError
from tests.store import kit

SEEDS = st.integers(0, 2**32)
# The number of writes after which a command dies, and whether it is then repeated.
KILLS = st.none() | st.tuples(st.integers(0, 120), st.booleans())
WORDS = ["late", "refund", "great", "broken", "never", "again", "thanks", "parcel"]
KINDS = {
    "float": lambda random, n, reach: (reach * random.normal(size=n)).round(2) + 0.005,
    "int": lambda random, n, reach: random.integers(0, 40 * reach, n),
    "level": lambda random, n, reach: random.choice([f"kind {c}" for c in "abcdefghi"[: 3 * reach]], n),
    "date": lambda random, n, reach: (
        pd.Timestamp(2024, 1, 1) + pd.to_timedelta(random.integers(0, 99 * reach, n), "D")
    ),
    "text": lambda random, n, reach: [" ".join(random.choice(WORDS, 7)) for _ in range(n)],
    "class": lambda random, n, reach: random.choice(["no", "yes", "maybe", "never"][: 1 + reach], n),
}
FIRST = {"a": "float", "count": "int", "colour": "level", "day": "date", "note": "text", "y": "class"}


def cells(frame):
    return {name: [None if pd.isna(cell) else cell for cell in frame[name]] for name in sorted(frame)}


def check(store, frame):
    assert cells(store.table()) == cells(frame)
    assert np.array_equal(store.bits.words(), store.layer.transform(frame).words())


class Commands(RuleBasedStateMachine):
    tally: ClassVar = Counter()

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.stack.enter_context(kit.small_chunks())
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.path, self.kinds, self.n_ids, self.frames, self.readers = (
            self.folder / "store",
            dict(FIRST),
            0,
            {},
            [],
        )

    @property
    def features(self):
        return [name for name in self.kinds if name not in ("y", "note")]

    def rows(self, random, names, ids=(), n_new=0):
        """Values for some stored ids and some new ones. They may reach past all that the store has seen."""
        ids, self.n_ids = [*ids, *(f"id-{self.n_ids + row:05}" for row in range(n_new))], self.n_ids + n_new
        reach, table = random.choice([1, 1, 3]), pd.DataFrame({"name": ids})
        for name in names:
            values = pd.Series(KINDS[self.kinds[name]](random, len(ids), reach))
            table[name] = values.mask((random.random(len(ids)) < 0.1) & (table.index > 3))
        return table

    def run(self, name, command, frame, kill, kinds=None):
        """`frame` is the table that the command should leave."""
        before = bitstore.open(self.path).version
        self.tally[name] += 1
        if kill is None:
            command()
        elif kit.dies(kill[0], command):
            self.tally["killed"] += 1
            store = bitstore.open(self.path)
            is_done = store.version > before
            check(store, frame if is_done else self.frame)
            if kill[1] and not (is_done and name in ("append", "update --insert")):
                command()
            elif not is_done:
                return
        self.frame, self.kinds = frame.reset_index(drop=True), kinds or self.kinds
        self.frames[bitstore.open(self.path).version] = self.frame

    @initialize(
        seed=SEEDS, nodes=st.sampled_from([100, 128, 300]), kind=st.sampled_from(["mixed", "mixed", "pairs"])
    )
    def build(self, seed, nodes, kind):
        self.frame = self.frames[1] = self.rows(np.random.default_rng(seed), self.kinds, n_new=70)
        bitstore.build(self.frame, self.path, "y", id="name", carry="note", nodes=nodes, kind=kind)

    @rule(seed=SEEDS, n_rows=st.integers(1, 45), kill=KILLS)
    def append(self, seed, n_rows, kill):
        more = self.rows(np.random.default_rng(seed), self.kinds, n_new=n_rows)
        self.run("append", lambda: bitstore.append(self.path, more), pd.concat([self.frame, more]), kill)

    @rule(
        seed=SEEDS, share=st.sampled_from([0, 0.1, 0.5, 1]), n_new=st.sampled_from([0, 0, 1, 25]), kill=KILLS
    )
    def update(self, seed, share, n_new, kill):
        random = np.random.default_rng(seed)
        names = random.permutation(list(self.kinds))[: random.integers(1, 4)].tolist()
        ids = self.frame.name.sample(max(1, int(share * len(self.frame))), random_state=random)
        patch = self.rows(random, names, ids, n_new).sample(frac=1, random_state=random)
        new = patch[~patch.name.isin(ids)]
        frame = pd.concat([self.frame, new]).set_index("name")
        for name in names:
            values = frame[name].astype(object)
            values.loc[patch.name] = patch[name].astype(object).to_numpy()
            frame[name] = values.infer_objects()
        name = "update --insert" if n_new else "update"
        self.run(name, lambda: bitstore.update(self.path, patch, insert=n_new > 0), frame.reset_index(), kill)

    @precondition(lambda self: len(self.frame) > 20)
    @rule(seed=SEEDS, kind=st.sampled_from(["float", "level", "date"]), kill=KILLS)
    def replace_a_column(self, seed, kind, kill):
        random = np.random.default_rng(seed)
        name = str(random.choice(self.features))
        if self.kinds[name] == "int" and kind == "float":
            kind = "level"
        frame = self.frame.assign(**{name: KINDS[kind](random, len(self.frame), 1)})
        column = frame[["name", name]].sample(frac=1, random_state=random)
        self.run(
            "whole column", lambda: bitstore.update(self.path, column), frame, kill, self.kinds | {name: kind}
        )

    @precondition(lambda self: len(self.frame) > 40)
    @rule(seed=SEEDS, by_ids=st.booleans(), erase=st.booleans(), kill=KILLS)
    def delete(self, seed, by_ids, erase, kill):
        random = np.random.default_rng(seed)
        n_rows, start = random.choice([1, 5, 35]), random.integers(len(self.frame))
        gone = (
            self.frame.name.sample(n_rows, random_state=random)
            if by_ids
            else self.frame.name[start:][:n_rows]
        )
        choice = {"ids": gone} if by_ids else {"where": f"name in {gone.tolist()}"}
        frame = self.frame[~self.frame.name.isin(gone)]
        self.run(
            "delete" + " --erase" * erase,
            lambda: bitstore.delete(self.path, **choice, erase=erase),
            frame,
            kill,
        )
        if erase and (kill is None or kill[1]):
            self.check_erased(gone)

    def check_erased(self, ids):
        assert len(bitstore.versions(self.path)) == 1
        for key, data in kit.snapshot(self.path).items():
            plain = bytes(Zstd().decode(data[:-4])) if "ids/c/" in key else data
            assert not any(text.encode() in plain for text in ids), key

    @precondition(lambda self: len(self.features) > 2)
    @rule(seed=SEEDS, erase=st.booleans(), kill=KILLS)
    def drop(self, seed, erase, kill):
        name = str(np.random.default_rng(seed).choice([name for name in self.kinds if name != "y"]))
        kinds, frame = (
            {other: kind for other, kind in self.kinds.items() if other != name},
            self.frame.drop(columns=name),
        )
        self.run(
            "drop" + " --erase" * erase,
            lambda: bitstore.drop(self.path, name, erase=erase),
            frame,
            kill,
            kinds,
        )

    @precondition(lambda self: len(self.frame) > 20 and len(self.kinds) < 8)
    @rule(seed=SEEDS, kind=st.sampled_from(["float", "level"]), kill=KILLS)
    def add(self, seed, kind, kill):
        random = np.random.default_rng(seed)
        name = next(name for name in ("a", "e", "f", "g", "h", "i", "j", "k") if name not in self.kinds)
        frame = self.frame.assign(**{name: KINDS[kind](random, len(self.frame), 1)})
        column = frame[["name", name]].sample(frac=1, random_state=random)
        self.run("add", lambda: bitstore.add(self.path, column), frame, kill, self.kinds | {name: kind})

    @rule(more=st.integers(1, 150), kill=KILLS)
    def widen(self, more, kill):
        nodes = bitstore.open(self.path).n_nodes + more
        self.run("widen", lambda: bitstore.widen(self.path, nodes=nodes), self.frame, kill)

    @rule(keep=st.sampled_from([None, None, 1, 3]), kill=KILLS)
    def compact(self, keep, kill):
        self.run("compact", lambda: bitstore.compact(self.path, keep=keep), self.frame, kill)

    @rule(seed=SEEDS, name=st.sampled_from(["copy", "copy.zip"]))
    def copy_a_version(self, seed, name):
        number = int(np.random.default_rng(seed).choice(self.versions()))
        self.tally["copy --at"] += 1
        check(bitstore.copy(self.path, self.folder / name, at=number, overwrite=True), self.frames[number])

    @rule()
    def leave_a_reader_open(self):
        self.readers = [*self.readers[-1:], bitstore.open(self.path)]

    @rule(seed=SEEDS, how=st.sampled_from(["flipped", "deleted"]))
    def damage(self, seed, how):
        """A damaged file is never read as if it were sound, and bits and the index can be repaired."""
        if (store := bitstore.open(self.path)).snapshot.commit.state != "ready":
            return
        random, record = np.random.default_rng(seed), store.snapshot.record
        layout = record.layouts[
            random.choice([name for name, each in record.layouts.items() if all(each.counts)])
        ]
        file = self.path / (key := layout.key(tuple(random.integers(layout.counts))))
        data = bytearray(intact := file.read_bytes())
        data[random.integers(len(data))] ^= 4
        file.unlink() if how == "deleted" else file.write_bytes(data)
        self.tally["damaged"] += 1
        try:
            self.the_newest_version_is_the_frame(with_zarr=False)
        except StoreError as error:
            assert key in str(error)
        assert set(bitstore.verify(self.path).damaged) == {key}
        if key.startswith("bits") or any(
            name.startswith("cache/") and at in key for name, at in record.files.items()
        ):
            assert bitstore.verify(self.path, repair=True).ok
        else:
            file.write_bytes(intact)

    def versions(self):
        return [each["version"] for each in bitstore.versions(self.path)]

    @invariant()
    def the_newest_version_is_the_frame(self, with_zarr=True):
        check(store := bitstore.open(self.path), self.frame)
        some = self.frame.iloc[[-1, 0, len(self.frame) // 2][: max(1, len(self.frame) // 16)]]
        assert cells(store.get(some.name)) == cells(some)
        # Other readers wait while the files of a commit move into their places.
        if with_zarr and store.snapshot.commit.state == "ready":
            group = zarr.open_group(self.path, mode="r")
            assert group["ids"][:].tolist() == self.frame.name.tolist()
            # A job that was killed may have left bits past the last node.
            words = bitstore.BitMatrix.from_words(group["bits"][:], store.n_nodes).words()
            assert np.array_equal(words, store.bits.words())

    def teardown(self):
        with self.stack:
            if self.frames and self.path.exists():
                kept = self.versions()
                for number in kept:
                    check(bitstore.open(self.path, at=number), self.frames[number])
                for reader in (reader for reader in self.readers if reader.version in kept[1:]):
                    check(reader, self.frames[reader.version])
                assert bitstore.verify(self.path).ok
                self.tally["versions read again"] += len(kept)

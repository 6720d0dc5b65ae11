"""Where the files of a version are, while the store goes on changing.

The newest version has its files in their usual places, and so has an earlier one until a commit replaces
them. The log says where they went. A reader that finds a file changed consults it, and so stays on its
version.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bitstore.errors import StoreError
from bitstore.messages import option, quote
from bitstore.store.backends.files import CHECKSUMS, HASHED, KEPT, STAGE, Files
from bitstore.store.format import log
from bitstore.store.format.damage import ConflictError, DamageError, Rebuilt, read_hashed
from bitstore.store.format.layout import LAYER, NUMBER_TYPES
from bitstore.store.format.record import Commit, Document, Record, read_commit, time_in

At = int | str | date | None
"""A version: its number, or a date or time at which it was the newest. None is the newest."""
Arrays = dict[str, np.ndarray]


def kept_key(version: int, key: str) -> str:
    """Where the commit of this version has put the file that had this key."""
    return f"{KEPT}/{version}/{key}"


def join_arrays(arrays: Arrays) -> bytes:
    return b"".join(
        np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data for values in arrays.values()
    )


def read_layer_file(files: Files, record: Record, *keys: str) -> Arrays:
    """The arrays in the layer's file, or else in its spare copy."""
    layout = record.layouts[LAYER]
    keys = keys or tuple(map(layout.key, layout.indices()))
    data = read_hashed(files, str(record.layer_file), *keys, limit=layout.file_bytes)
    if len(data) != record.layer_bytes:
        raise DamageError.of(files, keys[0], data)
    arrays, offset = {}, 0
    for name, (dtype, length) in sorted(record.layer_arrays.items()):
        # The copy is aligned, whatever the offset.
        arrays[name] = np.frombuffer(data, NUMBER_TYPES[dtype], length, offset).copy()
        offset += arrays[name].nbytes
    return arrays


def layer_between(new: Arrays, old: Arrays) -> log.Patch | None:
    """A patch from one layer's JSON to the other's, if the new layer has all the other arrays of the old."""
    if any(name not in new or new[name].tobytes() != old[name].tobytes() for name in old.keys() - {"json"}):
        return None
    fields = [json.loads(arrays["json"].tobytes()) for arrays in (new, old)]
    is_plain = json.dumps(fields[1], sort_keys=True).encode() == old["json"].tobytes()
    return log.patch_between(*fields) if is_plain else None


class _Wrapper(Files):
    """Other ways to read the files of `store`. A file may move at any moment, so none is fetched early."""

    store: Files

    def __str__(self) -> str:
        return str(self.store)

    @property
    def address(self) -> str:
        return self.store.address

    @property
    def concurrency(self) -> int:
        return self.store.concurrency

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        return self.store.sizes(folder)

    def record_copies(self) -> Iterable[str]:
        return self.store.record_copies()


@dataclass(frozen=True)
class StagedFiles(_Wrapper):
    """A version whose files are still in ledger/next/, or are moving from there into place."""

    store: Files

    def read(self, key: str, limit: int) -> bytes | None:
        staged = self.store.read(f"{STAGE}/{key}", limit)
        return self.store.read(key, limit) if staged is None else staged

    def alternatives(self) -> Iterable[Files]:
        """What a server gave for a staged file may have been its way of saying that there is none."""
        others = list(self.store.alternatives())
        return [self.store, *others, *map(StagedFiles, others or [self.store])]


def _newest_files(files: Files, commit: Commit) -> Files:
    return StagedFiles(files) if commit.state == "settling" else files


class Stamp(NamedTuple):
    """What `versions` says of a version."""

    version: int
    time: datetime | None
    command: str
    rows: int
    nodes: int

    @classmethod
    def of(cls, fields: Document) -> "Stamp":
        number, command = fields.get("version", 1), fields.get("command", "")
        return cls(int(number), time_in(fields), str(command), int(fields["rows"]), int(fields["nodes"]))


def stamps(files: Files, newest: Commit) -> Iterator[Stamp]:
    """The versions that can be read, from the newest back."""
    fields = json.loads(json.dumps(newest.version_fields()))
    yield (last := Stamp.of(fields))
    with log.parsing(files):
        for entry in log.entries(files, newest):
            fields = log.patched(fields, entry.record)
            if entry.version < last.version:
                yield (last := Stamp.of(fields))


class _Excerpt(NamedTuple):
    """A Parquet file that `compact` has merged with others, as some rows of the merged file."""

    keys: tuple[str, ...]
    """The places in which the merged file may be."""
    digest: str
    rows: range


@lru_cache(2)
def _merged_table(files: Files, digest: str, keys: tuple[str, ...]) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.BufferReader(read_hashed(files, digest, *keys))).read(use_threads=False)


def _cut_out(files: Any, excerpt: _Excerpt) -> Rebuilt:
    import pyarrow as pa  # `bitstore info` reads no columns.
    import pyarrow.parquet as pq

    sink, table = pa.BufferOutputStream(), _merged_table(files, excerpt.digest, excerpt.keys)
    pq.write_table(table[excerpt.rows.start : excerpt.rows.stop], sink, compression="lz4")
    return Rebuilt(sink.getvalue())


class Rewind:
    """Undoes the commits of a store one by one, in memory."""

    def __init__(self, files: Files, newest: Commit) -> None:
        assert newest.record
        self.files, self.newest = files, newest
        self.fields = json.loads(json.dumps(newest.version_fields()))
        name, limit = newest.checksums, 8 * newest.record.n_chunks
        data = read_hashed(files, name, f"{CHECKSUMS}/{name}", limit=limit)
        self.checksums = newest.record.split(np.frombuffer(data, "<u8"))
        self.places: dict[str, str | _Excerpt] = {}
        """Of the files that are no longer under their keys."""
        self.layer = _EarlierLayer(newest.record)

    def steps(self) -> Iterator[log.Entry]:
        """Each entry, once it is undone."""
        with log.parsing(self.files):
            for entry in log.entries(self.files, self.newest):
                self._undo(entry)
                yield entry

    def _undo(self, entry: log.Entry) -> None:
        later, self.fields = self.fields, log.patched(self.fields, entry.record)
        if entry.version == later["version"]:
            self._unmerge(Record.from_json(later, self.files))
        self.checksums = log.earlier_checksums(self.checksums, entry.checksums)
        self.places |= {key: kept_key(later["version"], key) for key in (*entry.replaced, *entry.removed)}
        if entry.layer:
            self.layer = self.layer._replace(patches=(entry.layer, self.layer.patches))
        elif (key := f"{LAYER}/{self.fields.get('layer_file')}") in entry.removed:
            keys = (kept_key(later["version"], key), key)
            self.layer = _EarlierLayer(Record.from_json(self.fields, self.files), keys)

    def _unmerge(self, later: Record) -> None:
        earlier, found = Record.from_json(self.fields, self.files), {}
        for old, new in zip(earlier.column_parts, later.column_parts, strict=True):
            for number in np.setdiff1d(np.arange(len(old.sizes)), new.unchanged_from(old)[1]):
                rows = old.rows(number)
                key = new.key(index := (new.overlapping(rows)[0],))
                start, place = rows.start - int(new.edges[index]), self.places.get(key, f"{STAGE}/{key}")
                if isinstance(place, str):
                    digest = f"{int(self.checksums[new.name][index]):016x}"
                    place = _Excerpt((key, place, key), digest, range(new.sizes[index[0]]))
                found[old.key((number,))] = place._replace(rows=place.rows[start : start + len(rows)])
        self.places |= found

    def commit(self) -> Commit:
        with log.parsing(self.files):
            return Commit.from_json("ready", self.fields, self.files)

    def version_files(self) -> "_EarlierFiles":
        return _EarlierFiles(
            self.files, self.newest, self.commit(), self.checksums, dict(self.places), self.layer
        )


class _EarlierLayer(NamedTuple):
    """A layer's file, and the patches that lead from its JSON to that of an earlier layer."""

    record: Record
    keys: tuple[str, ...] = ()
    patches: Any = None
    """The last patch and, in the same form, those before it."""

    def content(self, files: Files, record: Record) -> bytes:
        arrays, patches, rest = read_layer_file(files, self.record, *self.keys), [], self.patches
        while rest:
            patches.append(rest[0])
            rest = rest[1]
        if patches:
            fields = json.loads(arrays["json"].tobytes())
            for patch in reversed(patches):
                fields = log.patched(fields, patch)
            arrays["json"] = np.frombuffer(json.dumps(fields, sort_keys=True).encode(), np.uint8)
        return join_arrays({name: arrays[name] for name in sorted(record.layer_arrays)})


@dataclass(frozen=True, eq=False)
class _EarlierFiles(_Wrapper):
    """The files of an earlier version, under the keys that they had then."""

    store: Files
    newest: Commit
    commit: Commit
    checksums: Arrays
    places: dict[str, str | _Excerpt]
    layer: _EarlierLayer

    def read(self, key: str, limit: int) -> bytes | None:
        record, place = self.commit.record, self.places.get(key)
        assert record
        if key == f"{CHECKSUMS}/{self.commit.checksums}":
            checksums = self.checksums | {HASHED: record.hashed.checksums}
            return Rebuilt(b"".join(checksums[name].tobytes() for name in record.layouts))
        if key.endswith(f"{LAYER}/{record.layer_file}"):
            return self.layer.content(_newest_files(self.store, self.newest), record)
        if isinstance(place, _Excerpt):
            return _cut_out(self.store, place)
        # Until the commit has settled, the file may still be under its key.
        kept = None if place is None else self.store.read(place, limit)
        return self.store.read(key, limit) if kept is None else kept

    def read_ahead(self, key: str, following: Iterable[str]) -> None:
        self.store.read_ahead(self._place(key), map(self._place, following))

    def expect(self, key: str) -> None:
        self.store.expect(self._place(key))

    def _place(self, key: str) -> str:
        return place if isinstance(place := self.places.get(key), str) else key

    def alternatives(self) -> Iterable[Files]:
        return [replace(self, store=other) for other in (self.store, *self.store.alternatives())]


class VersionFiles(_Wrapper):
    """The files of one version, wherever later commits have put them."""

    def __init__(
        self, store: Files, name: tuple[Any, ...], newest: Commit | None = None, files: Files | None = None
    ) -> None:
        self.store, self.name = store, name
        self._newest, self._files = newest, files or store

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker reads the log by itself, if it finds that it must."""
        return _shared_files, (self.store, self.name)

    def read(self, key: str, limit: int) -> bytes | None:
        return self._files.read(key, limit)

    def read_into(self, key: str, pieces: list[Any]) -> int:
        return self._files.read_into(key, pieces)

    def expect(self, key: str) -> None:
        self._files.expect(key)

    def read_ahead(self, key: str, following: Iterable[str]) -> None:
        self._files.read_ahead(key, following)

    def alternatives(self) -> Iterator[Files]:
        tried = None
        while self._files is not tried:  # Another thread may follow the log at any moment.
            yield (tried := self._files)
            yield from tried.alternatives()
            while (newest := read_commit(self.store)) != self._newest:
                try:
                    self._files, self._newest = self._follow(newest), newest
                except DamageError:
                    if read_commit(self.store) == newest:  # Otherwise a writer committed while we looked.
                        raise

    def _follow(self, newest: Commit | None) -> Files:
        if newest and newest.record:
            if _name(newest) == self.name:
                return _newest_files(self.store, newest)
            if newest.log and newest.oldest <= self.name[0] <= newest.version:
                rewind = Rewind(self.store, newest)
                for entry in rewind.steps():
                    if entry.version == self.name[0] and _name(rewind.commit()) == self.name:
                        return rewind.version_files()
        raise ConflictError(
            str(self.store),
            f"Version {self.name[0]}",
            "is gone: it was forgotten, or the store was repaired or replaced, since it was opened. Open the "
            "store again",
        )


@lru_cache(4)
def _shared_files(store: Files, name: tuple[Any, ...]) -> VersionFiles:
    return VersionFiles(store, name)


def _name(commit: Commit) -> tuple[Any, ...]:
    """What tells a commit from all others, also from those of a store that has replaced it."""
    return commit.version, commit.time, commit.checksums


def find(files: Files, newest: Commit, at: At | Rewind) -> tuple[Commit, VersionFiles]:
    """The commit and the files of a version, or of the one that a rewind has reached."""
    if isinstance(at, Rewind):
        rewind = at
    elif at is None or (number := _number(files, newest, at)) == newest.version:
        return newest, VersionFiles(files, _name(newest), newest, _newest_files(files, newest))
    else:
        rewind = Rewind(files, newest)
        if not any(entry.version == number for entry in rewind.steps()):
            raise StoreError(f"The log of {files} lacks version {number}. Choose one that `versions` lists.")
    found = rewind.version_files()
    return found.commit, VersionFiles(files, _name(found.commit), newest, found)


def _number(files: Files, newest: Commit, at: At) -> int:
    known = (
        f"versions {newest.oldest} to {newest.version}" if newest.log else f"only version {newest.version}"
    )
    if (isinstance(at, Integral) and not isinstance(at, bool)) or re.fullmatch(r"-?\d{1,18}", str(at)):
        if newest.oldest <= (number := int(str(at))) <= newest.version:
            return number
        fate = "no longer has" if 0 < number < newest.oldest else "has no"
        raise StoreError(f"{files} {fate} version {number}. It has {known}, which `versions` lists.")
    limit = _last_moment(at)
    for stamp in stamps(files, newest):
        if stamp.time is None or stamp.time <= limit:
            return stamp.version
    raise StoreError(f"{files} has no version from {at} or earlier. It has {known}, which `versions` lists.")


def _last_moment(at: At) -> datetime:
    """The end of the day, minute or second that `at` names. With no zone, it is in local time."""
    try:
        if isinstance(at, datetime):
            return at if at.tzinfo else datetime.combine(at.date(), at.time()).astimezone()
        text = str(at).strip()
        if not (match := re.match(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d([.,]\d)?)?|$)", text)):
            raise ValueError(text)
        span = (timedelta(days=1), timedelta(minutes=1), timedelta(seconds=1), timedelta.resolution)
        return (
            datetime.fromisoformat(text) + span[sum(map(bool, match.groups()))] - timedelta.resolution
        ).astimezone()
    except (ValueError, OverflowError, OSError):
        raise StoreError(
            f"{option('at')} takes the number of a version, or a date such as 2025-03-31 or "
            f'"2025-03-31 18:00", not {quote(str(at))}.'
        ) from None

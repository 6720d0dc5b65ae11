"""The rows of related tables that belonged to deleted rows alone, which erasure takes out too.

A key that no stored row has is not enough to tell them, since a related table may describe rows to come.
So a deletion notes the keys of its rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from bitstore import history, matrix
from bitstore.runtime import Plan
from bitstore.store.derived.lookups import key_texts
from bitstore.store.derived.relations import DELETED, OwnRows, Relation, related_rows, relations_of
from bitstore.store.format.version import Version
from bitstore.store.format.writer import Draft
from bitstore.store.id_index import hashes

# Keys are looked up by sorting, since the tables of NumPy 2.0 overflow past 2⁶³.
_KEY = np.dtype("<u8")


def _keys(part: pa.Table, names: list[str]) -> np.ndarray:
    """A hash of each row's key, or 0 if a part of it is missing."""
    texts = key_texts(part, names)
    return np.where(texts.is_valid(), hashes(texts.cast(pa.string())), 0)


def _orphaned(source: Version, relation: Relation, kept: matrix.Rows, plan: Plan) -> np.ndarray:
    """The keys of the rows that were deleted or are now left out, less those that a kept row has."""
    assert relation.table
    plan.reserve(33 * source.record.rows, "the keys of the related tables")
    names, name, kept = list(relation.table.keys), relation.file(DELETED), matrix.as_array(kept)
    keys = np.concatenate([_keys(part, names) for part in OwnRows.of(source).rows().read(names)])
    earlier = np.frombuffer(source.file(name) if name in source.record.files else b"", _KEY)
    gone = np.union1d(earlier, np.delete(keys, kept))
    return gone[(gone > 0) & ~np.isin(gone, keys[kept], kind="sort")]


def note_deleted_keys(draft: Draft, source: Version, kept: matrix.Rows, plan: Plan) -> None:
    for relation in relations_of(draft.record):
        if relation.table and len(keys := _orphaned(source, relation, kept, plan)):
            draft.keep(relation.file(DELETED), keys.astype(_KEY).tobytes())


def without_orphans(
    source: Version, relation: Relation, kept: matrix.Rows, plan: Plan
) -> history.Rows | None:
    """The related table without the keys that only deleted rows had, or None if there are no such keys."""
    assert relation.table
    if len(kept) == source.record.rows and relation.file(DELETED) not in source.record.files:
        return None
    if not len(keys := _orphaned(source, relation, kept, plan)):
        return None
    rest = _Rest(related_rows(source, replace(relation, history=None)), [*relation.table.keys.values()], keys)
    return history.Rows(sum(map(len, rest.read(rest.names))), rest.read)


@dataclass(frozen=True)
class _Rest:
    rows: history.Rows
    names: list[str]
    orphaned: np.ndarray

    def read(self, names: list[str]) -> Iterator[pa.Table]:
        for part in self.rows.read(list(dict.fromkeys([*names, *self.names]))):
            yield part.filter(~np.isin(_keys(part, self.names), self.orphaned, kind="sort")).select(names)

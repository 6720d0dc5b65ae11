"""A job: one change to a store, which is all or nothing, and goes on where it was interrupted."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from bitstore.errors import StoreError
from bitstore.messages import option
from bitstore.runtime import Plan
from bitstore.store.format import log
from bitstore.store.format.record import FORMAT, Commit, Record, json_checksum, read_commit
from bitstore.store.format.version import Version, with_layer
from bitstore.store.format.writer import Draft, Writer

if TYPE_CHECKING:
    from bitstore.layer import Layer

OVERWRITTEN = "overwritten"
"""The note that names the columns whose former cells the layer may still hold."""


class Change(NamedTuple):
    """What a job will commit."""

    record: Record
    layer: "Layer | bytes"
    stale: Collection[str] = ()
    """The keys of committed chunks that are to be written again."""
    edits: bool = False
    """Whether committed cells are changed or removed. Earlier versions then keep the old files."""


class Job(ABC):
    """`prepare` decides on the next version, and `write` writes the chunks that its draft lacks.

    A resumed job is not prepared again, so `write` must find all that was decided in the draft.
    """

    command: ClassVar[str]
    """What `versions` says has made the version."""
    rewrites: ClassVar[bool] = False
    """Whether the job replaces committed files although it changes no cell."""

    def __init__(self, base: Version | None, plan: Plan, overwrite: bool = False) -> None:
        """`base` is changed in place. With none, the job makes a store, or replaces one if `overwrite`."""
        self.base, self.plan, self.overwrite = base, plan, overwrite

    @abstractmethod
    def identity(self) -> Any:
        """JSON that is equal for two runs of the same command. With None, the job always starts anew."""

    @abstractmethod
    def prepare(self) -> Change:
        """Read the input and refuse what is wrong with it. Nothing is written yet."""

    @abstractmethod
    def write(self, draft: Draft) -> None: ...

    def describe(self, draft: Draft, commit: Commit) -> Commit:
        """The commit as the next version, with the way back to the base in its log."""
        if not self.base:
            return commit.stamped(1, self.command)
        commit = commit.stamped(self.base.number + 1, self.command)
        pages = log.with_entry(draft.files, self.base.commit.log, draft.undo(commit))
        return replace(commit, oldest=self.base.commit.oldest, log=pages)

    def start(self, writer: Writer) -> Draft:
        record, layer, stale, edits = self.prepare()
        if self.base and edits:
            record = _edited(self.base, record, self.base.layer if isinstance(layer, bytes) else layer)
        draft = writer.start(self.digest, record, self.base, stale, edits or self.rewrites)
        draft.write_layer(layer)
        return draft

    @cached_property
    def digest(self) -> str:
        identity = self.identity()
        return "" if identity is None else json_checksum([type(self).__name__, identity])

    def run(self, writer: Writer) -> Draft | None:
        """The draft that was committed, or None if an interrupted run had committed it already."""
        if writer.recovered and writer.recovered == self.digest:
            return None
        left = writer.interrupted(self.base)
        draft = left if left and left.job == self.digest else None
        if self.base is None and not self.overwrite:
            _check_free(writer, begun_by_another=left is not draft)
        if not (draft and writer.resume(draft)):
            draft = self.start(writer)
        with writer.committing(draft, self.describe):
            self.write(draft)
        return draft


class Forget(Job):
    """Forgets the versions before `oldest`, and deletes the files that only they need."""

    base: Version

    def __init__(self, base: Version, plan: Plan, oldest: int) -> None:
        super().__init__(base, plan)
        self.oldest = oldest

    def identity(self) -> None:
        """There is nothing to resume."""

    def prepare(self) -> Change:
        return Change(self.base.record, b"")

    def write(self, draft: Draft) -> None:
        """The layer and all chunks stay."""

    def describe(self, draft: Draft, commit: Commit) -> Commit:
        return log.forgetting(draft.files, commit.as_version(self.base.commit), self.oldest)


def _edited(base: Version, record: Record, layer: "Layer") -> Record:
    """The record of a job that edits `base`, with the marks by which repair and erasure know of that."""
    old = base.record
    n_new = sum(batch.rows for batch in record.batches[len(old.batches) :])
    names = {column.name for column in layer.schema.stored}
    has_less = (
        record.rows < old.rows + n_new
        or any(column.name not in names for column in base.layer.schema.stored)
        or bool(old.target and not record.target)
    )
    return replace(
        record if record.format == FORMAT else with_layer(record, layer),
        edited=True,
        moved_batches=record.moved_batches if record.rows == old.rows + n_new else len(record.batches),
        deleted_at=old.deleted_at or (base.number + 1) * has_less,
    )


def _check_free(writer: Writer, begun_by_another: bool) -> None:
    commit, overwrite = read_commit(writer.files), option("overwrite", True)
    if commit and commit.record:
        raise StoreError(
            f"{writer.files} exists, and was made by another command or from other content. Choose another "
            f"name, or replace it with {overwrite}."
        )
    if commit and begun_by_another:
        raise StoreError(
            f"{writer.files} is unfinished, and was begun with other content or settings. Repeat that "
            f"command to finish it, or start anew with {overwrite}."
        )

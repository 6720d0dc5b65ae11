"""A job: one change to a store, which is all or nothing, and goes on where it was interrupted."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from bitstore.errors import StoreError
from bitstore.messages import option
from bitstore.runtime import Plan
from bitstore.store.format.record import Record, json_checksum, read_commit
from bitstore.store.format.version import Version
from bitstore.store.format.writer import Draft, Writer

if TYPE_CHECKING:
    from bitstore.layer import Layer


class Change(NamedTuple):
    """What a job will commit."""

    record: Record
    layer: "Layer | bytes"
    stale: Collection[str] = ()
    """The keys of committed chunks that are to be written again."""


class Job(ABC):
    """`prepare` decides on the next version, and `write` writes the chunks that its draft lacks.

    A resumed job is not prepared again, so `write` must find all that was decided in the draft.
    """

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
            record, layer, stale = self.prepare()
            draft = writer.start(self.digest, record, self.base, stale)
            draft.write_layer(layer)
        with writer.committing(draft):
            self.write(draft)
        return draft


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

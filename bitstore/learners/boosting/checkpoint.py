"""The rounds so far, in a file from which an interrupted fit goes on."""

import io
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, fields
from pathlib import Path
from types import MappingProxyType

import numpy as np
from filelock import Timeout

from bitstore.errors import ModelError
from bitstore.io.outputs import locked, output_path
from bitstore.model.trees import TreeEnsemble
from bitstore.runtime import tell

_MARK = b"bitstore checkpoint 2\n"
_ANY_VERSION = b"bitstore checkpoint "
_DIGEST_BYTES = 16

_held: ContextVar[Mapping[Path, bool]] = ContextVar("held", default=MappingProxyType({}))
"""The checkpoints that this run holds, and whether an earlier run left each."""


@contextmanager
def hold(checkpoint: str | os.PathLike[str] | None) -> Iterator[None]:
    """Keep other runs away from a checkpoint, and delete it if the block ends without an error.

    Only the outermost block does either, so one that also saves the model keeps the checkpoint until then.
    """
    if checkpoint is None or (path := output_path(checkpoint, ModelError).resolve()) in _held.get():
        yield
        return
    if not path.parent.is_dir():
        raise ModelError(f"There is no folder {path.parent} for the checkpoint.")
    lock, lock_file = ExitStack(), Path(f"{path}.lock")
    try:
        lock.enter_context(locked(lock_file))
    except Timeout:
        raise ModelError(
            f"Another run is using {path}. Wait for it to end, or choose another path."
        ) from None
    token = _held.set({**_held.get(), path: path.exists()})
    try:
        _check_is_ours(path)
        yield
        path.unlink(missing_ok=True)
    finally:
        _held.reset(token)
        with suppress(OSError):  # Windows cannot delete the file while it is open, and does so on release.
            lock_file.unlink()
        lock.close()


def _check_is_ours(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if _ANY_VERSION.startswith(file.read(len(_ANY_VERSION))):
                return
    if path.exists():
        raise ModelError(f"{path} exists and is not a checkpoint, so it is kept. Move it away.")


@dataclass(frozen=True, eq=False)
class Round:
    """All that a round adds to the state of a fit."""

    trees: TreeEnsemble
    screened: np.ndarray
    """ScoredRows of a node and its gain, from the screening that came before the trees, if there was one."""
    losses: np.ndarray
    """The held-out loss before and after the trees."""


class Checkpoint:
    """A mark, and then a record for each round: its size, its CRC-32, the digest of its fit, and its arrays.

    A fit takes only the records that have its own digest, so several fits can share a file.
    """

    def __init__(self, path: str | os.PathLike[str], digest: bytes) -> None:
        self.path, self.digest = Path(path), digest

    def resume(self) -> list[Round]:
        """This fit's rounds. A record that a kill cut short is dropped."""
        self.path.touch()
        rounds, end = [], len(_MARK)
        with self.path.open("r+b") as file:
            known = file.read(len(_MARK)) == _MARK
            while known:
                size, checksum = (int.from_bytes(file.read(4), "little") for _ in range(2))
                record = file.read(min(size, self.path.stat().st_size))
                if not record or zlib.crc32(record) != checksum:
                    break
                if record.startswith(self.digest):
                    rounds.append(_decoded(io.BytesIO(record[_DIGEST_BYTES:])))
                end = file.tell()
            file.seek(0)
            file.write(_MARK)
            file.truncate(end)
        # Two boosters of one run may be the same fit.
        if rounds and _held.get().get(self.path.resolve(), True):
            tell(f"Going on from tree {sum(len(round_.trees) for round_ in rounds):,} in {self.path}.")
        return rounds

    def add(self, round_: Round) -> None:
        record = io.BytesIO()
        record.write(self.digest)
        trees = [getattr(round_.trees, field.name) for field in fields(TreeEnsemble)]
        for array in (*trees, round_.screened, round_.losses):
            np.save(record, array, allow_pickle=False)
        with self.path.open("ab") as file:
            header = (record.tell(), zlib.crc32(record.getvalue()))
            file.write(b"".join(number.to_bytes(4, "little") for number in header) + record.getvalue())


def _decoded(record: io.BytesIO) -> Round:
    trees = TreeEnsemble(*(np.load(record) for _ in fields(TreeEnsemble)))
    return Round(trees, np.load(record), np.load(record))

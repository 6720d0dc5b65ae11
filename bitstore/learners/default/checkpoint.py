"""The boosting rounds so far, in a file from which an interrupted fit goes on."""

import hashlib
import io
import os
import zlib
from pathlib import Path

import numpy as np

from bitstore.errors import ModelError
from bitstore.learners.default.boosting import TILES_A_ROUND, Problem, Round
from bitstore.learners.default.forest import Forest
from bitstore.runtime import tell

_MARK = b"bitstore checkpoint 1\n"
_FIELDS = ("group", "splits", "offsets", "leaves")


class Checkpoint:
    """A mark and a digest of the problem, then one record a round: its size, its CRC-32, its arrays."""

    def __init__(self, path: str | os.PathLike[str], problem: Problem) -> None:
        self.path = Path(path)
        self.n_members = problem.layout.n_members
        digest = hashlib.sha256(repr((problem.layout, problem.objective, problem.pages.checksum)).encode())
        for start in range(0, len(problem.y), 2**20):
            for array in (problem.y, problem.weights):
                digest.update(array[start : start + 2**20].tobytes())
        self.header = _MARK + digest.digest()

    def resume(self) -> list[Round]:
        """The whole rounds in the file. One that a kill cut short is dropped."""
        self.path.touch()
        with self.path.open("r+b") as file:
            header = file.read(len(self.header))
            if not _MARK.startswith(header[: len(_MARK)]):
                raise ModelError(f"{self.path} exists and is not a checkpoint, so it is kept. Move it away.")
            rounds, end = [], len(self.header)
            while header == self.header:
                size, checksum = (int.from_bytes(file.read(4), "little") for _ in range(2))
                record = file.read(min(size, self.path.stat().st_size))
                if not record or zlib.crc32(record) != checksum:
                    break
                rounds.append(self._decoded(io.BytesIO(record)))
                end = file.tell()
            file.seek(0)
            file.write(self.header)
            file.truncate(end)
        if rounds:
            tell(f"Going on from round {len(rounds):,} in {self.path}.")
        elif header and header != self.header:
            tell(f"{self.path} is from other data or settings, so training starts afresh.")
        return rounds

    def add(self, round_: Round) -> None:
        record = io.BytesIO()
        forests = [getattr(forest, name) for own in round_.forests for forest in own for name in _FIELDS]
        for value in (*forests, round_.gains, round_.nodes, round_.loss):
            np.save(record, value, allow_pickle=False)
        with self.path.open("ab") as file:
            sizes = (record.tell(), zlib.crc32(record.getvalue()))
            file.write(b"".join(size.to_bytes(4, "little") for size in sizes) + record.getvalue())

    def _decoded(self, record: io.BytesIO) -> Round:
        def forest() -> Forest:
            state = {name: np.load(record) for name in _FIELDS}
            restored = object.__new__(Forest)
            restored.restore_state({**state, "group": int(state["group"])})
            return restored

        forests = [[forest() for _ in range(TILES_A_ROUND)] for _ in range(self.n_members)]
        return Round(forests, np.load(record), np.load(record), float(np.load(record)))

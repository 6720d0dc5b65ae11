"""A `BitMatrix` inside a model file: written tile by tile, and read lazily."""

import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from bitstore.errors import ModelError
from bitstore.matrix import BitMatrix, Rows, load, read_tiles, words_for
from bitstore.runtime import Plan

TILE_ROWS, TILE_WORDS = 4096, 128
# Smaller matrices are read at once: prediction is quicker, and the file may then be moved.
EAGER_BYTES = 2**26


def _tiles(n_rows: int, n_words: int) -> list[tuple[int, int]]:
    return [(row, word) for row in range(0, n_rows, TILE_ROWS) for word in range(0, n_words, TILE_WORDS)]


def write_matrix(archive: ZipFile, folder: str, X: BitMatrix, plan: Plan) -> None:
    # Shuffled rows touch many chunks of their store, so several tiles share one read.
    batch = 8 * TILE_ROWS
    plan = replace(plan, workers=min(plan.workers, 1 + plan.spare // 2**26))
    for word in range(0, X.n_words, TILE_WORDS):
        for start in range(0, len(X), batch):
            words = load(X[start : start + batch, 64 * word : 64 * (word + TILE_WORDS)], plan)
            for row in range(0, len(words), TILE_ROWS):
                archive.writestr(f"{folder}/{start + row}.{word}", words[row : row + TILE_ROWS].tobytes())


def read_matrix(archive: ZipFile, folder: str, n_rows: int, n_nodes: int) -> BitMatrix:
    path = Path(str(archive.filename)).resolve()
    n_words = words_for(n_nodes)
    if n_rows < 0 or n_nodes < 1 or 8 * max(n_rows, 1) * n_words > path.stat().st_size:
        raise ValueError("it claims more bits than it holds")
    entries = {tile: archive.getinfo(f"{folder}/{tile[0]}.{tile[1]}") for tile in _tiles(n_rows, n_words)}
    if any(entry.compress_type != ZIP_STORED for entry in entries.values()):
        raise ValueError("its bits are compressed")
    places = {tile: (entry.header_offset, entry.CRC) for tile, entry in entries.items()}
    X = BitMatrix(_Tiles(path, n_rows, n_words, places), range(n_rows), range(n_nodes))
    return BitMatrix.from_words(X.words(), n_nodes) if X.nbytes <= EAGER_BYTES else X


@dataclass(frozen=True, eq=False)
class _Tiles:
    path: Path
    n_rows: int
    n_words: int
    places: dict[tuple[int, int], tuple[int, int]]
    chunk_rows = TILE_ROWS
    scratch = 2 * 8 * TILE_ROWS * TILE_WORDS

    def read(self, rows: Rows, words: range) -> np.ndarray:
        return read_tiles(rows, words, (TILE_ROWS, TILE_WORDS), self._tile)

    def _tile(self, index: tuple[int, int], into: np.ndarray | None) -> np.ndarray:
        top, left = index[0] * TILE_ROWS, index[1] * TILE_WORDS
        offset, checksum = self.places[top, left]
        shape = min(TILE_ROWS, self.n_rows - top), min(TILE_WORDS, self.n_words - left)
        tile = np.zeros(shape, np.uint64) if into is None else into
        with self.path.open("rb") as file:
            # A zip entry's data follows a 30-byte header, whose end gives the lengths of two more fields.
            file.seek(offset + 26)
            file.seek(sum(struct.unpack("<HH", file.read(4).ljust(4))), 1)
            file.readinto(tile.data)
        if zlib.crc32(tile.data) != checksum:
            raise ModelError(f"{self.path} is damaged, or was replaced after it was loaded. Load it again.")
        return tile

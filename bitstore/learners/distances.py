"""Hamming distances between all rows. Learners keep them in memory if they fit, else in a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

import numpy as np

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.io.scratch import Scratch
from bitstore.kernels.hamming import add_hamming, add_lower_hamming, mirror
from bitstore.matrix import BitMatrix, cached, same_nodes, spans
from bitstore.model.predictor import strips
from bitstore.model.search import distances_between, tile_side
from bitstore.runtime import Memory, Plan, format_size, map_tasks, tell, track
from bitstore.runtime.parallel import locally

_SIDE = 2048


class Distances:
    """A symmetric int32 matrix, read by rows. `ones` counts the set bits of each row."""

    def __init__(self, table: np.ndarray | Scratch, ones: np.ndarray) -> None:
        self.table = table
        self.ones = ones
        self.in_memory = isinstance(table, np.ndarray)

    def __len__(self) -> int:
        return len(self.ones)

    def pieces(self, rows: np.ndarray, step: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """`(span, table, at)`, where `table[at]` holds `rows[span]`. A file is read `step` rows at a time."""
        if isinstance(self.table, np.ndarray):
            yield slice(None), self.table, rows
            return
        buffer = np.empty((step, len(self)), np.int32)
        for span in spans(len(rows), step):
            for line, row in zip(buffer, rows[span].tolist(), strict=False):
                self.table.read(4 * row * len(self), line)
            yield span, buffer, np.arange(span.stop - span.start)

    def among(self, rows: np.ndarray) -> "Distances":
        """The distances between some of the rows, in memory."""
        result = np.empty((len(rows), len(rows)), np.int32)
        for span, table, at in self.pieces(rows, 64):
            for line, row in zip(result[span], at, strict=True):
                table[row].take(rows, out=line)
        return Distances(result, self.ones[rows])

    def write(self, top: int, left: int, tile: np.ndarray) -> None:
        if isinstance(self.table, np.ndarray):
            for span in spans(tile.shape[1], 128):  # a transposed tile copies best in narrow pieces
                self.table[top : top + len(tile), left + span.start : left + span.stop] = tile[:, span]
            return
        for row, line in enumerate(tile, top):
            self.table.write(4 * (row * len(self) + left), line)


def hamming_distances(X: BitMatrix, Y: BitMatrix | None = None, memory: Memory | Plan = None) -> np.ndarray:
    """The number of nodes that differ between each row of X and each row of Y, or of X itself, as int32."""
    other = X if Y is None else Y
    if not isinstance(X, BitMatrix) or not isinstance(other, BitMatrix):
        raise BitstoreError("Distances are between bits: give store.bits, or store.layer.transform(table).")
    if X.n_nodes != other.n_nodes or (
        X.layer
        and other.layer
        and not (same_nodes(X.nodes, other.nodes) and X.layer.agrees_with(other.layer, X.nodes))
    ):
        raise LayerMismatchError(
            "The two sides do not hold the same nodes of one layer. Encode both with one layer, and take "
            "the same nodes from each."
        )
    shape, purpose = (len(X), len(other)), f"{len(X):,} × {len(other):,} distances"
    plan = Plan.of(memory).reserve(4 * shape[0] * shape[1], purpose, "take fewer rows at a time")
    distances = np.zeros(shape, np.int32)
    if Y is None:
        _filled(distances, X, plan)
        return distances
    plan = plan.reserve_tasks(4096 * _SIDE + X.scratch + Y.scratch, purpose)
    side = tile_side(X, Y, _SIDE, plan.workers)
    tiles = product(spans(len(X), side), spans(len(Y), side))
    with locally():  # the tasks write into the result
        Y = cached(Y, plan) if len(X) > side else Y
        list(map_tasks(_add_tile, tiles, X, Y, distances, workers=plan.workers))
    return distances


def _add_tile(place: tuple[slice, slice], X: BitMatrix, Y: BitMatrix, distances: np.ndarray) -> None:
    above, beside = place
    for a, b in zip(strips(X[above]), strips(Y[beside]), strict=True):
        add_hamming(a, b, distances[above], beside.start)


def distances_in_memory(X: BitMatrix, plan: Plan) -> Distances:
    plan = plan.reserve(4 * len(X) ** 2, f"the distances between {len(X):,} rows")
    return _filled(np.empty((len(X), len(X)), np.int32), X, plan)


@contextmanager
def all_distances(X: BitMatrix, plan: Plan, later: int) -> Iterator[Distances]:
    """The distances, kept in memory only if that leaves `later` bytes for the work that uses them."""
    size = 4 * len(X) ** 2
    if size + max(later, plan.workers * _task_bytes(X)) <= plan.spare:
        yield distances_in_memory(X, plan)
        return
    with Scratch(size, f"the distances between {len(X):,} rows") as file:
        tell(f"Keeping {format_size(size)} of distances in a temporary file, to stay inside the budget.")
        yield _filled(file, X, plan)


def _task_bytes(X: BitMatrix) -> int:
    side = min(len(X), _SIDE)
    return 10 * side**2 + 4096 * side + X.scratch


def _filled(table: np.ndarray | Scratch, X: BitMatrix, plan: Plan) -> Distances:
    plan = plan.reserve_tasks(_task_bytes(X), f"comparing {len(X):,} rows")
    blocks = spans(len(X), tile_side(X, X, _SIDE, plan.workers))
    X = cached(X, plan) if len(blocks) > 1 else X
    pairs = [(above, beside) for above in blocks for beside in blocks if beside.start <= above.start]
    tiles = ((X[above], None if above == beside else X[beside]) for above, beside in pairs)
    distances = Distances(table, np.empty(len(X)))
    with track("Comparing rows", len(pairs)) as advance:
        results = map_tasks(_tile, tiles, workers=plan.workers, ahead=2)
        for (above, beside), (tile, ones) in zip(pairs, results, strict=True):
            distances.write(above.start, beside.start, tile)
            if ones is None:
                distances.write(beside.start, above.start, tile.T)
            else:
                distances.ones[above] = ones
            advance()
    return distances


def _tile(sides: tuple[BitMatrix, BitMatrix | None]) -> tuple[np.ndarray, np.ndarray | None]:
    A, B = sides
    if B is not None:
        return distances_between(A, B), None
    distances, ones = np.zeros((len(A), len(A)), np.int32), np.zeros(len(A))
    for words in strips(A):
        add_lower_hamming(words, distances)
        ones += np.bitwise_count(words).sum(axis=1)
    mirror(distances)
    return distances, ones

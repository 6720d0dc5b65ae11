"""Records on disk, in numbered buckets: the shuffle and the sort that history needs."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bitstore.io.scratch import Scratch
from bitstore.kernels.history import TIME, order_by

_SAMPLES_A_SLICE = 16


class Grouped(NamedTuple):
    """Records in the order of their buckets, with the place at which each bucket starts and the last ends."""

    records: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, records: np.ndarray, buckets: np.ndarray, count: int) -> "Grouped":
        """A row whose bucket is negative is left out."""
        bounds, order = np.zeros(count + 1, np.int32), np.empty(len(records), np.int64)
        order_by(buckets, bounds, order)
        if bounds[-1] < len(records) or (buckets[1:] < buckets[:-1]).any():
            records = records.take(order[: bounds[-1]], axis=0)
        return cls(records, bounds)


class Buckets:
    """Rows of one width and type. Each bucket gives its rows back in the order in which they came."""

    def __init__(self, count: int, width: int, dtype: type = np.float64) -> None:
        self.width, self.dtype, self.sizes = width, np.dtype(dtype), np.zeros(count, np.int64)
        self._scratch = Scratch()
        self._batches: list[tuple[int, np.ndarray]] = []
        self.close = self._scratch.close

    def add(self, grouped: Grouped) -> None:
        if len(grouped.records):
            self._batches.append((self._scratch.append(grouped.records)[0], grouped.bounds))
            self.sizes += np.diff(grouped.bounds)

    def _extents(self, bucket: int) -> Iterator[tuple[int, int]]:
        for offset, bounds in self._batches:
            first, stop = bounds[bucket : bucket + 2].tolist()
            if first < stop:
                yield offset + first * self.width * self.dtype.itemsize, stop - first

    def pieces(self, bucket: int) -> Iterator[np.ndarray]:
        for offset, n_rows in self._extents(bucket):
            yield self._scratch.read(offset, np.empty((n_rows, self.width), self.dtype))

    def read(self, bucket: int) -> np.ndarray:
        records, done = np.empty((self.sizes[bucket], self.width), self.dtype), 0
        for offset, n_rows in self._extents(bucket):
            self._scratch.read(offset, records[done : done + n_rows])
            done += n_rows
        return records


def time_order(records: np.ndarray) -> np.ndarray:
    """Simultaneous events keep their order, so that sums are always rounded alike."""
    return np.argsort(records[:, TIME], kind="stable")


def in_time_order(read: Callable[[], Iterable[np.ndarray]], size: int) -> Iterator[np.ndarray]:
    """A stable external sort of events or queries, into slices of about `size`."""
    step, samples, latest, is_sorted = max(1, size // _SAMPLES_A_SLICE), [], -np.inf, True
    for records, ranks in _ranked(read(), size):
        times = records[:, TIME]
        is_sorted = is_sorted and latest <= times[0] and bool((times[:-1] <= times[1:]).all())
        latest = times[-1]
        samples.append((ranks if is_sorted else np.sort(ranks))[::step].copy())
    if is_sorted:
        yield from _joined(read(), size)
        return
    edges = np.sort(np.concatenate(samples))[_SAMPLES_A_SLICE::_SAMPLES_A_SLICE]
    slices = Buckets(len(edges) + 1, records.shape[1])
    for records, ranks in _ranked(read(), size):
        slices.add(Grouped.of(records, edges.searchsorted(ranks, "right"), len(edges) + 1))
    for records in map(slices.read, np.flatnonzero(slices.sizes).tolist()):
        yield records.take(time_order(records), axis=0)
    slices.close()


def _ranked(pieces: Iterable[np.ndarray], size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Complex numbers sort by their real part first, so these rank records by time and then by position."""
    start = 0
    for records in _joined(pieces, size):
        ranks = np.empty(len(records), np.complex128)
        ranks.real, ranks.imag = records[:, TIME], np.arange(start, start + len(records))
        yield records, ranks
        start += len(records)


def _joined(pieces: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    held: list[np.ndarray] = []
    n_rows = 0
    for piece in (whole[at : at + size] for whole in pieces for at in range(0, len(whole), size)):
        if n_rows + len(piece) > size:
            yield np.concatenate(held)
            held, n_rows = [], 0
        held.append(piece)
        n_rows += len(piece)
    if held:
        yield np.concatenate(held)

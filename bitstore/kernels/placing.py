"""Moving bits from one packed matrix to their places in another, a run of neighbours at a time."""

import numpy as np

from bitstore.kernels.simd import kernel


def find_runs(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The (source, target, length) runs that move these bits. No run crosses a word on either side."""
    starts = (sources % 64 == 0) | (targets % 64 == 0)
    starts[1:] |= (np.diff(sources) != 1) | (np.diff(targets) != 1)
    starts[:1] = True
    firsts = np.flatnonzero(starts)
    lengths = np.diff(firsts, append=len(sources))
    return np.column_stack([sources[firsts], targets[firsts], lengths]).astype(np.uint64)


@kernel
def place_bits(source: np.ndarray, runs: np.ndarray, target: np.ndarray) -> None:
    """Set the bits of `target` that are set in `source`, in every row."""
    size = np.uint64(64)
    for row in range(len(source)):
        for run in range(len(runs)):
            start, place, length = runs[run, 0], runs[run, 1], runs[run, 2]
            bits = (source[row, start // size] >> (start % size)) & (~np.uint64(0) >> (size - length))
            target[row, place // size] |= bits << (place % size)

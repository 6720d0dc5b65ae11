"""Walk decision trees that are held as plain arrays."""

import numpy as np

from bitstore.kernels.simd import kernel


@kernel
def find_leaves(
    features: np.ndarray, roots: np.ndarray, tests: np.ndarray, cuts: np.ndarray, children: np.ndarray
) -> np.ndarray:
    """The (trees, rows) leaf of each row. A fork sends `features[row, test] <= cut` to its first child."""
    leaves = np.empty((len(roots), len(features)), np.int32)
    for tree in range(len(roots)):
        for row in range(len(features)):
            at = roots[tree]
            while tests[at] >= 0:
                at = children[at, np.intp(features[row, tests[at]] > cuts[at])]
            leaves[tree, row] = at
    return leaves

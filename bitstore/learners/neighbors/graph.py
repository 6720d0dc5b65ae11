"""A graph of nearest neighbours, and the averaging of values over it."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from bitstore.model.neighbors import link_weights

SOLVER_BYTES = 80
"""What `harmonic` takes for each row."""


@dataclass(frozen=True)
class Graph:
    """Each row is linked to its neighbours and they to it, so a mutual pair counts twice.

    Only the links from each row are held, which halves the memory.
    """

    links: csr_array

    @classmethod
    def of(cls, distances: np.ndarray, neighbours: np.ndarray) -> "Graph":
        (n_rows, k), kind = neighbours.shape, np.int32 if neighbours.size < 2**31 else np.int64
        arrays = link_weights(distances).ravel(), neighbours.astype(kind).ravel()
        return cls(csr_array((*arrays, np.arange(0, neighbours.size + 1, k, dtype=kind)), (n_rows, n_rows)))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each row, the weighted sum of the values of the rows that it is linked with."""
        sums = self.links @ values
        sums += self.links.T @ values
        return sums

    def reached_from(self, sources: np.ndarray) -> np.ndarray:
        """Whether a path leads to each row from one of the rows in the mask `sources`."""
        components = connected_components(self.links, directed=False)[1]
        return np.isin(components, components[sources])

    def scaling(self, free: np.ndarray) -> np.ndarray:
        """One over the square root of each unlabelled row's total weight, and 0 for the other rows."""
        return free / np.sqrt(self.sums(np.ones(len(free))))

    def harmonic(
        self, given: np.ndarray, scaling: np.ndarray, tol: float, max_iter: int
    ) -> tuple[np.ndarray, int, bool]:
        """Values that equal the mean of their neighbours' in the free rows, and are `given` in the others.

        Conjugate gradients solve the normalised Laplacian. This also gives their steps, and whether they
        converged.
        """

        def laplacian(values: np.ndarray) -> np.ndarray:
            sums = self.sums(scaling * values)
            sums *= scaling
            return np.subtract(values, sums, out=sums)

        steps: list[None] = []
        solution, unfinished = cg(
            LinearOperator(self.links.shape, laplacian, dtype=np.float64),
            scaling * self.sums(given.astype(np.float64)),
            rtol=tol,
            maxiter=max_iter,
            callback=lambda _: steps.append(None),
        )
        return given + scaling * solution, len(steps), not unfinished

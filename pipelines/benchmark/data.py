"""The generated table that builds and learners are timed on."""

from pathlib import Path
from typing import Any

import numpy as np

import bitstore


def table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten numeric columns, and two classes of several clusters each that overlap."""
    from sklearn.datasets import make_classification

    return make_classification(
        n_rows, 10, n_informative=7, n_clusters_per_class=5, flip_y=0.05, random_state=0
    )


def write_bits(n_rows: int, n_nodes: int, folder: Path) -> None:
    X, y = table(n_rows)
    np.savez(folder / "bits", words=bitstore.RandomLayer(n_nodes).fit_transform(X).words(), n=n_nodes, y=y)


def read_bits(folder: Path) -> tuple[Any, np.ndarray]:
    data = np.load(folder / "bits.npz")
    return bitstore.BitMatrix.from_words(data["words"], int(data["n"])), data["y"]

"""From a table in memory to its words, beside NumPy with the same nodes ready-made."""

import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bitstore
from pipelines.benchmark.contest import Contest, Job
from pipelines.benchmark.limits import multiply_adds
from pipelines.benchmark.nodes import cells, dense_nodes, nearly_equal_bits, pair_nodes

# Kind, columns, rows and nodes.
SIZES = [
    ("pairs", 10, 8192, 65_536),
    ("pairs", 100, 8192, 65_536),
    ("pairs", 1000, 8192, 65_536),
    ("dense", 16, 8192, 65_536),
    ("dense", 784, 4096, 8192),
]
Form = Callable[[np.ndarray, dict[str, np.ndarray], slice], np.ndarray]
"""The (rows, bytes) packed outputs of some nodes for a block of cells."""


def _layer(kind: str, n_nodes: int, table: np.ndarray) -> Any:
    return bitstore.RandomLayer(n_nodes, kind).fit(table).layer_


def write_table(kind: str, n_columns: int, n_rows: int, n_nodes: int, folder: Path) -> None:
    table = np.random.default_rng(0).standard_normal((n_rows, n_columns))
    np.save(folder / "table", table)
    np.savez(
        folder / "nodes", **(pair_nodes if kind == "pairs" else dense_nodes)(_layer(kind, n_nodes, table))
    )


def ours(kind: str, n_nodes: int, folder: Path) -> Job:
    table = np.load(folder / "table.npy")
    layer = _layer(kind, n_nodes, table)
    return lambda: layer.transform(table).words()


def _matmul(block: np.ndarray, nodes: dict[str, np.ndarray], part: slice) -> np.ndarray:
    return np.packbits(
        block @ nodes["matrix"][:, part] > nodes["thresholds"][part], axis=1, bitorder="little"
    )


def _gather_columns(block: np.ndarray, nodes: dict[str, np.ndarray], part: slice) -> np.ndarray:
    one, other = (block.take(columns, axis=1, mode="clip") for columns in nodes["columns"][:, part])
    one *= nodes["weights"][0, part]
    other *= nodes["weights"][1, part]
    one += other
    return np.packbits(one > nodes["thresholds"][part], axis=1, bitorder="little")


def _gather_rows(block: np.ndarray, nodes: dict[str, np.ndarray], part: slice) -> np.ndarray:
    """On a block in column order, whose columns copy whole."""
    one, other = (block.T.take(columns, axis=0, mode="clip") for columns in nodes["columns"][:, part])
    one *= nodes["weights"][0, part, None]
    other *= nodes["weights"][1, part, None]
    one += other
    above = (one > nodes["thresholds"][part, None]).view(np.uint8).reshape(-1, 8, len(block))
    return np.einsum("nbr,b->rn", above, (1 << np.arange(8)).astype(np.uint8))


def _encode(
    form: Form, height: int, width: int, table: np.ndarray, nodes: dict[str, np.ndarray]
) -> np.ndarray:
    n_nodes = len(nodes["thresholds"])
    words = np.empty((len(table), n_nodes // 8), np.uint8)
    for top in range(0, len(table), height):
        block = cells(table[top : top + height], nodes)
        block = np.asfortranarray(block) if form is _gather_rows else block
        for left in range(0, n_nodes, width):
            part = slice(left, left + width)
            words[top : top + height, left // 8 : part.stop // 8] = form(block, nodes, part)
    return words


def read_table(folder: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The table and the nodes, whose `matrix` has a weight for every column."""
    table, nodes = np.load(folder / "table.npy"), dict(np.load(folder / "nodes.npz"))
    nodes["matrix"] = nodes["weights"]
    if "columns" in nodes:
        nodes["matrix"] = np.zeros((table.shape[1], len(nodes["thresholds"])), np.float32)
        np.put_along_axis(nodes["matrix"], nodes["columns"], nodes["weights"], axis=0)
    return table, nodes


def numpy_whole(folder: Path) -> Job:
    return partial(_encode, _matmul, 4096, 8192, *read_table(folder))


def numpy_best(folder: Path) -> Job:
    """The fastest on a part of the job, of each way to compute the nodes in each shape of block."""
    table, nodes = read_table(folder)
    forms = [_matmul, _gather_columns, _gather_rows] if "columns" in nodes else [_matmul]
    shapes = [(16, 8192), (128, 1024), (1024, 128), (1024, 1024), (4096, 32)]
    sample = (
        table[:4096],
        nodes | {name: nodes[name][..., :8192] for name in nodes.keys() - {"centres", "scales"}},
    )
    tried = [partial(_encode, form, *shape) for form in forms for shape in shapes]
    best = min(tried, key=lambda way: min(timeit.repeat(partial(way, *sample), number=1, repeat=2)))
    return partial(best, table, nodes)


def contests(quick: bool) -> Iterator[Contest]:
    for kind, n_columns, n_rows, n_nodes in (
        [("pairs", 5, 4096, 128), ("dense", 5, 200, 128)] if quick else SIZES
    ):
        dense = kind == "dense"
        yield Contest(
            f"`{kind}` encoding, {n_columns:,} columns",
            partial(write_table, kind, n_columns, n_rows, n_nodes),
            {"bitstore": partial(ours, kind, n_nodes)}
            | ({"NumPy matmul and `packbits`": numpy_whole} if dense else {})
            | {"NumPy's best form and block": numpy_best},
            nearly_equal_bits,
            {"FMAs alone": partial(multiply_adds, n_rows * n_nodes * n_columns)} if dense else {},
            (n_rows * n_nodes / 1e9, "Gbit"),
        )

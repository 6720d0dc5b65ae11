"""A layer's nodes on numeric columns as plain arrays, by docs/spec/layer.md, so that peers make our bits."""

from typing import Any

import numpy as np


def _draw(key: np.ndarray, counter: Any) -> np.ndarray:
    x = key + (np.array(counter, np.uint64, ndmin=1) + 1) * 0x9E3779B97F4A7C15
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return x ^ x >> 31


def _keys(layer: Any) -> np.ndarray:
    return _draw(_draw(np.array([layer.seed], np.uint64), 0), np.arange(layer.n_nodes))


def dense_nodes(layer: Any) -> dict[str, np.ndarray]:
    """`weights` is (columns, nodes)."""
    [layer] = layer.groups
    keys, features = _keys(layer), np.arange(len(layer.centres), dtype=np.uint32)[:, None]
    x = (features ^ keys.astype(np.uint32)) * 0x9E3779B1
    x = ((x ^ x >> 15) + (keys >> 32).astype(np.uint32)) * 0x85EBCA6B
    x = (x ^ x >> 13) * 0xC2B2AE35
    weights = ((x ^ x >> 16).view(np.int32) >> 8).astype(np.float32) / 2**23
    return {
        "centres": layer.centres,
        "scales": layer.scales,
        "weights": weights,
        "thresholds": layer.thresholds,
    }


def pair_nodes(layer: Any) -> dict[str, np.ndarray]:
    """`columns` and `weights` are (2, nodes); a node of one column has a second weight of 0."""
    [layer] = layer.groups
    keys, n_columns = _keys(layer), len(layer.centres)
    lone = np.arange(layer.n_nodes) % 4 == 3
    first = _draw(keys, 0) % n_columns
    columns = np.array([first, (first + 1 + _draw(keys, 1) % (n_columns - 1)) % n_columns], np.intp)
    sums = np.array([_draw(keys, 2 + side).view(np.uint16).reshape(-1, 4).sum(axis=1) for side in (0, 1)])
    weights = (sums - 131069.5).astype(np.float32) * np.float32(1 / 37837)
    weights[1, lone] = 0
    sizes = (np.diff(layer.offsets)[columns] - lone).astype(np.uint64)
    at = layer.offsets[columns] + (np.array([_draw(keys, 6), _draw(keys, 7)]) % sizes).astype(np.intp)
    points = layer.points.view(np.float32)
    terms = weights * points[at]
    thresholds = np.where(lone, (terms[0] + weights[0] * points[at[0] + lone]) / 2, terms[0] + terms[1])
    nodes = {"columns": columns, "weights": weights, "thresholds": thresholds}
    return {"centres": layer.centres, "scales": layer.scales, **nodes}


def cells(table: np.ndarray, nodes: Any) -> np.ndarray:
    return ((table - nodes["centres"]) / nodes["scales"]).astype(np.float32)


def nearly_equal_bits(ours: np.ndarray, theirs: np.ndarray) -> None:
    """BLAS rounds in another order, which flips a bit that lies on its threshold."""
    differing = np.bitwise_count(ours.view(np.uint8) ^ theirs.view(np.uint8)).sum() / (8 * ours.nbytes)
    assert differing < 2e-4, f"{differing:.1%} of the bits differ"

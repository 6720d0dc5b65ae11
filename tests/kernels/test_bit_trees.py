import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.tree import DecisionTreeRegressor

from bitstore import BitMatrix
from bitstore.kernels.bit_trees import add_trees, grow, route, sum_by_leaf
from bitstore.kernels.simd import read_only
from bitstore.kernels.walks import add_walks


def problem(seed, n_rows, n_outputs):
    rng = np.random.default_rng(seed)
    bits = rng.random((n_rows, 130)) < 0.4
    targets = bits[:, -20:] @ rng.integers(-5000, 5000, (20, n_outputs)) + rng.integers(
        999, size=(n_rows, n_outputs)
    )
    channels = np.column_stack([np.ones(n_rows), targets]).astype(np.int32)
    return bits, read_only(BitMatrix.from_bits(bits).words(), np.uint64), targets, channels


def walk(bits, tree):
    node = 0 if len(tree) else -1
    while node >= 0:
        node = tree[node, 1 + bits[tree[node, 0]]]
    return ~node


@given(st.integers(0, 99), st.sampled_from([1, 3]), st.integers(2, 12))
def test_a_tree_fits_as_well_as_scikit_learns_best_first_tree(seed, n_outputs, n_leaves):
    bits, words, targets, channels = problem(seed, 700, n_outputs)
    rows = np.arange(100, 700, dtype=np.int32)
    tree, gains = grow(words, rows.copy(), channels, n_leaves, 1e-9)
    leaves, kept = route(words, tree)[rows], targets[rows].T.astype(float)
    ours = (sum_by_leaf(leaves, kept, n_leaves) / np.bincount(leaves))[:, leaves]
    theirs = DecisionTreeRegressor(max_leaf_nodes=n_leaves).fit(bits[rows], kept.T).predict(bits[rows])
    assert np.square(ours - kept).sum() == pytest.approx(np.square(theirs.T - kept).sum(), rel=1e-4)
    assert gains.sum() == pytest.approx(np.square(ours - kept.mean(axis=1)[:, None]).sum(), rel=1e-3)


@pytest.mark.parametrize("add", [add_trees, add_walks])
def test_many_trees_add_up_as_walking_each_row_does(add):
    bits, words, _, channels = problem(0, 2100, 1)
    trees = [grow(words, np.arange(n, dtype=np.int32), channels, 9, 1.0)[0] for n in (2100, 1, 40)]
    assert [len(tree) for tree in trees[:2]] == [8, 0]
    values = [
        np.random.default_rng(0).integers(99, size=(len(tree) + 1, 2)).astype(np.float32) for tree in trees
    ]
    scores = np.zeros((2, 2100), np.float32)
    add(words, np.vstack(trees), np.cumsum([0, *map(len, trees)]), np.vstack(values), scores)
    expected = sum(
        own[[walk(row.astype(int), tree) for row in bits]] for tree, own in zip(trees, values, strict=True)
    )
    np.testing.assert_array_equal(scores.T, expected)

import numpy as np
from hypothesis import example, given, strategies as st
from scipy.spatial.distance import cdist

from bitstore import BitMatrix
from bitstore.model.blend import Metric


@given(st.integers(1, 700), st.sampled_from([2, 10, 300]), st.integers(0, 99))
@example(64, 0, 0)  # every node is heavy
def test_the_kernel_is_that_of_the_weighted_distance(n_nodes, most, seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(most, size=n_nodes) if most else np.full(n_nodes, 32)
    counts[0] = max(counts[0], 1)
    bits, decay = rng.integers(2, size=(20, n_nodes)), 3 / counts.sum()
    metric = Metric.of(np.arange(n_nodes), counts, decay)
    X = BitMatrix.from_bits(bits[:, metric.nodes])
    expected = np.exp(-decay * cdist(bits[:9] * counts, bits * counts, "cityblock"))
    np.testing.assert_allclose(metric.kernel(X[:9], X, np.float64), expected, rtol=1e-12)


def test_heavy_nodes_shorten_the_rows():
    metric = Metric.of(np.arange(256), np.tile([30, 1], 128), 0.1)
    assert (len(metric.nodes), metric.heavy_words, metric.factor) == (256, 2, 30)

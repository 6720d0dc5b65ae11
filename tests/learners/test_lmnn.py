import numpy as np
import pytest
from hypothesis import given, strategies as st

import bitstore
from bitstore import LMNN, BitMatrix, BitstoreError, KNeighborsClassifier, ModelError
from bitstore.kernels.hamming import differing_sums, weighted_distances
from bitstore.learners import lmnn
from bitstore.learners.lmnn import whole_weights
from bitstore.matrix.encodings import ENCODINGS, as_numbers
from bitstore.model.neighbors import thermometer_code


@pytest.fixture(scope="module")
def noisy():
    """The first 64 of 640 nodes carry the class."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=500)
    bits = rng.random((500, 640)) < 0.5
    bits[:, :64] = (rng.random((3, 64)) < 0.5)[y] ^ (rng.random((500, 64)) < 0.3)
    return bits, BitMatrix.from_bits(bits), np.array(["a", "b", "c"])[y]


@given(st.integers(1, 200), st.integers(0, 99))
def test_the_kernels_match_unpacked_arithmetic(n_nodes, seed):
    rng = np.random.default_rng(seed)
    bits, others = rng.random((7, n_nodes)) < 0.5, rng.integers(7, size=(7, 3))
    words, differ = BitMatrix.from_bits(bits).words(), bits[:, None] != bits[others]
    weights, amounts = rng.random(64 * words.shape[1], np.float32), rng.integers(3, size=(7, 3)).astype("f4")
    assert np.allclose(weighted_distances(words, others, weights), differ @ weights[:n_nodes])
    assert np.array_equal(
        differing_sums(words, others, amounts)[:n_nodes], np.einsum("ij,ijn->n", amounts, differ)
    )


@given(st.sampled_from([1, 70, 9000]), st.sampled_from(list(ENCODINGS)), st.integers(0, 99))
def test_rungs_count_each_features_weighted_value(n_nodes, encoding, seed):
    rng = np.random.default_rng(seed)
    X = BitMatrix.from_bits(rng.random((5, n_nodes)) < 0.5)
    values = as_numbers(X.words(), n_nodes, encoding, np.float64)
    weights = whole_weights(rng.random(values.shape[1]) ** 4, 3 * values.shape[1])
    levels, ends = thermometer_code(X, encoding, weights), np.cumsum(weights)
    running = np.pad(levels.bits().cumsum(axis=1), ((0, 0), (1, 0)))
    assert np.abs(running[:, ends] - running[:, ends - weights] - values * weights).max() <= 0.5
    assert np.array_equal(levels[[4, 1], 2:].bits(), levels.bits()[[4, 1], 2:])


def test_the_weights_find_the_nodes_that_matter(noisy):
    _, X, y = noisy
    model = LMNN().fit(X[:350], y[:350])
    assert model.weights_.min() >= 0 and model.weights_[:64].mean() > 5 * model.weights_[64:].mean()
    assert model.loss_curve_[-1] < 0.9 * model.loss_curve_[0]
    plain = KNeighborsClassifier().fit(X[:350], y[:350])
    assert model.score(X[350:], y[350:]) > plain.score(X[350:], y[350:]) + 0.1


def test_the_loss_is_the_papers(noisy):
    bits, X, y = noisy[0][:18, :64], noisy[1][:18, :64], noisy[2][:18]
    distances = (bits[:, None] != bits).sum(axis=2) + np.diag([np.inf] * 18)
    near = [np.sort(row[y == label])[:2] for row, label in zip(distances, y, strict=True)]
    far = [np.sort(row[y != label])[: lmnn.IMPOSTORS] for row, label in zip(distances, y, strict=True)]
    unit = np.mean(near)
    loss = sum(d + np.maximum(0.5 * unit + d - far[i], 0).sum() for i in range(18) for d in near[i])
    model = LMNN(n_targets=2, margin=0.5, max_iter=1).fit(X, y)
    assert model.loss_curve_[0] == pytest.approx(loss / unit / 18, rel=1e-5)


def test_the_search_is_exact_under_the_weights_and_survives_saving(noisy, tmp_path):
    bits, X, y = noisy
    model = LMNN(max_rows=100, max_iter=10).fit(X[:350], y[:350])
    expected = (bits[350:380, None] != bits[:350]) @ model.weights_
    bitstore.save(model, tmp_path / "m")
    for one in (model, bitstore.load(tmp_path / "m")):
        distances, rows = one.kneighbors(X[350:380])
        assert np.array_equal(rows, np.argsort(expected, axis=1, kind="stable")[:, :5])
        assert np.array_equal(distances, np.sort(expected, axis=1)[:, :5])
    model.weights_[0] += 2**40
    bitstore.save(model, tmp_path / "m", overwrite=True)
    with pytest.raises(ModelError, match="damaged"):
        bitstore.load(tmp_path / "m")


def test_words_as_numbers_get_a_weight_each(noisy):
    _, X, y = noisy
    model = LMNN(encoding="words8").fit(X[:350], y[:350])
    assert model.weights_.shape == (80,) and model.weights_[:8].mean() > 2 * model.weights_[8:].mean()
    assert model.score(X[350:], y[350:]) > 0.55


@pytest.mark.parametrize("bits", [np.eye(4), np.zeros((4, 4))], ids=["distinct", "equal"])
def test_classes_of_one_row(bits):
    X = BitMatrix.from_bits(bits)
    assert LMNN(1).fit(X, list("abcd")).predict(X).tolist() == (list("abcd") if bits.any() else ["a"] * 4)


@pytest.mark.parametrize("bad", [{"margin": 0}, {"n_targets": 0.5}, {"encoding": "bytes"}])
def test_bad_parameters_are_named(noisy, bad):
    with pytest.raises(BitstoreError, match=next(iter(bad))):
        LMNN(**bad).fit(*noisy[1:])

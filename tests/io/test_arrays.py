import pickle

import numpy as np
import pytest

from bitstore.io.arrays import ascends, blockwise, collect, in_memory, is_on_disk, true_rows

N_ROWS = 1000


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr("bitstore.io.arrays.MEMORY_ROWS", 100)
    monkeypatch.setattr("bitstore.io.arrays.BLOCK_ROWS", 37)
    monkeypatch.setattr("bitstore.io.arrays._SLICE_ROWS", 100)


def on_disk(values):
    array = collect(np.array_split(values, 7))
    assert is_on_disk(array)
    return array


@pytest.mark.parametrize("shape", [(N_ROWS,), (N_ROWS, 3)])
def test_indexing_equals_numpys(shape):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape)
    array, rows, mask = on_disk(values), rng.integers(N_ROWS, size=500), rng.random(N_ROWS) < 0.5
    slices = [slice(*rng.integers(-1100, 1100, 2), rng.choice([1, 1, 3, -1, -7])) for _ in range(100)]
    others = [0, -1, np.int64(17), slice(None), rows[:0], rows[:5], rows, rows - N_ROWS, mask, [3, 1], ...]
    for key in [*slices, *others, on_disk(rows), on_disk(mask), (rows, None)]:
        np.testing.assert_array_equal(array[key], values[key], strict=True)
    for key in (N_ROWS, rows + N_ROWS, mask[1:]):
        with pytest.raises(IndexError):
            array[key]
    assert is_on_disk(array[mask]) and is_on_disk(array[on_disk(rows)]) and not is_on_disk(array[:100])


def test_arithmetic_equals_numpys():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, N_ROWS))
    streamed = [
        lambda a: (a - 1) ** 2 * y,
        lambda a: ~np.isnan(a) & (y > a),
        lambda a: a.clip(0) + np.broadcast_to(2.0, N_ROWS),
        lambda a: blockwise(np.where, a > 0, y, 1.0),
        lambda a: true_rows(a > 0),
    ]
    others = [
        np.min,
        np.ptp,
        np.mean,
        np.sort,
        np.cumsum,
        np.fmax.reduce,
        lambda a: np.average(y, weights=a**2),
    ]
    others += [
        lambda a: (a > 0).sum(),
        lambda a: (a > 9).any(),
        lambda a: a @ y,
        lambda a: a[:, None] * [1, 2],
    ]
    for function in streamed + others:
        np.testing.assert_allclose(function(on_disk(x)), function(x), rtol=1e-12, strict=True)
    assert all(is_on_disk(function(on_disk(x))) for function in streamed)


def test_copies_are_ordinary_arrays():
    array = on_disk(np.arange(N_ROWS))
    for copy in (in_memory(array), array.copy(), array.astype(float), pickle.loads(pickle.dumps(array))):
        copy += 1
        assert not is_on_disk(copy) and copy[5:7].tolist() == [6, 7]


def test_changes_in_place_are_read_back():
    array = on_disk(np.arange(N_ROWS))
    assert array[3] == 3
    array[4] = -1
    np.negative(array, out=array)
    assert array[3:6].tolist() == [-3, 1, -5]


def test_ascending_is_checked_across_blocks():
    values = np.arange(N_ROWS)
    assert ascends(on_disk(values))
    assert not any(ascends(on_disk(values - (values >= row))) for row in (1, 36, 37, 38, N_ROWS - 1))

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import BitMatrix, BudgetError
from bitstore.model.predictor import predict_blocks
from bitstore.runtime import Plan

BITS = np.random.default_rng(0).integers(2, size=(50, 70), dtype=np.uint8)


def ones_and_size(block, offset):
    return np.column_stack([block.bits().sum(axis=1, dtype=int) + offset, np.full(len(block), len(block))])


@given(st.lists(st.integers(0, 49)), st.integers(1, 20), st.integers(1, 4))
def test_results_come_in_the_order_of_the_rows_from_blocks_of_whole_runs(rows, block_rows, run):
    X, sizes = BitMatrix.from_bits(BITS)[rows], {"block_rows": block_rows, "multiple_of": run}
    results = predict_blocks(ones_and_size, X, 5, plan=Plan.of(), result_bytes=16, **sizes)
    assert results.shape == (len(rows), 2) and results[:, 0].tolist() == (BITS[rows].sum(axis=1) + 5).tolist()
    assert results[:, 1].max(initial=0) <= max(block_rows, run)
    assert np.count_nonzero(results[:, 1] % run) <= block_rows  # only the last block may be short


def test_results_that_do_not_fit_are_refused():
    with pytest.raises(BudgetError, match="fewer rows"):
        predict_blocks(ones_and_size, BitMatrix.from_bits(BITS), 0, plan=Plan.of("1GB"), result_bytes=10**8)

import numpy as np
import pytest

from bitstore.layer import fit_layer, survey
from bitstore.runtime import Plan
from bitstore.tables import Block
from tests import sizes


@pytest.fixture
def spooled(shop, read, file, small_batches):
    got = read(file(shop.drop(columns="target").to_csv(index=False)), shop["target"].to_numpy())
    assert len(got.table.local_parts()) > 1
    return got


def test_the_parts_of_a_spooled_file_hold_its_rows_and_labels(spooled):
    joined = Block.join([block for part in spooled.table.local_parts() for block in part.read()])
    np.testing.assert_array_equal(joined.numbers, spooled.numbers)
    np.testing.assert_array_equal(joined.target, spooled.block.target)


def test_a_spooled_file_is_read_from_any_row(spooled):
    for start in range(0, spooled.table.n_rows, 7):
        block = next(spooled.table.blocks(5, start))
        assert block.start == start
        np.testing.assert_array_equal(block.numbers, spooled.numbers[start : start + 5])


@pytest.mark.parametrize("kind", ["mixed", "pairs"])
def test_a_layer_is_the_same_from_many_parts_as_from_one(spooled, kind, shrink, hook):
    shrink(sizes.SMALL_SURVEY)
    hook(survey, "distinct_limit", lambda _: 16)
    from_many = fit_layer(spooled.table, kind=kind, plan=Plan.of())
    shrink(sizes.ONE_SPOOL_PIECE)
    assert fit_layer(spooled.table, kind=kind, plan=Plan.of()).identity == from_many.identity

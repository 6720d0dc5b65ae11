import numpy as np
import pytest

from bitstore.layer import fit_layer, survey
from bitstore.runtime import Plan
from bitstore.tables import Block
from tests import sizes


@pytest.fixture(params=["in memory", "in a file"])
def spooled(request, shop, read, file, small_batches, shrink):
    if request.param == "in a file":
        shrink(sizes.SMALL_SPOOL)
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


@pytest.mark.parametrize("footer", ["", "\n# Source: the shop's own books\n"])
def test_a_column_that_turns_out_a_category_is_spooled_anew(footer, read, file, small_batches):
    codes = [*map(str, np.arange(300) % 7), *(["none of these"] * 200)]
    path = file(
        "x,code,y\n" + "".join(f"{row / 8},{code},{row % 2}\n" for row, code in enumerate(codes)) + footer
    )
    got = read(path, "y")
    assert [got.table.schema.column("code").levels[code] for code in got.codes[:, 0]] == codes
    np.testing.assert_array_equal(got.numbers[:, 0], np.arange(500) / 8)
    if not footer:
        path.unlink()
        np.testing.assert_array_equal(next(got.table.blocks(500)).codes, got.codes)


@pytest.mark.parametrize("kind", ["mixed", "pairs"])
def test_a_layer_is_the_same_from_many_parts_as_from_one(spooled, kind, shrink, hook):
    shrink(sizes.SMALL_SURVEY)
    hook(survey, "distinct_limit", lambda _: 16)
    from_many = fit_layer(spooled.table, kind=kind, plan=Plan.of())
    shrink(sizes.ONE_SPOOL_PIECE)
    assert fit_layer(spooled.table, kind=kind, plan=Plan.of()).identity == from_many.identity

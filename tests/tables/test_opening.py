import numpy as np
import pytest

from bitstore import TableError
from bitstore.tables import ReadOptions, has_column, read_column
from tests import sizes


def labels(*arguments, **options):
    target, codes = read_column(*arguments, options=ReadOptions(**options))
    return [target.labels[code] if code >= 0 else None for code in codes]


@pytest.mark.parametrize("gap", [1, 500])
@pytest.mark.parametrize("word", ["low risk", 'a 5" nail'])
def test_an_empty_line_of_a_single_column_is_a_missing_label(gap, word, file, small_batches):
    path = file("label\n\n" + f"{word}\n" * 20 + "\n" * gap + 'high risk\n""\n' + "\n" * gap)
    assert labels(path, None) == [None, *[word] * 20, *[None] * gap, "high risk", None]


def test_one_column_of_several(shop, file):
    path = file(shop.to_csv(index=False))
    assert has_column(path, " Day") and not has_column(path, "night")
    assert labels(path, "TARGET") == list(shop["target"])
    target, seconds = read_column(path, "day", ReadOptions(task="regression"))
    assert target.task == "regression"
    np.testing.assert_array_equal(seconds, shop["day"].to_numpy("M8[s]").astype(float))
    with pytest.raises(TableError, match="'day', 'amount'"):
        read_column(path, None)


def test_groups_may_be_past_the_limit_on_classes(file, small_batches, shrink):
    shrink(sizes.TEN_CLASSES)
    for groups in ([f"g{n // 2}" for n in range(200)], [str(n // 2) for n in range(200)]):
        assert labels(file("\n".join(["g", "?", *groups])), "g", task="classification") == [None, *groups]

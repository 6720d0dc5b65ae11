"""The kinds of column that only a mixed layer reads."""

import base64
import uuid

import numpy as np
import pandas as pd
import pytest

from bitstore import TableError
from bitstore.schema import BASIC, FULL, MISSING, UNSEEN
from tests import sizes

RANDOM = np.random.default_rng(0)
WORDS = ["amber", "brook", "cedar", "dale", "elm", "fern", "glen", "heath", "isle", "juniper"]
PAIRS = [(first, second) for first in WORDS for second in WORDS]


def only(got):
    (column,) = got.table.schema.columns
    return column


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"the {a} was better than the {b}" for a, b in PAIRS], "text"),
        ([f"{a.title()}, Mr. {b.title()}" for a, b in PAIRS], "text"),
        ([f"{a}{b}" for a, b in PAIRS], "text"),
        ([f"order {n} was {'late' if n % 3 else 'on time'}" for n in range(100)], "text"),
        (["".join(RANDOM.choice(list("这个很好吃不新鲜送货快慢退款"), 9)) for _ in range(100)], "text"),
        ([f"доставка {n % 7} дней, {'вкусно' * (n % 2)} {n}" for n in range(100)], "text"),
        ([str(uuid.UUID(bytes=RANDOM.bytes(16))) for _ in range(100)], "left out"),
        ([base64.urlsafe_b64encode(RANDOM.bytes(9)).decode() for _ in range(100)], "left out"),
        ([f"Customer {n}" for n in range(100)], "left out"),
        ([f"INV-2024-{n}" for n in range(100)], "left out"),
        ([f"{a}_{b}".upper() for a, b in PAIRS], "left out"),
        ([f"{a}.{b}@example.com" for a, b in PAIRS], "left out"),
        ([f"images/{'cat' if n < 50 else 'dog'}/{n}.jpg" for n in range(100)], "left out"),
        ([f"{'C' * (n % 4 == 0)}{536365 + n}" for n in range(100)], "left out"),
    ],
)
def test_text_feeds_the_layer_and_identifiers_do_not(cells, kind, read):
    frame = pd.DataFrame({"x": cells, "other": 0.5})
    assert read(frame).kinds["x"] == kind
    assert read(frame, text="x").block.arrays["x"].to_pylist() == cells


def test_only_a_mixed_layer_takes_text_and_lists(read):
    with pytest.raises(TableError, match="kind='mixed'"):
        read(pd.DataFrame({"x": ["a b"]}), text="x", rules=BASIC)
    with pytest.raises(TableError, match="only a mixed layer"):
        read(pd.DataFrame({"x": [[1, 2]]}), rules=BASIC)


def test_an_unseen_dirty_string_keeps_its_words(read):
    trained = read(pd.DataFrame({"x": [f"{a} {b}" for a, b in PAIRS] * 2}))
    got = read(pd.DataFrame({"x": ["amber lake", " Amber  Dale", None]}), like=trained)
    assert got.codes[:, 0].tolist() == [UNSEEN, 3, MISSING]
    assert got.block.arrays["x"].to_pylist() == ["amber lake", "Amber  Dale", None]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["pro", "Pro", "PRO", "Pro", "Free"], ("Free", "Pro")),
        (["new york", "New York", "New York", "new_york", "NewYork"], ("New York",)),
        (["Straße", "STRASSE", "Straße", "good.", "good", "good"], ("Straße", "good")),
        (["ny", "NY", "NY"], ("NY",)),
        (["a", "A"], ("A", "a")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        (["x1_11", "x11_1"], ("x11_1", "x1_11")),
        (["k9aBc", "k9abC"], ("k9aBc", "k9abC")),
    ],
)
def test_spellings_of_one_word_are_one_level(cells, levels, column):
    got = column(cells)
    assert only(got).levels == levels and got.codes.min() == 0


def test_more_levels_than_a_first_pass_keeps(read, file, small_batches, shrink):
    shrink(sizes.FEW_LEVELS)
    cells = [f"u{n % 90}" for n in range(270)]
    for source in (frame := pd.DataFrame({"x": cells}), file(frame.to_csv(index=False))):
        got = read(source, header=True)
        assert [only(got).levels[code] for code in got.codes[:, 0]] == cells
    too_many = pd.DataFrame({"x": [f"u{n // 2}" for n in range(270)]})
    assert read(too_many).kinds["x"] == "text"
    with pytest.raises(TableError, match=r"limit for a category: 100 .*text='x'"):
        read(too_many, categorical="x")


@pytest.mark.parametrize("order", [1, -1])
def test_numbers_keep_their_words(order, column, read, small_batches):
    cells = ([str(n / 2) for n in range(40)] + ["NA"] + ["unknown", "Unknown", "unknown", "<5"] * 20)[::order]
    got = column(cells)
    assert (only(got).kind, only(got).levels) == ("number", ("<5", "unknown"))
    assert got.numbers[::order, 0][:40].tolist() == [n / 2 for n in range(40)]
    assert got.codes[::order, 0][39:45].tolist() == [MISSING, MISSING, 1, 1, 1, 0]
    new = read(pd.DataFrame({"x": [2.5, "UNKNOWN", "later", None]}), like=got)
    assert new.codes[:, 0].tolist() == [MISSING, 1, UNSEEN, MISSING] and "'later'" in new.notes
    assert read(np.array([[7.0]]), like=got).numbers.tolist() == [[7]]


def test_dates_keep_their_words(column):
    got = column(["1970-01-02", "never", "1970-01-03"])
    np.testing.assert_array_equal(got.numbers[:, 0], [86400, np.nan, 172800])
    assert got.codes[:, 0].tolist() == [MISSING, 0, MISSING]


def test_two_styles_are_refused_beside_words_too(column):
    with pytest.raises(TableError, match="'2,5' in row 4"):
        column(["unknown", "1.5", "1.25", "2,5"])


@pytest.mark.parametrize("rules", [BASIC, FULL], ids=["basic", "full"])
@pytest.mark.parametrize(("n_codes", "word"), [(40, "SKU42"), (40, "other"), (1500, "SKU42")])
def test_a_frames_text_column_of_codes_with_a_word_is_a_category(rules, n_codes, word, read):
    got = read(pd.DataFrame({"x": [str(7000 + n % n_codes) for n in range(4000)] + [word]}), rules=rules)
    assert only(got).kind == "category" and len(only(got).levels) == n_codes + 1
    assert rules == BASIC or got.numbers[5, 0] == 7005


def test_a_word_may_come_later_in_a_frames_text_column(read):
    trained = read(pd.DataFrame({"x": ["7001", "7002"]}))
    got = read(pd.DataFrame({"x": ["SKU42", "7002"]}), like=trained)
    np.testing.assert_array_equal(got.numbers[:, 0], [np.nan, 7002])
    assert "'SKU42'" in got.notes


def test_integers_too_long_for_a_float(read, file):
    rows = np.arange(100)
    frame = pd.DataFrame(
        {"account": 2**60 + rows % 9, "row": 10**17 + rows, "nanoseconds": 2**60 + rows**2 * 999}
    )
    for source in (frame, file(frame.to_csv(index=False))):
        got = read(source)
        assert got.kinds == {"account": "category", "row": "left out", "nanoseconds": "number"}
        assert got.codes[:, 0].tolist() == (rows % 9).tolist()


def test_lists(read):
    frame = pd.DataFrame(
        {
            "vector": [(1, 2, 3), None, [], np.array([4, np.nan, 6])],
            "words": [{"a"}, ["b", " c ", None, ""], "d", None],
            "codes": [[1], [2, 3], [], None],
        }
    )
    arrays = read(frame).block.arrays
    np.testing.assert_array_equal(
        arrays["vector"], np.float32([[1, 2, 3], [np.nan] * 3, [np.nan] * 3, [4, 0, 6]])
    )
    assert arrays["words"].to_pylist() == [["a"], ["b", "c"], ["d"], None]
    assert arrays["codes"].to_pylist() == [["1"], ["2", "3"], [], None]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1, 2], "2 values, where its vectors have 3 in row 2"),
        ([1, 2, np.inf], "infinite value in row 2"),
        (list("abc"), "words"),
    ],
)
def test_a_vector_that_does_not_fit_is_refused(cell, message, read):
    trained = read(pd.DataFrame({"x": [[0.5, 1, 2]]}))
    with pytest.raises(TableError, match=f"'x' has .*{message}"):
        read(pd.DataFrame({"x": [None, cell]}), like=trained)
    with pytest.raises(TableError, match="not a list like the others in row 3"):
        read(pd.DataFrame({"x": ["[1, 2, 3]", None, "oops", "[1, 2, 3]"]}), like=trained)


def test_what_is_no_vector(read, column, small_batches):
    assert column(["[18, 25]", "[26, 40]"] * 3).kinds["x"] == "category"
    assert only(column(["[1, 2, 3]"] * 99 + ["[removed]"])).levels == ("[1, 2, 3]", "[removed]")
    for cells, message in (([[0.5], [1, 2]], "needs one length"), ([[[1]], [[2]]], "lists of lists")):
        with pytest.raises(TableError, match=message):
            read(pd.DataFrame({"x": cells}))


@pytest.mark.parametrize("word", ["None", "NA", "n/a", "null"])
@pytest.mark.parametrize("rules", [BASIC, FULL], ids=["basic", "full"])
def test_a_level_that_pandas_reads_as_null(word, rules, read, file):
    path = file(f"x,y\nbrick,1\n{word},2\nwood,3\n")
    trained = read(path, rules=rules)
    assert read(pd.read_csv(path), like=trained).codes.tolist() == trained.codes.tolist()
    assert read(file("x,y\n,1\n", "gap.csv"), like=trained).codes.tolist() == [[MISSING]]
    trained = read(pd.read_csv(path), rules=rules)
    assert read(path, like=trained).codes.tolist() == trained.codes.tolist()
    path = file(f"x,y\nbrick,1\n{word},2\n,3\n")
    trained = read(path, rules=rules)
    assert f"cannot tell '{word}' from an empty cell" in read(pd.read_csv(path), like=trained).notes
    assert not read(pd.read_csv(path, keep_default_na=False), like=trained).notes

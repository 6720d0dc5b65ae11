import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from bitstore import TableError


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_keeps_its_width_and_origin_at_prediction(zero_based, read, tmp_path, small_batches):
    rows = np.random.default_rng(0).integers(0, 3, (60, 6)) / 4
    rows[0, [0, -1]] = 0
    for name, n_rows in (("train", 60), ("one", 1)):
        labels = np.arange(n_rows) % 2
        dump_svmlight_file(rows[:n_rows], labels, str(tmp_path / name), zero_based=zero_based, comment="hi")
    train = read(tmp_path / "train")
    assert scipy.sparse.issparse(train.block.numbers) and train.target.labels == (0, 1)
    np.testing.assert_array_equal(train.numbers, rows)
    np.testing.assert_array_equal(read(tmp_path / "one", like=train).numbers, rows[:1])


def test_libsvm_labels_extra_indices_and_bad_lines(read, file):
    train = read(file("+1 1:0.5 3:2 \n-1 2:1\n+1\n"))
    assert train.labels == ["+1", "-1", "+1"]
    test = read(file("1 2:4 9:1\n"), like=train, like_target=train.target)
    assert (test.numbers.tolist(), test.labels) == ([[0, 4, 0]], ["+1"]) and "ignored" in test.notes
    with pytest.raises(TableError, match="Line 4 of"):
        read(file("1 1:1\n1 2:1\n0 1:1\n1 3:1 2:1\n0 1:2\n"))


@pytest.mark.parametrize("zero_based", [False, True])
def test_columns_never_shift_after_training_on_a_matrix(zero_based, read, tmp_path):
    rows = np.array([[1, 2, 3, 4.5], [0, 5, 6, 0], [0, 7, 0, 0]])
    train, path = read(scipy.sparse.csr_array(rows)), str(tmp_path / "new")
    dump_svmlight_file(rows, [0, 1, 0], path, zero_based=zero_based)
    np.testing.assert_array_equal(read(path, like=train).numbers, rows)
    dump_svmlight_file(rows[1:], [1, 0], path, zero_based=zero_based)
    with pytest.raises(TableError, match="zero_based=True or zero_based=False"):
        read(path, like=train)
    np.testing.assert_array_equal(read(path, like=train, zero_based=zero_based).numbers, rows[1:])
    dump_svmlight_file(rows[1:], [1, 0], path, zero_based=zero_based, comment="states where it starts")
    np.testing.assert_array_equal(read(path, like=train).numbers, rows[1:])


def test_what_does_not_fit_a_training_file_is_refused(read, file):
    train = read(file("1 1:0.5 2:2\n0 2:1\n"))
    with pytest.raises(TableError, match=r"from 0, .* zero_based=True"):
        read(file("1 0:4\n"), like=train)
    assert read(file("1 0:4\n"), like=train, zero_based=True).numbers.tolist() == [[4, 0]]
    with pytest.raises(TableError, match="column1 to column2"):
        read(scipy.sparse.csr_array(np.eye(3)), like=train)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("1,3 1:1 4:2\n2 2:1\n", 1),
        (" 1:1 2:1\n0,1 2:1\n", 1),
        ("1 1:1\n" * 50 + "0,2 3:1\n", 51),
        ("1, 3 1:1 4:2\n2, 5 2:1 3:1\n", 1),
        ("2 5 4\n1,3 1:1 4:2\n2 2:1\n", 1),
    ],
)
def test_several_labels_are_refused_as_such(text, line, read, file):
    with pytest.raises(TableError, match=f"multi-label LIBSVM: line {line} "):
        read(file(text))


def test_times_of_day_are_not_pairs(read, file):
    assert list(read(file("1.5 08:30 12:30\n2 9:15 13:45\n")).kinds.values()) == ["number", "date", "date"]

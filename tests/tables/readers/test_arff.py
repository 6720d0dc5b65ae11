import numpy as np
import pytest

from bitstore import TableError
from bitstore.schema import BASIC

ARFF = """% comment
@RELATION r
@attribute\t'a b' integer
@attribute grade {1, 2, 'x y'}
@attribute day date "yyyy-MM-dd"
@attribute class {+,-}
@data
1.5,1,1970-01-02,+
% another
?,'x y',?,-
{0 4, 1 2, 2 1970-01-01}
"""


def test_arff(read, file):
    got = read(file(ARFF), "class", rules=BASIC)
    np.testing.assert_array_equal(got.numbers, [[1.5, 86400], [np.nan, np.nan], [4, 0]])
    assert got.codes[:, 0].tolist() == [0, 2, 1] and got.labels == ["+", "-", "+"]
    with pytest.raises(TableError, match="Line 12 of"):
        read(file(ARFF + "1,1\n"))


LOOSE = """@relation\tmy data % about it
@attribute x real [0,1] % a share
@ATTRIBUTE\t"it's"\tINTEGER\t[1, 9]
@attribute kind{ a , 'b, %c',"d\\"" }%levels
@Data % the rows
"""


@pytest.mark.parametrize(
    "rows",
    [
        """0.5,1,a % first, of three\n.25, ?, 'b, %c' %\n1e0,3,'d"'""",
        """0.5\t1\ta\n.25\t?\t"b, %c"\n1\t3\t"d\\\"" """,
        """0.5 1,a,\n.25,,'b, %c'\n\n{0 1,1\t3, 2 'd"'} % sparse""",
    ],
)
def test_comments_tabs_and_ranges(rows, read, file):
    got = read(file(LOOSE + rows), "kind")
    np.testing.assert_array_equal(got.numbers, [[0.5, 1], [0.25, np.nan], [1, 3]])
    assert list(got.kinds) == ["x", "it's", "kind"] and got.labels == ["a", "b, %c", 'd"']


def test_a_percent_sign_starts_a_comment_unless_a_level_has_one(read, file):
    text = "@relation r\n@attribute x numeric\n@attribute y {%s}\n@data\n%s"
    assert read(file(text % ("a,b", "1,a%one\n2,b")), "y").labels == ["a", "b"]
    assert read(file(text % ("top5%,b", "1,top5% % one\n2,b")), "y").labels == ["top5%", "b"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0.5,1,z", "'z' is not a value of 'kind'"),
        ("half,1,a", "'half' is not a value of 'x'"),
        ("0.5,1,a,{3}", "its weight"),
        ("{7 1}", "a sparse row"),
    ],
)
def test_a_bad_row_is_named(row, cause, read, file):
    with pytest.raises(TableError, match=f"Line 7 of .*: {cause}"):
        read(file(f"{LOOSE}0.5,1,a\n{row}\n"))

import re

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import TableError
from bitstore.tables.layout.dialect import row_starts

CELL = r'(?:"(?:[^"]|"")*+"|[^",\n]*+)'
PIECES = st.sampled_from(['"', '""', ",", "\n", "a", "é" * 15, '"b,\n",', ',"c"\n', "d" * 61])


@given(st.lists(PIECES, min_size=1, max_size=30).map("".join))
def test_rows_start_outside_quotes_and_misplaced_quotes_are_noticed(text):
    starts, lines = row_starts(text.encode(), ","), text.removesuffix("\n").split("\n")
    if not re.fullmatch(rf"{CELL}(?:[,\n]{CELL})*", text):
        assert starts is None
    else:
        outside = [number for number in range(len(lines)) if "".join(lines[:number]).count('"') % 2 == 0]
        assert np.arange(len(lines))[starts].tolist() == outside


TEXTS = ["see you at six", '"never give up', 'so it ended"', '"Hello" she said', 'a 5" nail', '"a" or "b"']


@given(st.lists(st.tuples(*[st.sampled_from(TEXTS)] * 2), min_size=3, max_size=30), st.booleans())
def test_a_tsv_that_quotes_nothing_comes_back_as_it_was_written(read, tmp_path_factory, rows, has_key):
    path = tmp_path_factory.mktemp("text") / "table"
    lines = [("key", "a", "b"), *((str(i / 2), *row) for i, row in enumerate(rows))]
    path.write_text("".join("\t".join(line[not has_key :]) + "\n" for line in lines))
    for position, name in enumerate("ab"):
        assert read(path, name).labels == [row[position] for row in rows]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("gap", [1, 4, 60])
def test_quotes_around_whole_rows_lose_none(gap, batched, read, file, request):
    if batched:
        request.getfixturevalue("small_batches")
    texts = ["meet me at the gate"] * 1200
    texts[1100], texts[1100 + gap] = '"never give up', 'so it ended"'
    content = "n\ttext\n" + "".join(f"{i % 7}\t{text}\n" for i, text in enumerate(texts))
    assert read(file(content), "text").labels == texts
    assert read(file(content), quotes=True).table.n_rows == 1200 - gap
    commas = file(content.replace("\t", ","))
    assert read(commas, "text", quotes=False).labels == texts
    if gap > 1:
        with pytest.raises(TableError, match=r"lines 1,102 and .* quotes=False"):
            read(commas)


def test_a_tsv_may_still_quote_cells_of_several_lines(read, file):
    got = read(file('n\ttext\n1\t"if a:\n\tgo"\n2\t"one\n\ntwo"\n3\t"a ""b"""\n'), "text")
    assert got.labels == ["if a:\n\tgo", "one\n\ntwo", 'a "b"']

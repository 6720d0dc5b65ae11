import re

import numpy as np
from hypothesis import given, strategies as st

from bitstore.tables.readers.quotes import row_starts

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

import json
import shutil
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import TableError
from bitstore.tables.readers import Hints, json_records, open_sources
from tests import sizes


def test_json_lines_with_absent_and_nested_keys(read, file):
    got = read(file('{"a": 0.1}\n\n{"b": {"c": 2}, "a": null}\n'))
    assert list(got.kinds) == ["a", "b.c"]
    np.testing.assert_array_equal(got.numbers, [[0.1, np.nan], [np.nan, 2]])
    with pytest.raises(TableError, match="Line 2 of"):
        read(file('{"a": 1}\n{"a": '))


def test_json_lines_with_comments(read, file):
    assert read(file('// exported, today\n# more\n{"a": 0.5}\n  // and\n{"a": 2}\n')).numbers.tolist() == [
        [0.5],
        [2],
    ]
    with pytest.raises(TableError, match=r"Line 1 of .* not one whole JSON object"):
        read(file('Export\n{"a": 0.5, "b": 1}\n{"a": 2, "b": 3}\n'))
    assert read(file('note\ta\n{"k": 1}\t0.5\n{"k": 2}\t2\n')).numbers.tolist() == [[0.5], [2]]


@given(
    st.lists(st.text('a{}[],"\\\n/#é', max_size=5).map("w{}w".format), min_size=2, max_size=9),
    st.sampled_from([None, 1]),
    st.booleans(),
    st.integers(1, 40),
)
def test_records_come_back_wherever_a_chunk_ends(read, tmp_path_factory, words, indent, array, chunk):
    records = [{"x": 0.5, "word": word} for word in words]
    parts = [records] if array else records
    path = tmp_path_factory.mktemp("json") / "table"
    path.write_text("\n// more\n".join(json.dumps(part, indent=indent) for part in parts))
    with patch.object(json_records, "CHUNK", chunk):
        assert read(path, "word").labels == words


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1},\n{"a": 2},', "cut off"),
        ('[{"a": 1},\n{"a":\n2},\n7]', "Line 4 of"),
        ("[[1, 2], [3, 4]]", "one object for each row"),
        ('Export\n[\n{\n"a": 1\n}\n]', "Line 1 of"),
        ("[]", "no rows"),
        ('{"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}', 'orient="records"'),
        ('{"columns": ["a"], "index": [0, 1], "data": [[1], [2]]}', 'orient="records"'),
    ],
)
def test_what_is_not_a_list_of_records_is_refused(text, message, read, file):
    with pytest.raises(TableError, match=message):
        read(file(text))


@pytest.mark.parametrize("has_room", [True, False])
def test_a_late_key_is_missing_in_earlier_batches(read, file, has_room, shrink, hook):
    records = [{"a": row / 4, "b": None} | ({"b": {"c": row % 7}} if row > 40 else {}) for row in range(60)]
    shrink(sizes.SMALL_JSON_CHUNKS)
    if not has_room:
        shrink(sizes.SMALLER_SPOOL)
        hook(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    got = read(file("\n".join(map(json.dumps, records))))
    assert list(got.kinds) == ["a", "b.c"]
    np.testing.assert_array_equal(got.numbers, [[n / 4, n % 7 if n > 40 else np.nan] for n in range(60)])


def test_several_files_keep_their_own_records_in_one_spool(read, file):
    files = [file(f'{{"a": {n}.5, "b": 1}}\n{{"b": 0, "a": {n}.25}}\n', f"{n}.jsonl") for n in range(3)]
    assert len({source.spool for source in open_sources(files, Hints())}) == 1
    assert read(files).numbers[:, 0].tolist() == [0.5, 0.25, 1.5, 1.25, 2.5, 2.25]

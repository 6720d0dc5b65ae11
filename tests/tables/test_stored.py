import io
import json
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from bitstore import TableError
from bitstore.schema import BASIC, FULL, MISSING, UNSEEN, Schema
from bitstore.tables import (
    ReadOptions,
    from_values,
    open_stored,
    open_table,
    stored_names,
    stored_target,
    to_frame,
)
from tests.tables.every_type import KINDS, assert_same_cells, every_type, whole


@dataclass
class Piece:
    values: pa.Table

    @property
    def n_rows(self):
        return len(self.values)

    def read(self, names):
        values = self.values.select([name for name in names if name in self.values.column_names])
        return [values[start : start + 50] for start in range(0, self.n_rows, 50)]


def through_parquet(values):
    pq.write_table(values, file := io.BytesIO())
    return pq.read_table(file)


def stored(source, like=None, grow=False, rules=FULL, **options):
    table = open_table(source, like=like, grow=grow, rules=rules, values=True, options=ReadOptions(**options))
    block = whole(table)
    return (
        Schema.from_json(json.loads(json.dumps(table.schema.to_json()))),
        block,
        through_parquet(block.values),
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("as_file", [False, True])
def test_stored_values_give_the_same_cells_again(seed, as_file, file):
    frame = every_type(seed).drop(columns="label")
    schema, block, values = stored(file(frame.to_csv(index=False)) if as_file else frame)
    assert {column.name: column.kind for column in schema.columns} == KINDS
    assert_same_cells(from_values(values, schema), block)
    table = open_stored(schema, [Piece(values[:70]), Piece(values[70:])], values=True)
    assert_same_cells(whole(table), block)
    assert whole(table).values.equals(block.values)
    assert_same_cells(next(table.blocks(30, 85)), block.rows(85, 115))
    assert_same_cells(
        next(pickle.loads(pickle.dumps(table.parts()[1])).blocks(20)), block.take(range(70, 90))
    )
    few = schema.select(["review", "term"])
    assert_same_cells(whole(open_stored(few, [Piece(values)])), whole(open_table(frame, like=few)))


def test_a_frame_comes_back_with_the_users_values():
    frame = every_type(0).assign(shop=pd.Categorical([10, 20] * 60), key=2**60 + np.arange(120))
    schema, _, values = stored(frame, carry=["label", "key"])
    back = to_frame(values, schema)
    same = ["amount", "count", "member", "plan", "doors", "job", "review", "label", "key"]
    pd.testing.assert_frame_equal(back[same], frame[same])
    for name in ("day", "seen", "wait"):
        assert back[name].dropna().tolist() == frame[name].dropna().tolist()
    assert back["shop"].tolist() == [10, 20] * 60
    assert back["term"].dropna().map(str).tolist() == frame["term"].dropna().tolist()
    assert back["tags"].dropna().map(list).tolist() == frame["tags"].dropna().tolist()


@pytest.mark.parametrize("name", ["amount", "count", "member", "plan", "doors", "seen", "label"])
def test_any_stored_column_is_read_as_a_built_target(name):
    frame = every_type(1)
    schema, _, values = stored(frame, carry="label")
    built = open_table(frame, target=name, rules=FULL)
    target, cells = stored_target([values[:9], values[9:]], schema, name)
    assert repr(target) == repr(built.target)
    np.testing.assert_array_equal(cells, whole(built).target, strict=True)


def test_numbers_with_words_need_a_task_to_be_the_target():
    frame = every_type(1)
    schema, _, values = stored(frame)
    with pytest.raises(TableError, match="task='regression'"):
        stored_target(values, schema, "term")
    numbers = stored_target(values, schema, "term", "regression")[1]
    np.testing.assert_array_equal(numbers, pd.to_numeric(frame["term"], errors="coerce"))


def test_the_features_alone_are_the_same_cells():
    table = open_table(every_type(0), target="label", options=ReadOptions(id="job"), rules=FULL, values=True)
    assert_same_cells(block := whole(table.only_features()), whole(table))
    assert block.values is block.target is block.ids is None


def test_a_carried_column_feeds_nothing_and_may_be_absent_later(file):
    schema, block, values = stored(
        file("x,code,cost\n1,10,$5\n2,07,$6\n"), carry=["code", "cost"], rules=BASIC
    )
    assert [column.name for column in schema.columns] == ["x"] and block.numbers.shape == (2, 1)
    assert values.to_pydict() == {"x": [1, 2], "code": ["10", "07"], "cost": [5, 6]}
    assert stored(file("cost,x\n$7,3\n"), schema)[2].to_pydict() == {"x": [3], "code": [None], "cost": [7]}
    with pytest.raises(TableError, match="both `carry` and `drop`"):
        stored(file("x,y\n1,2\n"), carry="y", drop="y")


def test_unseen_levels_keep_their_text_and_a_schema_can_grow(file):
    schema, _, old = stored(file("plan,n,later\nPro,1.5,\nFree,2.5,\n"))
    new = file("plan,n,later\nTeam,unknown,4.5\npro,3.5,5.5\nteam,4.5,\nTeam,1,\nBasic,1,\n")
    with pytest.raises(TableError, match="'unknown'"):
        stored(new, schema)
    _, block, values = stored(new, schema, numeric="n")
    assert block.codes[:2, 0].tolist() == [UNSEEN, 1] and values["plan"][0].as_py() == "Team"
    grown, block, values = stored(new, schema, grow=True)
    assert [(column.kind, column.levels) for column in grown.columns] == [
        ("category", ("Free", "Pro", "Basic", "Team")),
        ("number", ("unknown",)),
        ("number", ()),
    ]
    both = whole(open_stored(grown, [Piece(old), Piece(values)]))
    assert both.codes[:4].tolist() == [[1, MISSING], [0, MISSING], [3, 0], [1, MISSING]]
    np.testing.assert_array_equal(both.numbers[1:4], [[2.5, np.nan], [np.nan, 4.5], [3.5, 5.5]])


def test_a_boolean_can_gain_a_third_answer(file):
    schema = stored(file("x,y\nyes,1\nno,1\n"))[0]
    assert stored(file("x,y\nY,1\nmaybe,1\n0,1\n"), schema, grow=True)[1].codes[:, 0].tolist() == [1, 2, 0]


def test_a_sparse_table_stays_sparse_beside_added_columns():
    matrix = scipy.sparse.random_array((40, 300), density=0.02, format="csr", rng=0)
    schema, block, values = stored(matrix, categorical=2)
    assert values.num_columns == 2
    assert_same_cells(from_values(values, schema), block)
    other, _, more = stored(pd.DataFrame({"extra": np.arange(40) / 2}))
    joined, values = schema.joined(other), values.append_column("extra", more["extra"])
    few = joined.select(["column7", "extra"])
    numbers = whole(open_stored(few, [Piece(values)])).numbers
    expected = np.column_stack([matrix.toarray()[:, 6], np.arange(40) / 2])
    np.testing.assert_array_equal(numbers.toarray(), expected)
    np.testing.assert_array_equal(to_frame(values, joined, ["column7", "extra"]), expected)
    assert len(stored_names(joined, ["column2"])) == 1
    with pytest.raises(TableError, match="'extra' already"):
        joined.joined(other)


def test_columns_outside_a_selection_are_not_needed_and_may_be_the_target():
    frame = every_type(2)
    schema = open_table(frame, target="label", rules=FULL).schema.select(["plan", "amount"])
    table = open_table(frame[["count", "plan", "amount"]], target="count", like=schema)
    assert whole(table).numbers.shape == whole(table).codes.shape == (120, 1) and table.target.name == "count"

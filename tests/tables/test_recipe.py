"""A table is read again by its recipe, with no scan and no guess."""

import json
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pytest

from bitstore import TableError
from bitstore.schema import FULL
from bitstore.tables import ReadOptions, Recipe, SourceRecipe, open_table, read_table
from tests.tables.every_type import assert_same_cells, every_type, whole


def kept(table):
    """The recipe as it comes back from a store's record."""
    record = json.loads(json.dumps(table.recipe.source.to_json()))
    return Recipe(table.schema, table.target, SourceRecipe.from_json(record))


@pytest.mark.parametrize("start", [0, 1, 44, 89])
def test_a_file_is_read_again_from_any_row(start, shop, read, file, small_batches):
    shop["city"] = shop["city"].str.replace(" ", "\n")
    first = read(path := file("A title\n" + shop.to_csv(index=False, sep=";", decimal=",")), "target")
    (rest,) = read_table(path, kept(first.table)).blocks(100, start)
    assert rest.start == start
    for field in ("numbers", "codes", "target"):
        np.testing.assert_array_equal(getattr(rest, field), getattr(first.block, field)[start:])


def test_every_kind_of_column_is_read_again(file, tmp_path):
    frame, options = every_type(0), ReadOptions(id="job", carry="plan")
    frame.to_parquet(tmp_path / "all.parquet")
    for source in (frame, file(frame.to_csv(index=False)), tmp_path / "all.parquet"):
        table = open_table(source, target="label", options=options, rules=FULL, values=True)
        first, again = whole(table), whole(read_table(source, kept(table), options=options, values=True))
        assert_same_cells(again, first)
        assert again.values.equals(first.values) and again.ids.tolist() == first.ids.tolist()


def test_the_recipe_decides_where_the_cells_would_say_otherwise(read, file):
    first = read(file("x;day\n1,5;13/02/1970\n2,5;14/02/1970\n"))
    again = read_table(file("x;day\n1.500;01/02/1970\n2.500;02/01/1970\n"), kept(first.table))
    assert whole(again).numbers.tolist() == [[1500, 31 * 86400], [2500, 86400]]


def test_columns_under_other_names_are_found_again(read, file):
    trained = read(file("a,b,y\n1.5,2.5,u\n3.5,4.5,v\n"), "y")
    for content, target, header in (
        ("B,answer,A\n7.5,v,6.5\n", "answer", True),
        ("6.5,7.5,v\n", None, False),
    ):
        new = read(
            path := file(content, "new.csv"), target, like=trained, like_target=trained.target, header=header
        )
        block = whole(read_table(path, kept(new.table)))
        assert (block.numbers.tolist(), block.target.tolist()) == ([[6.5, 7.5]], [1])
    assert whole(read_table(path, replace(kept(new.table), target=None))).target is None


def test_a_dropped_column_is_not_read_though_the_schema_carries_it(read, file):
    schema = read(file("x,note\n1.5,old\n"), carry="note").table.schema
    path = file("x,note\n2.5,private\n", "new.csv")
    table = open_table(path, like=schema, options=ReadOptions(drop="note"), values=True)
    for each in (table, read_table(path, kept(table), values=True)):
        assert whole(each).values["note"].to_pylist() == [None]


def test_the_same_rows_may_be_split_otherwise(shop):
    frame, labels = shop.drop(columns="target"), shop["target"].to_numpy()
    table = open_table(dd.from_pandas(frame, 2), target=labels)
    for n_parts in (1, 5):
        again = whole(read_table(dd.from_pandas(frame, n_parts), kept(table), labels=labels))
        assert_same_cells(again, whole(table))
        np.testing.assert_array_equal(again.target, whole(table).target)
    with pytest.raises(TableError, match="has 50 rows, but had 90"):
        read_table(dd.from_pandas(frame[:50], 2), kept(table))


@pytest.mark.parametrize(
    "damage",
    [{"files": [{}]}, {"styles": {"x": "?"}}, {"target": {"name": "y", "codes": {"u": 9}, "column": None}}],
)
def test_a_damaged_recipe_is_refused(damage, read, file):
    table = read(file("x,y\n1.5,u\n2.5,v\n"), "y").table
    with pytest.raises(TableError, match="damaged"):
        Recipe(table.schema, table.target, SourceRecipe.from_json(table.recipe.source.to_json() | damage))

"""A dict skips the table machinery. A list of that one dict does not, and must give the same."""

import datetime as dt
import random
from decimal import Decimal
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import TableError
from bitstore.runtime import listening
from bitstore.runtime.progress import Listener
from bitstore.schema import BASIC, FORMAT_1, FORMAT_2_FULL, FULL
from bitstore.tables import ReadOptions, open_table
from bitstore.tables.row import open_row
from tests.tables.every_type import assert_same_cells, every_type, whole

NOON = dt.datetime(2023, 7, 1, 12, 30, 1, 123456)
CELLS = [
    *(None, np.nan, np.float32("nan"), pd.NA, pd.NaT, np.inf, True, np.False_, Decimal("1.5"), b"Pro"),
    *(0, -0.0, 3, 2.0, 2.5, np.float32(0.1), np.int64(4), np.int32(-2), 2**53 + 1, 10**30, 1e300, 20240131),
    *("", " ", "?", "NA", "None", "nan", "3", " 2.0", "1,5", "12%", "yes", "TRUE", "Indefinite", "5more"),
    *("007", "-0", "12.5", "1.234", "0.123456789012345", "20240131", "11.2023"),
    *("Pro", " pro ", "PRO\n", "Free\x1f", "\xa0Free", "Sa\u0303o Paulo, Süd", "good clerk", "new", "[1]"),
    *("2024-01-31", "2024-02-30", "2024-01-02T03:04", "2024-01-02 03:04:05.678", "2024-01-02 24:00"),
    *("2023-03-26 01:30", "2023-10-29T01:30:00", "2024-01-02T03:04:05Z", "2024-01-02T03:04+05:30"),
    *("01/02/2024", "1800-01-01", "18:30", NOON, NOON.date(), NOON.time(), dt.timedelta(1), dt.date.max),
    *(NOON.replace(tzinfo=dt.UTC), NOON.replace(tzinfo=ZoneInfo("Asia/Tokyo")), np.datetime64(NOON)),
    *(pd.Timestamp(NOON), pd.Timestamp(NOON, tz="Europe/Oslo"), pd.Timestamp(NOON) + pd.Timedelta(999)),
    *([], ["good", " bad", ""], ["good", None], [1, 2], [1, 2, 3, 4, 5], [0.5] * 5, [np.nan] * 4 + [1.0]),
    *([np.inf] * 5, np.ones(5, np.float32), np.arange(5), np.ones((5, 1)), (1.0,) * 5, {"inner": 1}),
]
KEYS = ["other", "key", "KEY", " amount", "Amount", "label", "LABEL", "amount.x", "", 7]
TABLES = [(FULL, 0), (FULL, 3), (FORMAT_2_FULL, 1), (BASIC, 2), (FORMAT_1, 0)]


@cache
def trained(rules, seed):
    table = every_type(seed).assign(
        key=range(120),
        empty=None,
        grade=np.resize(["None", "A", "NA", None], 120),
        risk=np.resize(["None", "low"], 120),
        zones=np.resize(["2024-01-02T03:04+01:00", "2024-01-02T03:04-08:00"], 120),
    )
    table = table if rules.all_kinds else table.drop(columns=["tags", "embedding"])
    schema = open_table(table, target="label", rules=rules, options=ReadOptions(id="key"), quiet=True).schema
    return schema, table.to_dict("records")


def outcome(rows, schema):
    class Notes(Listener, list):
        tell = list.append

    with listening(notes := Notes()):
        try:
            return whole(open_table(rows, like=schema, every_row=True)), notes
        except TableError as error:
            return None, [str(error)]


def is_read_alike(row, schema):
    """False if the row goes the long way in any case."""
    if open_row(row, schema) is None:
        return False
    (block, notes), (expected, expected_notes) = outcome(row, schema), outcome([row], schema)
    assert notes == expected_notes, row
    assert_same_cells(block, expected)
    assert np.array_equal(block.ids, expected.ids) and not np.signbit(block.numbers[block.numbers == 0]).any()
    return True


@pytest.mark.parametrize(("rules", "seed"), TABLES, ids=lambda given: getattr(given, "name", given))
def test_any_cell_in_any_column_is_read_as_in_a_table(rules, seed):
    schema, _ = trained(rules, seed)
    for column in schema.columns:
        one = schema.select([column.name])
        n_quick = sum(is_read_alike({column.name: cell}, one) for cell in CELLS)
        assert 0 < n_quick < len(CELLS)


def test_random_rows_with_other_keys_are_read_as_in_a_table():
    draw, n_quick = random.Random(0), 0
    for _ in range(400):
        schema, rows = trained(*draw.choice(TABLES))
        schema = schema.select(names := draw.sample([column.name for column in schema.columns], 4))
        row = {name: cell for name, cell in draw.choice(rows).items() if name in names}
        row |= {key: draw.choice(CELLS) for key in draw.sample([*KEYS, *names], draw.randint(0, 2))}
        n_quick += is_read_alike(dict(draw.sample(list(row.items()), len(row))), schema)
    assert n_quick > 50


@pytest.mark.parametrize("learner", ["boost", "kernel"])
def test_a_model_predicts_a_dict_as_it_predicts_that_row_of_a_frame(learner):
    table = every_type(0)[["amount", "count", "day", "member", "plan", "review"]]
    model = bitstore.make_model(learner, "regression").fit(table, table["count"] + 9 * table["member"])
    rows = table[:20].to_dict("records")
    assert all(open_row(row, model.layer_.schema) for row in rows)
    assert [model.predict(row)[0] for row in rows] == model.predict(table[:20]).tolist()
    assert bitstore.predict(model, rows[0]).equals(bitstore.predict(model, table[:1]))
    with pytest.raises(TableError, match="infinite"):
        model.predict(rows[0] | {"count": np.inf})
    with pytest.raises(TableError, match="needs 'count'"):
        model.predict({name: cell for name, cell in rows[0].items() if name != "count"})

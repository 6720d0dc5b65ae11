"""A scan takes quick ways through runs of like cells. Where the batches end must change nothing."""

import random

import numpy as np
import pandas as pd
from hypothesis import example, given, strategies as st

from bitstore import TableError
from bitstore.schema import FULL
from bitstore.tables import ReadOptions, open_table
from tests import sizes
from tests.tables.every_type import assert_same_cells, whole

CELLS = [
    lambda n: str(n % 7),
    lambda n: str(n * 37),
    lambda n: str(n / 8),
    lambda n: f"{n},{n % 9}",
    lambda n: f"{n % 9 + 1}.{n % 10}50",
    lambda n: f"${n * 1000.5:,.2f}",
    lambda n: f"{n}%",
    lambda n: f"{n % 3 + 1}B",
    lambda n: f"2024-01-{n % 28 + 1:02}",
    lambda n: f"{n % 28 + 1}/2/{(n + 50) % 100:02}",
    lambda n: f"{n % 12 + 1}/{n % 11 + 1}/2020 10:00",
    lambda n: f"2024-03-01T{n % 24:02}:00+0{n % 2}:00",
    lambda n: f"202401{n % 28 + 1:02}",
    lambda n: f"2021-{n % 12 + 1:02}",
    lambda n: f"{n % 24}:30",
    lambda n: ["NA", "None", "-"][n % 3],
    lambda n: "?",
    lambda n: ["unknown", "Unknown", "n.d."][n % 3],
    lambda n: f"SKU{n % 5}",
    lambda n: f"[{n}, 0.5, 2]",
    lambda n: str(["a", "b"][: n % 3]),
    lambda n: ["yes", "no"][n % 2],
    lambda n: f"{n % 12:02}",
    lambda n: f"3.{n % 13}",
    lambda n: f"{n % 5 * 10}-",
    lambda n: f"{n}B",
    lambda n: f"{n % 12 + 1}.{2020 + n % 3}",
]


def outcome(table, like=None):
    try:
        opened = open_table(table, rules=FULL, like=like, options=ReadOptions(drop_identifiers=False))
    except TableError:
        return None, None
    return opened.schema, whole(opened)


def check_runs(seed, folder):
    draw = random.Random(seed)
    makers = draw.choices(CELLS, k=draw.randint(1, 3))
    runs = [(draw.choice(makers), draw.choice([1, 3, 40, 90])) for _ in range(draw.randint(1, 4))]
    cells = [make(draw.randrange(1, 200)) for make, length in runs for _ in range(length)]
    frame = pd.DataFrame({"x": cells, "other": "a"})
    frame.to_csv(path := folder / "runs.csv", index=False)
    for table in (frame, path):
        schema, block = outcome(table)
        with sizes.shrunk(sizes.SHORT_RUNS):
            in_batches, again = outcome(table), schema and outcome(table, like=schema)
        assert in_batches[0] == schema, cells
        if schema:
            assert_same_cells(in_batches[1], block)
            assert_same_cells(again[1], block)


def test_columns_that_are_parsed_together_keep_their_own_cells(read, file, small_batches):
    frame = pd.DataFrame({f"x{j}": (np.arange(300) * j % 7) / (1 + j % 2 * 3) for j in range(1, 9)})
    frame.loc[250, ["x1", "x2"]], frame.loc[280, "x4"] = np.nan, 0.5
    got = read(file(frame.to_csv(index=False, float_format="%g")), drop_identifiers=False)
    np.testing.assert_array_equal(got.numbers, frame)


@given(seed=st.integers(0, 10**6))
@example(seed=537)
@example(seed=542)
@example(seed=554)
@example(seed=2238)
def test_types_and_cells_do_not_depend_on_the_batches(seed, tmp_path_factory):
    with sizes.shrunk(sizes.FEW_CODES):
        check_runs(seed, tmp_path_factory.mktemp("runs"))


def test_a_column_of_dates_and_then_numbers_is_a_category_in_a_frame_and_in_a_file(tmp_path):
    times = [f"2024-03-01T{row % 24:02}:00+01:00" for row in range(2000)]
    frame = pd.DataFrame({"x": times + [f"{row % 1500},8" for row in range(2000)], "other": "a"})
    frame.to_csv(tmp_path / "runs.csv", index=False)
    for table in (frame, tmp_path / "runs.csv"):
        column = outcome(table)[0].column("x")
        assert (column.kind, len(column.levels)) == ("category", 1524)

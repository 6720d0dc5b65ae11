import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from bitstore.schema import FULL
from bitstore.tables import ReadOptions, open_table
from tests import sizes


class Read:
    """A table and all its rows."""

    def __init__(
        self, source, target=None, like=None, like_target=None, rules=FULL, every_row=False, **options
    ):
        like_schema = like.table.schema if isinstance(like, Read) else like
        self.table = open_table(
            source,
            target=target,
            like=like_schema,
            like_target=like_target,
            rules=rules,
            options=ReadOptions(**options),
            every_row=every_row,
        )
        (self.block,) = self.table.blocks(10**9)
        numbers = self.block.numbers
        self.numbers = numbers.toarray() if scipy.sparse.issparse(numbers) else numbers
        self.codes, self.target = self.block.codes, self.table.target
        self.kinds = {name: kind for name, kind, _ in self.table.describe()}
        self.notes = " ".join(self.table.notes)

    @property
    def labels(self):
        return [self.target.labels[code] if code >= 0 else None for code in self.block.target]

    def assert_same(self, other):
        assert [(c.kind, len(c.levels)) for c in self.table.schema.columns] == [
            (c.kind, len(c.levels)) for c in other.table.schema.columns
        ]
        np.testing.assert_array_equal(self.numbers, other.numbers, strict=True)
        np.testing.assert_array_equal(self.codes, other.codes, strict=True)
        np.testing.assert_array_equal(self.block.target, other.block.target, strict=True)


@pytest.fixture(scope="session")
def read():
    return Read


@pytest.fixture
def file(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def column(file):
    """Read these cells as column x of a CSV file."""

    def read_cells(cells, separator=",", **options):
        rows = [f'"{cell}"{separator}{"ab"[row % 2]}' for row, cell in enumerate(cells)]
        return Read(file("\n".join([f"x{separator}y", *rows])), "y", **options)

    return read_cells


@pytest.fixture
def small_batches(shrink):
    """Makes a table of a hundred rows span many batches and pieces."""
    shrink(sizes.SMALL_BATCHES)


@pytest.fixture
def shop():
    random, n = np.random.default_rng(0), 90
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 500, n), "D"),
            "amount": random.normal(0, 5000, n).round(2),
            "count": random.integers(0, 40, n) * 100,
            "city": random.choice(["Zürich", "São Paulo", "New York", "Köln, Süd", "None"], n),
            "member": random.random(n) < 0.5,
            "rate": np.where(random.random(n) < 0.1, np.nan, random.random(n).round(5)),
            "target": random.choice(["good", "bad"], n),
        }
    )

"""Which columns name a row instead of describing it. In a sorted file they would give the label away."""

import re

import numpy as np
import pandas as pd

from bitstore.tables.inference.distinct import Distinct
from bitstore.tables.inference.wording import Wording

NEARLY_ALL = 0.9
FEWEST_ROWS = 10
"""In a smaller table, any column may differ in every row."""

_ID_NAME = re.compile(
    r"(?i:(?:.*[ _.-])?(?:id|idx|index|key|no|nr|uid)\.?|#|row[ _.]?(?:id|n[a-z]*)?|record|serial)"
    r"|.*[a-z](?:Id|ID|No)"
)
_CODE_NAME = re.compile(r"(?i)(?:account|invoice|ticket|phone|number|num|code|ref)$")
_RESET_INDEX_NAMES = ("index", "level_0", "__index_level_0__", "__null_dask_index__")


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def is_index_name(name: str) -> bool:
    """Whether pandas gave this name to an index that it had written with none."""
    return name.casefold() == "unnamed: 0"


def is_reset_index_name(name: str) -> bool:
    """Whether pandas or Dask gives this name to an index that it turns into a column."""
    return name in _RESET_INDEX_NAMES


def nearly_all_differ(levels: Distinct, n_rows: int, named_as_id: bool) -> bool:
    enough = levels.overflowed or levels.n_cells >= max(3 if named_as_id else FEWEST_ROWS, n_rows / 2)
    return enough and levels.share >= NEARLY_ALL


def is_identifier(levels: Distinct, n_rows: int, named_as_id: bool) -> bool:
    """Whether text differs in nearly every row, and has no words that say something about the row."""
    if not nearly_all_differ(levels, n_rows, named_as_id):
        return False
    wording = Wording.of(levels.sample)
    return not wording.is_wordy or (named_as_id and not wording.is_prose)


class WholeNumbers:
    """Watches a column for as long as it holds whole numbers that count up, or nearly all differ."""

    def __init__(self, sample_size: int, n_files: int) -> None:
        self.possible = sample_size > 0
        self.sample_size, self.n_files = sample_size, n_files
        self.sample = np.empty(0)
        self.n_sampled = self.count = 0
        self.low, self.high, self.last = np.inf, -np.inf, np.nan
        self.n_runs = 0
        """How many runs of values rise by one. Each file may start a run of its own."""
        self.n_rises = 0
        self.fractional = False

    def add(self, values: np.ndarray) -> None:
        values = values[np.isfinite(values)]
        if not len(values):
            return
        self.fractional = bool((values != np.floor(values)).any())
        if self.fractional:
            self.possible, self.sample = False, np.empty(0)
            return
        steps = np.diff(values, prepend=self.last)
        self.n_runs += int(np.count_nonzero(steps != 1))
        self.n_rises += int(np.count_nonzero(steps > 0))
        self.count += len(values)
        self.low, self.high, self.last = min(self.low, values.min()), max(self.high, values.max()), values[-1]
        if len(taken := values[: self.sample_size - self.n_sampled]):
            self.sample = pd.unique(np.concatenate([self.sample, taken]))
            self.n_sampled += len(taken)
        repeats = self.n_sampled - len(self.sample) > (1 - NEARLY_ALL) * self.sample_size
        if repeats and self.n_runs > self.n_files:
            self.possible, self.sample = False, np.empty(0)

    def nearly_all_differ(self, n_rows: int) -> bool:
        enough = self.count >= max(2 * FEWEST_ROWS, NEARLY_ALL * n_rows)
        return self.possible and enough and len(self.sample) >= NEARLY_ALL * self.n_sampled

    def is_identifier(self, name: str, n_rows: int) -> bool:
        """Whether the name says so, as customer_id does. An index of prices is a measurement."""
        is_measure = name.lower().endswith("index") and name.lower() != "index"
        return is_id_name(name) and not is_measure and self.nearly_all_differ(n_rows)

    def may_be_identifier(self, name: str, n_rows: int) -> bool:
        """Mileages nearly all differ too, so the name, the order or one long width must also suggest it."""
        if not self.nearly_all_differ(n_rows):
            return False
        in_order = max(self.n_rises, self.count - self.n_rises) >= NEARLY_ALL * self.count
        one_width = self.low >= 10**6 and len(f"{self.low:.0f}") == len(f"{self.high:.0f}")
        are_round = not (self.sample % 100).any()  # Amounts such as $56.7M are round, and ids are not.
        return ((in_order or one_width) and not are_round) or bool(_CODE_NAME.search(name))

    def count_rows(self, n_rows: int, named_as_id: bool) -> bool:
        """Whether this is a row counter. Years also rise by one, so it must be long or named as an id."""
        if not self.possible or self.count < n_rows:
            return False
        shortest = 3 if named_as_id else 50 if self.low in (0, 1) else 500
        shuffled = self.high - self.low + 1 == n_rows >= shortest and len(self.sample) == self.n_sampled
        return (named_as_id and shuffled) or self.n_runs <= min(self.n_files, n_rows // shortest)

"""Which columns name a row instead of describing it. In a sorted file they would give the label away."""

import re

import numpy as np

NEARLY_ALL = 0.9
FEWEST_ROWS = 10
"""In a smaller table, any column may differ in every row."""

_ID_NAME = re.compile(
    r"(?i:(?:.*[ _.-])?(?:id|idx|index|key|no|nr|uid)\.?|#|row.*|record|serial|unnamed: \d+)"
    r"|.*[a-z](?:Id|ID|No)"
)


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


class WholeNumbers:
    """Watches a column for as long as it holds whole numbers that nearly all differ."""

    def __init__(self, sample_size: int) -> None:
        self.possible = sample_size > 0
        self.sample_size = sample_size
        self.sample = np.empty(0)
        self.n_sampled = self.count = 0
        self.low, self.high = np.inf, -np.inf
        self.consecutive = True

    def add(self, values: np.ndarray) -> None:
        values = values[~np.isnan(values)]
        if not len(values):
            return
        steps = np.diff(values, prepend=self.high if self.count else values[0] - 1)
        self.consecutive &= bool((steps == 1).all())
        self.count += len(values)
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        if len(taken := values[: self.sample_size - self.n_sampled]):
            self.sample = np.union1d(self.sample, taken)
            self.n_sampled += len(taken)
        repeats = self.n_sampled - len(self.sample)
        if repeats > (1 - NEARLY_ALL) * self.sample_size or (values != np.floor(values)).any():
            self.give_up()

    def give_up(self) -> None:
        self.possible, self.sample = False, np.empty(0)

    def nearly_all_differ(self, n_rows: int) -> bool:
        enough = self.count >= max(2 * FEWEST_ROWS, NEARLY_ALL * n_rows)
        return self.possible and enough and len(self.sample) >= NEARLY_ALL * self.n_sampled

    def count_rows(self, n_rows: int, named_as_id: bool) -> bool:
        """A run of years, ages or doses also rises by one, so the name or the length must speak too."""
        if not self.possible or self.count < n_rows:
            return False
        if named_as_id:
            gapless = self.high - self.low + 1 == n_rows and len(self.sample) == self.n_sampled
            return gapless and n_rows >= 3
        return self.consecutive and n_rows >= (50 if self.low in (0, 1) else 500)

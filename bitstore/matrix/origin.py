"""The way back from bits to the table that they were made from."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from bitstore.matrix.sources import Rows


class Origin(Protocol):
    """Lets a learner compare its target with the columns behind the bits, and name the store."""

    @property
    def store(self) -> str | None:
        """The identity of the store that holds the bits, if one does."""

    @property
    def index(self) -> pd.Index | None:
        """The index of the frame that the rows came from, if they came from one."""

    @property
    def rows(self) -> Rows:
        """The ascending source rows whose cells are known: all, a sample or none."""

    def cells(self, names: Sequence[str], rows: np.ndarray) -> pd.DataFrame:
        """The typed values in some of `rows`, which ascend. Columns that are not known are left out."""

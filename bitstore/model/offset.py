"""An offset: a column that is added to a model's raw score, and that no node reads."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.io.arrays import rows_in_memory
from bitstore.matrix import BitMatrix
from bitstore.messages import option, quote
from bitstore.model.fields import Array, Plain, require
from bitstore.model.linear_part import read_numbers
from bitstore.runtime import Plan
from bitstore.schema import Schema

FARTHEST = 300.0
"""On a logarithmic scale, offsets are clipped this far from their centre, so that nothing overflows."""


@dataclass(eq=False)
class Offset(Plain):
    """It acts on the predictor's outputs, with the same result as adding it before the `link`."""

    column: str
    link: Literal["identity", "log", "logit"]
    centre: float
    """The part of the column that the predictor has taken in."""
    power: float
    """Under the log link, the target's variance is proportional to this power of its mean."""
    quantiles: Annotated[np.ndarray, Array("f8", "quantiles")]
    """Those of the column in training, for made-up rows."""

    def read(self, X: BitMatrix, schema: Schema, plan: Plan) -> np.ndarray:
        """The offsets of the rows behind these bits, less the centre."""
        return read_offsets(X, schema, self.column, plan) - self.centre

    def apply(self, outputs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Numbers, or the probabilities of two classes, with these centred offsets."""
        if self.link == "identity":
            return outputs + offsets
        factors = np.exp(offsets.clip(-FARTHEST, FARTHEST))
        if self.link == "log":
            return outputs * factors
        with np.errstate(over="ignore", divide="ignore"):
            odds = outputs[:, 1] / outputs[:, 0] * factors
            return np.column_stack([1 / (1 + odds), 1 / (1 + 1 / odds)])

    def spreads(self, offsets: np.ndarray) -> np.ndarray:
        """The factor by which each of these centred offsets widens a row's residual."""
        return np.exp(self.power / 2 * offsets.clip(-FARTHEST, FARTHEST))

    def check_state(self) -> None:
        is_sound = np.isfinite(self.centre) and 0 <= self.power <= 2 and len(self.quantiles)
        require(is_sound, "its offset is malformed")


def read_offsets(X: BitMatrix, schema: Schema, name: str, plan: Plan) -> np.ndarray:
    """A column of the cells behind the bits. Every row must have a number there."""
    if not len(X):
        return np.empty(0)
    offsets = read_numbers(X, schema, name, plan.reserve(8 * rows_in_memory(len(X)), "the offsets"))
    if offsets is None:
        raise BitstoreError(
            f"The offset is the column {quote(name)}, and these bits come without it. Give the raw rows, or "
            "a store that keeps its columns."
        )
    if not np.isfinite(offsets).all():
        raise BitstoreError(
            f"The offset {quote(name)} is empty or infinite in some rows. Fill it in, or leave those rows "
            f"out, as {option('where')} does for a store."
        )
    return offsets

"""Link functions: how raw scores become numbers, probabilities or class scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bitstore.model.fields import Plain, require

OutputKind = Literal["number", "probability", "score", "class", "distance"]
"""What a model gives for a row.

That is one number, a probability for each class, a score for each class, a class alone, or the distance to
each cluster.
"""


@dataclass(frozen=True)
class Link(Plain):
    """An entry of `LINKS` with its constants. Two classes may share one raw score, that of the second."""

    name: str
    center: float = 0.0
    scale: float = 1.0
    bound: float = np.inf
    """The log link clips raw scores to this size."""

    @property
    def output(self) -> OutputKind:
        return LINKS[self.name][0]

    def predict(self, raw: np.ndarray) -> np.ndarray:
        """From (rows, outputs) raw scores, float64 of the shape (rows,) or (rows, classes)."""
        return LINKS[self.name][1](np.asarray(raw, np.float64), self)

    def raw_scores(self, values: np.ndarray) -> np.ndarray:
        """The inverse of the identity link, as float32."""
        with np.errstate(over="ignore"):
            return ((values / 2 - self.center / 2) / self.scale * 2).clip(-1e9, 1e9).astype(np.float32)

    def n_classes(self, n_outputs: int) -> int:
        """The classes that so many raw scores stand for, or 0 for a number."""
        is_number = self.output == "number"
        fits = n_outputs == 1 if is_number else n_outputs >= 1 + (self.name == "probability")
        require(fits, "its scores do not fit its link")
        return 0 if is_number else max(2, n_outputs)

    def check_state(self) -> None:
        is_finite = np.isfinite([self.center, self.scale]).all()
        require(self.name in LINKS and is_finite and min(self.scale, self.bound) > 0, "its link is malformed")


def per_class(raw: np.ndarray) -> np.ndarray:
    """A score for each class, also where two classes share one."""
    return np.hstack([-raw, raw]) if raw.shape[1] == 1 else raw


def highest(raw: np.ndarray) -> np.ndarray:
    """The class of the highest raw score. A tie goes to the first."""
    return (raw[:, 0] > 0 if raw.shape[1] == 1 else raw.argmax(axis=1)).astype(np.int32)


def log_one_vs_rest(raw: np.ndarray) -> np.ndarray:
    """Log-probabilities from each class's log-odds against the rest, normalised as in liblinear."""
    logs = -np.logaddexp(0, -per_class(raw))
    if raw.shape[1] == 1:
        return logs
    logs -= logs.max(axis=1, keepdims=True)
    return logs - np.log(np.exp(logs).sum(axis=1, keepdims=True))


def _identity(raw: np.ndarray, link: Link) -> np.ndarray:
    return 2 * (link.center / 2 + link.scale / 2 * raw[:, 0])  # halves cannot overflow


def _log(raw: np.ndarray, link: Link) -> np.ndarray:
    return link.scale * np.exp(raw[:, 0].clip(-link.bound, link.bound))


def _logit(raw: np.ndarray, link: Link) -> np.ndarray:
    logits = raw if link.scale == 1 else link.scale * raw
    if raw.shape[1] == 1:  # NumPy is slow to reduce an axis of two
        odds = np.exp(logits[:, 0].clip(-700, 700))
        exact = np.minimum(odds, 2.0**53)  # past this, adding 1 rounds up and down in turn
        return np.column_stack([1 / (1 + odds), exact / (1 + exact)])
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


LINKS: dict[str, tuple[OutputKind, Callable[[np.ndarray, Link], np.ndarray]]] = {
    "identity": ("number", _identity),
    "log": ("number", _log),
    "logit": ("probability", _logit),
    "one_vs_rest": ("probability", lambda raw, _: np.exp(log_one_vs_rest(raw))),
    "probability": ("probability", lambda raw, _: raw),
    "margin": ("score", lambda raw, _: per_class(raw)),
}
"""For each link, what it gives and the function from raw scores to that."""

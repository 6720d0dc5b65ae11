"""Ridge, logistic and Poisson regression on one design, for several weightings of its rows at once.

A sweep takes a Newton step on the dense terms together, and then on each sparse column. The penalties follow
by empirical Bayes (MacKay's updates): one for each column's levels or words, and one for each number.
"""

from dataclasses import dataclass

import numpy as np

from bitstore.kernels.descent import LANES, descend
from bitstore.learners.start.design import Design
from bitstore.model.linear_part import WordWeights

SWEEPS, WARM_SWEEPS, RETUNED_EVERY = 12, 2, 2
LEFT_OUT = 1e20
"""The penalty of a term that a model may not use."""
WORD_OVERLAP = 0.25
"""Words occur together, so they have about this share of the degrees of freedom that they seem to."""


@dataclass(frozen=True, eq=False)
class Solution:
    """The last two axes of each array are the models and the outputs."""

    dense: np.ndarray
    sparse: np.ndarray
    scores: np.ndarray
    """The raw scores of all the design's rows, whatever their weight."""


def means_of(raw: np.ndarray, link: str) -> np.ndarray:
    """The expected targets for raw scores, whose last axis is the outputs."""
    if link == "identity":
        return raw
    if link == "log":
        return np.exp(raw.clip(-25, 25))
    if raw.shape[-1] == 1:
        return 1 / (1 + np.exp(-raw.clip(-25, 25)))
    odds = np.exp(raw - raw.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def _variances(means: np.ndarray, link: str) -> np.ndarray:
    if link == "log":
        return means
    # Many classes move at once, and so would overshoot.
    return np.maximum(means * (1 - means), 1e-3) * np.float32(1 if means.shape[-1] == 1 else 1.5)


def solve(
    design: Design,
    link: str,
    expected: np.ndarray,
    weights: np.ndarray,
    cells: np.ndarray,
    factors: np.ndarray,
    allowed: np.ndarray,
) -> Solution:
    """Model m weighs a row by `weights * factors[cells, m]`.

    `allowed` has a row for each model: whether it may use each number, and then the levels and words.
    """
    (n_rows, n_outputs), n_models, D = expected.shape, factors.shape[1], design.dense
    n_lanes, edges, S = n_models * n_outputs, design.edges, design.sparse
    y, W = (
        expected.astype(np.float32)[:, None],
        (weights[:, None] * factors[cells]).astype(np.float32)[..., None],
    )
    totals = W.sum(axis=0, dtype=np.float64)[:, 0]
    prior = ((W[..., 0].T @ y[:, 0] + 0.5 / n_outputs) / (totals[:, None] + 1)).astype(np.float32)
    # The first guess at each row's mean, by which the dense steps are preconditioned.
    guess = y + np.float32(0 if y.min() > 0 else 0.1) if link == "log" else y.mean(axis=0, keepdims=True)
    curvature = np.ones(1) if link == "identity" else _variances(guess, link).mean(axis=(1, 2))
    grams = _grams(D, weights * curvature, cells, factors)

    def padded(n: int) -> tuple[np.ndarray, np.ndarray]:
        """An array for the kernel, and a view of it by model and output."""
        array = np.zeros((n, n_lanes + -n_lanes % LANES), np.float32)
        return array, array[:, :n_lanes].reshape(n, n_models, n_outputs)

    (H_all, H), (R_all, R), (raw_all, raw) = padded(n_rows), padded(n_rows), padded(n_rows)
    (B_all, B), (P_all, P), (C_all, C), (A_all, A) = (*map(padded, [S.shape[1]] * 3), padded(D.shape[1]))
    if link == "logit":
        A[0] = raw[:] = np.log(prior) - (np.log1p(-prior) if n_outputs == 1 else 0)
    penalties = _Penalties(design, allowed, float(curvature.mean()), totals)
    columns, P_all[:] = (S.indptr.astype(np.int64), S.indices.astype(np.int64), S.data), 1
    for sweep in range(SWEEPS):
        is_linear = link == "identity" or (link == "log" and sweep < WARM_SWEEPS)
        if not is_linear:
            means = means_of(raw, link)
            variances = _variances(means, link)
            H[:], R[:] = W * variances, (y - means) / variances
        elif not sweep:
            H[:], R[:] = (W, y) if link == "identity" else (W * guess, np.log(guess))
        raw_all += R_all  # the working targets, until the residuals are taken off again
        if sweep % RETUNED_EVERY == 0:
            if sweep:
                noise = np.ones(n_models) if link == "logit" else np.einsum("imk,imk,imk->m", H, R, R)
                penalties.retune(A, B, C, noise, has_dispersion=link != "logit")
            penalties.invert(grams)
            P[:] = penalties.of_parts.repeat(np.diff(edges), axis=0)[..., None]
        own = penalties.of_numbers.T[..., None]
        slopes = (D.T @ (H_all * R_all))[:, :n_lanes].reshape(A.shape) - own * A
        step_all, step = padded(len(A))
        step[:] = steps = (penalties.inverses @ slopes.transpose(1, 0, 2)).transpose(1, 0, 2)
        moves = D @ step_all
        bends = np.einsum("ik,ik,ik->k", H_all, moves, moves)[:n_lanes].reshape(A.shape[1:])
        sizes_all, sizes = padded(1)
        sizes[:] = ((slopes * steps).sum(axis=0) / (bends + (own * steps**2).sum(axis=0) + 1e-30)).clip(0, 20)
        A_all += step_all * sizes_all
        R_all -= np.multiply(moves, sizes_all, out=moves)
        if S.shape[1]:
            descend(columns, H_all, R_all, P_all, np.inf if is_linear else 1.5, B_all, C_all)
        raw_all -= R_all
    A[1:] *= allowed[:, :-1].T[..., None]
    return Solution(A.astype(np.float64), B * (1e3 * C.max(initial=0) > P), raw)


def _grams(D: np.ndarray, weights: np.ndarray, cells: np.ndarray, factors: np.ndarray) -> np.ndarray:
    grams = np.zeros((factors.shape[1], D.shape[1], D.shape[1]))
    for cell in np.unique(cells):
        rows = D[cells == cell] * np.sqrt(weights[cells == cell, None]).astype(np.float32)
        grams += factors[cell, :, None, None] * (rows.T @ rows)
    return grams


class _Penalties:
    """By model: (models, numbers) for the dense terms, and (parts, models) for the sparse ones."""

    def __init__(self, design: Design, allowed: np.ndarray, unit: float, totals: np.ndarray) -> None:
        self.edges, self.allowed, self.totals, self.unit = design.edges, allowed, totals, unit
        are_words = np.array([isinstance(part, WordWeights) for part in design.parts], bool)
        self.overlaps = np.where(are_words, WORD_OVERLAP, 1)[:, None]
        self._set(np.full(allowed[:, :-1].shape, 3 * unit), np.where(are_words, 1, 5 * unit)[:, None])

    def _set(self, of_numbers: np.ndarray, of_parts: np.ndarray) -> None:
        least = 2e-6 * self.unit * self.totals[:, None] + 1e-9  # the Gram matrices are summed in float32
        of_numbers = np.where(self.allowed[:, :-1], of_numbers.clip(least, LEFT_OUT), LEFT_OUT)
        self.of_numbers = np.hstack([least / 100, of_numbers])
        self.of_parts = np.where(self.allowed[:, -1], of_parts.clip(1e-3 * self.unit, LEFT_OUT), LEFT_OUT)

    def invert(self, grams: np.ndarray) -> None:
        self.inverses = np.linalg.inv(grams + self.of_numbers[:, None] * np.eye(grams.shape[1]))

    def retune(
        self,
        dense: np.ndarray,
        sparse: np.ndarray,
        curvatures: np.ndarray,
        noise: np.ndarray,
        has_dispersion: bool,
    ) -> None:
        """Set each penalty to the noise over its weights' variance. `noise` is the sum of squared errors."""
        freedom = (1 - self.of_numbers * np.diagonal(self.inverses, axis1=1, axis2=2))[:, 1:].clip(0)
        squares = np.square(dense[1:], dtype=np.float64).mean(axis=2).T
        of_columns = self.of_parts.repeat(np.diff(self.edges), axis=0)[..., None]
        part_freedom, part_squares = (
            np.add.reduceat(values.mean(axis=2), self.edges[:-1], dtype=np.float64)
            if len(values)
            else self.of_parts
            for values in (curvatures / (curvatures + of_columns.astype(np.float32)), np.square(sparse))
        )
        part_freedom = part_freedom * self.overlaps
        if has_dispersion:
            noise = noise / np.maximum(
                self.totals - freedom.sum(axis=1) - part_freedom.sum(axis=0), self.totals / 4
            )
        # A number's variance leans on that of a typical number, since one weight says little about it.
        logs = np.log(squares + 1e-30)
        typical = np.exp((freedom * logs).sum(axis=1) / (freedom.sum(axis=1) + 1e-30))[:, None]
        self._set(
            noise[:, None] * (freedom + 1) / (squares + typical + 1e-30),
            noise * (part_freedom + 1e-6) / (part_squares + 1e-30),
        )

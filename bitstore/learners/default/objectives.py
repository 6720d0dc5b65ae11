"""What differs between classes and numbers: the loss, and how raw scores become predictions.

Scores are (outputs, rows). Two classes take one output, that of the second class.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, nnls

from bitstore.learners.saveable import Saveable

Terms = list[np.ndarray]
"""Scores that a blend adds up, each with a weight that is not negative."""


def _softmax(logits: np.ndarray) -> np.ndarray:
    shares = np.exp(logits - logits.max(axis=0))
    shares /= shares.cumsum(axis=0)[-1]  # `sum` would add a lone row's classes in another order
    return shares


@dataclass
class Classes(Saveable):
    """Log loss. Targets are indices of classes."""

    n_classes: int

    @property
    def n_outputs(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    def targets(self, y: np.ndarray) -> np.ndarray:
        return (y == np.arange(self.n_classes)[-self.n_outputs :, None]).astype(np.float32)

    def means(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (np.bincount(y, weights, self.n_classes) / weights.sum())[-self.n_outputs :]

    def constant_scores(self, means: np.ndarray) -> np.ndarray:
        means = means.clip(1e-12, 1 - 1e-12)
        return np.log(means / (1 - means) if self.n_outputs == 1 else means)

    def derivatives(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope downhill and the curvature, for each output and row."""
        # Denormal floats are slow, and these limits keep clear of them.
        if self.n_outputs == 1:
            shares = 1 / (1 + np.exp(-scores.clip(-20, 20)))
        else:
            shares = np.exp(np.maximum(scores - scores.max(axis=0), -20))
            shares /= shares.sum(axis=0)
        return targets - shares, shares * (1 - shares)

    largest_step = 4.0
    """Newton's step overshoots where a rare class has almost no curvature."""

    def tree_terms(self, scores: np.ndarray) -> Terms:
        return [np.vstack([np.zeros_like(scores), scores]) if self.n_outputs == 1 else scores]

    def kernel_terms(self, scores: np.ndarray) -> Terms:
        """Ridge scores act like logits where classes are well apart, and like shares where they overlap."""
        shares = np.vstack([1 - scores, scores]) if self.n_outputs == 1 else scores
        return [shares, np.log(np.logaddexp(0, 50 * shares) / 50 + 1e-3)]

    def predictions(self, blended: np.ndarray) -> np.ndarray:
        return _softmax(blended.astype(np.float64)).T

    def losses(self, blended: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(self.predictions(blended)[np.arange(len(y)), y] + 1e-15)

    def error(self, blended: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        return float(np.average(blended.argmax(axis=0) != y, weights=weights))

    def describe(self, error: float) -> str:
        return f"validation error {error:.2%}"

    def blend(self, terms: Terms, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weights of the terms with the least log loss, which also calibrates the probabilities."""
        # As in Platt scaling, a little doubt keeps the weights finite when no row is misclassified.
        doubt = 1 / (len(y) + 2)
        shares = weights / weights.sum()
        wanted = np.array(
            [
                ((1 - doubt) * term[y, np.arange(len(y))] + doubt * term.mean(axis=0)) @ shares
                for term in terms
            ]
        )

        def loss_and_slope(mix: np.ndarray) -> tuple[float, np.ndarray]:
            logits = blended(terms, mix)
            tops = logits.max(axis=0)
            odds = np.exp(logits - tops)
            totals = odds.sum(axis=0)
            odds *= shares / totals
            slope = np.array([np.vdot(term, odds) for term in terms]) - wanted
            return (np.log(totals) + tops) @ shares - mix @ wanted, slope

        # The floor keeps the order of the classes when the held-out rows say nothing.
        bounds = [(1e-3, None)] + [(0, None)] * (len(terms) - 1)
        options = {"ftol": 1e-12, "gtol": 1e-8}
        return minimize(loss_and_slope, np.full(len(terms), 0.5), jac=True, bounds=bounds, options=options).x


@dataclass
class Numbers(Saveable):
    """Squared error. Scores are in standard deviations of the target."""

    centre: float
    spread: float
    n_outputs = 1
    largest_step = np.inf

    def targets(self, y: np.ndarray) -> np.ndarray:
        return ((y - self.centre) / self.spread).astype(np.float32)[None]

    def means(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.zeros(1)

    def constant_scores(self, means: np.ndarray) -> np.ndarray:
        return means

    def derivatives(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return targets - scores, np.ones_like(scores)

    def tree_terms(self, scores: np.ndarray) -> Terms:
        return [scores]

    def kernel_terms(self, scores: np.ndarray) -> Terms:
        return [scores]

    def predictions(self, blended: np.ndarray) -> np.ndarray:
        return self.centre + self.spread * blended[0].astype(np.float64)

    def losses(self, blended: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.square(blended[0] - (y - self.centre) / self.spread)

    def error(self, blended: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        return self.spread * float(np.average(self.losses(blended, y), weights=weights)) ** 0.5

    def describe(self, error: float) -> str:
        return f"validation RMSE {error:.4g}"

    def blend(self, terms: Terms, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(terms) == 1:  # its regularisation was chosen for this very loss
            return np.ones(1)
        roots = np.sqrt(weights)
        return nnls(np.vstack(terms).T * roots[:, None], self.targets(y)[0] * roots)[0]


Objective = Classes | Numbers


def blended(terms: Terms, mix: np.ndarray) -> np.ndarray:
    return sum((weight * term for weight, term in zip(mix, terms, strict=True)), np.zeros(1))

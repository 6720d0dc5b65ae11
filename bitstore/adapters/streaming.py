"""Training through `partial_fit`, on shuffled blocks whose size and order no budget changes."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from bitstore.matrix import BitMatrix, cached, shuffled_rows, word_batches
from bitstore.runtime import Plan, track

# The mini-batch of scikit-learn's MLP. A block holds a whole number of them.
STEP_ROWS = 200
MOST_ROWS = 2000
BLOCK_CELLS = 2**22
# Without `max_epochs`, training ends after about this many rows, but sees each at least FEWEST_EPOCHS times.
ROWS_TO_SEE = 200_000
FEWEST_EPOCHS, MOST_EPOCHS = 5, 100


def block_rows(n_features: int) -> int:
    return int(np.clip(BLOCK_CELLS // n_features // STEP_ROWS * STEP_ROWS, STEP_ROWS, MOST_ROWS))


def most_block_rows(n_features: int) -> float:
    """A bound on `block_rows` whose product with the width never falls as the width grows."""
    return float(np.clip(BLOCK_CELLS / n_features, STEP_ROWS, MOST_ROWS))


def default_epochs(estimator: Any, n_rows: int) -> int:
    """An estimator without `max_iter`, such as naive Bayes, counts its rows, and must see each once."""
    most = estimator.get_params().get("max_iter") or 1
    return min(most, MOST_EPOCHS, max(FEWEST_EPOCHS, math.ceil(ROWS_TO_SEE / n_rows)))


def fit_by_blocks(
    estimator: Any,
    X: BitMatrix,
    unpack: Callable[[np.ndarray], np.ndarray],
    per_row: dict[str, np.ndarray],
    constant: dict[str, Any],
    *,
    n_features: int,
    epochs: int,
    seed: int,
    plan: Plan,
) -> int:
    """Run up to `epochs` passes, ending early if there is a loss and it stops falling. Returns the count."""
    if X.nbytes < plan.spare // 2:
        X = cached(X, plan)
    generator = np.random.default_rng(seed)
    patience, tolerance = getattr(estimator, "n_iter_no_change", 10), getattr(estimator, "tol", None) or 0
    best, last_gain = math.inf, 0
    with track("Training", epochs * len(X)) as advance:
        for epoch in range(1, epochs + 1):
            order, loss = shuffled_rows(len(X), generator), 0.0
            for rows, words in word_batches(X[order], block_rows(n_features), plan):
                arguments = {name: values[order[rows]] for name, values in per_row.items()}
                _step(estimator, unpack(words), arguments | constant)
                loss += getattr(estimator, "loss_", math.nan) * len(words) / len(X)
                advance(len(words), note=f"epoch {epoch}")
            if not loss > best - tolerance:  # also true of NaN, where there is no loss to watch
                last_gain = epoch
            best = min(best, loss)
            if epoch - last_gain >= patience:
                break
    return epoch


def _step(estimator: Any, features: np.ndarray, arguments: dict[str, Any]) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Got `batch_size`")  # an epoch's last block may be short
        # The MLP turns Ctrl-C into a warning, which would only end this block.
        warnings.filterwarnings("error", "Training interrupted")
        try:
            estimator.partial_fit(features, **arguments)
        except UserWarning as warning:
            if isinstance(warning.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise

"""Small problems on bits, and a slow way to apply trees."""

from contextlib import nullcontext

import numpy as np

from bitstore.learners.boosting import BoostParameters, boost, paged
from bitstore.learners.boosting.losses import LogLoss, regression_loss
from bitstore.matrix import BitMatrix
from bitstore.runtime import Plan
from bitstore.runtime.progress import Listener

ARRAYS = ("splits", "offsets", "leaves", "gains", "baseline")


class AfterRounds(Listener):
    """Calls `action` once so many rounds of boosting have been reported."""

    def __init__(self, n_rounds, action):
        self.left, self.action = n_rounds, action

    def track(self, label, total):
        return nullcontext(self.advance)

    def advance(self, amount=1, note=""):
        self.left -= bool(note)
        if note and not self.left:
            self.action()


def problem(n_rows, seed=0, cuts=41):
    """Cuts of four numbers, a signal in three of them, and the signal with noise of deviation 0.5."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, 4))
    X = BitMatrix.from_bits((x[:, :, None] > np.linspace(-2, 2, cuts)).reshape(n_rows, -1))
    signal = np.sin(2 * x[:, 0]) + np.sign(x[:, 1]) * x[:, 2].clip(-2, 2)
    return X, signal, signal + rng.normal(0, 0.5, n_rows)


def fitted(X, y, parameters=None, plan=None, extra=None, weights=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    loss = regression_loss("squared_error", y, weights) if y.dtype.kind == "f" else LogLoss(int(y.max()) + 1)
    with paged(X, loss.n_outputs, plan or Plan.of(), extra) as pages:
        return boost(pages, y, weights, loss, parameters or BoostParameters(max_iter=96), **options), loss


def leaves_of(trees, tree, bits):
    """The leaf of each row, numbered through the whole ensemble."""
    splits = trees.splits[trees.offsets[tree] : trees.offsets[tree + 1]]
    at = np.full(len(bits), 0 if len(splits) else -1)
    for number, (node, *children) in enumerate(splits):
        at = np.where(at == number, np.array(children)[bits[:, node]], at)
    return trees.offsets[tree] + tree + ~at


def assert_same(one, other):
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))

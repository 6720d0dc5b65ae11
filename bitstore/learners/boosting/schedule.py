"""The learning rate of each round, and when to stop."""

import math

from bitstore.learners.boosting.settings import Resolved

STALLS = 2
"""The rate is halved each time that the held-out loss stalls, and boosting ends at this stall."""


class Schedule:
    """It depends on the held-out losses alone, so a resumed fit follows the one that was interrupted."""

    def __init__(self, settings: Resolved, validates: bool) -> None:
        self.settings, self.validates = settings, validates
        self.rates: list[float] = []
        self.losses: list[float] = []
        self.stalls = self.waited = 0
        self.mark, self.first_loss, self.just_stalled = math.inf, math.inf, False

    @property
    def done(self) -> bool:
        return self.stalls >= STALLS or len(self.rates) >= self.settings.max_rounds

    @property
    def rate(self) -> float:
        """The next round's rate. A fit that never stalls still ends on small steps, which are less noisy."""
        if self.settings.given.rates is not None:
            return self.settings.given.rates[len(self.rates)]
        left = 1 - len(self.rates) / self.settings.max_rounds
        return self.settings.learning_rate * min(0.5**self.stalls, 4 * left)

    @property
    def best(self) -> int:
        """The number of rounds to keep."""
        return self.losses.index(min(self.losses)) + 1 if self.validates else len(self.rates)

    def record(self, before: float, after: float) -> None:
        """End a round, given the held-out loss before and after it.

        A table of many pages measures each round on other rows, so the losses are chained by their ratios.
        """
        self.rates.append(self.rate)
        loss = self.losses[-1] * after / before if self.losses and before > 0 else after
        self.first_loss = self.first_loss if self.losses else before
        self.losses.append(loss)
        if not self.validates or self.settings.given.rates is not None:
            return
        given, self.waited = self.settings.given, self.waited + 1
        patience = max(1, len(self.rates) // 16)
        if given.n_iter_no_change is not None:
            patience = -(-given.n_iter_no_change // self.settings.trees_a_round)
        # Outliers add loss that no tree can remove, so `tol` is also taken relative to the gain so far.
        if loss < self.mark - given.tol * min(loss, 2 * max(0, self.first_loss - loss)):
            self.mark, self.waited = loss, 0
        self.just_stalled = self.waited >= patience
        if self.just_stalled:
            self.stalls, self.waited = self.stalls + 1, 0

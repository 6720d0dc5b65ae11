"""How a large problem is cut up. All of it follows from the shape and the seed, never from the budget."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bitstore.errors import BitstoreError

MAX_NODES = 32_768
GROUP_WORDS = 32
"""A tree chooses its splits from one group of nodes, so that a row's words share a few cache lines."""


@dataclass(frozen=True)
class Layout:
    """Several members learn side by side, each without its own held-out rows, and are then averaged.

    So every row is learned from, while the held-out ones stop the learning and set the blend.
    """

    n_rows: int
    n_words: int
    """The group of lone nodes included."""
    n_outputs: int
    seed: int

    def __post_init__(self) -> None:
        if self.n_rows < 20:
            raise BitstoreError(f'{self.n_rows} rows are too few to hold some out. Use solver="exact".')

    def _fewer_for_many_outputs(self, most: int, cells: int) -> int:
        return min(most, max(64, cells // self.n_outputs))

    @property
    def n_held_out(self) -> int:
        """Rows for each member."""
        return min(self.n_rows // 10, self._fewer_for_many_outputs(20_000, 2**19))

    @property
    def n_members(self) -> int:
        """Small tables get more, to hold out enough rows in all; the work stays about the same."""
        return 2 * int(np.clip(40_000 // self.n_rows + 1, 1, 3))

    @property
    def n_pages(self) -> int:
        return -(-self.n_rows // self._fewer_for_many_outputs(2**17, 2**21))

    @property
    def n_groups(self) -> int:
        return -(-self.n_words // GROUP_WORDS)

    @property
    def n_leaves(self) -> int:
        return int(np.clip(self.n_rows**0.5 / 5, 12, 128))

    @property
    def max_trees(self) -> int:
        """For each member: 4,096, or fewer if all the leaves would take more than 64 MB."""
        return int(np.clip(2**24 // (self.n_members * self.n_leaves * self.n_outputs), 32, 4096))

    @property
    def n_centres(self) -> int:
        return min(self.n_rows, self._fewer_for_many_outputs(2**16, 2**23 // self.n_members))

    @property
    def max_sweeps(self) -> int:
        """A sweep costs the square of the centres, so few centres can afford more."""
        return int(np.clip(2**17 // self.n_centres, 3, 12))

    def random(self, *purpose: int) -> np.random.Generator:
        """A generator for each step, so that a resumed run draws what an unbroken one would."""
        return np.random.default_rng([len(purpose), *purpose, self.seed])

    @cached_property
    def holders(self) -> np.ndarray:
        """For each row, the member that does not learn from it, or `n_members` if all do."""
        rows = self.random(0).choice(self.n_rows, (self.n_members, self.n_held_out), replace=False)
        holders = np.full(self.n_rows, self.n_members, np.uint8)
        holders[rows] = np.arange(self.n_members)[:, None]
        return holders

    @cached_property
    def held_out(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.holders == member) for member in range(self.n_members)]

    @cached_property
    def pages(self) -> list[np.ndarray]:
        """The rows dealt into random samples, however the table is sorted."""
        rows = np.arange(self.n_rows, dtype=np.min_scalar_type(self.n_rows))
        self.random(1).shuffle(rows)
        pages = np.array_split(rows, self.n_pages)
        for page in pages:
            page.sort()
        return pages

    @cached_property
    def centres(self) -> np.ndarray:
        return np.sort(self.random(2).choice(self.n_rows, self.n_centres, replace=False))

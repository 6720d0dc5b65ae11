"""The sizes of a run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The defaults are the full run."""

    rows: int = 1000
    """The most rows taken from a table."""
    tested_rows: int = 100
    """A table gets as many of its ten 90/10 splits as it takes to test this many rows."""
    nodes: int = 100_000
    most_nodes: int = 1_000_000
    widths: tuple[int, ...] = (100, 300, 1000, 3000, 10_000, 30_000, 100_000)
    cluster_counts: tuple[int, ...] = (2, 3, 4, 5, 6, 7, 8, 16, 20, 24, 28)
    restarts: int = 20
    neighbor_counts: tuple[int, ...] = (1, 2, 5, 7, 10, 20, 50)
    catboost: bool = True
    memory: str = "1GB"
    seed: int = 0


QUICK = Settings(
    rows=150,
    tested_rows=1,
    nodes=4096,
    most_nodes=40_960,
    widths=(64, 512, 4096),
    cluster_counts=(2, 3, 8),
    restarts=3,
    neighbor_counts=(1, 7),
    catboost=False,
)

"""Points in time."""

from bitstore.tables.cells.dates import Moments

__all__ = ["Moments"]

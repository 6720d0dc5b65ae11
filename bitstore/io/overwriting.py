"""To be deleted with its last callers."""

from bitstore.io.outputs import check_apart

__all__ = ["check_apart"]

"""Summaries of each row's past, as of its time: see docs/spec/history.md. This package knows no store."""

from bitstore.history.cells import Rows
from bitstore.history.description import Derived, History
from bitstore.history.engine import Summaries, summarise
from bitstore.history.inference import infer_events, infer_history
from bitstore.history.lookup import Lookup
from bitstore.history.state import LateRows, Shelf, State

__all__ = [
    "Derived",
    "History",
    "LateRows",
    "Lookup",
    "Rows",
    "Shelf",
    "State",
    "Summaries",
    "infer_events",
    "infer_history",
    "summarise",
]

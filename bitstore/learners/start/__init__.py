"""The linear start: a ridge model on the raw columns, whose scores trees then add to."""

from bitstore.learners.start.fitting import FittedStart, fit_start, start_bytes
from bitstore.learners.start.sample import DatedNodes, Sample

__all__ = ["DatedNodes", "FittedStart", "Sample", "fit_start", "start_bytes"]

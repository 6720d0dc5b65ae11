"""What makes or changes a store. Each job is all or nothing, and goes on where it was interrupted."""

from bitstore.jobs.building import build
from bitstore.jobs.copying import copy
from bitstore.jobs.growing import append, widen
from bitstore.jobs.verifying import Report, verify

__all__ = ["Report", "append", "build", "copy", "verify", "widen"]

"""What makes or changes a store. Each job is all or nothing, and goes on where it was interrupted."""

from bitstore.store.operations.building import build
from bitstore.store.operations.copying import copy
from bitstore.store.operations.growing import append, widen
from bitstore.store.operations.verifying import Report, verify

__all__ = ["Report", "append", "build", "copy", "verify", "widen"]

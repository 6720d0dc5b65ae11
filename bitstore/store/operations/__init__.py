"""What makes or changes a store. Each job is all or nothing, and goes on where it was interrupted."""

from bitstore.store.operations.adding import add
from bitstore.store.operations.appending import append
from bitstore.store.operations.building import build
from bitstore.store.operations.copying import copy
from bitstore.store.operations.verifying import Report, verify
from bitstore.store.operations.widening import widen

__all__ = ["Report", "add", "append", "build", "copy", "verify", "widen"]

"""The store on disk: a Zarr v3 group, specified in docs/format.md."""

from bitstore.store.backends.locations import Location
from bitstore.store.store import Store, is_store, open

__all__ = ["Location", "Store", "is_store", "open"]

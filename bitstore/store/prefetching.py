"""Starting a remote store's download before the libraries that will read it have loaded."""

from itertools import islice
from typing import TYPE_CHECKING

from bitstore.io.urls import is_url
from bitstore.runtime import background, on_cluster
from bitstore.store.backends.files import RECORD, Files
from bitstore.store.backends.locations import for_reading, holds_store
from bitstore.store.backends.url import MOST_QUEUED
from bitstore.store.format.version import Version, open_version

if TYPE_CHECKING:
    from bitstore.store.store import Store


def prefetched(location: str) -> "Store | str":
    """For a command that will read all the bits: the store at a URL, with its first chunks on their way.

    Importing Numba and scikit-learn takes over a second, during which the network would be idle. Any other
    location comes back as it is.
    """
    if not is_url(location) or on_cluster() or not holds_store(location):
        return location
    files = for_reading(location)
    files.read(RECORD, 1)  # This loads the network library, so that only one thread imports.
    opening = background(_open_and_prefetch, files)
    from bitstore.store.store import Store
    from bitstore.store.table import StoredTable

    return Store(StoredTable(opening.result()))


def _open_and_prefetch(files: Files) -> Version:
    version = open_version(files)
    grids = [grid for name in ("target", "bits") if (grid := version.record.grids.get(name))]
    for key in islice((grid.key(index) for grid in grids for index in grid.indices()), MOST_QUEUED):
        version.files.expect(key)
    return version

from .backends.locations import Location as Location
from .store import (
    ColumnNames as ColumnNames,
    Conditions as Conditions,
    Store as Store,
    View as View,
    as_names as as_names,
    is_store as is_store,
    open as open,
)

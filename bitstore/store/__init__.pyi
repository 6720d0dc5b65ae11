from .backends.locations import Location as Location
from .format.earlier import At as At
from .store import (
    ColumnNames as ColumnNames,
    Conditions as Conditions,
    Store as Store,
    View as View,
    as_names as as_names,
    is_store as is_store,
    open as open,
)

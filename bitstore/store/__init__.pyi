from .backends.locations import Location as Location
from .store import Conditions as Conditions, Store as Store, View as View, is_store as is_store, open as open

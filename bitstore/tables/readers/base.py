from bitstore.tables.names import name_key
from bitstore.tables.source import Source

__all__ = ["Source", "name_key"]

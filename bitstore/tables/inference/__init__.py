"""Every guess about a table's header and the types of its columns."""

"""Every guess about the kind of a column. Each is a function from what a scan found to a decision."""

"""bitstore beside the fastest peers and this machine's limits."""

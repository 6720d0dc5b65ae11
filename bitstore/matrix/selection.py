from bitstore.matrix.sources import STRIP_WORDS, positions_among, same_nodes, stop_of  # noqa: F401

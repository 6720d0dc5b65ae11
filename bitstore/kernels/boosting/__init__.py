"""Gradient-boosted trees on bits.

The bits are held in two layouts. `columns` has a row of words for each node, with a bit for each of the
table's rows. A `tile` has a row of 8 words, one cache line, for each of the table's rows, with a bit for each
of 512 nodes. Arrays with an entry for each row are padded to a multiple of 512 rows, which weigh nothing.
"""

BLOCK = 512
"""The bits in a cache line: the nodes of a tile, and the rows that are routed together."""
CLASS_LANES = 8
"""The scores of a row are padded to a multiple of this, unless there is only one."""

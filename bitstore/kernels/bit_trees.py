"""Decision trees whose splits are single bits: grow one, and send rows down many.

A tree is an int16 (splits, 3) array of (bit, child if clear, child if set). A child of 0 or more is a
later split, and a child c below 0 is leaf ~c. A tree with no split has the one leaf 0.
"""

import numpy as np

from bitstore.kernels.simd import WIDE, aligned, element, inlined, kernel, load, store, unpack, where

LANES = 64 if WIDE else 32
RUN = 128  # rows whose words stay in the first-level cache while they are summed
BAND = 2048  # rows whose words stay in the second-level cache while the trees pass


@kernel
def _histogram(words: np.ndarray, rows: np.ndarray, channels: np.ndarray, sums: np.ndarray) -> None:
    """`sums[c, bit]` adds channel c over the rows that have the bit set. Channels come in pairs."""
    n_words, n_channels = words.shape[1], channels.shape[1]
    n_bits = 64 * n_words
    sums[:] = 0
    for top in range(0, len(rows), RUN):
        run = rows[top : top + RUN]
        for bit in range(0, n_bits, LANES):
            word, shift = bit >> 6, np.uint64(0 if WIDE else bit & 63)
            for c in range(0, n_channels, 2):
                one, other = load(sums, c * n_bits + bit, LANES), load(sums, (c + 1) * n_bits + bit, LANES)
                for row in run:
                    mask = unpack(element(words, row * n_words + word) >> shift, LANES)
                    one = where(mask, one + element(channels, row * n_channels + c), one)
                    other = where(mask, other + element(channels, row * n_channels + c + 1), other)
                store(sums, c * n_bits + bit, one)
                store(sums, (c + 1) * n_bits + bit, other)


@kernel
def _best_split(sums: np.ndarray, totals: np.ndarray, ridge: float, scratch: np.ndarray) -> tuple[int, float]:
    """The bit that lowers the second-order loss most, and by how much. Channel 0 is the curvature."""
    n_bits = sums.shape[1]
    on, off = scratch[0], scratch[1]
    scratch[:] = 0
    unsplit = 0.0
    for c in range(1, len(totals)):
        total = np.float32(totals[c])
        unsplit += np.float64(total) ** 2 / (totals[0] + ridge)
        for bit in range(n_bits):
            part = np.float32(sums[c, bit])
            on[bit] += part * part
            off[bit] += (total - part) * (total - part)
    whole, ridge32 = np.int32(totals[0]), np.float32(ridge)
    for bit in range(n_bits):
        weight_on, weight_off = np.float32(sums[0, bit]), np.float32(np.int32(whole - sums[0, bit]))
        gain = on[bit] / (weight_on + ridge32) + off[bit] / (weight_off + ridge32)
        on[bit] = gain if min(weight_on, weight_off) > 0 else np.float32(0)
    best, most = 0, on[0]
    for bit in range(1, n_bits):
        if on[bit] > most:
            best, most = bit, on[bit]
    return best, most - unsplit


@inlined
def _partition(words: np.ndarray, bit: int, rows: np.ndarray, spare: np.ndarray) -> np.int64:
    """Move the rows whose bit is clear to the front, keeping their order, and count them."""
    word, shift, width = bit >> 6, np.uint64(bit & 63), words.shape[1]
    n_clear = n_set = np.uint64(0)
    for row in rows:
        is_set = (element(words, row * width + word) >> shift) & np.uint64(1)
        rows[n_clear] = spare[n_set] = row
        n_set += is_set
        n_clear += np.uint64(1) - is_set
    for i in range(n_set):
        rows[n_clear + np.uint64(i)] = spare[i]
    return np.int64(n_clear)


@kernel
def grow(
    words: np.ndarray, rows: np.ndarray, channels: np.ndarray, max_leaves: int, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Split the best leaf first, and return the tree with each split's gain. `rows` is reordered.

    `channels` is int32 (all rows, even): the curvature and then gradients, in fixed point. Sums are
    exact, so the larger child's histogram is its parent's less its sibling's.
    """
    n_channels, n_bits = channels.shape[1], 64 * words.shape[1]
    sums = aligned(max_leaves * n_channels * n_bits, np.int32).reshape(max_leaves, n_channels, n_bits)
    totals = np.zeros((max_leaves, n_channels), np.int64)
    starts, stops = np.zeros(max_leaves, np.int64), np.zeros(max_leaves, np.int64)
    links, bits = np.zeros(max_leaves, np.int64), np.zeros(max_leaves, np.int64)
    gains, split_gains = np.zeros(max_leaves), np.zeros(max_leaves - 1)
    tree = np.zeros(3 * max_leaves, np.int16)
    spare, scratch = np.empty_like(rows), np.empty((2, n_bits), np.float32)

    stops[0] = len(rows)
    for row in rows:
        for c in range(n_channels):
            totals[0, c] += channels[row, c]
    _histogram(words, rows, channels, sums[0])
    bits[0], gains[0] = _best_split(sums[0], totals[0], ridge, scratch)
    n_splits = 0
    while n_splits < max_leaves - 1 and gains.max() > 0:
        # The larger child keeps its parent's number and histogram; the smaller is a new leaf.
        old, new = gains.argmax(), n_splits + 1
        start, stop, bit = starts[old], stops[old], bits[old]
        middle = start + _partition(words, bit, rows[start:stop], spare)
        new_is_set = stop - middle < middle - start
        if new_is_set:
            starts[new], stops[new], stops[old] = middle, stop, middle
        else:
            starts[new], stops[new], starts[old] = start, middle, middle
        _histogram(words, rows[starts[new] : stops[new]], channels, sums[new])
        for c in range(n_channels):
            totals[new, c] = sums[old, c, bit] if new_is_set else totals[old, c] - sums[old, c, bit]
            totals[old, c] -= totals[new, c]
            larger, smaller = sums[old, c], sums[new, c]
            for i in range(n_bits):
                larger[i] -= smaller[i]

        tree[links[old]] = n_splits
        tree[3 * n_splits], split_gains[n_splits] = bit, gains[old]
        links[new], links[old] = 3 * n_splits + 1 + new_is_set, 3 * n_splits + 2 - new_is_set
        for leaf in (old, new):
            tree[links[leaf]] = ~leaf
            bits[leaf], gains[leaf] = _best_split(sums[leaf], totals[leaf], ridge, scratch)
        n_splits += 1
    return tree[: 3 * n_splits].reshape(n_splits, 3), split_gains[:n_splits]


@kernel
def _route_band(
    words: np.ndarray, top: int, tree: np.ndarray, work: np.ndarray, stack: np.ndarray, leaves: np.ndarray
) -> None:
    """`leaves[i]` becomes the leaf of row `top + i`. Rows move as lists, with no branch to mispredict."""
    rows = work[0, : len(leaves)]
    for i in range(len(rows)):
        rows[i] = top + i
    stack[0, 0], stack[0, 1], stack[0, 2] = 0 if len(tree) else -1, 0, len(rows)
    depth = 1
    while depth:
        depth -= 1
        node, start, stop = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        if node < 0:
            for i in range(start, stop):
                leaves[np.uint64(rows[i] - top)] = ~node
        elif start < stop:
            middle = start + _partition(words, tree[node, 0], rows[start:stop], work[1])
            stack[depth, 0], stack[depth, 2] = tree[node, 1], middle
            stack[depth + 1, 0], stack[depth + 1, 1], stack[depth + 1, 2] = tree[node, 2], middle, stop
            depth += 2


@kernel
def route(words: np.ndarray, tree: np.ndarray) -> np.ndarray:
    """The leaf of each row."""
    leaves = np.empty(len(words), np.int32)
    work, stack = np.empty((2, BAND), np.int32), np.empty((len(tree) + 2, 3), np.int64)
    for top in range(0, len(words), BAND):
        _route_band(words, top, tree, work, stack, leaves[top : top + BAND])
    return leaves


@kernel
def sum_by_leaf(leaves: np.ndarray, values: np.ndarray, n_leaves: int) -> np.ndarray:
    """(outputs, rows) values added into (outputs, leaves)."""
    sums = np.zeros((len(values), n_leaves))
    for row in range(len(leaves)):
        leaf = np.uint64(leaves[row])
        for k in range(len(values)):
            sums[k, leaf] += values[k, row]
    return sums


@kernel
def add_leaves(leaves: np.ndarray, values: np.ndarray, scores: np.ndarray, top: int) -> None:
    """Add (leaves, outputs) values to the (outputs, rows) scores, from row `top` on."""
    for k in range(len(scores)):
        line = scores[k, top : top + len(leaves)]
        for i in range(len(line)):
            line[i] += values[np.uint64(leaves[i]), k]


@kernel
def add_trees(
    words: np.ndarray, trees: np.ndarray, offsets: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    """Add many trees to the scores. Tree t is `trees[offsets[t]:offsets[t + 1]]`, with one more leaf."""
    leaves = np.empty(BAND, np.int32)
    work, stack = np.empty((2, BAND), np.int32), np.empty((len(trees) + 2, 3), np.int64)
    for top in range(0, len(words), BAND):
        band = leaves[: min(BAND, len(words) - top)]
        for t in range(len(offsets) - 1):
            _route_band(words, top, trees[offsets[t] : offsets[t + 1]], work, stack, band)
            add_leaves(band, values[offsets[t] + t : offsets[t + 1] + t + 1], scores, top)

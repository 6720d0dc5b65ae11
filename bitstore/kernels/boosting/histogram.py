"""Histograms by counting.

A gradient is rounded at random to a whole number, and its row is listed that many times. The sum of the
gradients at each node is then a count of set bits over the list, which carry-save adders make for 512 nodes
in a few instructions a row. An entry of a list is twice the row's number, plus one for a negative gradient.
"""

from typing import Any

import numpy as np

from bitstore.kernels.boosting import BLOCK
from bitstore.kernels.simd import (
    append,
    convert,
    element,
    inlined,
    kernel,
    lane_numbers,
    load,
    pack,
    prefetch,
    reinterpret,
    splat,
    store,
    total,
    unpack,
    where,
)

PLANES = 32
"""The most binary digits of a count."""


@kernel
def list_rows(values: np.ndarray, length: float, seed: int, entries: np.ndarray) -> tuple[int, int, float]:
    """List each row in proportion to its absolute value, in about `length` entries.

    Returns the number of entries, the positive less the negative ones, and the value of one entry. With the
    same seed a row is rounded by the same draw, so a row that is listed for its gradient tends to be listed
    for its hessian too. There are at most `length + len(values)` entries, and 16 more may be written.
    """
    zero = splat(np.float32(0), 16)
    mass = 0.0
    for block in range(0, len(values), BLOCK):
        sums = zero
        for row in range(block, block + BLOCK, 16):
            value = load(values, row, 16)
            sums = sums + where(value < 0, zero - value, value)
        mass += total(sums)
    if not 1e-25 < mass < np.inf:
        return 0, 0, 1.0
    scale, end, balance = np.float32(length / mass), 0, splat(np.int32(0), 16)
    for row in range(0, len(values), 16):
        value, rows = load(values, row, 16), lane_numbers(16) + row
        draw = (reinterpret(rows, np.uint32) ^ seed) * 0x9E3779B1
        draw = (draw ^ (draw >> 15)) * 0x85EBCA6B
        uniform = convert(reinterpret(draw >> 12, np.int32), np.float32) * 2.0**-20
        negative = value < 0
        times = convert(where(negative, zero - value, value) * scale + uniform, np.int32)
        balance = where(negative, balance - times, balance + times)
        rows = where(negative, rows + rows + 1, rows + rows)
        end = append(entries, end, rows, times > 0)
        end = append(entries, end, rows, times > 1)
        done = 2
        while pack(times > done):
            end = append(entries, end, rows, times > done)
            done += 1
    return end, total(balance), mass / length


@inlined
def _add(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """A carry-save adder: the carry and the sum of three bits, at each position."""
    either = a ^ b
    return (a & b) | (either & c), either ^ c


@inlined
def _line(tile: np.ndarray, entries: np.ndarray, at: int) -> Any:
    """An entry's bits, inverted if it is negative."""
    entry = np.int64(element(entries, at))
    prefetch(tile, 4 * element(entries, at + 32))
    return load(tile, 4 * (entry & -2), 8) ^ -(entry & 1)


@inlined
def _add_four(tile: np.ndarray, entries: np.ndarray, at: int, ones: Any, twos: Any) -> tuple[Any, Any, Any]:
    first, ones = _add(ones, _line(tile, entries, at), _line(tile, entries, at + 1))
    second, ones = _add(ones, _line(tile, entries, at + 2), _line(tile, entries, at + 3))
    fours, twos = _add(twos, first, second)
    return fours, twos, ones


@kernel
def count(
    tile: np.ndarray,
    entries: np.ndarray,
    start: int,
    stop: int,
    balance: int,
    planes: np.ndarray,
    histograms: np.ndarray,
    first: int,
) -> None:
    """For each node, the positive less the negative entries from `start` to `stop` whose rows have it set.

    `balance` is that difference over all those entries. The result goes to the flat index `first`. The last
    row of the tile must be zeros, and the last 64 entries are scratch space.
    """
    ones = twos = fours = eights = splat(np.uint64(0), 8)
    depth = 4
    while (stop - start) >> depth:
        store(planes, 8 * depth, ones)
        depth += 1
    for step in range(start, stop, 16):
        at = step
        if step + 16 > stop:
            at = len(entries) - 64
            store(
                entries,
                at,
                where(lane_numbers(16) > stop - step - 1, 2 * len(tile) - 2, load(entries, step, 16)),
            )
        a, twos, ones = _add_four(tile, entries, at, ones, twos)
        b, twos, ones = _add_four(tile, entries, at + 4, ones, twos)
        first_eight, fours = _add(fours, a, b)
        a, twos, ones = _add_four(tile, entries, at + 8, ones, twos)
        b, twos, ones = _add_four(tile, entries, at + 12, ones, twos)
        second_eight, fours = _add(fours, a, b)
        carry, eights = _add(eights, first_eight, second_eight)
        for digit in range(4, depth):
            plane = load(planes, 8 * digit, 8)
            store(planes, 8 * digit, plane ^ carry)
            carry = plane & carry
    store(planes, 0, ones)
    store(planes, 8, twos)
    store(planes, 16, fours)
    store(planes, 24, eights)
    # A negative entry was counted where its bit is clear, which is one more than it should add everywhere.
    negatives = (stop - start - balance) // 2
    for word in range(8):
        counts = splat(np.int32(-negatives), 64)
        for low in range(0, depth, 8):
            byte = splat(np.uint8(0), 64)
            for digit in range(low, min(low + 8, depth)):
                byte = where(unpack(element(planes, 8 * digit + word), 64), byte + (1 << (digit - low)), byte)
            counts = counts + (convert(byte, np.int32) << low)
        store(histograms, first + 64 * word, counts)

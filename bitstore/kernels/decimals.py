"""Numbers in Arrow's strings. Cell i has the bytes from `ends[i]` to `ends[i + 1]`."""

import numpy as np

from bitstore.kernels.simd import borrowing, element, inlined

_ZERO, _MINUS, _POINT, _SPACE = b"0-. "

EXACT_DIGITS = 15
"""So many digits and their power of ten are exact as floats, so their quotient is rounded correctly."""
_POWERS = 10.0 ** np.arange(EXACT_DIGITS + 1)

DONE, ENDS_IN_DIGIT, OTHER = range(3)


@inlined
def _is_digit(byte: int) -> np.bool:
    return np.uint8(byte - _ZERO) < 10


@borrowing
def read_decimals(
    ends: np.ndarray, data: np.ndarray, mark: int, values: np.ndarray, states: np.ndarray
) -> None:
    """Read the short decimals, such as -12.5. Other cells get NaN, and only an empty one is DONE."""
    for cell in range(len(values)):
        start, stop = int(element(ends, cell)), int(element(ends, cell + 1))
        value, state = np.nan, DONE
        if start < stop:
            is_negative = element(data, start) == _MINUS
            start += is_negative
            state = ENDS_IN_DIGIT if _is_digit(element(data, stop - 1)) else OTHER
            if state == ENDS_IN_DIGIT and stop - start <= EXACT_DIGITS:
                digits, n_others, last_other = 0, 0, stop - 1
                for at in range(start, stop):
                    byte = element(data, at)
                    if _is_digit(byte):
                        digits = 10 * digits + (byte - _ZERO)
                    else:
                        n_others, last_other = n_others + 1 + (byte != mark), at
                if n_others < 2:
                    power = _POWERS[np.uint64(stop - 1 - last_other)]
                    value, state = digits / power * (1 - 2 * is_negative), DONE
        values[cell], states[cell] = value, state


# The shapes of cells, as bits. Bit n of LENGTHS stands for a cell of n bytes that ends in a digit.
_LONGEST = 58
LENGTHS = 2 ** (_LONGEST + 1) - 1
LONG, LEADING_ZERO, ONE_DECIMAL, TRAILING_ZERO = (2 ** (_LONGEST + bit) for bit in range(1, 5))
"""EXACT_DIGITS bytes or more; and such as 01, 3.1 and 3.10."""


@borrowing
def find_shapes(ends: np.ndarray, data: np.ndarray, shapes: np.ndarray) -> None:
    """The shapes in each of several columns, which follow one another. Spaces around a cell do not count."""
    n_rows = (len(ends) - 1) // len(shapes)
    for column in range(len(shapes)):
        found = 0
        for cell in range(column * n_rows, (column + 1) * n_rows):
            start, stop = int(element(ends, cell)), int(element(ends, cell + 1))
            while start < stop and element(data, start) <= _SPACE:
                start += 1
            while start < stop and element(data, stop - 1) <= _SPACE:
                stop -= 1
            found |= LONG * (stop - start >= EXACT_DIGITS)
            if start < stop and _is_digit(element(data, stop - 1)):
                second, last = element(data, min(start + 1, stop - 1)), element(data, stop - 1)
                is_padded = (element(data, start) == _ZERO) & _is_digit(second) & (stop - start > 1)
                found |= 1 << min(stop - start, _LONGEST) | LEADING_ZERO * is_padded
                found |= ONE_DECIMAL * (element(data, max(start, stop - 2)) == _POINT)
                found |= TRAILING_ZERO * ((element(data, max(start, stop - 3)) == _POINT) & (last == _ZERO))
        shapes[column] = found

"""SciPy's BLAS and LAPACK without the GIL, which `scipy.linalg` holds for the whole of a call."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address


def lapack(name: str, *arguments: str | int | np.ndarray) -> None:
    """Call a routine with all of Fortran's arguments but `info`. It sees each matrix transposed."""
    info = np.zeros(1, np.intc)
    _routine("lapack", name)(*map(_pointer, (*arguments, info)))
    if info[0]:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with the code {info[0]}.")


def blas(name: str, *arguments: str | int | np.ndarray) -> None:
    _routine("blas", name)(*map(_pointer, arguments))


@cache
def _routine(library: str, name: str) -> Any:
    return ctypes.CFUNCTYPE(None)(get_cython_function_address(f"scipy.linalg.cython_{library}", name))


def _pointer(argument: str | int | np.ndarray) -> Any:
    if isinstance(argument, np.ndarray):
        return ctypes.byref(ctypes.c_char.from_buffer(argument.data))  # it refuses one that is not contiguous
    return argument.encode() if isinstance(argument, str) else ctypes.byref(ctypes.c_int(argument))

"""The kernels compiled for other processors give the same bits."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import hashlib
import numpy as np
from bitstore import RandomLayer
from bitstore.kernels.bit_trees import grow
from bitstore.kernels.hamming import hamming
from bitstore.kernels.simd import read_only
from tests.samples import mixed_table

table = mixed_table(203)
words = [RandomLayer(333, kind).fit_transform(table).words() for kind in ("pairs", "dense")]
channels = np.column_stack([np.ones(203), 1000 * table["count"]]).astype(np.int32)
tree = grow(read_only(words[1], np.uint64), np.arange(203, dtype=np.int32), channels, 5, 1.0)[0]
print(hashlib.sha256(b"".join(array.tobytes() for array in (*words, hamming(*words), tree))).hexdigest())
"""

# Stored bits rest on this value: it changes only with the format's version.
DIGEST = "74ca0cbe03e01c96a5ca46e292dd38f53194f5fbc30371180dc79929a9ccd5c7"

x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")
PROCESSORS = [
    pytest.param({}, id="host"),
    pytest.param(
        {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+popcnt"}, id="avx2", marks=x86
    ),
    pytest.param({"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}, id="sse2", marks=x86),
]


@pytest.mark.parametrize("processor", PROCESSORS)
def test_every_processor_gives_the_same_bits(processor):
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], env=os.environ | processor, cwd=Path(__file__).parents[2], text=True
    )
    assert output.strip() == DIGEST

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
]


# Numba compiles for its own machine alone, so this hands LLVM the code that it made for plain x86-64.
FOR_ARM = r"""
import re
import llvmlite.binding as llvm
from bitstore.kernels import bit_trees, dense, pairs
from bitstore.kernels.hamming import lookups

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(features="+neon")
for kernel in (pairs.encode_pairs, dense.encode_dense, lookups.add_distances, bit_trees.grow):
    code = kernel.inspect_llvm(kernel.signatures[0]).replace("llvm.x86.atomic", "reference_count")
    code = re.sub(r'^target .*|immarg|"target-(cpu|features)"="[^"]*"', "", code, flags=re.M)
    module = llvm.parse_assembly(code)
    print(len(re.findall(r"\bv\d+\.(?:4s|8h)\b", machine.emit_assembly(module))))
"""


def run(script, settings):
    command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
    return subprocess.check_output(command, env=os.environ | settings, cwd=root, text=True).split()


@pytest.mark.parametrize("processor", PROCESSORS)
def test_every_processor_gives_the_same_bits(processor):
    assert run(SCRIPT, processor) == [DIGEST]


@x86
def test_the_code_for_sse2_gives_the_same_bits_and_compiles_to_neon(tmp_path):
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2", "NUMBA_CACHE_DIR": str(tmp_path)}
    digest, *vector_operands = run(SCRIPT + FOR_ARM, settings)
    assert digest == DIGEST
    assert len(vector_operands) == 4 and min(map(int, vector_operands)) > 20

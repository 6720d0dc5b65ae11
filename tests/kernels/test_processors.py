"""The kernels compiled for other processors give the same bits."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite.binding import llvm_version_info

SCRIPT = """
import hashlib
import numpy as np
from bitstore import BitMatrix, BoostClassifier, RandomLayer
from bitstore.kernels.hamming import hamming
from bitstore.kernels.nodes import encode_rotated
from tests.samples import mixed_table

table = mixed_table(203)
words = [RandomLayer(333, kind).fit_transform(table).words() for kind in ("pairs", "dense")]
model = BoostClassifier(max_iter=40, early_stopping=False)
trees = model.fit(BitMatrix.from_words(words[1], 333), table["count"] % 3).trees_
signs, nodes = np.zeros((37, 16), np.uint32), np.arange(512)
tenths = np.random.default_rng(0).integers(-2, 3, (37, 9)) / 10
encode_rotated(tenths.astype(np.float32), 256, nodes, (nodes // 256).astype(np.uint64), signs)
for arrays in ((*words, hamming(*words)), (trees.splits, trees.leaves, trees.raw_scores(words[1]), signs)):
    print(hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest())
"""

# Stored bits rest on this value: it changes only with the format's version.
DIGEST = "6e8a22b06eb73b2c15d7993de7e95014fb89d82e54e3d89fc5dec0f28587e597"

x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86-64 processor")


FOR_APPLE_SILICON = """
from pipelines.apple_silicon import assembly, become_m1, count

become_m1()
import numpy as np
from numba import int32, uint64
from bitstore.kernels.simd import *

def unpacking(words, cells):
    for i in range(len(words)):
        some = load(cells, 64 * i, 64)
        store(cells, 64 * i, where(unpack(element(words, i), 64), 0, some))

def packing(words, cells):
    for i in range(len(words)):
        put(words, i, pack(load(cells, 64 * i, 64) > 0))

def counting(words, cells):
    for i in range(len(words)):
        store(words, 16 * i, popcount(load(words, 16 * i, 16)))

def appending(words, cells):
    end = 0
    for i in range(len(words)):
        some = load(cells, 16 * i, 16)
        end = append(cells, end, some, some > 0)

for function in (unpacking, packing, counting, appending):
    print(*count(assembly(kernel(function), (uint64[::1], int32[::1]))))
"""


def run(script, settings):
    command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
    return subprocess.check_output(command, env=os.environ | settings, cwd=root, text=True).split()


@pytest.fixture(scope="module")
def on_host():
    return run(SCRIPT, {})


def test_this_processor_gives_the_stored_bits(on_host):
    assert on_host[0] == DIGEST


@x86
def test_the_code_for_avx2_gives_the_same_bits_and_trees(on_host):
    assert run(SCRIPT, {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+popcnt"}) == on_host


@x86
def test_the_code_for_sse2_gives_the_same_bits_and_trees(on_host):
    assert run(SCRIPT, {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}) == on_host


@pytest.mark.skipif(
    llvm_version_info < (20,), reason="older versions of LLVM turn the masks into scalar code"
)
def test_masks_stay_in_vectors_on_apple_silicon():
    counts = np.array(run(FOR_APPLE_SILICON, {}), int).reshape(4, 3)
    instructions, on_vectors, lane_moves = counts.T
    assert (on_vectors > instructions / 2).all() and (lane_moves <= 8).all(), counts


def test_a_kernel_runs_where_no_folder_can_hold_its_code(tmp_path):
    """Files stand where Numba would make its folders, which also stops a user who may write anywhere."""
    (tmp_path / "sums.py").write_text(
        "from bitstore.kernels.simd import kernel\nadd = kernel(lambda a, b: a + b)"
    )
    (tmp_path / "__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "__pycache__"))
    assert run(
        f"import sys; sys.path.append({str(tmp_path)!r}); import sums; print(sums.add(1, 2))", nowhere
    ) == ["3"]

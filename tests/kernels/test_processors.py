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


# Numba compiles for its own machine alone, so this hands LLVM the code that it made for plain x86-64.
FOR_ARM = r"""
import re
import llvmlite.binding as llvm
from bitstore.kernels import hamming as distances, nodes as encoding, trees as growing

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(features="+neon")
for kernel in (encoding._encode_pairs, encoding.encode_dense, distances.add_by_lookups, growing.grow):
    code = kernel.inspect_llvm(kernel.signatures[0]).replace("llvm.x86.atomic", "reference_count")
    code = re.sub(r'^target .*|immarg|"target-(cpu|features)"="[^"]*"', "", code, flags=re.M)
    module = llvm.parse_assembly(code)
    print(len(re.findall(r"\bv\d+\.(?:4s|8h)\b", machine.emit_assembly(module))))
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
def test_the_code_for_sse2_gives_the_same_bits_and_compiles_to_neon(on_host, tmp_path):
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2", "NUMBA_CACHE_DIR": str(tmp_path)}
    bits, trees, *vector_operands = run(SCRIPT + FOR_ARM, settings)
    assert [bits, trees] == on_host
    assert len(vector_operands) == 4 and min(map(int, vector_operands)) > 20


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

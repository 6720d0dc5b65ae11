"""The loops of the hot kernels as Numba compiles them for Apple silicon, counted on any machine.

Small jobs run here first, to learn which kernels they call and with what types. A second process, in which
Numba takes its machine for an M1, then compiles those kernels and runs nothing. A lane move carries one lane
between a vector and a plain register or memory, and many of them mean that vector code has turned scalar.
"""

import argparse
import ctypes
import importlib
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from pipelines.measure import print_table

LANE_MOVE = re.compile(r"\[\d+\]|^fmov\s+([wx]\d+, [sd]|[sd]\d+, [wx]\d)")
VECTOR = re.compile(r"\b[vq]\d+\b")
_GLOBAL = ctypes.c_void_p()


def become_m1() -> None:
    """Call this before Numba is imported. Its kernels then compile in this process, but cannot run."""
    os.environ.update(NUMBA_CPU_NAME="apple-m1", NUMBA_CPU_FEATURES="+neon")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.get_process_triple = lambda: "arm64-apple-darwin"
    # Nothing is linked. Numba still writes to a global of each function, so they all get one address.
    engine, anywhere = llvm.ExecutionEngine, ctypes.addressof(_GLOBAL)
    engine.finalize_object = lambda _: None
    engine.get_function_address = engine.get_global_value_address = lambda *_: anywhere
    from numba.core.caching import Cache

    Cache.save_overload = lambda *_: None


def assembly(kernel: Any, signature: Any) -> str:
    """The kernel's own function, without its callees and its entry point for Python."""
    kernel.compile(signature)
    name = kernel.overloads[signature].fndesc.llvm_func_name
    return re.split(r"\n\t\.globl|\n\t\.cfi_endproc", kernel.inspect_asm(signature).split(f"{name}:")[1])[0]


def count(code: str) -> tuple[int, int, int]:
    """The instructions inside loops, and how many of them work on whole vectors, and move single lanes."""
    lines = [line.strip() for line in code.splitlines()]
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    in_loop = np.zeros(len(lines), bool)
    for at, line in enumerate(lines):
        in_loop[labels.get(line.rpartition(" ")[2].rpartition("\t")[2], at + 1) : at + 1] = True
    looped = [line for line in np.array(lines)[in_loop] if re.match(r"[a-z]", line)]
    # Arithmetic by one lane, and a broadcast of one, fill a whole vector.
    moves = [line for line in looped if re.match(r"f?mov|[us]mov|ld1|st1", line) and LANE_MOVE.search(line)]
    return len(looped), sum(bool(VECTOR.search(line)) for line in looped if line not in moves), len(moves)


def hot_kernels() -> Iterator[tuple[str, Any]]:
    """The name and signature of each kernel that the usual jobs call, from the modules that use vectors."""
    import bitstore
    from bitstore.kernels import hamming
    from pipelines.benchmark.predicting import table

    X, y = table(700, 0)
    for name in ("kernel", "boost", "logistic", "knn", "lmnn"):
        for target in (y, y + (X["column_a"] > 1)):
            model = bitstore.make_model(name, "classification").fit(X, target)
            model.predict(X)
            if name in ("kernel", "boost"):
                bitstore.predict(model, X[:20], reasons=1)
    words = bitstore.RandomLayer(512, "dense").fit_transform(X).words()
    words.flags.writeable = False
    for add in (hamming.add_by_rows, hamming.add_by_lookups):
        add(words, words, np.zeros((len(X), len(X)), np.int32), 0, 0, words.shape[1], 1)
    for name, module in sorted(sys.modules.items()):
        if name.startswith("bitstore.kernels.") and hasattr(module, "load"):
            for kernel in vars(module).values():
                is_own = getattr(kernel, "__module__", None) == name and hasattr(kernel, "signatures")
                if is_own and not kernel.targetoptions.get("forceinline") and kernel.signatures:
                    yield f"{name.rpartition('.')[2]}.{kernel.__name__}", kernel.signatures[0]


def compiled(name: str, signature: Any) -> str:
    module, function = name.split(".")
    return assembly(getattr(importlib.import_module(f"bitstore.kernels.{module}"), function), signature)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="kernels by name, such as trees.count")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write each kernel's assembly there")
    options = parser.parse_args()
    # The method of parities is for AVX-512 alone.
    kernels = [k for k in hot_kernels() if re.search(options.only, k[0]) and "parities" not in k[0]]

    def row(name: str, code: str) -> list[Any]:
        if options.save:
            (options.save / f"{name}.s").write_text(code)
        return [f"`{name}`", *count(code)]

    with ProcessPoolExecutor(1, get_context("spawn"), become_m1) as m1:
        print_table(
            ["kernel", "instructions in loops", "on vectors", "lane moves"],
            (row(name, m1.submit(compiled, name, signature).result()) for name, signature in kernels),
        )


if __name__ == "__main__":
    main()

"""Jobs that only count bits, multiply and add, or write to the disk, as fast as this machine can."""

import ctypes
import os
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pipelines.benchmark.contest import Job

# Chains of one instruction that stay in registers: (LLVM's type, its suffix, chains, work of one link).
# Which is fastest depends on the processor, so each is tried.
_POPCOUNTS = [("i64", "i64", 8, 64), ("<8 x i64>", "v8i64", 12, 512), ("<16 x i8>", "v16i8", 12, 128)]
_FMAS = [(f"<{n} x float>", f"v{n}f32", chains, n) for n, chains in ((4, 24), (8, 12), (16, 24))]
_LOOP = """
declare {type} @llvm.{name}({types})
define void @spin(i64 %n, {type}* %cell) {{
start:
  {loads}
  br label %loop
loop:
  %i = phi i64 [0, %start], [%next, %loop]
  {phis}
  {links}
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %n
  br i1 %more, label %loop, label %end
end:
  {stores}
  ret void
}}"""


def _spinner(
    name: str, arity: int, kind: str, suffix: str, chains: int, work: int
) -> Callable[[float], None]:
    """A function that does a given amount of work. No optimiser sees the loop, which would fold it."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name()),
        os.environ.get("NUMBA_CPU_FEATURES", llvm.get_host_cpu_features().flatten()),
    )
    lines = {
        "loads": f"%first# = load volatile {kind}, {kind}* %cell, align 1",
        "phis": f"%old# = phi {kind} [%first#, %start], [%new#, %loop]",
        "links": f"%new# = call {kind} @llvm.{name}.{suffix}({', '.join([f'{kind} %old#'] * arity)})",
        "stores": f"store volatile {kind} %new#, {kind}* %cell, align 1",
    }
    parts = {
        part: "\n".join(line.replace("#", str(n)) for n in range(chains)) for part, line in lines.items()
    }
    text = _LOOP.format(type=kind, name=f"{name}.{suffix}", types=", ".join([kind] * arity), **parts)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)
    return lambda amount: prototype(engine.get_function_address("spin"))(
        int(amount / (chains * work)), ctypes.create_string_buffer(64)
    )


def _fastest(name: str, arity: int, forms: list[tuple[str, str, int, int]], amount: float) -> Job:
    spinners = [_spinner(name, arity, *form) for form in forms]
    return partial(min(spinners, key=lambda spin: min(timeit.repeat(partial(spin, 1e9), number=1))), amount)


def popcounts(n_bits: float, _: Path) -> Job:
    return _fastest("ctpop", 1, _POPCOUNTS, n_bits)


def multiply_adds(count: float, _: Path) -> Job:
    return _fastest("fma", 3, _FMAS, count)


def release(descriptor: int) -> None:
    """Start writing a file's pages and free those that are written, as a build does. Fresh pages are slow."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def disk_writes(n_bytes: int, folder: Path) -> Job:
    """One file of bytes that no file system can compress, in the scratch folder `out`, synced."""
    block = os.urandom(2**22)

    def write() -> None:
        (folder / "out").mkdir()
        with (folder / "out" / "bytes").open("wb", buffering=0) as file:
            for _ in range(max(1, n_bytes // len(block))):
                file.write(block)
                release(file.fileno())
            os.fsync(file.fileno())

    return write

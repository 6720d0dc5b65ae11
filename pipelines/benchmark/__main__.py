"""Time bitstore and its peers in turns, check that their answers agree, and print a table."""

import argparse
import os
import platform
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from pipelines.benchmark import report
from pipelines.benchmark.contest import hold
from pipelines.measure import RESULTS

KERNELS = ["hamming", "encoding"]
GROUPS = [
    *KERNELS,
    "mixed",
    "building",
    "reading",
    "growing",
    "changing",
    "history",
    "following",
    "chunks",
    "sharing",
    "learners",
    "linear",
    "neighbors",
    "streaming",
    "workers",
    "searching",
    "predicting",
    "reasons",
    "shipping",
    "latency",
    "commands",
]
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+popcnt",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
# Left to itself, OpenBLAS picks its best kernel, and Python keeps its compiled modules.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m pipelines.benchmark", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all, and then --avx2")
    parser.add_argument("--only", default="", metavar="TEXT", help="the jobs whose name holds this text")
    parser.add_argument("--avx2", action="store_true", help="hold the kernels and their peers to AVX2")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that everything runs")
    parser.add_argument("--saved", action="store_true", help="print the last results without measuring")
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FOLDER")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)}: choose from {', '.join(GROUPS)}")
    return options


def main() -> None:
    options = parse()
    for name in HANDICAPS:
        os.environ.pop(name, None)
    os.environ.update(AVX2 if options.avx2 else {})  # for the processes that the sides run in
    folder = options.results / ("benchmark-quick" if options.quick else "benchmark")
    saved = report.Saved(folder, options.avx2)
    for group in options.groups or (KERNELS if options.avx2 else GROUPS):
        contests = import_module(f"pipelines.benchmark.{group}").contests(options.quick)
        chosen = (contest for contest in contests if options.only in contest.name)
        print(f"\n### {group}{', AVX2 alone' * options.avx2}\n")
        if options.saved:
            report.print_results(filter(None, (saved.read(contest.name) for contest in chosen)))
        else:
            report.print_results(saved.write(contest, *hold(contest)) for contest in chosen)
    if not (options.groups or options.avx2) and platform.machine() in ("x86_64", "AMD64"):
        subprocess.run([sys.executable, "-m", __package__, *sys.argv[1:], "--avx2"], check=True)


if __name__ == "__main__":
    main()

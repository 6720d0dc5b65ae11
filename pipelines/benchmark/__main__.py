"""Run bitstore and its peers in turns, check that their answers agree, and print the times."""

import argparse
import os
from collections.abc import Iterator
from importlib import import_module

from pipelines.benchmark.contest import Contest, hold
from pipelines.measure import print_table

GROUPS = ["hamming", "encoding", "building", "learners", "workers", "streaming", "latency"]


def rows(contest: Contest) -> Iterator[list[str]]:
    timings = hold(contest)
    ours = next(iter(timings.values()))
    for name, timing in timings.items():
        ratio = timing.median / ours.median
        yield [
            contest.name,
            name,
            f"{timing.median:.3g}",
            f"{contest.work[0] / timing.median:.4g}" if contest.work else "",
            f"{timing.spread:.0%}",
            f"{ratio:.2f}",
            f"{timing.peak_bytes / 1e6:,.0f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS)
    parser.add_argument("--only", default="", help="contests whose name holds this text")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    modules = (import_module(f"pipelines.benchmark.{group}") for group in options.groups)
    contests = (c for module in modules for c in module.contests(options.quick) if options.only in c.name)
    print_table(
        ["job", "by", "seconds", "spread", "× ours", "peak MB"], (r for c in contests for r in rows(c))
    )


if __name__ == "__main__":
    main()

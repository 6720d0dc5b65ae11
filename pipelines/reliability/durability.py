"""Kill jobs, suspend writers, damage stores and vary where they run, and count what goes wrong.

A size of 0 leaves a check out. It needs fork and signals, so it does not run on Windows.
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from pipelines.measure import print_table
from pipelines.reliability.damages import check_damages
from pipelines.reliability.kills import check_kills
from pipelines.reliability.places import check_places
from pipelines.reliability.suspensions import check_suspensions


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pipelines.reliability.durability", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--suspensions", type=int, default=50)
    parser.add_argument("--damages", type=int, default=1000)
    parser.add_argument("--place-rows", type=int, default=40_000)
    options = parser.parse_args()
    logging.getLogger("bitstore").setLevel(logging.ERROR)
    checks: dict[str, tuple[Callable[..., Counter[str]], int]] = {
        "kills": (check_kills, options.kills),
        "suspensions": (check_suspensions, options.suspensions),
        "damages": (check_damages, options.damages),
        "same bits and predictions": (check_places, options.place_rows),
    }
    wrong = []

    def row(name: str, check: Callable[..., Counter[str]], size: int) -> tuple[str, int, str]:
        with tempfile.TemporaryDirectory() as folder:
            tally = check(Path(folder), size)
        wrong.append(tally.pop("WRONG", 0))
        return name, wrong[-1], "; ".join(f"{outcome}: {count}" for outcome, count in sorted(tally.items()))

    rows = (row(name, check, size) for name, (check, size) in checks.items() if size)
    print_table(("check", "wrong", "counts"), rows)
    sys.exit(any(wrong))


if __name__ == "__main__":
    main()

"""Kill jobs, suspend writers, damage stores and vary where they run, and count what goes wrong.

It needs fork and signals, so it does not run on Windows.
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from pipelines.measure import print_table
from pipelines.reliability.damages import damages
from pipelines.reliability.kills import kills
from pipelines.reliability.suspensions import suspensions


def in_empty_folder(check: Callable[..., Counter[str]], *arguments: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        return check(Path(folder), *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pipelines.reliability.durability", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--suspensions", type=int, default=50)
    parser.add_argument("--damages", type=int, default=1000)
    parser.add_argument("--places", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    logging.getLogger("bitstore").setLevel(logging.ERROR)
    tallies = {
        check.__name__: in_empty_folder(check, count)
        for check in (kills, suspensions, damages)
        if (count := getattr(options, check.__name__))
    }
    if options.places:
        from pipelines.reliability.places import places  # it loads Dask's cluster, which is slow

        tallies["same bits and predictions"] = in_empty_folder(places)
    wrong = {check: tally.pop("WRONG", 0) for check, tally in tallies.items()}
    print_table(
        ("check", "wrong", "counts"),
        (
            (check, wrong[check], "; ".join(f"{name}: {count}" for name, count in sorted(tally.items())))
            for check, tally in tallies.items()
        ),
    )
    sys.exit(any(wrong.values()))


if __name__ == "__main__":
    main()

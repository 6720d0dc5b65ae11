"""Run the paper's six experiments and the comparisons with peers, and write a report.

Each result is saved as it arrives. Run the same command again to go on, or to redraw the report.
"""

import argparse
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from bitstore import BitstoreError
from pipelines.measure import RESULTS, SHARED_DATA
from pipelines.paper.comparing import collect
from pipelines.paper.datasets import bundled_sets, folder_sets
from pipelines.paper.experiments import EXPERIMENTS
from pipelines.paper.fetching import fetch
from pipelines.paper.report import write_report
from pipelines.paper.results import measurements
from pipelines.paper.running import run
from pipelines.paper.settings import QUICK, Settings

SIZE_OPTIONS = {
    "rows": "the most rows taken from a table",
    "tested_rows": "a table gets as many 90/10 splits as test this many rows, up to ten",
    "restarts": "restarts of k-means",
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def size(text: str) -> str:
    parse_bytes(text)
    return text


def experiment(name: str) -> str:
    if name not in EXPERIMENTS:
        raise argparse.ArgumentTypeError(f"there is no {name!r}; choose from {', '.join(EXPERIMENTS)}")
    return name


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m pipelines.paper", description=__doc__)
    add, source = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("experiments", nargs="*", type=experiment, help=f"any of {', '.join(EXPERIMENTS)}; by default all")
    source(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="CSV, TSV and Parquet tables; classes in `target`, or last",
    )
    source("--fetch", action="store_true", help="download the catalogue's sets from OpenML, and use them")
    add("--quick", action="store_true", help="small sizes, by default on the sets that scikit-learn bundles")
    add("--out", type=Path, metavar="FOLDER", help="for saved results and the report")
    add("--report-only", action="store_true", help="compute nothing, and report the tables that are done")
    add("--workers", type=positive, default=CPU_COUNT, help="processes, of one thread each")
    add("--memory", type=size, help="the budget of each process (1GB)")
    add("--seed", type=int, help="of the samples, splits, layers and learners (0)")
    for name, meaning in SIZE_OPTIONS.items():
        add(
            f"--{name.replace('_', '-')}",
            type=positive,
            metavar="N",
            help=f"{meaning} ({getattr(Settings, name)})",
        )
    return parser.parse_args()


def reproduce(given: argparse.Namespace) -> None:
    changes = {
        name: value
        for name in (*SIZE_OPTIONS, "memory", "seed")
        if (value := getattr(given, name)) is not None
    }
    settings = replace(QUICK if given.quick else Settings(), **changes)
    names = [name for name in EXPERIMENTS if name in (given.experiments or EXPERIMENTS)]
    if "peers" in names and settings.catboost and not given.report_only and not find_spec("catboost"):
        raise BitstoreError("`peers` needs CatBoost: start the command with `uv run --group bench`.")
    if given.quick and not (given.fetch or given.data):
        sets = bundled_sets(settings.rows, settings.seed)
    else:
        folder = fetch() if given.fetch else given.data or SHARED_DATA / "cohort"
        sets = folder_sets(folder, settings.rows, settings.seed)
    out = given.out or RESULTS / ("paper-quick" if given.quick else "paper")
    wanted = [measurement for data in sets for measurement in measurements(names, data, settings, out)]
    failures = [] if given.report_only else run(wanted, given.workers)
    lines = collect(wanted)
    if not lines.empty:
        print(write_report(lines, settings, out))
    if failures:
        raise BitstoreError(
            f"{len(failures):,} measurements failed, so their tables are left out. See above."
        )
    if lines.empty:
        raise BitstoreError(f"{out} has no finished table with these settings. Leave out --report-only.")


if __name__ == "__main__":
    try:
        reproduce(arguments())
    except BitstoreError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")

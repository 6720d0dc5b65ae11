"""Make the measurements that are not saved yet: a fresh process for each table, on one thread."""

import logging
import multiprocessing
import os
import shutil
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack

from pipelines.measure import peak_bytes
from pipelines.paper.results import Measurement
from pipelines.paper.views import Bits, LayerKind, Split

ONE_THREAD = ("DASK_NUM_WORKERS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run(wanted: list[Measurement], workers: int) -> list[str]:
    """Make and save the measurements. Return a message for each one that failed; the others go on."""
    # A process's peak memory never falls, so the experiment that reports it goes first.
    ordered = sorted(wanted, key=lambda measurement: measurement.experiment != "million")
    jobs: dict[str, dict[object, Measurement]] = {}
    for measurement in ordered:
        if not measurement.path.exists():
            jobs.setdefault(measurement.data.name, {}).setdefault(measurement.path, measurement)
    os.environ.update(dict.fromkeys(ONE_THREAD, "1"))
    failures: list[str] = []
    pool = ThreadPoolExecutor(workers)
    try:
        futures = {pool.submit(_in_a_process, list(job.values())): name for name, job in jobs.items()}
        for done, future in enumerate(as_completed(futures), 1):
            failures += future.result()
            print(f"{done} of {len(jobs)} tables: {futures[future]}", file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)
    return failures


def _in_a_process(pending: list[Measurement]) -> list[str]:
    """Each table has a pool of its own, since a shared one would go on to the next table after Ctrl-C."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence_warnings) as process:
        return process.submit(measure_table, pending).result()


def _silence_warnings() -> None:
    """The paper's grids include values of C and k at which solvers give up, on every side."""
    warnings.simplefilter("ignore")
    logging.getLogger("bitstore").setLevel(logging.ERROR)


def measure_table(pending: list[Measurement]) -> list[str]:
    splits: dict[str, Split] = {}
    failures = []
    with ExitStack() as cleanup:
        for measurement in pending:
            if measurement.split_key not in splits:
                split = splits[measurement.split_key] = _split(measurement, pending)
                split.folder.mkdir(parents=True, exist_ok=True)
                cleanup.callback(shutil.rmtree, split.folder)
            start, arm = time.process_time(), measurement.arm
            try:
                scores = arm.trial.run(splits[measurement.split_key])
            except ValueError as error:
                failures.append(f"{measurement.data.name}, {arm.group}, {arm.name}: {error}")
                print(failures[-1], file=sys.stderr)
                continue
            measurement.save(scores | {"seconds": time.process_time() - start, "peak MB": peak_bytes() / 1e6})
    return failures


def _split(first: Measurement, pending: list[Measurement]) -> Split:
    """The split of a measurement, with stores as wide as the widest pending measurement on it needs."""
    widths: dict[LayerKind, int] = {}
    for view in (other.arm.trial.view for other in pending if other.split_key == first.split_key):
        if isinstance(view, Bits):
            widths[view.layer] = max(view.nodes, widths.get(view.layer, 0))
    frame, y, (train, test) = first.data.frame, first.data.y, first.rows
    folder = first.folder / "stores" / f"{first.data.name}-{first.split_key}"
    settings = first.settings
    return Split(
        frame.iloc[train], frame.iloc[test], y[train], y[test], folder, widths, settings.memory, settings.seed
    )

"""Two workers beside one, and beside two processes that share nothing. Every side does its job twice."""

import shutil
from collections.abc import Callable, Iterator
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import bitstore
from pipelines.benchmark.contest import Contest, Job
from pipelines.benchmark.data import read_bits, table, write_bits

Work = Callable[[Path, int], np.ndarray]
_bits, _table = cache(read_bits), cache(table)


def build(folder: Path, copy: int) -> np.ndarray:
    n_rows, n_nodes = _bits(folder)[0].shape
    store = bitstore.build(_table(n_rows)[0], folder / "out" / str(copy), nodes=64 * n_nodes, kind="dense")
    return store.bits[:10, :640].words()


def neighbours(folder: Path, _: int) -> np.ndarray:
    return bitstore.NearestNeighbors(10).fit(_bits(folder)[0]).kneighbors()[1]


def svm(folder: Path, _: int) -> np.ndarray:
    X, y = _bits(folder)
    return bitstore.LinearSVC(10 / X.n_nodes).fit(X, y).coef_


def default_model(folder: Path, _: int) -> np.ndarray:
    X, y = _bits(folder)
    return bitstore.KernelClassifier().fit(X[::2], y[::2]).predict(X[1::2])


def boosting(folder: Path, _: int) -> np.ndarray:
    X, y = _bits(folder)
    return bitstore.BoostClassifier(max_iter=1024, early_stopping=False).fit(X, y).trees_.leaves


def _with_workers(workers: int, work: Work, folder: Path, copy: int) -> np.ndarray:
    import dask

    with dask.config.set(num_workers=workers):
        return work(folder, copy)


def in_turn(workers: int, work: Work, folder: Path) -> Job:
    return lambda: [_with_workers(workers, work, folder, copy) for copy in range(2)]


def side_by_side(work: Work, folder: Path) -> Job:
    pool = get_context("spawn").Pool(2)
    return lambda: pool.map(partial(_with_workers, 1, work, folder), range(2), chunksize=1)


def clear(folder: Path) -> None:
    shutil.rmtree(folder / "out", ignore_errors=True)


def contests(quick: bool) -> Iterator[Contest]:
    n_rows, n_nodes = (300, 256) if quick else (24_000, 8192)
    jobs = {
        "a `dense` build": build,
        "nearest neighbours": neighbours,
        "`LinearSVC`": svm,
        "`boost`": boosting,
        "the default model": default_model,
    }
    for name, work in jobs.items():
        yield Contest(
            f"{name}, twice",
            partial(write_bits, n_rows, n_nodes),
            {"2 workers": partial(in_turn, 2, work), "1 worker": partial(in_turn, 1, work)},
            limits={"2 processes": partial(side_by_side, work)},
            tidy=clear,
            threads=2,
            rounds=3,
        )

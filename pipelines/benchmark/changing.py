"""Changing a large store: late labels beside Lance, corrections and deletions beside a build, and lookups."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import bitstore
from pipelines.benchmark.contest import Contest, Job, Later
from pipelines.benchmark.growing import customers
from pipelines.samples import write_in_parts

narrow = partial(customers, n_numbers=8, n_categories=2)
SCATTERED = 1_000
LANCE = {"Lance's merge_insert": "plain.lance", "the same, with an index on the id": "indexed.lance"}


def prepare(n_rows: int, shared: Path, with_lance: bool, folder: Path) -> None:
    """The table and its store are made once, for all the contests."""
    if not (shared / "first").exists():
        make(n_rows, shared)
    shutil.copytree(shared, folder, copy_function=os.link, dirs_exist_ok=True)
    for name in LANCE.values() if with_lance else ():
        import lance

        dataset = lance.write_dataset(pq.read_table(folder / "table.parquet"), folder / "first" / name)
        if "indexed" in name:
            dataset.create_scalar_index("id", "BTREE")
    restore(folder)


def make(n_rows: int, folder: Path) -> None:
    source = write_in_parts(folder / "table.parquet", narrow, n_rows, 250_000)
    (folder / "first").mkdir()
    bitstore.build(source, folder / "first/store", "target", id="id")
    random = np.random.default_rng(0)
    ids = random.choice(n_rows, min(SCATTERED, n_rows // 10), replace=False) + 1
    pd.DataFrame({"id": ids, "target": random.choice(["yes", "no"], len(ids))}).to_parquet(folder / "labels")
    pd.DataFrame({"id": ids, "x3": random.uniform(-1, 1, len(ids)).round(3)}).to_parquet(folder / "fixes")


def restore(folder: Path) -> None:
    """Neither format changes a file in place, so links serve as copies."""
    shutil.rmtree(folder / "work", ignore_errors=True)
    shutil.copytree(folder / "first", folder / "work", copy_function=os.link)


def our_labels(folder: Path) -> Job:
    labels = pd.read_parquet(folder / "labels")

    def job() -> Later:
        store = bitstore.update(folder / "work/store", labels)
        return Later(lambda: store.target == "yes")

    return job


def lance_labels(name: str, folder: Path) -> Job:
    import lance

    labels, path = pq.read_table(folder / "labels"), folder / "work" / name

    def result() -> np.ndarray:
        return lance.dataset(path).to_table(["id", "target"]).sort_by("id")["target"].to_numpy() == "yes"

    def job() -> Later:
        lance.dataset(path).merge_insert("id").when_matched_update_all().execute(labels)
        return Later(result)

    return job


def build(folder: Path) -> Job:
    source = folder / "table.parquet"
    return lambda: bitstore.build(source, folder / "work/new", "target", id="id").id_name


def correct(folder: Path) -> Job:
    fixes = pd.read_parquet(folder / "fixes")
    return lambda: bitstore.update(folder / "work/store", fixes).id_name


def delete(folder: Path) -> Job:
    return lambda: bitstore.delete(folder / "work/store", "x5 > 2.326").id_name


def get(folder: Path) -> Job:
    """Each call asks for an id far from the last."""
    store = bitstore.open(folder / "first/store")
    ids = iter(np.random.default_rng(0).integers(1, store.n_rows, 1000).tolist())
    return lambda: len(store.get(next(ids)))


def stored_ids(folder: Path) -> Job:
    store = bitstore.open(folder / "first/store")
    return lambda: int((store.table("id")["id"] == 7).sum())


def parquet_ids(folder: Path) -> Job:
    return lambda: int((pd.read_parquet(folder / "table.parquet", columns=["id"])["id"] == 7).sum())


def append(name: str, folder: Path) -> Job:
    more = narrow(100, 10**9)
    if name == "small":
        bitstore.build(narrow(20_000, 1), folder / "first/small", "target", id="id")
        restore(folder)
    return lambda: bitstore.append(folder / "work" / name, more, grow=False).id_name


def contests(quick: bool) -> Iterator[Contest]:
    with TemporaryDirectory() as shared:
        yield from _contests(*((1_000, 1) if quick else (5_000_000, 3)), Path(shared))


def _contests(n_rows: int, rounds: int, shared: Path) -> Iterator[Contest]:
    prepared = partial(prepare, n_rows, shared)
    contest = partial(Contest, prepare=partial(prepared, False), tidy=restore, threads=2, rounds=rounds)
    yield contest(
        f"1,000 late labels in {n_rows:,} rows",
        prepare=partial(prepared, True),
        sides={"update": our_labels} | {by: partial(lance_labels, name) for by, name in LANCE.items()},
    )
    yield contest(
        f"changes beside a build of {n_rows:,} rows",
        sides={
            "build": build,
            "update, 1,000 cells of a feature": correct,
            "delete, 1 % of the rows": delete,
        },
        rounds=min(rounds, 2),
    )
    yield contest(
        f"one id among {n_rows:,}",
        sides={
            "get": get,
            "the store's id column as a frame": stored_ids,
            "pandas.read_parquet": parquet_ids,
        },
        tidy=id,
        rounds=3 * rounds,
    )
    yield contest(
        f"100 more rows, with the check of their ids, for {n_rows:,}",
        sides={"append": partial(append, "store"), "to a store of 20,000": partial(append, "small")},
        rounds=3 * rounds,
    )

"""The `mixed` layer: a whole build beside that of `pairs`, and text beside scikit-learn's CountVectorizer."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import bitstore
from pipelines.benchmark.building import THREADS, clear
from pipelines.benchmark.contest import Contest, Job


def write_table(n_rows: int, folder: Path) -> None:
    """Ten numbers and five categories of 3 to 3,000 levels."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(n_rows, 10)).round(3)).add_prefix("x")
    for size in (3, 10, 50, 300, 3000):
        table[f"of {size}"] = np.array([f"v{level}" for level in range(size)])[rng.zipf(1.3, n_rows) % size]
    table.to_parquet(folder / "table.parquet")


def write_reviews(n_rows: int, folder: Path) -> None:
    """Texts of 5 to 35 words, from a vocabulary of 30,000 whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = pa.array(["".join(rng.choice(letters, size)) for size in np.sort(rng.integers(2, 11, 30_000))])
    offsets = np.append(0, np.cumsum(rng.integers(5, 36, n_rows)))
    ranks = (len(words) ** rng.random(offsets[-1])).astype(int) - 1
    reviews = pc.binary_join(pa.ListArray.from_arrays(offsets, words.take(ranks)), " ")
    pq.write_table(pa.table({"review": reviews}), folder / "table.parquet", row_group_size=100_000)


def build(kind: str, folder: Path) -> Job:
    return lambda: bitstore.build(folder / "table.parquet", folder / "out", kind=kind, memory="1GB").n_rows


def count_vectorizer(folder: Path) -> Job:
    """From the same file to a matrix in memory, with as many words."""
    from sklearn.feature_extraction.text import CountVectorizer

    vectorizer = CountVectorizer(binary=True, max_features=2048)
    return lambda: vectorizer.fit_transform(pd.read_parquet(folder / "table.parquet")["review"]).shape[0]


def contests(quick: bool) -> Iterator[Contest]:
    n_rows = 2000 if quick else 1_000_000
    contest = partial(Contest, work=(n_rows / 1e6, "million rows"), tidy=clear, rounds=2)
    yield contest(
        f"`mixed` build, {n_rows:,} rows of numbers and categories",
        partial(write_table, n_rows),
        {"bitstore": partial(build, "mixed"), "8,192 `pairs` nodes": partial(build, "pairs")},
        threads=THREADS,
    )
    yield contest(
        f"`mixed` build, {n_rows:,} reviews",
        partial(write_reviews, n_rows),
        {"bitstore": partial(build, "mixed"), "CountVectorizer": count_vectorizer},
    )

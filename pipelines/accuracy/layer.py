"""The `mixed` layer beside `pairs`: Hamming distances, the size of stores, and remarks on changed input.

python -m pipelines.accuracy.layer [distances] [sizes] [drift] [generated]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import rand_score, root_mean_squared_error

import bitstore
from bitstore.layer import DriftCheck
from bitstore.tables import open_table
from pipelines.measure import SHARED_DATA, print_table
from pipelines.paper.datasets import DataSet, folder_sets, folds

KINDS = ("mixed", "pairs")


def distance_scores(data: DataSet, kind: str, seed: int) -> list[float]:
    """5-NN error in five folds, propagation's error from a tenth of the labels, and the Rand index."""
    X, y = bitstore.RandomLayer(kind=kind, random_state=seed).fit_transform(data.frame), data.y
    wrong = sum(
        (bitstore.KNeighborsClassifier(5).fit(X[train], y[train]).predict(X[test]) != y[test]).sum()
        for train, test in folds(y)
    )
    spread = [
        (
            bitstore.LabelPropagation()
            .fit(X, np.where(np.isin(np.arange(len(y)), known), y, -1))
            .transduction_
            != y
        )[others].mean()
        for others, known in list(folds(y, 10))[:3]
    ]
    clusters = bitstore.KMeans(y.max() + 1, random_state=seed).fit_predict(X)
    return [100 * wrong / len(y), 100 * float(np.mean(spread)), rand_score(y, clusters)]


def distances(folder: Path) -> None:
    sets = folder_sets(folder / "cohort", 1000)
    scores = {
        kind: np.mean([distance_scores(data, kind, seed) for data in sets for seed in range(3)], axis=0)
        for kind in KINDS
    }
    print_table(
        ["layer", "5-NN error, %", "label propagation's error, %", "k-means' Rand index"],
        (
            [f"`{kind}`", f"{knn:.2f}", f"{spread:.2f}", f"{rand:.4f}"]
            for kind, (knn, spread, rand) in scores.items()
        ),
    )


def sizes(folder: Path) -> None:
    """A `pairs` store is measured without its columns, as release 0.1 wrote it."""
    totals = dict.fromkeys(KINDS, 0)
    for path in sorted((folder / "business").glob("*.parquet")):
        for kind in KINDS:
            with tempfile.TemporaryDirectory() as scratch:
                bitstore.build(path, Path(scratch) / "store", "target", kind=kind)
                files = (file for file in Path(scratch).rglob("*") if file.is_file())
                totals[kind] += sum(
                    f.stat().st_size for f in files if kind == "mixed" or f.suffix != ".parquet"
                )
    print_table(["layer", "MB"], ([f"`{kind}`", f"{size / 1e6:,.0f}"] for kind, size in totals.items()))


def _remarks(layer: bitstore.Layer, rows: pd.DataFrame) -> list[str]:
    check = DriftCheck(layer)
    for block in open_table(rows, like=layer.schema, quiet=True).blocks(2**14):
        check.add(block)
    return check.remarks()


def _planted(layer: bitstore.Layer, rows: pd.DataFrame) -> Iterator[tuple[str, str, Any]]:
    """Changes to each of the first 20 columns that vary in the rows."""
    for column in [column for column in layer.schema.columns if rows[column.name].nunique() > 1][:20]:
        yield "empty", column.name, None
        if column.kind == "number" and pd.api.types.is_numeric_dtype(cells := rows[column.name]):
            yield "1,000 times larger", column.name, cells.astype(float) * 1000
            yield "1,000 times smaller", column.name, cells.astype(float) / 1000


def drift(folder: Path) -> None:
    found = []
    for path in sorted((folder / "business").glob("*.parquet")):
        table = pd.read_parquet(path).head(80_000).drop(columns="target")
        tested = np.arange(len(table)) % 4 == 0
        layer, rows = bitstore.RandomLayer(64).fit(table[~tested]).layer_, table[tested]
        found.append(("none", path.stem, bool(_remarks(layer, rows))))
        for change, name, cells in _planted(layer, rows := rows.head(1000)):
            named = any(repr(name) in remark for remark in _remarks(layer, rows.assign(**{name: cells})))
            found.append((change, f"{path.stem}: {name}", named))
    results = pd.DataFrame(found, columns=["change", "case", "named"])
    print_table(
        ["change", "cases", "with a remark", "wrong"],
        (
            [change, len(own), own["named"].sum(), ", ".join(own["case"][own["named"] == (change == "none")])]
            for change, own in results.groupby("change", sort=False)
        ),
    )


def _next_year(rng: np.random.Generator) -> tuple[str, float]:
    days = pd.DataFrame({"date": pd.date_range("2015-01-01", "2019-12-31")})
    dates, past = days["date"].dt, days["date"] < "2019-01-01"
    riders = (
        20 - 13 * (dates.day_of_week > 4) - 2 * np.cos(dates.day_of_year / 58) + rng.normal(0, 1, len(days))
    )
    predicted = bitstore.KernelRegressor().fit(days[past], riders[past]).predict(days[~past])
    error = root_mean_squared_error(riders[~past], predicted) / riders[~past].std()
    return "next year's riders from the date: RMSE as a share of the mean's", error


def _few_that_matter(rng: np.random.Generator) -> tuple[str, float]:
    X = rng.normal(size=(5000, 5000)).astype(np.float32)
    y = X[:, ::1000].sum(axis=1) > 0
    error = 1 - bitstore.KernelClassifier().fit(X[:4000], y[:4000]).score(X[4000:], y[4000:])
    return "5,000 columns, of which 5 matter: error", error


def _embeddings(rng: np.random.Generator) -> tuple[str, float]:
    """Vectors whose variance falls off with the direction's rank, as that of embeddings does."""
    vectors = (
        rng.normal(size=(5200, 384))
        / np.arange(1, 385) ** 0.75
        @ np.linalg.qr(rng.normal(size=(384, 384)))[0]
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    X = bitstore.RandomLayer().fit_transform(pd.DataFrame({"embedding": list(vectors)}))
    found = bitstore.NearestNeighbors(10).fit(X[200:]).kneighbors(X[:200])[1]
    exact = np.argsort(-vectors[:200] @ vectors[200:].T)[:, :10]
    return "384-dimensional vectors: recall@10 against cosine", (
        found[:, :, None] == exact[:, None]
    ).sum() / exact.size


def generated(_: Path) -> None:
    results = (job(np.random.default_rng(0)) for job in (_next_year, _embeddings, _few_that_matter))
    print_table(["generated table", "result"], ([name, f"{value:.3f}"] for name, value in results))


def main() -> None:
    parts = {part.__name__: part for part in (distances, sizes, drift, generated)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--data", type=Path, default=SHARED_DATA, metavar="FOLDER")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    for name in given.parts or parts:
        parts[name](given.data)
        print()


if __name__ == "__main__":
    main()

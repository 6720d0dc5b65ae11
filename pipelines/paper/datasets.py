"""Tables from a folder, and the two ways in which the experiments split them."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from bitstore import TableError

_read_text = partial(pd.read_csv, keep_default_na=False, na_values=["", "?"], low_memory=False)
READERS = {".csv": _read_text, ".tsv": partial(_read_text, sep="\t"), ".parquet": pd.read_parquet}
BUNDLED = ("iris", "wine", "breast_cancer", "digits")
FEWEST_ROWS = 20

TrainTest = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class DataSet:
    """Shuffled rows, with numbers as floats and all else as text, and their classes as codes."""

    name: str
    frame: pd.DataFrame
    y: np.ndarray

    @classmethod
    def of(cls, name: str, table: pd.DataFrame, most_rows: int, seed: int) -> "DataSet":
        """The classes are in the column `target`, or else in the last."""
        target = "target" if "target" in table else table.columns[-1]
        table = table.dropna(subset=target)
        table = table.sample(min(len(table), most_rows), random_state=seed).reset_index(drop=True)
        y, classes = pd.factorize(table.pop(target), sort=True)
        if len(y) < FEWEST_ROWS or table.empty or not 2 <= len(classes) <= len(y) / 2:
            raise TableError(
                f"{name} has {len(y):,} labelled rows, {table.shape[1]:,} other columns and {len(classes):,} "
                f"values in {target!r}. The experiments need {FEWEST_ROWS} rows, a column and classes: name "
                "their column `target`, or move the file out of the folder."
            )
        numbers = table.select_dtypes("number").columns
        table = table.astype({column: float if column in numbers else "string" for column in table})
        return cls(name, table.set_axis([f"x{index}" for index in range(table.shape[1])], axis=1), y)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.frame.to_csv().encode() + self.y.astype("<i8").tobytes()).hexdigest()

    def as_in_the_paper(self) -> "DataSet":
        """The rows that miss no value, and the largest class against the rest.

        Where that would lose over half of the rows, the emptiest columns go first.
        """
        missing = self.frame.isna()
        while missing.any(axis=1).mean() > 0.5 and missing.shape[1] > 1:
            missing = missing.drop(columns=missing.sum().idxmax())
        whole = ~missing.any(axis=1).to_numpy()
        y = self.y[whole]
        frame = self.frame.loc[whole, missing.columns].reset_index(drop=True)
        return DataSet(self.name, frame, (y == np.bincount(y).argmax()).astype(int))


def folder_sets(folder: Path, most_rows: int, seed: int = 0) -> list[DataSet]:
    """Every CSV, TSV and Parquet table of a folder, compressed or not. INDEX.tsv is a list of credits."""
    found: dict[str, DataSet] = {}
    for path in sorted(folder.glob("*")):
        suffix = next((suffix for suffix in path.suffixes[-2:] if suffix in READERS), None)
        if suffix is None or path.name == "INDEX.tsv":
            continue
        name = path.name.rpartition(suffix)[0]
        if name in found:
            raise TableError(f"{folder} has two tables named {name}. Rename or remove one.")
        try:
            table = READERS[suffix](path)
        except (OSError, ValueError) as error:
            raise TableError(
                f"Cannot read {path}: {error}. Mend it, or move it out of the folder."
            ) from error
        found[name] = DataSet.of(name, table, most_rows, seed)
    if not found:
        raise TableError(
            f"There are no CSV, TSV or Parquet tables in {folder}. Give --data FOLDER or --fetch."
        )
    return list(found.values())


def bundled_sets(most_rows: int, seed: int) -> list[DataSet]:
    """The UCI sets that come with scikit-learn."""
    tables = {name: getattr(datasets, f"load_{name}")(as_frame=True).frame for name in BUNDLED}
    return [DataSet.of(name, table, most_rows, seed) for name, table in tables.items()]


def folds(y: np.ndarray, n_folds: int = 5) -> Iterator[TrainTest]:
    """Stratified training and test rows, for rows that are already shuffled."""
    fold_of = np.argsort(np.argsort(y, kind="stable")) % n_folds
    return ((np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(n_folds))


def holdout_splits(y: np.ndarray, tested_rows: int) -> list[TrainTest]:
    """The fewest 90/10 splits, each with test rows of its own, that test about `tested_rows` rows."""
    return list(folds(y, 10))[: math.ceil(10 * tested_rows / len(y))]

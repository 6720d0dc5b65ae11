"""What a learner sees of a split: its columns, or its nodes. Everything is fitted on the training part."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bitstore
from bitstore import BitMatrix


class LayerKind(NamedTuple):
    kind: str
    scale: bool = True


PAIRS, DENSE, UNSCALED = LayerKind("pairs"), LayerKind("dense"), LayerKind("dense", scale=False)


@dataclass
class Split:
    """A training and a test part. Each kind of layer gets one store in `folder`, of `widths[kind]` nodes."""

    train: pd.DataFrame
    test: pd.DataFrame
    y_train: np.ndarray
    y_test: np.ndarray
    folder: Path
    widths: dict[LayerKind, int]
    memory: str
    seed: int
    _built: dict[LayerKind, tuple[BitMatrix, BitMatrix]] = field(default_factory=dict)

    def bits(self, layer: LayerKind) -> tuple[BitMatrix, BitMatrix]:
        if layer not in self._built:
            common = {"nodes": self.widths[layer], "memory": self.memory, "overwrite": True}
            path = self.folder / f"{layer.kind}-{layer.scale}"
            train = bitstore.build(self.train, f"{path}.zarr", seed=self.seed, **layer._asdict(), **common)
            test = bitstore.build(self.test, f"{path}-test.zarr", like=train.layer, **common)
            self._built[layer] = train.bits, test.bits
        return self._built[layer]


@dataclass(frozen=True)
class Table:
    """The table as it is."""

    def of(self, split: Split) -> tuple[Any, Any]:
        return split.train, split.test


@dataclass(frozen=True)
class Columns:
    """Numbers and one-hot categories. `standardised` also fills missing numbers, and marks them."""

    standardised: bool

    def of(self, split: Split) -> tuple[Any, Any]:
        scaler = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
        encoder = make_column_transformer(
            (scaler if self.standardised else "passthrough", make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        )
        return encoder.fit_transform(with_text_filled(split.train)), encoder.transform(
            with_text_filled(split.test)
        )


@dataclass(frozen=True)
class Categories:
    """The table with pandas' categories, as XGBoost takes it. An unseen level is missing."""

    def of(self, split: Split) -> tuple[Any, Any]:
        train, test = split.train.copy(), split.test.copy()
        for column in text_columns(train):
            levels = pd.Index(sorted(train[column].dropna().unique()) or [""], dtype=object)
            for part in (train, test):
                part[column] = pd.Categorical.from_codes(levels.get_indexer(part[column]), levels)
        return train, test


@dataclass(frozen=True)
class Bits:
    """A store's first nodes."""

    layer: LayerKind
    nodes: int

    def of(self, split: Split) -> tuple[Any, Any]:
        train, test = split.bits(self.layer)
        return train[:, : self.nodes], test[:, : self.nodes]


@dataclass(frozen=True)
class Words(Bits):
    """The 64-bit words of a store's first nodes, each as one number from 0 to 1."""

    def of(self, split: Split) -> tuple[Any, Any]:
        train, test = (part.words().astype(np.float32) / np.float32(2**64) for part in super().of(split))
        return train, test


View = Table | Columns | Categories | Bits


def text_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude="number"))


def with_text_filled(frame: pd.DataFrame) -> pd.DataFrame:
    """A missing category as a level of its own."""
    return frame.fillna(dict.fromkeys(text_columns(frame), ""))

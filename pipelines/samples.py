"""Tables and stores of any size for the measurements to run on."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import bitstore
from pipelines.measure import SHARED_DATA

MAGIC = SHARED_DATA / "cohort" / "magic.csv.gz"


def write_in_parts(path: Path, make: Callable[[int, int], pd.DataFrame], n_rows: int, part_rows: int) -> Path:
    """A CSV or Parquet file of `make(rows, seed)`. A part's seed is its first row, counted from 1."""
    kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with kind(path, pa.Schema.from_pandas(make(1, 0))) as writer:
        for start in range(0, n_rows, part_rows):
            writer.write(pa.Table.from_pandas(make(min(part_rows, n_rows - start), start + 1)))
    return path


def magic(n_rows: int) -> pd.DataFrame:
    """Rows of the MAGIC data set; past its 19,020, they repeat with noise."""
    frame = pd.read_csv(MAGIC)
    if n_rows <= len(frame):
        return frame if n_rows == len(frame) else frame.sample(n_rows, random_state=0)
    rng, frame = np.random.default_rng(0), frame.sample(n_rows, replace=True, random_state=0)
    for name in frame.columns.drop("target"):
        frame[name] += rng.normal(0, 0.2 * frame[name].std(), n_rows)
    return frame.reset_index(drop=True)


def magic_store(folder: Path, n_rows: int, n_nodes: int) -> Path:
    """Built in the folder once."""
    path = folder / f"magic-{n_rows}-{n_nodes}.zarr"
    bitstore.build(magic(n_rows), path, target="target", nodes=n_nodes)
    return path

"""Download the catalogue's sets from OpenML."""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.datasets import fetch_openml

from bitstore import TableError

DATA = Path(__file__).parents[2] / "data"
CATALOGUE, CACHE = DATA / "catalogue.tsv", DATA / "openml"


def fetch(catalogue: Path = CATALOGUE, folder: Path = CACHE) -> Path:
    """Fill `folder` with a Parquet table for each set that is not there yet, and return it."""
    folder.mkdir(parents=True, exist_ok=True)
    for entry in pd.read_csv(catalogue, sep="\t").itertuples():
        path = folder / f"{entry.name}.parquet"
        if path.exists():
            continue
        print(f"Fetching {entry.name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            try:
                # The other parser fails under pandas 3 on categories that look like numbers.
                found = fetch_openml(
                    data_id=entry.openml_id, data_home=scratch, as_frame=True, parser="liac-arff"
                )
            except (OSError, ValueError) as error:
                raise TableError(
                    f"OpenML did not give {entry.name} (id {entry.openml_id}): {error}. Run again to go on "
                    "from there, or give a folder of your own with --data."
                ) from error
            draft = Path(scratch) / path.name
            found.data.assign(target=found.target).to_parquet(draft)
            draft.replace(path)
    return folder

"""Both main models in ONNX Runtime against bitstore's own predictions, on the business and event tables.

A model is trained on three quarters of the rows, exported, and given the other quarter. A number's
difference is a share of its size or of the median prediction, whichever is larger.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

import bitstore
from bitstore.runtime import listening
from bitstore.runtime.progress import Listener
from pipelines.accuracy import events
from pipelines.measure import SHARED_DATA, print_table

BATCH_ROWS = 256


def inputs_of(session: onnxruntime.InferenceSession, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """A frame's columns in the types that the graph takes."""
    meanings, inputs = json.loads(session.get_modelmeta().custom_metadata_map["inputs"]), {}
    for each in session.get_inputs():
        cells, meaning = rows[each.name], meanings[each.name]
        if meaning == "vector":
            values = np.array([[np.nan] * each.shape[1] if np.isscalar(v) else v for v in cells.fillna(0)])
        elif "items" in meaning:
            sets = [[] if np.isscalar(items) else [*items] for items in cells.fillna(0)]
            width = max(map(len, sets))
            values = np.array([items + [""] * (width - len(items)) for items in sets], object)
        elif each.type == "tensor(string)":
            values = np.array(["" if pd.isna(value) else str(value) for value in cells], object)
        elif "1970" in meaning:
            times = cells if cells.dtype.kind == "M" else cells.astype("string")
            values = (
                pd.to_datetime(times, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
            ).dt.total_seconds()
        elif meaning in ("seconds", "seconds since midnight"):
            values = pd.to_timedelta(cells.astype("string")).dt.total_seconds()
        else:
            values = cells.to_numpy(float, na_value=np.nan)
        inputs[each.name] = np.asarray(values).reshape(len(rows), -1)
    return inputs


def run(session: onnxruntime.InferenceSession, rows: pd.DataFrame) -> list[np.ndarray]:
    inputs = inputs_of(session, rows)
    batches = (
        session.run(None, {name: values[start : start + BATCH_ROWS] for name, values in inputs.items()})
        for start in range(0, len(rows), BATCH_ROWS)
    )
    return [*map(np.concatenate, zip(*batches, strict=True))]


def compare(model: Any, rows: pd.DataFrame, given: Any, path: Path) -> list[Any]:
    """`given` are the same rows for bitstore."""
    began = time.process_time()
    bitstore.export(model, path, overwrite=True)
    seconds, options = time.process_time() - began, onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    predicted, *shares = run(onnxruntime.InferenceSession(path, options), rows)
    expected = bitstore.predict(model, given, probabilities=bool(shares))
    if shares:
        differences = abs(shares[0] - expected.to_numpy()[:, -shares[0].shape[1] :].astype(float)).max(axis=1)
        n_changed = np.count_nonzero((predicted != expected["prediction"]) & ~np.isnan(differences))
    else:
        sizes = expected["prediction"].abs().to_numpy()
        differences = abs(predicted - expected["prediction"].to_numpy()) / sizes.clip(np.median(sizes))
        n_changed = ""
    figures = [f"{np.nanmax(differences):.1e}", n_changed, np.isnan(differences).sum()]
    return [f"{len(rows):,}", *figures, f"{path.stat().st_size / 1e6:.1f}", f"{seconds:.1f}"]


def measure(folder: Path, spec: Any, models: list[str], most_rows: int | None) -> Iterator[list[Any]]:
    table, has_history = pd.read_parquet(folder / f"{spec.name}.parquet"), folder.name == "events"
    with tempfile.TemporaryDirectory() as scratch, listening(Listener()):
        path = Path(scratch, "store")
        if has_history:
            training, test = events.split(table[:most_rows], spec.time)
            events.build(folder, spec, training, path, history=True)
        else:
            table = table.sample(min(len(table), most_rows or len(table)), random_state=0)
            training, test = table[len(table) // 4 :], table[: len(table) // 4].drop(columns="target")
            bitstore.build(training, path, "target", task=spec.task)
        fitted, given = {name: bitstore.train(path, model=events.MODELS[name]) for name in models}, test
        if has_history:
            given = bitstore.append(path, test).take(np.arange(len(test)) + len(training))
            test = given.table()
        for name, model in fitted.items():
            yield [f"{folder.name}/{spec.name}", name, *compare(model, test, given, Path(scratch, "m.onnx"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="all by default")
    parser.add_argument("--data", type=Path, default=SHARED_DATA)
    parser.add_argument("--sets", nargs="+", choices=["business", "events"], default=["business", "events"])
    parser.add_argument("--models", nargs="+", choices=events.MODELS, default=list(events.MODELS))
    parser.add_argument("--rows", type=int, help="take at most so many rows of each table")
    arguments = parser.parse_args()

    def lines() -> Iterator[list[Any]]:
        for folder in (arguments.data / name for name in arguments.sets):
            index = pd.read_csv(folder / "INDEX.tsv", sep="\t", dtype=str, keep_default_na=False)
            for spec in index.itertuples():
                if spec.name in (arguments.tables or [spec.name]):
                    yield from measure(folder, spec, arguments.models, arguments.rows)

    header = ["table", "model", "rows", "largest difference", "other classes", "no answer", "MB", "export, s"]
    print_table(header, lines())


if __name__ == "__main__":
    main()

"""`boost` in ONNX Runtime against LightGBM, without bitstore: the start of a process, and one row."""

import pickle
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from pipelines.benchmark.contest import Contest, Job, command
from pipelines.measure import SHARED_DATA

TABLES = ("bank_marketing", "card_default", "employee_salaries")
N_CALLS = 2000
ONNX_START = """
import pickle, onnxruntime
onnxruntime.InferenceSession("boost.onnx").run(None, pickle.load(open("rows", "rb"))[0])
"""
LIGHTGBM_START = """
import lightgbm, numpy
lightgbm.Booster(model_file="lightgbm.txt").predict(numpy.load("rows.npy")[:1])
"""
# LightGBM imports these if they are installed, and a server that wants a quick start has none of them.
ALONE = (
    "import sys; sys.modules.update(dict.fromkeys(['pandas', 'sklearn', 'pyarrow', 'matplotlib', 'dask']))"
)


def write_models(name: str, n_rows: int | None, folder: Path) -> None:
    import lightgbm
    import onnxruntime
    import pandas as pd

    import bitstore
    from pipelines.accuracy import boosters
    from pipelines.accuracy.shipping import inputs_of

    rows = pd.read_parquet(SHARED_DATA / "business" / f"{name}.parquet")[:n_rows]
    y = rows.pop("target")
    task = "classification" if y.nunique() == 2 else "regression"
    bitstore.export(bitstore.make_model("boost", task).fit(rows, y), folder / "boost.onnx")
    inputs = inputs_of(onnxruntime.InferenceSession(folder / "boost.onnx"), rows[:100])
    singles = [{name: values[at : at + 1].copy() for name, values in inputs.items()} for at in range(100)]
    (folder / "rows").write_bytes(pickle.dumps(singles))

    X = boosters.prepared(rows)
    peer = lightgbm.LGBMClassifier if task == "classification" else lightgbm.LGBMRegressor
    peer(verbose=-1).fit(X, y).booster_.save_model(folder / "lightgbm.txt")
    codes = X[:100].apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    np.save(folder / "rows.npy", codes.to_numpy(float))


def in_onnx(folder: Path) -> Job:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "boost.onnx", options)
    rows = pickle.loads((folder / "rows").read_bytes())
    return lambda: len([session.run(None, rows[at % 100]) for at in range(N_CALLS)])


def in_lightgbm(folder: Path) -> Job:
    import lightgbm

    booster, rows = (
        lightgbm.Booster(model_file=folder / "lightgbm.txt"),
        np.load(folder / "rows.npy")[:, None],
    )
    return lambda: len([booster.predict(rows[at % 100], num_threads=1) for at in range(N_CALLS)])


def contests(quick: bool) -> Iterator[Contest]:
    for name in (TABLES[:1] if quick else TABLES) if SHARED_DATA.is_dir() else ():
        prepare, rounds = partial(write_models, name, 2000 if quick else None), 1 if quick else 5
        sides = {
            "ONNX Runtime": command("-c", ONNX_START),
            "LightGBM": command("-c", LIGHTGBM_START),
            "LightGBM with NumPy and SciPy alone": command("-c", ALONE + LIGHTGBM_START),
        }
        yield Contest(f"start and predict one row, {name}", prepare, sides, rounds=rounds)
        sides = {"ONNX Runtime": in_onnx, "LightGBM on an array": in_lightgbm}
        yield Contest(f"single rows, {name}", prepare, sides, work=(N_CALLS, "rows"), rounds=rounds)

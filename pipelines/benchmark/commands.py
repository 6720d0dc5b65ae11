"""Every command and its Python function, on a small and a large table, beside what users otherwise run.

A command is timed from the start of its process, as is the peer's script. A function is timed in a process
that has run it once before. The models differ, so the sides are only checked to write as many rows.
Run as a module, this prints the saved ratios as one table.
"""

import argparse
import io
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipelines.benchmark import report
from pipelines.benchmark.contest import Contest, Job, Later
from pipelines.measure import RESULTS, print_table

SMALL, LARGE = 2000, 200_000
# These peers compare all pairs of rows, or explain each row, so their tables are this much shorter.
QUADRATIC, PER_ROW = 10, 200
N_APPENDS = 10


class Task(NamedTuple):
    command: str
    function: str
    peer: str
    script: str
    large_share: int = 1


READ = """
import pandas as pd

def read(name):
    types = {"shop": "category", "channel": "category"}
    frame = pd.read_csv(name, index_col="order", parse_dates=["placed"], dtype=types)
    frame["placed"] = frame["placed"].astype("int64")
    return frame.drop(columns="returned"), frame["returned"]
"""
LOADED = """
import joblib
model, (X, y) = joblib.load("lightgbm.joblib"), read("new.csv")
"""
BINNED = """
import lightgbm
lightgbm.Dataset(X, y, params={"verbose": -1}).save_binary("out.bin")
"""
SCALED = """
from sklearn.preprocessing import scale
X, y = read("table.csv")
points = scale(pd.get_dummies(X).fillna(0).astype(float))
"""
SAVED = "X, y = read('table.csv')\nimport joblib\n"
LANCE = "import lance; table = lance.dataset('changed-table.lance')\n"
HISTORY = """
X, y = read("table.csv")
past = X.filter(like="x").assign(returned=y).iloc[X["placed"].argsort(kind="stable")]
by_shop, placed = past.groupby(X["shop"]), X["placed"][past.index].groupby(X["shop"])
count = by_shop.cumcount()
last, mean = by_shop.shift().add_prefix("last "), (by_shop.cumsum() - past).div(count, axis=0)
X = X.assign(count=count, since=placed.diff()).join([last, mean.add_prefix("mean ")])
"""
SCORES = "['accuracy', 'balanced_accuracy', 'roc_auc', 'neg_log_loss', 'f1', 'average_precision']"
FOLDED = "import lightgbm; from sklearn import metrics as m, model_selection as s\n" + (
    "model, (X, y) = lightgbm.LGBMClassifier(verbose=-1), read('table.csv')\n"
)
UNPACKED = """
import numpy as np, zarr
words = zarr.open_group("table.zarr", mode="r")["bits"][:]
bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
"""

TASKS = {
    "build": Task(
        "build table.csv --target returned --id order -o out.zarr",
        "build('table.csv', 'out.zarr', 'returned', id='order')",
        "pandas and LightGBM's Dataset",
        READ + "X, y = read('table.csv')" + BINNED,
    ),
    "build from stdin": Task(
        "build - --target returned --id order -o out.zarr",
        "build('-', 'out.zarr', 'returned', id='order')",
        "pandas and LightGBM's Dataset",
        READ + "import sys; X, y = read(sys.stdin.buffer)" + BINNED,
    ),
    "build --time": Task(
        "build table.csv --target returned --id order --time placed --entity shop -o out.zarr",
        "build('table.csv', 'out.zarr', 'returned', id='order', time='placed', entity='shop')",
        "pandas and LightGBM's Dataset",
        READ + HISTORY + BINNED,
    ),
    "info": Task(
        "info table.zarr",
        "open('table.zarr').info()",
        "Zarr",
        "import zarr; zarr.open_group('table.zarr', mode='r')['bits'].info_complete()",
    ),
    "show": Task(
        "show table.zarr -o out.csv",
        "show('table.zarr', 'out.csv')",
        "DuckDB, from Parquet",
        "import duckdb; duckdb.read_parquet('table.parquet').write_csv('out.csv')",
    ),
    "append": Task(
        "append changed-table.zarr new.csv",
        "append('changed-table.zarr', 'new.csv')",
        "pandas and LightGBM's Dataset, again",
        READ + "X, y = map(pd.concat, zip(read('table.csv'), read('new.csv')))" + BINNED,
    ),
    "add": Task(
        "add changed-table.zarr column.csv",
        "add('changed-table.zarr', 'column.csv')",
        "pandas and LightGBM's Dataset, again",
        READ + "X, y = read('table.csv'); X = X.join(pd.read_csv('column.csv', index_col='order'))" + BINNED,
    ),
    "add --on": Task(
        "add changed-table.zarr shops.csv --on shop",
        "add('changed-table.zarr', 'shops.csv', on='shop')",
        "pandas and LightGBM's Dataset, again",
        READ + "X, y = read('table.csv')\n"
        "shops = pd.read_csv('shops.csv', index_col='shop', dtype={'region': 'category'})\n"
        "X = X.join(shops, on='shop').astype({'shop': 'category'})" + BINNED,
    ),
    "update": Task(
        "update changed-table.zarr late.csv",
        "update('changed-table.zarr', 'late.csv')",
        "Lance",
        LANCE + "import pyarrow as pa, pyarrow.csv; late = pa.csv.read_csv('late.csv')\n"
        "late = late.cast(pa.schema(map(table.schema.field, late.column_names)))\n"
        "table.merge_insert('order').when_matched_update_all().execute(late)",
    ),
    "delete": Task(
        "delete changed-table.zarr --where 'x5 > 2.326'",
        "delete('changed-table.zarr', 'x5 > 2.326')",
        "Lance",
        LANCE + "table.delete('x5 > 2.326')",
    ),
    "drop": Task(
        "drop changed-table.zarr x5",
        "drop('changed-table.zarr', 'x5')",
        "Lance",
        LANCE + "table.drop_columns(['x5'])",
    ),
    "versions": Task(
        "versions aged.zarr",
        "versions('aged.zarr')",
        "Lance",
        "import lance; lance.dataset('aged.lance').versions()",
    ),
    "compact": Task(
        "compact changed-aged.zarr",
        "compact('changed-aged.zarr')",
        "Lance",
        "import lance; lance.dataset('changed-aged.lance').optimize.compact_files()",
    ),
    "widen": Task(
        "widen changed-table.zarr --nodes 8192",
        "widen('changed-table.zarr', nodes=8192)",
        "a new build",
        "import bitstore; bitstore.build('table.csv', 'out.zarr', 'returned', id='order', nodes=8192)",
    ),
    "verify": Task(
        "verify table.zarr",
        "verify('table.zarr')",
        "reading with Zarr and pyarrow",
        "import zarr, pyarrow.parquet as pq; zarr.open_group('table.zarr', mode='r')['bits'][:]; "
        "pq.read_table('table.zarr/table/0', ignore_prefixes=['zarr'])",
    ),
    "copy": Task(
        "copy table.zarr out.zip",
        "copy('table.zarr', 'out.zip')",
        "zipfile, tested",
        "import shutil, zipfile; zipfile.ZipFile(shutil.make_archive('out', 'zip', 'table.zarr')).testzip()",
    ),
    "copy --where": Task(
        "copy table.zarr out.zarr --where 'x5 > 0'",
        "copy('table.zarr', 'out.zarr', where='x5 > 0')",
        "pandas on Parquet, and LightGBM's Dataset",
        "import pandas as pd; X = pd.read_parquet('table.parquet', filters=[('x5', '>', 0)])\n"
        "X.to_parquet('out.parquet'); y = X.pop('returned')\n"
        "X = X.drop(columns='order').astype({'shop': 'category', 'channel': 'category', 'placed': 'int64'})"
        + BINNED,
    ),
    "train": Task(
        "train table.zarr -o out.model",
        "train('table.zarr', 'out.model')",
        "CatBoost",
        READ + SAVED + "from catboost import CatBoostClassifier as C\n"
        "model = C(cat_features=['shop', 'channel'], verbose=0, allow_writing_files=False)\n"
        "joblib.dump(model.fit(X, y), 'out.model')",
        QUADRATIC,
    ),
    "train boost": Task(
        "train table.zarr --model boost -o out.model",
        "train('table.zarr', 'out.model', model='boost')",
        "LightGBM",
        READ
        + SAVED
        + "import lightgbm; joblib.dump(lightgbm.LGBMClassifier(verbose=-1).fit(X, y), 'out.model')",
    ),
    "evaluate": Task(
        "evaluate table.zarr --model boost",
        "evaluate('table.zarr', 'boost')",
        "LightGBM",
        READ + FOLDED + f"s.cross_validate(model, X, y, scoring={SCORES})",
        QUADRATIC,
    ),
    "evaluate --try": Task(
        "evaluate table.zarr --model boost --try learning_rate=0.05,0.1",
        "evaluate('table.zarr', 'boost', try_={'learning_rate': [0.05, 0.1]})",
        "LightGBM",
        READ + FOLDED + "grid = {'learning_rate': [0.05, 0.1]}\n"
        f"s.GridSearchCV(model, grid, scoring={SCORES}, refit=False).fit(X, y)",
        QUADRATIC,
    ),
    "evaluate --by": Task(
        "evaluate table.zarr --model boost --by channel",
        "evaluate('table.zarr', 'boost', by='channel')",
        "LightGBM",
        READ + FOLDED + "X['p'] = s.cross_val_predict(model, X, y, method='predict_proba')[:, 1]\n"
        "for p in [X['p'], *dict(iter(X.groupby('channel')['p'])).values()]:\n"
        "    [f(y[p.index], p) for f in (m.roc_auc_score, m.log_loss, m.average_precision_score)]\n"
        "    [f(y[p.index], p > 0.5) for f in (m.accuracy_score, m.balanced_accuracy_score, m.f1_score)]",
        QUADRATIC,
    ),
    "predict": Task(
        "predict boost.model new.csv --probabilities -o out.csv",
        "predict('boost.model', 'new.csv', 'out.csv', probabilities=True)",
        "LightGBM",
        READ + LOADED + "shares = model.predict_proba(X)\n"
        "pd.DataFrame(shares, X.index).assign(prediction=shares.argmax(1)).to_csv('out.csv')",
    ),
    "reasons": Task(
        "predict boost.model new.csv --reasons 3 -o out.csv",
        "predict('boost.model', 'new.csv', 'out.csv', reasons=3)",
        "LightGBM's TreeSHAP",
        READ + LOADED + "pd.DataFrame(model.predict(X, pred_contrib=True), X.index).to_csv('out.csv')",
        PER_ROW,
    ),
    "score": Task(
        "score boost.model new.csv",
        "score('boost.model', 'new.csv')",
        "LightGBM and scikit-learn",
        READ + LOADED + "from sklearn import metrics as m; p = model.predict_proba(X)[:, 1]\n"
        "[f(y, p) for f in (m.roc_auc_score, m.log_loss, m.average_precision_score)]\n"
        "[f(y, p > 0.5) for f in (m.accuracy_score, m.balanced_accuracy_score, m.f1_score)]",
    ),
    "explain": Task(
        "explain boost.model new.csv",
        "explain('boost.model', 'new.csv')",
        "LightGBM and scikit-learn",
        READ + LOADED + "from sklearn.inspection import permutation_importance\n"
        "X = X.sample(min(2000, len(X)), random_state=0)\n"
        "permutation_importance(model, X, y[X.index], scoring='neg_log_loss')",
    ),
    "explain --effect": Task(
        "explain boost.model new.csv --effect x0",
        "explain('boost.model', 'new.csv', effect='x0')",
        "LightGBM and scikit-learn",
        READ + LOADED + "from sklearn.inspection import partial_dependence\n"
        "partial_dependence(model, X.sample(min(2000, len(X)), random_state=0), 'x0', grid_resolution=20)",
    ),
    "cluster": Task(
        "cluster table.zarr -k 5 -o out.csv",
        "cluster('table.zarr', 5, 'out.csv')",
        "scikit-learn",
        READ + SCALED + "from sklearn.cluster import KMeans; from sklearn.metrics import silhouette_score\n"
        "labels = pd.Series(KMeans(5, n_init=10).fit_predict(points), X.index); labels.to_csv('out.csv')\n"
        "silhouette_score(points, labels, sample_size=2000); pd.get_dummies(X).groupby(labels).mean()",
    ),
    "propagate": Task(
        "propagate table.zarr --labels few.csv -o out.csv",
        "propagate('table.zarr', 'out.csv', labels='few.csv')",
        "scikit-learn",
        READ + SCALED + "from sklearn.semi_supervised import LabelPropagation\n"
        "few = pd.read_csv('few.csv', index_col='order')['returned'].reindex(X.index, fill_value=-1)\n"
        "pd.Series(LabelPropagation('knn').fit(points, few).transduction_, X.index).to_csv('out.csv')",
        QUADRATIC,
    ),
    "neighbors": Task(
        "neighbors table.zarr new.csv -o out.csv",
        "neighbors('table.zarr', 'new.csv', 'out.csv')",
        "scikit-learn",
        READ + SCALED + "from sklearn.neighbors import NearestNeighbors\n"
        "new = scale(pd.get_dummies(read('new.csv')[0]).fillna(0).astype(float))\n"
        "far, near = NearestNeighbors().fit(points).kneighbors(new)\n"
        "pd.DataFrame({'distance': far.ravel(), 'returned': y.iloc[near.ravel()]}).to_csv('out.csv')",
        QUADRATIC,
    ),
    "export .npy": Task(
        "export table.zarr -o out.npy",
        "export('table.zarr', 'out.npy')",
        "Zarr and NumPy",
        UNPACKED + "np.save('out.npy', bits)",
        QUADRATIC,
    ),
    "export .parquet": Task(
        "export table.zarr -o out.parquet",
        "export('table.zarr', 'out.parquet')",
        "Zarr and pyarrow",
        UNPACKED + "import pyarrow as pa, pyarrow.parquet as pq\n"
        "table = pa.table({f'node_{at}': node for at, node in enumerate(bits.view(bool).T.copy())})\n"
        "pq.write_table(table, 'out.parquet', use_dictionary=False, write_statistics=False)",
        QUADRATIC,
    ),
    "export .libsvm": Task(
        "export table.zarr -o out.libsvm",
        "export('table.zarr', 'out.libsvm')",
        "Zarr and NumPy",
        UNPACKED + "entries = np.array([b' %d:1' % (at + 1) for at in range(bits.shape[1])])\n"
        "with open('out.libsvm', 'wb') as file:\n"
        "    for row in bits.view(bool):\n"
        "        file.write(b'0%b\\n' % entries[row].tobytes().replace(b'\\0', b''))",
        QUADRATIC,
    ),
    "export .onnx": Task(
        "export boost.model -o out.onnx",
        "export('boost.model', 'out.onnx')",
        "onnxmltools",
        "import joblib, onnxmltools; from onnxmltools.convert.common.data_types import FloatTensorType\n"
        "model = joblib.load('lightgbm.joblib')\n"
        "inputs = [('X', FloatTensorType([None, model.n_features_]))]\n"
        "onnxmltools.utils.save_model(onnxmltools.convert_lightgbm(model, initial_types=inputs), 'out.onnx')",
    ),
}


def orders(n_rows: int, seed: int) -> Any:
    """Twelve numbers, two categories and a date, and whether the order came back."""
    import pandas as pd

    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 12)).round(4)).add_prefix("x")
    shop, channel = random.permutation(n_rows) % 40, random.choice(["web", "app", "phone"], n_rows)
    risk = frame["x0"] + frame["x1"] * frame["x2"] + np.sin(shop) + (channel == "app") - 1.5
    return frame.assign(
        order=[f"o{seed}-{row}" for row in range(n_rows)],
        shop=[f"shop {number}" for number in shop],
        channel=channel,
        placed=pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(365 * 24, size=n_rows), "h"),
        returned=(risk + random.logistic(size=n_rows) > 0).astype(int),
    )


def prepare(cache: Path, n_rows: int, folder: Path) -> None:
    """The tables, the stores and the models of each size are made once, and linked into each contest."""
    if not (made := cache / str(n_rows)).exists():
        made.mkdir()
        with chdir(made):
            _write_inputs(n_rows)
    shutil.copytree(made, folder, dirs_exist_ok=True, copy_function=os.link)
    tidy(folder)


def _write_inputs(n_rows: int) -> None:
    import lance
    import pandas as pd

    import bitstore

    table = orders(n_rows, 0)
    table.to_csv("table.csv", index=False)
    table.to_parquet("table.parquet")
    orders(max(100, n_rows // 2), 1).to_csv("new.csv", index=False)
    table[["order"]].assign(extra=table["x3"] * table["x4"]).to_csv("column.csv", index=False)
    table[["order", "returned"]][::10].to_csv("few.csv", index=False)
    table[["order"]].assign(returned=1 - table["returned"])[::100].to_csv("late.csv", index=False)
    shops = {"shop": table["shop"].unique(), "area": np.arange(40) * 7.5, "region": list("NESW") * 10}
    pd.DataFrame(shops).to_csv("shops.csv", index=False)
    bitstore.train(
        bitstore.build("table.csv", "table.zarr", "returned", id="order"), "boost.model", model="boost"
    )
    exec(TASKS["train boost"].script.replace("out.model", "lightgbm.joblib"), {})
    lance.write_dataset(table, "table.lance")
    for kind in ("zarr", "lance"):
        shutil.copytree(f"table.{kind}", f"aged.{kind}", copy_function=os.link)
    for day in range(N_APPENDS):
        bitstore.append("aged.zarr", more := orders(100, 2 + day))
        lance.write_dataset(more, "aged.lance", mode="append")


def tidy(folder: Path) -> None:
    """A job that changes a store gets a fresh copy. No format changes a file in place, so links serve."""
    for path in (*folder.glob("out*"), *folder.glob("changed-*")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in (*folder.glob("*.zarr"), *folder.glob("*.lance")):
        shutil.copytree(path, folder / f"changed-{path.name}", copy_function=os.link)


def _rows_written(folder: Path) -> Later:
    return Later(lambda: (folder / "out.csv").exists() and (folder / "out.csv").read_bytes().count(b"\n"))


def in_new_process(arguments: list[str], folder: Path) -> Job:
    def job() -> Later:
        with (folder / "table.csv").open() as stdin:
            subprocess.run(
                [sys.executable, *arguments], cwd=folder, stdin=stdin, capture_output=True, check=True
            )
        return _rows_written(folder)

    return job


def in_this_process(code: str, folder: Path) -> Job:
    def job() -> Later:
        with chdir(folder), Path("table.csv").open() as sys.stdin, redirect_stderr(io.StringIO()):
            exec(code, {})
        return _rows_written(folder)

    return job


def _sizes(task: Task) -> tuple[int, int]:
    return SMALL if task.large_share < PER_ROW else SMALL // 10, max(SMALL, LARGE // task.large_share)


def _name(task: str, n_rows: int, way: str) -> str:
    return f"{task}, {n_rows:,} rows, {way}"


def contests(quick: bool) -> Iterator[Contest]:
    with tempfile.TemporaryDirectory() as cache:
        for name, task in [("score", TASKS["score"])] if quick else TASKS.items():
            if task.peer == "onnxmltools" and not find_spec(task.peer):
                continue
            function = {
                "bitstore": partial(in_this_process, f"import bitstore; bitstore.{task.function}"),
                task.peer: partial(in_this_process, task.script),
            }
            command = {
                "bitstore": partial(in_new_process, ["-m", "bitstore", *shlex.split(task.command)]),
                task.peer: partial(in_new_process, ["-c", task.script]),
            }
            for n_rows in [200] if quick else _sizes(task):
                for way, sides in (("function", function), ("command", command))[: 1 if quick else 2]:
                    # The contests before a large command have filled its caches, so it runs once.
                    rounds = (way == "function") + (n_rows == _sizes(task)[0])
                    yield Contest(
                        _name(name, n_rows, way),
                        partial(prepare, Path(cache), n_rows),
                        sides,
                        tidy=tidy,
                        threads=2,
                        rounds=rounds,
                        shares_processes=True,
                    )


def _ratios(name: str, task: Task) -> Iterator[str]:
    for n_rows, way in product(_sizes(task), ("function", "command")):
        result = report.Saved(RESULTS / "benchmark", False).read(_name(name, n_rows, way))
        ratio = result and float(f"{report.ratio(result, result['sides'][1]):.2g}")
        yield f"{ratio:g}×" if ratio else ""


if __name__ == "__main__":
    argparse.ArgumentParser(description="Print the saved ratios of the group as one table.").parse_args()
    print_table(
        ["job", "peer", "small: Python", "command", "large: Python", "command", "large rows"],
        (
            [f"`{name}`", task.peer, *_ratios(name, task), f"{_sizes(task)[1]:,}"]
            for name, task in TASKS.items()
        ),
    )

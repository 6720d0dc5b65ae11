"""Every command and its Python function, on a small and a large table, beside what users otherwise run.

A command is timed from the start of its process, as is the peer's script. A function is timed in a process
that has run it once before. The models differ, so the sides are only checked to write as many rows.
"""

import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipelines.benchmark import contest
from pipelines.benchmark.contest import Contest, Job, Later

SMALL, LARGE = 2000, 200_000
# These peers compare all pairs of rows, or explain each row, so their tables are this much shorter.
QUADRATIC, PER_ROW = 10, 200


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

TASKS = {
    "build": Task(
        "build table.csv --target returned --id order -o out.zarr",
        "build('table.csv', 'out.zarr', 'returned', id='order')",
        "pandas and LightGBM's Dataset",
        READ + "X, y = read('table.csv')" + BINNED,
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
        "pandas, from Parquet",
        "import pandas; pandas.read_parquet('table.parquet').to_csv('out.csv', index=False)",
    ),
    "append": Task(
        "append grown.zarr new.csv",
        "append('grown.zarr', 'new.csv')",
        "pandas and LightGBM's Dataset, again",
        READ + "X, y = map(pd.concat, zip(read('table.csv'), read('new.csv')))" + BINNED,
    ),
    "add": Task(
        "add grown.zarr column.csv",
        "add('grown.zarr', 'column.csv')",
        "pandas and LightGBM's Dataset, again",
        READ + "X, y = read('table.csv'); X = X.join(pd.read_csv('column.csv', index_col='order'))" + BINNED,
    ),
    "widen": Task(
        "widen grown.zarr --nodes 8192",
        "widen('grown.zarr', nodes=8192)",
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
        READ + "import lightgbm; from sklearn.model_selection import cross_validate\n"
        "cross_validate(lightgbm.LGBMClassifier(verbose=-1), *read('table.csv'), scoring=['accuracy', "
        "'balanced_accuracy', 'roc_auc', 'neg_log_loss', 'f1', 'average_precision'])",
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
    "export": Task(
        "export table.zarr -o out.npy",
        "export('table.zarr', 'out.npy')",
        "Zarr and NumPy",
        "import numpy as np, zarr; words = zarr.open_group('table.zarr', mode='r')['bits'][:]\n"
        "np.save('out.npy', np.unpackbits(words.view(np.uint8), axis=1, bitorder='little'))",
        QUADRATIC,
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
    """The tables, the store and the models of each size are made once, and copied for each contest."""
    import bitstore

    if not (made := cache / str(n_rows)).exists():
        made.mkdir()
        with chdir(made):
            table = orders(n_rows, 0)
            table.to_csv("table.csv", index=False)
            table.to_parquet("table.parquet")
            orders(max(100, n_rows // 2), 1).to_csv("new.csv", index=False)
            table[["order"]].assign(extra=table["x3"] * table["x4"]).to_csv("column.csv", index=False)
            table[["order", "returned"]][::10].to_csv("few.csv", index=False)
            bitstore.train(
                bitstore.build("table.csv", "table.zarr", "returned", id="order"),
                "boost.model",
                model="boost",
            )
            exec(TASKS["train boost"].script.replace("out.model", "lightgbm.joblib"), {})
    shutil.copytree(made, folder, dirs_exist_ok=True)
    tidy(folder)


def tidy(folder: Path) -> None:
    for path in (*folder.glob("out*"), *folder.glob("grown.zarr")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(folder / "table.zarr", folder / "grown.zarr")


def _rows_written(folder: Path) -> Later:
    return Later(lambda: (folder / "out.csv").exists() and (folder / "out.csv").read_bytes().count(b"\n"))


def in_new_process(arguments: list[str], folder: Path) -> Job:
    def job() -> Later:
        contest.command(*arguments)(folder)()
        return _rows_written(folder)

    return job


def in_this_process(code: str, folder: Path) -> Job:
    def job() -> Later:
        with chdir(folder):
            exec(code, {})
        return _rows_written(folder)

    return job


def contests(quick: bool) -> Iterator[Contest]:
    with tempfile.TemporaryDirectory() as cache:
        for name, task in [("score", TASKS["score"])] if quick else TASKS.items():
            small = SMALL if task.large_share < PER_ROW else SMALL // 10
            for n_rows in [200] if quick else (small, max(SMALL, LARGE // task.large_share)):
                function = {
                    "bitstore": partial(in_this_process, f"import bitstore; bitstore.{task.function}"),
                    task.peer: partial(in_this_process, task.script),
                }
                command = {
                    "bitstore": partial(in_new_process, ["-m", "bitstore", *shlex.split(task.command)]),
                    task.peer: partial(in_new_process, ["-c", task.script]),
                }
                for way, sides in (("function", function), ("command", command))[: 1 if quick else 2]:
                    ready = partial(prepare, Path(cache), n_rows)
                    yield Contest(
                        f"{name}, {n_rows:,} rows, {way}",
                        ready,
                        sides,
                        tidy=tidy,
                        threads=2,
                        rounds=1 if quick else 3,
                    )

"""Train from a web server that is slow or unreliable, beside training from a folder.

python -m pipelines.benchmark.sharing FOLDER [--megabytes 500] [--model NAME] [--repeats 1] [--no-warm-up]
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import pandas as pd

import bitstore
from pipelines.measure import print_table, run_bitstore
from pipelines.reliability.services import http_server

NODES = 8192
SERVERS = {"50 ms a request": (0.05, 0.0), "50 ms, and one request in ten fails": (0.05, 0.1)}


def generated(n_rows: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 20)).astype(np.float32)).add_prefix("x")
    return frame.assign(y=frame.x0 * frame.x1 + frame.x2 + random.normal(size=n_rows) > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--model", help="by default, that of `bitstore train`")
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--warm-up", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    name, model = f"{options.megabytes}MB.zarr", options.folder / "trained.model"
    table = generated(options.megabytes * 10**6 // (NODES // 8), 0)
    store = bitstore.build(table, options.folder / name, "y", kind="pairs", nodes=NODES)
    flags = ["-o", model, "--overwrite", "--memory", options.memory]
    flags += ["--model", options.model] if options.model else []
    new = generated(2_000, 1).drop(columns="y")

    def train(location: str) -> tuple[float, int, np.ndarray]:
        runs = [run_bitstore("train", location, *flags) for _ in range(options.repeats)]
        learner = bitstore.load(model)
        scores = getattr(learner, "predict_proba", None) or learner.decision_function
        return statistics.median(run.seconds for run in runs), runs[-1].peak_bytes, scores(new)

    print(f"{len(store):,} rows, {store.n_bytes() / 1e6:.0f} MB of files\n")
    if options.warm_up:
        train(store.location)
    seconds, peak, expected = train(store.location)
    rows = [("a folder", f"{seconds:.1f}", "1.00", peak // 10**6, "", "")]
    for label, (delay, failure_rate) in SERVERS.items():
        with http_server(options.folder, delay, failure_rate) as server:
            took, peak, scores = train(f"{server.url}/{name}")
        same = "identical" if np.array_equal(scores, expected) else "DIFFERENT"
        requests = len(server.requests) // options.repeats
        rows.append((label, f"{took:.1f}", f"{took / seconds:.2f}", peak // 10**6, requests, same))
    print_table(("from", "seconds", "ratio", "peak MB", "requests", "predictions"), rows)


if __name__ == "__main__":
    main()

"""Train from a web server that is slow or unreliable, beside training from a folder.

python -m pipelines.benchmark.sharing FOLDER [--megabytes 500] [--model NAME] [--repeats 1] [--pause 4]
"""

import argparse
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

import bitstore
from pipelines.measure import Run, print_table, run_bitstore
from pipelines.reliability.services import http_server

NODES = 8192
FOLDER = "a folder"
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
    # On a virtual machine, memory that the last run has just freed is far quicker to use than other memory.
    parser.add_argument("--pause", type=float, default=4, help="seconds before each run")
    parser.add_argument("--warm-up", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    name, model = f"{options.megabytes}MB.zarr", options.folder / "trained.model"
    table = generated(options.megabytes * 10**6 // (NODES // 8), 0)
    store = bitstore.build(table, options.folder / name, "y", kind="pairs", nodes=NODES)
    flags = ["-o", model, "--overwrite", "--memory", options.memory]
    flags += ["--model", options.model] if options.model else []
    new = generated(2_000, 1).drop(columns="y")

    def train(location: str) -> tuple[Run, np.ndarray]:
        time.sleep(options.pause)
        run = run_bitstore("train", location, *flags)
        learner = bitstore.load(model)
        return run, (getattr(learner, "predict_proba", None) or learner.decision_function)(new)

    print(f"{len(store):,} rows, {store.n_bytes() / 1e6:.0f} MB of files\n")
    if options.warm_up:
        train(store.location)
    with ExitStack() as stack:
        servers = {
            label: stack.enter_context(http_server(options.folder, *SERVERS[label])) for label in SERVERS
        }
        places = {FOLDER: store.location} | {label: f"{servers[label].url}/{name}" for label in servers}
        # The places take turns, so that a change in the machine's state affects all of them alike.
        rounds = [{label: train(places[label]) for label in places} for _ in range(options.repeats)]
    seconds = {label: statistics.median(each[label][0].seconds for each in rounds) for label in places}
    rows = []
    for label, took in seconds.items():
        peak = max(each[label][0].peak_bytes for each in rounds) // 10**6
        requests = len(servers[label].requests) // options.repeats if label in servers else 0
        same = all(np.array_equal(each[label][1], rounds[0][FOLDER][1]) for each in rounds)
        ratio = took / seconds[FOLDER]
        rows.append(
            (label, f"{took:.1f}", f"{ratio:.2f}", peak, requests, "identical" if same else "DIFFERENT")
        )
    print_table(("from", "seconds", "ratio", "peak MB", "requests", "predictions"), rows)


if __name__ == "__main__":
    main()

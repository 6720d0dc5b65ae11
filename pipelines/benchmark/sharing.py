"""Training from a web server that is slow or unreliable, beside training from a folder."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bitstore
from pipelines.benchmark.contest import Contest, Job, Later, command
from pipelines.reliability.services import http_server

NODES = 8192
SERVERS = {"HTTP, 50 ms a request": (0.05, 0.0), "the same, and one request in ten fails": (0.05, 0.1)}
# On a virtual machine, memory that the last run has just freed is far quicker to use than other memory.
PAUSE = 4


def generated(n_rows: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 20)).astype(np.float32)).add_prefix("x")
    return frame.assign(y=frame.x0 * frame.x1 + frame.x2 + random.normal(size=n_rows) > 0)


def publish(store: Path, megabytes: int, _: Path) -> None:
    bitstore.build(generated(megabytes * 10**6 // (NODES // 8), 0), store, "y", kind="pairs", nodes=NODES)


def train(location: str, model: str, folder: Path) -> Job:
    flags = "-o", "out.model", "--overwrite", "--memory", "1GB", "--model", model

    def job() -> Later:
        command("-m", "bitstore", "train", location, *flags)(folder)()
        return Later(lambda: bitstore.load(folder / "out.model").predict_proba(generated(2000, 1)))

    return job


def contests(quick: bool) -> Iterator[Contest]:
    megabytes = 1 if quick else 500
    with ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table.zarr")
        places = {"a folder": str(store)} | {
            label: f"{stack.enter_context(http_server(store.parent, *server)).url}/{store.name}"
            for label, server in SERVERS.items()
        }
        for model in ("boost",) if quick else ("kernel", "boost"):
            yield Contest(
                f"`{model}` on {megabytes} MB",
                partial(publish, store, megabytes),
                {label: partial(train, location, model) for label, location in places.items()},
                tidy=lambda _: time.sleep(0 if quick else PAUSE),
                threads=2,
                rounds=1 if quick else 3,
            )

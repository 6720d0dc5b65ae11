"""No message repeats the credentials of a URL that is given as an output."""

import socket
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bitstore
from tests.cli.runner import run

URLS = [
    "https://me:hunter2@{host}/out{suffix}",
    "https://{host}/out{suffix}?token=hunter2",
    "https://{host}/out?token=hunter2&name=out{suffix}",
    "https://{host}/out?token=hunter2&name=out.xlsx",
    "s3://key:hunter2/hunter2@bucket/out{suffix}",
    "ftp://me:a hunter2@{host}/out{suffix}",
]
FUNCTIONS = {
    "build": (".zarr", lambda url, table, **_: bitstore.build(table, url)),
    "copy": (".zip", lambda url, store, **_: bitstore.copy(store, url)),
    "export": (".npy", lambda url, store, **_: bitstore.export(store, url)),
    "train": (".model", lambda url, store, **_: bitstore.train(store, url)),
    "save": (".model", lambda url, model, **_: bitstore.save(bitstore.load(model), url)),
    "predict": (".csv", lambda url, model, table, **_: bitstore.predict(model, table, url)),
    "score": (".png", lambda url, model, table, **_: bitstore.score(model, table, plot=url)),
    "explain": (".png", lambda url, model, table, **_: bitstore.explain(model, table, plot=url)),
    "evaluate": (".csv", lambda url, store, **_: bitstore.evaluate(store, output=url)),
    "evaluate plot": (".png", lambda url, store, **_: bitstore.evaluate(store, output=url, plot=url)),
    "cluster": (".csv", lambda url, store, **_: bitstore.cluster(store, output=url, k=2)),
    "cluster save": (".model", lambda url, store, **_: bitstore.cluster(store, k=2, save=url)),
    "propagate": (".csv", lambda url, store, **_: bitstore.propagate(store, output=url)),
    "neighbors": (".csv", lambda url, store, **_: bitstore.neighbors(store, output=url)),
    "checkpoint": (
        ".checkpoint",
        lambda url, store, **_: bitstore.train(store, model="boost", parameters={"checkpoint": str(url)}),
    ),
}
COMMANDS = ["build {table} -o", "copy {store}", "export {store} -o", "train {store} -o", "info {store} x"]


@pytest.fixture
def host():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # ours, and not listening
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0).normal(size=60)
    pd.DataFrame({"x": x, "y": np.where(np.sin(9 * x) > 0, "a", "b")}).to_csv(
        folder / "table.csv", index=False
    )
    store = bitstore.build(folder / "table.csv", folder / "store", "y", nodes=64)
    bitstore.train(store, folder / "model", model="ridge")
    return {"table": folder / "table.csv", "store": folder / "store", "model": folder / "model"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name, inputs, host):
    suffix, function = FUNCTIONS[name]
    for url in (kind(form.format(host=host, suffix=suffix)) for form in URLS for kind in (str, Path)):
        with pytest.raises(bitstore.BitstoreError, match=r"URL|read-only|S3 address") as refusal:
            function(url, **inputs)
        assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize("line", COMMANDS)
def test_commands(line, inputs, host):
    arguments = [word.format(**inputs) for word in line.split()]
    for form in URLS[:-1] if "info" in line else URLS:
        result = run("", *arguments, form.format(host=host, suffix=".npy"), code=None)
        assert result.code and "hunter2" not in result.out + result.err

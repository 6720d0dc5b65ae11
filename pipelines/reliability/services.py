"""An S3 server and a Dask cluster on 127.0.0.1, for checks that need the real parts."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import s3fs
from distributed import Client, LocalCluster
from moto.server import ThreadedMotoServer

SECRET = "dummy-secret-key"


@contextmanager
def s3_server() -> Iterator[str]:
    """The address of an empty bucket. Processes started inside this block reach it too."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }
    others = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
    try:
        with mock.patch.dict(os.environ, others | settings, clear=True):
            s3fs.S3FileSystem.clear_instance_cache()
            s3fs.S3FileSystem().mkdirs("stores", exist_ok=True)
            yield "s3://stores"
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
        server.stop()


@contextmanager
def cluster(n_workers: int = 2) -> Iterator[Any]:
    """The address of a scheduler with worker processes of one thread each."""
    with LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    ) as local:
        yield local.scheduler_address


def kill_a_worker(client: Client) -> None:
    """End one of the cluster's worker processes with no warning. Its nanny starts another."""
    os.kill(min(client.run(os.getpid).values()), 9)

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from distributed import Client

import bitstore
from bitstore.runtime import Plan, map_tasks
from bitstore.runtime.residents import residents
from pipelines.reliability.services import cluster


@pytest.fixture(scope="module")
def client():
    with cluster(0) as address, Client(address) as client:
        yield client


@contextmanager
def worker(client, port=0, folder=None):
    """A worker process, which imports bitstore from `folder` if that is given."""
    program = f"""
import asyncio, distributed
async def main():
    options = dict(host="127.0.0.1", port={port}, nthreads=1, dashboard_address="127.0.0.1:0")
    async with distributed.Worker({client.scheduler.address!r}, **options) as worker:
        print(flush=True)
        await worker.finished()
asyncio.run(main())
"""
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()
    while client.nthreads():
        client.sync(asyncio.sleep, 0.01)


def test_a_worker_that_restarts_on_its_old_port_gets_its_state_back(client):
    class Total:
        def __init__(self, index, count, plan):
            self.total = 0

        def add(self, number):
            self.total += number
            return self.total, os.getpid()

        def close(self):
            pass

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with ExitStack() as later, residents(Total, plan=Plan(10**9, 1), most=1) as totals:
        with worker(client, port):
            [(total, first)] = totals.call(Total.add, 5)
        later.enter_context(worker(client, port))
        [(total, second)] = totals.call(Total.add, 2)
        assert total == 7 and first != second
        with pytest.raises(TypeError):  # the method's own error is no loss
            totals.call(Total.add, "text")


def test_a_worker_with_another_version_is_refused_by_its_address(client, tmp_path):
    source = Path(bitstore.__file__).parent
    shutil.copytree(source, tmp_path / "bitstore", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "bitstore/runtime/parallel.py").write_text("")
    refusal = pytest.raises(bitstore.BitstoreError, match=r"tcp://127.0.0.1:\d+ .* same version of bitstore")
    with worker(client, folder=tmp_path), refusal:
        list(map_tasks(abs, [-1], workers=1))

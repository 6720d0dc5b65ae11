"""Build and train on threads and on a cluster, in each kind of location. The results must be identical."""

import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import bitstore
from pipelines.reliability.jobs import NODES, contents, generated
from pipelines.reliability.services import cluster, http_server, kill_a_worker, s3_server


def check_places(folder: Path, n_rows: int) -> Counter[str]:
    from distributed import Client  # slow to load, and the other checks do without it

    for part in range(8):
        generated(n_rows // 8, part).to_parquet(folder / f"part{part}.parquet")
    results = {}

    def run(name: str, location: Path | str) -> None:
        bitstore.build(folder / "part*.parquet", location, "y", nodes=NODES, id="name")
        learn(name, location)

    def learn(name: str, location: Path | str) -> None:
        store = bitstore.open(location)
        model = bitstore.BoostClassifier().fit(store.bits[::20], store.target[::20])
        results[name] = contents(location), model.predict(store.bits).tolist()

    with ExitStack() as stack:
        bucket = stack.enter_context(s3_server())
        run("threads, folder", folder / "threads")
        run("threads, S3", f"{bucket}/threads")
        learn("threads, zip", bitstore.copy(folder / "threads", folder / "copy.zip").location)
        web = stack.enter_context(http_server(folder, failure_rate=0.1)).url
        learn("threads, a failing web server", f"{web}/threads")
        client = stack.enter_context(Client(stack.enter_context(cluster())))
        run("cluster, folder", folder / "cluster")
        run("cluster, S3", f"{bucket}/cluster")
        learn("cluster, zip", folder / "copy.zip")
        learn("cluster, a failing web server", f"{web}/threads")

        def kill_while_encoding() -> None:
            while not (folder / "lossy" / "bits").exists():
                time.sleep(0.005)
            kill_a_worker(client)

        killer = threading.Thread(target=kill_while_encoding)
        killer.start()
        run("cluster that loses a worker", folder / "lossy")
        killer.join()
    reference = results["threads, folder"]
    return Counter(name if result == reference and result[0] else "WRONG" for name, result in results.items())

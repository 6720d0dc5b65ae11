"""Kill jobs, damage stores and vary where they run, and count what goes wrong.

python -m pipelines.reliability.durability [--kills 200] [--damages 1000] [--no-places]
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

import bitstore
from bitstore import StoreError
from pipelines.measure import print_table

NODES, WIDER = 9_000, 25_000


def generated(n_rows: int, seed: int, classes: str = "ab") -> pd.DataFrame:
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 4)).round(4)).add_prefix("x")
    frame["colour"] = random.choice(["red", "green", "blue"], n_rows)
    frame["name"] = [f"row-{seed}-{row}" for row in range(n_rows)]
    frame["y"] = np.array(list(classes))[(frame.x0 * frame.x1 > 0).astype(int)]
    return frame


def contents(location: Path | str) -> tuple[bytes, ...] | None:
    """All that a store gives out, or None if it refuses."""
    try:
        store = bitstore.open(location)
        columns = (str(store.target.tolist()), str(store.ids.tolist()), store.layer.identity)
        return store.bits.words().tobytes(), str((store.n_nodes, *columns)).encode()
    except StoreError:
        return None


def killed_after(job: Callable[[], object], seconds: float | None) -> tuple[float, bool]:
    """How long the job ran, and whether SIGKILL cut it short. A fork spends no time on imports."""
    process = multiprocessing.get_context("fork").Process(target=job)
    start = time.perf_counter()
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        raise RuntimeError("The job failed by itself.")
    return time.perf_counter() - start, process.exitcode != 0


def kills(folder: Path, count: int) -> Counter[str]:
    first, more, path = folder / "first.csv", folder / "more.csv", folder / "store"
    generated(5_000, 0).to_csv(first, index=False)
    generated(3_000, 1, "bc").to_csv(more, index=False)
    jobs = {
        "build": lambda: bitstore.build(first, path, "y", nodes=NODES, id="name"),
        "append": lambda: bitstore.append(path, more),
        "widen": lambda: bitstore.widen(path, [first, more], WIDER),
    }
    random, tally = np.random.default_rng(0), Counter[str]()

    def restore() -> None:
        shutil.rmtree(path, ignore_errors=True)
        if (folder / "before").exists():
            shutil.copytree(folder / "before", path)

    for number, (name, job) in enumerate(jobs.items()):
        before = contents(path)
        job()
        after = contents(path)
        restore()
        seconds, _ = killed_after(job, None)
        while tally[name] < (count + number) // len(jobs):
            restore()
            if not killed_after(job, random.uniform(0, 1.1 * seconds))[1]:
                continue
            tally[name] += 1
            seen = contents(path)
            tally[
                "opened as before" if seen == before else "opened as after" if seen == after else "WRONG"
            ] += 1
            try:
                job()
            except StoreError as error:
                # An append that had ended when it was killed must not add its rows twice.
                tally["WRONG" if seen != after or "already" not in str(error) else "had ended"] += 1
            tally["finished" if contents(path) == after and bitstore.verify(path).ok else "WRONG"] += 1
        shutil.rmtree(folder / "before", ignore_errors=True)
        shutil.copytree(path, folder / "before")
    return tally


def damages(folder: Path, count: int) -> Counter[str]:
    """Each damage is done to an intact store, which must refuse to be read and name the chunk in `verify`."""
    path, other = folder / "damaged", folder / "other"
    for seed, location in enumerate((path, other)):
        bitstore.build(generated(1_500, seed), location, "y", nodes=NODES, id="name", seed=seed)
    keys = sorted(str(file.relative_to(path)) for file in path.glob("**/c/**/*") if file.is_file())
    intact = {key: (path / key).read_bytes() for key in keys}
    random, tally = np.random.default_rng(1), Counter[str]()
    while tally["damages"] < count:
        part = random.choice(["bits", "target", "layer", "ids"], p=[0.4, 0.25, 0.25, 0.1])
        key = str(random.choice([key for key in keys if key.startswith(part)]))
        how = str(random.choice(["flipped", "cut short", "deleted", "swapped", "from another store"]))
        data, partner = bytearray(intact[key]), str(random.choice(keys))
        if how == "flipped":
            data[random.integers(len(data))] ^= 1 << random.integers(8)
        elif how == "cut short":
            del data[random.integers(len(data)) :]
        elif how != "deleted":
            data[:] = intact[partner] if how == "swapped" else (other / key).read_bytes()
        if how == "deleted":
            (path / key).unlink()
        elif data == intact[key]:
            continue
        else:
            (path / key).write_bytes(data)
        if how == "swapped":
            (path / partner).write_bytes(intact[key])
        expected = {key, partner} if how == "swapped" else {key}
        caught = contents(path) is None and set(bitstore.verify(path).damaged) == expected
        tally.update(["damages", how, f"in {part}", "reported" if caught else "WRONG"])
        for name in expected:
            (path / name).write_bytes(intact[name])
    if contents(path) is None:
        tally["WRONG"] += 1
    return tally


def places(folder: Path, n_rows: int = 40_000) -> Counter[str]:
    """Build and train on threads, a cluster and a cluster that loses a worker; in a folder, a zip and S3."""
    from distributed import Client

    from pipelines.reliability.services import cluster, kill_a_worker, s3_server

    for part in range(8):
        generated(n_rows // 8, part).to_parquet(folder / f"part{part}.parquet")
    results = {}

    def run(name: str, location: Path | str) -> None:
        bitstore.build(folder / "part*.parquet", location, "y", nodes=NODES, id="name")
        learn(name, location)

    def learn(name: str, location: Path | str) -> None:
        store = bitstore.open(location)
        model = bitstore.KernelClassifier().fit(store.bits[::20], store.target[::20])
        results[name] = contents(location), model.predict(store.bits).tolist()

    with ExitStack() as stack:
        bucket = stack.enter_context(s3_server())
        run("threads, folder", folder / "threads")
        run("threads, S3", f"{bucket}/threads")
        learn("threads, zip", bitstore.copy(folder / "threads", folder / "copy.zip").location)
        client = stack.enter_context(Client(stack.enter_context(cluster())))
        run("cluster, folder", folder / "cluster")
        run("cluster, S3", f"{bucket}/cluster")
        learn("cluster, zip", folder / "copy.zip")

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--damages", type=int, default=1000)
    parser.add_argument("--places", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        tallies = {"kills": kills(Path(name), options.kills), "damages": damages(Path(name), options.damages)}
        if options.places:
            tallies["same bits and predictions"] = places(Path(name))
    wrong = {check: tally.pop("WRONG", 0) for check, tally in tallies.items()}
    print_table(
        ("check", "wrong", "counts"),
        (
            (check, wrong[check], "; ".join(f"{name}: {count}" for name, count in sorted(tally.items())))
            for check, tally in tallies.items()
        ),
    )
    sys.exit(any(wrong.values()))


if __name__ == "__main__":
    main()

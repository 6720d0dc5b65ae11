"""Damage one file of a store at a time. Reading it must be refused, and `verify` must name the file."""

from collections import Counter
from pathlib import Path

import numpy as np

import bitstore
from pipelines.reliability.jobs import NODES, contents, generated


def check_damages(folder: Path, count: int) -> Counter[str]:
    path, other = folder / "damaged", folder / "other"
    for seed, location in enumerate((path, other)):
        bitstore.build(generated(1_500, seed), location, "y", nodes=NODES, id="name", seed=seed)
    keys = sorted(bitstore.open(path).snapshot.record.chunk_keys())
    intact = {key: (path / key).read_bytes() for key in keys}
    whole = contents(path)
    random, tally = np.random.default_rng(1), Counter[str]()
    while tally["damages"] < count:
        part = random.choice(["bits", "table", "target", "layer", "ids"], p=[0.3, 0.3, 0.15, 0.15, 0.1])
        key = str(random.choice([key for key in keys if key.startswith(part)]))
        how = str(random.choice(["flipped", "cut short", "deleted", "swapped", "from another store"]))
        data, partner = bytearray(intact[key]), str(random.choice(keys))
        if how == "flipped":
            data[random.integers(len(data))] ^= 1 << random.integers(8)
        elif how == "cut short":
            del data[random.integers(len(data)) :]
        elif how == "swapped":
            data[:] = intact[partner]
        elif how != "deleted":
            data[:] = (next((other / part).glob("?" * 16)) if part == "layer" else other / key).read_bytes()
        if how == "deleted":
            (path / key).unlink()
        elif data == intact[key]:
            continue
        else:
            (path / key).write_bytes(data)
        if how == "swapped":
            (path / partner).write_bytes(intact[key])
        expected = {key, partner} if how == "swapped" else {key}
        # The layer has a spare copy, so a store that has lost one of the two still reads rightly.
        spared = all("layer/" in name for name in expected) and contents(path) == whole
        caught = (spared or contents(path) is None) and set(bitstore.verify(path).damaged) == expected
        tally.update(["damages", how, f"in {part}", "reported" if caught else "WRONG"])
        for name in expected:
            (path / name).write_bytes(intact[name])
    if whole is None or contents(path) != whole:
        tally["WRONG"] += 1
    return tally

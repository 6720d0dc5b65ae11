"""Damage one file of a store at a time. Reading it must be refused, and `verify` must name the file."""

from collections import Counter
from pathlib import Path

import numpy as np

import bitstore
from pipelines.reliability.jobs import NODES, contents, generated


def damages(folder: Path, count: int) -> Counter[str]:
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

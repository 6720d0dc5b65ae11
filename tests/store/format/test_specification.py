"""A reader written from docs/format.md, with none of bitstore's code."""

import json
import math
from itertools import product

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, Zstd
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

import bitstore
from tests.store import kit


def read_store(root):
    record = json.loads((root / "zarr.json").read_text())["attributes"]["bitstore"]
    assert (record["format"], record["state"]) == (1, "ready")
    assert record.pop("seal") == xxh3_64_hexdigest(
        json.dumps(record, sort_keys=True, separators=(",", ":")).encode()
    )
    listed = (root / "ledger/checksums" / record["checksums"]).read_bytes()
    assert xxh3_64_hexdigest(listed) == record["checksums"]
    checksums, rows, nodes = iter(np.frombuffer(listed, "<u8").tolist()), record["rows"], record["nodes"]
    shapes = {
        "bits": ("<u8", [rows, math.ceil(nodes / 64)]),
        "target": ("<i4", [rows]),
        "ids": (object, [rows]),
    }
    shapes |= {
        f"layer/{name}": (kind, [size]) for name, (kind, size) in sorted(record["layer_arrays"].items())
    }
    arrays = {}
    for name, (dtype, shape) in shapes.items():
        chunk, arrays[name] = record["chunks"][name.split("/")[0]], np.empty(shape, dtype)
        for index in product(
            *(range(math.ceil(size / step)) for size, step in zip(shape, chunk, strict=True))
        ):
            data = root.joinpath(name, "c", *map(str, index)).read_bytes()
            assert google_crc32c.value(data[:-4]) == int.from_bytes(data[-4:], "little")
            plain = Zstd().decode(data[:-4])
            values = VLenUTF8().decode(plain) if name == "ids" else np.frombuffer(plain, dtype).reshape(chunk)
            place = arrays[name][
                tuple(slice(at * step, (at + 1) * step) for at, step in zip(index, chunk, strict=True))
            ]
            place[...] = values[tuple(map(slice, place.shape))]
            if name == "bits" and (index[1] + 1) * chunk[1] >= shape[1] and nodes % 64:
                place[:, -1] &= np.uint64(2 ** (nodes % 64) - 1)
            hashed = VLenUTF8().encode(place) if name == "ids" else place.tobytes()
            assert (xxh3_64_intdigest(hashed) or 1) == next(checksums)
    assert next(checksums, None) is None
    labels = [record["target"]["labels"][code] for code in arrays["target"]]
    identity = json.loads(arrays["layer/json"].tobytes())["identity"]
    return nodes, arrays["bits"].tolist(), labels, arrays["ids"].tolist(), identity


def test_the_specification_reads_a_store_with_leftovers_of_an_interrupted_widening(path):
    tables = [kit.frame(), kit.frame(9, 1, ["maybe"])]
    kit.build(tables[0], path, nodes=150, kind="dense")
    layer = bitstore.append(path, tables[1]).layer
    edge = (path / "bits/c/0/1").read_bytes()
    assert kit.dies(8, lambda: bitstore.widen(path, tables, 200))
    assert (path / "bits/c/0/1").read_bytes() != edge
    assert read_store(path) == kit.expected(layer, tables)

"""A reader written from docs/spec/format.md, with none of bitstore's code."""

import io
import json
import math
from itertools import accumulate, product

import google_crc32c
import numpy as np
import pandas as pd
from numcodecs import VLenUTF8, Zstd
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

import bitstore
from tests.store import kit


def read_store(root):
    record = json.loads((root / "zarr.json").read_text())["attributes"]["bitstore"]
    assert (record["format"], record["state"]) == (3, "ready")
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
    arrays = {}
    for name, (dtype, shape) in shapes.items():
        chunk, arrays[name] = record["chunks"][name], np.empty(shape, dtype)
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

    def checked(key):
        data = (root / key).read_bytes()
        assert (xxh3_64_intdigest(data) or 1) == next(checksums)
        return data

    layer = checked(f"layer/{record['layer_file']}")
    assert checked(f"ledger/layer/{record['layer_file']}") == layer
    for name, (dtype, length) in sorted(record["layer_arrays"].items()):
        size = np.dtype(dtype).itemsize * length
        arrays[f"layer/{name}"], layer = layer[:size], layer[size:]
    groups = []
    for number, group in enumerate(record["columns"]):
        runs = (run.partition("*") for run in group["sizes"].split())
        sizes = [int(size) for size, _, count in runs for _ in range(int(count or 1))]
        firsts = accumulate([0, *sizes[:-1]])
        groups.append(
            pd.concat(
                [pd.read_parquet(io.BytesIO(checked(f"table/{number}/{row}.parquet"))) for row in firsts],
                ignore_index=True,
            )
        )
    for digest in sorted({*record["files"].values(), *record["batch_pages"]}):
        checked(f"ledger/files/{digest}")
    assert next(checksums, None) is None
    labels = [record["target"]["labels"][code] for code in arrays["target"]]
    identity, cells = json.loads(arrays["layer/json"])["identity"], pd.concat(groups, axis=1).to_dict("list")
    return nodes, arrays["bits"].tolist(), labels, arrays["ids"].tolist(), identity, cells


def test_the_specification_reads_a_grown_store_with_leftovers_of_an_interrupted_widening(path):
    table = pd.concat([kit.frame(), kit.frame(19, 1, ["maybe"])]).assign(c=np.arange(69) % 7 / 2)
    kit.build(table[:50].drop(columns="c"), path, nodes=150)
    bitstore.append(path, table[50:].drop(columns="c"))
    store = bitstore.add(path, table[["c"]])
    store = bitstore.widen(path, nodes=store.n_nodes // 128 * 128 + 150)
    edge = (file := path / f"bits/c/0/{store.n_nodes // 128}").read_bytes()
    assert kit.dies(8, lambda: bitstore.widen(path, nodes=store.n_nodes + 50))
    assert file.read_bytes() != edge
    assert read_store(path) == kit.expected(store.layer, [table])

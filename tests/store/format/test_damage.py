import json
import re
import shutil
import tracemalloc
from contextlib import suppress

import google_crc32c
import numpy as np
import pytest
import zarr
from hypothesis import given, strategies as st
from numcodecs import Zstd

import bitstore
from bitstore import StoreError
from bitstore.store.format.record import json_checksum
from tests.store import kit


def flip(file):
    data = bytearray(file.read_bytes())
    data[-1 if file.name == "zarr.json" else len(data) // 2] ^= 4  # Zarr ignores some misspelled keys.
    file.write_bytes(data)


DAMAGES = {
    "flipped": flip,
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-1]),
    "emptied": lambda file: file.write_bytes(b""),
    "lengthened": lambda file: file.write_bytes(file.read_bytes() + b"x"),
    "deleted": lambda file: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_any_file_is_reported_on_read(path, damage):
    whole = kit.contents(kit.build(kit.frame(), path))
    files = kit.snapshot(path)
    for key in files.keys() - {"ledger/lock"}:
        DAMAGES[damage](path / key)
        if re.search(r"(layer|files)/\w{16}", key):  # The other copy serves, and the ids need no index.
            assert kit.contents(path) == whole
        else:
            with pytest.raises(StoreError):
                kit.contents(path)
        if key != "zarr.json":
            assert list(bitstore.verify(path).damaged) == [key]
        (path / key).write_bytes(files[key])
    assert bitstore.verify(path).ok


@pytest.mark.parametrize("name", ["bits/c/{}/0", "target/c/{}", "ids/c/{}"])
def test_a_valid_chunk_in_the_wrong_place_is_reported(path, name):
    kit.build(kit.frame(classes=list("abcde")), path)
    shutil.copy(path / name.format(0), path / name.format(1))
    with pytest.raises(StoreError, match=f"{name.format(1)} .* another place"):
        kit.contents(path)


def test_a_chunk_of_an_earlier_version_or_a_sibling_is_reported(path, tmp_path):
    kit.build(kit.frame(), path)
    earlier = (path / "bits/c/3/0").read_bytes()
    sibling = bitstore.copy(path, tmp_path / "sibling")
    bitstore.append(path, kit.frame(5, 1))
    bitstore.append(sibling, kit.frame(5, 2))
    for data in (earlier, (tmp_path / "sibling/bits/c/3/0").read_bytes()):
        (path / "bits/c/3/0").write_bytes(data)
        assert list(bitstore.verify(path).damaged) == ["bits/c/3/0"]


def test_a_write_through_plain_zarr_is_reported(path):
    kit.build(kit.frame(), path)
    zarr.open_array(path / "bits", mode="r+")[20, 3] = 5
    assert list(bitstore.verify(path).damaged) == ["bits/c/1/1"]


def test_attributes_that_a_user_adds_with_zarr_are_no_damage_and_stay(path):
    whole = kit.contents(kit.build(kit.frame(), path))
    group = zarr.open_group(path, mode="r+")
    for node in (group, group["bits"], group["target"], group["ids"]):
        node.attrs["owner"] = "finance"
    assert kit.contents(path) == whole and bitstore.verify(path).ok
    store = bitstore.append(path, kit.frame(5, 1, ["maybe"]))
    for group in (zarr.open_group(path, mode="r"), store.to_zarr()):
        assert {node.attrs["owner"] for node in (group, group["bits"], group["target"])} == {"finance"}
        assert group["target"].attrs["labels"] == ["no", "yes", "maybe"]


def test_a_change_of_what_an_array_means_is_damage(path):
    kit.build(kit.frame(), path)
    zarr.open_array(path / "target", mode="r+").attrs["labels"] = ["yes", "no"]
    zarr.open_array(path / "bits", mode="r+").resize((60, 4))
    assert bitstore.verify(path).damaged.keys() == {"bits/zarr.json", "target/zarr.json"}


def test_damage_inside_a_zip_is_reported(path):
    archive = path.with_suffix(".zip")
    bitstore.copy(kit.build(kit.frame(), path), archive)
    data = bytearray(archive.read_bytes())
    data[data.index((path / "bits/c/1/1").read_bytes()) + 20] ^= 1
    archive.write_bytes(data)
    assert list(bitstore.verify(archive).damaged) == ["bits/c/1/1"]
    archive.write_bytes(data[:-100])
    with pytest.raises(StoreError, match="cut short"):
        bitstore.open(archive)


def rewrite(path, seal=True, **changes):
    group = json.loads((path / "zarr.json").read_text())
    fields = group["attributes"]["bitstore"]
    fields.update(changes)
    if seal:
        del fields["seal"]
        fields["seal"] = json_checksum(fields)
    (path / "zarr.json").write_text(json.dumps(group))


def test_a_newer_format_is_refused_and_never_replaced(path):
    kit.build(kit.frame(), path)
    rewrite(path, seal=False, format=4)
    for job in (lambda: bitstore.open(path), lambda: kit.build(kit.frame(), path, overwrite=True)):
        with pytest.raises(StoreError, match=r"format version 4.*Upgrade"):
            job()


def test_an_edited_record_is_refused(path):
    kit.build(kit.frame(), path)
    rewrite(path, seal=False, target={"name": "y", "task": "classification", "labels": ["yes", "no"]})
    with pytest.raises(StoreError, match="seal"):
        bitstore.open(path)


def peak_of_refusal(path):
    tracemalloc.start()
    try:
        with pytest.raises(StoreError):
            kit.contents(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


BATCH = {"files": [], "reading": {}, "target": None, "labels": None}


@pytest.mark.parametrize(
    "claim",
    [
        {"rows": 10**18},
        {"rows": 10**13, "batches": [{**BATCH, "rows": 10**13}]},
        {"rows": 10**7, "batches": [{**BATCH, "rows": 10**7}]},
        {"nodes": 10**14},
        {"nodes": -1},
        {"chunks": {**kit.SMALL_CHUNKS, "bits": [10**6, 10**6]}},
        {"chunks": {**kit.SMALL_CHUNKS, "bits": [0, 2]}},
        {"layer_arrays": {"json": ["uint8", 10**12]}},
        {"layer_arrays": {"../../outside": ["uint8", 1]}},
        {"layer_arrays": {"json": ["object", 1]}},
        {"checksums": "../../outside"},
        {"layer_file": "../../outside"},
        {"columns": [{"part_rows": [], "names": [], "source": None}]},
    ],
)
def test_absurd_claims_are_refused_in_little_memory(path, claim):
    kit.build(kit.frame(), path)
    rewrite(path, **claim)
    assert peak_of_refusal(path) < 2e6


def test_a_chunk_that_would_inflate_is_refused_in_little_memory(path):
    kit.build(kit.frame(), path)
    packed = Zstd().encode(np.zeros(2**24, np.uint8))
    (path / "bits/c/0/0").write_bytes(packed + google_crc32c.value(packed).to_bytes(4, "little"))
    assert peak_of_refusal(path) < 2e6


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
FIELDS = [
    "state",
    "rows",
    "nodes",
    "layer",
    "layer_arrays",
    "target",
    "id",
    "batches",
    "chunks",
    "checksums",
    "layer_file",
    "columns",
]


@pytest.mark.parametrize("field", FIELDS)
def test_nonsense_in_the_record_gives_a_refusal_or_the_same_contents(path, field):
    whole, record = kit.contents(kit.build(kit.frame(), path)), (path / "zarr.json").read_bytes()

    @given(JSON)
    def check(value):
        (path / "zarr.json").write_bytes(record)
        rewrite(path, **{field: value})
        try:
            seen = kit.contents(path)
        except StoreError:
            return
        assert seen == whole

    check()


def test_writing_does_not_follow_a_link_out_of_the_store(path, tmp_path):
    kit.build(kit.frame(), path)
    (path / "bits/c/3").rename(tmp_path / "outside")
    with suppress(OSError):  # Windows needs a privilege for it.
        (path / "bits/c/3").symlink_to(tmp_path / "outside", target_is_directory=True)
    if not (path / "bits/c/3").is_symlink():
        pytest.skip("this system makes no symbolic links")
    before = kit.snapshot(tmp_path / "outside")
    with pytest.raises(StoreError, match="link"):
        bitstore.append(path, kit.frame(5, 1))
    assert kit.snapshot(tmp_path / "outside") == before

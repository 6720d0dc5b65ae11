import json
import pickle
import shutil
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from threading import Event

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, strategies as st
from numcodecs import Zstd

import bitstore
from bitstore import BitstoreError, StoreError
from bitstore.store.format import log, record
from tests.store import kit

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIRST, MORE = kit.frame(40), kit.frame(9, 1, ["maybe"]).assign(colour="pink", a=np.arange(9.0))
STEPS = (
    lambda path: kit.build(FIRST, path),
    lambda path: bitstore.append(path, MORE),
    lambda path: bitstore.append(path, kit.frame(3, 2)),
    lambda path: bitstore.update(path, FIRST[["name"]][35:].assign(a=0.25, y="yes")),
    lambda path: bitstore.append(path, kit.frame(4, 3)),
    lambda path: bitstore.compact(path),
    lambda path: bitstore.append(path, kit.frame(2, 4)),
    lambda path: bitstore.compact(path),
    lambda path: bitstore.delete(path, where="b > 0.5"),
    lambda path: bitstore.add(
        path, bitstore.open(path).table(["name", "b"]).rename(columns={"b": "c"}).assign(c=1.5)
    ),
    lambda path: bitstore.drop(path, "colour"),
    lambda path: bitstore.widen(path, nodes=bitstore.open(path).n_nodes + 70),
    lambda path: bitstore.append(path, kit.frame(30, 5).assign(c=2.0)),
    lambda path: bitstore.compact(path),
)


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """A store after every kind of change, what each version held, and a reader that was opened on it."""
    path, held, readers = tmp_path_factory.mktemp("versions") / "store.zarr", {}, []
    with kit.small_chunks():
        for step in STEPS:
            step(path)
            store = bitstore.open(path)
            assert held.setdefault(store.version, kit.contents(store)) == kit.contents(store)
            assert zarr.open_array(path / "bits", mode="r")[:].tolist() == held[store.version][1]
            readers.append(bitstore.open(path))
    return path, held, readers


@pytest.fixture
def own(changed, path):
    shutil.copytree(changed[0], path)
    return changed[1]


def test_every_version_is_listed_and_reads_as_it_did(changed, tmp_path):
    path, held, _ = changed
    listed = bitstore.versions(path)
    commands = "build append append update append append delete add drop widen append"
    assert [(each["version"], each["command"]) for each in listed] == list(enumerate(commands.split(), 1))
    assert [(each["nodes"], each["rows"]) for each in listed] == [
        (n, len(bits)) for n, bits, *_ in held.values()
    ]
    assert sum(each["bytes"] for each in listed) == bitstore.open(path).n_bytes()
    archive = shutil.make_archive(tmp_path / "store", "zip", path)
    for number, contents in held.items():
        assert kit.contents(bitstore.open(path, at=number)) == contents
        assert kit.contents(bitstore.open(archive, at=str(number))) == contents
        assert bitstore.verify(path, at=number).ok
    assert bitstore.verify(path).ok


def test_open_readers_and_their_workers_stay_on_their_version(changed):
    _, held, readers = changed
    for reader in readers:
        travelled = pickle.loads(pickle.dumps(reader.bits))
        assert travelled.words().tolist() == held[reader.version][1]
        assert kit.contents(reader) == held[reader.version]


def test_a_copy_of_an_earlier_version_undoes_a_change(changed, tmp_path):
    path, held, _ = changed
    for name in ("copy", "copy.zip"):
        copy = bitstore.copy(path, tmp_path / name, at=3)
        assert kit.contents(copy) == held[3] and bitstore.verify(copy).ok
        assert [each["version"] for each in bitstore.versions(copy)] == [3]
    assert bitstore.append(tmp_path / "copy", kit.frame(2, 9)).version == 4
    assert kit.contents(bitstore.open(tmp_path / "copy", at=3)) == held[3]


def test_a_date_names_the_version_that_was_then_the_newest(path, monkeypatch):
    noon = datetime(2025, 3, 30, 12, 0, 5, 500).astimezone()
    for day, step in enumerate(STEPS[:3]):
        monkeypatch.setattr(record, "now", lambda day=day: (noon + timedelta(day)).astimezone(UTC))
        step(path)
    dates = {"2025-03-30": 1, "2025-03-30 12:00:05": 1, "2025-04-01 09:00": 2, "2025-04-01": 3, noon: 1}
    dates |= {noon.date(): 1, pd.Timestamp("2025-03-31 15:00"): 2, bitstore.versions(path)[1]["time"]: 2}
    assert {at: bitstore.open(path, at=at).version for at in dates} == dates
    for at, cause in [
        ("2025-03-29", "no version from"),
        (4, "no version 4"),
        (0, "1 to 3"),
        ("last", "a date"),
    ]:
        with pytest.raises(StoreError, match=cause):
            bitstore.open(path, at=at)


def test_a_model_records_its_version_and_is_trained_again_from_it(path):
    kit.build(FIRST, path)
    first = bitstore.train(path, model="logistic")
    for step in STEPS[1:4]:
        step(path)
    again = bitstore.train(path, model="logistic", at=bitstore.model_info(first)["store_version"])
    assert bitstore.model_info(again) == bitstore.model_info(first)
    assert (again.predict_proba(MORE) == first.predict_proba(MORE)).all()
    assert len(bitstore.predict(first, path, at=2)) == 49
    with pytest.raises(BitstoreError, match="names a version of a store"):
        bitstore.predict(first, MORE, at=2)


def test_forgetting_leaves_the_last_versions_and_only_their_files(path, own):
    reader = bitstore.open(path, at=3)
    bitstore.compact(path, keep=7)
    assert [each["version"] for each in bitstore.versions(path)] == list(range(5, 12))
    assert all(kit.contents(bitstore.open(path, at=at)) == own[at] for at in range(5, 12))
    assert not (path / "ledger/kept/4").exists() and bitstore.verify(path).ok
    with pytest.raises(StoreError, match="no longer has version 4"):
        bitstore.open(path, at=4)
    with pytest.raises(StoreError, match=r"Version 3 .* is gone"):
        kit.contents(reader)
    for keep in (0, 1.5, True):
        with pytest.raises(BitstoreError, match="at least 1"):
            bitstore.compact(path, keep=keep)


def test_damage_to_the_log_and_to_kept_bits_is_repaired(path, own):
    page, bits, part = (
        next(path.glob(f"ledger/{each}")) for each in ("log/*", "kept/4/bits/c/*/*", "kept/4/table/*/*")
    )
    for file in (page, bits, part):
        file.write_bytes(b"x")
    report = bitstore.verify(path, repair=True)
    assert report.repaired.keys() == {file.relative_to(path).as_posix() for file in (page,)}
    assert "keep=8" in report.damaged[part.relative_to(path).as_posix()]
    assert bitstore.verify(bitstore.compact(path, keep=8)).ok
    next(path.glob("ledger/kept/7/bits/c/*/*")).unlink()
    assert bitstore.verify(path, repair=True).ok and kit.contents(bitstore.open(path, at=6)) == own[6]
    shutil.rmtree(path / "ledger/log")
    assert kit.contents(path) == own[11] and bitstore.verify(path, repair=True).ok
    assert [each["version"] for each in bitstore.versions(path)] == [11]


@pytest.mark.parametrize("lost", ["table/0/32.parquet", "target/c/1", "ledger/checksums"])
def test_a_repair_never_brings_old_cells_back(path, lost):
    kit.build(FIRST.assign(note="old"), path, carry="note")
    bitstore.update(path, FIRST[["name"]][35:].assign(note="new", y="yes"))
    for file in (path / lost, path / "bits/c/0/0"):
        shutil.rmtree(file) if file.is_dir() else file.unlink()
    with pytest.raises(StoreError, match="changed since"):
        bitstore.verify(path, FIRST.assign(note="old"))
    assert not bitstore.verify(path).ok


def test_an_append_adds_as_much_to_the_ledger_as_any_other_and_compact_merges_them(path, tmp_path):
    def ledger():
        return sum(
            len(data)
            for key, data in kit.snapshot(path).items()
            if key.startswith(("ledger/l", "ledger/c", "zarr"))
        )

    tables, sizes = [kit.frame(30), *(kit.frame(2, seed) for seed in range(1, 71))], []
    kit.build(tables[0], path)
    for number, table in enumerate(tables[1:], 1):
        store = bitstore.append(path, table, grow=False)
        sizes += [ledger()] * (number % 32 == 2)
    assert sizes[2] - sizes[1] < 1.1 * (sizes[1] - sizes[0]) < 32 * 500
    with pytest.raises(StoreError, match="in the store already, or is given twice"):
        bitstore.append(path, tables[3])
    whole, one = kit.expected(store.layer, tables), kit.build(pd.concat(tables), tmp_path / "one")
    assert kit.contents(bitstore.compact(path)) == whole and bitstore.open(path).version == 71
    assert kit.snapshot(path / "table").keys() == kit.snapshot(Path(one.location, "table")).keys()
    assert kit.contents(bitstore.open(path, at=20)) == kit.expected(store.layer, tables[:20])
    (path / "table/0/32.parquet").unlink()
    (path / "ledger/files" / store.snapshot.record.batches.pages[0]).unlink()
    assert len(bitstore.verify(path, tables).repaired) == 2 and kit.contents(path) == whole
    assert kit.contents(bitstore.open(path, at=20)) == kit.expected(store.layer, tables[:20])


JSON = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, -0.0, "", "1 2 " * 12, "1 2 " * 12 + "3*2"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


@given(JSON, JSON)
def test_a_patch_gives_the_old_value_exactly(new, old):
    patch = json.loads(json.dumps(log.patch_between(new, old)))
    assert json.dumps(log.patched(new, patch), sort_keys=True) == json.dumps(old, sort_keys=True)


# Erasure


def people():
    table = kit.frame(90).assign(
        rank=pd.Categorical(np.resize(["low", "high"], 90), ["low", "secretrank", "high"], ordered=True),
        remark=[
            f"the visit number {row} went {('well', 'badly')[row % 2]} on the whole" for row in range(90)
        ],
        office="north",
    )
    for row in range(10, 40):
        table.loc[row, ["a", "colour", "name", "y", "rank", "remark", "office"]] = (
            *(987654.25, "secretcolour", f"secretname{row}", "secretclass", "secretrank"),
            *(f"the visit number {row} was a secretword on the whole", "secretoffice"),
        )
    return table


def traces(location):
    """The files that hold a secret, in any of the ways in which a store packs its files."""
    if location.is_file():
        with zipfile.ZipFile(location) as archive:
            archive.extractall(location := location.with_suffix(".unzipped"))
    found = []
    for key, data in kit.snapshot(location).items():
        if key.endswith(".parquet"):
            data += pd.read_parquet(location / key).to_csv().encode()
        elif "/c/" in key:
            data = Zstd().decode(data[:-4])
        elif data[:2] == b"\x78\x01":
            data = zlib.decompressobj().decompress(data)
        if any(secret in data for secret in (b"secret", b"987654", np.float64(987654.25).tobytes())):
            found.append(key)
    return found


ERASURES = {
    "delete": lambda path: bitstore.delete(path, where="a > 1", erase=True) and path,
    "compact": lambda path: bitstore.delete(path, where="a > 1") and bitstore.compact(path, keep=1),
    "copy": lambda path: (
        bitstore.delete(path, where="a > 1") and bitstore.copy(path, path.with_name("c.zip"))
    ),
    "where": lambda path: bitstore.copy(path, path.with_name("copy"), where="a < 1"),
}


@pytest.mark.parametrize("way", ERASURES)
def test_nothing_is_left_of_erased_rows_and_older_models_still_predict(path, way):
    table = people()
    kit.build(table[:60], path, nodes=None, carry="office", text="remark")
    bitstore.append(path, table[60:])
    model, rest = bitstore.train(path, model="ridge"), table[table.a < 1]
    assert {key.split("/")[0] for key in traces(path)} >= {"layer", "ids", "table", "zarr.json", "target"}
    result = ERASURES[way](path)
    store = bitstore.open(result if way != "delete" else path)
    assert traces(Path(store.location)) == [] and len(bitstore.versions(store)) == 1
    assert kit.contents(store) == kit.expected(store.layer, [rest]) and bitstore.verify(store).ok
    assert store.table()["rank"].cat.categories.tolist() == ["low", "high"]
    assert bitstore.predict(model, store).prediction.tolist() == model.predict(rest).tolist()


def test_a_copy_of_bits_without_some_columns_holds_nothing_of_them(path, tmp_path):
    table = people().assign(name=np.arange(90), y=np.resize(["no", "yes"], 90))
    store = kit.build(table, path, nodes=None, carry="office", text="remark")
    without = ["a", "colour", "rank", "remark", "office"]
    copy = bitstore.copy(path, tmp_path / "copy", without=without)
    assert traces(tmp_path / "copy") == [] and list(copy.columns) == ["b", "name", "y"]
    assert (copy.bits.words() == store.select(without=without).bits.words()).all()
    bits = bitstore.copy(path, tmp_path / "bits", where="a < 1", bits_only=True, nodes=100)
    assert traces(tmp_path / "bits") == [] and not bits.has_columns
    assert (bits.bits.words() == bits.layer.transform(table[table.a < 1]).words()).all()
    with pytest.raises(StoreError, match="no column to feed"):
        bitstore.copy(path, tmp_path / "none", without=[*without, "b"])


def test_a_dense_store_widens_again_once_its_deleted_rows_are_erased(path):
    kit.build(FIRST, path, kind="dense", nodes=64)
    bitstore.delete(path, "a > 0.5")
    with pytest.raises(BitstoreError, match="only on the rows that it was fitted on"):
        bitstore.widen(path, nodes=128)
    store = bitstore.widen(bitstore.compact(path, keep=1), nodes=128)
    assert kit.contents(store) == kit.expected(store.layer, [FIRST[FIRST.a <= 0.5]])


def test_a_level_that_was_corrected_away_is_erased_and_late_labels_change_no_bit(path):
    table = FIRST.assign(colour=FIRST.colour.replace("red", "secret"))
    bits = kit.build(table, path).bits.words()
    bitstore.update(path, table[["name"]][:3].assign(y="yes"))
    store = bitstore.compact(path, keep=1)
    assert store.version == 2 and (store.bits.words() == bits).all()
    bitstore.update(path, FIRST[["name", "colour"]])
    assert bitstore.compact(path, keep=1).version == 4 and traces(path) == []


@pytest.mark.parametrize("way", ["compact", "copy"])
@pytest.mark.parametrize(("column", "value"), [("a", 0.5), ("remark", "it went well"), ("colour", "red")])
def test_nothing_is_left_of_a_value_that_was_overwritten(path, way, column, value):
    table = people()[["name", column]].assign(
        b=FIRST.b[0] + np.arange(90) % 7, y=np.resize(["no", "yes"], 90)
    )
    table["name"] = [f"n{row}" for row in range(90)]
    kit.build(table, path, nodes=None, text="remark" if column == "remark" else None)
    bitstore.update(path, table[["name"]][10:40].assign(**{column: value}))
    assert any(key.startswith("layer") for key in traces(path))
    store = bitstore.compact(path, keep=1) if way == "compact" else bitstore.copy(path, path.with_name("c"))
    assert traces(Path(store.location)) == []


@pytest.mark.parametrize("kind", ["mixed", "pairs", "dense"])
def test_a_correction_that_leaves_the_layers_values_in_the_table_changes_no_layer(path, kind):
    table = people().assign(
        a=np.arange(90) % 9 + 0.1, day=pd.Timestamp(0) + pd.to_timedelta(np.arange(90) % 5, "D")
    )
    kit.build(table, path, kind=kind, drop=["office"] + ["remark"] * (kind != "mixed"))
    names = [name for name in ("name", "a", "day", "remark") if name in bitstore.open(path).columns]
    store = bitstore.update(path, table[names][1:2].assign(name=table.name[0]))
    for other in (bitstore.copy(path, path.with_name("c")), bitstore.compact(path, keep=1)):
        assert other.layer.identities == store.layer.identities


@pytest.mark.usefixtures("stopped_clock")
@pytest.mark.parametrize("keep", [None, 1])
def test_compact_is_all_or_nothing_and_finishes_when_it_is_run_again(path, tmp_path, keep):
    kit.build(FIRST[:20], start := tmp_path / "start", nodes=64)
    for seed in (1, 2):
        bitstore.append(start, kit.frame(3, seed), grow=False)
    bitstore.delete(start, where="name == 'é2-1'")
    before, first = kit.contents(start), kit.contents(bitstore.open(start, at=2))
    after, files = kit.contents(bitstore.compact(shutil.copytree(start, path), keep=keep)), kit.snapshot(path)
    for steps in count(0, 1 if keep is None else 3):
        shutil.rmtree(path)
        shutil.copytree(start, path)
        if not kit.dies(steps, lambda: bitstore.compact(path, keep=keep)):
            break
        assert kit.contents(path) in (before, after)
        assert keep or kit.contents(bitstore.open(path, at=2)) == first
        bitstore.compact(path, keep=keep)
        assert kit.snapshot(path) == files


def test_a_deletion_that_dies_while_it_erases_deletes_no_more_when_it_is_run_again(path, tmp_path):
    kit.build(FIRST[:20], start := tmp_path / "start", nodes=64)
    for steps in count(0, 7):
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(start, path)
        if not kit.dies(steps, lambda: bitstore.delete(path, "index < 3", erase=True)):
            break
        store = bitstore.delete(path, "index < 3", erase=True)
        assert kit.contents(store) == kit.expected(store.layer, [FIRST[3:20]])
        assert len(bitstore.versions(path)) == 1 and not (path / "ledger/kept").exists()
    assert bitstore.open(path).version == 2


def test_readers_in_other_threads_see_whole_versions_while_the_store_changes(path):
    def read():
        while not done.is_set():
            store = bitstore.open(path)
            seen.append((store.version, kit.contents(store)))

    held, seen, done = {1: kit.contents(STEPS[0](path))}, [], Event()
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        try:
            held |= {store.version: kit.contents(store) for store in (step(path) for step in STEPS[1:9])}
        finally:
            done.set()
    reading.result()
    assert seen and all(contents == held[version] for version, contents in seen)


@pytest.mark.parametrize("name", ["format1/pairs", "format2/mixed.zip"])
def test_a_store_of_an_older_format_is_its_own_first_version(path, name):
    old = FIXTURES / name
    shutil.unpack_archive(old, path) if old.is_file() else shutil.copytree(old, path)
    reader, words = bitstore.open(path), bitstore.open(old).bits.words()
    assert [(each["version"], each["time"]) for each in bitstore.versions(path)] == [(1, None)]
    assert bitstore.compact(path).version == 1
    bitstore.delete(path, ids=reader.ids[:1])
    for store in (reader, bitstore.open(path, at=1), bitstore.open(path, at="2020-01-01")):
        assert (store.bits.words() == words).all() and store.layer.identity == reader.layer.identity
        assert not store.has_columns or store.table().equals(bitstore.open(old).table())
    assert bitstore.open(path).version == 2 and bitstore.verify(path).ok

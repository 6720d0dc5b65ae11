import bz2
import gzip
import json
import lzma
import pickle
import shutil
import zipfile
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from bitstore import TableError
from bitstore.schema import BASIC
from bitstore.tables import Block, fingerprint, open_table
from bitstore.tables.readers import Hints, SourceLayout, open_sources
from bitstore.tables.source import BATCH_BYTES
from tests import sizes


def zipped(frame, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("shop.csv", frame.to_csv(index=False))


def compressed(compress):
    return lambda frame, path: path.write_bytes(compress(frame.to_csv(index=False).encode()))


def workbook(frame, path):
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        pd.DataFrame({"About this file": ["Sales"]}).to_excel(book, sheet_name="notes", index=False)
        frame.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv with pandas' index": lambda frame, path: frame.to_csv(path),
    "gzip": compressed(gzip.compress),
    "bzip2": compressed(bz2.compress),
    "xz": compressed(lzma.compress),
    "zstd": compressed(lambda data: pa.compress(data, "zstd", asbytes=True)),
    "zip": zipped,
    "parquet": lambda frame, path: frame.set_axis(frame.index * 3 % 7).to_parquet(path, row_group_size=25),
    "excel": workbook,
    "json array": lambda frame, path: frame.to_json(path, orient="records", date_format="iso"),
    "indented json": lambda frame, path: frame.to_json(path, orient="records", date_format="iso", indent=2),
    "json with a schema": lambda frame, path: path.write_text(
        '{"count": 90, "data": ' + frame.to_json(orient="records", date_format="iso") + "}"
    ),
    "json lines": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
}

OBJECTS = {
    "nullable": pd.DataFrame.convert_dtypes,
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "categorical": lambda frame: frame.astype({"city": "category", "target": "category"}),
    "arrow": pa.Table.from_pandas,
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "polars categorical": lambda frame: pl.from_pandas(frame).cast({"city": pl.Categorical}),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=4),
    "records": lambda frame: frame.to_dict("records"),
    "dict": lambda frame: frame.to_dict("list"),
}


@pytest.mark.parametrize("form", WRITERS)
def test_every_file_format_gives_the_same_blocks(form, shop, read, tmp_path, small_batches):
    WRITERS[form](shop, path := tmp_path / "no_extension")
    read(path, "target").assert_same(read(shop, "target"))


@pytest.mark.parametrize("form", OBJECTS)
def test_every_frame_gives_the_same_blocks(form, shop, read, small_batches):
    read(OBJECTS[form](shop), "target").assert_same(read(shop, "target"))


def test_blocks_hold_the_frames_values(shop, read):
    got = read(shop, "target")
    seconds = (shop["day"] - pd.Timestamp(0)).dt.total_seconds()
    np.testing.assert_array_equal(got.numbers, np.c_[seconds, shop[["amount", "count", "rate"]]])
    assert [got.table.schema.columns[3].levels[code] for code in got.codes[:, 0]] == list(shop["city"])
    assert list(got.codes[:, 1]) == list(shop["member"])
    assert got.labels == list(shop["target"])


def test_compression_is_known_by_content_and_not_by_name(shop, read, file):
    plain = shop.to_csv(index=False).encode()
    for path in (file(plain, "unpacked_by_a_browser.csv.gz"), file(bz2.compress(plain), "shop.gz")):
        read(path, "target").assert_same(read(shop, "target"))


@pytest.mark.parametrize("form", ["dicts", "lists", "columns", "json"])
def test_ids_past_the_range_of_floats_stay_exact(form, read, file):
    rows = [{"key": None if row == 0 else 2**60 + row, "x": row / 2} for row in range(4)]
    source = {
        "dicts": rows,
        "lists": [[row["key"] or 0, row["x"]] for row in rows],
        "columns": {name: [row[name] for row in rows] for name in rows[0]},
        "json": file(json.dumps(rows)),
    }[form]
    assert read(source, id=1).block.ids[1:].tolist() == [str(2**60 + row) for row in (1, 2, 3)]


def test_labels_in_a_frame_of_one_column_stay_exact(read):
    labels = pd.DataFrame({"y": pd.array([2**60 + 1, None, 2**60 + 1, 5], "Int64")})
    for target in (labels, pl.from_pandas(labels), pa.table(labels)):
        assert read(np.eye(4), target, task="classification").labels == [2**60 + 1, None, 2**60 + 1, 5]


def test_nested_records_give_the_same_columns_in_every_form(read, file, tmp_path):
    rows = [{"a": 0.5, "b": {"c": 2, "d": {"e": 1.5}}}, {"a": 1.5, "b": None}]
    pl.DataFrame(rows).write_parquet(tmp_path / "nested")
    for source in (rows, file(json.dumps(rows)), pl.DataFrame(rows), tmp_path / "nested"):
        got = read(source)
        assert list(got.kinds) == ["a", "b.c", "b.d.e"]
        np.testing.assert_array_equal(got.numbers, [[0.5, 2, 1.5], [1.5, np.nan, np.nan]])


def test_vectors_and_lists_of_words_are_the_same_in_every_form(read, file, tmp_path, small_batches):
    random = np.random.default_rng(0)
    vectors = random.integers(-9, 9, (120, 5)) / 4
    tags = [["red", "big", "new"][: row % 4] for row in range(120)]
    columns = {"x": list(np.arange(120) / 8), "vector": vectors.tolist(), "tags": tags}
    columns["vector"][3] = columns["tags"][5] = None
    vectors[3] = np.nan
    frame, table = pd.DataFrame(columns), pa.table(columns)
    frame.to_parquet(tmp_path / "pandas")
    polars = pl.DataFrame(columns).cast({"vector": pl.Array(pl.Float32, 5)})
    # Before version 26, Arrow cannot read a missing list of fixed size from Parquet.
    readable = polars if int(pa.__version__.split(".")[0]) >= 26 else pl.DataFrame(columns)
    readable.write_parquet(tmp_path / "polars")
    records = frame.to_dict("records")
    trained = read(frame)
    for source in (
        *(frame, table, polars, columns, records, [list(row.values()) for row in records]),
        *(
            table.to_pandas(),
            table.to_pandas(types_mapper=pd.ArrowDtype),
            dd.read_parquet(tmp_path / "pandas"),
        ),
        *(tmp_path / "pandas", tmp_path / "polars", file(json.dumps(records))),
    ):
        assert list(read(source).kinds.values()) == ["number", "vector", "set"]
        arrays = read(source, like=trained).block.arrays
        np.testing.assert_array_equal(arrays["vector"], vectors)
        assert arrays["tags"].to_pylist() == tags
        assert fingerprint(source)
    assert read(records[2], like=trained).block.arrays["tags"].to_pylist() == [["red", "big"]]
    assert fingerprint(frame) != fingerprint(frame.assign(tags=tags[::-1]))


def test_long_cells_make_short_batches(tmp_path, file):
    vectors = np.zeros((3000, 768), np.float32)
    np.save(tmp_path / "t.npy", np.rec.fromarrays([vectors], dtype=[("v", "f4", 768)]))
    (frame := pd.DataFrame({"v": list(vectors)})).to_parquet(tmp_path / "t")
    for source in (frame, {"v": vectors}, pa.table(frame), tmp_path / "t", tmp_path / "t.npy"):
        (opened,) = open_sources(source, Hints())
        sizes = [batch.n_rows for batch in opened.batches([0])]
        assert sum(sizes) == 3000 > max(sizes)


def test_lists_and_object_arrays_with_labels_apart(shop, read):
    features = shop.drop(columns="target")
    for rows in (features.to_numpy(), features.to_numpy().tolist()):
        read(rows, shop["target"].to_numpy()).assert_same(read(shop, "target"))


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i1", "u8"])
def test_arrays_in_every_form(dtype, read, tmp_path, small_batches):
    array = np.random.default_rng(0).integers(0, 3, (100, 5)).astype(dtype)
    np.save(tmp_path / "c.npy", array)
    np.save(tmp_path / "f.npy", np.asfortranarray(array))
    sparse = scipy.sparse.coo_matrix(array.astype(float))
    for source in (array, tmp_path / "c.npy", tmp_path / "f.npy", da.from_array(array, (30, 2)), sparse):
        got = read(source, 5)
        np.testing.assert_array_equal(got.numbers, array[:, :4].astype(float), strict=True)
        assert got.labels == list(array[:, 4])


def test_sparse_stays_sparse_and_is_not_changed(read):
    matrix = scipy.sparse.csr_array(([1.0, 2.0, -0.0], [7, 7, 3], [0, 2, 3]), shape=(2, 150_000))
    block = next(open_table(matrix).blocks(5))
    assert (block.numbers.nnz, block.numbers[0, 7], matrix.nnz) == (1, 3.0, 3)


def test_npy_never_unpickles(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}, 1]], object))
    with pytest.raises(TableError, match="Python objects"):
        open_table(tmp_path / "objects.npy")


def test_a_sheet_with_units_and_totals(read, tmp_path):
    rows = [["", "kg", "m"], ["x", 1.5, 2], ["y", 2.5, 7], ["x", 0.5, 3], [None] * 3, ["Total", 4.5, 12]]
    pd.DataFrame(rows, columns=["k", "a", "b"]).to_excel(path := tmp_path / "t.xlsx", index=False)
    with pytest.raises(TableError, match="'kg', 'm'"):
        read(path)
    assert read(path, units=True).numbers.tolist() == [[1.5, 2], [2.5, 7], [0.5, 3]]


def test_sheets_by_name_and_position(shop, read, tmp_path):
    workbook(shop, path := tmp_path / "shop.xlsx")
    assert read(path, sheet="DATA").table.n_rows == read(path, sheet=2).table.n_rows == len(shop)
    with pytest.raises(TableError, match="'notes', 'data'"):
        read(path, sheet="other")
    shop.loc[4, "count"], shop["rate"] = 0, [0.5] * 4 + ["oops"] + [0.5] * 85
    workbook(shop, path)
    with pytest.raises(TableError, match=r"'oops' in row 5 \(line 8 "):
        read(path, rules=BASIC)


def test_several_files_match_by_name(shop, read, tmp_path):
    shop[:40].to_csv(tmp_path / "part2.csv", index=False)
    shop[40:41].iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "part10.csv", index=False, sep=";")
    shop[:0].to_csv(tmp_path / "part11.csv", index=False)
    shop[41:].to_parquet(tmp_path / "part12.parquet")
    read(tmp_path / "part*", "target").assert_same(read(shop, "target"))
    shop.drop(columns="rate").to_csv(tmp_path / "part13.csv", index=False)
    with pytest.raises(TableError, match=r"part13\.csv .* lacks 'rate'"):
        read(tmp_path / "part*")


@pytest.mark.parametrize("form", ["gzip", "bzip2", "xz", "zstd", "zip", "parquet", "excel"])
def test_a_cut_off_file_is_refused(form, shop, tmp_path):
    WRITERS[form](shop, path := tmp_path / "cut")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(TableError, match="cut is cut off"):
        open_table(path)


def test_what_is_not_a_table(file, tmp_path):
    for source, message in (
        (tmp_path / "absent.csv", "no file"),
        (tmp_path, "folder"),
        (file("", "empty"), "is empty"),
        (file("a,b\n", "header"), "no rows"),
        (file(bytes(range(1, 256)) * 9, "binary"), "not in a format"),
        (file("<!DOCTYPE html>\n<p>Sign in, please</p>\n", "page"), "web page"),
        (pd.DataFrame({"a": []}), "no rows"),
        ({"a": [1, 2], "b": [1]}, "different lengths"),
        (np.zeros((3, 0)), "No column"),
        (np.zeros(3), "Reshape"),
        ([[1, 2], [3]], "different lengths"),
        (np.zeros((1, 100_001)), "limit is 100,000"),
    ):
        with pytest.raises(TableError, match=message):
            open_table(source)


def test_text_is_parsed_again_when_the_spool_has_no_room(shop, read, file, small_batches, shrink, hook):
    shrink(sizes.SMALL_SPOOL)
    hook(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    got = read(path := file(shop.to_csv(index=False)), "target")
    got.assert_same(read(shop, "target"))
    path.write_text(shop[:50].to_csv(index=False), "utf-8")
    with pytest.raises(TableError, match="changed"):
        list(got.table.blocks(10))


@pytest.mark.parametrize("max_rows", [1, 7, 90])
def test_blocks_and_parts_cover_the_rows(max_rows, shop, read, small_batches):
    whole = read(shop.drop(columns="target"), shop["target"])
    blocks = list(whole.table.blocks(max_rows))
    assert [(b.start, len(b)) for b in blocks] == [(i, min(max_rows, 90 - i)) for i in range(0, 90, max_rows)]
    parts = pickle.loads(pickle.dumps(whole.table.parts()))
    assert len(parts) > 1
    for joined in (Block.join(blocks), Block.join([b for part in parts for b in part.blocks(max_rows)])):
        for field in ("numbers", "codes", "target"):
            np.testing.assert_array_equal(getattr(joined, field), getattr(whole.block, field))


def test_fingerprints_follow_content_alone(shop, file):
    assert (
        fingerprint(file("a,b\n1,2", "x"))
        == fingerprint(file("a,b\n1,2", "y"))
        != fingerprint(file("a,b\n1,3"))
    )
    assert fingerprint(dd.from_pandas(shop, 2)) == fingerprint(dd.from_pandas(shop, 5))
    assert fingerprint(shop) == fingerprint(shop.copy())
    changed = [shop.assign(**{name: shop[name].to_numpy()[::-1]}) for name in shop]
    assert len(set(map(fingerprint, [shop, shop.rename(columns=str.upper), *changed]))) == 9
    assert fingerprint(np.eye(2), [0, 1]) != fingerprint(np.eye(2), [1, 0])


def rows_of(source):
    wanted = range(len(source.names))
    batches = (batch for piece in source.pieces() for batch in piece.batches(wanted))
    return [
        row for batch in batches for row in zip(*(batch.cells(j).to_pylist() for j in wanted), strict=True)
    ]


@pytest.mark.parametrize("form", [*WRITERS, "frame", "report", "libsvm"])
def test_a_recorded_layout_gives_the_same_rows_whatever_the_guesses_would_say(form, shop, tmp_path):
    given, table = tmp_path / "table", pd.concat([shop, shop[["amount", "count"]].sum().to_frame().T])
    if form == "frame":
        given = table
    elif form == "report":
        given.write_bytes(f"Sales\n{table.to_csv(index=False, sep=';')}\nSource: the shop\n".encode())
    elif form == "libsvm":
        given.write_text("1 0:2 3:1\n" * 90)
    else:
        WRITERS[form](table.reset_index(drop=True), given)
    (first,) = open_sources(given, Hints())
    rows = rows_of(first)
    layout = SourceLayout.from_json(json.loads(json.dumps(first.layout.to_json())))
    (again,) = open_sources(given, Hints(every_row=True), [layout])
    assert len(rows) == 90 and (again.names, again.layout) == (first.names, first.layout)
    assert str(rows_of(again)) == str(rows)


@pytest.mark.parametrize(
    "form", ["objects", "strings", "categorical", "polars", "parquet", "plain parquet", "arff"]
)
def test_a_few_long_cells_among_short_ones_do_not_share_a_batch(form, tmp_path):
    texts = ["short"] * 3001 + ["word " * 100_000] * 100
    given = frame = pd.DataFrame({"t": pd.Series(texts, dtype=object)})
    if "parquet" in form:
        frame.to_parquet(given := tmp_path / "t", use_dictionary=form == "parquet")
    elif form == "arff":
        rows = "".join(text.replace(" ", "_") + "\n" for text in texts)
        (given := tmp_path / "t").write_text("@relation r\n@attribute t string\n@data\n" + rows)
    elif form != "objects":
        kind = {"strings": "string[pyarrow]", "categorical": "category"}.get(form)
        given = frame.astype(kind) if kind else pl.DataFrame({"t": texts})
    (source,) = open_sources(given, Hints())
    sizes = [sum(map(len, batch.cells(0).to_pylist())) for batch in source.batches([0])]
    assert sum(sizes) == sum(map(len, texts)) and max(sizes) < 1.1 * BATCH_BYTES

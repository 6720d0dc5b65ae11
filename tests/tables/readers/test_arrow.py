import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import bitstore
from bitstore import TableError
from bitstore.tables import fingerprint
from bitstore.tables.readers import arrow, find_files
from tests import sizes


def test_wide_row_groups_are_staged_in_strips(shop, read, tmp_path, shrink, hook):
    shrink(sizes.SMALL_PARQUET_PAGES)
    hook(arrow, "batch_rows", lambda *_: 16)
    shop.to_parquet(tmp_path / "shop.parquet")
    read(tmp_path / "shop.parquet", "target").assert_same(read(shop, "target"))


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_partitions_are_columns(writer, shop, read, tmp_path):
    shop["city"] = shop["city"].replace({"Zürich": "a/b=c", "None": None})
    shop = shop.assign(_year=[2023, 2024] * 45, key=np.arange(90))
    if writer == "pandas":
        shop.to_parquet(tmp_path, partition_cols=["_year", "city"], index=False)
    else:
        pl.from_pandas(shop).write_parquet(tmp_path, partition_by=["_year", "city"])
    frame = read(shop, "target", id="key")
    for source in (
        tmp_path,
        tmp_path / "*/*/*.parquet",
        tmp_path / "_year=*",
        list(tmp_path.rglob("*.parquet")),
    ):
        assert read(source, "target", id="key").kinds == frame.kinds
        got = read(source, like=frame)
        rows = np.asarray(got.block.ids).astype(int)
        assert sorted(rows) == list(range(90))
        np.testing.assert_array_equal(got.numbers, frame.numbers[rows])
        np.testing.assert_array_equal(got.codes, frame.codes[rows])
    assert set(read(tmp_path / "_year=2024", like=frame).numbers[:, -1]) == {2024}


def test_equal_files_in_two_partitions_are_different_rows(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5] * 2, "shop": ["a", "a", "b", "b"]})
    frame.to_parquet(tmp_path / "t", partition_cols=["shop"], index=False)
    found = set(map(fingerprint, find_files(tmp_path / "t")))
    assert len(found) == 2 and found == set(map(fingerprint, tmp_path.rglob("*.parquet")))
    store = bitstore.build(tmp_path / "t", tmp_path / "t" / "store", "shop", nodes=64)
    assert list(store.target) == ["a", "a", "b", "b"] and len(find_files(tmp_path / "t")) == 2


def test_a_folder_is_read_at_any_depth_and_under_any_name(shop, read, tmp_path, caplog):
    parts = {"a.parquet": shop[:30], "b/000000_0": shop[30:50], "b/c/d.pq": shop[50:]}
    for name, rows in (parts | {"_temporary/0.parquet": shop, ".hidden.parquet": shop}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        rows.to_parquet(tmp_path / name)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "more.csv").write_text("x\n1\n")
    read(tmp_path, "target").assert_same(read(shop, "target"))
    assert "not Parquet: 'more.csv'." in caplog.text
    (tmp_path / "b/000001_0").write_bytes((tmp_path / "a.parquet").read_bytes()[:-9])
    with pytest.raises(TableError, match="000001_0 is cut off"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "marker"),
    [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/x")],
)
def test_tables_that_keep_deleted_rows_are_refused(name, marker, shop, read, tmp_path):
    for file in (marker, "data/old.parquet"):
        (tmp_path / "lake" / file).parent.mkdir(parents=True)
        shop.to_parquet(tmp_path / "lake" / file)
    for source in ("", "lake", "lake/data", "lake/**/*.parquet"):
        with pytest.raises(TableError, match=f"lake is a table in {name} format"):
            read(tmp_path / source)
    with pytest.raises(TableError, match=name):
        read([tmp_path / "lake/data/old.parquet"])


@pytest.mark.parametrize("names", [["order"], [None], ["order", "part"]])
def test_an_index_is_a_column_only_on_request(names, shop, read, tmp_path):
    levels = [np.arange(90) ** 2, np.arange(90) // 7][: len(names)]
    shop.index = (
        pd.MultiIndex.from_arrays(levels, names=names) if names[1:] else pd.Index(levels[0], name=names[0])
    )
    shop.to_parquet(tmp_path / "pandas")
    sources = [shop, tmp_path / "pandas", pa.Table.from_pandas(shop)]
    if len(names) == 1:
        dd.from_pandas(shop, 2).to_parquet(tmp_path / "dask")
        sources += [tmp_path / "dask", dd.from_pandas(shop, 2)]
    for source in sources:
        assert list(read(source).kinds) == list(shop)
    if names[0]:
        assert read(tmp_path / "pandas", id="order").block.ids.tolist() == list(map(str, levels[0]))
        kept = read(tmp_path / "pandas", keep="order")
        for source in sources:
            assert list(read(source, like=kept).numbers[:, -1]) == list(levels[0])
        assert fingerprint(sources[2]) != fingerprint(pa.Table.from_pandas(shop.rename(lambda key: key + 1)))


def test_pandas_types_survive_parquet_and_arrow(read, tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2021-11", periods=3, freq="M").repeat(4),
            "quarter": pd.period_range("2021Q3", periods=4, freq="Q").repeat(3),
            "band": pd.interval_range(0, 2).repeat(6),
            "shop": pd.Categorical([10, 20, None] * 4),
            "dose": pd.Categorical([0.5, 2.0] * 6),
            "day": pd.Categorical(pd.to_datetime(["2024-01-01", "2024-03-01"] * 6)),
            "wait": pd.to_timedelta(np.arange(12), "min"),
        }
    )
    frame.to_parquet(tmp_path / "file")
    pq.write_table(pa.Table.from_pandas(frame).replace_schema_metadata(), tmp_path / "no_metadata")
    for source in (tmp_path / "file", tmp_path / "no_metadata", pa.Table.from_pandas(frame)):
        assert read(source).table.schema == read(frame).table.schema
        read(source).assert_same(read(frame))


def test_sparks_far_dates_do_not_wrap(read, tmp_path):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)]
    pq.write_table(
        pa.table({"to": days}), tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert list(read(tmp_path / "t").numbers[:, 0]) == [253402214400, -14831769600]


TAGS, WORDS, NUMBERS = [["a", "b"], None, ["c", "a"]] * 4, ["u", "u", None] * 4, [7, None, -2] * 4
EXOTIC = {
    "lists of categoricals": (TAGS, lambda v: pl.Series(v, dtype=pl.List(pl.Categorical))),
    "lists of enums": (TAGS, lambda v: pl.Series(v, dtype=pl.List(pl.Enum(["c", "b", "a"])))),
    "arrays of text": (TAGS, lambda v: pl.Series(v, dtype=pl.Array(pl.String, 2))),
    "128 bits": (NUMBERS, lambda v: pl.Series(v, dtype=pl.Int128)),
    "past 64 bits": ([2**70, None, 5] * 4, lambda v: pl.Series(v, dtype=pl.Int128)),
    "lists of 128 bits": ([[1, 2], [3, 5]] * 6, lambda v: pl.Series(v, dtype=pl.List(pl.Int128))),
    "objects": (WORDS, lambda v: pl.Series(v, dtype=pl.Object)),
    "list views": (TAGS, lambda v: pa.array(v, pa.list_view(pa.string()))),
    "runs": (WORDS, lambda v: pc.run_end_encode(pa.array(["x", *v]))[1:]),
    "binary views": (WORDS, lambda v: pa.array(v, pa.binary_view())),
}


@pytest.mark.parametrize("form", EXOTIC)
def test_rare_types_are_read_as_their_values(form, read):
    values, convert = EXOTIC[form]
    cells = convert(values)
    table = pl.DataFrame({"v": cells}) if isinstance(cells, pl.Series) else pa.table({"v": cells})
    got, expected = read(table), read({"v": values})
    got.assert_same(expected)
    for name, array in expected.block.arrays.items():
        np.testing.assert_equal(got.block.arrays[name].tolist(), array.tolist())
    assert fingerprint(table)


def test_128_bit_integers_as_labels_and_in_parquet(read, tmp_path):
    labels = pl.Series("y", [1, 0, 1, 0], pl.Int128)
    assert read(np.eye(4), labels).labels == [1, 0, 1, 0]
    labels.to_frame().write_parquet(tmp_path / "t")
    with pytest.raises(TableError, match="a type that Arrow cannot read"):
        read(tmp_path / "t")

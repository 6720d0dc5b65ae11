"""The same table gives the same bits and labels, however it arrives, in training and in prediction."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import example, given, settings, strategies as st

from bitstore.layer import fit_layer
from bitstore.runtime import Plan
from bitstore.schema import FULL
from bitstore.tables import open_table
from tests.tables.every_type import KINDS, assert_same_cells, every_type, whole


def as_csv(frame, folder, **style):
    frame.to_csv(folder / "table.csv", index=False, **style)
    return folder / "table.csv"


def as_european_csv(frame, folder):
    written = frame.assign(day=frame["day"].dt.strftime("%d.%m.%Y"), term=frame["term"].str.replace(".", ","))
    return as_csv(written, folder, sep=";", decimal=",", encoding="utf-16")


def as_parquet(frame, folder):
    frame.set_axis(pd.Index(np.arange(len(frame)) ** 2, name="order")).to_parquet(folder / "table.parquet")
    return folder / "table.parquet"


def as_several_files(frame, folder):
    frame[:50].to_parquet(folder / "part2.parquet")
    frame[50:].iloc[:, ::-1].to_csv(folder / "part10.csv.gz", index=False)
    return [folder / "part2.parquet", folder / "part10.csv.gz"]


def as_workbook(frame, folder):
    """A sheet has no zones, periods or lists, so pandas' users write those as text."""
    texts = {
        name: frame[name].map(str, na_action="ignore") for name in ("seen", "month", "tags", "embedding")
    }
    frame.assign(**texts, wait=frame["wait"].astype(str)).to_excel(folder / "table.xlsx", index=False)
    return folder / "table.xlsx"


def as_records(frame, folder=None):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def as_json_lines(frame, folder):
    (folder / "table.jsonl").write_text("\n".join(json.dumps(row, default=str) for row in as_records(frame)))
    return folder / "table.jsonl"


def with_numpy_lists(frame):
    return frame.assign(
        **{name: frame[name].map(np.array, na_action="ignore") for name in ("tags", "embedding")}
    )


FORMATS = {
    "csv": as_csv,
    "european csv": as_european_csv,
    "csv of numpy lists": lambda frame, folder: as_csv(with_numpy_lists(frame), folder, sep="\t"),
    "csv through pandas": lambda frame, folder: pd.read_csv(as_csv(frame, folder)),
    "csv through polars": lambda frame, folder: pl.read_csv(as_csv(frame, folder)),
    "parquet": as_parquet,
    "parquet through pandas": lambda frame, folder: pd.read_parquet(as_parquet(frame, folder)),
    "several files": as_several_files,
    "workbook": as_workbook,
    "json lines": as_json_lines,
    "records": as_records,
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
    "polars": lambda frame, _: pl.from_pandas(frame.astype({"month": str})),
    "nullable types": lambda frame, _: frame.convert_dtypes(),
    "arrow types": lambda frame, _: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categoricals": lambda frame, _: frame.astype(
        dict.fromkeys(["plan", "doors", "job", "label"], "category")
    ),
    "dask": lambda frame, _: dd.from_pandas(frame, npartitions=3),
}


def labels_of(table):
    return [table.target.labels[code] for code in whole(table).target]


def bits_of(table):
    layer = fit_layer(table, 1024, "mixed", plan=Plan.of(None))
    return layer, layer.encode(whole(table))


def once_in_each_format(test):
    for seed, form in enumerate(FORMATS):
        test = example(form=form, seed=seed)(test)
    return test


@once_in_each_format
@settings(max_examples=5)
@given(form=st.sampled_from(list(FORMATS)), seed=st.integers(0, 1000))
def test_the_same_table_gives_the_same_bits(form, seed, tmp_path_factory):
    frame = every_type(seed)
    source = FORMATS[form](frame, tmp_path_factory.mktemp("formats"))
    expected, table = (open_table(each, target="label", rules=FULL) for each in (frame, source))
    assert {column.name: column.kind for column in table.schema.columns} == KINDS
    assert [column.levels for column in table.schema.columns] == [c.levels for c in expected.schema.columns]
    assert labels_of(table) == labels_of(expected) and set(labels_of(table)) == {"Churn", "stay"}
    assert_same_cells(whole(table), whole(expected))
    (layer, bits), (other, other_bits) = bits_of(expected), bits_of(table)
    np.testing.assert_array_equal(other_bits, bits)
    np.testing.assert_array_equal(layer.transform(source).words(), bits)
    np.testing.assert_array_equal(other.transform(frame).words(), bits)
    assert labels_of(open_table(source, like=layer.schema, like_target=expected.target)) == labels_of(
        expected
    )

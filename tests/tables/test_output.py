import csv
import errno
import sys
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import typer
from typer.testing import CliRunner

from bitstore import TableError
from bitstore.cli.reading import reads_table
from bitstore.tables import ReadOptions, check_output, write_table

FORMULAS = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "-A1", "\u00a0=A1"]
HARMLESS = [
    "+",
    "-",
    "-1",
    "+1",
    "-1.5e-3",
    "<=50K",
    "a=b",
    "++",
    "007",
    'say "hi", twice',
    "a\r=1+1",
    "a\n=1",
]


def test_csv_escapes_formulas_and_nothing_else(tmp_path):
    frames = [pd.DataFrame({"=name": cells, "n": -1.5}) for cells in (FORMULAS, pd.Categorical(HARMLESS))]
    write_table(tmp_path / "out.csv", frames)
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "n"] and frames[0].iloc[0, 0] == "=1+1"
    assert rows == [[cell, "-1.5"] for cell in [f"'{cell}" for cell in FORMULAS] + HARMLESS]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_cells_are_written_as_pandas_writes_them(name, tmp_path):
    frame = pd.DataFrame(
        {
            "float": [1.0, -3.0, 0.1 + 0.2, None, 1e22],
            "float32": pd.array([0.1, 2, None, -0.25, float("inf")], "float32"),
            "integer": pd.array([2**60 + 1, None, 0, -1, 5], "Int64"),
            "bool": [True, False, True, True, False],
            7: [1, "a\tb", None, 'é, "x"', -2.5],
            "level": pd.Categorical(["a", None, "", "b", "a"]),
            "time": pd.to_datetime(["2024-01-01 10:00", None, *["2024-03-01 00:30"] * 3]),
            "day": np.array(["1700-01-31", "NaT", "1969-12-31", "2024-02-29", "9999-12-31"], "M8[us]"),
            "milli": np.array([1500, -1500, 0, 0, 86_400_000], "M8[ms]").astype("M8[ns]"),
            "nano": np.array([1, -1, 0, 0, 2**60], "M8[ns]"),
            "zoned": pd.date_range("2024-03-30", periods=5, tz="Europe/Paris"),
        }
    )
    for columns in (frame, frame[["level"]], frame[:0]):
        write_table(tmp_path / name, [columns], overwrite=True)
        expected = columns.to_csv(index=False, sep="\t" if name.endswith("tsv") else ",", lineterminator="\n")
        assert (tmp_path / name).read_text(encoding="utf-8") == expected


def test_parquet_keeps_text_and_types(tmp_path):
    frames = [pd.DataFrame({"label": [None], "n": 1}), pd.DataFrame({"label": FORMULAS, "n": 2})]
    write_table(tmp_path / "out.parquet", frames)
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert written["label"].tolist()[1:] == FORMULAS and written["n"].dtype == int


def test_a_terminal_gets_no_control_codes(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_table("-", [pd.DataFrame({"a": ["\x1b[2Jx"]})])
    assert capsys.readouterr().out == "a\n\\x1b[2Jx\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_output_is_replaced_only_when_asked_and_whole(name, file, tmp_path):
    def until_the_disk_is_full():
        yield pd.DataFrame({"a": [1]})
        raise OSError(errno.ENOSPC, "No space left on device")

    path = file("precious", name)
    with pytest.raises(TableError, match="overwrite=True"):
        write_table(path, [pd.DataFrame({"a": [1]})])
    with pytest.raises(TableError, match="No space"):
        write_table(path, until_the_disk_is_full(), overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "precious"
    write_table(path, [pd.DataFrame({"a": [1]})], overwrite=True)
    assert path.read_bytes() != b"precious"


def test_bad_outputs_are_refused_early(tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "out.csv", tmp_path / "out.xlsx"):
        with pytest.raises(TableError):
            check_output(path, overwrite=True)


def test_flags_become_read_options():
    app, seen = typer.Typer(), []

    @app.command()
    @reads_table
    def command(name: str, reading: dict[str, Any], nodes: int = 1):
        seen.append((name, nodes, reading))

    for flags in ([], ["--no-header", "--drop", "a", "--drop", "2", "--month-first", "--skip-rows", "0"]):
        CliRunner().invoke(app, ["t.csv", *flags], catch_exceptions=False)
    given = {"header": False, "drop": ["a", "2"], "dayfirst": False, "skip_rows": 0}
    assert seen == [("t.csv", 1, {}), ("t.csv", 1, given)] and ReadOptions(**given).drop == ("a", "2")


def test_workers_write_the_same_rows_in_order(tmp_path):
    numbers = np.random.default_rng(0).choice([0.25, -3, 0, 1e21, np.inf, np.nan], 60_000)
    frame = pd.DataFrame({"row": range(len(numbers)), "x": numbers, "note": ["a,b", "c"] * 30_000})
    frame["half"] = np.arange(len(frame), dtype=np.float32).clip(0, 9).astype(np.float16) / 2
    write_table(tmp_path / "one.csv", [frame])
    write_table(tmp_path / "three.csv", [pa.RecordBatch.from_pandas(frame)], workers=3)
    assert (tmp_path / "one.csv").read_bytes() == (tmp_path / "three.csv").read_bytes()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "three.csv"), frame.astype({"half": float}))

"""Totals and subtotals are no data, in whatever form a table comes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

import bitstore
from bitstore import TableError


def sales(n_rows=120):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "region": np.repeat(["east", "north", "south", "west"], n_rows // 4),
            "units": random.integers(1, 30, n_rows),
            "margin": random.normal(0, 50, n_rows).round(2),
            "revenue": random.gamma(3, 100, n_rows).round(2),
        }
    )


def sums_of(rows, label):
    return pd.DataFrame([{"region": label, **rows.sum(numeric_only=True)}])


def with_total(frame, label="Total"):
    return pd.concat([frame, sums_of(frame, label)], ignore_index=True)


def saved(frame, path):
    writers = {".csv": frame.to_csv, ".parquet": frame.to_parquet}
    if path.suffix in writers:
        writers[path.suffix](path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    return path


FORMS = {
    "frame": lambda frame, _: frame,
    "arrow": lambda frame, _: pa.table(frame),
    "dask": lambda frame, _: dd.from_pandas(frame, 3),
    "parquet": lambda frame, folder: saved(frame, folder / "sales.parquet"),
    "json": lambda frame, folder: saved(frame, folder / "sales.jsonl"),
    "csv": lambda frame, folder: saved(frame, folder / "sales.csv"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n_rows", "label"), [(12, "Total"), (120, None), (3000, "all regions")])
def test_a_last_row_of_sums_is_left_out(form, n_rows, label, read, tmp_path):
    source = FORMS[form](with_total(frame := sales(n_rows), label), tmp_path)
    got = read(source, "revenue")
    got.assert_same(read(frame, "revenue"))
    assert "sums" in got.notes
    assert len(read(source, "revenue", skip_footer=0).block) == n_rows + 1
    assert len(read(source, "revenue", skip_footer=3).block) == n_rows - 2


def test_a_frames_totals_are_left_out_of_stores_and_scores_but_every_row_is_predicted(tmp_path):
    frame = sales().drop(columns="region")
    frame.loc["Total"] = frame.sum()
    X, y = frame.drop(columns="revenue"), frame["revenue"]
    store = bitstore.build(X, tmp_path / "store", y, nodes=64)
    assert store.target.tolist() == y.tolist()[:-1]
    model = bitstore.train(store, model="ridge")
    assert len(model.predict(X)) == len(bitstore.predict(model, X)) == 121
    assert bitstore.score(model, frame) == bitstore.score(model, frame[:-1])
    assert bitstore.append(store.location, frame * 2).n_rows == 240
    assert len(bitstore.RandomLayer(64).fit_transform(frame)) == 121
    assert len(bitstore.Ridge().fit(X, y).predict(X)) == 121


@pytest.mark.parametrize("form", ["frame", "sales.parquet", "sales.csv", "sales.jsonl"])
@pytest.mark.parametrize("n_rows", [12, 2000])
@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("label", ["{} Total", "Subtotal"])
def test_subtotals_are_refused_with_their_rows(form, n_rows, above, label, read, tmp_path):
    groups = ([rows, sums_of(rows, label.format(region))] for region, rows in sales(n_rows).groupby("region"))
    frame = pd.concat([part for group in groups for part in group[:: -1 if above else 1]], ignore_index=True)
    source = frame if form == "frame" else saved(frame, tmp_path / form)
    with pytest.raises(TableError, match=f"subtotals, first in rows {1 if above else n_rows // 4 + 1}, "):
        read(source, "revenue")
    assert len(read(source, "revenue", skip_footer=0).block) == n_rows + 4
    assert len(read(source, "revenue", every_row=True).block) == n_rows + 4


def test_a_total_above_the_table_is_refused(read):
    with pytest.raises(TableError, match="first in row 1, "):
        read(pd.concat([sums_of(sales(), "Grand total"), sales()]))


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(4, 300))
def test_ordinary_numbers_have_no_subtotals(read, seed, n):
    random = np.random.default_rng(seed)
    columns = [
        random.integers(-3, 4, n),
        random.poisson(1, n),
        random.integers(1, 10, n) * 100,
        random.normal(size=n).round(1),
        random.lognormal(3, 2, n).round(2),
        random.exponential(size=n).cumsum(),
        np.arange(n),
        np.full(n, 12345.67),
        np.resize([105, 250, 355], n),
        2.0 ** (np.arange(n) % 30),
        *[np.linspace(0, 1, n)] * 3,
    ]
    readings = (random.normal(0, 4, (3, n)).round() * 9.81 / 256).round(4)
    changes = np.diff(random.normal(0, 0.25, n + 1).cumsum().round(1))
    frame = pd.DataFrame(np.transpose([*columns, *readings, changes])).add_prefix("x")
    # A last row of zeros is no total, whatever the others add up to.
    frame.loc[n] = 0
    frame.insert(0, "film", np.where(np.arange(n + 1) % 40 == 30, "Total Recall", "Alien"))
    assert read(frame, drop_identifiers=False).table.n_rows == n + 1


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize(
    "notes",
    [
        "\nOffice of Figures, Yearly Outlook, May 2021\n",
        "Source: the shop\n",
        "\nNotes\nAll sums are in euros, rounded, gross, and final, for 2021\n\n* estimated\n\n",
        "\nSymbols,,,\n:,no figure,,\ne,estimate,,\n",
    ],
)
def test_notes_below_a_text_file_are_left_out(separator, notes, read, file):
    got = read(file(sales().to_csv(index=False, sep=separator) + notes), "revenue")
    got.assert_same(read(sales(), "revenue"))
    assert "below the table" in got.notes


@pytest.mark.parametrize("end", ["\neast,12\n", "east side\n", "\nSource: the shop\neast,1,2.5,3\n"])
def test_a_row_that_was_cut_off_is_no_note(end, read, file):
    with pytest.raises(TableError, match="where the table has 4"):
        read(file(sales().to_csv(index=False) + end))


def test_rows_below_a_blank_line_are_data_and_a_legend_with_numbers_is_refused(read, file):
    table = sales().to_csv(index=False)
    assert read(file(table + "\nisles,3,unknown,2.5\nisles,,,1\nisles,1,2,3\n")).table.n_rows == 123
    with pytest.raises(TableError, match="skip_footer=2"):
        read(file(table + "\n,1,means one,\n,2,means two,\n"))


@pytest.mark.parametrize(
    "row", ["Ed,5,12", "Total,5,12", "Average,1,", "Maria de la Cruz,,", ",,", "Ed,-,?", "Who is this one?,,"]
)
@pytest.mark.parametrize("header", ["name,x,z\n", ""])
def test_each_row_with_the_tables_cells_is_predicted(row, header, read, file):
    rows = ["Ann,1,2", "Bo,1,1", "Cy,1,4", "Di,1,2", "Bo,1,3"]
    trained = read(file(header + "\n".join(rows * 9), "old.csv"), header=bool(header))
    for place in (0, 2, 5):
        new = file(header + "\n".join([*rows[:place], row, *rows[place:]]))
        assert read(new, like=trained, every_row=True).table.n_rows == 6


@pytest.mark.parametrize(
    "end", ["\nSource: the shop\n", "\n,Symbols,,\n,:,no figure,\n", ",,,\n" * 3, "\n\n"]
)
def test_what_cannot_be_a_row_is_not_predicted(end, read, file):
    path = file(sales().to_csv(index=False) + end)
    assert read(path, like=read(sales(), "revenue"), every_row=True).table.n_rows == 120


def test_predict_gives_a_result_for_a_last_row_that_holds_the_sums(file, tmp_path):
    model = bitstore.train(bitstore.build(sales(), tmp_path / "store", "revenue", nodes=64), model="ridge")
    assert len(bitstore.predict(model, file(with_total(sales()).to_csv(index=False)))) == 121

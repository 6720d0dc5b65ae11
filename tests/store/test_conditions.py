"""A condition picks the rows that pandas' `query` picks from the source, and runs no other code."""

import operator
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError

N = 200
LONG = [2**62 + step for step in (0, 1, 2, 1025)]
GRADES = ["low", "mid", "high"]
# For each column, its type and the values that its cells and the conditions are drawn from.
COLUMNS = {
    "n": ("int64", [-3, 0, 1, 2, 7]),
    "x": ("float64", [-1.5, 0.1, 0.3, 2.0, None]),
    "dose": ("float32", [0.1, 0.2, 0.7, 1.0, None]),
    "post": ("int64", LONG),
    "hashed": ("uint64", [2**64 - 1, 2**64 - 2, 2**63, 5]),
    "count": ("Int64", [1, 2, *LONG[:2], None]),
    "grade": (pd.CategoricalDtype(GRADES, ordered=True), [*GRADES, None]),
    "city": (None, ["Lima", "Oslo", "La Paz", "?", None]),
    "note": ("string[python]", ["a", "b", None]),
    "ok": ("boolean", [True, False, None]),
    "flag": ("bool", [True, False]),
    "day": ("datetime64[us]", ["2024-01-05", "2024-03-01", "2024-03-01 12:30", None]),
}
NUMBERS = ["n", "x", "dose"]
ORDERS = ["<", "<=", ">", ">="]


def generated(random):
    def cells(dtype, values):
        return pd.Series([values[at] for at in random.integers(len(values), size=N)], dtype=dtype)

    return pd.DataFrame({name: cells(*about) for name, about in COLUMNS.items()})


def condition(random, names, depth=2):
    def one_of(items):
        return items[random.integers(len(items))]

    if depth and random.random() < 0.6:
        left, right = (condition(random, names, depth - 1) for _ in range(2))
        return one_of([f"({left}) and ({right})", f"({left}) | ({right})", f"~({left})", f"not ({left})"])
    name = one_of(names)
    one, other = (one_of([value for value in COLUMNS[name][1] if value is not None]) for _ in range(2))
    forms = [f"{name}.isna()", f"{name} {one_of(ORDERS)} {one!r}", f"{one!r} {one_of(ORDERS)} {name}"]
    if name != "day":  # pandas finds no date equal to text.
        forms += [
            f"{name} {one_of(['==', '!='])} {one!r}",
            f"{name} {one_of(['in', 'not in'])} {[one, other]}",
        ]
    if name in NUMBERS:
        sums = f"{name} {one_of('+-*/')} {one_of([each for each in NUMBERS if each in names])}"
        forms += [
            f"{sums} {one_of(ORDERS)} {one}",
            f"{one} < {name} <= {other}",
            f"abs({name}) ** 2 % 3 > 0.5",
        ]
    if name in ("ok", "flag"):
        forms = [name, f"~{name}", f"{name} {one_of(['==', '!='])} {one}", f"{name}.notna()"]
    if name == "city":
        forms += ["city.str.startswith('L', na=False)", "city.str.len() > 4"]
    if name == "day":
        forms += ["day.dt.month == 3"]
    return one_of(forms)


def rows(store, where):
    try:
        return list(store.select(where=where).rows)
    except BitstoreError as error:
        if "No row meets" not in str(error):
            raise
        return []


@pytest.mark.parametrize("source", ["frame", "carried", "text"])
def test_generated_conditions_pick_the_rows_that_pandas_picks(path, tmp_path, source):
    random = np.random.default_rng(len(source))
    table = given = generated(random)
    if source == "text":
        table = table[["n", "x", "post", "hashed", "flag", "day"]]
        table.to_csv(given := tmp_path / "table.csv", index=False, date_format="%Y-%m-%d %H:%M")
    store = bitstore.build(given, path, nodes=64, carry=list(table)[1:] if source == "carried" else [])
    for _ in range(150):
        where = condition(random, list(table))
        assert rows(store, where) == table.query(where, engine="python").index.tolist(), where


def test_a_table_of_several_blocks_is_judged_as_a_whole(path):
    table = pd.DataFrame({"x": np.arange(150_000) // 3 * 2})
    store = bitstore.build(table, path, nodes=64)
    assert len(list(store.frames())) > 1
    for where in ("x % 7 == index % 5", "x > x.mean()", "x > x.shift()", "index in x", "~x.duplicated()"):
        assert rows(store, where) == table.query(where, engine="python").index.tolist(), where


def test_several_conditions_must_all_hold(path):
    table = generated(np.random.default_rng(0))
    store = bitstore.build(table, path, nodes=64)
    both = table.query("(n > 0 or flag) and x > x.mean()").index.tolist()
    assert rows(store, ["n > 0 or flag", "x > x.mean()"]) == both


def test_the_target_and_the_id_are_compared_in_their_own_types(path):
    table = generated(np.random.default_rng(0))[["x", "grade"]].assign(key=2**62 + np.arange(N))
    store = bitstore.build(table, path, "grade", id="key", nodes=64)
    pd.testing.assert_frame_equal(store.table(), table)
    for where in ("grade >= 'mid'", f"key > {2**62 + 150}", f"key in [{2**62 + 1}]"):
        assert rows(store, where) == table.query(where).index.tolist()


def test_long_decimals_are_compared_digit_for_digit(path):
    amounts = [Decimal(f"12345678901234567.{cents:02}") for cents in range(30)]
    store = bitstore.build(pd.DataFrame({"x": np.arange(31) % 4, "amount": [*amounts, None]}), path, nodes=64)
    for sign, compare in {"==": operator.eq, ">": operator.gt, "<=": operator.le}.items():
        expected = [row for row, amount in enumerate(amounts) if compare(amount, amounts[7])]
        assert rows(store, f"amount {sign} {amounts[7]}") == expected
    assert rows(store, "amount * 100 % 100 - x == 28") == [28, 29]
    assert rows(store, f"amount not in [{amounts[0]}]") == list(range(1, 31))


@pytest.mark.parametrize(("spelling", "first_of_march"), [("%d/%m/%Y", "01/03/2024"), ("%m/%d/%y", "3/1/24")])
def test_a_date_is_read_as_the_columns_own_were(path, tmp_path, spelling, first_of_march):
    days = pd.date_range("2024-01-01", periods=100)
    pd.DataFrame({"day": days.strftime(spelling)}).to_csv(file := tmp_path / "days.csv", index=False)
    store = bitstore.build(file, path, nodes=64)
    assert (
        rows(store, f"day >= '{first_of_march}'") == rows(store, "day >= '2024-03-01'") == [*range(60, 100)]
    )
    assert rows(store, f"day not in ['{first_of_march}', '2024-01-01']") == [*range(1, 60), *range(61, 100)]


def test_a_date_that_could_be_either_is_refused(path):
    store = bitstore.build(pd.DataFrame({"day": pd.date_range("2024-01-01", periods=100)}), path, nodes=64)
    assert rows(store, "day == '13/01/2024'") == [12]
    with pytest.raises(BitstoreError, match="ambiguous"):
        store.select(where="day >= '01/03/2024'")


def test_a_level_is_found_under_all_its_spellings(path, tmp_path):
    (file := tmp_path / "plans.csv").write_text("x,plan\n" + "1,Pro\n2, Pro\n3,pro\n4,basic\n5,?\n" * 4)
    store = bitstore.build(file, path, nodes=64)
    for where, found in {
        "plan == 'Pro'": [1, 2, 3],
        "plan != 'pro'": [4, 5],
        "plan.str.fullmatch('pro', na=False)": [3],
        "plan != '?'": [1, 2, 3, 4],
    }.items():
        assert sorted(set(store.select(where=where).table().x)) == found, where


@pytest.mark.parametrize(
    "where",
    [
        "x.to_csv('{file}')",
        "x.pipe(open('{file}', 'w').write)",
        "__import__('os').mkdir('{file}')",
        "x.__class__.__name__ == 'Series'",
        "x.values.tofile('{file}')",
        "@pd.DataFrame().to_csv('{file}')",
        "x.apply('to_csv', args=('{file}',))",
        "(lambda: True)()",
        "[x for x in x]",
        "f'{{x.to_csv}}' == 'a'",
        "x > 9 ** 9 ** 9",
        "x > 1 << 10 ** 10",
        "city == 'a' * 10 ** 10",
        "city * 10 ** 10 == 'a'",
        "x in [1] * 10 ** 10",
        "city == '%10000000000d' % 1",
        "city.str.repeat(10 ** 10) == 'a'",
        "city.cumsum() == 'a'",
        "-" * 100_000 + "x > 0",
    ],
    ids=lambda where: where[:30],
)
def test_anything_else_is_refused_and_not_run(path, tmp_path, where):
    store = bitstore.build(pd.DataFrame({"x": [1, 2] * 5, "city": ["Lima", "Oslo"] * 5}), path, nodes=64)
    with pytest.raises(BitstoreError, match=r"cannot|not a condition|neither"):
        store.select(where=where.format(file=(tmp_path / "written").as_posix()))
    assert not (tmp_path / "written").exists()

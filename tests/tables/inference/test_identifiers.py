import numpy as np
import pandas as pd
import pytest

from bitstore.schema import BASIC, FORMAT_2_FULL, FULL

RANDOM = np.random.default_rng(0)
NAMES = ["".join(RANDOM.choice(list("abcdefgh"), 4 + n % 5)) for n in range(200)]
ADDRESSES = [f"{name}.{NAMES[n - 1]}@example.org" for n, name in enumerate(NAMES)]


def kind(read, name, cells, **options):
    return read(pd.DataFrame({name: cells, "other": 0.5}), **options).kinds[name]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("row", np.arange(1, 101), "left out"),
        ("obs", np.arange(100), "left out"),
        ("PassengerId", np.arange(892, 900), "left out"),
        ("id", RANDOM.permutation(100), "left out"),
        ("order_no", 10**6 + RANDOM.permutation(9000)[:100], "left out"),
        ("order_no", np.arange(100) ** 2, "left out"),
        ("name", [f"p{n}" for n in range(30)], "left out"),
        ("invoice", [f"2024-{n:04}" for n in range(100)], "left out"),
        ("age", np.arange(1, 101), "number"),
        ("t", np.arange(1000), "number"),
        ("said_no", RANDOM.permutation(90000)[:100], "number"),
        ("dose", np.arange(12), "number"),
        ("year", np.arange(1900, 2020), "number"),
        ("rowing_speed", np.arange(100), "number"),
        ("grid", np.arange(12), "number"),
        ("colour", ["red", "green", "blue"], "category"),
        ("x", [f"{2001 + n // 50}-W{n % 50 + 1:02}" for n in range(100)], "category"),
        ("x", [f"{n % 12 + 1}/{88 + n // 12}" for n in range(100)], "category"),
        ("x", [f"2020年{n // 25 + 1}月{n % 25 + 1}日" for n in range(100)], "category"),
        ("month", [f"{['janv', 'févr', 'avr'][n % 3]}-{60 + n // 3}" for n in range(99)], "category"),
    ],
)
def test_what_is_left_out(name, values, expected, read, small_batches):
    got = read(pd.DataFrame({name: values, "other": 0.5}))
    assert got.kinds[name] == expected and (f"keep='{name}'" in got.notes) == (expected == "left out")
    assert (
        kind(read, name, values, keep=name) == kind(read, name, values, drop_identifiers=False) != "left out"
    )


def test_any_counter_is_left_out_if_the_classes_come_in_blocks(read, small_batches):
    frame, classes = pd.DataFrame({"x": np.arange(90), "other": 0.5}), np.repeat(["a", "b", "c"], 30)
    for labels, expected in ((classes, "left out"), (RANDOM.permutation(classes), "number")):
        assert read(frame, labels).kinds["x"] == read(frame.assign(y=labels), "y").kinds["x"] == expected
    assert read(frame, np.arange(90) / 7).kinds["x"] == "number"


def test_a_layer_of_format_2_is_inferred_again_as_it_was(read):
    assert kind(read, "age", np.arange(100), rules=FORMAT_2_FULL) == "left out"


def test_counters_that_restart_in_each_file_and_indexes_with_gaps(read, file):
    frame = pd.DataFrame({"n": np.arange(60), "hour": np.arange(60) % 24})
    kinds = read([file(frame.set_axis(frame.index**2).to_csv(), name) for name in "ab"]).kinds
    assert kinds == {"column1": "left out", "n": "left out", "hour": "number"}


def test_the_reset_index_of_a_sample_is_left_out(read):
    frame = pd.DataFrame({"x": np.arange(400) / 7}).sample(50, random_state=0)
    assert read(frame.reset_index()).kinds == {"index": "left out", "x": "number"}


def test_other_whole_numbers_that_differ_are_kept_without_a_remark(read):
    numbers = 10**6 + RANDOM.permutation(10**5)[:50]
    got = read(pd.DataFrame({"account": np.sort(numbers), "Votes Yes": numbers, "Votes No": numbers[::-1]}))
    assert set(got.kinds.values()) == {"number"} and not got.notes


@pytest.mark.parametrize("rules", [BASIC, FULL], ids=["basic", "full"])
@pytest.mark.parametrize(
    "odd",
    [["N/A"], ["josé@example.org"], ["ask the front desk"], ["unknown"] * 150, [None] * 700],
    ids=lambda c: c[0],
)
def test_addresses_are_judged_by_the_share_of_cells(odd, rules, read):
    assert kind(read, "contact", odd + ADDRESSES, rules=rules) == "left out"


@pytest.mark.parametrize("odd", [["N/A"], ["é"], ["not known"], ["N/A"] * 80], ids=lambda cells: cells[0])
@pytest.mark.parametrize(
    "codes",
    [
        [name.upper() for name in NAMES],
        [f"{name}{name}"[:8] for name in NAMES],
        [f"Guest {n}" for n in range(200)],
    ],
)
def test_codes_are_judged_by_the_share_of_cells(odd, codes, read):
    assert kind(read, "x", odd + codes) == "left out"

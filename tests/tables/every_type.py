"""A generated table with every kind of column, for tests."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

WORDS = [
    "good",
    "bad",
    "late",
    "refund",
    "tasty",
    "stale",
    "again",
    "never",
    "très",
    "быстро",
    "parcel",
    "box",
]
KINDS = {
    "amount": "number",
    "count": "number",
    "term": "number",
    "day": "date",
    "seen": "date",
    "month": "date",
    "clock": "date",
    "wait": "date",
    "member": "boolean",
    "plan": "category",
    "doors": "category",
    "job": "category",
    "review": "text",
    "tags": "set",
    "embedding": "vector",
}


def every_type(seed, n=120):
    random = np.random.default_rng(seed)

    def gaps(values):
        return pd.Series(values).mask(random.random(n) < 0.1)

    def phrases(count, low, high):
        return [" ".join(random.choice(WORDS, random.integers(low, high))) for _ in range(count)]

    times = pd.Timestamp("2023-01-01", tz="UTC") + pd.to_timedelta(random.integers(0, 365 * 1440, n), "min")
    zone = ["Europe/London", "America/New_York", "Asia/Kolkata", "UTC"][seed % 4]
    return pd.DataFrame(
        {
            "amount": gaps(random.normal(0, 5000, n).round(2)),
            "count": random.integers(0, 40, n),
            "term": gaps(np.where(np.arange(n) % 7, random.integers(1, 900, n) / 4 + 0.1, "Indefinite")),
            "day": gaps(pd.Timestamp("1990-01-01") + pd.to_timedelta(random.integers(0, 9999, n), "D")),
            "seen": gaps(times.tz_convert(zone)),
            "month": pd.period_range("2019-01", periods=50, freq="M")[random.integers(0, 50, n)],
            "clock": [dt.time(*random.integers(0, 24, 3)) for _ in range(n)],
            "wait": pd.to_timedelta(random.integers(0, 10**6, n), "s"),
            "member": random.random(n) < 0.5,
            "plan": gaps(random.choice(["Pro", "Pro", "pro", "Free", "São Paulo, Süd"], n)),
            "doors": random.choice(["2", "3", "4", "5more"], n),
            "job": np.resize([f"{a} {b} clerk" for a in WORDS[:6] for b in WORDS[6:]], n),
            "review": gaps(phrases(n, 5, 12)),
            "tags": gaps([phrase.split() for phrase in phrases(n, 0, 4)]),
            "embedding": gaps(random.normal(size=(n, 5)).round(4).tolist()),
            "label": random.choice(["Churn", "Churn", "churn", "stay"], n),
        }
    )


def whole(table):
    (block,) = table.blocks(10**9)
    return block


def assert_same_cells(block, expected):
    dense = [
        b.numbers.toarray() if scipy.sparse.issparse(b.numbers) else b.numbers for b in (block, expected)
    ]
    np.testing.assert_array_equal(*dense, strict=True)
    np.testing.assert_array_equal(block.codes, expected.codes, strict=True)
    assert block.arrays.keys() == expected.arrays.keys()
    for name, array in expected.arrays.items():
        if isinstance(array, pa.Array):
            assert block.arrays[name].to_pylist() == array.to_pylist(), name
        else:
            np.testing.assert_array_equal(block.arrays[name], array, name, strict=True)

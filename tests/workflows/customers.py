"""A generated table whose columns play known parts."""

import numpy as np
import pandas as pd


def customers(n_rows, seed=0):
    """`calls` and `plan` decide `churned`, where yes is rare. `age` and `plan` decide `spend`."""
    rng = np.random.default_rng(seed)
    age, calls = rng.integers(18, 80, n_rows), rng.poisson(3, n_rows)
    plan = rng.choice(["basic", "plus", "pro"], n_rows)
    risk = 1.5 * (calls - 5.5) + 2 * (plan == "basic")
    return pd.DataFrame(
        {
            "key": [f"c{seed}-{row}" for row in range(n_rows)],
            "age": age,
            "calls": calls,
            "plan": plan,
            "noise": rng.normal(size=n_rows),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=n_rows), "D"),
            "spend": (age + 40 * (plan == "pro") + rng.normal(0, 5, n_rows)).round(2),
            "shop": rng.choice(list("abcdefghij"), n_rows),
            "value": rng.integers(1, 5, n_rows) / 2,
            "churned": np.where(risk + rng.logistic(size=n_rows) > 0, "yes", "no"),
        }
    )

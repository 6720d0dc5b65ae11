"""Small generated tables that several test folders use."""

import numpy as np
import pandas as pd


def mixed_table(n_rows=120, seed=0):
    """Numbers, categories and booleans, with missing cells, a constant column and an empty one."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "colour": rng.choice(np.array(["red", "green", "blue", None], object), n_rows),
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(5, 2, n_rows)),
            "stamp": 1.7e9 + rng.integers(0, 50, n_rows) / 4,
            "flag": rng.random(n_rows) < 0.3,
            "count": rng.poisson(2, n_rows),
            "constant": 7.0,
            "empty": np.nan,
        }
    )


def signal(table):
    """A smooth part and a jump, for targets that the mixed table can predict."""
    return (table["size"].fillna(5) - 5) / 2 + 2 * (table["colour"] == "red") - table["flag"]


def classes_of(table):
    return np.array(["low", "middle", "high"], object)[np.digitize(signal(table), [-0.3, 0.9])]

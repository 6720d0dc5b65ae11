"""A generated table with every type of column, and ways to fit layers to tables."""

import numpy as np
import pandas as pd

from bitstore import RandomLayer
from tests.samples import mixed_table

WORDS = ["the", "a", "refund", "late", "great", "Tea", "tea,", "broken!", "don't", "arrived"]
WORDS += ["Москва", "ÉCOLE", "straße", "\uff46\uff55\uff4e", "很好吃", "😀"]
WORDS += [f"word{number}" for number in range(40)]
RANKS = ["Senior", "Junior", "Chief", "Acting", "Deputy", "Lead"]
ROLES = ["Nurse", "Clerk", "Driver", "Analyst", "Planner", "Officer", "Cook", "Teacher", "Guard", "Welder"]


def fitted(table, n_nodes=None, kind="mixed", **settings):
    return RandomLayer(n_nodes, kind, **settings).fit(table).layer_


def rich_table(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)

    def holes(cells):
        return [None if rng.random() < 0.05 else cell for cell in cells]

    minutes = pd.to_timedelta(rng.integers(0, 10**6, n_rows), "min")
    return mixed_table(n_rows, seed).assign(
        seen=pd.Series(pd.Timestamp("2021-03-01", tz="Asia/Tokyo") + minutes).mask(rng.random(n_rows) < 0.05),
        city=[f"c{number}" for number in rng.zipf(1.5, n_rows) % 60],
        job=holes(f"{rng.choice(RANKS)} {rng.choice(ROLES)}" for _ in range(n_rows)),
        review=holes(" ".join(rng.choice(WORDS, rng.integers(5, 20))) for _ in range(n_rows)),
        tags=holes(rng.choice(ROLES, rng.integers(1, 4)).tolist() for _ in range(n_rows)),
        embedding=holes(rng.normal(size=(n_rows, 24)).astype(np.float32).tolist()),
        term=[str(days) if days > 99 else "Indefinite" for days in rng.integers(0, 3000, n_rows)],
    )


def orders(spelling="level", gap=30, n_customers=1500):
    """After each order, a fair coin decides whether the customer returns. Only later rows could tell."""
    rng, rows = np.random.default_rng(0), []
    for number in range(n_customers):
        name = "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 6))
        customer = {"level": f"c{number}", "words": f"{name} and sons", "number": 7 * number}[spelling]
        time, returns = rng.uniform(0, 1000), True
        while returns:
            returns = rng.random() < 0.5
            rows.append((customer, round(time, 3), round(rng.normal(), 2), "yes" if returns else "no"))
            time += rng.exponential(gap)
    return pd.DataFrame(rows, columns=["customer", "t", "amount", "returns"]).sort_values(
        "t", ignore_index=True
    )

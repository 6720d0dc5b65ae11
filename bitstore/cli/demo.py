"""One store following a table of orders, which is generated and so needs no download."""

import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bitstore
from bitstore.cli.console import show, show_table
from bitstore.cli.options import computes

if TYPE_CHECKING:
    import pandas as pd

# CatBoost does better without the day, whose accidents it would learn.
_COLUMNS = ["customer", "product", "channel", "price"]
_BUILT_UNTIL, _LABELLED_UNTIL, _TESTED_FROM = "2025-08-01", "2025-07-18", "2025-10-01"


def orders(n_rows: int = 20_000) -> "pd.DataFrame":
    """A year of orders. Returns depend on the customer's habits, the price, and spells of faulty products."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    day, customer, product = (random.integers(count, size=n_rows) for count in (365, 1000, 25))
    day.sort()
    channel, price = random.choice(["web", "app", "shop"], n_rows), random.lognormal(3.5, 0.6, n_rows)
    habits = random.normal(size=1000)
    faults = np.sin(day / random.uniform(20, 50, 25)[product] + random.uniform(0, 7, 25)[product])
    risk = habits[customer] + faults + np.log(price) - (channel == "shop") - 4.5
    return pd.DataFrame(
        {
            "order": [f"o{number}" for number in range(n_rows)],
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D"),
            "customer": [f"c{number}" for number in customer],
            "product": [f"p{number}" for number in product],
            "channel": channel,
            "price": price.round(2),
            "returned": np.where(risk + random.logistic(size=n_rows) > 0, "yes", "no"),
        }
    )


@computes
def demo(*, memory: str | None) -> None:
    """Follow a generated table of orders, and predict which come back."""
    from bitstore.io.scratch import scratch_directory

    with scratch_directory() as folder:
        store = _follow(orders(), folder / "orders.zarr", memory)
        model = _compare(store, memory)
        show("\n4. Predict new orders. The store looks up their history.\n")
        show("  bitstore predict returns.model new.csv --store orders.zarr --probabilities --reasons 1\n")
        new = store.head(3, ["order", *_COLUMNS]).assign(day="2026-01-01", order=["new1", "new2", "new3"])
        result: Any = bitstore.predict(model, new, store=store, probabilities=True, reasons=1, memory=memory)
        rows = result.assign(share=result["probability_yes"].map("{:.0%}".format))
        show_table(("order", "returned", "main reason"), rows[["order", "share", "reason_1"]].values, (0, 2))
    show("\nOn a table of your own:\n")
    show("  bitstore build table.csv --target COLUMN -o table.zarr\n  bitstore evaluate table.zarr")


def _follow(table: "pd.DataFrame", path: Path, memory: str | None) -> "bitstore.Store":
    first, later = table[table["day"] < _BUILT_UNTIL], table[table["day"] >= _BUILT_UNTIL]
    is_late = first["day"] >= _LABELLED_UNTIL
    show(f"1. Build a store of {len(first):,} orders. Whether one is returned is known 14 days later.\n")
    show("  bitstore build orders.csv --target returned --id order -o orders.zarr \\")
    show("      --time day --entity customer --entity product --gap 14d\n")
    known = first.assign(returned=first["returned"].mask(is_late))
    history: dict[str, Any] = {"time": "day", "entity": ["customer", "product"], "gap": "14d"}
    bitstore.build(known, path, "returned", id="order", **history, memory=memory)

    show("2. The table changes, and the store and its history follow.\n")
    show("  bitstore update orders.zarr late_labels.csv\n  bitstore append orders.zarr more_orders.csv")
    show("  bitstore delete orders.zarr --where \"customer == 'c7'\"\n")
    bitstore.update(path, first.loc[is_late, ["order", "returned"]], memory=memory)
    bitstore.append(path, later, memory=memory)
    bitstore.delete(path, "customer == 'c7'", memory=memory)
    versions = [(each["version"], each["command"], f"{each['rows']:,}") for each in bitstore.versions(path)]
    show("")
    show_table(("version", "command", "rows"), versions, left=(0, 1))
    return bitstore.open(path)


def _compare(store: "bitstore.Store", memory: str | None) -> Any:
    from sklearn.metrics import log_loss, roc_auc_score

    past, future = f"day < '{_TESTED_FROM}'", f"day >= '{_TESTED_FROM}'"
    show("\n3. Train on nine months with no tuning, and score on the last three.\n")
    show(f'  bitstore train orders.zarr --where "{past}" -o returns.model\n')
    rows, tested = [], store.select(where=future)

    def enter(name: str, fit: Callable[[], Any], predict: Callable[[Any], Any]) -> Any:
        start = time.perf_counter()
        model = fit()
        seconds, shares = time.perf_counter() - start, predict(model)[:, 1]
        scores = (log_loss(tested.target, shares), roc_auc_score(tested.target, shares))
        rows.append((name, *(f"{score:.3f}" for score in scores), f"{seconds:.1f}"))
        return model

    def ours(name: str, **selection: Any) -> Any:
        return enter(
            name,
            lambda: bitstore.train(store, where=past, **selection, memory=memory),
            lambda model: model.predict_proba(tested.bits),
        )

    model = ours("bitstore")
    ours("bitstore --without history", without="history")
    if has_peer := find_spec("catboost") is not None:
        from catboost import CatBoostClassifier

        known = store.select(where=past)
        peer = CatBoostClassifier(cat_features=_COLUMNS[:3], verbose=0, allow_writing_files=False)
        enter(
            "CatBoost, on the table as it is",
            lambda: peer.fit(known.table(_COLUMNS), known.target),
            lambda model: model.predict_proba(tested.table(_COLUMNS)),
        )
    show_table(("model", "log loss", "AUC", "seconds"), rows)
    show("\nA first run's seconds include compiling the kernels.")
    if not has_peer:
        show("After `pip install catboost`, this table shows CatBoost too.")
    return model

"""One store serving several experiments, on a table that needs no download."""

from typing import Any

import bitstore
from bitstore.cli.console import show, show_table
from bitstore.cli.options import computes
from bitstore.cli.reports import validation_text

_TOP_HALF_OF_3_OR_8: dict[str, Any] = {
    "where": "digit in (3, 8)",
    "only": [f"pixel_{row}_{column}" for row in range(4) for column in range(8)],
}
_EXPERIMENTS: list[tuple[str, str, dict[str, Any]]] = [
    ("Which digit is it?", "", {}),
    ("How dark is a hidden pixel?", "--target pixel_4_3", {"target": "pixel_4_3", "task": "regression"}),
    (
        "A 3 or an 8, from its top half?",
        '--where "digit in (3, 8)" --only pixel_0_0 ...',
        _TOP_HALF_OF_3_OR_8,
    ),
]


@computes
def demo(*, memory: str | None) -> None:
    """Run several experiments on a bundled table."""
    from sklearn.datasets import load_digits

    from bitstore.io.scratch import scratch_directory

    digits = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
    new = digits.query(_TOP_HALF_OF_3_OR_8["where"]).tail(10)
    known = digits.drop(new.index)
    with scratch_directory() as folder:
        show(f"1. Build a store from {len(known):,} images of handwritten digits, 64 pixels each.\n")
        store = bitstore.build(known, folder / "digits.zarr", target="digit", memory=memory)
        show_table(("store", "digits.zarr"), store.summary().items(), left=(0, 1))

        show("\n2. Evaluate three questions with --model boost. Nothing is built again.\n")
        for question, flags, selection in _EXPERIMENTS:
            (scores,) = bitstore.evaluate(store, "boost", folds=3, **selection, memory=memory)
            key, name, style = ("rmse", "RMSE", ".2f") if "rmse" in scores else ("error", "error", ".2%")
            show(f"{question}  {flags}".rstrip())
            show(
                f"    {name} {scores[key]:{style}}; the trivial guess gives {scores['trivial'][key]:{style}}"
            )

        show("\n3. Train the default model for the last question, save it, and predict new rows.\n")
        bitstore.train(store, folder / "digits.model", **_TOP_HALF_OF_3_OR_8, memory=memory)
        show(f"    {validation_text(bitstore.model_info(folder / 'digits.model'))}\n")
        predicted = bitstore.load(folder / "digits.model").predict(new.drop(columns="digit"))
        show_table(("true", *map(str, new["digit"])), [("predicted", *predicted)])
    show("\nOn a table of your own:\n")
    show("  bitstore build table.csv --target COLUMN -o table.zarr\n  bitstore evaluate table.zarr")

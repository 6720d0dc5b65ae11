"""One store serving several experiments, on a table that needs no download."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import bitstore
from bitstore.cli.console import show, show_table
from bitstore.cli.options import computes
from bitstore.cli.reports import validation_text

_THREE_OR_EIGHT = {"where": "digit in (3, 8)"}
_TOP_HALF = [f"pixel_{row}_{column}" for row in range(4) for column in range(8)]
_EXPERIMENTS: list[tuple[str, str, dict[str, Any]]] = [
    ("Which digit is it?", "", {}),
    ("Is it a 3 or an 8?", '--where "digit in (3, 8)"', _THREE_OR_EIGHT),
    (
        "The same, from the top half alone?",
        '--where "digit in (3, 8)" --only pixel_0_0 ...',
        _THREE_OR_EIGHT | {"only": _TOP_HALF},
    ),
    ("How dark is a hidden pixel?", "--target pixel_4_3", {"target": "pixel_4_3", "task": "regression"}),
]


@computes
def demo(*, memory: str | None) -> None:
    """Run several experiments on a bundled table."""
    from sklearn.datasets import load_digits

    digits = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
    known, new = digits[:-10], digits[-10:]
    with TemporaryDirectory() as name:
        folder = Path(name)
        show(f"1. Build a store from {len(known):,} images of handwritten digits, 64 pixels each.\n")
        store = bitstore.build(known, folder / "digits.zarr", target="digit", memory=memory)
        show_table(("store", "digits.zarr"), store.summary().items(), text_columns=2)

        show("\n2. Try four questions with the quick model, --model boost. Nothing is built again.\n")
        for question, flags, selection in _EXPERIMENTS:
            model = bitstore.train(store, model="boost", **selection, memory=memory)
            show(f"{question}  {flags}".rstrip() + f"\n    {validation_text(bitstore.model_info(model))}")

        show("\n3. Train the default model for the first question, save it, and predict new rows.\n")
        bitstore.train(store, folder / "digits.model", memory=memory)
        show(f"    {validation_text(bitstore.model_info(folder / 'digits.model'))}\n")
        predicted = bitstore.load(folder / "digits.model").predict(new.drop(columns="digit"))
        show_table(("true", *map(str, new["digit"])), [("predicted", *predicted)])
    show("\nOn a table of your own:\n")
    show("  bitstore build table.csv --target COLUMN -o table.zarr\n  bitstore evaluate table.zarr")

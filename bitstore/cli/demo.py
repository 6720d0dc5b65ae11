"""The main job from start to end, on a table that needs no download."""

from bitstore.cli.console import show, show_table
from bitstore.cli.learn import show_scores
from bitstore.cli.options import computes


@computes
def demo(*, memory: str | None) -> None:
    """Build, evaluate, train and predict on scikit-learn's handwritten digits, in a temporary folder."""
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from sklearn.datasets import load_digits

    import bitstore

    digits = load_digits(as_frame=True).frame
    known, new = digits[:-8], digits[-8:]
    with TemporaryDirectory() as name:
        folder = Path(name)
        show(f"1. Build a store from {len(known):,} images of handwritten digits, 64 pixels each.\n")
        store = bitstore.build(known, folder / "digits.zarr", target="target", memory=memory)
        show_table(("store", "digits.zarr"), store.summary().items(), text_columns=2)

        show("\n2. Evaluate the default model on five folds.\n")
        show_scores(bitstore.evaluate(store, memory=memory))

        show("\n3. Train on the whole store, save the model, load it, and predict new rows.\n")
        bitstore.save(
            bitstore.KernelClassifier(memory=memory).fit(store.bits, store.target), folder / "digits.model"
        )
        predicted = bitstore.load(folder / "digits.model").predict(new.drop(columns="target"))
        show_table(("true", *map(str, new["target"])), [("predicted", *predicted)])
    show("\nOn a table of your own:\n")
    show("  bitstore build table.csv --target COLUMN -o table.zarr\n  bitstore evaluate table.zarr")

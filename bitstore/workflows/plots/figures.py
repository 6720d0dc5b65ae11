"""What all the pictures share: the checks before the work, the style, and saving."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bitstore.errors import BitstoreError
from bitstore.io.outputs import check_file, whole_file
from bitstore.runtime import Memory, Plan

PlotPath = str | os.PathLike[str]

BLUE, GREY = "#4878a8", "#777777"
_MATPLOTLIB_BYTES = 60_000_000
# Users' text stays text, even between two dollar signs.
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
}


def check_plot(path: PlotPath | None, overwrite: bool, memory: Memory = None) -> None:
    """Refuse, before the work starts, a plot that could not be drawn or saved."""
    if path is None:
        return
    check_file(Path(path), overwrite)
    if find_spec("matplotlib") is None:
        raise BitstoreError('Plots need an extra package. In a clone of bitstore: pip install ".[plots]"')
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BitstoreError(f"Name the plot .png, .svg or .pdf, not {path}.")
    Plan.of(memory).reserve(_MATPLOTLIB_BYTES, "drawing")


@contextmanager
def drawing(path: PlotPath, overwrite: bool, width: float = 7, height: float = 4.2) -> Iterator[Any]:
    """A figure, which is saved when the block ends."""
    check_plot(path, overwrite)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
        yield figure
        with whole_file(Path(path), overwrite) as draft:
            figure.savefig(draft, format=Path(path).suffix[1:].lower())


def label(value: Any, most: int = 40) -> str:
    """A user's name or value, cut short and without control characters."""
    text = str(value)
    short = text if len(text) <= most else text[: most - 1] + "…"
    return "".join(char if char.isprintable() else " " for char in short)

"""The commands that train, apply, score and explain models."""

import ast
import re
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import bitstore
from bitstore.cli import reports
from bitstore.cli.console import show, show_json, without_tokens
from bitstore.cli.options import (
    AsJson,
    At,
    Labels,
    ModelArgument,
    Output,
    Overwrite,
    Seed,
    StoreArgument,
    Where,
    computes,
    must_exist,
    selects,
    written,
)
from bitstore.cli.reading import reads_table
from bitstore.errors import BitstoreError, ModelError
from bitstore.io.urls import is_url
from bitstore.learners.registry import MODELS, model_names, parameter_paths
from bitstore.runtime import background, format_size, on_cluster
from bitstore.workflows.results import best_of

_WORDS = {"true": True, "false": False, "none": None}
# A comma inside brackets belongs to its value.
_LISTED_VALUE = re.compile(r"(?:[(\[{][^)\]}]*[)\]}]|[^,])+")
_OWN_FLAGS = ("memory", "seed", "nodes", "task")


# These refuse a mistyped value before Numba and scikit-learn are loaded.
def _one_of(flag: str, *choices: str) -> Callable[[str | None], str | None]:
    def check(given: str | None) -> str | None:
        if given not in (None, *choices):
            raise BitstoreError(f"{flag} is {' or '.join(choices)}, not {given!r}.")
        return given

    return check


def _known_models(given: str | list[str] | None) -> Any:
    for name in [given] if isinstance(given, str) else given or ():
        if name not in MODELS:
            raise BitstoreError(f"There is no model {name!r}. Choose from: {', '.join(MODELS)}.")
    return given


def _assignments(flag: str, example: str, given: list[str] | None) -> dict[str, str]:
    found = {}
    for assignment in given or ():
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not name:
            raise BitstoreError(f"Write {flag} as {example}, not {assignment!r}.")
        if name in _OWN_FLAGS:
            raise BitstoreError(f"Set {name} with --{name}, not with {flag}.")
        if name in found:
            raise BitstoreError(f"{flag} names {name} twice. Give it once.")
        found[name] = text
    return found


def _value(text: str) -> Any:
    """A Python literal where it can be, and otherwise text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text.lower(), text)


def _tried(given: list[str] | None) -> dict[str, list[Any]]:
    texts = _assignments("--try", "NAME=A,B,C, such as learning_rate=0.05,0.1", given)
    return {
        name: [_value(value.strip()) for value in _LISTED_VALUE.findall(text) if value.strip()]
        for name, text in texts.items()
    }


def _parameters(given: list[str] | None, encoding: str | None) -> dict[str, Any]:
    texts = _assignments("--param", "NAME=VALUE, such as class_weight=balanced", given)
    found: dict[str, Any] = {} if encoding is None else {"encoding": encoding}
    found |= {name: _value(text) for name, text in texts.items()}
    if found.get("encoding") == "bits":  # every learner's default, also of those that have no choice
        del found["encoding"]
    return found


def _signs(given: list[str] | None) -> dict[str, int] | None:
    signs: dict[str, int] = {}
    for assignment in given or ():
        name, _, sign = (part.strip() for part in assignment.rpartition("="))
        if not name or sign not in ("1", "+1", "-1", "0"):
            raise BitstoreError(
                f"Write --monotone as COL=1 for a rising effect, or COL=-1, not {assignment!r}."
            )
        if signs.setdefault(name, int(sign)) != int(sign):
            raise BitstoreError(f"--monotone names {name!r} with two signs. Choose one.")
    return signs or None


def _seconds(duration: str | None) -> float | None:
    if duration is None:
        return None
    from dask.utils import parse_timedelta

    try:
        return parse_timedelta(duration)
    except (KeyError, ValueError, IndexError, StopIteration):
        raise BitstoreError(f"{duration!r} is not a duration. Write it like 90, 90s, 5m or 2h.") from None


Rows = Annotated[
    list[str],
    Argument(metavar="FILE...|STORE", help="Raw rows, or a store of the model's layer.", callback=must_exist),
]
Task = Annotated[
    str | None,
    Option(
        "--task",
        metavar="TASK",
        help="Read the target for classification or for regression.",
        callback=_one_of("--task", "classification", "regression"),
    ),
]
Weight = Annotated[str | None, Option(metavar="COL", help="Weigh each row by this column.")]
Groups = Annotated[str | None, Option(metavar="COL", help="Keep rows with equal values in one fold.")]
Time = Annotated[
    str | None,
    Option("--time", metavar="COL", help="Hold out later rows, by this column.  [default: the store's time]"),
]
Source = Annotated[
    str | None,
    Option(
        "--store",
        metavar="STORE",
        help="Look up each row's history and related values in this store.",
        callback=must_exist,
    ),
]
TimeOrder = Annotated[bool, Option("--time-order", help="Hold out later rows, in the order of the store.")]
Monotone = Annotated[
    list[str] | None,
    Option(
        metavar="COL=1|-1", help="The prediction may only rise, or only fall, with this column. Repeatable."
    ),
]
Offset = Annotated[
    str | None,
    Option(metavar="COL", help="Add this column to the raw score, such as the logarithm of an exposure."),
]
Optimize = Annotated[
    str | None,
    Option(
        metavar="METRIC",
        help="Pick the threshold that is best for f1 or balanced_accuracy.",
        callback=_one_of("--optimize", "f1", "balanced_accuracy"),
    ),
]
Threshold = Annotated[
    float | None, Option(metavar="P", help="Predict the rarer of two classes from this probability on.")
]
Parameters = Annotated[
    list[str] | None,
    Option("--param", metavar="NAME=VALUE", help="Set a parameter of the model. Repeatable."),
]
By = Annotated[
    str | None, Option(metavar="COL", help="Also score each level of this column, or each bin of its values.")
]
Encoding = Annotated[
    str | None,
    Option(
        metavar="NAME", help="Give another library's learner bits, or words8 to words64.  [default: bits]"
    ),
]


def _times(column: str | None, in_order: bool) -> str | bool | None:
    if column is not None and in_order:
        raise BitstoreError("--time and --time-order are two ways to order the rows. Choose one.")
    return True if in_order else column


def prefetched(location: str) -> "bitstore.Store | str":
    """The store at a URL, with its first chunks on their way. Any other location comes back as it is.

    Importing Numba and scikit-learn takes over a second, during which the network would be idle.
    """
    from bitstore.store.backends.files import RECORD
    from bitstore.store.backends.locations import for_reading, holds_store
    from bitstore.store.backends.url import MOST_QUEUED
    from bitstore.store.format.version import Version, open_version

    def opened() -> Version:
        version = open_version(files)
        version.prefetch(MOST_QUEUED)
        return version

    if not is_url(location) or on_cluster() or not holds_store(location):
        return location
    files = for_reading(location)
    files.read(RECORD, 1)  # This loads the network library, so that only one thread imports.
    opening = background(opened)
    from bitstore.store.store import Store, StoredTable

    return Store(StoredTable(opening.result()))


@computes
@selects
def train(
    location: StoreArgument,
    output: Annotated[str, written("The model file to write.", "--output", "-o", metavar="MODEL")],
    model: Annotated[
        str, Option(metavar="NAME", help=f"The learner: {model_names()}.", callback=_known_models)
    ] = "kernel",
    labels: Labels = None,
    task: Task = None,
    weight: Weight = None,
    groups: Groups = None,
    time_column: Time = None,
    time_order: TimeOrder = False,
    monotone: Monotone = None,
    offset: Offset = None,
    optimize: Optimize = None,
    param: Parameters = None,
    encoding: Encoding = None,
    time_limit: Annotated[
        str | None,
        Option(metavar="TIME", help="Keep the best model so far after this long, such as 90s or 5m."),
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    *,
    selection: dict[str, Any],
    memory: str | None,
) -> None:
    """Train a model on a store. Run it again to go on after an interruption."""
    began = time.perf_counter()
    # Only a run that reads the whole store gains from fetching it while the libraries load.
    is_part = any(selection[name] for name in ("where", "at", "only", "nodes"))
    store = location if is_part else prefetched(location)
    fitted = bitstore.train(
        store,
        output,
        **selection,
        model=model,
        labels=labels,
        task=task,  # type: ignore[arg-type]
        weight=weight,
        groups=groups,
        times=_times(time_column, time_order),
        monotone=_signs(monotone),
        offset=offset,
        optimize=optimize,
        time_limit=_seconds(time_limit),
        parameters=_parameters(param, encoding),
        seed=seed,
        overwrite=overwrite,
        memory=memory,
    )
    seconds, info = time.perf_counter() - began, bitstore.model_info(fitted)
    show(
        f"{output}: {model} for {info['target']!r} on {info['nodes']:,} nodes, "
        f"{format_size(Path(output).stat().st_size)}, trained in {seconds:,.1f} s."
    )
    if validation := reports.validation_text(info):
        show(f"Validation {validation}.")
    if thresholds := reports.threshold_text(info):
        show(f"Thresholds {thresholds}.")
    if offset_effect := reports.offset_text(info):
        show(f"Offset: {offset_effect}.")
    if monotone_effects := reports.monotone_text(info):
        show(f"Other things equal, {monotone_effects}.")


@computes
@reads_table
def predict(
    model: ModelArgument,
    rows: Rows,
    output: Output = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column for each class.")] = False,
    threshold: Threshold = None,
    interval: Annotated[
        float | None, Option(metavar="P", help="Add bounds that hold this share of true values, such as 0.9.")
    ] = None,
    reasons: Annotated[
        int | None, Option(min=1, metavar="N", help="Add the N columns that moved each prediction most.")
    ] = None,
    where: Where = None,
    at: At = None,
    store: Source = None,
    overwrite: Overwrite = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Predict each row, in the input's order."""
    bitstore.predict(
        model,
        rows,
        output or "-",
        probabilities=probabilities,
        threshold=threshold,
        interval=interval,
        reasons=reasons,
        where=where,
        at=at,
        store=store,
        overwrite=overwrite,
        memory=memory,
        **reading,
    )


@computes
@reads_table
def score(
    model: ModelArgument,
    rows: Rows,
    target: Annotated[
        str | None, Option(metavar="COL", help="The column with the truth.  [default: as in training]")
    ] = None,
    threshold: Threshold = None,
    where: Where = None,
    at: At = None,
    store: Source = None,
    by: By = None,
    plot: Annotated[
        str | None, written("Draw the predictions against the truth, as .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Score a saved model on new rows that have its target."""
    scores = bitstore.score(
        model,
        rows,
        target,
        threshold=threshold,
        where=where,
        at=at,
        store=store,
        by=by,
        plot=plot,
        overwrite=overwrite,
        memory=memory,
        **reading,
    )
    show_json(scores) if as_json else reports.show_scores(scores)


@computes
@selects
def evaluate(
    context: Context,
    location: StoreArgument,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help=f"A learner: {model_names()}. Repeatable.  [default: kernel]",
            callback=_known_models,
        ),
    ] = None,
    folds: Annotated[int, Option(metavar="N", help="The number of folds.")] = 5,
    test: Annotated[
        str | None,
        Option(metavar="STORE", help="Score on this store instead of on folds.", callback=must_exist),
    ] = None,
    labels: Labels = None,
    task: Task = None,
    weight: Weight = None,
    groups: Groups = None,
    time_column: Time = None,
    time_order: TimeOrder = False,
    monotone: Monotone = None,
    offset: Offset = None,
    optimize: Optimize = None,
    param: Parameters = None,
    tried: Annotated[
        list[str] | None,
        Option(
            "--try",
            metavar="NAME=A,B,C",
            help="Compare these values of a parameter. Repeat it for combinations.",
        ),
    ] = None,
    by: By = None,
    encoding: Encoding = None,
    output: Annotated[
        str | None,
        written(
            "Write the test rows' predictions to this .csv or .parquet file.", "--output", "-o", metavar="OUT"
        ),
    ] = None,
    plot: Annotated[str | None, written("Draw the error against the width, as .png, .svg or .pdf.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    *,
    selection: dict[str, Any],
    memory: str | None,
) -> None:
    """Score models on rows that they were not trained on."""
    results = bitstore.evaluate(
        location,
        model or "kernel",
        **selection,
        folds=folds,
        test=test,
        labels=labels,
        task=task,  # type: ignore[arg-type]
        weight=weight,
        groups=groups,
        times=_times(time_column, time_order),
        monotone=_signs(monotone),
        offset=offset,
        optimize=optimize,
        parameters=_parameters(param, encoding),
        try_=_tried(tried),
        by=by,
        output=output,
        plot=plot,
        seed=seed,
        overwrite=overwrite,
        memory=memory,
    )
    with reports.beside_rows(output == "-"):
        show_json(results) if as_json else reports.show_tables(results)
    if tried:  # A plot adds narrower widths, which the command would not have.
        widest = [result for result in results if result["nodes"] == results[-1]["nodes"]]
        with reports.beside_rows(as_json or output == "-"):
            show(without_tokens(f"\nTo train the best:\n  {_train_command(context, best_of(widest))}"))


def _train_command(context: Any, best: dict[str, Any]) -> str:
    """With the flags of this `evaluate` that `train` has too, and the best model's values."""
    name, given = best["model"].split()[0], context.params
    shared = {flag for each in context.parent.command.commands["train"].params for flag in each.opts}
    words = ["bitstore", "train", given["location"], "-o", "best.model", "--model", name]
    for each in context.command.params:
        flag, value = each.opts[0], given[each.name]
        is_set = flag.startswith("--") and value not in (None, (), [], each.default)
        if is_set and flag in shared - {"--model", "--output", "--overwrite", "--param", "--encoding"}:
            for item in value if each.multiple else [value]:
                words += [flag] if item is True else [flag, str(item)]
    # A fixed parameter may have been meant for another of the models.
    task = "regression" if "rmse" in best else "classification"
    known = parameter_paths(bitstore.make_model(name, task))  # type: ignore[arg-type]
    for key, value in (_parameters(given["param"], given["encoding"]) | best["parameters"]).items():
        text = value if isinstance(value, str) and _value(value) == value else repr(value)
        words += ["--param", f"{key}={text}"] if key in known else []
    return shlex.join(words)


@computes
@reads_table
def explain(
    model: ModelArgument,
    rows: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE...|STORE]", help="Rows on which to rank or vary the columns.", callback=must_exist
        ),
    ] = None,
    effect: Annotated[
        str | None, Option(metavar="COL", help="Show how the prediction moves with this column.")
    ] = None,
    node: Annotated[
        list[int] | None, Option(metavar="N", help="Print this node's rule, counted from 0. Repeatable.")
    ] = None,
    tree: Annotated[int | None, Option(metavar="N", help="Print this tree, counted from 0.")] = None,
    depth: Annotated[int | None, Option(min=1, metavar="N", help="Print a tree's first N levels.")] = None,
    top: Annotated[
        int, Option(min=1, metavar="N", help="The number of columns, nodes or values to show.")
    ] = 20,
    target: Annotated[
        str | None, Option(metavar="COL", help="The column with the truth.  [default: as in training]")
    ] = None,
    where: Where = None,
    at: At = None,
    store: Source = None,
    plot: Annotated[str | None, written("Draw the ranking or the effect, as .png, .svg or .pdf.")] = None,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Shuffle each column this often.")] = 5,
    max_rows: Annotated[int, Option(min=2, metavar="N", help="Draw at most this many of the rows.")] = 2000,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Show which columns matter to a model and how, or print its rules."""
    report = bitstore.explain(
        model,
        rows or None,
        target,
        effect=effect,
        nodes=node or (),
        tree=tree,
        depth=depth,
        top=top,
        plot=plot,
        overwrite=overwrite,
        repeats=repeats,
        max_rows=max_rows,
        where=where,
        at=at,
        store=store,
        seed=seed,
        memory=memory,
        **reading,
    )
    show_json(report) if as_json else reports.show_explanation(report, top)


def show_model(path: str, as_json: bool) -> None:
    """What `info` prints for a model file."""
    info = bitstore.model_info(path)
    try:
        show_json(info) if as_json else reports.show_model_info(path, info)
    except (LookupError, TypeError, ValueError, AttributeError):  # the file may hold anything
        raise ModelError(f"The description in {path} is damaged. Restore it from a copy.") from None

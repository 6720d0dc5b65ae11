"""The commands that train, apply and score models."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bitstore
from bitstore.cli import parsing, reports
from bitstore.cli.console import show, show_json
from bitstore.cli.options import (
    AsJson,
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
from bitstore.learners.registry import model_names
from bitstore.runtime import format_size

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
        callback=parsing.one_of("--task", "classification", "regression"),
    ),
]
Weight = Annotated[str | None, Option(metavar="COL", help="Weigh each row by this column.")]
Groups = Annotated[str | None, Option(metavar="COL", help="Keep rows with equal values in one fold.")]
Time = Annotated[str | None, Option("--time", metavar="COL", help="Hold out later rows, by this column.")]
TimeOrder = Annotated[bool, Option("--time-order", help="Hold out later rows, in the order of the store.")]
Optimize = Annotated[
    str | None,
    Option(
        metavar="METRIC",
        help="Pick the threshold that is best for f1 or balanced_accuracy.",
        callback=parsing.one_of("--optimize", "f1", "balanced_accuracy"),
    ),
]
Threshold = Annotated[
    float | None, Option(metavar="P", help="Predict the rarer of two classes from this probability on.")
]
Parameters = Annotated[
    list[str] | None,
    Option("--param", metavar="NAME=VALUE", help="Set a parameter of the model. Repeatable."),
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


@computes
@selects
def train(
    location: StoreArgument,
    output: Annotated[str, written("The model file to write.", "--output", "-o", metavar="MODEL")],
    model: Annotated[
        str, Option(metavar="NAME", help=f"The learner: {model_names()}.", callback=parsing.model_names)
    ] = "kernel",
    labels: Labels = None,
    task: Task = None,
    weight: Weight = None,
    groups: Groups = None,
    time_column: Time = None,
    time_order: TimeOrder = False,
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
    from bitstore.store.prefetching import prefetched

    began = time.perf_counter()
    # Only a run that reads the whole store gains from fetching it while the libraries load.
    store = location if any(selection[name] for name in ("where", "only", "nodes")) else prefetched(location)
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
        optimize=optimize,
        time_limit=parsing.seconds(time_limit),
        parameters=parsing.parameters(param, encoding),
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
        plot=plot,
        overwrite=overwrite,
        memory=memory,
        **reading,
    )
    show_json(scores) if as_json else reports.show_scores(Path(model).name, scores)


@computes
@selects
def evaluate(
    location: StoreArgument,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help=f"A learner: {model_names()}. Repeatable.  [default: kernel]",
            callback=parsing.model_names,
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
    optimize: Optimize = None,
    param: Parameters = None,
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
        optimize=optimize,
        parameters=parsing.parameters(param, encoding),
        output=output,
        plot=plot,
        seed=seed,
        overwrite=overwrite,
        memory=memory,
    )
    with reports.beside_rows(output == "-"):
        show_json(results) if as_json else reports.show_evaluation(results)


def show_model(path: str, as_json: bool) -> None:
    """What `info` prints for a model file."""
    info = bitstore.model_info(path)
    try:
        show_json(info) if as_json else reports.show_model_info(path, info)
    except (LookupError, TypeError, ValueError, AttributeError):  # the file may hold anything
        raise ModelError(f"The description in {path} is damaged. Restore it from a copy.") from None

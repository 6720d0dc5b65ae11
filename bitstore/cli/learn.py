"""The commands that train, apply and score models."""

import ast
import time
from typing import Annotated, Any

from typer import Argument, Option

from bitstore.cli.console import show, show_json, show_table
from bitstore.cli.options import AsJson, Labels, Nodes, Output, Overwrite, Seed, StoreArgument, computes
from bitstore.cli.reading import reads_table
from bitstore.errors import BitstoreError

LabelColumn = Annotated[str | None, Option(metavar="COL", help="The column of --labels to predict.")]
LabelTask = Annotated[
    str | None, Option("--task", metavar="TASK", help="What --labels is for: classification or regression.")
]
Parameters = Annotated[
    list[str] | None,
    Option("--param", metavar="NAME=VALUE", help="Set a parameter of the model. Repeatable."),
]
Encoding = Annotated[
    str | None,
    Option(metavar="bits|words8..64", help="How a library's learner reads the words.  [default: bits]"),
]
MODEL_HELP = (
    "kernel, svm, logistic, ridge, knn, lmnn, liblinear, xgboost, mlp, tree, bagging, forest, adaboost, "
    "logitboost or gbrt."
)
_WORDS = {"true": True, "false": False, "none": None}


def _parameters(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Values are Python literals where they can be, and otherwise text."""
    parameters = {name: value for name, value in flags.items() if value is not None}
    for assignment in assignments or ():
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise BitstoreError(
                f"Write --param as NAME=VALUE, such as class_weight=balanced, not {assignment!r}."
            )
        try:
            parameters[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            parameters[name] = _WORDS.get(text.lower(), text)
    if parameters.get("encoding") == "bits":  # every learner's default
        del parameters["encoding"]
    for name, flag in (("memory", "--memory"), ("seed", "--seed"), ("nodes", "--nodes"), ("task", "--task")):
        if name in parameters:
            raise BitstoreError(f"Set {name} with {flag}, not with --param.")
    return parameters


def _seconds(duration: str | None) -> float | None:
    from dask.utils import parse_timedelta

    try:
        return None if duration is None else parse_timedelta(duration)
    except (KeyError, ValueError, IndexError, StopIteration):
        raise BitstoreError(f"{duration!r} is not a duration. Write it like 90, 90s, 5m or 2h.") from None


@computes
def train(
    location: StoreArgument,
    output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    model: Annotated[str, Option(metavar="NAME", help=MODEL_HELP)] = "kernel",
    nodes: Nodes = None,
    labels: Labels = None,
    target: LabelColumn = None,
    task: LabelTask = None,
    param: Parameters = None,
    encoding: Encoding = None,
    time_limit: Annotated[
        str | None,
        Option(metavar="TIME", help="Keep the best model so far after this long, such as 90s or 5m."),
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    *,
    memory: str | None,
) -> None:
    """Train a model on a store. Run it again to go on after an interruption."""
    from pathlib import Path

    from bitstore.model_file import check_destination, save
    from bitstore.runtime import format_size
    from bitstore.workflows.catalogue import make_model
    from bitstore.workflows.labels import as_store, first_nodes, target_of

    check_destination(output, overwrite)
    store = as_store(location)
    X, (y, info) = first_nodes(store, nodes), target_of(store, labels, target, task, memory)  # type: ignore[arg-type]
    checkpoint = f"{output}.checkpoint" if model == "kernel" else None
    parameters = _parameters(param, encoding=encoding, time_limit=_seconds(time_limit), checkpoint=checkpoint)
    began = time.perf_counter()
    learner = make_model(model, info.task, memory, seed, **parameters).fit(X, y)
    learner.target_ = info
    save(learner, output, overwrite)
    size, seconds = format_size(Path(output).stat().st_size), time.perf_counter() - began
    show(f"{output}: {model} for {info.name!r} on {X.n_nodes:,} nodes, {size}, trained in {seconds:,.1f} s.")
    if (error := getattr(learner, "validation_error_", None)) is not None:
        show(f"Validation {f'RMSE {error:.6g}' if info.task == 'regression' else f'error {error:.2%}'}.")


@computes
@reads_table
def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A model file.")],
    sources: Annotated[
        list[str], Argument(metavar="FILE...|STORE", help="Raw rows, or a store of the same layer.")
    ],
    output: Output = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column for each class.")] = False,
    overwrite: Overwrite = False,
    *,
    reading: dict[str, Any],
    memory: str | None,
) -> None:
    """Predict each row, in the input's order."""
    from bitstore.model_file import load
    from bitstore.tables import check_output, write_table
    from bitstore.workflows import prediction

    check_output(output, overwrite)
    learner = load(model).set_params(memory=memory)
    write_table(output, prediction.predict(learner, sources, probabilities, **reading), overwrite)


@computes
def evaluate(
    location: StoreArgument,
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"{MODEL_HELP} Repeatable.  [default: kernel]")
    ] = None,
    nodes: Nodes = None,
    folds: Annotated[int, Option(metavar="N", help="The number of folds.")] = 5,
    test: Annotated[
        str | None, Option(metavar="STORE", help="Score on this store instead of on folds.")
    ] = None,
    labels: Labels = None,
    target: LabelColumn = None,
    task: LabelTask = None,
    groups: Annotated[
        str | None,
        Option(metavar="COL", help="Keep equal values on one side: the store's id, or a column of --labels."),
    ] = None,
    time_order: Annotated[
        bool, Option("--time-order", help="Test later rows on earlier ones, as stored.")
    ] = False,
    time_column: Annotated[
        str | None, Option("--time", metavar="COL", help="The same, by a column of --labels.")
    ] = None,
    param: Parameters = None,
    encoding: Encoding = None,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Draw error against width, as .png, .svg or .pdf.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    *,
    memory: str | None,
) -> None:
    """Score models on rows that they were not trained on."""
    from bitstore.workflows import evaluation, plots
    from bitstore.workflows.labels import as_store, first_nodes, groups_of, target_of, times_of

    if plot:
        plots.check_plot(plot, overwrite)
    store = as_store(location)
    width = first_nodes(store, nodes).n_nodes
    given: dict[str, Any] = {}
    if labels or target or task:
        given["y"], info = target_of(store, labels, target, task, memory)  # type: ignore[arg-type]
        given["task"] = info.task
    if groups is not None:
        given["groups"] = groups_of(store, labels, groups, memory)
    if time_order or time_column is not None:
        given["times"] = times_of(store, labels, time_column, memory)
    results = evaluation.evaluate(
        store,
        model or "kernel",
        nodes=plots.widths_up_to(width) if plot else width,
        folds=folds,
        test=test,
        seed=seed,
        memory=memory,
        parameters=_parameters(param, encoding=encoding),
        **given,
    )
    if plot:
        plots.plot_widths(results, plot, overwrite)
    show_json(results) if as_json else show_scores(results)


def show_scores(results: list[dict[str, Any]]) -> None:
    if "error" in results[0]:
        columns = {
            "error": ("error", ".2%"),
            "balanced_accuracy": ("balanced accuracy", ".2%"),
            "auc": ("AUC", ".4f"),
        }
    else:
        columns = {"rmse": ("RMSE", ".6g"), "r2": ("R²", ".4f")}
    columns = {"nodes": ("nodes", ","), **columns, "seconds": ("seconds", ",.1f")}
    rows = [
        [
            result["model"],
            *(
                "-" if result.get(key) is None else format(result[key], style)
                for key, (_, style) in columns.items()
            ),
        ]
        for result in [*results, {"model": "trivial guess", **results[0]["trivial"]}]
    ]
    show_table(["model", *(title for title, _ in columns.values())], rows)


def show_model(path: str, as_json: bool) -> None:
    """What `info` prints for a model file."""
    from bitstore.workflows.model_info import model_info

    info = model_info(path)
    show_json(info) if as_json else show_table(("model", path), info.items(), text_columns=2)

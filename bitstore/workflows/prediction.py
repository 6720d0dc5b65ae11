"""`predict`: a model's predictions for a table or a store of any length."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.matrix import BitMatrix
from bitstore.messages import option
from bitstore.model.fitted import Model
from bitstore.ranges import Count, check
from bitstore.runtime import Memory, Plan, tell, track
from bitstore.store import At, Conditions
from bitstore.tables import check_output
from bitstore.workflows.frames import Output, after_ids, deliver, probability_columns
from bitstore.workflows.reasons import Explainer
from bitstore.workflows.rows import open_rows, predicting_model
from bitstore.workflows.selection import check_not_inputs


def predict(
    model: Any,
    rows: Any,
    output: Output = None,
    *,
    probabilities: bool = False,
    threshold: float | None = None,
    interval: float | None = None,
    reasons: int | None = None,
    where: Conditions = None,
    at: At = None,
    store: Any = None,
    overwrite: bool = False,
    memory: Memory = None,
    **reading: Any,
) -> pd.DataFrame | None:
    """Predict each row of a table or a store, in order. Write the result to `output`, or else return it.

    It has the id and `prediction`. `probabilities` adds `probability_LABEL` for each class, `interval`
    adds `lower` and `upper` with that coverage, and `reasons` adds `reason_N` and `effect_N` for that
    many columns. `threshold` is the probability from which the rarer of two classes is predicted.
    `store` gives each new row its history and related values, if the model reads any.
    """
    check_not_inputs(output, model, rows, store)
    check_output(output, overwrite)
    model = predicting_model(model).with_threshold(threshold)
    if probabilities and model.output != "probability":
        raise BitstoreError(
            f"This model gives no probabilities. Leave out {option('probabilities', True)}, or train another."
        )
    if interval is not None:
        _check_interval(model, interval)
    if reasons is not None:
        check(option("reasons"), reasons, Count())
    source = open_rows(model, rows, Plan.of(memory), reading, where=where, at=at, store=store)
    explainer = None if reasons is None else Explainer(source, source.plan)

    def frames() -> Iterator[pd.DataFrame]:
        with track("Writing predictions", source.n_rows) as advance:
            for batch in source.batches(check_drift=True, raw=explainer is not None):
                columns = _predictions(model, batch.bits, probabilities, interval, source.plan)
                if explainer is None or reasons is None:
                    advance(len(batch.bits))
                else:
                    columns |= explainer.strongest(batch, reasons, advance)
                yield after_ids(batch.ids, columns)

    result = deliver(frames(), output, overwrite)
    if explainer is not None:
        baseline = explainer.baseline
        start = f"{baseline:.6g}" if isinstance(baseline, float) else "its mean for typical rows"
        tell(f"The effects of all columns add up to {explainer.explains}, minus a baseline of {start}.")
    return result


def _check_interval(model: Model, coverage: float) -> None:
    interval = option("interval")
    if not isinstance(coverage, Real) or not 0 < coverage < 1:
        raise BitstoreError(f"{interval} is a coverage between 0 and 1, such as 0.9, not {coverage!r}.")
    if model.output != "number":
        raise BitstoreError(
            f"{interval} needs a model of numbers: the default one, or {option('model', 'boost')}."
        )


def _predictions(
    model: Model, X: BitMatrix, probabilities: bool, interval: float | None, plan: Plan
) -> dict[str, Any]:
    if probabilities and model.classes is not None:
        shares = model.outputs(X, plan)
        return {
            "prediction": model.classes[model.decide(shares)],
            **probability_columns(model.labels, shares),
        }
    columns = {"prediction": model.predict(X, plan)}
    if interval is not None:
        columns["lower"], columns["upper"] = model.bounds(X, columns["prediction"], interval, plan).T
    return columns

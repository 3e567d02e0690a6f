"""The `Classification` result: per-class metrics, which reveal a regression in a rare class that accuracy hides."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.classification.labels import read_labels
from evalkit.analysis.classification.macro_f1 import estimate_macro_f1
from evalkit.analysis.matching import CaseMatching
from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.run_scores import RunScores
from evalkit.analysis.statistics import Estimate, Verdict, compute_paired_interval, compute_wilson_interval
from evalkit.analysis.summary import build_interval_row, get_finite_bound
from evalkit.errors import DataFormatError, format_count

if TYPE_CHECKING:
    import altair as alt

MAX_CLASSES = 1000
MAX_UNEXPECTED_LABELS = 20
OTHER_LABEL = "(other)"
_CLASS_METRICS = ("precision", "recall", "f1")


@dataclass(frozen=True, repr=False, eq=False)
class Classification(Displayable):
    """Classification metrics of one run, or of both runs of a comparison.

    Labels are compared as text without surrounding whitespace, and the number `1.0` equals `1`. The classes are the
    labels that occur as references, up to 1,000. An app error is the incorrect label `(app error)`. Cases without a
    reference are excluded, and unanswered or pending calls are unknown. Each case has the same weight, regardless of
    its number of repeats.

    Get this result from `Run.classification` or `Comparison.classification`. The constructor is internal.
    """

    summary: pl.DataFrame
    """A single row for macro-F1.

    Columns:

    - `metric`, `n`: `macroF1`, and the number of cases.
    - For a run: `mean` with its 95% interval from `low` to `high`, and `unanswered`, the number of unanswered or
      pending calls.
    - For a comparison: `baseline`, `candidate`, `delta`, `low`, `high`, `verdict`, `alpha` and `note`, as in
      `Comparison.summary`.
    """
    classes: pl.DataFrame
    """A row for each class. In a comparison, the largest drop in F1 comes first.

    Columns:

    - `label`, `support`: the class, and the number of cases that have it as their reference.
    - For a run: `precision`, `recall` and `f1`. The precision of a class that was never predicted is null.
    - For a comparison: `baselinePrecision`, `candidatePrecision`, `baselineRecall`, `candidateRecall`, `baselineF1`,
      `candidateF1` and `deltaF1`.
    """
    confusion: pl.DataFrame
    """A row for each nonzero cell of each run's confusion matrix.

    Columns:

    - `run`: the run's label.
    - `expected`, `predicted`: the reference and the output. Of the outputs that are not classes, the 20 most frequent
      are shown and the rest are `(other)`.
    - `count`: the number of calls.
    """

    def chart(self) -> "alt.TopLevelMixin":
        """Build an Altair chart of each run's confusion matrix.

        It shows the 20 classes with the most errors, and the 10 most frequent other predictions.

        Returns:
            The chart. Its `save` method writes it to a file.
        """
        return display.build_confusion_chart(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as JSON-compatible data.

        Returns:
            The rows of `summary`, `classes` and `confusion`.
        """
        return {
            "summary": self.summary.to_dicts(),
            "classes": self.classes.to_dicts(),
            "confusion": self.confusion.to_dicts(),
        }

    def _build_blocks(self) -> Blocks:
        return display.build_classification_blocks(self)


def evaluate_classification(run_scores: RunScores, field: str | None) -> Classification:
    calls = read_labels(run_scores, np.arange(run_scores.cases.height), field).with_columns(side=0, unit="case")
    answered_calls = _add_call_weights(calls.drop_nulls())
    classes = _list_classes(answered_calls)
    row = build_interval_row(estimate_macro_f1(answered_calls, classes, 0.05))
    if answered_calls["expected"].equals(
        answered_calls["predicted"], check_names=False
    ):  # The bootstrap has no variance.
        row["low"] = float(
            np.mean(
                [
                    compute_wilson_interval(1.0, n).low
                    for n in _compute_class_metrics(answered_calls, classes)["support"]
                ]
            )
        )
    summary = pl.DataFrame([{"metric": "macroF1", **row, "unanswered": calls.height - answered_calls.height}])
    return Classification(
        summary,
        _compute_class_metrics(answered_calls, classes),
        _build_confusion_matrix(answered_calls, classes, [run_scores]),
    )


def compare_classifications(
    run_scores: tuple[RunScores, RunScores],
    matching: CaseMatching,
    field: str | None,
    alpha: float,
    clusters: NDArray[Any] | None,
) -> Classification:
    sides = zip(run_scores, (matching.baseline_indices, matching.candidate_indices), strict=True)
    calls = _keep_paired_cases(
        pl.concat(read_labels(*selection, field).with_columns(side=side) for side, selection in enumerate(sides))
    )
    clusters = None if clusters is None or np.ptp(clusters) == 0 else clusters
    calls = calls.with_columns(
        unit=calls["case"] if clusters is None else pl.Series(clusters[calls["case"].to_numpy()])
    )
    answered_calls = _add_call_weights(_keep_paired_cases(calls.drop_nulls()))
    classes = _list_classes(answered_calls)
    old, new = (_compute_class_metrics(answered_calls.filter(side=side), classes) for side in (0, 1))
    estimate = estimate_macro_f1(answered_calls, classes, alpha)
    verdict, note = _decide_verdict(estimate, calls, answered_calls, alpha)
    summary = {
        "metric": "macroF1",
        "n": answered_calls["case"].n_unique(),
        "baseline": old["f1"].mean(),
        "candidate": new["f1"].mean(),
        "delta": estimate.mean,
        "low": get_finite_bound(estimate.low),
        "high": get_finite_bound(estimate.high),
        "verdict": verdict,
        "alpha": alpha,
        "note": note,
    }
    metric_columns = [
        table[name].alias(f"{side}{name.title()}")
        for name in _CLASS_METRICS
        for side, table in (("baseline", old), ("candidate", new))
    ]
    table = new.select("label", "support", *metric_columns, deltaF1=new["f1"] - old["f1"]).sort("deltaF1", "label")
    return Classification(
        pl.DataFrame([summary]), table, _build_confusion_matrix(answered_calls, classes, list(run_scores))
    )


def _decide_verdict(
    estimate: Estimate, calls: pl.DataFrame, answered_calls: pl.DataFrame, alpha: float
) -> tuple[Verdict, str | None]:
    verdict, unanswered_count = estimate.get_verdict(), calls["predicted"].null_count()
    note = f"Left out: {format_count(unanswered_count, 'unanswered or pending call')}." if unanswered_count else None
    if verdict == "unclear":
        return verdict, note
    # The bootstrap is overconfident if a few cases all changed in one direction, so a sign test must also pass.
    predictions = answered_calls.group_by("unit", "case", "side").agg(pl.col("predicted").unique().sort())
    changed_cases = (
        predictions.group_by("unit", "case").agg(changed=pl.col("predicted").n_unique() > 1).filter("changed")
    )
    if (
        changed_cases.is_empty()
        or compute_paired_interval(np.ones(changed_cases["unit"].n_unique()), alpha).get_verdict() == "unclear"
    ):
        return "unclear", "Too few cases changed their label to trust the interval."
    if unanswered_count:
        is_favoured = pl.col("side") == int(verdict == "worse")
        worst_case_label = pl.when(is_favoured).then("expected").otherwise(pl.lit(OTHER_LABEL))
        imputed_calls = _add_call_weights(calls.with_columns(pl.col("predicted").fill_null(worst_case_label)))
        if estimate_macro_f1(imputed_calls, _list_classes(imputed_calls), alpha).get_verdict() != verdict:
            unknown_calls = format_count(unanswered_count, "unanswered or pending call")
            return "unclear", f"The known labels say {verdict}, but {unknown_calls} could overturn that."
    return verdict, note


def _keep_paired_cases(calls: pl.DataFrame) -> pl.DataFrame:
    return calls.filter((pl.col("side").min() != pl.col("side").max()).over("case"))


def _add_call_weights(calls: pl.DataFrame) -> pl.DataFrame:
    return calls.with_columns(weight=1 / pl.len().over("side", "case"))


def _list_classes(calls: pl.DataFrame) -> list[str]:
    classes = calls["expected"].unique().sort().to_list()
    if not classes:
        raise DataFormatError("No case has both a reference and an output, so there is nothing to classify.")
    if len(classes) > MAX_CLASSES:
        raise DataFormatError(
            f"The references have {len(classes):,} different labels, and classification() supports at most "
            f"{MAX_CLASSES:,}. If the label is part of a structured reference, select it with field=."
        )
    return classes


def _compute_class_metrics(calls: pl.DataFrame, classes: list[str]) -> pl.DataFrame:
    """Compute each class's precision, recall, F1 and support. A class that was never predicted has a null precision."""
    weight, true_positives, support, predictions = map(pl.col, ("weight", "truePositives", "support", "predictions"))
    expected_counts = calls.group_by(label="expected").agg(
        support=weight.sum(), truePositives=weight.filter(pl.col("expected") == pl.col("predicted")).sum()
    )
    predicted_counts = calls.group_by(label="predicted").agg(predictions=weight.sum())
    rows = (
        pl.DataFrame({"label": classes})
        .join(expected_counts, on="label", how="left")
        .join(predicted_counts, on="label", how="left")
    )
    return rows.sort("label").select(
        "label",
        precision=true_positives / predictions,
        recall=true_positives / support,
        f1=2 * true_positives / (support + predictions.fill_null(0)),
        support=support.fill_null(0).round().cast(pl.Int64),
    )


def _build_confusion_matrix(calls: pl.DataFrame, classes: list[str], runs: list[RunScores]) -> pl.DataFrame:
    predicted = pl.col("predicted")
    unexpected_labels = calls.filter(~predicted.is_in(classes)).group_by("predicted").len()
    shown_labels = (
        classes
        + unexpected_labels.sort(-pl.col("len").cast(pl.Int64), "predicted")["predicted"]
        .head(MAX_UNEXPECTED_LABELS)
        .to_list()
    )
    return (
        calls.group_by(
            "side", "expected", pl.when(predicted.is_in(shown_labels)).then(predicted).otherwise(pl.lit(OTHER_LABEL))
        )
        .agg(count=pl.len().cast(pl.Int64))
        .sort("side", "expected", "predicted")
        .select(
            pl.col("side").replace_strict(dict(enumerate(run_scores.record.label for run_scores in runs))).alias("run"),
            pl.exclude("side"),
        )
    )

"""`EvaluationResult`: the weighted score of a saved evaluation's run."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from evalkit.analysis.gates.checks import format_distinct_value, get_invalid_run_reason
from evalkit.analysis.rendering import Blocks, Displayable
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores, ScoreState
from evalkit.analysis.scored_calls import read_scored_calls
from evalkit.analysis.statistics import TIE_TOLERANCE, FloatArray
from evalkit.analysis.summary import compute_known_mean
from evalkit.analysis.weighting import compute_normalized_scores
from evalkit.definitions.names import require_known_name
from evalkit.errors import InvalidArgumentError, format_count
from evalkit.evaluations.failures import group_failures_by_cause
from evalkit.services.keywords import validate_method_keywords

_BANDS = {
    "Excellent": (0.95, "Keep this run as a baseline, and add harder cases."),
    "Good": (0.85, "Read the few lowest cases before you release."),
    "Fair": (0.75, "Work on the metric that loses most, starting from its lowest cases."),
    "Poor": (0.65, "Look for what the lowest cases share, and revise the prompt or the app for it."),
    "Critical": (0.0, "Check that the outputs have the form that the metrics expect, then rework the prompt or app."),
}
_METRICS_SCHEMA = {
    "metric": pl.String,
    **dict.fromkeys(("weight", "score", "contribution", "lost"), pl.Float64),
    "unscored": pl.Int64,
}


@validate_method_keywords
class EvaluationResult(Displayable):
    """The weighted score of a run, which `ws.evaluations.run` and `ws.evaluations.result` return.

    A failed or skipped score keeps its weight and counts as 0, so it never helps a run to succeed. A metric that
    returns several scores counts by their mean.

    Args:
        name: The evaluation's name.
        run: The run.
        weights: The weight of each metric, by scorer name.
        threshold: The minimum weighted score for success.
    """

    def __init__(self, name: str, run: Run, weights: Mapping[str, float], threshold: float) -> None:
        self.name = name
        """The evaluation's name."""
        self.run = run
        """The run that the result is computed from."""
        self.threshold = threshold
        """The minimum `score` for `success`."""
        self._run_scores = RunScores(run.stored)
        for metric in weights:
            require_known_name(
                metric,
                self._run_scores.scorer_specs,
                f"The evaluation needs a score for each metric, and {run.label} has no scorer",
            )
            if self._run_scores.scorer_specs[metric].range is None:
                raise InvalidArgumentError(
                    f'The scorer "{metric}" of {run.label} has no range, so it cannot be weighted.'
                )
        self._weights = {metric: weight / sum(weights.values()) for metric, weight in weights.items()}
        normalized_scores = {metric: compute_normalized_scores(self._run_scores, metric) for metric in weights}
        self._values = {metric: scores.values for metric, scores in normalized_scores.items()}
        self._missing_fractions = {metric: scores.missing_fractions for metric, scores in normalized_scores.items()}

    @property
    def score(self) -> float:
        """The mean weighted score of the cases, from 0 to 1. Each metric is normalized so that 1 is its best value."""
        return float(self.metric_results["contribution"].sum())

    @property
    def success(self) -> bool:
        """Whether the run finished, every metric scored at least one case, and `score` reached `threshold`."""
        return not self.reasons

    @cached_property
    def reasons(self) -> list[str]:
        """The reasons why `success` is false. It is empty otherwise."""
        if invalid_reason := get_invalid_run_reason(self._run_scores):
            return [invalid_reason]
        columns = self._run_scores.columns.values()
        scored_names = {column.spec.name for column in columns if column.count_calls(ScoreState.SCORED)}
        reasons = [
            f"{metric} could not be scored on any case." for metric in self._weights if metric not in scored_names
        ]
        if self.score < self.threshold - TIE_TOLERANCE:
            worst_metric = self.metric_results.sort("lost", descending=True, maintain_order=True).row(0, named=True)
            score = format_distinct_value(self.score, self.threshold)
            reasons.append(
                f"The score {score} is below the threshold {self.threshold:g}. "
                f"{worst_metric['metric']} loses most: {worst_metric['lost']:.3f}."
            )
        return reasons

    @property
    def notes(self) -> list[str]:
        """If scores are missing, a sentence with their count and the highest `score` that they could give."""
        if not (missing_count := int(self.metric_results["unscored"].sum())):
            return []
        missing_weight = sum(
            weight * self._missing_fractions[metric].mean() for metric, weight in self._weights.items()
        )
        missing_scores, upper_bound = format_count(missing_count, "score"), self.score + missing_weight
        return [f"Missing and counted as 0: {missing_scores}. With them, it could be {upper_bound:.3f}."]

    @property
    def band(self) -> str:
        """`Excellent` from 0.95, `Good` from 0.85, `Fair` from 0.75, `Poor` from 0.65, and otherwise `Critical`."""
        return next(band for band, (minimum, _) in _BANDS.items() if self.score >= minimum - TIE_TOLERANCE)

    @property
    def advice(self) -> str:
        """A suggested next step for `band`, or for the missing scores if there are any."""
        return "Fix the failures first: the score is only a lower bound." if self.notes else _BANDS[self.band][1]

    @property
    def execution_time(self) -> float | None:
        """Milliseconds from the start of the run to its end, or `None` if it has not ended."""
        started_at, finished_at = self._run_scores.record.created_at, self._run_scores.record.finished_at
        return round((finished_at - started_at).total_seconds() * 1000, 3) if started_at and finished_at else None

    @cached_property
    def metric_results(self) -> pl.DataFrame:
        """A row for each `metric`.

        The other columns are its normalized `weight`, its mean `score` from 0 to 1 over the scored cases, its
        `contribution` to the total, the weight that it has `lost`, and the number of `unscored` calls.
        """
        rows = []
        for metric, weight in self._weights.items():
            values = self._values[metric]
            contribution = weight * float(self._average_by_case(np.nan_to_num(values)).mean())
            mean = compute_known_mean(self._average_known_by_case(values))
            rows.append(
                (
                    metric,
                    weight,
                    mean,
                    contribution,
                    weight - contribution,
                    np.count_nonzero(self._missing_fractions[metric]),
                )
            )
        return pl.DataFrame(rows, _METRICS_SCHEMA, orient="row")

    @cached_property
    def cases(self) -> pl.DataFrame:
        """A row for each case, with its weighted `score`, whether that is `complete`, and a struct of its `metrics`."""
        weighted = sum(weight * np.nan_to_num(self._values[metric]) for metric, weight in self._weights.items())
        missing = np.sum(list(self._missing_fractions.values()), axis=0)
        metric_scores = pl.DataFrame(
            {name: self._average_known_by_case(scores) for name, scores in self._values.items()}, nan_to_null=True
        )
        return self._run_scores.cases.select("datasetCaseId").with_columns(
            score=self._average_by_case(np.asarray(weighted)),
            complete=self._average_by_case(missing) == 0,
            metrics=metric_scores.to_struct(),
        )

    @cached_property
    def failures(self) -> pl.DataFrame:
        """The failures: a row for each `cause` and `metric`, with `cases`, `examples`, `message` and `remedy`.

        The causes are:

        - `provider`: an HTTP error, throttling, a broken connection, or a judge's unusable response.
        - `timeout`: an app call or a score that exceeded its time limit.
        - `invalid prompt`: a template that cannot be rendered, or a request rejected with HTTP 400, 413 or 422.
        - `missing dataset field`: a case that lacks the reference, or a key that the app or a metric reads.
        - `app`, `scorer`: any other exception.
        - `skipped`: a metric that did not apply to the case.
        - `interrupted`: an app call that never returned.
        """
        return group_failures_by_cause(self.run.stored)

    def worst_cases(self, limit: int = 10) -> pl.DataFrame:
        """List the cases with the lowest weighted scores, lowest first. Cases that score 1 are omitted.

        Args:
            limit: The maximum number of cases.

        Returns:
            A row for each case, with the `metric` that loses the most weight on it.
        """
        lowest_cases = (
            self.cases.with_row_index("case")
            .filter(pl.col("score") < 1 - TIE_TOLERANCE)
            .sort("score", "case")
            .head(limit)
        )
        worst_items = []
        for case in lowest_cases["case"]:
            start, end = np.searchsorted(self._run_scores.case_indices, [case, case + 1])
            losses = [
                (weight * (1 - np.nan_to_num(self._values[metric][item])), metric, item)
                for metric, weight in self._weights.items()
                for item in range(start, end)
            ]
            worst_items.append(max(losses, key=lambda loss: loss[0])[1:])
        rows = pl.DataFrame(worst_items, {"scorer": pl.String, "item": pl.UInt32}, orient="row")
        return (
            read_scored_calls(self.run.stored, rows)
            .rename({"scorer": "metric"})
            .insert_column(1, lowest_cases["score"])
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data with camelCase keys, as `--json` prints it."""
        return {
            "evaluation": self.name,
            "runId": self.run.id,
            "status": self._run_scores.record.status,
            "score": self.score,
            "success": self.success,
            "threshold": self.threshold,
            "band": self.band,
            "advice": self.advice,
            "reasons": self.reasons,
            "notes": self.notes,
            "executionTime": self.execution_time,
            "metricResults": self.metric_results.to_dicts(),
            "failures": self.failures.to_dicts(),
            "worstCases": self.worst_cases().to_dicts(),
        }

    def _average_by_case(self, values: np.typing.NDArray[Any]) -> FloatArray:
        return np.asarray(
            np.bincount(self._run_scores.case_indices, values) / np.bincount(self._run_scores.case_indices)
        )

    def _average_known_by_case(self, values: FloatArray) -> FloatArray:
        with np.errstate(invalid="ignore"):
            return self._average_by_case(np.nan_to_num(values)) / self._average_by_case(~np.isnan(values))

    def _build_blocks(self) -> Blocks:
        from evalkit.evaluations.views import build_evaluation_result_blocks

        return build_evaluation_result_blocks(self)

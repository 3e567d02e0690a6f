"""The gate checks on a single run: completeness, error count and score limits."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evalkit.analysis.run_scores import RunScores, ScoreColumn, ScoreState, resolve_score_names
from evalkit.analysis.statistics import TIE_TOLERANCE, FloatArray
from evalkit.analysis.summary import compute_known_mean
from evalkit.definitions.gates import ALL_SCORERS, GateConditions
from evalkit.errors import InvalidArgumentError, format_count

_ERROR_NOUNS = {
    ScoreState.APP_ERROR: "app error",
    ScoreState.UNANSWERED: "unanswered call",
    ScoreState.SCORER_ERROR: "scorer error",
}


@dataclass(frozen=True)
class Check:
    """The result of one gate condition, for one score or for the whole run."""

    condition: str
    scorer: str | None
    passed: bool
    message: str
    value: float | None = None
    limit: float | None = None
    failing_items: Mapping[str, NDArray[np.intp]] = field(default_factory=dict)
    """For each score, the items that contribute most to a failure, worst first."""


def resolve_limits(
    limits_by_name: Mapping[str, float], primary_names: Iterable[str], names: Collection[str]
) -> dict[str, tuple[float, bool]]:
    """Return each limited score's limit, and whether it was set by name. The most specific name takes precedence."""
    limits = dict.fromkeys(primary_names, (limits_by_name[ALL_SCORERS], False)) if ALL_SCORERS in limits_by_name else {}
    for scorer in sorted(limits_by_name.keys() - {ALL_SCORERS}, key=lambda name: (len(name), name)):
        limits |= dict.fromkeys(resolve_score_names(scorer, names, "The run has no"), (limits_by_name[scorer], True))
    return limits


def format_distinct_value(value: float, limit: float) -> str:
    """Format `value` with enough digits to distinguish it from `limit`."""
    texts = (f"{value:.{digits}g}" for digits in range(4, 13))
    return next((text for text in texts if (float(text) - limit) * (value - limit) > 0), f"{value:.4g}")


def get_invalid_run_reason(run_scores: RunScores) -> str | None:
    """Return the reason that a run supports no verdict, or `None` if it is valid."""
    label, status = run_scores.record.label, run_scores.record.status
    columns = run_scores.columns.values()
    if status == "cancelled":
        return f"{label} was cancelled."
    if status == "running":
        return f"{label} is still running. Wait for it to end."
    if status == "failed" or (status != "interrupted" and not run_scores.stage_counts.get("completed")):
        return f"{label} has no output at all."
    if status == "interrupted" or any(column.count_calls(ScoreState.PENDING) for column in columns):
        fix = "Recover it."
        if run_scores.record.source_run_id and "queued" in run_scores.stage_counts:
            fix = "Finish or rerun its source, and rescore that."
        return f"{label} is unfinished: some cases were never called or scored. {fix}"
    if not any(column.count_calls(ScoreState.SCORED) for column in columns):
        return f"{label} has no scores."
    return " ".join(run_scores.record.version_notes) or None


def check_error_count(columns: list[ScoreColumn], max_errors: int) -> Check:
    """Check the number of calls with an error. A call counts once, regardless of how many scorers it affects."""
    states = np.stack([column.states for column in columns])
    counts = {noun: int((states == state).any(axis=0).sum()) for state, noun in _ERROR_NOUNS.items()}
    has_error = np.isin(states, list(_ERROR_NOUNS))
    total, is_first_error = sum(counts.values()), has_error & (has_error.cumsum(axis=0) == 1)
    description = " and ".join(format_count(count, noun) for noun, count in counts.items() if count) or "no errors"
    message = f"The run has {description}; {f'the limit is {max_errors:,}' if max_errors else 'none is allowed'}."
    failing_items = {column.name: np.flatnonzero(mask) for column, mask in zip(columns, is_first_error, strict=True)}
    return Check("maxErrors", None, total <= max_errors, message, total, max_errors, failing_items)


def check_score_limits(
    columns: Mapping[str, ScoreColumn], primary_names: list[str], names: Collection[str], conditions: GateConditions
) -> Iterator[Check]:
    """Check the `minScore`, `maxScore` and `minPassRate` limits."""
    limits_by_condition = {
        "minScore": conditions.min_score,
        "maxScore": conditions.max_score,
        "minPassRate": conditions.min_pass_rate,
    }
    for condition, limits_by_name in limits_by_condition.items():
        for name, (limit, is_named) in resolve_limits(limits_by_name, primary_names, names).items():
            column = columns.get(name)
            if column is None or not column.count_calls(ScoreState.SCORED):
                yield Check(condition, name, False, f"{name} scored no case, so it can't meet its limit.", limit=limit)
            elif condition == "minPassRate":
                yield _check_pass_rate(column, limit, conditions.repeats)
            elif condition == "maxScore":
                yield _check_mean(condition, column, limit, is_minimum=False)
            else:
                yield _check_min_score(column, limit, is_named)


def _select_worst_items(column: ScoreColumn, signed_values: FloatArray, mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Select each case's worst call among those in `mask`, ordered by worst case first."""
    items = np.flatnonzero(mask)
    items = items[
        np.lexsort((signed_values[items], column.average_per_case(signed_values)[column.case_indices[items]]))
    ]
    return items[np.sort(np.unique(column.case_indices[items], return_index=True)[1])]


def _check_min_score(column: ScoreColumn, limit: float, is_named: bool) -> Check:
    spec = column.spec
    if not is_named and spec.range and 0 <= limit <= 1:
        # A general limit is a fraction of the range. An absolute 0.8 would pass every score on a scale of 1 to 10,
        # and would be inverted for a score where lower is better.
        low, high = spec.range
        bound = low + limit * (high - low) if spec.higher_is_better else high - limit * (high - low)
        return _check_mean("minScore", column, bound, is_minimum=spec.higher_is_better)
    if not spec.higher_is_better:
        raise InvalidArgumentError(
            f"min_score={limit:g} cannot apply to {column.name}, for which lower is better. Give it a maximum "
            "(--max-score, or max_score= in Python), and name the scorers that the minimum applies to."
        )
    return _check_mean("minScore", column, limit, is_minimum=True)


def _check_mean(condition: str, column: ScoreColumn, limit: float, *, is_minimum: bool) -> Check:
    if (scale := column.spec.range) and not scale[0] - TIE_TOLERANCE <= limit <= scale[1] + TIE_TOLERANCE:
        raise InvalidArgumentError(
            f"The limit {limit:g} is outside the range of {column.name}, {scale[0]:g} to {scale[1]:g}. "
            "Pass a limit in that range. A limit applies to every scorer, unless you write NAME=LIMIT or pass a dict."
        )
    mean, sign = compute_known_mean(column.case_values), 1 if is_minimum else -1
    assert mean is not None
    passed = sign * (mean - limit) >= -TIE_TOLERANCE
    relation = ("at least" if is_minimum else "at most") if passed else ("below" if is_minimum else "above")
    message = f"{column.name} has a mean of {format_distinct_value(mean, limit)}, {relation} {limit:.10g}"
    message += f"{_format_exclusions(column, in_mean=True)}."
    failing_items = (
        {}
        if passed
        else {column.name: _select_worst_items(column, sign * column.values, sign * (column.values - limit) < 0)}
    )
    return Check(condition, column.name, passed, message, mean, limit, failing_items)


def _check_pass_rate(column: ScoreColumn, limit: float, repeats: str) -> Check:
    if np.isnan(column.passed[column.states == ScoreState.SCORED]).any():
        message = f"{column.name} has no threshold, so it has no pass rate. Set a threshold, or use --min-score."
        return Check("minPassRate", column.name, False, message, limit=limit)
    pass_fractions = column.average_per_case(column.passed)
    case_passes = {"all": np.floor(pass_fractions), "mean": pass_fractions, "any": np.ceil(pass_fractions)}[repeats]
    case_count, rate = int((~np.isnan(case_passes)).sum()), float(np.nanmean(case_passes))
    passed = rate >= limit - TIE_TOLERANCE
    rule = f" (by {'the mean' if repeats == 'mean' else repeats} of their repeats)" * (
        len(column.case_indices) > len(pass_fractions)
    )
    message = (
        f"{column.name} passes {np.nansum(case_passes):,.10g} of {format_count(case_count, 'case')}{rule}: a rate of "
        f"{format_distinct_value(rate, limit)}, {'at least' if passed else 'below'} {limit:.10g}"
        f"{_format_exclusions(column)}."
    )
    signed_values = column.values if column.spec.higher_is_better else -column.values
    is_failing = (column.passed == 0) & (case_passes[column.case_indices] < 1)
    failing_items = {} if passed else {column.name: _select_worst_items(column, signed_values, is_failing)}
    return Check("minPassRate", column.name, passed, message, rate, limit, failing_items)


def _format_exclusions(column: ScoreColumn, *, in_mean: bool = False) -> str:
    counts = {"unknown score": int(column.is_unknown.sum()), "skipped call": column.count_calls(ScoreState.SKIPPED)}
    counts["app error"] = column.count_calls(ScoreState.APP_ERROR) if column.spec.range is None and in_mean else 0
    description = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
    return f", leaving out {description}" if description else ""

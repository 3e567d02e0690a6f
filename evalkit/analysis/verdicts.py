"""Score comparisons as table rows and as sentences."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from evalkit.analysis.failures import count_failed_calls
from evalkit.analysis.paired_scores import PairedScores, ScoreComparison
from evalkit.analysis.run_scores import RunScores
from evalkit.analysis.statistics import Verdict
from evalkit.analysis.summary import get_finite_bound
from evalkit.errors import InvalidArgumentError, format_count

FEW_CLUSTERS_DF = 10
_VERDICT_PRIORITY = {"worse": 0, "better": 1, "not comparable": 2, "unclear": 3}

VERDICT_SCHEMA = {
    "n": pl.Int64,
    **dict.fromkeys(("baseline", "candidate", "delta", "low", "high", "p"), pl.Float64),
    "improved": pl.Int64,
    "regressed": pl.Int64,
    "verdict": pl.String,
    "unknown": pl.Int64,
    "detectable": pl.Float64,
    "alpha": pl.Float64,
    "note": pl.String,
}


def validate_alpha(alpha: float) -> None:
    if not 0 < alpha <= 0.5:
        raise InvalidArgumentError(
            f"alpha={alpha} is out of range. The significance level must be above 0 and at most 0.5, such as 0.05."
        )


def combine_verdicts(verdicts: Iterable[str]) -> Verdict:
    """Return the first of `worse`, `not comparable`, `better` and `unclear` that occurs. Empty is `not comparable`."""
    distinct_verdicts = set(verdicts) or {"not comparable"}
    order: tuple[Verdict, ...] = ("worse", "not comparable", "better", "unclear")
    return next(verdict for verdict in order if verdict in distinct_verdicts)


def sort_by_priority(summary: pl.DataFrame) -> pl.DataFrame:
    """Sort a comparison's summary by primary scores first, and then by verdict with `worse` first."""
    return summary.sort(~pl.col("primary"), pl.col("verdict").replace_strict(_VERDICT_PRIORITY), maintain_order=True)


def build_verdict_row(
    comparison: ScoreComparison, alpha: float, *, clustered: bool = False, reason: str | None = None
) -> dict[str, Any]:
    """Return the `VERDICT_SCHEMA` columns. `reason` explains why the score is not comparable, and replaces the note."""
    row: dict[str, Any] = {
        "n": comparison.n,
        "baseline": comparison.baseline,
        "candidate": comparison.candidate,
        "improved": comparison.improved,
        "regressed": comparison.regressed,
        "verdict": comparison.verdict,
        "unknown": comparison.unknown,
        "detectable": comparison.detectable,
    }
    if estimate := comparison.estimate:
        low, high = get_finite_bound(estimate.low), get_finite_bound(estimate.high)
        row |= {"delta": estimate.mean, "low": low, "high": high, "p": estimate.p}
    return row | {"alpha": alpha, "note": reason or " ".join(_list_verdict_notes(comparison, clustered)) or None}


def format_verdict(subject: str, row: dict[str, Any], pairs: PairedScores | None) -> str:
    """Format one row of a comparison's summary as a sentence about `subject`."""
    if row["verdict"] == "not comparable" or pairs is None:
        return f"{subject} is not comparable on {row['scorer']}. {row['note']}"
    in_points = pairs.range == (0, 1)

    def format_amount(value: float, sign: str = "+") -> str:
        if not in_points:
            return f"{value:{sign}.3g}" if abs(value) < 1000 else f"{value:{sign},.0f}"
        return f"{100 * value:{sign}.1f}" if abs(value) >= 0.0005 or not value else f"{100 * value:{sign}.1g}"

    unit = " points" if in_points else ""
    verdict = "not clearly different" if row["verdict"] == "unclear" else row["verdict"]
    text = (
        f"{subject} is {verdict} on {row['scorer']}: {format_amount(row['delta'])}{unit}, "
        f"{100 * (1 - row['alpha']):.4g}% interval {format_amount(row['low'])} to {format_amount(row['high'])}; "
        f"{format_count(row['improved'], 'case')} improved, {row['regressed']:,} got worse."
    )
    if row["detectable"]:
        text += f" These cases could show a change of {format_amount(row['detectable'], '')}{unit} or more."
    elif row["verdict"] == "unclear" and pairs.range:
        text += " These cases are too few to show a change of any size."
    return f"{text} {row['note']}" if row["note"] else text


def list_run_notes(run_scores: RunScores) -> list[str]:
    """Return sentences about a run's pending calls, failed calls and mixed app versions."""
    notes, label = [], run_scores.record.label
    if pending_count := run_scores.stage_counts.get("queued", 0) + run_scores.stage_counts.get("invoking", 0):
        notes.append(f"{label} is incomplete: it lacks {format_count(pending_count, 'call')}.")
    elif run_scores.record.status in ("running", "interrupted", "cancelled"):
        notes.append(f"{label} is incomplete: it is {run_scores.record.status}.")
    counts = zip(count_failed_calls(run_scores), ("app error", "unanswered call"), strict=True)
    if failure_counts := [format_count(count, kind) for count, kind in counts if count]:
        notes.append(f"{label} has {' and '.join(failure_counts)}.")
    return [*notes, *run_scores.record.version_notes]


def _list_verdict_notes(comparison: ScoreComparison, clustered: bool) -> list[str]:
    notes = []
    causes = "a scorer error, an unanswered or pending call, or a skip on one side only"
    unknown_cases = f"{format_count(comparison.unknown, 'case')} with {causes}"
    if comparison.estimate is None:
        notes.append("No case has a score in both runs.")
    if comparison.provisional_verdict:
        notes.append(f"The known scores say {comparison.provisional_verdict}, but {unknown_cases} could overturn that.")
    elif comparison.unknown:
        notes.append(f"Unknown scores are left out: {unknown_cases}.")
    if comparison.depends_on_app_errors:
        notes.append("This verdict depends on app errors, which get the worst score. It changes if they are excluded.")
    if any(comparison.excluded_app_error_counts):
        old, new = comparison.excluded_app_error_counts
        notes.append(
            f"App errors have no value here and are left out: {old:,} in the baseline, {new:,} in the candidate."
        )
    if clustered and comparison.estimate:
        if comparison.estimate.df is None:
            notes.append("These cases lie within one cluster, so they are treated as unclustered.")
        elif comparison.estimate.df < FEW_CLUSTERS_DF:
            notes.append(
                f"There are few clusters ({comparison.estimate.df:.1f} degrees of freedom), so the interval is wide."
            )
    return notes

"""Charts of a comparison."""

from typing import TYPE_CHECKING, Any

import altair as alt
import numpy as np
import polars as pl

from evalkit.analysis.paired_scores import PairedScores
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.verdicts import sort_by_priority
from evalkit.display.charts import distributions
from evalkit.display.charts.grids import build_flip_matrix
from evalkit.display.charts.intervals import build_interval_plot
from evalkit.display.charts.theme import finalize_chart, get_chart_builder
from evalkit.display.formatting import format_number, truncate_text
from evalkit.display.views.verdict_table import build_slice_label
from evalkit.errors import InvalidArgumentError, format_count, format_list

if TYPE_CHECKING:
    from evalkit.analysis.results.versions import Versions

_MAX_SLICES = 30
_MAX_SLICED_SCORES = 3


def build_comparison_chart(
    comparison: Comparison, kind: str = "deltas", *, scorer: str | None = None, field: str | None = None
) -> alt.TopLevelMixin:
    """Implement `Comparison.chart`."""
    if kind == "slices" or (kind == "deltas" and field is not None):
        return build_slices_chart(comparison, comparison.slices(field, scorer=scorer))
    builders = {
        "deltas": _build_deltas_chart,
        "cases": _build_cases_chart,
        "flips": _build_flips_chart,
        "scatter": _build_scatter_chart,
        "distribution": _build_distribution_chart,
    }
    build_chart = get_chart_builder(builders | {"slices": _build_deltas_chart}, kind)
    if field is not None:
        raise InvalidArgumentError(f'kind="{kind}" does not accept field="{field}". Use kind="slices".')
    return build_chart(comparison, scorer)


def build_versions_chart(versions: "Versions", *, scorer: str | None = None) -> alt.TopLevelMixin:
    """Implement `Versions.chart`."""
    interval_rows = [
        _build_interval_row(comparison, row, comparison.candidate.label, has_own_axis=True)
        for comparison in versions.comparisons
        for row in comparison.summary.iter_rows(named=True)
        if scorer is None or row["scorer"] in comparison.scores_named(scorer)
    ]
    charted = versions.summary.filter(
        pl.col("scorer").is_in([interval_row["scorer"] for interval_row in interval_rows])
    )
    verdict, names = _get_worst_clear_verdict(charted, "run")
    baseline = versions.baseline.label
    return _build_delta_intervals_chart(
        interval_rows, f"{verdict.title()} than {baseline}: {names}" if names else f"No clear change from {baseline}"
    )


def build_slices_chart(comparison: Comparison, slices: pl.DataFrame) -> alt.TopLevelMixin:
    """Plot the deltas of the most significant rows of `slices`, a result of `Comparison.slices`."""
    if slices.is_empty():
        raise InvalidArgumentError("Cannot chart slices: the cases have no metadata field with comparable scores.")
    charted = slices.sort(~pl.col("standsOut"), "p", nulls_last=True, maintain_order=True)
    scorers = charted["scorer"].unique(maintain_order=True).head(_MAX_SLICED_SCORES).to_list()
    charted = charted.filter(pl.col("scorer").is_in(scorers)).head(_MAX_SLICES)
    charted = charted.with_columns(label=build_slice_label()).sort(
        pl.col("scorer").cast(pl.Enum(scorers)), "delta", nulls_last=True, maintain_order=True
    )
    interval_rows = [
        _build_interval_row(comparison, row, row["label"], has_own_axis=True) for row in charted.iter_rows(named=True)
    ]
    verdict, names = _get_worst_clear_verdict(charted, "label")
    title = f"{comparison.candidate.label} is {verdict} on {names}" if names else "No slice is clearly different"
    note = f" It shows {charted.height} of {slices.height:,} slices." * (slices.height > charted.height)
    return _build_delta_intervals_chart(interval_rows, title, note)


def _get_worst_clear_verdict(rows: pl.DataFrame, column: str) -> tuple[str, str]:
    """Return "worse" if any row has that verdict, or else "better", and the `column` values of the rows with it."""
    verdict = "worse" if "worse" in rows["verdict"] else "better"
    names = rows.filter(verdict=verdict)[column].unique(maintain_order=True)
    return verdict, format_list([truncate_text(name, 50) for name in names], 3)


def _build_interval_row(
    comparison: Comparison, row: dict[str, Any], label: str, *, has_own_axis: bool = False
) -> dict[str, Any]:
    """Return one row for `build_interval_plot`. Scores in 0..1 share an axis in points; others get their own."""
    name, pairs = row["scorer"], comparison.paired_scores.get(row["scorer"])
    is_in_points = pairs is None or pairs.range == (0, 1)
    factor = 100 if is_in_points else 1

    def format_delta(value: float) -> str:
        return f"{value:+.1f}" if is_in_points and not 0 < abs(value) < 0.05 else format_number(value, "+")

    value, low, high = (None if row[key] is None else row[key] * factor for key in ("delta", "low", "high"))
    axis = f"change{f' in {name}' * (has_own_axis or not is_in_points)}{', points' * is_in_points}"
    text = "" if value is None else f"{format_delta(value)} "
    text += "" if low is None or high is None else f"({format_delta(low)} to {format_delta(high)}) "
    text += f"{row['verdict']}, n = {row['n']:,}" if "field" in row else row["verdict"]
    if pairs and not pairs.higher_is_better:
        axis += " (lower is better)"
    estimates = {"value": value, "low": low, "high": high}
    return {"axis": axis, "scorer": name, "label": label, **estimates, "text": text, "verdict": row["verdict"]}


def _build_delta_intervals_chart(interval_rows: list[dict[str, Any]], title: str, note: str = "") -> alt.TopLevelMixin:
    if not interval_rows:
        raise InvalidArgumentError("Cannot build the chart: the runs have no scores. Add scorers with `ws.score`.")
    frame = pl.DataFrame(interval_rows, infer_schema_length=None)
    return finalize_chart(
        build_interval_plot(frame), title, f"An interval that crosses zero shows no clear change.{note}"
    )


def _build_deltas_chart(comparison: Comparison, scorer: str | None) -> alt.TopLevelMixin:
    rows = sort_by_priority(comparison.summary).filter(pl.col("scorer").is_in(comparison.scores_named(scorer)))
    verdict, names = _get_worst_clear_verdict(rows.filter("primary") if scorer is None else rows, "scorer")
    old, new = comparison.baseline.label, comparison.candidate.label
    title = f"{new} is {verdict} than {old} on {names}" if names else f"No clear change from {old} to {new}"
    return _build_delta_intervals_chart(
        [_build_interval_row(comparison, row, row["scorer"]) for row in rows.iter_rows(named=True)], title
    )


def _select_score(comparison: Comparison, scorer: str | None) -> tuple[PairedScores, str]:
    """Return the score named `scorer`, or by default the headline's score, and a title with its change counts."""
    rows = sort_by_priority(comparison.summary).filter(pl.col("n") > 0)
    rows = rows if scorer is None else rows.filter(scorer=comparison.scorer_named(scorer))
    if rows.is_empty():
        raise InvalidArgumentError(
            "Cannot build the chart: no case is scored in both runs. See the comparison's `summary`."
        )
    name, improved, regressed = rows.select("scorer", "improved", "regressed").row(0)
    return comparison.paired_scores[
        name
    ], f"{truncate_text(name, 60)}: {format_count(improved, 'case')} improved, {regressed:,} got worse"


def _build_cases_chart(comparison: Comparison, scorer: str | None) -> alt.TopLevelMixin:
    pairs, title = _select_score(comparison, scorer)
    unchanged = format_count(int((pairs.gains == 0).sum()), "case")
    return finalize_chart(
        distributions.build_sorted_delta_bars(pairs, comparison.matching.case_ids),
        title,
        f"{unchanged} stayed the same.",
    )


def _build_scatter_chart(comparison: Comparison, scorer: str | None) -> alt.TopLevelMixin:
    pairs, title = _select_score(comparison, scorer)
    chart = distributions.build_scatter_plot(
        pairs, comparison.matching.case_ids, (comparison.baseline.label, comparison.candidate.label)
    )
    return finalize_chart(chart, title, "A larger dot is more cases.")


def _build_flips_chart(comparison: Comparison, scorer: str | None) -> alt.TopLevelMixin:
    pairs, _ = _select_score(comparison, scorer)
    outcome_indices = {}
    sources = zip(
        comparison.columns[pairs.name],
        (comparison.matching.baseline_indices, comparison.matching.candidate_indices),
        strict=True,
    )
    for side, (column, case_indices) in zip(("baseline", "candidate"), sources, strict=True):
        passes, scored = (counts[case_indices] for counts in column.pass_counts)
        outcome_indices[side] = np.where(scored > 0, (passes > 0).astype(int) + (passes == scored), -1)
    old, new = pl.col("baseline"), pl.col("candidate")
    outcomes = pl.DataFrame({**outcome_indices, "case": comparison.matching.case_ids}).filter(old >= 0, new >= 0)
    if outcomes.is_empty():
        raise InvalidArgumentError(f'"{pairs.name}" has no pass or fail. Give it a threshold, or use kind="scatter".')
    fixed, broken = outcomes.select(fixed=(new > old).sum(), broken=(new < old).sum()).row(0)
    title = f"{truncate_text(pairs.name, 60)}: {format_count(fixed, 'case')} fixed, {broken:,} broken"
    return finalize_chart(build_flip_matrix(outcomes, (comparison.baseline.label, comparison.candidate.label)), title)


def _build_distribution_chart(comparison: Comparison, scorer: str | None) -> alt.TopLevelMixin:
    pairs, _ = _select_score(comparison, scorer)
    is_paired = ~np.isnan(pairs.deltas)
    old, new = pairs.baseline.values[is_paired], pairs.candidate.values[is_paired]
    old_mean, new_mean = format_number(old.mean()), format_number(new.mean())
    title = f"{truncate_text(pairs.name, 60)}: the mean went from {old_mean} to {new_mean}"
    return finalize_chart(
        distributions.build_histogram({comparison.baseline.label: old, comparison.candidate.label: new}, pairs.name),
        title,
    )

"""Charts of one run and of a ranking."""

from typing import TYPE_CHECKING, Any

import altair as alt
import numpy as np
import polars as pl

from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores, resolve_score_names
from evalkit.analysis.summary import compute_known_mean, summarize_scores
from evalkit.analysis.usage import read_usage_values
from evalkit.display.charts.distributions import build_histogram
from evalkit.display.charts.intervals import build_interval_plot
from evalkit.display.charts.theme import (
    GOOD_COLOR,
    NEUTRAL_COLOR,
    TOOLTIP_ENCODINGS,
    WIDTH,
    create_chart,
    escape_label,
    finalize_chart,
    get_chart_builder,
    stack_panels,
)
from evalkit.display.formatting import format_number, truncate_text
from evalkit.display.views.verdict_table import format_interval
from evalkit.errors import InvalidArgumentError, format_count, format_list

if TYPE_CHECKING:
    from evalkit.analysis.results.ranking import Ranking

_USAGE_AXIS_TITLES = {"cost": "mean cost of a call", "durationMs": "mean latency, ms"}


def build_run_chart(run: Run, kind: str = "means", *, scorer: str | None = None) -> alt.TopLevelMixin:
    """Implement `Run.chart`."""
    build_chart = get_chart_builder(
        {"means": _build_means_chart, "distribution": _build_distribution_chart, "latency": _build_latency_chart}, kind
    )
    return build_chart(RunScores(run.stored), scorer)


def _get_chartable_score_names(run_scores: RunScores, scorer: str | None) -> list[str]:
    if not (
        names := [
            column.name for column in run_scores.select_columns(scorer) if compute_known_mean(column.values) is not None
        ]
    ):
        raise InvalidArgumentError(f"{run_scores.record.label} has no scores to chart. Add scorers with `ws.score`.")
    return names


def _add_mean_labels(table: pl.DataFrame) -> pl.DataFrame:
    texts = [
        f"{format_number(mean)} ({format_interval(low, high) or 'no interval'})"
        for mean, low, high in table.select("mean", "low", "high").iter_rows()
    ]
    return table.with_columns(value="mean", text=pl.Series(texts, dtype=pl.String))


def _build_means_chart(run_scores: RunScores, scorer: str | None) -> alt.TopLevelMixin:
    table = _add_mean_labels(
        summarize_scores(run_scores).filter(pl.col("scorer").is_in(_get_chartable_score_names(run_scores, scorer)))
    )
    axes = ["mean" if run_scores.columns[name].spec.range == (0, 1) else f"mean {name}" for name in table["scorer"]]
    chart = build_interval_plot(table.with_columns(label="scorer", axis=pl.Series(axes)))
    return finalize_chart(
        chart,
        f"{run_scores.record.label} on {format_count(run_scores.cases.height, 'case')}",
        "Means with 95% intervals.",
    )


def _build_distribution_chart(run_scores: RunScores, scorer: str | None) -> alt.TopLevelMixin:
    label = run_scores.record.label
    panels = [
        build_histogram({label: run_scores.columns[name].case_values}, name)
        for name in _get_chartable_score_names(run_scores, scorer)
    ]
    chart = panels[0] if len(panels) == 1 else alt.concat(*panels, columns=2).resolve_scale(xOffset="independent")
    return finalize_chart(chart, f"How the scores of {label} are spread over its cases")


def _build_latency_chart(run_scores: RunScores, _: str | None) -> alt.TopLevelMixin:
    label, recorded = run_scores.record.label, read_usage_values(run_scores).get("durationMs")
    if (
        recorded is None
        or compute_known_mean(durations := run_scores.build_usage_column("durationMs", recorded).values) is None
    ):
        raise InvalidArgumentError(f"{label} has no answered call with a recorded duration.")
    median, p95 = map(format_number, np.nanquantile(durations, [0.5, 0.95]))
    title = f"Half the calls of {label} take under {median} ms, and 95% under {p95} ms"
    return finalize_chart(build_histogram({label: durations}, "latency, ms", "calls"), title)


def build_ranking_chart(
    ranking: "Ranking", against: str | None = None, *, scorer: str | None = None
) -> alt.TopLevelMixin:
    """Implement `Ranking.chart`."""
    names = resolve_score_names(scorer, ranking.table["scorer"].unique(maintain_order=True), "No run has a")
    table = _add_mean_labels(ranking.table.filter(pl.col("scorer").is_in(names)).drop_nulls("mean").drop("beats"))
    if table.is_empty():
        raise InvalidArgumentError("Cannot build the chart: the runs have no scores. Add scorers with `ws.score`.")
    first_scorer = table["scorer"][0]
    leaders = table.filter(scorer=first_scorer, rank=1)["run"].to_list()
    title = (
        f"Ranked first on {first_scorer}: {format_list(leaders, 3)}"
        if leaders
        else f"There are no ranks on {first_scorer}"
    )
    if against is None:
        text = pl.concat_str("text", pl.format("rank {}", "rank"), separator=", ", ignore_nulls=True)
        chart = build_interval_plot(table.with_columns(label="run", axis="scorer", text=text))
        return finalize_chart(chart, title, "Runs share a rank unless one is clearly better.")
    if against not in _USAGE_AXIS_TITLES:
        raise InvalidArgumentError(f'against must be "cost" or "durationMs", not {against!r}.')
    if (recorded_rows := table.drop_nulls(against)).is_empty():
        raise InvalidArgumentError(f"None of these runs recorded its {against}.")
    unrecorded_runs = table.filter(pl.col(against).is_null())["run"].unique(maintain_order=True).to_list()
    panels = [
        _build_trade_off_panel(part, against) for part in recorded_rows.partition_by("scorer", maintain_order=True)
    ]
    return finalize_chart(
        stack_panels(panels),
        title,
        f"With no {against} recorded: {format_list(unrecorded_runs, 5)}." if unrecorded_runs else "",
    )


def _build_trade_off_panel(table: pl.DataFrame, against: str) -> Any:
    table = table.sort("mean", descending=True, maintain_order=True)
    names = pl.Series([truncate_text(run, 30) for run in table["run"]])
    tooltip = pl.format("{}: {}", "run", "text")
    base = create_chart(
        table.with_columns(tip=tooltip, name=names, labelY=_compute_label_positions(table, against))
    ).encode(alt.X(f"{against}:Q", title=_USAGE_AXIS_TITLES[against], axis=alt.Axis(tickCount=6)))
    marks = base.encode(
        color=alt.condition("datum.rank === 1", alt.value(GOOD_COLOR), alt.value(NEUTRAL_COLOR)), **TOOLTIP_ENCODINGS
    )
    y = alt.Y("low:Q", title=escape_label(table["scorer"][0]), scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=5))
    return alt.layer(
        marks.mark_rule(strokeWidth=2).encode(y, y2="high:Q"),
        marks.mark_circle(size=110, opacity=1).encode(y="mean:Q"),
        base.mark_text(align="left", dx=10, aria=False).encode(y="labelY:Q", text="name:N"),
    ).properties(width=WIDTH, height=240)


def _compute_label_positions(table: pl.DataFrame, against: str) -> pl.Series:
    """Return the y position of each run's label: its mean, or one line below a label that it would overlap."""
    label_width, line_height = table.select(
        pl.max(against) / 4, (pl.max("high") - pl.min("low")).fill_null(0) / 15
    ).row(0)
    positions: list[tuple[float, float]] = []
    for x, mean in table.select(against, "mean").iter_rows():
        positions.append(
            (x, min([mean, *(y - line_height for other_x, y in positions if abs(other_x - x) <= label_width)]))
        )
    return pl.Series([y for _, y in positions])

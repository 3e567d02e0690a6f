"""Scores over time, or over a prompt's versions."""

from typing import TYPE_CHECKING, Any

import altair as alt
import polars as pl

from evalkit.analysis.run_scores import resolve_score_names
from evalkit.display.charts.theme import (
    GOOD_COLOR,
    TEXT_COLOR,
    TOOLTIP_ENCODINGS,
    create_chart,
    escape_label,
    finalize_chart,
    stack_panels,
)
from evalkit.display.formatting import format_number
from evalkit.display.views.verdict_table import format_interval
from evalkit.errors import InvalidArgumentError, format_count

if TYPE_CHECKING:
    from evalkit.analysis.results.trend import Trend

_MAX_LABELLED_CHANGES = 6


def build_trend_chart(trend: "Trend", *, scorer: str | None = None) -> alt.TopLevelMixin:
    """Implement `Trend.chart`."""
    names = resolve_score_names(scorer, trend.table["scorer"].unique(maintain_order=True), "None of these runs has a")
    if (table := trend.table.filter(pl.col("scorer").is_in(names))).is_empty():
        raise InvalidArgumentError("Cannot build the chart: the runs have no scores. Add scorers with `ws.score`.")
    tooltips = [
        f"{run}, {created_at:%Y-%m-%d %H:%M}: {format_number(mean)} ({format_interval(low, high) or 'no interval'})"
        for run, created_at, mean, low, high in table.select("run", "createdAt", "mean", "low", "high").iter_rows()
    ]
    integer_axis = alt.Axis(labelExpr="datum.value % 1 ? '' : datum.value", grid=False)
    if trend.prompt:
        x_values = pl.col("promptVersion")
        x = alt.X("x:Q", title=escape_label(f"version of {trend.prompt}"), axis=integer_axis)
    elif table.select(pl.col("createdAt").max() - pl.col("createdAt").min()).item().days:
        x_values, x = pl.col("createdAt").dt.epoch("ms"), alt.X("x:T", title=None, axis=alt.Axis(tickCount=6))
    else:  # Within one day, run order is more informative than time.
        x_values, x = pl.col("number"), alt.X("x:Q", title="run number", axis=integer_axis)
    # A new line segment starts where a point is not comparable with the previous one.
    segment = pl.col("changed").is_not_null().cum_sum().over("scorer")
    table = table.with_columns(x=x_values, segment=segment, tip=pl.Series(tooltips)).drop("createdAt")
    parts = table.partition_by("scorer", maintain_order=True)
    latest = parts[0].filter(pl.col("segment") == pl.col("segment").max())
    means, runs = latest["mean"], format_count(latest.height, "run")
    summary = (
        f"went from {format_number(means[0])} to {format_number(means[-1])} over {runs}"
        if len(means) > 1
        else f"is {format_number(means[0])}"
    )
    change_note = f" since the {latest['changed'][0]} changed" if latest["changed"][0] else ""
    panels = [
        _build_panel(
            part,
            x.scale(nice=False, padding=16, domain=table.select(low=pl.min("x"), high=pl.max("x")).row(0)),
            200 if len(parts) == 1 else 110,
        )
        for part in parts
    ]
    return finalize_chart(
        stack_panels(panels), f"{latest['scorer'][0]} {summary}{change_note}", "Means with 95% intervals."
    )


def _build_panel(table: pl.DataFrame, x: alt.X, height: int) -> Any:
    base = create_chart(table).encode(x)
    axis = alt.Axis(title=escape_label(table["scorer"][0], height // 6 + 4), tickCount=4)
    low = alt.Y("low:Q", scale=alt.Scale(zero=False), axis=axis)
    changes = table.drop_nulls("changed").with_columns(tip=pl.format("{} changed", "changed"))
    change_marks = create_chart(changes).encode(x)
    layers = [
        base.mark_area(color=GOOD_COLOR, opacity=0.15, aria=False).encode(low, y2="high:Q", detail="segment:N"),
        base.mark_rule(color=GOOD_COLOR, opacity=0.35, aria=False).encode(low, y2="high:Q"),
        base.mark_line(color=GOOD_COLOR, aria=False).encode(y="mean:Q", detail="segment:N"),
        change_marks.mark_rule(color=TEXT_COLOR, strokeDash=[4, 4]).encode(**TOOLTIP_ENCODINGS),
        base.mark_circle(color=GOOD_COLOR, opacity=1, size=60 if table.height < 60 else 12).encode(
            y="mean:Q", **TOOLTIP_ENCODINGS
        ),
    ]
    if changes.height <= _MAX_LABELLED_CHANGES:
        layers.append(change_marks.mark_text(baseline="bottom", dy=-3, aria=False).encode(y=alt.value(0), text="tip:N"))
    return alt.layer(*layers).properties(width=600, height=height)

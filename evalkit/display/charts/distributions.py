"""Distributions over cases: histograms, sorted deltas and scatter plots."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from evalkit.analysis.paired_scores import PairedScores
from evalkit.analysis.statistics import FloatArray
from evalkit.display.charts.theme import (
    GOOD_COLOR,
    NEUTRAL_COLOR,
    TEXT_COLOR,
    TOOLTIP_ENCODINGS,
    WIDTH,
    build_label_options,
    build_ordered_scale,
    build_verdict_color,
    create_chart,
    escape_label,
)

_BIN_COUNT = 20
_MAX_BARS = 200
_SCATTER_GRID_SIZE = 40


def build_histogram(values_by_run: Mapping[str, FloatArray], axis_title: str, unit: str = "cases") -> Any:
    """Plot one bar per distinct value if there are few, or else per bin. Only the last run is coloured."""
    known_values = {run: values[~np.isnan(values)].round(12) for run, values in values_by_run.items()}
    all_values = np.concatenate(list(known_values.values()))
    if is_exact := len(distinct := np.unique(all_values)) <= _BIN_COUNT // 2:
        labels, edges = _format_distinct_values(distinct), np.append(distinct, np.inf)
    else:
        edges = _compute_bin_edges(distinct[0], distinct[-1])
        labels = [f"{low} to {high}" for low, high in pairwise(_format_distinct_values(edges))]
    counts = [
        {"run": run, "bin": label, "count": int(count), "tip": f"{run}, {label}: {count:,} {unit}"}
        for run, values in known_values.items()
        for label, count in zip(labels, np.histogram(values, edges)[0], strict=True)
    ]
    colors = alt.Scale(
        domain=list(map(escape_label, known_values)), range=[NEUTRAL_COLOR, GOOD_COLOR][-len(known_values) :]
    )
    x_axis = alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=8, labelExpr="split(datum.value, ' ')[0]")
    x_axis.labelOffset = 0 if is_exact else -WIDTH / len(labels) / 2  # Label each bin's left edge.
    bars = create_chart(pl.DataFrame(counts)).mark_bar()
    return bars.encode(
        alt.X("bin:N", scale=build_ordered_scale(labels), title=escape_label(axis_title), axis=x_axis),
        alt.Y("count:Q", title=unit, axis=alt.Axis(tickMinStep=1, tickCount=4)),
        alt.XOffset("run:N", scale=build_ordered_scale(known_values)),
        alt.Color(
            "run:N",
            scale=colors,
            legend=alt.Legend(title=None, **build_label_options(40)) if len(known_values) > 1 else None,
        ),
        **TOOLTIP_ENCODINGS,
    ).properties(width=WIDTH, height=150)


def _compute_bin_edges(low: float, high: float) -> FloatArray:
    """Return the edges of about `_BIN_COUNT` bins, whose width is 1, 2 or 5 times a power of ten."""
    min_step = (high - low) / _BIN_COUNT
    step = next(width for width in 10 ** np.floor(np.log10(min_step)) * np.array([1, 2, 5, 10]) if width >= min_step)
    edges: FloatArray = (np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step).round(12)
    edges[0], edges[-1] = min(edges[0], low), max(edges[-1], high)  # Rounding must not exclude a value.
    return np.unique(edges)


def _format_distinct_values(values: FloatArray) -> list[str]:
    """Format `values` with the fewest significant digits, at least three, that keep them distinct."""
    candidates = (
        [f"{float(f'{value:.{digits}g}'):,.{max(digits, 12)}g}" for value in values] for digits in range(3, 18)
    )
    return next(texts for texts in candidates if len(set(texts)) == len(texts))


def _build_case_deltas(pairs: PairedScores, ids: pl.Series) -> pl.DataFrame:
    columns = {"baseline": pairs.baseline.values, "candidate": pairs.candidate.values, "delta": pairs.deltas}
    gain = pl.col("gain")
    change = pl.when(gain > 0).then(pl.lit("improved")).when(gain < 0).then(pl.lit("regressed"))
    frame = pl.DataFrame({**columns, "gain": pairs.gains, "case": ids}, nan_to_null=True).drop_nulls()
    return frame.with_columns(change=change.otherwise(pl.lit("same")))


def _group_cases(case_deltas: pl.DataFrame, *keys: pl.Expr) -> pl.DataFrame:
    """Group by change and `keys`. Return each group's first case, with a count and a tooltip."""
    groups = case_deltas.group_by("change", *keys, maintain_order=True).agg(pl.all().first(), count=pl.len())
    tooltips = [
        f"{case}{f' and {count - 1:,} more' if count > 1 else ''}: {old:.4g} to {new:.4g}"
        for case, count, old, new in groups.select("case", "count", "baseline", "candidate").iter_rows()
    ]
    return groups.with_columns(tip=pl.Series(tooltips, dtype=pl.String))


def build_sorted_delta_bars(pairs: PairedScores, ids: pl.Series) -> Any:
    """Plot one bar per changed case. Beyond `_MAX_BARS`, adjacent cases share the bar of their largest change."""
    changed = (
        _build_case_deltas(pairs, ids)
        .filter(pl.col("gain") != 0)
        .sort("gain", maintain_order=True)
        .with_row_index("start")
    )
    bar = pl.col("start").cast(pl.Int64) * _MAX_BARS // max(changed.height, _MAX_BARS)
    changed = changed.with_columns(bar=bar).with_columns(pl.col("start").min().over("bar", "change"))
    bars = _group_cases(changed.sort(pl.col("gain").abs(), descending=True, maintain_order=True), pl.col("bar"))
    bars = bars.with_columns(end=pl.col("start") + pl.col("count"), zero=0)
    x_axis = alt.Axis(grid=False, tickMinStep=1, tickCount=8)
    marks = create_chart(bars).mark_rect()
    marks = marks.encode(
        alt.X("start:Q", title="cases that changed, the worst first", axis=x_axis, scale=alt.Scale(nice=False)),
        alt.Y("delta:Q", title="change", axis=alt.Axis(tickCount=5)),
        build_verdict_color("change", ["improved", "regressed"]),
        x2="end:Q",
        y2="zero:Q",
        **TOOLTIP_ENCODINGS,
    )
    zero = create_chart(pl.DataFrame({"delta": [0]})).mark_rule(color=TEXT_COLOR, aria=False).encode(y="delta:Q")
    return alt.layer(marks, zero).properties(width=WIDTH, height=200)


def build_scatter_plot(pairs: PairedScores, ids: pl.Series, labels: tuple[str, str]) -> Any:
    """Plot candidate against baseline. Nearby cases share one point, whose area encodes their count."""
    case_deltas = _build_case_deltas(pairs, ids)
    values = np.concatenate([case_deltas["baseline"], case_deltas["candidate"]])
    low, high = pairs.range or (float(values.min()), float(values.max()))
    cells = (
        ((pl.col(side) - low) / (high - low or 1) * _SCATTER_GRID_SIZE).round() for side in ("baseline", "candidate")
    )
    dots = _group_cases(case_deltas, *(cell.alias(f"cell{index}") for index, cell in enumerate(cells)))
    scale, ticks = alt.Scale(domain=[low, high], padding=14, nice=False), alt.Axis(tickCount=5)
    x, y = (
        channel(f"{side}:Q", title=escape_label(label, 46), scale=scale, axis=ticks)
        for channel, side, label in zip((alt.X, alt.Y), ("baseline", "candidate"), labels, strict=True)
    )
    diagonal = create_chart(pl.DataFrame({"baseline": [low, high], "candidate": [low, high]}))
    size = alt.Size("count:Q", scale=alt.Scale(domain=[1, max(dots["count"].to_numpy().max(), 12)], range=[30, 500]))
    return alt.layer(
        diagonal.mark_line(color=TEXT_COLOR, strokeWidth=1, strokeDash=[4, 4], aria=False).encode(x, y),
        create_chart(dots)
        .mark_circle(opacity=0.7)
        .encode(x, y, size.legend(None), build_verdict_color("change", dots["change"]), **TOOLTIP_ENCODINGS),
    ).properties(width=280, height=280)

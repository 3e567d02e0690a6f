"""Point estimates with their intervals, one row for each."""

from typing import Any

import altair as alt
import polars as pl

from evalkit.display.charts.theme import (
    GOOD_COLOR,
    TEXT_COLOR,
    TOOLTIP_ENCODINGS,
    WIDTH,
    build_ordered_scale,
    build_verdict_color,
    create_chart,
    escape_label,
    stack_panels,
)

_ROW_HEIGHT = 26


def build_interval_plot(frame: pl.DataFrame) -> Any:
    """Plot the columns `label`, `value`, `low`, `high` and `text`, with one panel per `axis`, since units differ.

    If `frame` has a `verdict` column, the values are deltas: they are coloured by verdict, and zero is marked.
    """
    frame = frame.with_columns(tip=pl.format("{}: {}", "label", "text"))
    return stack_panels([_build_panel(part) for part in frame.partition_by("axis", maintain_order=True)])


def _build_panel(frame: pl.DataFrame) -> Any:
    is_delta = "verdict" in frame.columns
    color = build_verdict_color("verdict", ["better", "worse", "unclear", "not comparable"], legend=False)
    base = create_chart(frame).encode(y=alt.Y("label:N", scale=build_ordered_scale(frame["label"]), title=None))
    marks = base.encode(color=color if is_delta else alt.value(GOOD_COLOR), **TOOLTIP_ENCODINGS)
    axis = alt.Axis(title=escape_label(frame["axis"][0]), tickCount=6)
    scale = alt.Scale(zero=True, padding=8 if is_delta else alt.Undefined)
    layers = [
        marks.mark_rule(strokeWidth=3, strokeCap="round").encode(alt.X("low:Q", axis=axis, scale=scale), x2="high:Q"),
        marks.mark_circle(size=110, opacity=1).encode(x="value:Q"),
        base.mark_text(align="left", dx=12, aria=False).encode(x=alt.value("width"), text="text:N"),
    ]
    zero_rule = [
        create_chart(pl.DataFrame({"zero": [0]})).mark_rule(color=TEXT_COLOR, aria=False).encode(x="zero:Q")
    ] * is_delta
    return alt.layer(*zero_rule, *layers).properties(width=WIDTH, height=_ROW_HEIGHT * frame["label"].n_unique() + 6)

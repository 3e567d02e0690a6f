"""Grid charts: flip matrices, confusion matrices and heat maps."""

from typing import TYPE_CHECKING, Any

import altair as alt
import polars as pl

from evalkit.display.charts.theme import (
    GOOD_COLOR,
    TOOLTIP_ENCODINGS,
    build_label_options,
    build_ordered_scale,
    build_verdict_color,
    create_chart,
    escape_label,
    finalize_chart,
)
from evalkit.display.formatting import truncate_text
from evalkit.errors import InvalidArgumentError, format_count, format_list

if TYPE_CHECKING:
    from evalkit.analysis.results.classification import Classification

_MAX_CLASSES = 20
_MAX_AXIS_LABELS = 60
_OUTCOMES = ("failed", "flaky", "passed")


def build_grid(
    cells: pl.DataFrame, x_labels: list[str], y_labels: list[str], titles: tuple[str, str], cell_size: tuple[int, int]
) -> Any:
    """Plot `cells`, which has the columns `x`, `y`, `text`, `tip`, `shade` (0..1) and optionally `change`."""
    is_crowded = max(map(len, x_labels), default=0) * 7 > cell_size[0]
    x_axis = alt.Axis(orient="top", labelAngle=-40 if is_crowded else 0, **build_label_options(26))
    base = create_chart(cells).encode(
        alt.X("x:N", scale=build_ordered_scale(x_labels), title=escape_label(titles[0], 50), axis=x_axis),
        alt.Y(
            "y:N",
            scale=build_ordered_scale(y_labels),
            title=escape_label(titles[1], cell_size[1] * len(y_labels) // 6 + 8),
        ),
    )
    color = (
        build_verdict_color("change", ["improved", "regressed", "same"], legend=False)
        if "change" in cells
        else alt.value(GOOD_COLOR)
    )
    shade = alt.Opacity("shade:Q", scale=alt.Scale(domain=[0, 1], range=[0.05, 0.55]), legend=None)
    return alt.layer(
        base.mark_rect(cornerRadius=3, width=cell_size[0] - 3, height=cell_size[1] - 3).encode(
            shade, color=color, **TOOLTIP_ENCODINGS
        ),
        base.mark_text(fontWeight="bold", aria=False).encode(text="text:N"),
    ).properties(width=cell_size[0] * len(x_labels), height=cell_size[1] * len(y_labels))


def build_flip_matrix(outcomes: pl.DataFrame, labels: tuple[str, str]) -> Any:
    """Plot case counts by outcome. The columns `baseline` and `candidate` contain indices into `_OUTCOMES`."""
    groups = outcomes.group_by("baseline", "candidate").agg(pl.len(), pl.col("case").head(3))
    groups_by_outcome = {(old, new): (count, cases) for old, new, count, cases in groups.iter_rows()}
    indices = [2, 1, 0] if any(1 in key for key in groups_by_outcome) else [2, 0]
    cells = []
    for old in indices:
        for new in indices:
            count, cases = groups_by_outcome.get((old, new), (0, []))
            change = "same" if old == new else "improved" if new > old else "regressed"
            tooltip = f"{format_count(count, 'case')}{f', such as {format_list(cases)}' if count else ''}"
            shade = 0.0 if not count else 0.3 if old == new else 0.7
            cells.append((_OUTCOMES[new], _OUTCOMES[old], f"{count:,}", tooltip, shade, change))
    frame = pl.DataFrame(cells, schema=["x", "y", "text", "tip", "shade", "change"], orient="row")
    names = [_OUTCOMES[index] for index in indices]
    return build_grid(frame, names, names, (labels[1], labels[0]), (110, 70))


def build_confusion_chart(classification: "Classification") -> alt.TopLevelMixin:
    """Implement `Classification.chart`. Shading is normalized per row, so that rare classes stay visible."""
    cells = classification.confusion.with_columns(shade=pl.col("count") / pl.col("count").sum().over("run", "expected"))
    if cells.is_empty():
        raise InvalidArgumentError("Cannot build the chart: no case has both a label and a reference.")
    is_correct = pl.col("expected") == pl.col("predicted")
    error_counts = cells.group_by("expected").agg(pl.col("count").filter(~is_correct).sum())
    y_labels = sorted(error_counts.sort("count", "expected", descending=True)["expected"].head(_MAX_CLASSES))
    cells = cells.filter(pl.col("expected").is_in(y_labels))
    other_counts = cells.filter(~pl.col("predicted").is_in(y_labels)).group_by("predicted").agg(pl.sum("count"))
    other_labels = other_counts.sort(-pl.col("count"), "predicted")["predicted"].head(_MAX_CLASSES // 2)
    x_labels = [*y_labels, *other_labels]
    cells = cells.filter(pl.col("predicted").is_in(x_labels)).with_columns(
        x="predicted",
        y="expected",
        text=pl.col("count").cast(pl.String),
        tip=pl.format("{} taken for {}: {}", "expected", "predicted", "count"),
        change=pl.when(is_correct).then(pl.lit("improved")).otherwise(pl.lit("regressed")),
    )
    runs = cells.partition_by("run", maintain_order=True)
    panels = [
        build_grid(part, x_labels, y_labels, (f"predicted by {part['run'][0]}", "expected"), (56, 34)) for part in runs
    ]
    title = "No class is taken for another"
    for row in runs[-1].filter(~is_correct).sort("count", descending=True).head(1).iter_rows(named=True):
        expected, predicted = truncate_text(row["expected"], 40), truncate_text(row["predicted"], 40)
        title = f"The commonest mistake of {row['run']}: {expected} taken for {predicted}"
    note = f"The {len(y_labels)} classes with the most mistakes, of {error_counts.height:,}." * (
        error_counts.height > len(y_labels)
    )
    note += f" The {len(other_labels)} commonest other predictions, of {other_counts.height:,}." * (
        other_counts.height > len(other_labels)
    )
    return finalize_chart(alt.concat(*panels, columns=2 if len(x_labels) <= 7 else 1), title, note.strip())


def heat_map(
    frame: pl.DataFrame, x: str = "task", y: str = "version", value: str = "mean", title: str | None = None
) -> alt.TopLevelMixin:
    """Plot the mean of `value` for each combination of `x` and `y`.

    Args:
        frame: Any polars frame.
        x: The column whose values label the grid's columns. The first 60 distinct values are shown.
        y: The column whose values label the grid's rows. The first 60 distinct values are shown.
        value: The numeric column to average. Nulls and NaN are ignored.
        title: The chart's title. `None` derives it from the column names.

    Returns:
        An Altair chart with evalkit's theme.

    Raises:
        InvalidArgumentError: `x`, `y` or `value` is not a column of `frame`.

    Example:
        >>> heat_map(ws.rank(runs).table, x="scorer", y="run")
    """
    if missing := [name for name in (x, y, value) if name not in frame.columns]:
        raise InvalidArgumentError(
            f'The frame has no column "{missing[0]}". Its columns are {format_list(frame.columns, 30)}.'
        )
    cells = frame.select(x=pl.col(x).cast(pl.String), y=pl.col(y).cast(pl.String), value=pl.col(value).cast(pl.Float64))
    cells = cells.with_columns(pl.col("x", "y").fill_null("(none)"), pl.col("value").fill_nan(None))
    x_labels, y_labels = (cells[name].unique(maintain_order=True) for name in "xy")
    charted_labels = x_labels.head(_MAX_AXIS_LABELS).to_list(), y_labels.head(_MAX_AXIS_LABELS).to_list()
    cells = cells.filter(pl.col("x").is_in(charted_labels[0]), pl.col("y").is_in(charted_labels[1]))
    cells = cells.group_by("x", "y", maintain_order=True).mean().drop_nulls()
    # Values outside 0..1 may differ in unit, so shading is normalized per column.
    low, high = pl.col("value").min().over("x").clip(upper_bound=0), pl.col("value").max().over("x").clip(lower_bound=1)
    texts = pl.Series(
        [f"{mean:.2f}" if abs(mean) < 100 else f"{mean:,.0f}" for mean in cells["value"]], dtype=pl.String
    )
    cells = cells.with_columns(text=texts, shade=(pl.col("value") - low) / (high - low))
    cells = cells.with_columns(tip=pl.format("{}, {}: {}", "y", "x", "text"))
    note = f"The first {_MAX_AXIS_LABELS} of each are shown." * (max(len(x_labels), len(y_labels)) > _MAX_AXIS_LABELS)
    return finalize_chart(
        build_grid(cells, *charted_labels, (x, y), (64, 34)), title or f"{value} by {y} and {x}", note
    )

"""Display blocks for a search: its result, its history chart, and its progress."""

from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.display.blocks import Block, Chart, Code, Heading, KeyValueList, Paragraph, Table, get_tone
from evalkit.display.formatting import format_number
from evalkit.display.progress import RunProgress
from evalkit.display.views.verdict_table import build_verdict_table
from evalkit.errors import format_count
from evalkit.optimizer.definitions import SearchState
from evalkit.optimizer.results import Optimization, build_history
from evalkit.store.run import StoredRun

if TYPE_CHECKING:
    import altair as alt

_SELECTION_BIAS_NOTE = "These scores were used to choose the winner, so they tend to overstate its gain."


def build_optimization_blocks(result: Optimization) -> list[Block]:
    """Return the verdict, the notes, the prompt diff and the search history."""
    blocks: list[Block] = [
        Paragraph(result.headline, get_tone(result.verdict), is_headline=True),
        *map(Paragraph, result.notes),
    ]
    if result.diff is not None:
        blocks += [Heading("Held-out cases"), build_verdict_table(result.summary)]
        blocks += [Heading("What changed"), Code(result.diff.text, is_diff=True)]
    run = pl.format("#{}", "number").alias("run")
    history = result.history.select("iteration", "outcome", "score", run, "note")
    blocks += [Heading("Search cases"), Chart(result.chart), Table(history, max_rows=None, max_cell_length=120)]
    if result.winner is not None:
        blocks.append(Paragraph(_SELECTION_BIAS_NOTE, "muted"))
    return [
        *blocks,
        KeyValueList({"calls": f"{result.calls:,}", "cost": f"${result.cost:.3g}" if result.cost else None}),
    ]


def build_history_chart(result: Optimization) -> "alt.TopLevelMixin":
    """Return a chart of each candidate's score, with a line for the best score so far."""
    import altair as alt

    from evalkit.display.charts import theme

    history = result.history
    tooltips = [
        f"Iteration {row['iteration']}, {row['outcome']}: "
        + (row["note"] if row["score"] is None else f"{format_number(row['score'])} in run #{row['number']}")
        for row in history.iter_rows(named=True)
    ]
    base = theme.create_chart(history.select("iteration", "outcome", "score", "best", tip=pl.Series(tooltips))).encode(
        x=alt.X("iteration:O", title="iteration", axis=alt.Axis(labelAngle=0, labelPadding=18))
    )
    y_axis: dict[str, Any] = {"title": "score on the search cases", "scale": alt.Scale(domain=[0, 1])}
    outcomes = ["original", "kept", "discarded", "rejected"]
    colors = alt.Scale(
        domain=outcomes, range=[theme.TEXT_COLOR, theme.GOOD_COLOR, theme.NEUTRAL_COLOR, theme.BAD_COLOR]
    )
    shapes = alt.Scale(domain=outcomes, range=["square", "circle", "diamond", "triangle-down"])
    marks = base.mark_point(filled=True, size=90, opacity=1).encode(
        color=alt.Color("outcome:N", scale=colors, title=None),
        shape=alt.Shape("outcome:N", scale=shapes, title=None),
        **theme.TOOLTIP_ENCODINGS,
    )
    line = base.mark_line(interpolate="step-after", color=theme.GOOD_COLOR).encode(y=alt.Y("best:Q", **y_axis))
    scored = marks.transform_filter("datum.score !== null").encode(y=alt.Y("score:Q", **y_axis))
    # Rejected proposals have no score, so they are drawn below the axis.
    rejected = marks.transform_filter("datum.score === null").encode(y=alt.value(228))
    chart = alt.layer(line, scored, rejected).properties(width=theme.WIDTH, height=220)
    return theme.finalize_chart(chart, result.headline, _SELECTION_BIAS_NOTE if result.winner is not None else "")


def build_progress_blocks(search: SearchState, run: StoredRun | None) -> list[Block]:
    """Return the proposal count and the best score, followed by the progress of the current `run`."""
    best_score = build_history(search)["best"][-1]
    parts = [f'Optimizing "{search.slug}"', format_count(len(search.steps) - 1, "proposal")]
    if best_score is not None:
        parts.append(f"best so far {format_number(best_score)}")
    return [Paragraph(" · ".join(parts)), *(RunProgress(run).build_blocks() if run else ())]

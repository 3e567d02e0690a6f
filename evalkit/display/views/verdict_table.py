"""Formatting of verdict rows and intervals, shared by several views."""

from collections.abc import Sequence

import polars as pl

from evalkit.display.blocks import Block, Paragraph, Table
from evalkit.display.formatting import format_number
from evalkit.errors import format_list

_KEY_COLUMNS = ("run", "field", "value", "scorer", "metric")


def build_slice_label() -> pl.Expr:
    return pl.format("{} = {}", "field", "value")


def format_interval(low: float | None, high: float | None, sign: str = "") -> str:
    return "" if low is None or high is None else f"{format_number(low, sign)} to {format_number(high, sign)}"


def format_interval_column(frame: pl.DataFrame, sign: str = "") -> pl.Series:
    texts = [format_interval(low, high, sign) for low, high in frame.select("low", "high").iter_rows()]
    return pl.Series("interval", texts, dtype=pl.String)


def build_verdict_table(frame: pl.DataFrame, max_rows: int | None = 50, extra_columns: Sequence[str] = ()) -> Table:
    """Return a table of the main columns of `frame`, which has the columns of `Comparison.summary`."""
    names = [name for name in _KEY_COLUMNS if name in frame.columns]
    counts = [name for name in ("improved", "regressed") if name in frame.columns]
    interval = format_interval_column(frame, "+")
    return Table(
        frame.select(*names, "verdict", "baseline", "candidate", "delta", interval, *counts, "n", *extra_columns),
        max_rows,
    )


def build_score_notes(summary: pl.DataFrame) -> list[Block]:
    """Return one paragraph per distinct note, prefixed with the scores that it applies to."""
    notes = summary.drop_nulls("note").group_by("note", maintain_order=True).agg("scorer")
    return [Paragraph(f"{format_list(scorers, 4)}: {note}", "warn") for note, scorers in notes.iter_rows()]

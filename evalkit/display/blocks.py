"""The block types that views produce and renderers consume.

Every string in a block is plain text. Renderers escape it; views never do.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

Tone = Literal["plain", "good", "bad", "warn", "muted"]

_STATUSES_BY_TONE: dict[Tone, tuple[str, ...]] = {
    "good": ("better", "improved", "passed", "completed"),
    "bad": ("worse", "regressed", "failed", "error"),
    "warn": ("not comparable", "partial", "interrupted", "cancelled", "ambiguous", "unknown"),
}


def get_tone(status: object) -> Tone:
    """Return the tone of a verdict, a change, a status or a stage."""
    return next((tone for tone, statuses in _STATUSES_BY_TONE.items() if status in statuses), "plain")


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2
    """Level 1 is the page title."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"
    is_headline: bool = False
    """Whether the paragraph is emphasized as the main finding."""


@dataclass(frozen=True)
class KeyValueList:
    """Labelled values. Entries whose value is None are omitted."""

    values: Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    """A frame. An empty frame renders nothing. The columns verdict, change, status and stage are coloured."""

    frame: pl.DataFrame
    max_rows: int | None = 50
    """Further rows are replaced by a count. None renders all rows."""
    max_cell_length: int | None = 300
    """Longer cells are truncated, except in ID columns. None disables truncation."""


@dataclass(frozen=True)
class Tree:
    label: str
    tone: Tone = "plain"
    note: str = ""
    children: Sequence["Tree"] = ()


@dataclass(frozen=True)
class Code:
    """Preformatted text. `is_diff` colours the lines of a unified diff."""

    text: str
    is_diff: bool = False


@dataclass(frozen=True)
class Diff:
    """Two texts side by side, with the differing words highlighted."""

    before: str
    after: str
    labels: tuple[str, str] = ("baseline", "candidate")


@dataclass(frozen=True)
class Chart:
    """An Altair chart. Only the HTML renderer calls `build`, and it renders nothing if the result is None."""

    build: Callable[[], Any]


@dataclass(frozen=True)
class Link:
    text: str
    href: str
    """A relative file path."""


@dataclass(frozen=True)
class ProgressBar:
    """A progress bar with a line of text."""

    fraction: float
    text: str


@dataclass(frozen=True)
class Collapsible:
    """Blocks that HTML shows in a `<details>` element, and that text and Markdown show under a heading."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class ChartRow:
    """Charts that HTML lays out horizontally, wrapping as needed."""

    charts: Sequence[Chart]


Block = (
    ChartRow
    | Heading
    | Paragraph
    | KeyValueList
    | Table
    | Tree
    | Code
    | Diff
    | Chart
    | Link
    | ProgressBar
    | Collapsible
)


def build_table_section(title: str, frame: pl.DataFrame, max_rows: int | None = 50) -> list[Block]:
    """Return a heading and a table, or no blocks if `frame` is empty."""
    return [Heading(title), Table(frame, max_rows)] if frame.height else []

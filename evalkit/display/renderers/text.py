"""Rendering of blocks as text for a terminal, a pipe or a `repr`."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells

from evalkit.display import blocks as b
from evalkit.display.formatting import (
    FormattedColumn,
    format_columns,
    format_omitted_rows,
    format_value,
    is_id_column,
    sanitize_line,
    sanitize_text,
)
from evalkit.display.word_diff import compute_word_diff

_ANSI_CODES = {"good": "34", "bad": "31", "warn": "33", "muted": "2", "bold": "1"}
_GAP = "  "
_MIN_COLUMN_WIDTH = 24
# Without a width, one very long cell must not pad every other row to its length.
_MAX_PADDED_WIDTH = 100
_PROGRESS_BAR_WIDTH = 24


def render_text_blocks(blocks: Iterable[b.Block], *, width: int | None = None, color: bool = False) -> str:
    """Render `blocks` as text. If `width` is None, nothing is wrapped and each table row is one line."""
    return "\n".join(_TextRenderer(width, color).render_blocks(blocks))


@dataclass(frozen=True)
class _TextRenderer:
    width: int | None
    color: bool

    def render_blocks(self, blocks: Iterable[b.Block]) -> Iterator[str]:
        previous: object = None
        for block in blocks:
            if not (lines := list(self.render_block(block))):
                continue
            is_continuation = type(block) is type(previous) and isinstance(block, b.Paragraph | b.Link | b.Tree)
            if previous and not is_continuation and not isinstance(previous, b.Heading | b.ProgressBar):
                yield ""
            yield from lines
            previous = block

    def render_block(self, block: b.Block) -> Iterator[str]:
        match block:
            case b.Heading(text):
                yield self.apply_style(sanitize_line(text), "bold")
            case b.Paragraph(text, tone):
                yield self.apply_style(sanitize_text(text), tone)
            case b.KeyValueList(values):
                yield from self.render_key_values(
                    [(name, format_value(value)) for name, value in values.items() if value is not None]
                )
            case b.Table(frame) if frame.height and frame.width:
                yield from self.render_table(format_columns(block))
                if footer := format_omitted_rows(block):
                    yield self.apply_style(footer, "muted")
            case b.Tree():
                yield from self.render_tree(block, "", "")
            case b.Code(text, is_diff):
                for line in sanitize_text(text).split("\n"):
                    yield _GAP + self.apply_style(line, {"+": "good", "-": "bad"}.get(line[:1], "") if is_diff else "")
            case b.Diff():
                yield from self.render_diff(block)
            case b.Link(text, href):
                yield sanitize_line(text if text == href else f"{text}: {href}")
            case b.ProgressBar(fraction, text):
                filled_width = int(_PROGRESS_BAR_WIDTH * fraction)
                filled = self.apply_style("━" * filled_width, "good")
                remaining = self.apply_style("─" * (_PROGRESS_BAR_WIDTH - filled_width), "muted")
                yield f"{filled}{remaining} {sanitize_line(text)}"
            case b.Collapsible(title, children) if children:
                yield from self.render_blocks([b.Heading(title), *children])

    def apply_style(self, text: str, style: str) -> str:
        return f"\x1b[{_ANSI_CODES[style]}m{text}\x1b[0m" if self.color and text and style in _ANSI_CODES else text

    def render_key_values(self, pairs: list[tuple[str, str]]) -> Iterator[str]:
        names = [sanitize_line(name) for name, _ in pairs]
        name_width = max(map(cell_len, names), default=0)
        for name, (_, value) in zip(names, pairs, strict=True):
            text = sanitize_text(value).replace("\n", "\n" + " " * name_width + _GAP)
            yield f"{self.apply_style(_pad_cell(name, name_width), 'muted')}{_GAP}{text}".rstrip()

    def render_tree(self, node: b.Tree, label_prefix: str, child_prefix: str) -> Iterator[str]:
        note = self.apply_style(sanitize_line(node.note), "muted")
        yield f"{label_prefix}{self.apply_style(sanitize_line(node.label), node.tone)}{_GAP}{note}".rstrip()
        for number, child in enumerate(node.children, 1):
            connector, indent = ("└─ ", "   ") if number == len(node.children) else ("├─ ", "│  ")
            yield from self.render_tree(child, child_prefix + connector, child_prefix + indent)

    def render_diff(self, block: b.Diff) -> Iterator[str]:
        styles, sides = (("bad", "[-{}-]"), ("good", "{{+{}+}}")), compute_word_diff(block.before, block.after)
        for label, segments, (tone, brackets) in zip(block.labels, sides, styles, strict=True):
            # Without colour, brackets mark the changes, unless the whole text changed.
            template = brackets if len(segments) > 1 and not self.color else "{}"
            parts = [
                self.apply_style(template.format(sanitize_text(text)), tone) if is_changed else sanitize_text(text)
                for text, is_changed in segments
            ]
            yield self.apply_style(sanitize_line(label), "muted")
            yield textwrap.indent("".join(parts), _GAP)

    def render_table(self, columns: list[FormattedColumn]) -> Iterator[str]:
        texts = [[sanitize_line(text) for text in (column.name, *column.cells)] for column in columns]
        if (widths := self.fit_column_widths(columns, [max(map(cell_len, cells)) for cells in texts])) is None:
            for row_index, row in enumerate(zip(*(column.cells for column in columns), strict=True)):
                yield from [""] * bool(row_index)
                yield from self.render_key_values(
                    [(column.name, cell) for column, cell in zip(columns, row, strict=True) if cell]
                )
            return
        for row_index, row in enumerate(zip(*texts, strict=True)):
            wrapped = [
                _wrap_cell(cell, width) if self.width else [cell] for cell, width in zip(row, widths, strict=True)
            ]
            for line_index in range(max(map(len, wrapped))):
                parts = []
                for column, cell, lines, width in zip(columns, row, wrapped, widths, strict=True):
                    part = _pad_cell(
                        lines[line_index] if line_index < len(lines) else "", width, align_right=column.is_numeric
                    )
                    parts.append(self.apply_style(part, column.get_cell_tone(cell) if row_index else "muted"))
                yield _GAP.join(parts).rstrip()

    def fit_column_widths(self, columns: list[FormattedColumn], widths: list[int]) -> list[int] | None:
        """Narrow the widest text columns until the table fits. Return None if it cannot fit."""
        if self.width is None:
            return [min(width, _MAX_PADDED_WIDTH) for width in widths]
        for max_width in range(self.width, _MIN_COLUMN_WIDTH - 1, -1):
            capped = [
                width if column.is_numeric or is_id_column(column.name) else min(width, max_width)
                for column, width in zip(columns, widths, strict=True)
            ]
            if sum(capped) + len(_GAP) * (len(capped) - 1) <= self.width:
                return capped
        return None


def _pad_cell(text: str, width: int, *, align_right: bool = False) -> str:
    spaces = " " * (width - cell_len(text))
    return spaces + text if align_right else text + spaces


def _wrap_cell(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    return [part for line in textwrap.wrap(text, width) for part in chop_cells(line, width)] or [""]

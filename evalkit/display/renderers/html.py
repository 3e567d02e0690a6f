"""Rendering of blocks as static HTML, which needs no script and no network."""

from collections.abc import Iterable
from functools import cache
from html import escape
from importlib.resources import files
from urllib.parse import quote

from evalkit.display import blocks as b
from evalkit.display.formatting import format_columns, format_omitted_rows, format_value, is_id_column, sanitize_text
from evalkit.display.word_diff import compute_word_diff

_MAX_UNWRAPPED_CELL_LENGTH = 32


@cache
def read_asset(name: str) -> str:
    return (files("evalkit.display") / "assets" / name).read_text(encoding="utf-8")


def render_html_fragment(blocks: Iterable[b.Block]) -> str:
    """Return an HTML fragment with its own scoped styles."""
    style = f"<style>{read_asset('blocks.css')}</style>"
    # The two `ignore` classes stop Jupyter from typesetting text between dollar signs as math.
    return f'<div class="ek tex2jax_ignore mathjax_ignore">{style}{render_html_blocks(blocks)}</div>'


def render_html_blocks(blocks: Iterable[b.Block]) -> str:
    return "".join(map(_render_block, blocks))


def escape_html(text: str) -> str:
    return escape(sanitize_text(text))


def _render_block(block: b.Block) -> str:
    match block:
        case b.Heading(text, level):
            return f'<div class="ek-h{min(level, 3)}" role="heading" aria-level="{level}">{escape_html(text)}</div>'
        case b.Paragraph(text, tone, is_headline):
            return f'<p class="ek-{tone}{" ek-lead" * is_headline}">{escape_html(text)}</p>'
        case b.KeyValueList(values):
            entries = ((name, format_value(value)) for name, value in values.items() if value is not None)
            items = "".join(f"<dt>{escape_html(name)}</dt><dd>{escape_html(value)}</dd>" for name, value in entries)
            return f"<dl>{items}</dl>"
        case b.Table(frame):
            return _render_table(block) if frame.height else ""
        case b.Tree():
            return f'<ul class="ek-tree">{_render_tree_node(block)}</ul>'
        case b.Code(text, is_diff):
            lines = map(_render_diff_line if is_diff else escape_html, text.split("\n"))
            return '<div class="ek-text">' + "\n".join(lines) + "</div>"
        case b.Diff(before, after, labels):
            sides = zip(labels, compute_word_diff(before, after), ("del", "ins"), strict=True)
            return f'<div class="ek-sides">{"".join(_render_diff_side(*side) for side in sides)}</div>'
        case b.Chart(build):
            from evalkit.display.charts.svg import render_svg

            return "" if (chart := build()) is None else f'<div class="ek-chart">{render_svg(chart)}</div>'
        case b.ChartRow(charts):
            return f'<div class="ek-row">{render_html_blocks(charts)}</div>'
        case b.Link(text, href):
            return f'<p><a href="{quote(href)}">{escape_html(text)}</a></p>'
        case b.ProgressBar(fraction, text):
            return f'<p><span class="ek-meter"><span style="width:{fraction:.1%}"></span></span>{escape_html(text)}</p>'
        case b.Collapsible(title, children):
            return (
                f"<details><summary>{escape_html(title)}</summary>{render_html_blocks(children)}</details>"
                if children
                else ""
            )


def _render_table(table: b.Table) -> str:
    header_cells, cells = [], []
    for column in format_columns(table):
        is_short = is_id_column(column.name) or max(map(len, column.cells), default=0) <= _MAX_UNWRAPPED_CELL_LENGTH
        css_class = "ek-number" if column.is_numeric else "ek-short" if is_short else "ek-long"
        header_cells.append(f'<th class="{css_class}">{escape_html(column.name)}</th>')
        cells.append(
            [
                f'<td class="{css_class} ek-{column.get_cell_tone(cell)}">{escape_html(cell)}</td>'
                for cell in column.cells
            ]
        )
    rows = "".join(f"<tr>{''.join(row)}</tr>" for row in zip(*cells, strict=True))
    footer = _render_block(b.Paragraph(format_omitted_rows(table), "muted")) if format_omitted_rows(table) else ""
    header = f"<thead><tr>{''.join(header_cells)}</tr></thead>"
    return f'<div class="ek-table"><table>{header}<tbody>{rows}</tbody></table></div>{footer}'


def _render_tree_node(node: b.Tree) -> str:
    children = f"<ul>{''.join(map(_render_tree_node, node.children))}</ul>" if node.children else ""
    label = f'<span class="ek-{node.tone}">{escape_html(node.label)}</span>'
    return f'<li>{label} <span class="ek-muted">{escape_html(node.note)}</span>{children}</li>'


def _render_diff_line(line: str) -> str:
    tag = {"+": "ins", "-": "del"}.get(line[:1])
    return f"<{tag}>{escape_html(line)}</{tag}>" if tag else escape_html(line)


def _render_diff_side(label: str, segments: list[tuple[str, bool]], tag: str) -> str:
    text = "".join(
        f"<{tag}>{escape_html(text)}</{tag}>" if is_changed else escape_html(text) for text, is_changed in segments
    )
    return f'<div><div class="ek-muted">{escape_html(label)}</div><div class="ek-text">{text}</div></div>'

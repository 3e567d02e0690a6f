"""Rendering of blocks as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from evalkit.display import blocks as b
from evalkit.display.formatting import format_columns, format_omitted_rows, format_value, sanitize_line, sanitize_text

# An underscore inside a word starts no emphasis. The last three alternatives start an autolink or a mention.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")
_STARTS_BLOCK = re.compile(r"^(\d*)([-+=]|(?<=\d)[.)](?=\s|$))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render_markdown_blocks(blocks: Iterable[b.Block]) -> str:
    return "\n\n".join(text for block in blocks if (text := "\n".join(_render_block(block)))) + "\n"


def _escape_inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", sanitize_line(text).strip()).translate(_ENTITIES)


def _escape_line(text: str) -> str:
    return _STARTS_BLOCK.sub(r"\1\\\2", _escape_inline(text))


def _render_code_fence(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}{language}\n{sanitize_text(text)}\n{fence}"


def _render_block(block: b.Block) -> Iterator[str]:
    match block:
        case b.Heading(text, level):
            yield f"{'#' * level} {_escape_inline(text)}"
        case b.Paragraph(text, _, is_headline):
            yield f"**{_escape_inline(text)}**" if is_headline else _escape_line(text)
        case b.KeyValueList(values):
            yield from (
                f"- {_escape_line(name)}: {_escape_inline(format_value(value))}"
                for name, value in values.items()
                if value is not None
            )
        case b.Table(frame) if frame.height:
            columns = format_columns(block)
            header, *rows = zip(
                *([_escape_inline(text) for text in (column.name, *column.cells)] for column in columns), strict=True
            )
            delimiter_row = tuple("--:" if column.is_numeric else "---" for column in columns)
            yield from (f"| {' | '.join(row)} |" for row in (header, delimiter_row, *rows))
            if footer := format_omitted_rows(block):
                yield f"\n{footer}"
        case b.Tree(label, _, note, children):
            yield f"- {_escape_line(label)}{f': {_escape_inline(note)}' if note else ''}"
            yield from (f"  {line}" for child in children for line in _render_block(child))
        case b.Code(text, is_diff):
            yield _render_code_fence(text, "diff" if is_diff else "text")
        case b.Diff(before, after, (old, new)):
            yield render_markdown_blocks([b.Paragraph(old), b.Code(before), b.Paragraph(new), b.Code(after)]).rstrip()
        case b.Link(text, href):
            yield f"[{_escape_inline(text)}]({quote(href)})"
        case b.ProgressBar(_, text):
            yield _escape_line(text)
        case b.Collapsible(title, content) if content:
            yield render_markdown_blocks([b.Heading(title, 3), *content]).rstrip()

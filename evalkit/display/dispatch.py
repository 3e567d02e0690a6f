"""Conversion of any displayable value to blocks, and of blocks to text, HTML and Markdown."""

from typing import Any

import polars as pl

from evalkit.analysis.rendering import Displayable
from evalkit.display.blocks import Block, Paragraph, Table


def build_blocks(content: Any) -> list[Block]:
    """Convert a result object, a frame, a string, a block, or a list of those, to blocks."""
    if isinstance(content, Block):
        return [content]
    if isinstance(content, pl.DataFrame):
        return (
            [Table(content, max_rows=None, max_cell_length=None)]
            if content.height
            else [Paragraph("No rows.", "muted")]
        )
    if isinstance(content, list | tuple):
        return [block for part in content for block in build_blocks(part)]
    if isinstance(content, Displayable):
        return content._build_blocks()
    return [Paragraph(str(content))]


def render_text(content: Any) -> str:
    from evalkit.display.renderers.text import render_text_blocks

    return render_text_blocks(build_blocks(content))


def render_html(content: Any) -> str:
    from evalkit.display.renderers.html import render_html_fragment

    return render_html_fragment(build_blocks(content))


def render_markdown(content: Any) -> str:
    from evalkit.display.renderers.markdown import render_markdown_blocks

    return render_markdown_blocks(build_blocks(content))

"""Printing to a terminal."""

import os
import sys
from typing import Any, TextIO

from evalkit.display.dispatch import build_blocks
from evalkit.store.files import is_console


def is_terminal(stream: TextIO) -> bool:
    return is_console(stream) and os.environ.get("TERM") != "dumb"


def _supports_color(stream: TextIO) -> bool:
    if not is_terminal(stream) or os.environ.get("NO_COLOR"):
        return False
    from rich.console import detect_legacy_windows

    return not detect_legacy_windows()  # A legacy Windows console prints ANSI escape sequences literally.


def render_for_stream(stream: TextIO, content: Any) -> str:
    """Return text that `stream` can encode: wrapped and coloured for a terminal, plain and unwrapped for a pipe."""
    from evalkit.display.renderers.text import render_text_blocks

    width = (os.get_terminal_size(stream.fileno()).columns or None) if is_terminal(stream) else None
    text = render_text_blocks(build_blocks(content), width=width, color=_supports_color(stream))
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_text(content: Any, file: TextIO | None = None) -> None:
    """Print any value that `dispatch.build_blocks` accepts, with control characters escaped. Frames print in full."""
    stream = file or sys.stdout
    print(render_for_stream(stream, content), file=stream)

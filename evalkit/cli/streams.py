"""The encoding of the command line's standard streams."""

import io
import sys


def configure_standard_streams() -> None:
    """Use UTF-8 for redirected streams on Windows, where the default ANSI code page cannot represent most text."""
    if sys.platform == "win32":
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)

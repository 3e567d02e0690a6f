"""Standalone HTML, Markdown and JSON files that open offline."""

import base64
import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec

from evalkit.display.dispatch import build_blocks, render_markdown
from evalkit.display.renderers.html import escape_html, read_asset, render_html_blocks
from evalkit.errors import InvalidArgumentError, StorageError
from evalkit.http.redaction import redact_keys, register_environment_secrets
from evalkit.store.files import rename_path
from evalkit.values import to_json

_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".json": "json"}


def get_report_format(path: Path) -> str:
    if (report_format := _FORMATS.get(path.suffix.lower())) is None:
        raise InvalidArgumentError(
            f"The report path {path} has an unsupported extension. End its name in .html, .md or .json."
        )
    return report_format


def render_page(content: Any, title: str, *, extra_html: str = "", script: str = "") -> str:
    """Return a complete HTML document, whose content security policy blocks all requests and allows only `script`."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape_html(title)}</title><style>{read_asset('blocks.css')}{read_asset('page.css')}</style></head>"
        f'<body><main class="ek">{render_html_blocks(build_blocks(content))}{extra_html}</main>'
        f"{script and f'<script>{script}</script>'}</body></html>\n"
    )


def write_page(content: Any, path: str | os.PathLike[str], title: str, data: Any = None) -> Path:
    """Write HTML, Markdown or JSON, according to the extension. JSON contains `data`, or else `content.to_dict()`."""
    register_environment_secrets()
    match get_report_format(path := Path(path)):
        case "html":
            return write_text(path, render_page(content, title))
        case "markdown":
            return write_text(path, render_markdown(content))
        case _:
            encoded = to_json(content.to_dict() if data is None else data)
            return write_text(path, msgspec.json.format(encoded).decode() + "\n")


def write_text(path: Path, text: str) -> Path:
    """Redact known API keys from `text` and replace the file atomically, so that no reader sees a partial report."""
    path = path.expanduser()
    temporary_path = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.write_bytes(redact_keys(text).encode())
            rename_path(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Could not write {path}: {error.strerror}. Choose another path.") from None
    return path

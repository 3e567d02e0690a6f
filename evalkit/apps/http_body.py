"""Request body templates: JSON with placeholders for the case's input."""

import re
from collections.abc import Callable
from typing import Any

import jmespath

from evalkit.apps.http_secrets import expand_variables
from evalkit.errors import InvalidArgumentError
from evalkit.values import encode_value, to_json

Renderer = Callable[[Any], Any]
"""Maps an input to a value. Raises `KeyError` with the path of a placeholder that the input lacks."""

_PLACEHOLDER = re.compile(r"\{\{\s*(.+?)\s*\}\}")


def compile_body_template(body: Any, *, expand_secrets: bool = True) -> Renderer:
    """Compile `body`. With `expand_secrets=False`, it is only validated, and its `${NAME}` need not be set."""
    if body is None:
        return lambda value: value
    if not _PLACEHOLDER.search(to_json(body).decode()):
        raise InvalidArgumentError(
            '`body` has no placeholder, so every case would send the same request. Add "{{ input }}" to it.'
        )
    return _compile_value(body, (lambda text: expand_variables(text, is_secret=False)) if expand_secrets else str)


def compile_path(path: str | None) -> Any:
    try:
        return None if path is None else jmespath.compile(path)
    except jmespath.exceptions.JMESPathError as error:
        raise InvalidArgumentError(f'"{path}" is not valid JMESPath: {error}') from None


def _compile_value(body: Any, expand_text: Callable[[str], str]) -> Renderer:
    """Compile one JSON value. `expand_text` is applied to the template's text, never to an input."""
    if isinstance(body, dict):
        fields = {key: _compile_value(child, expand_text) for key, child in body.items()}
        return lambda value: {key: render(value) for key, render in fields.items()}
    if isinstance(body, list):
        entries = [_compile_value(child, expand_text) for child in body]
        return lambda value: [render(value) for render in entries]
    if not isinstance(body, str):
        return lambda value: body
    parts = _PLACEHOLDER.split(body)
    texts, placeholders = list(map(expand_text, parts[::2])), list(map(_compile_placeholder, parts[1::2]))
    if texts == ["", ""]:  # A placeholder that is a whole string keeps its value's type.
        return placeholders[0]
    pairs = list(zip(placeholders, texts[1:], strict=True))
    return lambda value: (
        texts[0] + "".join((encode_value(placeholder(value))[0] or "") + text for placeholder, text in pairs)
    )


def _compile_placeholder(path: str) -> Renderer:
    if path == "input":
        return lambda value: value
    parent_path, _, key = path.rpartition(".")
    search = compile_path(path).search

    def render(value: Any) -> Any:
        if (match := search({"input": value})) is None:  # JMESPath does not distinguish a null from a missing key.
            parent_value = jmespath.search(parent_path, {"input": value}) if parent_path else None
            if not (isinstance(parent_value, dict) and key.strip('"') in parent_value):
                raise KeyError(path)
        return match

    return render

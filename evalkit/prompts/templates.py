"""Sandboxed rendering of Jinja message templates. A value is never interpreted as a template."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, Undefined, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalkit.errors import InvalidArgumentError
from evalkit.values import encode_value, to_json


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefer a dict's keys to its methods, so that `order.items` selects the field `items`."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


def format_template_value(value: Any) -> str:
    """Return a string verbatim, None as an empty string, and any other value as JSON."""
    if isinstance(value, Undefined):
        return str(value)
    if callable(value):
        raise TypeError(f"'{getattr(value, '__name__', value)}' is undefined")
    return encode_value(value)[0] or ""


_environment = _Environment(undefined=StrictUndefined, finalize=format_template_value, keep_trailing_newline=True)
# Jinja's built-in filter escapes HTML characters, which would alter the text sent to the model.
_environment.filters["tojson"] = lambda value: str(value) if isinstance(value, Undefined) else to_json(value).decode()


def find_template_variables(messages: Iterable[Any]) -> list[str]:
    """Return the sorted variable names of `messages`. Raises `InvalidArgumentError` for an invalid template."""
    names: set[str] = set()
    for number, message in enumerate(messages, 1):
        try:
            names |= _compile_template(message["content"] if isinstance(message, Mapping) else message.content)[1]
        except TemplateSyntaxError as error:
            # The optimizer sends this message to its proposer model, so rewording it changes model requests.
            raise InvalidArgumentError(
                f"Message {number} is not a valid template, at line {error.lineno}: {str(error.message).rstrip('.')}. "
                "Put braces that are meant literally between {% raw %} and {% endraw %}."
            ) from None
    return sorted(names)


def render_template(content: str, variables: Mapping[str, Any]) -> str:
    """Render `content`. Raises `ValueError` with the cause if a variable is missing or an expression fails."""
    try:
        return _compile_template(content)[0].render(variables)
    except Exception as error:  # A template expression can raise any exception.
        raise ValueError(str(error).rstrip(".")) from None


@functools.lru_cache(1024)
def _compile_template(content: str) -> tuple[Template, frozenset[str]]:
    tree = _environment.parse(content)
    if list(meta.find_referenced_templates(tree)):
        raise TemplateSyntaxError("a prompt can't include, import or extend another", 1)
    names = frozenset(meta.find_undeclared_variables(tree))
    return _environment.from_string(content), names

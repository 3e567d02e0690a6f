"""Validation of names that refer to other parts of a definition."""

from collections.abc import Iterable

from evalkit.errors import NotFoundError, format_list, format_suggestion


def require_known_name(name: str, known_names: Iterable[str], error_prefix: str) -> str:
    """Return `name` if it is in `known_names`. Otherwise raise `NotFoundError`, starting with `error_prefix`."""
    if name not in (names := list(dict.fromkeys(known_names))):
        hint = format_suggestion(name, names) or f" It has: {format_list(names) or 'none'}."
        raise NotFoundError(f'{error_prefix} "{name}".{hint}')
    return name

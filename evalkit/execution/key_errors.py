"""Finding which function parameter a `KeyError` came from."""

import ast
import functools
import inspect
import itertools
import linecache
from types import CodeType
from typing import Any, NamedTuple


class ParameterLookup(NamedTuple):
    """The parameter at the root of a subscript expression, such as `ticket` in `ticket["customer"]["name"]`."""

    name: str
    value: Any


def find_failed_parameter_lookup(error: BaseException) -> ParameterLookup | None:
    """Return the parameter whose subscript raised `error`, or None for any other exception or expression."""
    if type(error) is not KeyError or (entry := error.__traceback__) is None:
        return None
    while entry.tb_next is not None:
        entry = entry.tb_next
    frame = entry.tb_frame
    name = _get_subscripted_name(frame.f_code, entry.tb_lasti)
    if name is None or name not in inspect.getargs(frame.f_code).args:
        return None
    return ParameterLookup(name, frame.f_locals.get(name))


@functools.lru_cache(maxsize=256)
def _get_subscripted_name(code: CodeType, instruction_offset: int) -> str | None:
    line_number, end_line_number, start, end = next(
        itertools.islice(code.co_positions(), instruction_offset // 2, None)
    )
    if line_number is None or line_number != end_line_number:
        return None
    try:
        node = ast.parse(linecache.getline(code.co_filename, line_number).encode()[start:end], mode="eval").body
    except SyntaxError:  # The source is unavailable, or the instruction belongs to a statement such as `raise`.
        return None
    if not isinstance(node, ast.Subscript):
        return None
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None

"""The contents of library objects that are values, such as templates, read-only mappings and data frames."""

import collections
import contextvars
import dis
import functools
import hashlib
import string
import typing
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction
from types import CodeType, MappingProxyType
from typing import Any

import msgspec
import numpy as np
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from evalkit.introspection import schemas, source

SCALAR_TYPES = (type(None), bool, int, float, complex, bytes, range, Decimal, Fraction, date, time, timedelta)

_Reader = Callable[[Any], Any]
_STANDARD_READERS: dict[type, _Reader] = {
    string.Template: lambda template: template.template,
    MappingProxyType: dict,
    collections.ChainMap: lambda chain: list(chain.maps),
    collections.UserDict: lambda mapping: mapping.data,
    collections.deque: list,
    contextvars.ContextVar: lambda variable: _get_context_default(variable),
    bytearray: bytes,
    functools.cached_property: lambda cached: cached.func,
    functools.partialmethod: lambda method: [method.func, method.args, method.keywords],
    FieldInfo: schemas.expand_constraint,
    msgspec.Struct: msgspec.structs.asdict,
}
# By package and class name, so that none of these packages is imported here.
_OPTIONAL_READERS: dict[tuple[str, str], _Reader] = {
    ("argparse", "Namespace"): vars,
    ("configparser", "RawConfigParser"): lambda config: {name: dict(config.items(name, True)) for name in config},
    ("jinja2", "Template"): lambda template: _describe_compiled_template(template),
    ("jinja2", "Environment"): lambda environment: getattr(environment.loader, "mapping", None),
    ("jmespath", "ParsedResult"): lambda path: path.expression,
    ("pandas", "DataFrame"): lambda frame: frame.to_dict("split"),
    ("pandas", "Series"): lambda series: [series.index.tolist(), series.tolist()],
    ("polars", "DataFrame"): lambda frame: frame.to_dict(as_series=False),
    ("polars", "Series"): lambda series: series.to_list(),
    ("regex", "Pattern"): lambda pattern: [pattern.pattern, pattern.flags],
    ("_regex", "Pattern"): lambda pattern: [pattern.pattern, pattern.flags],
}


def get_contents(value: Any, is_user_class: Callable[[type], bool]) -> Any:
    """Return the data that a library's value holds, or None if `value` is not of a known value type."""
    if hasattr(type(value), "__hash_inputs__"):
        return None
    if isinstance(value, TypeAdapter):
        return schemas.expand_annotation(value._type, is_user_class)
    if typing.get_origin(value) is not None or schemas.is_type_alias(value):
        return schemas.expand_annotation(value, is_user_class)
    reader = _find_reader(type(value))  # type: ignore[arg-type]
    return reader(value) if reader else None


def is_value_type(cls: type) -> bool:
    """Return whether `get_contents` covers the instances of `cls`."""
    return cls is TypeAdapter or _find_reader(cls) is not None


@functools.lru_cache(maxsize=1024)
def _find_reader(cls: type) -> _Reader | None:
    for base in cls.__mro__:
        package = str(base.__module__).partition(".")[0]
        if reader := _STANDARD_READERS.get(base) or _OPTIONAL_READERS.get((package, base.__name__)):
            return reader
        if package == "jsonschema" and base.__name__.endswith("Validator"):
            return lambda validator: validator.schema
    return None


@functools.lru_cache(maxsize=1024)
def is_lazy_proxy(cls: type) -> bool:
    """Return whether `isinstance` on an instance of `cls` would load the object behind it, which can raise."""
    is_proxy = any("__class__" in vars(base) for base in cls.__mro__[:-1])
    return is_proxy and not any("__wrapped__" in vars(base) for base in cls.__mro__)


def hash_bulk_data(value: Any) -> str | None:
    """Hash a large collection in native code. Return None if it holds anything but data."""
    items = list(value.items()) if isinstance(value, dict) else value  # msgspec orders only dicts with text keys.
    try:
        encoded = msgspec.msgpack.encode(items, enc_hook=_convert_bulk_item, order="deterministic")
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    return hashlib.sha256(encoded).hexdigest()


def _convert_bulk_item(item: Any) -> Any:
    if isinstance(item, np.ndarray) and not item.dtype.hasobject:
        return [str(item.dtype), item.shape, hashlib.sha256(item.tobytes()).digest()]
    if isinstance(item, np.ndarray | np.generic):
        return item.tolist()
    if callable(item) or isinstance(item, str | int | float):
        raise TypeError(f"{type(item).__name__} is not plain data")
    return [type(item).__name__, vars(item)]


def _get_context_default(variable: contextvars.ContextVar[Any]) -> Any:
    """Return the variable's default. Its current value is the state of one call."""
    try:
        return contextvars.Context().run(variable.get)
    except LookupError:
        return None


def _describe_compiled_template(template: Any) -> list[Any]:
    """Describe a Jinja template, which keeps no source, by the Python code that Jinja generated for it."""
    return [_describe_lines(function.__code__) for function in (template.root_render_func, *template.blocks.values())]


def _describe_lines(code: CodeType) -> list[Any]:
    """Return the literals, operators and width of each line. Unlike bytecode, they are equal across Python versions."""
    tokens: dict[int, set[tuple[int, str]]] = collections.defaultdict(set)
    widths: dict[int, int] = collections.defaultdict(int)
    for instruction in (item for inner in source.iterate_code_objects(code) for item in dis.get_instructions(inner)):
        position = instruction.positions
        if not position or not position.lineno or position.lineno != position.end_lineno or not position.col_offset:
            continue
        is_literal = instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST")
        if (is_literal and isinstance(instruction.argval, str | int | float)) or instruction.opname == "COMPARE_OP":
            tokens[position.lineno].add((position.col_offset, str(instruction.argval)))
        elif instruction.opname == "BINARY_OP" and instruction.argrepr != "[]":
            tokens[position.lineno].add((position.col_offset, instruction.argrepr))
        widths[position.lineno] = max(widths[position.lineno], position.end_col_offset or 0)
    return [(widths[line], *(token for _, token in sorted(tokens[line]))) for line in sorted(tokens)]

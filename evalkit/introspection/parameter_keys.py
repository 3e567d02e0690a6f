"""Static analysis of the keys that a function reads from a dict parameter."""

import ast
import functools
import inspect
from types import FunctionType
from typing import Any, TypeGuard

from evalkit.introspection import source
from evalkit.introspection.user_code import get_body
from evalkit.introspection.variables import get_bindings

_MAX_CALL_DEPTH = 5


class _UnknownKeysError(Exception):
    """The parameter is used in a way that may read any key."""


def find_parameter_keys(function: Any, parameter: str) -> tuple[str, ...] | None:
    """Return the keys that `function` reads from `parameter`, or None if its source does not determine them."""
    try:
        return tuple(sorted(_find_keys(function, parameter, 0)))
    except _UnknownKeysError:
        return None


def _find_keys(function: Any, parameter: str, depth: int) -> set[str]:
    constants: dict[str, Any] = {}
    is_overridden = False
    while isinstance(function, functools.partial):
        constants, is_overridden = function.keywords | constants, is_overridden or bool(function.args)
        function = function.func
    body = get_body(function)
    definition = source.find_definition(body.__code__) if isinstance(body, FunctionType) else None
    if definition is None or depth > _MAX_CALL_DEPTH or "locals" in source.get_used_names(body.__code__):
        raise _UnknownKeysError
    parameters = _list_parameters(definition)
    nodes = list(ast.walk(definition))
    # A default is the parameter's value only if no caller passes another.
    is_default_reliable = depth == 0 and not is_overridden
    bindings = {name: value for name, (value, _) in get_bindings(body).items()}
    constants = {
        name: value for name, value in bindings.items() if is_default_reliable or name not in parameters
    } | constants
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            constants.pop(node.id, None)
        elif isinstance(node, ast.arg) and node not in (*definition.args.args, *definition.args.kwonlyargs):
            constants.pop(node.arg, None)
    if parameter not in parameters or _is_named_by_decorator(function, parameter):
        raise _UnknownKeysError
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    keys: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Name) and node.id == parameter and isinstance(node.ctx, ast.Load):
            keys |= _find_keys_of_use(node, parameter, parents, constants, depth)
    return keys


def _is_named_by_decorator(function: Any, parameter: str) -> bool:
    """A decorator that names the parameter may read it. One that forwards its arguments does not."""
    while isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
        codes = list(source.iterate_code_objects(function.__code__))
        if any(parameter in (*code.co_varnames, *code.co_consts) for code in codes):
            return True
        function = function.__wrapped__
    return False


def _find_keys_of_use(
    node: ast.AST, parameter: str, parents: dict[ast.AST, ast.AST], constants: dict[str, Any], depth: int
) -> set[str]:
    match parent := parents[node]:
        case ast.BoolOp(op=ast.Or(), values=[first, ast.Dict(keys=[])]) if first is node:
            return _find_keys_of_use(parent, parameter, parents, constants, depth)
        case ast.Assign(targets=[ast.Name(id=name)]) if name == parameter:
            return set()
        case ast.Subscript(value=value, slice=key) if value is node:
            return {_evaluate_key(key, constants)}
        case ast.Compare(left=key, ops=[ast.In() | ast.NotIn()]) if key is not node:
            return {_evaluate_key(key, constants)}
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
            return set()
        case ast.Attribute(attr="get") if isinstance(call := parents[parent], ast.Call) and call.func is parent:
            return {_evaluate_key(call.args[0] if call.args else call, constants)}
        case ast.Call(func=ast.Name(id=name), args=arguments) if _is_plain_function(helper := constants.get(name)):
            index = arguments.index(node)  # type: ignore[arg-type]
            if index < helper.__code__.co_argcount and not any(isinstance(item, ast.Starred) for item in arguments):
                return _find_keys(helper, helper.__code__.co_varnames[index], depth + 1)
    raise _UnknownKeysError


def _is_plain_function(value: Any) -> TypeGuard[FunctionType]:
    return inspect.isfunction(value) and not hasattr(value, "__wrapped__")


def _evaluate_key(node: ast.expr, constants: dict[str, Any]) -> str:
    key = (
        node.value if isinstance(node, ast.Constant) else constants.get(node.id) if isinstance(node, ast.Name) else None
    )
    if not isinstance(key, str):
        raise _UnknownKeysError
    return key


def _list_parameters(definition: source.FunctionNode) -> list[str]:
    arguments = definition.args
    return [argument.arg for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]

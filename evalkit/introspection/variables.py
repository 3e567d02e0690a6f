"""The variables that a function reads: globals, closure cells, defaults, and the imports in its body."""

import ast
import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple
from uuid import UUID

from evalkit.introspection import source
from evalkit.introspection.library_values import SCALAR_TYPES
from evalkit.introspection.user_code import UserCode


class Binding(NamedTuple):
    value: Any
    location: tuple[int, str]
    """The id of the namespace, cell or code object that holds the variable, and the variable's name."""


def get_bindings(function: FunctionType) -> dict[str, Binding]:
    """Return the globals, closure variables and parameter defaults of `function`."""
    code, scope = function.__code__, function.__globals__
    bindings = {
        name: Binding(scope[name], (id(scope), name)) for name in source.get_global_names(code) if name in scope
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is still empty.
            bindings[name] = Binding(cell.cell_contents, (id(cell), name))
    return bindings | {name: Binding(value, (id(function), name)) for name, value in get_defaults(function).items()}


def get_closure_values(function: FunctionType) -> dict[str, Any]:
    """Return the values of the closure variables of `function`."""
    return {name: value for name, (value, _) in get_bindings(function).items() if name in function.__code__.co_freevars}


def get_defaults(function: FunctionType) -> dict[str, Any]:
    """Return the default value of each parameter that has one."""
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    return defaults | (function.__kwdefaults__ or {})


def find_mutated_arguments(partial: functools.partial[Any]) -> list[Any]:
    """Return the containers among the arguments of `partial` that its function mutates."""
    if not isinstance(partial.func, FunctionType):
        return []
    code = partial.func.__code__
    arguments = dict(zip(code.co_varnames[: code.co_argcount], partial.args, strict=False)) | partial.keywords
    mutated = source.find_mutated_names(code)
    return [value for name, value in arguments.items() if name in mutated and isinstance(value, list | dict | set)]


def is_process_specific(scope: dict[str, Any], name: str) -> bool:
    """Return whether a global differs between processes by design, as a UUID or a start time does."""
    if name == "__name__":
        return True
    if not issubclass(type(scope.get(name)), (str, UUID, PurePath, *SCALAR_TYPES)):
        return False
    statements = source.find_module_assignments(scope.get("__file__") or "", name)
    used_names = {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}
    constants = {used for used in used_names - {name} if isinstance(scope.get(used), str | FunctionType | dict | list)}
    user_constants = {used for used in constants if getattr(scope[used], "__globals__", scope) is scope}
    return len(statements) == 1 and name in source.find_process_specific_targets(statements, user_constants)


def describe_initial_items(function: FunctionType, name: str) -> list[Any]:
    """Return the literals and globals in the list display that initializes the global `name`.

    A message history is state, but the system prompt that it starts with is not.
    """
    scope = function.__globals__
    description: list[Any] = []
    for statement in source.find_module_assignments(function.__code__.co_filename, name):
        if isinstance(literal := getattr(statement, "value", None), ast.List) and literal.elts:
            used_names = {node.id for node in ast.walk(literal) if isinstance(node, ast.Name)} & scope.keys()
            constants = {key: scope[key] for key in sorted(used_names) if not is_process_specific(scope, key)}
            description += [[node.value for node in ast.walk(literal) if isinstance(node, ast.Constant)], constants]
    return description


def get_overloads(function: Any) -> list[Any]:
    """Return the types and implementations that are registered with a `functools.singledispatch` function."""
    if not (isinstance(function, FunctionType) and {"dispatch", "registry"} <= vars(function).keys()):
        return []
    return [(cls, overload) for cls, overload in vars(function)["registry"].items() if cls is not object]


def get_dynamic_globals(scope: dict[str, Any]) -> dict[str, Any]:
    """Return the public functions and strings that `globals()[name]` can select."""
    return {
        name: value
        for name, value in list(scope.items())
        if not name.startswith("_") and type(value) in (str, FunctionType) and not is_process_specific(scope, name)
    }


def resolve_local_imports(function: FunctionType, user_code: UserCode) -> dict[str, Binding]:
    """Import the user's modules that the body of `function` imports, and return the names that it binds to them."""
    bindings = {}
    for statement in _find_imports(source.find_definition(function.__code__)):
        for alias in statement.names:
            if isinstance(statement, ast.Import):
                if module := _import_user_module(alias.name, function, user_code):
                    name = alias.asname or alias.name.partition(".")[0]
                    bindings[name] = Binding(module if alias.asname else sys.modules[name], (id(function), name))
                continue
            path = "." * statement.level + (statement.module or "")
            if module := _import_user_module(path, function, user_code):
                if alias.name not in vars(module):
                    _import_user_module(f"{module.__name__}.{alias.name}", function, user_code)
                value = vars(module).get(alias.name)
                bindings[alias.asname or alias.name] = Binding(value, (id(vars(module)), alias.name))
    return bindings


@functools.lru_cache(maxsize=4096)
def _find_imports(definition: source.FunctionNode | None) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in ast.walk(definition or ast.Pass()) if isinstance(node, ast.Import | ast.ImportFrom)]


def _import_user_module(path: str, function: FunctionType, user_code: UserCode) -> ModuleType | None:
    """Return None for a library, which stays unimported because its import may be slow."""
    try:
        name = importlib.util.resolve_name(path, function.__globals__.get("__package__"))
        package = name.partition(".")[0]
        if package in sys.modules:
            is_owned = user_code.owns_module(sys.modules[package])
        elif spec := importlib.util.find_spec(package):
            directories = (f"{directory}/" for directory in spec.submodule_search_locations or ())
            is_owned = user_code.owns_file(package, str(spec.origin) if spec.has_location else next(directories, ""))
        else:
            return None
        return importlib.import_module(name) if is_owned else None
    except Exception:  # The function's own import raises the same error, which is recorded for each call.
        return None


def iterate_used_modules(
    module: ModuleType, path: str, used_names: set[str], user_code: UserCode
) -> Iterator[tuple[str, ModuleType]]:
    """Yield `module` and the user's modules that `used_names` reach from it, each with its dotted path."""
    modules = [(path, module)]
    for parent_path, parent in modules:
        yield parent_path, parent
        for name in sorted(used_names & vars(parent).keys()):
            child = vars(parent)[name]
            if user_code.owns_module(child) and all(child is not known for _, known in modules):
                modules.append((f"{parent_path}.{name}", child))


def get_used_members(module: ModuleType, used_names: set[str]) -> dict[str, Any]:
    """Return the members that a function names; or every public one, if it selects them dynamically."""
    members = {name: vars(module)[name] for name in used_names & vars(module).keys()}
    is_dynamic = not members or used_names & {"getattr", "vars", "__dict__"}
    return get_public_members(module) | members if is_dynamic else members


def get_public_members(module: ModuleType) -> dict[str, Any]:
    """Return the members of `module` other than private names and modules."""
    return {
        name: value
        for name, value in list(vars(module).items())
        if name.isidentifier() and not name.startswith("_") and not issubclass(type(value), ModuleType)
    }

"""The code hash of an app or a scorer: its source, and the user's own code and constants that it reaches.

Hashes are stored, so the encoding of a value must not change. To cover more, add a part with `_defer`. Deferred parts
are hashed last and under names of their own, so code that has none of them keeps its hash.
"""

import dataclasses
import enum
import functools
import inspect
import re
from collections import deque
from collections.abc import Mapping
from pathlib import PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from pydantic import BaseModel

from evalkit.http.credentials import is_credential, is_credential_name
from evalkit.http.redaction import redact_for_hash, register_constant_secret, register_environment_secrets
from evalkit.introspection import attributes, library_values, schemas, source, variables
from evalkit.introspection.import_paths import get_callable_name
from evalkit.introspection.user_code import UserCode, is_evalkit_class, is_stdlib_class
from evalkit.introspection.value_text import MAX_PART_CHARACTERS, format_value
from evalkit.values import compute_digest

HASH_REVISION = 2
ROOT_PART = "source"

_MAX_DEPTH = 40
_MAX_LIBRARY_DEPTH = 2
_MIN_BULK_LENGTH = 200
# A sentence under a name such as `RESET_PASSWORD` is a prompt or an answer, not a credential.
_PROSE = re.compile(r"[a-z],? [a-z]+,? [a-z]")


@dataclasses.dataclass(frozen=True)
class CodeHash:
    """A hash for each function and value that a callable reaches, by the name that it has in the user's code."""

    parts: dict[str, str]
    texts: dict[str, str]
    """The unredacted text of each part of an app."""


# A part that changed while its callable ran is a cache or a counter. This maps the root's hash, the part's name and its
# later hash to its initial hash and text. The initial hash is None if the part did not exist before the run.
_initial_parts: dict[tuple[str, str, str], tuple[str | None, str]] = {}


def hash_code(function: Any, *, is_app: bool, input_type: Any = None) -> CodeHash:
    """Hash `function` and everything of the user's that it reaches.

    Args:
        function: Any callable.
        is_app: Whether it is an app. An app's hash must be reproducible in the process that recovers its run, so it
            omits credentials and per-process values such as UUIDs. It also covers the settings of library clients.
        input_type: The model that an app's input is validated with.
    """
    current = _hash_current_values(function, is_app, input_type)
    parts, texts = {}, {}
    for name, part in current.parts.items():
        initial, text = _initial_parts.get((current.parts[ROOT_PART], name, part), (part, current.texts.get(name, "")))
        if initial is not None:
            parts[name], texts[name] = initial, text
    return CodeHash(parts, texts)


def record_mutations(function: Any, initial: CodeHash, *, is_app: bool, input_type: Any = None) -> None:
    """After a run, exclude the changes that `function` made to its own values from its later hashes."""
    current = _hash_current_values(function, is_app, input_type)
    for name, part in current.parts.items():
        if name != ROOT_PART and initial.parts.get(name) != part:
            _initial_parts[current.parts[ROOT_PART], name, part] = initial.parts.get(name), initial.texts.get(name, "")


def _hash_current_values(function: Any, is_app: bool, input_type: Any) -> CodeHash:
    register_environment_secrets()
    analysis = _Analysis(UserCode(function, is_app=is_app))
    # The first traversal finds the mutated values, which the second omits.
    _Traversal(analysis, is_app).hash_root(input_type)
    return _Traversal(analysis, is_app).hash_root(input_type)


@dataclasses.dataclass
class _Analysis:
    """The facts that the traversals of one callable share."""

    user_code: UserCode
    mutated: set[Any] = dataclasses.field(default_factory=set)
    """The ids of mutated containers, and the (owner id, name) of mutated variables and attributes."""
    mutated_keys: dict[int, set[Any] | None] = dataclasses.field(default_factory=dict)
    """For the id of a mutated dict, the keys that are written. None stands for any key."""
    functions: dict[int, FunctionType] = dataclasses.field(default_factory=dict)
    bulk_hashes: dict[int, tuple[Any, str | None]] = dataclasses.field(default_factory=dict)


class _Traversal:
    def __init__(self, analysis: _Analysis, is_app: bool) -> None:
        self._analysis = analysis
        self._user_code = analysis.user_code
        self._root = analysis.user_code.root
        self._mutated = analysis.mutated
        self._is_app = is_app
        self._callers = list(analysis.functions.values())
        self._mutated_attributes: dict[type, set[str]] = {}
        self._seen: dict[int, tuple[int, Any]] = {}
        self._seen_keys: set[Any] = set()
        self._deferred: deque[tuple[Any, str]] = deque()
        self._is_deferred = False
        self._depth = self._library_depth = 0
        self._sources: list[str] = []
        self._parts: dict[str, str] = {}
        self._texts: dict[str, str] = {}

    def hash_root(self, input_type: Any) -> CodeHash:
        self._add_part(self._user_code.callable, ROOT_PART)
        if input_type is not None:
            self._defer(schemas.expand_annotation(input_type, self._user_code.owns_class), "input type")
        self._is_deferred = True
        while self._deferred:
            self._add_part(*self._deferred.popleft())
        return CodeHash(self._parts, self._texts)

    def _add_part(self, value: Any, name: str) -> None:
        if self._omit_credential(name.rpartition(".")[2], value):
            return
        outer_sources, self._sources = self._sources, []
        part = compute_digest(self._encode(value, name))
        sources, self._sources = self._sources, outer_sources
        self._parts[name] = compute_digest([self._parts[name], part]) if name in self._parts else part
        if self._is_app and len(earlier_text := self._texts.get(name, "")) < MAX_PART_CHARACTERS:
            value_text = "" if sources and callable(value) else format_value(value, name)
            self._texts[name] = "\n".join(filter(None, [earlier_text, value_text, *sources]))

    def _omit_credential(self, name: Any, value: Any) -> bool:
        """Return whether `value` is an app's credential, and if so register it to be masked in the app's results."""
        if not (self._is_app and _is_credential(name, value)):
            return False
        if type(value) is str:
            register_constant_secret(name, value)
        return True

    def _defer(self, value: Any, name: str) -> None:
        self._deferred.append((value, name))

    def _is_first_visit(self, key: Any) -> bool:
        is_first = key not in self._seen_keys
        self._seen_keys.add(key)
        return is_first

    def _encode(self, value: Any, name: str) -> Any:
        if library_values.is_lazy_proxy(type(value)):  # type: ignore[arg-type]
            return type(value).__name__
        if self._is_app and self._user_code.owns_class(type(value)) and self._is_first_visit(type(value)):
            self._encode_class(type(value))
        if isinstance(value, enum.Enum):
            return [value.name, self._encode(value.value, name)]
        if isinstance(value, str):
            return redact_for_hash(self._user_code.remove_directory(value))
        if isinstance(value, library_values.SCALAR_TYPES):
            return [repr(value)]
        if id(value) in self._mutated:
            return "state"
        if self._depth > _MAX_DEPTH:
            self._defer(value, f"{name}.nested")
            return "state"
        self._depth += 1
        try:
            return self._encode_data(value, name)
        finally:
            self._depth -= 1

    def _encode_data(self, value: Any, name: str) -> Any:
        if (self._is_app or self._is_deferred) and (bulk_hash := self._hash_bulk_data(value)):
            return bulk_hash
        if isinstance(value, re.Pattern):
            return [repr(value.pattern), value.flags]
        if isinstance(value, np.ndarray | np.generic):
            return repr(value.tolist())
        if isinstance(value, PurePath):
            return self._user_code.make_relative(value) if self._is_app else value.name
        if isinstance(value, set | frozenset):
            return sorted(compute_digest(self._encode(item, name)) for item in list(value))
        if isinstance(value, tuple):
            return [self._encode(item, name) for item in value]
        if inspect.isclass(value) and self._user_code.owns_class(value):
            self._defer_schema(value)
        if id(value) in self._seen:
            return ["seen", self._seen[id(value)][0]] if self._is_app else "seen"
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, list):
            return [self._encode(item, name) for item in list(value)]
        if isinstance(value, dict):
            items = [item for item in list(value.items()) if not self._omit_credential(*item)]
            return [[self._encode(key, name), self._encode(item, name)] for key, item in items]
        return self._encode_object(value, name)

    def _defer_schema(self, cls: type) -> None:
        if self._is_first_visit(("schema", id(cls))) and schemas.is_validated(cls):
            self._defer(schemas.expand_annotation(cls, self._user_code.owns_class), f"{cls.__name__}.schema")

    def _hash_bulk_data(self, value: Any) -> str | None:
        is_collection = isinstance(value, list | tuple | dict | set | frozenset) and len(value) >= _MIN_BULK_LENGTH
        if not is_collection and not isinstance(value, np.ndarray):
            return None
        if id(value) not in self._analysis.bulk_hashes:
            self._analysis.bulk_hashes[id(value)] = value, library_values.hash_bulk_data(value)
        return self._analysis.bulk_hashes[id(value)][1]

    def _encode_object(self, value: Any, name: str) -> Any:
        if isinstance(value, functools.partial):
            return self._encode_partial(value, name)
        if inspect.ismethod(value):
            return [self._encode(value.__func__, name), self._encode_receiver(value.__self__, name)]
        if isinstance(value, FunctionType) and self._user_code.owns_function(value):
            return self._encode_function(value, name)
        if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) and not inspect.isclass(value):
            if self._user_code.owns_class(type(value)):
                self._defer(type(value), _join(name, "decorator"))
                self._defer(self._get_settings(value), _join(name, "decorator settings"))
            if overloads := variables.get_overloads(value):
                self._defer(overloads, _join(name, "overloads"))
            return self._encode(value.__wrapped__ if inspect.isdatadescriptor(wrapped) else wrapped, name)
        if inspect.isclass(value):
            return self._encode_class(value)
        self._defer_contents(value, name)
        if inspect.isroutine(value) or isinstance(value, ModuleType):
            return get_callable_name(value)
        if schemas.is_union(value):  # Its class differs between Python versions.
            return "UnionType"
        return self._encode_instance(value, name, is_receiver=value is self._root)

    def _defer_contents(self, value: Any, name: str) -> None:
        """Cover the contents of a value that is itself encoded by its name or its type."""
        if self._user_code.owns_module(value):
            if ("module", id(value)) not in self._seen_keys:
                self._defer_members(variables.get_public_members(value), name, value)
        elif isinstance(value, FunctionType):
            for key, item in variables.get_closure_values(value).items():
                if value is self._root or (isinstance(item, FunctionType) and self._user_code.owns_function(item)):
                    self._defer(item, _join(name, key))
        elif (contents := library_values.get_contents(value, self._user_code.owns_class)) is not None:
            self._defer(contents, f"{name}.value")

    def _encode_receiver(self, receiver: Any, name: str) -> Any:
        if not inspect.isclass(receiver):
            return self._encode_instance(receiver, name, is_receiver=True)
        if self._is_app or type(receiver) is not type:
            return self._encode(receiver, name)
        self._add_members(attributes.get_class_namespace(receiver), name, receiver)
        for base in filter(self._user_code.owns_class, receiver.__mro__[1:]):
            self._defer(base, f"{name}.base")
        return "type"

    def _encode_partial(self, partial: functools.partial[Any], name: str) -> Any:
        if self._is_app:
            self._mutated |= set(map(id, variables.find_mutated_arguments(partial)))
        self._add_part([partial.args, dict(sorted(partial.keywords.items()))], _join(name, "arguments"))
        return self._encode(partial.func, name)

    def _encode_function(self, function: FunctionType, name: str) -> Any:
        self._analysis.functions[id(function)] = function
        code, scope = function.__code__, function.__globals__
        bindings = variables.get_bindings(function)
        imports = variables.resolve_local_imports(function, self._user_code)
        self._record_mutations(function, imports | bindings)
        used_names = source.get_used_names(code)
        for key, (value, location) in sorted(bindings.items()):
            is_global = location[0] == id(scope)
            part_name = self._name_global(scope, key) if self._is_app and is_global else _join(name, key)
            if self._user_code.owns_module(value):
                self._add_module(value, used_names, key, is_deferred=False)
            elif location in self._mutated or id(value) in self._mutated:
                self._add_mutated_variable(value, location, part_name)
                initial_items = self._is_app and is_global and variables.describe_initial_items(function, key)
                if initial_items and self._is_first_visit(("initial", location)):
                    self._defer(initial_items, f"{part_name}.initial")
            elif not self._is_app or self._is_hashed_variable(location, scope if is_global else None):
                self._add_part(value, part_name)
            if used_names & {"__doc__", "getdoc"} and (docstring := self._user_code.get_docstrings(value)):
                self._defer(docstring, f"{part_name}.__doc__")
        if "globals" in source.get_global_names(code) and self._is_first_visit(("globals", id(scope))):
            self._defer_members(variables.get_dynamic_globals(scope), _join(name, "globals"), scope)
        for alias, (value, location) in sorted(imports.items()):
            if self._user_code.owns_module(value):
                self._add_module(value, used_names, alias, is_deferred=True)
            elif location not in self._mutated:
                self._defer(value, _join(name, alias))
        if self._is_app:
            self._sources.append(source.get_text(code))
        return source.normalize_source(code)

    def _name_global(self, scope: dict[str, Any], key: str) -> str:
        return key if scope is self._user_code.root_namespace else f"{scope.get('__name__')}.{key}"

    def _is_hashed_variable(self, location: tuple[int, str], scope: dict[str, Any] | None) -> bool:
        """An app's variable is hashed once, however many functions read it."""
        return self._is_first_visit(location) and not (scope and variables.is_process_specific(scope, location[1]))

    def _record_mutations(self, function: FunctionType, bindings: dict[str, variables.Binding]) -> None:
        code = function.__code__
        for changed in source.find_mutated_names(code):
            key, _, attribute = changed.partition(".")
            if attribute and key in bindings:
                self._mutated.add((id(bindings[key].value), attribute))
            elif (
                attribute and function is self._user_code.root_body and key in code.co_varnames[: code.co_argcount][:1]
            ):
                self._mutated.add((id(getattr(self._root, "__self__", self._root)), attribute))
            elif key in bindings:
                value, location = bindings[key]
                self._mutated |= {location, id(value)} if isinstance(value, list | dict | set) else {location}
                if key in source.get_rebound_names(code):
                    self._mutated.add(("rebound", location))
                if isinstance(value, dict):
                    known, keys = self._analysis.mutated_keys.get(id(value), set()), source.find_written_keys(code, key)
                    self._analysis.mutated_keys[id(value)] = None if known is None or keys is None else known | keys

    def _add_mutated_variable(self, value: Any, location: tuple[int, str], name: str) -> None:
        """Hash what is constant in a mutated value: a dict's other keys, or an object's class and settings."""
        if location not in self._mutated:
            self._add_part(value, name)
        if ("rebound", location) in self._mutated or not self._is_first_visit(("mutated", location)):
            return
        if isinstance(value, dict) and (written := self._analysis.mutated_keys.get(id(value))):
            if constants := {key: item for key, item in list(value.items()) if key not in written}:
                self._defer(constants, f"{name}.constants")
        elif self._user_code.owns_class(type(value)) and not isinstance(value, list | dict | set):
            self._defer(value, f"{name}.object")

    def _add_module(self, module: ModuleType, used_names: set[str], name: str, *, is_deferred: bool) -> None:
        """Hash the members of a user's module, and of its submodules, that a function names."""
        modules = list(variables.iterate_used_modules(module, name, used_names, self._user_code))
        self._seen_keys |= {("module", id(used_module)) for _, used_module in modules}
        if not is_deferred:
            self._add_members({key: vars(module)[key] for key in used_names & vars(module).keys()}, name, module)
        for path, used_module in modules:
            self._defer_members(variables.get_used_members(used_module, used_names), path, used_module)

    def _encode_class(self, cls: type) -> str:
        for base in filter(self._user_code.owns_class, cls.__mro__):
            if self._is_app and not self._is_first_visit(("class", id(base))):
                continue
            members, other_members = attributes.get_class_members(base)
            mutated = self._find_mutated_attributes(cls)
            if self._is_app:
                members = {key: value for key, value in members.items() if key not in mutated or callable(value)}
            self._add_members(members, base.__name__, base)
            constants = {key: value for key, value in other_members.items() if key not in mutated}
            self._defer_members(constants, base.__name__, base)
        return cls.__name__

    def _encode_instance(self, value: Any, name: str, *, is_receiver: bool) -> Any:
        """Encode an object. `is_receiver` says that it is the callable itself, or the `self` of a bound method."""
        cls = type(value)
        if hasattr(cls, "__hash_inputs__"):
            identity, fields = value.__hash_inputs__()
            self._add_members(fields, name, value)
            return self._encode(identity, name)
        if is_evalkit_class(cls):
            return "evalkit"
        if self._is_app:
            self._add_app_settings(value, name)
        elif dataclasses.is_dataclass(value) and not inspect.isclass(value):
            fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
            self._add_members(fields, name, value)
        elif isinstance(value, BaseModel | SimpleNamespace) or is_receiver:
            self._add_members(getattr(value, "__dict__", {}), name, value)
            self._defer_members(attributes.get_slot_values(value), name, value)
        elif self._user_code.owns_class(cls):
            self._defer_members(self._get_settings(value), name, value)
        if id(cls) not in self._seen:
            self._seen[id(cls)] = len(self._seen), cls
            self._encode_class(cls)
        return cls.__name__

    def _add_app_settings(self, value: Any, name: str) -> None:
        cls = type(value)
        if isinstance(value, SimpleNamespace):
            self._add_members(vars(value), name, value)
        elif self._user_code.owns_class(cls):
            self._add_members(self._get_settings(value), name, value)
        elif not is_stdlib_class(cls) and not inspect.isclass(value) and not library_values.is_value_type(cls):
            # The limit keeps the traversal out of a client's connection pools. Declared fields are configuration.
            cost = 0 if isinstance(value, BaseModel) or dataclasses.is_dataclass(value) else 1
            if self._library_depth + cost <= _MAX_LIBRARY_DEPTH:
                self._library_depth += cost
                self._add_members(attributes.get_library_settings(value), name, value)
                self._library_depth -= cost

    def _get_settings(self, value: Any) -> dict[str, Any]:
        return attributes.get_settings(value, self._find_mutated_attributes(type(value)))

    def _find_mutated_attributes(self, cls: type) -> set[str]:
        if cls not in self._mutated_attributes:
            self._mutated_attributes[cls] = attributes.find_mutated_attributes(
                cls, self._callers, self._user_code.root_body
            )
        return self._mutated_attributes[cls]

    def _add_members(self, members: Mapping[str, Any], name: str, owner: Any) -> None:
        for key, value in sorted(members.items()):
            is_repeated = not self._is_first_visit((id(owner), key)) and self._is_app
            if not is_repeated and self._is_constant_member(owner, key, is_deferred=False):
                self._add_part(value, _join(name, key))

    def _defer_members(self, members: Mapping[str, Any], name: str, owner: Any) -> None:
        for key, value in sorted(members.items()):
            if self._is_constant_member(owner, key, is_deferred=True) and self._is_first_visit((id(owner), key)):
                self._defer(value, _join(name, key))

    def _is_constant_member(self, owner: Any, key: str, *, is_deferred: bool) -> bool:
        if (id(owner), key) in self._mutated:
            return False
        if isinstance(owner, ModuleType) and (self._is_app or is_deferred):
            return (id(vars(owner)), key) not in self._mutated and not variables.is_process_specific(vars(owner), key)
        return True


def _join(name: str, key: str) -> str:
    return key if name == ROOT_PART else f"{name}.{key}"


def _is_credential(name: Any, value: Any) -> bool:
    if not isinstance(name, str):
        return False
    if issubclass(type(value), str):
        is_prose = _PROSE.search(value) and "passphrase" not in name.lower()
        return is_credential(name, value) and not is_prose
    return is_credential_name(name) and not callable(value) and type(value) not in (int, float, re.Pattern, ModuleType)

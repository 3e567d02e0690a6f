"""Which of an object's attributes are its settings, going by the source of its class."""

import ast
import dataclasses
import functools
import inspect
import re
from collections.abc import Iterable
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from evalkit.introspection import source

_CONSTRUCTORS = ("__init__", "__post_init__", "model_post_init")
_CLIENT_PACKAGES = {"anthropic", "httpx", "httpx2", "openai"}
_GENERATED_MEMBERS = {
    *("_abc_impl", "_asdict", "_field_defaults", "_fields", "_is_protocol", "_is_runtime_protocol", "_make"),
    *("_replace", "model_computed_fields", "model_config", "model_fields"),
}
_VERSION_DEPENDENT_MEMBERS = {
    *("__annotate_func__", "__annotations__", "__annotations_cache__", "__firstlineno__", "__static_attributes__"),
}


class AttributeRoles(NamedTuple):
    """How a class's constructors set its instances' attributes."""

    from_arguments: set[str]
    computed: set[str]
    """Set to the result of a call that uses no argument, or by a cached property."""
    assigned: set[str]
    process_specific: set[str]
    methods: list[tuple[str, FunctionType]]
    """The methods and properties other than constructors."""


def get_settings(instance: Any, mutated: set[str]) -> dict[str, Any]:
    """Return the attributes that configure an instance of a user's class.

    Those are its fields, the values derived from constructor arguments, text and numbers, and whatever was set from
    outside the class. A container that the constructor creates is covered by the constructor's source, unless a
    setup method such as `add_document` fills it.
    """
    roles = classify_attributes(type(instance))  # type: ignore[arg-type]
    excluded = mutated | roles.process_specific

    populated = get_mutated_attributes(method for _, method in roles.methods)

    def is_setting(name: str, value: Any) -> bool:
        if name in roles.from_arguments or (name in populated and isinstance(value, list | dict | set) and value):
            return True
        if name in roles.computed:
            return name in roles.assigned and isinstance(value, str)
        return name not in roles.assigned or isinstance(value, str | int | float)

    values = get_values(instance) | (get_slot_values(instance) if isinstance(instance, BaseModel) else {})
    return {
        name: value
        for name, value in values.items()
        if name not in excluded and not name.startswith("__") and is_setting(name, value)
    }


def get_library_settings(instance: Any) -> dict[str, Any]:
    """Return the public constructor arguments of a library's object, and private ones that hold text."""
    if not (values := get_values(instance)):
        return {}
    roles = classify_attributes(type(instance))  # type: ignore[arg-type]
    names = roles.from_arguments - roles.process_specific - get_mutated_attributes(body for _, body in roles.methods)
    return _get_client_endpoint(instance) | {
        name: value
        for name, value in values.items()
        if name in names and (not name.startswith("_") or (_is_text(value) and "version" not in name))
    }


def _get_client_endpoint(instance: Any) -> dict[str, str]:
    """Return an HTTP client's `base_url` without its credentials. It is a property, so `__dict__` lacks it."""
    packages = {str(base.__module__).partition(".")[0] for base in type(instance).__mro__}
    is_client = packages & _CLIENT_PACKAGES and isinstance(getattr(type(instance), "base_url", None), property)
    return {"base_url": re.sub(r"//[^/]*@", "//", str(instance.base_url))} if is_client else {}


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list | tuple) and any(isinstance(item, str) for item in value))


def get_values(instance: Any) -> dict[str, Any]:
    """Return the attributes in an instance's slots and `__dict__`."""
    return _read_slots(instance) | dict(getattr(instance, "__dict__", {}))


def get_slot_values(instance: Any) -> dict[str, Any]:
    """Return the attributes that are not in an instance's `__dict__`: slots, or a pydantic model's extra fields."""
    return dict(instance.model_extra or {}) if isinstance(instance, BaseModel) else _read_slots(instance)


def _read_slots(instance: Any) -> dict[str, Any]:
    names = [name for base in type(instance).__mro__ for name in vars(base).get("__slots__", ())]
    return {name: getattr(instance, name, None) for name in names if not name.startswith("__")}


@functools.lru_cache(maxsize=256)
def classify_attributes(cls: type) -> AttributeRoles:
    """Classify the attributes of `cls` by the source of its constructors."""
    members = [member for base in cls.__mro__ if base is not BaseModel for member in vars(base).items()]
    methods = [(name, body) for name, member in members if isinstance(body := _get_body(member), FunctionType)]
    roles = AttributeRoles(
        from_arguments=set(cls.model_fields) if issubclass(cls, BaseModel) else set(),
        computed={name for name, member in members if isinstance(member, functools.cached_property)},
        assigned=set(),
        process_specific=set(),
        methods=[(name, method) for name, method in methods if name not in _CONSTRUCTORS],
    )
    if dataclasses.is_dataclass(cls):
        roles.from_arguments.update(field.name for field in dataclasses.fields(cls) if field.init)
    for code in (method.__code__ for name, method in methods if name in _CONSTRUCTORS):
        from_arguments, computed = source.classify_assigned_attributes(code)
        roles.from_arguments.update(from_arguments)
        roles.computed.update(computed)
        roles.assigned.update(source.get_stored_attributes(code))
        statements = ast.walk(source.find_definition(code) or ast.Pass())
        targets = source.find_process_specific_targets(statements, code.co_varnames)
        roles.process_specific.update(target.partition(".")[2] for target in targets)
    return roles


def find_mutated_attributes(cls: type, callers: Iterable[FunctionType], entry_point: Any) -> set[str]:
    """Return the attributes that the methods of `cls` mutate, among the methods that `callers` can reach.

    A setter that nothing reachable calls does not make its attribute state.
    """
    members = [member for base in cls.__mro__ if base is not BaseModel for member in vars(base).items()]
    bodies = [(name, _get_body(getattr(member, "__func__", member))) for name, member in members]
    methods = [(name, body) for name, body in bodies if isinstance(body, FunctionType)]
    own_codes = {method.__code__ for _, method in methods}
    methods = [(name, method) for name, method in methods if name not in _CONSTRUCTORS]
    used_names = {
        name
        for caller in callers
        if caller.__code__ not in own_codes
        for name in source.get_used_names(caller.__code__)
    }
    called = [method for name, method in methods if name in used_names or name.endswith("__") or method is entry_point]
    return get_mutated_attributes(find_reachable_methods(called, methods))


def get_mutated_attributes(methods: Iterable[FunctionType]) -> set[str]:
    """Return the names of the attributes that `methods` assign or mutate."""
    return {name.partition(".")[2] for method in methods for name in source.find_mutated_names(method.__code__)}


def find_reachable_methods(called: list[FunctionType], methods: list[tuple[str, FunctionType]]) -> list[FunctionType]:
    """Return `called` and the `methods` that they name, transitively."""
    reachable = list(called)
    for caller in reachable:
        used_names = source.get_used_names(caller.__code__)
        reachable += [method for name, method in methods if name in used_names and method not in reachable]
    return reachable


def get_class_members(cls: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the members that the author of `cls` wrote: those that hash revision 1 covered, and the others.

    Python and libraries add members to a class, and different ones in each version.
    """
    covered, others = {}, {}
    for name, member in vars(cls).items():
        member = member.fget if isinstance(member, property) else member
        if name == "_generate_next_value_":  # A function in Python 3.11, and a static method since.
            continue
        if _is_covered_by_revision1(name, member):
            covered[name] = member
        elif _is_written_member(cls, name, member):
            others[name] = member
    if dataclasses.is_dataclass(cls):
        factories = {field.name: field.default_factory for field in dataclasses.fields(cls)}
        others |= {f"{name}.default_factory": item for name, item in factories.items() if type(item) is FunctionType}
    for name, private in vars(cls).get("__private_attributes__", {}).items():
        if private.default is not PydanticUndefined:
            others[name] = private.default
    return covered, others


def _is_covered_by_revision1(name: str, member: Any) -> bool:
    if isinstance(member, FunctionType):
        return member.__name__ == name and not member.__code__.co_filename.startswith("<string") and name != "__repr__"
    return not name.startswith(("_", "model_"))


def _is_written_member(cls: type, name: str, member: Any) -> bool:
    if name in _GENERATED_MEMBERS or isinstance(member, MemberDescriptorType):
        return False
    if not (name.startswith("_") and name.endswith("_")):
        return name != "model_post_init"
    has_generated_methods = dataclasses.is_dataclass(cls) or issubclass(cls, tuple)
    if has_generated_methods and name != "__call__":
        return False
    body = _get_body(member)
    return (
        isinstance(body, FunctionType) and body.__qualname__ == f"{cls.__qualname__}.{name}" and "annotat" not in name
    )


def get_class_namespace(cls: type) -> dict[str, Any]:
    """Return `vars(cls)` without the entries that only some Python versions have."""
    return {name: member for name, member in vars(cls).items() if name not in _VERSION_DEPENDENT_MEMBERS}


def _get_body(member: Any) -> Any:
    """Return the function behind a property or a decorator."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return inspect.unwrap(member) if isinstance(member, FunctionType) else member

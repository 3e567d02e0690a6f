"""Storing the exception types of `retry_on` in a plan, and resolving them for a rerun or a recovery."""

from typing import cast

from evalkit.introspection.import_paths import get_import_path, import_object
from evalkit.store.directory import Store

_UNIMPORTABLE_PREFIX = "<unimportable>:"


class _MatchByName(type):
    """A metaclass for which `isinstance` compares qualified class names."""

    def __instancecheck__(cls, instance: object) -> bool:
        return any(_get_qualified_name(base) == cls.__name__ for base in type(instance).__mro__)


def get_retry_reference(error_type: type[BaseException]) -> str:
    """Return `module:name`, or a marked name for a type defined in a notebook, a script or a function."""
    if isinstance(error_type, _MatchByName):
        return _UNIMPORTABLE_PREFIX + error_type.__name__
    return get_import_path(error_type) or _UNIMPORTABLE_PREFIX + _get_qualified_name(error_type)


def resolve_retry_type(store: Store, reference: str) -> type[BaseException]:
    """Return the type that `get_retry_reference` described. An unimportable type is matched by its name."""
    if reference.startswith(_UNIMPORTABLE_PREFIX):
        return cast(type[BaseException], _MatchByName(reference.removeprefix(_UNIMPORTABLE_PREFIX), (Exception,), {}))
    return cast(type[BaseException], import_object(reference, store.path))


def _get_qualified_name(error_type: type) -> str:
    return f"{error_type.__module__}.{error_type.__qualname__}"

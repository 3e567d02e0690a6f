"""The boundary between the user's own code, which a hash covers, and libraries, which it only names."""

import functools
import inspect
import json
import os
import re
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any

_PACKAGE = __name__.partition(".")[0]
_INSTALLED_FILE = re.compile(r"(.*[/\\](?:site|dist)-packages)[/\\]([^/\\]+)")


class UserCode:
    """The code that belongs to the author of one callable: its package, and every module that is not a library's."""

    def __init__(self, function: Any, *, is_app: bool) -> None:
        self.callable = root = function
        while isinstance(root, functools.partial):
            root = root.func
        self.root = root
        self.root_body = get_body(root)
        self.root_namespace: dict[str, Any] = getattr(self.root_body, "__globals__", {})
        self._is_app = is_app
        file = self.root_namespace.get("__file__") or ""
        package = str(getattr(self.root_body, "__module__", "")).partition(".")[0]
        # An app such as `chain.invoke` is a library's method. Its configuration is in the object, not in the library.
        is_library_app = (
            is_app
            and is_library_file(file)
            and (package in sys.stdlib_module_names or not inspect.isfunction(inspect.unwrap(root)))
        )
        self._package = None if is_library_app else package
        self._directory = _get_import_root(self.root_namespace)

    def owns_namespace(self, namespace: Mapping[str, Any]) -> bool:
        return self.owns_file(str(namespace.get("__name__")), namespace.get("__file__") or "")

    def owns_file(self, module_name: str, file: str) -> bool:
        package = module_name.partition(".")[0]
        if package == _PACKAGE:
            return False
        return package in ("__main__", self._package) or (bool(file) and not is_library_file(file))

    def owns_module(self, value: Any) -> bool:
        if not issubclass(type(value), ModuleType):
            return False
        namespace = vars(value)
        # A namespace package has search paths and no file.
        file = namespace.get("__file__") or next((f"{path}/" for path in namespace.get("__path__", ())), "")
        return self.owns_file(str(namespace.get("__name__")), file)

    def owns_class(self, cls: type) -> bool:
        if cls.__module__ == "builtins":
            return False
        module = sys.modules.get(cls.__module__)
        return self.owns_namespace(vars(module) if module else {"__name__": cls.__module__})

    def owns_function(self, function: FunctionType) -> bool:
        if function is self.root and not self._is_app:
            return str(function.__globals__.get("__name__")).partition(".")[0] != _PACKAGE
        is_root_namespace = function.__globals__ is self.root_namespace and self._package not in (None, _PACKAGE)
        return is_root_namespace or self.owns_namespace(function.__globals__)

    def get_docstrings(self, value: Any) -> list[str]:
        """Return the docstrings of the user's function or class `value`, or of those in a list or dict."""
        items = list(value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value])
        owned = [
            item
            for item in items
            if (type(item) is FunctionType and self.owns_function(inspect.unwrap(item)))
            or (issubclass(type(item), type) and self.owns_class(item))
        ]
        return [inspect.cleandoc(item.__doc__) for item in owned if item.__doc__]

    def remove_directory(self, text: str) -> str:
        """Remove the directory that the code is installed in from the start of a path such as `__file__`."""
        if self._directory and text.startswith(self._directory) and text[len(self._directory) :][:1] in ("", os.sep):
            return text[len(self._directory) :].replace(os.sep, "/")
        return text

    def make_relative(self, path: PurePath) -> str:
        """Return `path` relative to the code's directory if it is in that directory or its parent."""
        if self._directory and path.is_relative_to(PurePath(self._directory).parent):
            return PurePath(os.path.relpath(path, self._directory)).as_posix()
        return path.as_posix()


def get_body(function: Any) -> Any:
    """Return the function that runs when `function` is called, below any decorators."""
    function = inspect.unwrap(function)
    return getattr(function, "__func__", function) if inspect.isroutine(function) else type(function).__call__


def is_evalkit_class(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] == _PACKAGE


def is_stdlib_class(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] in sys.stdlib_module_names


@functools.lru_cache(maxsize=4096)
def is_installed(file: str) -> bool:
    """Return whether `file` is in a site-packages directory or in the standard library."""
    return bool(_INSTALLED_FILE.match(file)) or Path(file).is_relative_to(sysconfig.get_path("stdlib"))


@functools.lru_cache(maxsize=4096)
def is_library_file(file: str) -> bool:
    """Return whether `file` is installed, other than from a local project, which could be an editable install too."""
    if match := _INSTALLED_FILE.match(file):
        return match[2] not in _list_local_packages(match[1])
    return is_installed(file)


@functools.cache
def _list_local_packages(site_directory: str) -> set[str]:
    """Return the top-level names of the distributions that were installed from a local directory (PEP 610)."""
    names: set[str] = set()
    for origin in Path(site_directory).glob("*.dist-info/direct_url.json"):
        record, installer = origin.with_name("RECORD"), origin.with_name("INSTALLER")
        # Conda packages keep the record of the directory that they were built from.
        is_conda = installer.exists() and installer.read_bytes().strip() == b"conda"
        if record.exists() and not is_conda and "dir_info" in json.loads(origin.read_bytes()):
            names |= {re.split(r"[/\\,]", line)[0] for line in record.read_text(encoding="utf-8").splitlines()}
    return names


def _get_import_root(namespace: Mapping[str, Any]) -> str | None:
    """Return the directory that holds the top-level package of a module."""
    if not (file := namespace.get("__file__")):
        return None
    parents = Path(os.path.abspath(file)).parents
    depth = len(package.split(".")) if (package := namespace.get("__package__")) else 0
    return str(parents[depth]) if depth < len(parents) - 1 else None

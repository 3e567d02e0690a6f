"""`ws.apps`."""

from typing import Any

import polars as pl

from evalkit.apps.resolution import register_app
from evalkit.services.argument_types import AppLike
from evalkit.services.keywords import validate_method_keywords
from evalkit.store.directory import Store
from evalkit.store.registry import Registry


@validate_method_keywords
class Apps:
    """Registered apps, which the CLI, suites and MCP clients refer to by name. Available as `ws.apps`.

    Args:
        store: The workspace's storage.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = Registry(store, "app")

    def add(
        self, name: str, app: AppLike, *, version: str | None = None, input_schema: dict[str, Any] | type | None = None
    ) -> str:
        """Register a version of an app. The registration refers to the app's code and does not copy it.

        Args:
            name: The app's name. Without `@version`, it refers to the version that was added last.
            app: An importable function, an `HttpApp`, a `PromptApp`, or `module:function`. The module is looked up on
                Python's path, in the current directory, and in the directory that contains the workspace.
            version: A name for this version. The default is its number.
            input_schema: A JSON Schema or a pydantic model that every input must match before a run starts. An MCP
                client can pass `inputOverrides` only to an app that has one.

        Returns:
            The reference `name@version`.

        Raises:
            InvalidArgumentError: Another process could not import `app`, or `input_schema` is invalid.

        Example:
            >>> ws.apps.add("triage", "triage:v2", version="v2")
        """
        saved_version = register_app(self._store, name, app, version, input_schema)
        return f"{name}@{saved_version.label or saved_version.number}"

    def list(self) -> pl.DataFrame:
        """List the registered apps.

        Returns:
            A row for each version of each app. `default` marks the version that the name alone refers to.
        """
        rows = []
        for entry in self._registry.list_entries():
            latest_by_label = {version.label or str(version.number): version for version in entry.versions}
            for label, version in latest_by_label.items():
                kind, target = version.body["kind"], version.body.get("ref") or version.body["name"]
                rows.append((entry.name, entry.number, label, kind, target, version.number == entry.active))
        schema = {"appId": pl.String, "number": pl.Int64, "version": pl.String, "kind": pl.String, "target": pl.String}
        return pl.DataFrame(rows, {**schema, "default": pl.Boolean}, orient="row")

    def delete(self, app: int | str) -> None:
        """Delete an app's registration, with all its versions. Its runs are kept.

        Args:
            app: The app's name or number.

        Raises:
            NotFoundError: There is no such app.
        """
        self._registry.delete(app)

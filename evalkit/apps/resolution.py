"""Resolving a user's reference or a stored specification to an `App`, and registering apps."""

import copy
from typing import Any

from pydantic import TypeAdapter

from evalkit.apps.base import App, FunctionApp
from evalkit.apps.inputs import build_schema_validator
from evalkit.definitions.runs import AppSpec
from evalkit.errors import InvalidArgumentError
from evalkit.http.placeholders import restore_credentials
from evalkit.introspection.import_paths import import_object
from evalkit.store.directory import Store
from evalkit.store.registry import Registry, Version


def resolve_app(store: Store, reference: Any) -> App:
    """Resolve an app, a function, a registered `name` or `name@version`, `module:function` or `prompt:slug`."""
    if isinstance(reference, App):
        return reference
    if not isinstance(reference, int | str):
        return FunctionApp(reference)
    registry = Registry(store, "app")
    if isinstance(reference, str) and ":" in reference and not registry.has_reference(reference):
        if "://" in reference:
            raise InvalidArgumentError(
                "A URL is not an app by itself. Use ek.HttpApp(url), or `evalkit apps add NAME URL`."
            )
        kind, _, slug = reference.partition(":")
        return _build_prompt_app(slug=slug) if kind == "prompt" else _import_app(store, reference)
    entry, version = registry.resolve_reference(reference)
    label = version.label or str(version.number)
    return rebuild_app(store, AppSpec.parse(version.body).replace(name=entry.name, label=label))


def rebuild_app(store: Store, spec: AppSpec) -> App:
    """Return the current app under its recorded name. Its `spec.version` shows whether the code has changed."""
    app: App
    if spec.ref is not None:
        app = _import_app(store, spec.ref)
    elif spec.kind == "http":
        from evalkit.apps.http_app import HttpApp

        app = HttpApp.from_spec(spec)
    elif spec.kind == "prompt":
        app = _build_prompt_app(**restore_credentials(spec.settings, f"the settings of the app {spec.name}"))
    else:
        raise InvalidArgumentError(
            f'The app "{spec.name}" cannot be imported by name, because it was defined in a notebook, a script or '
            "another function. Pass it as app=, or move it to a module."
        )
    return _copy_with_spec(
        app, name=spec.name, label=spec.label, input_schema=spec.input_schema or app.spec.input_schema
    )


def register_app(store: Store, name: str, reference: Any, label: str | None, input_schema: Any) -> Version:
    """Save the app that `reference` resolves to as a new version of `name`."""
    app = resolve_app(store, reference)
    if input_schema is not None:
        schema = input_schema if isinstance(input_schema, dict) else TypeAdapter(input_schema).json_schema()
        build_schema_validator(schema)
        app = _copy_with_spec(app, input_schema=schema)
    rebuild_app(store, app.spec)  # Other processes must be able to rebuild it.
    return Registry(store, "app").save(name, app.spec.replace(sources={}).dump(), label=label)


def _build_prompt_app(**settings: Any) -> App:
    from evalkit.apps.prompt_app import PromptApp

    return PromptApp(**settings)


def _import_app(store: Store, ref: str) -> App:
    imported = import_object(ref, store.path)
    return _copy_with_spec(imported, ref=ref) if isinstance(imported, App) else FunctionApp(imported, ref)


def _copy_with_spec(app: App, **changes: Any) -> App:
    app_copy = copy.copy(app)
    app_copy.spec = app.spec.replace(**changes)
    return app_copy

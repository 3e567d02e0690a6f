"""References to apps and scorers in saved definitions, which store JSON where Python callers pass objects."""

import secrets
from collections.abc import Iterable
from typing import Any

from evalkit.apps.base import App
from evalkit.apps.resolution import rebuild_app, resolve_app
from evalkit.definitions.runs import AppSpec, ScorerSpec
from evalkit.errors import InvalidArgumentError
from evalkit.scorers import resolution
from evalkit.scorers.base import Scorer
from evalkit.store.directory import Store
from evalkit.store.registry import Registry


class ReferenceResolver:
    """Converts apps and scorers to JSON references, and back.

    A name, a number or a dict is already a reference. An object is saved as its spec, from which any process can
    rebuild it if its code is importable. Code from a notebook is not, so the object is also cached in memory for the
    lifetime of the `Workspace`.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self._objects_by_key: dict[str, App | Scorer] = {}

    def make_scorer_reference(self, scorer: Any) -> Any:
        return scorer if isinstance(scorer, int | str | dict) else self._cache_object(resolution.build_scorer(scorer))

    def make_app_reference(self, app: Any) -> Any:
        return app if isinstance(app, int | str | dict) else self._cache_object(resolve_app(self.store, app))

    def get_cached_object(self, reference: Any) -> Any:
        """Return the object behind `reference` if this resolver created the reference, and otherwise `None`."""
        return self._objects_by_key.get(reference.get("key", "")) if isinstance(reference, dict) else None

    def load_scorer(self, reference: Any, overrides: Iterable[Scorer] = ()) -> Scorer:
        """Return the scorer for `reference`. A scorer in `overrides` with the same name takes precedence."""
        name = self.get_scorer_name(reference)
        if override := next((scorer for scorer in overrides if scorer.name == name), None):
            return override
        if not (isinstance(reference, dict) and "spec" in reference):
            return resolution.resolve_scorer(self.store, reference)
        if cached_scorer := self.get_cached_object(reference):
            return resolution.resolve_scorer(self.store, cached_scorer)
        return resolution.resolve_latest_scorer(self.store, ScorerSpec.parse(reference["spec"]))

    def load_app(self, reference: Any) -> App:
        if not isinstance(reference, dict):
            return resolve_app(self.store, reference)
        if "spec" not in reference:
            raise InvalidArgumentError(
                "An app is named as text, not as an object: a registered name@version, module:function or prompt:slug."
            )
        if isinstance(cached_app := self.get_cached_object(reference), App):
            return cached_app.refresh_version()
        return rebuild_app(self.store, AppSpec.parse(reference["spec"]))

    def get_scorer_name(self, reference: Any) -> str:
        """Return the scorer's name without connecting to a model. Raises if the scorer does not exist."""
        if isinstance(reference, dict):
            return str(reference["spec"]["name"]) if "spec" in reference else resolution.build_scorer(reference).name
        if resolution.classify_scorer_name(self.store, reference) == "saved":  # Its code may be changed or missing.
            return Registry(self.store, "scorer").resolve_reference(reference)[0].name
        return resolution.resolve_scorer_name(self.store, reference).name

    def index_scorers_by_name(self, references: Iterable[Any]) -> dict[str, Any]:
        """Map each scorer's name to its reference. Raises if two scorers have the same name."""
        named_references = [(self.get_scorer_name(reference), reference) for reference in references]
        resolution.validate_unique_names(ScorerSpec(name=name, kind="") for name, _ in named_references)
        return dict(named_references)

    def _cache_object(self, target: App | Scorer) -> dict[str, Any]:
        """Cache `target`, and return its reference."""
        # The key is random, because two closures of one function may have the same version.
        self._objects_by_key[key := secrets.token_hex(8)] = target
        spec = target.spec.replace(sources={}) if isinstance(target, App) else target.spec
        return {"spec": spec.dump(), "key": key}

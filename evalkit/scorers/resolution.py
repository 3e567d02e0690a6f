"""Resolution of a scorer reference or a recorded spec to a `Scorer`.

Resolving never calls a model and stores nothing, so validation and dry runs may use it freely. `prepare_scorer` is the
only step that may do either. It runs once, after validation and before the run is stored.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from pydantic.alias_generators import to_snake

from evalkit import scorers as builtins
from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import InvalidArgumentError, NotFoundError, VersionMismatchError, format_suggestion
from evalkit.http.placeholders import restore_credentials
from evalkit.introspection.import_paths import import_object
from evalkit.scorers.base import Scorer, get_factory_arguments
from evalkit.scorers.function import scorer as wrap_function
from evalkit.store.directory import Store
from evalkit.store.registry import Registry

ScorerReference: TypeAlias = Scorer | Callable[..., Any] | dict[str, Any] | str | int
"""A scorer, a function, a built-in's settings with its `type`, a name, or a saved scorer's number."""


def resolve_scorer(store: Store, reference: ScorerReference) -> Scorer:
    """Return the scorer for `reference`, with its version pinned and its model configuration validated.

    If the scorer `needs_preparation`, its version is provisional until `prepare_scorer` has run.
    """
    scorer = resolve_scorer_name(store, reference) if isinstance(reference, int | str) else build_scorer(reference)
    scorer.check_connection()
    return _copy_identity(scorer.pin_version(store), scorer.spec)


def resolve_scorers(store: Store, references: Iterable[ScorerReference]) -> list[Scorer]:
    """Resolve the scorers of one run, which must have distinct names."""
    scorers = [resolve_scorer(store, reference) for reference in references]
    validate_unique_names(scorer.spec for scorer in scorers)
    return scorers


def prepare_scorer(store: Store, scorer: Scorer) -> Scorer:
    """Return a resolved scorer with its final version. This calls a model only if the scorer `needs_preparation`."""
    return _copy_identity(scorer.prepare(store), scorer.spec) if scorer.needs_preparation else scorer


def validate_unique_names(specs: Iterable[ScorerSpec]) -> None:
    for name, count in Counter(spec.name for spec in specs).items():
        if count > 1:
            raise InvalidArgumentError(
                f'Two scorers are named "{name}". Rename one with name= or @ek.scorer(name=...).'
            )


def classify_scorer_name(store: Store, name: int | str) -> Literal["saved", "builtin", "import"]:
    """Return what a scorer's name refers to. This is the only lookup order: saved, built-in, then `module:function`.

    Raises:
        NotFoundError: `name` is none of these.
    """
    registry = Registry(store, "scorer")
    if registry.has_reference(name):
        return "saved"
    if name in builtins.__all__:
        return "builtin"
    if isinstance(name, str) and ":" in name:
        return "import"
    hint = format_suggestion(name, [*builtins.__all__, *(entry.name for entry in registry.list_entries())])
    raise NotFoundError(f'There is no scorer "{name}".{hint} Name a saved scorer, a built-in one, or module:function.')


def resolve_scorer_name(store: Store, name: int | str) -> Scorer:
    """Return the scorer that `name` refers to. Unlike `resolve_scorer`, this needs no model configuration."""
    match classify_scorer_name(store, name):
        case "saved":
            return resolve_saved_scorer(store, name)
        case "builtin":
            return _build_builtin(name, {})
        case "import":
            return _copy_with_spec(build_scorer(import_object(str(name), store.path)), ref=name)


def build_scorer(reference: Any) -> Scorer:
    """Return the scorer for any reference but a name, without pinning its version."""
    if isinstance(reference, Scorer):
        return reference
    if isinstance(reference, dict):
        settings = {to_snake(str(key)): value for key, value in reference.items()}
        return _build_builtin(settings.pop("type", None), settings)
    if any(reference is getattr(builtins, name) for name in builtins.__all__):
        return _build_builtin(reference.__name__, {})
    return wrap_function(reference)


def resolve_latest_scorer(store: Store, spec: ScorerSpec) -> Scorer:
    """Return the current version of a recorded scorer."""
    if spec.saved_as and Registry(store, "scorer").find(spec.saved_as):
        return resolve_scorer(store, spec.saved_as)
    return rebuild_scorer(store, spec)


def resolve_recorded_scorer(store: Store, spec: ScorerSpec, candidates: Iterable[Scorer] = ()) -> Scorer:
    """Return exactly the version that `spec` records, from `candidates` or by rebuilding it."""
    return require_version(spec, find_or_rebuild_scorer(store, spec, candidates))


def find_or_rebuild_scorer(store: Store, spec: ScorerSpec, candidates: Iterable[Scorer]) -> Scorer:
    """Return the scorer in `candidates` that has the name of `spec`, or else rebuild it."""
    return next((scorer for scorer in candidates if scorer.name == spec.name), None) or rebuild_scorer(store, spec)


def require_version(spec: ScorerSpec, current: Scorer) -> Scorer:
    """Return `current` if it has the version of `spec`, and raise `VersionMismatchError` otherwise."""
    if current.spec.version != spec.version:
        raise VersionMismatchError(
            f'The scorer "{spec.name}" is not the one that was recorded: {spec.describe_changes(current.spec)} '
            "changed. Restore it, or use rescore to score the outputs with the new version."
        )
    return current


def resolve_saved_scorer(store: Store, reference: int | str) -> Scorer:
    """Return the saved scorer `name` or `name@version`. This needs no model configuration."""
    entry, version = Registry(store, "scorer").resolve_reference(reference)
    spec = ScorerSpec.parse(version.body)
    if spec.kind != "function":
        return _copy_with_spec(_build_builtin(spec.kind, get_factory_arguments(spec)), saved_as=entry.name)
    current = rebuild_scorer(store, spec)
    if not spec.matches(current.spec):
        raise VersionMismatchError(
            f'The saved scorer "{entry.name}@{version.number}" differs from the current code of {spec.ref}: '
            f"{spec.describe_changes(current.spec)} changed. Restore it, or save it again as a new version."
        )
    return _copy_with_spec(current, saved_as=entry.name)


def rebuild_scorer(store: Store, spec: ScorerSpec) -> Scorer:
    """Resolve a recorded scorer from its settings, or from the current code at its import path."""
    if spec.kind == "imported":
        raise InvalidArgumentError(
            f'The scores "{spec.name}" were imported, so there is no scorer to run. Pass scorers=.'
        )
    if spec.kind != "function":
        scorer = _build_builtin(spec.kind, get_factory_arguments(spec))
    elif spec.ref is None:
        raise InvalidArgumentError(
            f'The scorer "{spec.name}" can\'t be imported by name, as it was defined in a notebook, a script or '
            "another function. Pass it in scorers=, or move it to a module. In a rerun or rescore, scorers= replaces "
            "the whole list."
        )
    elif not isinstance(scorer := import_object(spec.ref, store.path), Scorer):
        scorer = wrap_function(
            scorer, range=spec.range, higher_is_better=spec.higher_is_better, **get_factory_arguments(spec)
        )
    return _copy_identity(resolve_scorer(store, scorer), spec)


def _build_builtin(kind: Any, settings: dict[str, Any]) -> Scorer:
    if kind not in builtins.__all__:
        hint = format_suggestion(kind, builtins.__all__) or f" The types are {', '.join(builtins.__all__)}."
        raise InvalidArgumentError(f'There is no built-in scorer of type "{kind}".{hint}')
    scorer: Scorer = getattr(builtins, kind)(**restore_credentials(settings, f"the settings of the scorer {kind}"))
    return scorer


def _copy_identity(scorer: Scorer, spec: ScorerSpec) -> Scorer:
    """Pinning and preparing may construct a new scorer, which must keep the names that it was resolved by."""
    return _copy_with_spec(scorer, name=spec.name, ref=spec.ref, saved_as=spec.saved_as)


def _copy_with_spec(original: Scorer, **changes: Any) -> Scorer:
    scorer = copy.copy(original)
    scorer.spec = original.spec.replace(**changes)
    return scorer

"""`ws.scorers`."""

import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import InvalidArgumentError
from evalkit.scorers import resolution
from evalkit.scorers.base import Scorer
from evalkit.services.argument_types import ScorerLike
from evalkit.services.keywords import validate_method_keywords
from evalkit.store.directory import Store
from evalkit.store.registry import Registry
from evalkit.values import to_json


@validate_method_keywords
class Scorers:
    """Saved scorers. Each has a name, numbered versions, and one active version. Available as `ws.scorers`.

    Args:
        store: The workspace's storage.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = Registry(store, "scorer")

    def add(self, name: str, scorer: ScorerLike, *, activate: bool = True) -> str:
        """Save a version of a scorer, so that runs, the CLI and other processes can refer to it by name.

        A function is saved as its `module:name` and its version, not as code. If its code changes, runs reject it
        until it is saved again. Saving a judge needs no connection to its model.

        Args:
            name: The scorer's name. It takes precedence over a built-in scorer with the same name.
            scorer: A built-in scorer, its name, or a dict of its `type` and settings. Or an importable function, or
                `module:function`.
            activate: Whether to make this the version that `name` refers to.

        Returns:
            The reference `name@version`. The same scorer gives the same version.

        Raises:
            InvalidArgumentError: Another process could not import the same scorer.

        Example:
            >>> ws.scorers.add("tone", ek.scorers.llm_judge("The reply is courteous."))
        """
        self._registry.validate_name(name)
        spec = self._build_importable_spec(scorer).replace(name=name, saved_as=None)
        return f"{name}@{self._registry.save(name, spec.dump(), activate=activate).number}"

    def get(self, name: int | str) -> Scorer:
        """Load a saved scorer.

        Args:
            name: A name or a number, which means the active version, or `name@version`.

        Returns:
            The scorer.

        Raises:
            NotFoundError: There is no such scorer or version.
            VersionMismatchError: The function's code has changed since it was saved.
        """
        return resolution.resolve_saved_scorer(self._store, name)

    def list(self) -> pl.DataFrame:
        """List the saved scorers.

        Returns:
            A row for each version of each scorer, with its type and its settings as JSON.
        """
        rows = []
        for entry in self._registry.list_entries():
            for version in entry.versions:
                spec, is_active = ScorerSpec.parse(version.body), version.number == entry.active
                rows.append((entry.name, entry.number, version.number, is_active, spec.kind, _format_settings(spec)))
        schema = {"scorer": pl.String, "number": pl.Int64, "version": pl.Int64, "active": pl.Boolean}
        return pl.DataFrame(rows, {**schema, "type": pl.String, "settings": pl.String}, orient="row")

    def activate(self, name: int | str, version: int | str) -> None:
        """Select the version that a scorer's name refers to.

        Args:
            name: The scorer's name or number.
            version: The version number.

        Raises:
            NotFoundError: There is no such scorer or version.
        """
        self._registry.activate(name, version)

    def delete(self, name: int | str) -> None:
        """Delete a saved scorer, with all its versions. Runs keep their own snapshots of it.

        Args:
            name: The scorer's name or number.

        Raises:
            NotFoundError: There is no such scorer.
        """
        self._registry.delete(name)

    def _build_importable_spec(self, reference: ScorerLike) -> ScorerSpec:
        """Return a spec from which another process can rebuild the same scorer."""
        if isinstance(reference, int | str):
            scorer = resolution.resolve_scorer_name(self._store, reference)
        else:
            scorer = resolution.build_scorer(reference)
        if scorer.spec.kind == "function":  # Resolving a judge would require its connection settings.
            scorer = resolution.resolve_scorer(self._store, scorer)
        if (spec := scorer.spec).kind != "function":
            return spec
        if spec.ref is None:
            raise InvalidArgumentError(
                f'The function "{spec.name}" can\'t be saved, because another process could not import it. To save it, '
                "move it to a module. To use it without saving it, pass it in scorers=."
            )
        if resolution.rebuild_scorer(self._store, spec).spec.version != spec.version:
            raise InvalidArgumentError(
                f"The scorer can't be saved, because importing {spec.ref} gives a different version. Declare its "
                "version= or depends= in the module, with @ek.scorer."
            )
        return spec


def _format_settings(spec: ScorerSpec) -> str:
    options = {"field": spec.field, "expected": spec.expected, "threshold": spec.threshold}
    settings = {"function": spec.ref, **spec.settings, **options}
    return to_json({key: value for key, value in settings.items() if value is not None}).decode()

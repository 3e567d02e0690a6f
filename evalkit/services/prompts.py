"""`ws.prompts`."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from evalkit.analysis.results.prompt_diff import PromptDiff
from evalkit.prompts import registry
from evalkit.prompts.prompt import Prompt
from evalkit.prompts.resolution import resolve_call_prompt
from evalkit.services.keywords import validate_method_keywords
from evalkit.store.directory import Store
from evalkit.tracing.context import CURRENT_CALL


@validate_method_keywords
class Prompts:
    """Managed prompts. Each has a slug, immutable versions, and one published version. Available as `ws.prompts`.

    Args:
        store: The workspace's storage.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = registry.open_prompt_registry(store)

    def add(
        self,
        slug: str,
        messages: str | Sequence[Mapping[str, str]],
        *,
        model: str | None = None,
        settings: Mapping[str, Any] | None = None,
        publish: bool | None = None,
        note: str | None = None,
        lineage: Mapping[str, Any] | None = None,
    ) -> Prompt:
        """Save a version of a prompt. It inherits nothing from earlier versions.

        Args:
            slug: The prompt's name.
            messages: A list of dicts with `role` and `content`, or the text of one user message. Each content is a
                Jinja template.
            model: The model to call, such as `openai/gpt-6-luna`.
            settings: Fields of the model request, such as `{"temperature": 0}`.
            publish: Whether to publish this version. `None` publishes only the first version of a new slug.
            note: A description of the change.
            lineage: Any JSON data about the version's origin. The optimizer sets it on the versions that it saves.

        Returns:
            The saved version. The same content gives the same version.

        Raises:
            InvalidArgumentError: A message is malformed, or a template has a syntax error.

        Example:
            >>> ws.prompts.add("triage", "Which team handles this? {{ input }}", model="openai/gpt-6-luna")
        """
        draft = Prompt.create_draft(slug, messages, model=model, settings=settings, note=note, lineage=lineage)
        return registry.save_prompt(self._store, draft, publish=publish)

    def get(self, slug: int | str, version: int | None = None) -> Prompt:
        """Look up a version of a prompt.

        Args:
            slug: The prompt's slug or number.
            version: The version number. The default is the published version, or, inside an app call, the version
                that its run uses.

        Returns:
            The version.

        Raises:
            NotFoundError: There is no such prompt or version.
        """
        call = CURRENT_CALL.get()
        if call and version is None and call.run.workspace == str(self._store.path) and slug in call.run.prompt_config:
            return resolve_call_prompt(call, str(slug))
        return registry.load_prompt(self._store, slug, version)

    def publish(self, slug: int | str, version: int) -> Prompt:
        """Make a version the default for apps and for new runs. To roll back, publish an older version.

        Args:
            slug: The prompt's slug or number.
            version: The version number.

        Returns:
            The published version.

        Raises:
            NotFoundError: There is no such prompt or version.

        Example:
            >>> ws.prompts.publish("triage", 2)
        """
        return self.get(slug, self._registry.activate(slug, version).number)

    def diff(self, slug: int | str, before: int | None = None, after: int | None = None) -> PromptDiff:
        """Compare two versions of a prompt.

        Args:
            slug: The prompt's slug or number.
            before: The first version. The default is the published one.
            after: The second version. The default is the newest.

        Returns:
            The changes in text, model and settings.

        Raises:
            NotFoundError: There is no such prompt or version.
        """
        newest_version = self._registry.get(slug).versions[-1].number
        return PromptDiff(self.get(slug, before), self.get(slug, newest_version if after is None else after))

    def versions(self, slug: int | str) -> pl.DataFrame:
        """List the versions of a prompt.

        Args:
            slug: The prompt's slug or number.

        Returns:
            A row for each version, oldest first.

        Raises:
            NotFoundError: There is no such prompt.
        """
        entry, rows = self._registry.get(slug), []
        for version in entry.versions:
            prompt, is_published = registry.build_prompt(entry, version.number), version.number == entry.active
            rows.append((version.number, is_published, prompt.model, prompt.variables, prompt.note, version.created_at))
        schema: dict[str, Any] = {"version": pl.Int64, "published": pl.Boolean, "model": pl.String}
        schema |= {"variables": pl.List(pl.String), "note": pl.String, "createdAt": pl.Datetime("us", "UTC")}
        return pl.DataFrame(rows, schema, orient="row")

    def list(self) -> pl.DataFrame:
        """List the prompts.

        Returns:
            A row for each prompt, with its published version and its newest version.
        """
        entries = self._registry.list_entries()
        rows = [(entry.name, entry.number, entry.active, entry.versions[-1].number) for entry in entries]
        schema = {"slug": pl.String, "number": pl.Int64, "published": pl.Int64, "newest": pl.Int64}
        return pl.DataFrame(rows, schema, orient="row")

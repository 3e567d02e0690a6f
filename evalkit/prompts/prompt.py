"""One version of a managed prompt."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator

from evalkit.definitions.base import Definition
from evalkit.errors import CallError
from evalkit.tracing.context import CURRENT_CALL, RunScope
from evalkit.values import canonical_json

_RESERVED_SETTINGS = {
    "model": "Pass it as model=",
    "messages": "Pass them as the prompt's messages",
    "system": 'Pass it as a message with the role "system"',
    "stream": "Responses are not streamed",
    "api_key": "Keys come from the environment, and are never stored",
    "base_url": "Base URLs come from the environment",
}


class Message(Definition):
    """A message template of a prompt."""

    role: Literal["system", "developer", "user", "assistant"]
    """The message's role in the conversation."""
    content: str
    """The Jinja template of the message's text."""

    def __hash_inputs__(self) -> tuple[Any, dict[str, Any]]:
        return "Message", {"role": self.role, "content": self.content}


class Prompt(Definition):
    """An immutable version of a managed prompt.

    Example:
        >>> prompt = ek.prompts.get("triage")
        >>> client.chat.completions.create(model=prompt.model, messages=prompt.render(text=text), **prompt.settings)
    """

    slug: str
    """The prompt's name in the workspace."""
    version: int | None = None
    """The version number, or None for messages that were never saved."""
    messages: tuple[Message, ...] = Field(min_length=1)
    """The message templates, each with a `role` and a `content`."""
    variables: tuple[str, ...] = ()
    """The names of the variables that the templates use, sorted."""
    model: str | None = Field(None, min_length=1)
    """The model's name exactly as it was saved, including any `provider/` prefix, or None."""
    settings: dict[str, JsonValue] = {}
    """Fields of the model's request, such as `temperature`."""
    note: str | None = None
    """A description of the version, or None."""
    lineage: dict[str, JsonValue] = {}
    """JSON data about the version's origin, such as the optimizer search that produced it."""
    overridden: bool = False
    """Whether a run selected this in place of the published version."""

    _fetched_snapshot: Mapping[str, Any] | None = None

    def __hash_inputs__(self) -> tuple[Any, dict[str, Any]]:
        return "Prompt", {
            "slug": self.slug,
            "version": self.version,
            "messages": self.messages,
            "variables": self.variables,
            "model": self.model,
            "settings": self.settings,
            "note": self.note,
            "lineage": self.lineage,
            "overridden": self.overridden,
        }

    @field_validator("settings")
    @classmethod
    def _reject_reserved_settings(cls, settings: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in settings.keys() & _RESERVED_SETTINGS:
            raise ValueError(f"{name} is not a setting. {_RESERVED_SETTINGS[name]}")
        return settings

    @classmethod
    def create_draft(
        cls,
        slug: str,
        messages: str | Sequence[Message | Mapping[str, Any]],
        *,
        model: str | None = None,
        settings: Mapping[str, Any] | None = None,
        note: str | None = None,
        lineage: Mapping[str, Any] | None = None,
    ) -> Self:
        """Create a validated prompt without saving it. `ws.prompts.add` creates and saves one.

        Args:
            slug: The prompt's name.
            messages: The message templates. A string is one user message.
            model: The model's name. None leaves it unset.
            settings: Fields of the model's request. None means no fields.
            note: A description of the version. None leaves it unset.
            lineage: JSON data about the version's origin. None means no data.

        Returns:
            A prompt whose `version` is None.

        Raises:
            InvalidArgumentError: A field or a template is invalid.
        """
        from evalkit.prompts.templates import find_template_variables

        message_list = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        options = {"model": model, "settings": settings, "note": note, "lineage": lineage}
        fields = {name: value for name, value in options.items() if value is not None}
        prompt = cls.parse({"slug": slug, "messages": message_list, **fields}, f'The prompt "{slug}"')
        return prompt.replace(variables=tuple(find_template_variables(prompt.messages)))

    @classmethod
    def from_fetched_snapshot(cls, slug: str, snapshot: Mapping[str, Any]) -> Self:
        """Like `from_snapshot`, but the prompt does not render in a run that has a different snapshot of it.

        Args:
            slug: The prompt's name.
            snapshot: An entry of a run's `promptConfig`.
        """
        prompt = cls.from_snapshot(slug, snapshot)
        prompt._fetched_snapshot = snapshot
        return prompt

    @classmethod
    def from_snapshot(cls, slug: str, snapshot: Mapping[str, Any]) -> Self:
        """Create a prompt from a copy of a snapshot, so that changes by one call do not affect the next.

        Args:
            slug: The prompt's name.
            snapshot: An entry of a run's `promptConfig`.
        """
        return cls.parse({**snapshot, "slug": slug, "settings": copy.deepcopy(snapshot.get("settings", {}))})

    def to_snapshot(self) -> dict[str, Any]:
        """Return the prompt as an entry of a run's `promptConfig`."""
        fields = {"version", "model", "messages", "variables", "settings"}
        return self.model_dump(mode="json", include=fields | {"overridden"} if self.overridden else fields)

    @property
    def label(self) -> str:
        """The slug and the version, for use in messages."""
        return f'"{self.slug}" ' + ("(unsaved)" if self.version is None else f"version {self.version}")

    def render(self, variables: Mapping[str, Any] | None = None, /, **keyword_variables: Any) -> list[dict[str, str]]:
        """Substitute the variables into the message templates.

        A string is inserted verbatim, None as an empty string, and any other value as JSON. A value is never
        interpreted as a template.

        Args:
            variables: The values by variable name. None supplies no values.
            **keyword_variables: Further values, which take precedence over `variables`.

        Returns:
            A dict with `role` and `content` for each message, as the providers' SDKs accept them.

        Raises:
            CallError: A variable or field is missing, or the prompt was fetched before the current run, which uses a
                different version or model of it.

        Example:
            >>> messages = ek.prompts.get("triage").render(text="Where is my refund?")
        """
        from evalkit.prompts.templates import render_template

        self._reject_stale_snapshot()
        values = {**(variables or {}), **keyword_variables}
        try:
            return [
                {"role": message.role, "content": render_template(message.content, values)} for message in self.messages
            ]
        except ValueError as error:
            raise CallError(f"The prompt {self.label} cannot be rendered: {error}.", "prompt") from None

    def to_dict(self) -> dict[str, Any]:
        """Return every field as JSON data."""
        return self.model_dump(mode="json")

    def __str__(self) -> str:
        lines = [f"model: {self.model}"] if self.model else []
        lines += [f"{name}: {canonical_json(value).decode()}" for name, value in sorted(self.settings.items())]
        for message in self.messages:
            lines += [f"[{message.role}]", *(f"  {line}" for line in message.content.split("\n"))]
        return "\n".join(lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prompt) and self.__dict__ == other.__dict__

    def _reject_stale_snapshot(self) -> None:
        """A prompt that was fetched at import time or in an earlier run would silently ignore this run's version."""
        if (
            self._fetched_snapshot is not None
            and (call := CURRENT_CALL.get())
            and has_different_snapshot(call.run, self.slug, self._fetched_snapshot)
        ):
            raise CallError(
                f"The prompt {self.label} was fetched before the run, which uses another version or model of it. "
                "Call ek.prompts.get inside the app, on every call.",
                "prompt",
            )


def has_different_snapshot(run: RunScope, slug: str, snapshot: Mapping[str, Any]) -> bool:
    """Return whether `run` has different messages, model or settings for `slug`."""
    try:
        run_snapshot = run.prompt_config[slug]
    except KeyError:
        return False
    return any(run_snapshot[key] != snapshot[key] for key in ("messages", "model", "settings"))

"""Stored versions of prompts."""

import re

from evalkit.errors import InvalidArgumentError
from evalkit.http.redaction import redact_bytes, register_environment_secrets
from evalkit.prompts.prompt import Prompt
from evalkit.store.directory import Store
from evalkit.store.registry import Entry, Registry
from evalkit.values import to_json


def open_prompt_registry(store: Store) -> Registry:
    return Registry(store, "prompt")


def build_prompt(entry: Entry, version: int | str | None = None) -> Prompt:
    """Return a version of `entry` as a prompt. None selects the published version."""
    stored_version = entry.get_version(version)
    return Prompt.parse(stored_version.body | {"slug": entry.name, "version": stored_version.number})


def load_prompt(store: Store, slug: int | str, version: int | str | None = None) -> Prompt:
    """Load a prompt by its slug, `slug@version` or number. Without a version, load the published one."""
    if version is None and isinstance(slug, str) and "@" in slug:
        slug, _, version = slug.partition("@")
    return build_prompt(open_prompt_registry(store).get(slug), version)


def load_published_prompts(store: Store) -> dict[str, Prompt]:
    return {
        entry.name: build_prompt(entry)
        for entry in open_prompt_registry(store).list_entries()
        if entry.active is not None
    }


def save_prompt(store: Store, draft: Prompt, *, publish: bool | None) -> Prompt:
    """Save `draft` as a version. With `publish=None`, only the first version of a new slug is published."""
    if not re.fullmatch(r"[\w][\w./-]{0,99}", draft.slug) or draft.slug.isdecimal():
        raise InvalidArgumentError(
            f'"{draft.slug}" is not a slug. Use up to 100 letters, digits, dots, slashes, hyphens and underscores, '
            "and not digits alone."
        )
    body = {key: value for key, value in draft.dump().items() if key not in ("slug", "version", "overridden")}
    register_environment_secrets()
    if redact_bytes(to_json(body)) != to_json(body):
        raise InvalidArgumentError(
            f'The prompt "{draft.slug}" holds a secret from the environment. Secrets are never stored.'
        )
    with store.lock():
        activate = open_prompt_registry(store).find(draft.slug) is None if publish is None else publish
        return draft.replace(version=open_prompt_registry(store).save(draft.slug, body, activate=activate).number)

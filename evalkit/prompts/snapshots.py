"""Snapshots of the prompt versions that a run uses, taken before it starts."""

from typing import Any

from evalkit.definitions.requests import PromptOverride
from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import AppSpec, RunRecord
from evalkit.errors import InvalidArgumentError
from evalkit.prompts import header, registry
from evalkit.prompts.prompt import Prompt
from evalkit.store.directory import Store


def snapshot_prompts(
    store: Store,
    overrides: dict[str, PromptOverride] | None,
    parent: RunRecord | None,
    *,
    use_recorded: bool,
    app: AppSpec | None = None,
) -> dict[str, Any]:
    """Return the run's metadata keys `promptConfig` and `promptOverrides`.

    A rerun starts from the published prompts or, with `use_recorded`, from its parent's prompts and overrides.
    """
    recorded = parent if use_recorded else None
    if recorded:
        config = recorded.typed_metadata.prompt_config
        prompts = {slug: Prompt.from_snapshot(slug, snapshot) for slug, snapshot in config.items()}
        if recorded.typed_metadata.unused_prompts_omitted:  # An export records only the prompts that its run used.
            prompts = registry.load_published_prompts(store) | prompts
    else:
        prompts = registry.load_published_prompts(store)
    inherited = recorded.typed_metadata.prompt_overrides if recorded else {}
    requested = {slug: override.dump() for slug, override in (overrides or {}).items()}
    app_overrides = _get_app_overrides(app)
    # The parent's overrides applied to the parent's app. A different app is more recent, so it takes precedence.
    is_same_app = recorded and recorded.plan.app and app and recorded.plan.app.version == app.version
    layers = (app_overrides, inherited, requested) if is_same_app else (inherited, app_overrides, requested)
    for slug, override in _merge_overrides(*layers).items():
        prompts[slug] = _apply_override(store, slug, prompts.get(slug), override, requested.get(slug, {}))
    config = {slug: prompt.to_snapshot() for slug, prompt in prompts.items()}
    if config and app and app.kind == "http":
        header.prepare_scope_header(store, config)
    return RunMetadata(prompt_config=config, prompt_overrides=_merge_overrides(inherited, requested)).dump()


def _get_app_overrides(app: AppSpec | None) -> dict[str, dict[str, Any]]:
    """Return the version, model, settings and messages that a prompt app sets for its own prompt."""
    if app is None or app.kind != "prompt":
        return {}
    return {app.settings["slug"]: {key: value for key, value in app.settings.items() if key != "slug"}}


def _merge_overrides(*layers: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    merged: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for slug, override in layer.items():
            merged[slug] = merged.get(slug, {}) | override
    return merged


def _apply_override(
    store: Store, slug: str, default: Prompt | None, override: dict[str, Any], requested: dict[str, Any]
) -> Prompt:
    if "messages" in override and "version" in requested:
        raise InvalidArgumentError(
            f'The app has its own messages for "{slug}", so an override can\'t choose a version.'
        )
    if not override.get("model", "none").strip():
        raise InvalidArgumentError(f'The model for the prompt "{slug}" is empty. Pass a model name, or omit `model`.')
    prompt = default
    if "version" in override or (default is None and "messages" not in override):
        prompt = registry.load_prompt(store, slug, override.get("version"))
        if prompt.slug != slug:
            raise InvalidArgumentError(f'Refer to the prompt "{slug}" by its slug, "{prompt.slug}".')
    if "messages" in override:
        prompt = Prompt.create_draft(
            slug,
            override["messages"],
            model=prompt.model if prompt else None,
            settings=prompt.settings if prompt else None,
        )
    assert prompt is not None
    prompt = prompt.replace(
        model=override.get("model", prompt.model), settings=prompt.settings | override.get("settings", {})
    )
    return prompt if default and prompt.to_snapshot() == default.to_snapshot() else prompt.replace(overridden=True)

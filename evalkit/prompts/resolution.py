"""Resolution of a slug to the prompt version that an app must use."""

import os
import threading
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from evalkit.errors import CallError, InvalidArgumentError, format_suggestion
from evalkit.prompts import registry
from evalkit.prompts.prompt import Prompt, has_different_snapshot
from evalkit.store.active_runs import read_ancestor_prompt_configs
from evalkit.store.directory import Store
from evalkit.tracing import trace
from evalkit.tracing.context import CURRENT_CALL, LIVE_RUNS, Call
from evalkit.tracing.spans import add_span

# The workspace of the middleware that is handling the current request.
MIDDLEWARE_STORE: ContextVar[Store | None] = ContextVar("evalkit_served_from", default=None)
# The requests from runs that this server is handling, each with the slugs fetched outside its context.
ACTIVE_REQUESTS: dict[int, tuple[Call, set[str]]] = {}


def get(slug: str, *, workspace: str | os.PathLike[str] | None = None) -> Prompt:
    """Return the current run's version of a prompt or, outside a run, the published version.

    Call it inside the app on every call. In a thread that the app starts, wrap the thread's function in `ek.carry`.

    Args:
        slug: The prompt's name, without a version.
        workspace: The workspace to read outside a run. None uses the middleware's workspace, or else
            `$EVALKIT_HOME`, or else `./.evalkit`.

    Returns:
        The prompt, with the run's `prompt_overrides` applied.

    Raises:
        InvalidArgumentError: `slug` is not a string, or includes a version.
        NotFoundError: Outside a run, the prompt does not exist or has no published version.
        CallError: The prompt was not published when the run started. Or the version depends on the run, and this
            thread or process has no run context.

    Example:
        >>> messages = ek.prompts.get("triage").render(text=text)
    """
    if not isinstance(slug, str) or "@" in slug:
        raise InvalidArgumentError(
            f"`slug` must be a name without a version, not {slug!r}. For a version, use ws.prompts.get(slug, version)."
        )
    if call := CURRENT_CALL.get():
        return resolve_call_prompt(call, slug)
    middleware_store = MIDDLEWARE_STORE.get()
    # Apps never run on the main thread. Any other thread may be one that an app started, which has no context.
    is_unscoped_thread = middleware_store is None and threading.current_thread() is not threading.main_thread()
    store = middleware_store if middleware_store and not workspace else Store(workspace)
    configs = [run.prompt_config for run in list(LIVE_RUNS.values())] if is_unscoped_thread else []
    if middleware_store is None:
        configs += read_ancestor_prompt_configs(store)
    if shared_prompt := _find_unambiguous_prompt(slug, configs):
        return shared_prompt
    prompt = registry.load_prompt(store, slug)
    if is_unscoped_thread:
        _record_unscoped_fetch(prompt)
    prompt._fetched_snapshot = prompt.to_snapshot()
    return prompt


def resolve_call_prompt(call: Call, slug: str) -> Prompt:
    try:
        snapshot = call.run.prompt_config[slug]
    except KeyError:
        hint = format_suggestion(slug, call.run.prompt_config)
        raise CallError(
            f'The prompt "{slug}" was not published when this run began.{hint} '
            "Publish it in the run's workspace, or choose a version with prompt_overrides.",
            "prompt",
        ) from None
    attributes = {trace.PROMPT: slug, trace.PROMPT_VERSION: snapshot["version"], trace.PROMPT_MODEL: snapshot["model"]}
    add_span(call, f"Prompt: {slug}", attributes)
    return Prompt.from_fetched_snapshot(slug, snapshot)


def _find_unambiguous_prompt(slug: str, configs: list[dict[str, Any]]) -> Prompt | None:
    """Return the prompt if all live runs in `configs` use the same version and none overrides it."""
    snapshots = [config.get(slug) for config in configs]
    if (first_snapshot := next(filter(None, snapshots), None)) is None:
        return None
    if first_snapshot.get("overridden") or any(snapshot and snapshot != first_snapshot for snapshot in snapshots):
        raise CallError(
            f'The prompt "{slug}" depends on the run, and this thread or process has no run context. '
            "Wrap a thread's function in ek.carry, or fetch the prompt in the app and pass it on. "
            "A server needs ek.prompts.ASGIMiddleware or WSGIMiddleware.",
            "prompt",
        )
    return Prompt.from_fetched_snapshot(slug, first_snapshot)


def _record_unscoped_fetch(prompt: Prompt) -> None:
    """Fail the calls that needed another version. Do not raise: this thread may be serving a production request."""
    for call, unscoped_slugs in list(ACTIVE_REQUESTS.values()):
        with suppress(CallError):  # The server lacks the run's version, so `prompt` differs from it.
            if not has_different_snapshot(call.run, prompt.slug, prompt.to_snapshot()):
                continue
        unscoped_slugs.add(prompt.slug)

"""Propagation of a run's prompts to an HTTP app, and the app's receipt for the prompts that it fetched.

Header size is limited, so the scope header holds only each prompt's version, model and hash. The app reads the
messages from its own workspace.
"""

import functools
import hmac
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from evalkit.errors import CallError, ConfigurationError, NotFoundError, format_list
from evalkit.prompts import registry
from evalkit.prompts.resolution import resolve_call_prompt
from evalkit.prompts.signing import (
    SCOPE_KEY_VARIABLE,
    compute_signature,
    decode_base64,
    encode_base64,
    ensure_key,
    read_key,
)
from evalkit.store.directory import Store
from evalkit.tracing import trace
from evalkit.tracing.context import Call, RunScope
from evalkit.values import compute_digest, from_json, to_json

SCOPE_HEADER = "x-evalkit-scope"
RECEIPT_HEADER = "x-evalkit-prompts"
MAX_HEADER_BYTES = 6000
"""Common servers and proxies accept header lines of up to 8 KB."""
SCOPE_TTL_SECONDS = 600

_header_cache: dict[str, tuple[str, bytes]] = {}


def prepare_scope_header(store: Store, config: dict[str, Any]) -> None:
    """Check before the run that the header fits, and create the signing key if necessary."""
    if len(_encode_prompt_versions(config)) > MAX_HEADER_BYTES:
        raise ConfigurationError(
            f"The workspace's {len(config):,} published prompts exceed the scope header's limit of "
            f"{MAX_HEADER_BYTES:,} bytes. Move this app's prompts to a separate workspace."
        )
    ensure_key(store)


def build_scope_headers(call: Call) -> dict[str, str]:
    """Return the signed scope header of `call`, or no header if the run has no prompts."""
    run = call.run
    if not run.prompt_config:
        return {}
    if (cached := _header_cache.get(run.run_id)) is None:
        if len(_header_cache) > 64:
            _header_cache.clear()
        cached = _header_cache[run.run_id] = _encode_prompt_versions(run.prompt_config), read_key(Path(run.workspace))
    call_fields = [run.run_id, call.item, call.attempt, call.case_id, call.repeat, int(time.time()) + SCOPE_TTL_SECONDS]
    payload = f"{cached[0]}.{encode_base64(to_json(call_fields))}"
    return {SCOPE_HEADER: f"{payload}.{compute_signature(cached[1], payload)}"}


def parse_scope_header(value: str, store: Store) -> Call:
    """Return the call that a scope header describes. The signature is verified before anything is decoded."""
    payload, _, signature = value.rpartition(".")
    if not hmac.compare_digest(
        signature.encode(errors="replace"), compute_signature(read_key(store.path), payload).encode()
    ):
        raise ConfigurationError(
            f"The run's scope has a wrong signature. Set the same {SCOPE_KEY_VARIABLE} for the run and the app."
        )
    versions, _, call_fields = payload.partition(".")
    run_id, item, attempt, case_id, repeat, expires_at = from_json(decode_base64(call_fields))
    if time.time() > expires_at:
        raise ConfigurationError("The run's scope has expired. Check the clocks of both machines.")
    return Call(_build_run_scope(run_id, store.path, versions), item, attempt, case_id, repeat, None, None)


def build_receipt(call: Call, unscoped_slugs: set[str]) -> str:
    """Encode the slugs that `call` fetched, and those that were fetched outside its context."""
    fetched_slugs = {span.attributes[trace.PROMPT] for span in call.spans or () if trace.PROMPT in span.attributes}
    return encode_base64(to_json([sorted(fetched_slugs), sorted(unscoped_slugs)]))


def read_receipt(call: Call, headers: Mapping[str, str]) -> None:
    """Record the prompts that the app fetched. Raises `CallError` if it may have used versions other than the run's."""
    config = call.run.prompt_config
    if not config:
        return
    try:
        fetched_slugs, unscoped_slugs = msgspec.json.decode(
            decode_base64(headers[RECEIPT_HEADER]), type=tuple[list[str], list[str]]
        )
    except (KeyError, ValueError, msgspec.DecodeError):
        if overridden := [slug for slug, snapshot in config.items() if snapshot.get("overridden")]:
            raise CallError(
                f"The run overrides the prompt {format_list(overridden)}, but the app did not confirm that it read the "
                "run's scope. Wrap it in ek.prompts.ASGIMiddleware or ek.prompts.WSGIMiddleware.",
                "prompt",
            ) from None
        return
    if unscoped_slugs:
        raise CallError(
            f"The app fetched the prompt {format_list(unscoped_slugs)} in a thread without the run's context. "
            "Wrap the thread's function in ek.carry.",
            "prompt",
        )
    for slug in fetched_slugs:
        resolve_call_prompt(call, slug)


def _encode_prompt_versions(config: dict[str, Any]) -> str:
    versions = {
        slug: [snapshot["version"], snapshot["model"], _hash_snapshot(snapshot)] for slug, snapshot in config.items()
    }
    return encode_base64(zlib.compress(to_json(versions)))


def _hash_snapshot(snapshot: dict[str, Any]) -> str:
    return compute_digest([snapshot["messages"], snapshot["settings"]])[:8]


@functools.lru_cache(64)
def _build_run_scope(run_id: str, workspace: Path, versions: str) -> RunScope:
    config = _LazyPromptConfig(Store(workspace), from_json(zlib.decompress(decode_base64(versions))))
    return RunScope(run_id, str(workspace), config)


class _LazyPromptConfig(dict[str, Any]):
    """Loads each snapshot on first access, so that the app's workspace needs only the prompts that it fetches."""

    def __init__(self, store: Store, versions: dict[str, Any]) -> None:
        self._store, self._versions = store, versions

    def __missing__(self, slug: str) -> dict[str, Any]:
        version, model, expected_hash = self._versions[slug]
        try:
            snapshot = registry.load_prompt(self._store, slug, version).replace(model=model).to_snapshot()
        except NotFoundError:
            snapshot = None
        if snapshot is None or _hash_snapshot(snapshot) != expected_hash:
            directory = registry.open_prompt_registry(self._store).relative_directory
            raise CallError(
                f'The app\'s workspace lacks version {version} of the prompt "{slug}" as the run has it. '
                f"Copy the directory {directory} from the run's workspace.",
                "prompt",
            )
        self[slug] = snapshot
        return snapshot

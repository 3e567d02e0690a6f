"""HMAC signatures of the scope header, with a key that a run and its HTTP app share."""

import base64
import hmac
import os
from pathlib import Path

from evalkit.errors import ConfigurationError
from evalkit.http.redaction import register_secret
from evalkit.store.directory import Store
from evalkit.store.scope_key import create_scope_key, read_scope_key

SCOPE_KEY_VARIABLE = "EVALKIT_SCOPE_KEY"
MIN_KEY_LENGTH = 16


def ensure_key(store: Store) -> None:
    """Validate the configured key, or create one in the workspace, where a server that shares it can read it."""
    if not os.environ.get(SCOPE_KEY_VARIABLE):
        create_scope_key(store)
    read_key(store.path)


def read_key(workspace: Path) -> bytes:
    try:
        key = (os.environ.get(SCOPE_KEY_VARIABLE) or read_scope_key(workspace)).strip()
    except OSError:
        raise ConfigurationError(
            f"There is no key for the run's scope. Set {SCOPE_KEY_VARIABLE} for the run and the app."
        ) from None
    if len(key) < MIN_KEY_LENGTH:
        raise ConfigurationError(f"{SCOPE_KEY_VARIABLE} must be at least {MIN_KEY_LENGTH} characters long.")
    register_secret(key)
    return key.encode()


def compute_signature(key: bytes, text: str) -> str:
    return encode_base64(hmac.digest(key, text.encode(errors="replace"), "sha256"))


def encode_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def decode_base64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")

"""The file that holds the default signing key of the scope header."""

import secrets
from pathlib import Path

from evalkit.store.directory import Store
from evalkit.store.files import replace_atomically

_FILE_NAME = "scope.key"


def create_scope_key(store: Store) -> None:
    """Write a random key that only the file's owner can read, unless the workspace already has one."""
    path = store.path / _FILE_NAME
    with store.lock():
        if not path.exists():
            with replace_atomically(path) as temporary_path:
                temporary_path.touch(0o600)
                temporary_path.write_text(secrets.token_urlsafe(32), encoding="utf-8")


def read_scope_key(workspace_path: Path) -> str:
    """Return the workspace's key. Raises `OSError` if it is missing or unreadable."""
    return (workspace_path / _FILE_NAME).read_text(encoding="utf-8-sig")

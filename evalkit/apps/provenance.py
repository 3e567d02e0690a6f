"""The version and git commit of a run's app, and their differences from the parent run's."""

import inspect
import subprocess
from pathlib import Path
from typing import Any

from evalkit.apps.base import App, FunctionApp
from evalkit.definitions.run_metadata import RunMetadata
from evalkit.definitions.runs import RunRecord


def collect_provenance(app: App, parent: RunRecord | None) -> dict[str, Any]:
    """Return the metadata keys `app`, `gitCommit` and `changedSinceParent`, which has a sentence for each change."""
    commit, changes = _get_git_commit(app), []
    if parent and parent.plan.app and not app.matches_spec(parent.plan.app):
        changed = parent.plan.app.describe_changes(app.spec)
        changes.append(f"The app's code or settings differ from those that {parent.label} ran: {changed} changed.")
    if parent and commit and (parent_commit := parent.typed_metadata.git_commit) not in (None, commit):
        changes.append(f"The git commit is {commit}, and {parent.label} ran at {parent_commit}.")
    identity = app.spec.model_dump(include={"name", "label", "version"}, exclude_none=True)
    return RunMetadata(app=identity, git_commit=commit, changed_since_parent=changes).dump()


def record_app_change(record: RunRecord, app: App) -> RunRecord:
    """Return `record` with an entry in `metadata.appChanges` if `app` is a version that the run has not called yet."""
    original, changes = record.plan.app, record.typed_metadata.app_changes
    if (
        original is None
        or app.matches_spec(original)
        or any(change["version"] == app.spec.version for change in changes)
    ):
        return record
    change = {
        "previousVersion": original.version,
        "version": app.spec.version,
        "changed": original.describe_changes(app.spec),
    }
    return record.merge_metadata(RunMetadata(app_changes=[*changes, change]))


def _get_git_commit(app: App) -> str | None:
    """Return the commit of the app's file, or else of the working directory, with `-dirty` for uncommitted changes."""
    module = inspect.getmodule(app.function) if isinstance(app, FunctionApp) else None
    directory = Path(getattr(module, "__file__", None) or "./-").resolve().parent
    if not any((candidate / ".git").exists() for candidate in (directory, *directory.parents)):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        result = subprocess.run(
            command, cwd=directory, capture_output=True, encoding="utf-8", errors="replace", timeout=5
        )
        return result.stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None

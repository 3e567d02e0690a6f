"""Configuration differences between two runs, which are the possible causes of a score change."""

import difflib
from collections.abc import Iterator
from typing import Any

import polars as pl

from evalkit.definitions.runs import AppSpec, RunRecord, list_changed_parts
from evalkit.http.redaction import redact_keys, register_environment_secrets
from evalkit.values import canonical_json

_CONTEXT_LINES = 3
_MAX_WHOLE_LINES = 12


def compute_differences(baseline: RunRecord, candidate: RunRecord) -> pl.DataFrame:
    """Return a row for each setting that differs between the runs, with secrets masked."""
    old, new = dict(_iter_configuration(baseline, candidate)), dict(_iter_configuration(candidate, baseline))
    rows: list[tuple[str | None, ...]] = []
    for name in old | new:
        before, after = old.get(name), new.get(name)
        if canonical_json(before) != canonical_json(after):
            is_text = all(isinstance(value, str | None) for value in (before, after))  # JSON distinguishes 1 from "1".
            texts = (value if is_text or value is None else canonical_json(value).decode() for value in (before, after))
            rows.append((name, *texts))
        if name == "app":
            rows += list_code_changes(baseline, candidate)
    register_environment_secrets()
    rows = [tuple(text and redact_keys(text) for text in row) for row in rows]
    return pl.DataFrame(rows, schema=dict.fromkeys(("what", "baseline", "candidate"), pl.String), orient="row")


def list_code_changes(baseline: RunRecord, candidate: RunRecord) -> list[tuple[str, str | None, str | None]]:
    """Return the name, old text and new text of each function and constant that differs between two function apps."""
    if (old := baseline.plan.app) is None or (new := candidate.plan.app) is None:
        return []
    changes = []
    for name in list_changed_parts(old.parts, new.parts):
        before, after = _get_part_text(old, name), _get_part_text(new, name)
        if before is not None and before == after:  # The change is in text that was truncated or redacted.
            before, after = (f"{before}\n[hash {app.parts[name]}]" for app in (old, new))
        if before is not None and after is not None:
            before, after = _extract_changed_lines(before, after)
        changes.append((f"app {name}", before, after))
    return changes


def _get_part_text(app: AppSpec, name: str) -> str | None:
    return app.sources.get(name, f"[hash {app.parts[name]}]") if name in app.parts else None


def _extract_changed_lines(before: str, after: str) -> tuple[str, str]:
    """Reduce long texts to the hunks of their diff."""
    old_lines, new_lines = before.split("\n"), after.split("\n")
    if max(len(old_lines), len(new_lines)) <= _MAX_WHOLE_LINES:
        return before, after
    hunks = list(difflib.SequenceMatcher(None, old_lines, new_lines).get_grouped_opcodes(_CONTEXT_LINES))
    return (
        "\n…\n".join("\n".join(old_lines[hunk[0][1] : hunk[-1][2]]) for hunk in hunks),
        "\n…\n".join("\n".join(new_lines[hunk[0][3] : hunk[-1][4]]) for hunk in hunks),
    )


def _iter_configuration(record: RunRecord, other: RunRecord) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each setting of `record`, except the prompts that the export of `other` omitted."""
    plan, metadata = record.plan, record.typed_metadata
    other_metadata = other.typed_metadata
    if app := plan.app:
        yield "app", f"{app.name}{f'@{app.label}' if app.label else ''} ({app.version})"
        yield from ((f"app {name}", value) for name, value in app.settings.items())
    if changes := metadata.app_changes:
        yield "app after recovery", ", ".join(change["version"] for change in changes)
    yield "commit", metadata.git_commit
    if record.dataset_id:  # An imported run has no dataset ID. `Comparison.unmatched` lists its differing cases.
        yield "dataset", f"{record.dataset_id} ({record.dataset_version_id})"
    yield from ((f"input override {key}", value) for key, value in metadata.input_overrides.items())
    for slug, config in metadata.prompt_config.items():
        if other_metadata.unused_prompts_omitted and slug not in other_metadata.prompt_config:
            continue
        yield from ((f"prompt {slug} {key}", config.get(key)) for key in ("version", "model", "settings", "messages"))
    yield from ((f"scorer {spec.name}", spec.version or "imported") for spec in plan.scorers)
    yield from {"cases": plan.cases, "repeats": plan.repeats}.items()
    if app:
        yield from {"timeout": plan.timeout, "concurrency": plan.concurrency, "rate limit": plan.rate_limit}.items()

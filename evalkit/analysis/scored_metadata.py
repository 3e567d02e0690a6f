"""The metadata that scorers read, and whether it differs between two versions of a case."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.scorers.evidence import compile_path, search_path
from evalkit.values import from_json

_SIMPLE_PATH = re.compile(r'metadata(?:\.\w+|\."[^"]*"|\[[-\d:*]*\])+')
_METADATA_ACCESS = re.compile(r'(?<![\w.])metadata\b"?(?:\.([A-Za-z_]\w*+)(?!\())?')
_MISSING = object()


@dataclass
class ScoredMetadata:
    """The parts of a case's metadata that can affect a score."""

    keys: set[str] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)
    reads_all: bool = False

    def add_scorer(self, spec: ScorerSpec) -> None:
        is_function = spec.kind == "function" or "source" in spec.parts or spec.hash_revision > 1
        if is_function:
            self.keys.update(spec.metadata_keys or ())
            self.reads_all |= spec.metadata_keys is None
        self.reads_all |= "metadata" in (spec.settings.get("sees") or ())
        for path in filter(None, (spec.expected, spec.settings.get("context"))):
            if _SIMPLE_PATH.fullmatch(path):
                self.paths.add(path)
                continue
            # An expression may also use the output, so it is not evaluated. Every key that it names counts.
            keys = _METADATA_ACCESS.findall(path)
            self.keys.update(filter(None, keys))
            self.reads_all |= "" in keys or bool(re.match(r"(?:\w+\()*[@*]", path))

    def find_changes(self, old: pl.Series, new: pl.Series) -> pl.Series:
        """Return the cause, such as `metadata.gold changed`, for each pair of JSON objects, or null if none."""
        pairs = pl.DataFrame({"old": old, "new": new}).fill_null("{}")
        edits = pairs.filter(pl.col("old") != pl.col("new")).unique()
        paths = {path: compile_path(path, path) for path in sorted(self.paths)}

        def find_cause(before: dict[str, Any], after: dict[str, Any]) -> str | None:
            for path, compiled in paths.items():
                if _is_different(
                    search_path(compiled, {"metadata": before}), search_path(compiled, {"metadata": after})
                ):
                    return f"{path} changed"
            for key in sorted(self.keys):
                if _is_different(before.get(key, _MISSING), after.get(key, _MISSING)):
                    return f"metadata.{key} changed"
            return "metadata changed" if self.reads_all and _is_different(before, after) else None

        causes = pl.Series("cause", [find_cause(*map(from_json, row)) for row in edits.iter_rows()], pl.String)
        return pairs.join(edits.with_columns(causes), on=["old", "new"], how="left", maintain_order="left")["cause"]

    def __bool__(self) -> bool:
        return bool(self.keys or self.paths or self.reads_all)


def find_scored_metadata(specs: Iterable[ScorerSpec]) -> ScoredMetadata:
    """Return the metadata that any of `specs` reads."""
    scored = ScoredMetadata()
    for spec in specs:
        scored.add_scorer(spec)
    return scored


def select_shared_scorers(baseline: Sequence[ScorerSpec], candidate: Sequence[ScorerSpec]) -> list[ScorerSpec]:
    """Return the specs of the scorers that both runs have in one version.

    Hash revision 1 recorded no metadata keys, so a later spec of the same version is used for both runs.
    """
    shared = []
    for old in baseline:
        for new in candidate:
            is_same_name = old.name.partition(".")[0] == new.name or old.name in (new.name, new.name.partition(".")[0])
            if is_same_name and (old.version == new.version or None in (old.version, new.version)):
                revision = max(old.hash_revision, new.hash_revision)
                shared += [spec for spec in (old, new) if spec.hash_revision == revision]
    return shared


def _is_different(old: Any, new: Any) -> bool:
    """Compare JSON values regardless of key order. `18` and `"18"` differ, as they do for a scorer."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() != new.keys() or any(_is_different(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) != len(new) or any(map(_is_different, old, new))
    return bool(old != new) or isinstance(old, bool) != isinstance(new, bool)

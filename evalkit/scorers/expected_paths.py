"""Validation of `expected=` paths against a dataset, so that a misspelled path is an error and not a run of skips."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import InvalidArgumentError, format_suggestion
from evalkit.scorers.base import Scorer
from evalkit.scorers.evidence import REFERENCE_COLUMNS, compile_expected, resolve_columns, search_path, select_reference
from evalkit.store.cases import scan_cases
from evalkit.store.directory import Store
from evalkit.values import from_json

_BATCH_SIZE = 1024


def validate_expected_paths(
    store: Store, scorers: Iterable[Scorer], dataset_version_id: str, input_overrides: Mapping[str, Any] | None = None
) -> None:
    """Raise `InvalidArgumentError` if no case has a value at a scorer's `expected` path.

    The whole dataset version is searched, because a sample or a filter may select only cases without that reference.
    """
    for scorer in scorers:
        spec = scorer.spec
        if spec.expected is None:
            continue
        if input_overrides and search_path(compile_expected(spec), {"input": input_overrides}) is not None:
            continue
        cases = scan_cases(store, dataset_version_id).select(resolve_columns(spec, REFERENCE_COLUMNS))
        if _has_reference(cases.head(_BATCH_SIZE).collect(), spec) or _has_reference(cases.collect(), spec):
            continue
        first_metadata = scan_cases(store, dataset_version_id).select("metadata").head(_BATCH_SIZE).collect()
        paths = {f"metadata.{key}" for text in first_metadata["metadata"] for key in from_json(text)} - {spec.expected}
        hint = format_suggestion(spec.expected, paths) or " Correct the path, or remove the scorer."
        raise InvalidArgumentError(
            f'No case of the dataset has a value at expected="{spec.expected}" of the scorer "{spec.name}".{hint}'
        )


def _has_reference(cases: pl.DataFrame, spec: ScorerSpec) -> bool:
    return any(select_reference(batch, spec)["expectedOutput"].count() for batch in cases.iter_slices(_BATCH_SIZE))

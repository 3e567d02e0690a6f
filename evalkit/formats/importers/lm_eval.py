"""The `samples_*.jsonl` files of lm-evaluation-harness. A document has a line for each filter."""

import math
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from evalkit.errors import DataFormatError, format_list, warn_caller
from evalkit.formats.importers.base import (
    EMPTY_SCORE_ERROR,
    ImportedCall,
    ImportedRun,
    ImportedScore,
    build_run_from_calls,
    create_run_record,
)
from evalkit.formats.table import Table
from evalkit.values import encode_value

_REQUIRED_FIELDS = {"doc_id", "doc", "target", "resps", "filtered_resps"}
_NON_METRIC_FIELDS = {*_REQUIRED_FIELDS, "arguments", "filter", "metrics", "doc_hash", "prompt_hash", "target_hash"}
_FILE_NAME = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.-]*\d)\..+")
_CORPUS_METRICS = ("perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte")
"""For these, a sample holds its log-likelihood, alone or with its length. The metric exists only for the corpus."""


def import_table(table: Table, source_name: str, run_name: str) -> list[ImportedRun]:
    is_samples_file = table.columns.keys() >= _REQUIRED_FIELDS and not table.is_grid
    return [_read_samples(table.to_records(), source_name, run_name)] if is_samples_file else []


def reject_totals_document(value: Any, source_name: str, run_name: str) -> list[ImportedRun]:
    """Raise for a `results_*.json` file, which has no per-case results."""
    if isinstance(value, dict) and {"results", "configs", "n-shot"} <= value.keys():
        raise DataFormatError(f"{source_name} holds only totals. Import the samples file, which --log_samples writes.")
    return []


def get_run_name(path: Path) -> str | None:
    """Return `model / task`, with the time if the directory holds several runs of the task. None for other files."""
    if not (match := _FILE_NAME.fullmatch(path.name)):
        return None
    directory = path.absolute().parent
    siblings = filter(None, (_FILE_NAME.fullmatch(sibling.name) for sibling in directory.iterdir()))
    times = {sibling["time"] for sibling in siblings if sibling["task"] == match["task"]}
    return " / ".join([directory.name, match["task"], *([match["time"]] if len(times) > 1 else [])])


def _read_samples(rows: list[dict[str, Any]], source_name: str, run_name: str) -> ImportedRun:
    calls: dict[str, ImportedCall] = {}
    line_counts: Counter[str] = Counter()
    seen_keys: set[tuple[str, str | None]] = set()
    omitted_metrics: dict[str, None] = {}
    corpus_terms: dict[str, list[tuple[Any, float]]] = defaultdict(list)
    has_several_filters = len({row["doc_id"] for row in rows}) < len(rows)
    for row in sorted(rows, key=lambda row: row["doc_id"]):
        case_id = str(row["doc_id"])
        call = calls.get(case_id) or calls.setdefault(case_id, _read_call(row))
        line_counts[case_id] += 1
        # Older files don't name their filters, and list them in the same order for every document.
        filter_name = row.get("filter") or (f"filter{line_counts[case_id]}" if has_several_filters else "none")
        if (case_id, filter_name) in seen_keys or call.input != row["doc"]:
            raise DataFormatError(
                f"{source_name} has doc_id {case_id} more than once. Import each task's file separately."
            )
        seen_keys.add((case_id, filter_name))
        values = {metric: row.get(metric) for metric in row.get("metrics") or row if metric not in _NON_METRIC_FIELDS}
        for metric in filter(values.__contains__, _CORPUS_METRICS):
            value = values.pop(metric)
            values["log_likelihood"], length = value if isinstance(value, list) else (value, 1)
            corpus_terms[metric].append((values["log_likelihood"], length))
        filtered = _unwrap_lists(row["filtered_resps"])
        reasoning = None if filtered == call.result["output"] else f"Filtered to: {encode_value(filtered)[0]}"
        for metric, value in values.items():
            score = ImportedScore(metric, None if filter_name == "none" else filter_name, reasoning=reasoning)
            if isinstance(value, int | float) and math.isfinite(value):
                call.scores.append(score._replace(score=float(value)))
            elif isinstance(value, float | None):
                call.scores.append(score._replace(error=EMPTY_SCORE_ERROR))
            else:
                omitted_metrics[metric] = None
    if omitted_metrics:
        message = f"{source_name}: left out {format_list(list(omitted_metrics))}, which has no value for one case."
        warn_caller(message)
    totals = {metric: _compute_corpus_metric(metric, terms) for metric, terms in corpus_terms.items()}
    return build_run_from_calls(
        source_name, create_run_record(run_name, "lm-evaluation-harness", **totals), list(calls.values())
    )


def _compute_corpus_metric(metric: str, terms: list[tuple[Any, float]]) -> float | None:
    """`terms` has the log-likelihood and the length of each sample."""
    log_likelihoods, lengths = zip(*terms, strict=True)
    if None in log_likelihoods or not sum(lengths):
        return None
    cross_entropy: float = -sum(log_likelihoods) / sum(lengths)
    if metric == "bits_per_byte":
        return cross_entropy / math.log(2)
    return math.exp(cross_entropy) if cross_entropy < math.log(sys.float_info.max) else None


def _read_call(row: dict[str, Any]) -> ImportedCall:
    """The input is the document: the prompt differs between models, and would make equal cases differ."""
    metadata = {key: value for key, value in row["doc"].items() if isinstance(value, str | int | float)}
    result = {"stage": "completed", "output": _unwrap_lists(row["resps"])}
    return ImportedCall(str(row["doc_id"]), 0, row["doc"], row["target"], metadata, result)


def _unwrap_lists(value: Any) -> Any:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value

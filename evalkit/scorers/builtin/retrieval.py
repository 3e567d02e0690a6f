"""Built-in scorers that compare a ranked list of documents with the relevant ones."""

import math
import re
import reprlib
import unicodedata
from collections.abc import Callable
from typing import Any

from evalkit.errors import CallError
from evalkit.scorers.base import Scorer
from evalkit.scorers.column import OUTPUT_COLUMNS, REFERENCE_COLUMNS, RowScore, build_row_scorer
from evalkit.scorers.factory import PositiveInt, SpecOptions, build_builtin_spec, validate_arguments
from evalkit.scorers.parsing import parse_cell, to_canonical_text
from evalkit.tracing.trace import Trace, read_spans
from evalkit.values import decode_value

RankingMetric = Callable[[list[float], list[float]], float]
"""Computes a score from the grade at each rank and the grades of all relevant documents."""

_MAX_TITLE_WORDS = 8
_FILE_NAME = re.compile(r"[^,;|]+\.[A-Za-z]{2,4}")
_SEPARATORS = (re.compile(r"\s"), re.compile("[,;|]"))


@validate_arguments
def retrieval_precision(
    k: PositiveInt | None = None,
    *,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Score the number of relevant documents retrieved, divided by `k` or else by the number retrieved.

    The ranking is the output if that is a list, and otherwise the context that the app recorded. A document is an ID or
    an object with an `id`, and a repeated document counts once. The reference is a list of relevant IDs, one ID, or
    grades such as `{"d1": 3, "d2": 1}`. A case without a relevant document is skipped, and a reference that is a
    sentence is a scorer error.

    Args:
        k: The number of top-ranked documents to score. `None` scores all retrieved documents.
        name: The scorer's name, which must be unique in a run. `None` uses `retrieval_precision`.
        field: A JMESPath to the ranking in the output. With it, the recorded context is not read.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. With `None`, scores neither pass nor fail.

    Returns:
        A scorer with scores from 0 to 1.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.retrieval_precision(5, field="sources")
    """
    options = SpecOptions(name, field, threshold, expected)
    return _build_ranking_scorer(
        "retrieval_precision", k, options, lambda gains, _: _count_hits(gains) / (k or len(gains) or 1)
    )


@validate_arguments
def retrieval_recall(
    k: PositiveInt | None = None,
    *,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Score the fraction of the relevant documents that are among the first `k` retrieved.

    The ranking is the output if that is a list, and otherwise the context that the app recorded. A document is an ID or
    an object with an `id`, and a repeated document counts once. The reference is a list of relevant IDs, one ID, or
    grades such as `{"d1": 3, "d2": 1}`. A case without a relevant document is skipped, and a reference that is a
    sentence is a scorer error.

    Args:
        k: The number of top-ranked documents to score. `None` scores all retrieved documents.
        name: The scorer's name, which must be unique in a run. `None` uses `retrieval_recall`.
        field: A JMESPath to the ranking in the output. With it, the recorded context is not read.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. With `None`, scores neither pass nor fail.

    Returns:
        A scorer with scores from 0 to 1.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.retrieval_recall(5)
    """
    options = SpecOptions(name, field, threshold, expected)
    return _build_ranking_scorer(
        "retrieval_recall", k, options, lambda gains, relevant: _count_hits(gains) / len(relevant)
    )


@validate_arguments
def mrr(
    k: PositiveInt | None = None,
    *,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Score the reciprocal rank of the first relevant document, or 0. The run's mean is the MRR.

    The ranking is the output if that is a list, and otherwise the context that the app recorded. A document is an ID or
    an object with an `id`, and a repeated document counts once. The reference is a list of relevant IDs, one ID, or
    grades such as `{"d1": 3, "d2": 1}`. A case without a relevant document is skipped, and a reference that is a
    sentence is a scorer error.

    Args:
        k: The number of top-ranked documents to score. `None` scores all retrieved documents.
        name: The scorer's name, which must be unique in a run. `None` uses `mrr`.
        field: A JMESPath to the ranking in the output. With it, the recorded context is not read.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. With `None`, scores neither pass nor fail.

    Returns:
        A scorer with scores from 0 to 1.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.mrr()
    """
    options = SpecOptions(name, field, threshold, expected)
    return _build_ranking_scorer(
        "mrr", k, options, lambda gains, _: next((1 / rank for rank, gain in enumerate(gains, 1) if gain), 0.0)
    )


@validate_arguments
def ndcg(
    k: PositiveInt | None = None,
    *,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Score the normalized discounted cumulative gain, where a document's gain is its grade.

    The ranking is the output if that is a list, and otherwise the context that the app recorded. A document is an ID or
    an object with an `id`, and a repeated document counts once. The reference is a list of relevant IDs, one ID, or
    grades such as `{"d1": 3, "d2": 1}`. A case without a relevant document is skipped, and a reference that is a
    sentence is a scorer error.

    Args:
        k: The number of top-ranked documents to score. `None` scores all retrieved documents.
        name: The scorer's name, which must be unique in a run. `None` uses `ndcg`.
        field: A JMESPath to the ranking in the output. With it, the recorded context is not read.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. With `None`, scores neither pass nor fail.

    Returns:
        A scorer with scores from 0 to 1.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.ndcg(10)
    """
    options = SpecOptions(name, field, threshold, expected)

    def compute_dcg(grades: list[float]) -> float:
        return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades, 1))

    return _build_ranking_scorer(
        "ndcg", k, options, lambda gains, relevant: compute_dcg(gains) / compute_dcg(sorted(relevant, reverse=True)[:k])
    )


def _build_ranking_scorer(kind: str, k: int | None, options: SpecOptions, metric: RankingMetric) -> Scorer:
    spec = build_builtin_spec(kind, 2, {"k": k}, options)

    def score_row(
        output: str | None, output_type: str | None, reference: str, reference_type: str, trace: str
    ) -> RowScore:
        relevant = _parse_documents(reference, reference_type)
        if relevant is None or not (grades := _parse_grades(relevant)):
            return RowScore()
        ranked = _parse_documents(output, output_type)
        if not (has_ranking := isinstance(ranked, list)):
            context = [] if spec.field else Trace(read_spans(trace)).context
            if isinstance(ranked, dict) and "id" not in ranked and not context:
                raise CallError("The output is an object. Select its list of documents with field=.")
            has_ranking = bool(context)
            ranked = context or ([] if ranked is None else [ranked])
        retrieved_ids = list(map(_get_document_id, ranked[:k]))
        if isinstance(relevant, str):
            _validate_single_id(relevant.strip(), retrieved_ids)
        if has_ranking and retrieved_ids and all(map(_is_sentence, retrieved_ids)) and not any(map(_has_words, grades)):
            raise CallError(
                f"The retrieved documents are passages, such as {reprlib.repr(retrieved_ids[0])}, but the reference "
                'lists ids. Return or record each document as {"id": ..., "text": ...}.'
            )
        remaining_grades = dict(grades)  # A repeated document counts once.
        gains = [remaining_grades.pop(document_id, 0.0) for document_id in retrieved_ids]
        reasoning = f"{_count_hits(gains)} of the {len(gains)} retrieved are among the {len(grades)} relevant."
        return RowScore(metric(gains, list(grades.values())), reasoning=reasoning)

    return build_row_scorer(score_row, spec, (*OUTPUT_COLUMNS, *REFERENCE_COLUMNS, "trace"), reads_null=True)


def _parse_documents(text: str | None, value_type: str | None) -> Any:
    """Parse a list or an object. Other text is not parsed, so that an ID such as `1.10` keeps its spelling."""
    value = parse_cell(text, value_type)
    return value if isinstance(value, list | dict) else decode_value(text, value_type)


def _validate_single_id(reference: str, retrieved_ids: list[str]) -> None:
    """Raise if a reference that is bare text is an answer or a delimited list, which would score 0 for any app."""
    has_foreign_separator = any(
        separator.search(reference) and not any(map(separator.search, retrieved_ids)) for separator in _SEPARATORS
    )
    if _is_sentence(reference) or (retrieved_ids and has_foreign_separator and not _FILE_NAME.fullmatch(reference)):
        raise CallError(
            f"The reference {reprlib.repr(reference)} is a sentence or other text, not document ids. Write the ids as "
            'a list, such as ["d1", "d2"]. If they are in another column, name it as in expected="metadata.gold".'
        )


def _has_words(text: str) -> bool:
    return " " in text or "。" in text


def _is_sentence(text: str) -> bool:
    return _has_words(text) and (text.endswith((".", "!", "?", "。")) or text.count(" ") >= _MAX_TITLE_WORDS)


def _parse_grades(reference: Any) -> dict[str, float]:
    if not isinstance(reference, dict) or isinstance(reference.get("id"), str):
        return dict.fromkeys(map(_get_document_id, reference if isinstance(reference, list) else [reference]), 1.0)
    if not all(isinstance(grade, int | float) for grade in reference.values()):
        raise CallError("The reference must be a list of ids, or an object that gives each id a number.")
    return {_get_document_id(key): float(grade) for key, grade in reference.items() if grade > 0}


def _get_document_id(document: Any) -> str:
    if isinstance(document, dict):
        if "id" not in document:
            raise CallError('A document has no "id". Select the ids with a path such as field="docs[].url".')
        document = document["id"]
    return unicodedata.normalize("NFC", document.strip()) if isinstance(document, str) else to_canonical_text(document)


def _count_hits(gains: list[float]) -> int:
    return sum(map(bool, gains))

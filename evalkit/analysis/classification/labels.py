"""Conversion of outputs and references to class labels."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.run_scores import RunScores
from evalkit.errors import DataFormatError, InvalidArgumentError
from evalkit.scorers.evidence import remove_thinking
from evalkit.scorers.parsing import parse_reply, to_canonical_text
from evalkit.store.schemas import APP_FAILED
from evalkit.values import ANY_OF, JSON, TEXT

APP_ERROR_LABEL = "(app error)"
EMPTY_LABEL = "(empty)"
_BOOLEAN_SPELLINGS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def read_labels(run_scores: RunScores, case_indices: NDArray[np.intp], field: str | None) -> pl.DataFrame:
    """Return `case`, `expected` and `predicted` for each call of the selected cases that has a reference.

    `case` is an index into `case_indices`. `predicted` is null if the call is unanswered or pending.
    """
    rows = run_scores.stored_run.read_results(
        ["stage", "errorKind", "output", "outputType", "expectedOutput", "expectedOutputType"]
    )
    if (rows["expectedOutputType"] == ANY_OF).any():
        raise DataFormatError(
            f"{run_scores.record.label} has cases with several references (AnyOf). "
            "classification() requires a single reference for each case."
        )
    selected_indices = np.full(run_scores.cases.height, -1)
    selected_indices[case_indices] = np.arange(len(case_indices))
    predicted = _parse_labels(rows["output"], rows["outputType"], field).replace("", None).fill_null(EMPTY_LABEL)
    expected = _parse_labels(rows["expectedOutput"], rows["expectedOutputType"], field)
    if _has_booleans(expected, rows["expectedOutputType"]) or _has_booleans(predicted, rows["outputType"]):
        expected, predicted = (labels.replace(_BOOLEAN_SPELLINGS) for labels in (expected, predicted))
    return rows.select(
        case=pl.Series(selected_indices[run_scores.case_indices]),
        expected=expected,
        predicted=pl.when(APP_FAILED)
        .then(pl.lit(APP_ERROR_LABEL))
        .when(pl.col("stage") == "completed")
        .then(predicted),
    ).filter(pl.col("case") >= 0, pl.col("expected") != "")


def _has_booleans(labels: pl.Series, kinds: pl.Series) -> bool:
    return (labels.is_in(["true", "false"]) & (kinds == JSON)).any()


def _parse_labels(texts: pl.Series, kinds: pl.Series, field: str | None) -> pl.Series:
    """Convert values to label text, so that a structured output is comparable with a text reference."""
    texts = remove_thinking(texts, kinds)
    is_json = texts.str.contains(r"^\s*(?:[\[{]|```)") | (kinds.eq_missing(JSON) & texts.str.ends_with(".0"))
    if not (json_texts := texts.filter(is_json).unique()).is_empty():
        labels = pl.Series([_extract_label(parse_reply(text, TEXT), field) for text in json_texts], dtype=pl.String)
        texts = texts.replace(json_texts, labels).zip_with(is_json, texts)
    return texts.str.strip_chars().str.normalize("NFC")


def _extract_label(value: Any, field: str | None) -> str | None:
    import jmespath

    try:
        value = jmespath.search(field, value) if field and isinstance(value, dict | list) else value
    except jmespath.exceptions.JMESPathError as error:
        raise InvalidArgumentError(
            f'field="{field}" is not a JMESPath expression such as "label" or "result.team": {error}'
        ) from None
    return value if isinstance(value, str | None) else to_canonical_text(value)

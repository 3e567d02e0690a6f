"""Built-in scorers that search the output for a text or a pattern."""

import re
import unicodedata
from collections.abc import Callable

import polars as pl

from evalkit.errors import InvalidArgumentError
from evalkit.scorers.base import OutputMode, Scorer
from evalkit.scorers.builtin.normalization import (
    IS_NUMBER,
    compose_unicode,
    normalize_notation,
    normalize_numbers,
    normalize_text,
    unescape_json,
)
from evalkit.scorers.builtin.numbers import PLAIN_NUMBER, find_numbers, is_same_number
from evalkit.scorers.column import OUTPUT_COLUMNS, REFERENCE_COLUMNS, ColumnScorer
from evalkit.scorers.evidence import remove_thinking
from evalkit.scorers.factory import NonEmptyStr, SpecOptions, build_builtin_spec, validate_arguments
from evalkit.scorers.thinking import THINKING_TAG
from evalkit.values import JSON, encode_value, from_json

_OUTPUT, _REFERENCE = pl.col("output"), pl.col("expectedOutput")
# pandas writes an integer as "5.0" if its column has a missing value.
_INTEGER = r"^-?(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.0)?$"


@validate_arguments
def contains(
    text: NonEmptyStr | list[NonEmptyStr] | None = None,
    *,
    ignore_case: bool = False,
    absent: bool = False,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Pass when the output contains `text`, or else the reference.

    A number must appear whole: `118` does not contain `18`. JSON is searched both as written and with its escapes
    resolved. Thinking is removed first, unless `text` names a thinking tag.

    Args:
        text: The text to search for, or a list of texts that must all appear. `None` searches for the reference, or for
            every element of a reference that is a list.
        ignore_case: Whether to ignore differences in letter case.
        absent: Whether to pass when no `text` appears. This searches the whole output, including its thinking and the
            digits of longer numbers.
        name: The scorer's name, which must be unique in a run. `None` uses `contains`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: `text` is empty, `absent` is set without `text`, `expected` is set together with `text`,
            or another argument is invalid.

    Example:
        >>> ek.scorers.contains("refund", name="mentions_refund")
    """
    options = SpecOptions(name, field, threshold, expected)
    if text == []:
        raise InvalidArgumentError(
            "contains(text=[]) needs some text to search for. Omit text to search for the reference."
        )
    if absent and text is None:
        raise InvalidArgumentError("contains(absent=True) requires text, the text that must be absent.")
    spec = build_builtin_spec("contains", 2, {"text": text, "ignore_case": ignore_case, "absent": absent}, options)
    if text is None:
        return ColumnScorer(
            lambda batch: _search_reference(batch, ignore_case), spec, OUTPUT_COLUMNS + REFERENCE_COLUMNS
        )
    texts = [unicodedata.normalize("NFC", part) for part in ([text] if isinstance(text, str) else text)]

    def build_predicate(substring: str) -> pl.Expr:
        whole_numbers = not absent and any(map(str.isdigit, substring))
        return _contains_text(pl.lit(substring), ignore_case, whole_numbers=whole_numbers)

    score_batch = _build_search(list(map(build_predicate, texts)), absent)
    return ColumnScorer(
        score_batch, spec, OUTPUT_COLUMNS, output_mode="whole" if absent else get_output_mode(" ".join(texts))
    )


@validate_arguments
def regex(
    pattern: NonEmptyStr,
    *,
    absent: bool = False,
    name: str | None = None,
    field: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Pass when a regular expression matches anywhere in the output.

    JSON is searched both as written and with its escapes resolved. Thinking is removed first, unless `pattern` names a
    thinking tag.

    Args:
        pattern: A regular expression. Look-around and back-references are not supported.
        absent: Whether to pass when the pattern matches nowhere in the output, including its thinking.
        name: The scorer's name, which must be unique in a run. `None` uses `regex`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: `pattern` or another argument is invalid.

    Example:
        >>> ek.scorers.regex(r"^[A-D]$")
    """
    options = SpecOptions(name, field, threshold)
    validate_pattern(pattern)
    spec = build_builtin_spec("regex", 2, {"pattern": pattern, "absent": absent}, options)
    is_match = pl.any_horizontal(map(_OUTPUT.str.contains, {pattern, unicodedata.normalize("NFC", pattern)}))
    score_batch = _build_search([is_match], absent)
    return ColumnScorer(score_batch, spec, OUTPUT_COLUMNS, output_mode="whole" if absent else get_output_mode(pattern))


def validate_pattern(pattern: str) -> None:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError as error:
        reason = str(error).removeprefix("regex error: ").partition("\n\nThis error occurred")[0]
        raise InvalidArgumentError(f"The pattern {pattern!r} is not valid: {reason}") from None


def get_output_mode(pattern: str) -> OutputMode:
    """A pattern that names a thinking tag could never match if the thinking were removed."""
    return "whole" if re.search(THINKING_TAG, pattern.replace("\\", "").replace("/?", "")) else "answer"


def _build_search(predicates: list[pl.Expr], absent: bool) -> Callable[[pl.DataFrame], pl.DataFrame]:
    def score_batch(batch: pl.DataFrame) -> pl.DataFrame:
        outputs = [batch["output"]]
        if absent:  # An anchored pattern may match the answer alone.
            outputs.append(remove_thinking(batch["output"], batch["outputType"]))
        views = [view.to_frame("output") for output in outputs for view in _list_views(output)]
        results = pl.DataFrame(
            {str(index): _match_any(views, predicate) for index, predicate in enumerate(predicates)},
        )
        return results.select(passed=pl.all_horizontal(pl.all() ^ absent).fill_null(False))

    return score_batch


def _list_views(output: pl.Series) -> list[pl.Series]:
    """The output as it is stored and, where that differs, with JSON escapes resolved and Unicode composed."""
    decoded = compose_unicode(unescape_json(output))
    return [output] if decoded.equals(output) else [output, decoded]


def _match_any(views: list[pl.DataFrame], predicate: pl.Expr) -> pl.Series:
    matches = pl.DataFrame({str(index): view.select(predicate).to_series() for index, view in enumerate(views)})
    return matches.select(pl.any_horizontal(pl.all())).to_series()


def _contains_text(substring: pl.Expr, ignore_case: bool, *, whole_numbers: bool) -> pl.Expr:
    output, substring = (normalize_text(text, ignore_case=ignore_case) for text in (_OUTPUT, substring))
    if not whole_numbers:
        return output.str.contains(substring, literal=True)
    delimited = _delimit_numbers(substring)
    return pl.any_horizontal(
        _delimit_numbers(text).str.contains(delimited, literal=True) for text in (output, normalize_numbers(output))
    )


def _delimit_numbers(text: pl.Expr) -> pl.Expr:
    """With Unicode noncharacters around each number in both texts, a substring matches only whole numbers."""
    return text.str.replace_all(PLAIN_NUMBER, "\ufdd0$0\ufdd1")


def _search_reference(batch: pl.DataFrame, ignore_case: bool) -> pl.DataFrame:
    rows = _expand_lists(batch.select(OUTPUT_COLUMNS + REFERENCE_COLUMNS).with_row_index("row"))
    rows = rows.with_columns(_REFERENCE.str.strip_chars())
    rows = normalize_notation(rows.with_columns(unescaped=compose_unicode(unescape_json(rows["output"]))))
    is_number = IS_NUMBER | _REFERENCE.str.contains(_INTEGER)
    number_matches = _search_numbers(rows.filter(is_number))
    text_matches = _search_texts(rows.filter(~is_number), ignore_case)
    matches = pl.concat([number_matches, text_matches])
    failed_rows = matches.filter(~pl.col("passed"))["row"]
    return pl.repeat(True, batch.height, eager=True).scatter(failed_rows.sort(), False).to_frame("passed")


def _search_numbers(rows: pl.DataFrame) -> pl.DataFrame:
    """The `row` of each reference, and whether the output has a number with its value."""
    if rows.is_empty():
        return rows.select("row", passed=False).clear()
    number_rows = rows.with_row_index("pair")
    tokens = number_rows.select(
        "pair", "row", "expectedOutput", token=find_numbers(pl.col("unescaped"), split_compounds=True)
    ).explode("token", empty_as_null=True)
    return (
        tokens.select("pair", "row", passed=is_same_number(pl.col("token"), _REFERENCE))
        .group_by("pair", "row")
        .agg(pl.col("passed").any())
        .drop("pair")
    )


def _search_texts(text_rows: pl.DataFrame, ignore_case: bool) -> pl.DataFrame:
    """The `row` of each reference, and whether the output contains its text."""
    views = [text_rows]
    if not text_rows["unescaped"].equals(text_rows["output"]):
        views.append(text_rows.with_columns(output="unescaped"))
    has_digits = text_rows["expectedOutput"].str.contains("[0-9]").any()
    is_match = _match_any(views, _contains_text(_REFERENCE, ignore_case, whole_numbers=has_digits))
    return text_rows.select("row").with_columns(passed=is_match.fill_null(False))


def _expand_lists(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each element of a reference that is a list, since the output must contain all of them."""
    lists = rows.filter(pl.col("expectedOutputType").eq(JSON) & _REFERENCE.str.contains(r"^\[[^\]]"))
    if lists.is_empty():
        return rows
    elements = [
        (row, *encode_value(element))
        for row, text in lists.select("row", _REFERENCE).iter_rows()
        for element in from_json(text)
    ]
    references = pl.DataFrame(elements, rows.select("row", *REFERENCE_COLUMNS).schema, orient="row")
    expanded = lists.drop(REFERENCE_COLUMNS).join(
        references.with_columns(_REFERENCE.fill_null("null"), pl.col("expectedOutputType").fill_null(JSON)), on="row"
    )
    return pl.concat([rows.join(lists, on="row", how="anti"), expanded])

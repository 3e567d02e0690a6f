"""Built-in scorers that extract an answer from a longer text: a number, a final answer, a choice or a match."""

import unicodedata
from collections.abc import Callable
from typing import Annotated

import msgspec
import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.scorers.base import OutputMode, Scorer
from evalkit.scorers.builtin.equivalence import is_same_answer, strip_markup
from evalkit.scorers.builtin.extraction import FACTORIAL_SIGN, extract_answer, extract_choice, extract_last_match
from evalkit.scorers.builtin.normalization import IS_NUMBER, TEXT_COLUMNS, compose_unicode, unescape_structured
from evalkit.scorers.builtin.numbers import (
    find_quantities,
    is_excluded,
    is_same_number,
    is_within_tolerance,
    parse_number,
    split_quantity,
)
from evalkit.scorers.builtin.search import get_output_mode, validate_pattern
from evalkit.scorers.builtin.units import are_currencies_compatible, are_units_compatible
from evalkit.scorers.column import OUTPUT_COLUMNS, REFERENCE_COLUMNS, ColumnScorer
from evalkit.scorers.factory import NonEmptyStr, NonNegativeFloat, SpecOptions, build_builtin_spec, validate_arguments
from evalkit.values import JSON

ChoiceLetters = Annotated[str, msgspec.Meta(pattern="^[A-Z]+$")]

_OUTPUT, _REFERENCE = pl.col("output"), pl.col("expectedOutput")
_ACTUAL, _EXPECTED = pl.col("actual"), pl.col("expected")
_HAS_EXPECTED = _EXPECTED.is_not_null()
_IS_BOOLEAN = pl.col("expectedOutputType").eq(JSON) & _REFERENCE.is_in(["true", "false"])


@validate_arguments
def numeric(
    *,
    tolerance: NonNegativeFloat = 0.0,
    relative: NonNegativeFloat = 0.0,
    last: bool = False,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Pass when the number in the output equals the reference's, within a tolerance.

    Fractions, roots, powers and scale words are part of a number, as in `1 1/2`, `2^10` and `5 million`. If both
    numbers have a unit or a currency, it must be the same. A range or a time, such as `3-4`, has no value. A reference
    without a number is a scorer error.

    A number that the output negates or bounds, as in `not 42` or `more than 42`, fails.

    Args:
        tolerance: The maximum absolute difference.
        relative: The maximum difference as a fraction of the reference. A number passes if it is within either bound.
        last: Whether to compare the last number of each text. Otherwise a text must contain exactly one number.
        name: The scorer's name, which must be unique in a run. `None` uses `numeric`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.numeric(relative=0.01)
    """
    options = SpecOptions(name, field, threshold, expected)

    def extract_number(text: pl.Expr) -> pl.Expr:
        tokens = find_quantities(text)
        return (
            tokens.list.last() if last else tokens.list.eval(pl.element().filter(pl.element().len() == 1)).list.last()
        )

    actual_number, actual_unit = split_quantity(_ACTUAL)
    expected_number, expected_unit = split_quantity(_EXPECTED)
    spec = build_builtin_spec("numeric", 3, {"tolerance": tolerance, "relative": relative, "last": last}, options)
    return _build_matcher(
        spec,
        extract_number(_OUTPUT),
        extract_number(_REFERENCE),
        is_within_tolerance(actual_number, expected_number, tolerance=tolerance, relative=relative)
        & are_units_compatible(actual_unit, expected_unit)
        & are_currencies_compatible(_OUTPUT, _REFERENCE, last=last)
        & (~is_excluded(_ACTUAL) | (_ACTUAL.str.to_lowercase() == _EXPECTED.str.to_lowercase())),
        "number" if last else "single number",
        is_usable=parse_number(expected_number).is_not_null(),
    )


@validate_arguments
def final_answer(
    marker: NonEmptyStr | None = None,
    *,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    r"""Pass when the output's last stated answer equals the reference, or the reference's own final answer.

    Case, markup and a following sentence are ignored, and numbers and mathematical expressions are compared by value.
    An output fails if it has no marker or retracts its answer. A conditional or negated marker, as in `if the answer is
    4`, is ignored.

    Args:
        marker: The literal text that precedes the answer. `None` recognizes `\boxed{}`, `####`, `<answer>`, `Answer:`,
            `answer is`, and a line that is only `Answer` or `Final answer`.
        name: The scorer's name, which must be unique in a run. `None` uses `final_answer`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.final_answer("A:")
    """
    options = SpecOptions(name, field, threshold, expected)
    marked_reference = [] if marker is None else [extract_answer(_REFERENCE, marker)]
    return _build_matcher(
        build_builtin_spec("final_answer", 3, {"marker": marker}, options),
        extract_answer(_OUTPUT, marker),
        pl.coalesce(*marked_reference, extract_answer(_REFERENCE), _REFERENCE),
        is_same_answer(_ACTUAL, _EXPECTED) & are_currencies_compatible(pl.col("rawActual"), pl.col("rawExpected")),
        "final answer",
        normalize=strip_markup,
        output_mode=get_output_mode(marker or ""),
    )


@validate_arguments
def choice_match(
    letters: ChoiceLetters = "ABCD",
    *,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    """Pass when the output selects the reference's letter in a multiple-choice question.

    It recognizes forms such as `B`, `(b)`, `Option B`, `B. Paris` and `The answer is B`. An output that selects several
    options or none fails. A reference that is not in `letters` is a scorer error.

    Args:
        letters: The upper-case letters of the options.
        name: The scorer's name, which must be unique in a run. `None` uses `choice_match`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: An argument is invalid.

    Example:
        >>> ek.scorers.choice_match("ABCDE")
    """
    options = SpecOptions(name, field, threshold, expected)
    return _build_matcher(
        build_builtin_spec("choice_match", 3, {"letters": letters}, options),
        extract_choice(_OUTPUT, letters),
        extract_choice(_REFERENCE, letters),
        _ACTUAL == _EXPECTED,
        f"choice among {letters}",
        is_usable=_EXPECTED.is_in(list(letters)).fill_null(False),
    )


@validate_arguments
def extract_match(
    pattern: NonEmptyStr,
    *,
    ignore_case: bool = False,
    name: str | None = None,
    field: str | None = None,
    expected: str | None = None,
    threshold: float | None = None,
) -> Scorer:
    r"""Pass when the last match of a pattern in the output, or its first group, equals the reference.

    If the pattern also matches a text reference, that match is compared. A reference that is a number is compared by
    value.

    Args:
        pattern: A regular expression. Look-around and back-references are not supported.
        ignore_case: Whether to ignore letter case when comparing the match with the reference.
        name: The scorer's name, which must be unique in a run. `None` uses `extract_match`.
        field: A JMESPath that selects the part of a structured or JSON output to score. `None` scores the whole output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        threshold: The minimum score that passes. `None` uses the scorer's own pass or fail.

    Returns:
        A scorer that gives 1 for a pass and 0 for a failure.

    Raises:
        InvalidArgumentError: `pattern` or another argument is invalid.

    Example:
        >>> ek.scorers.extract_match(r"<team>(\w+)</team>")
    """
    options = SpecOptions(name, field, threshold, expected)
    validate_pattern(pattern)
    composed_pattern = unicodedata.normalize("NFC", pattern)
    reference_match = pl.when(~IS_NUMBER).then(extract_last_match(_REFERENCE, composed_pattern))
    is_same = _ACTUAL.str.to_lowercase() == _EXPECTED.str.to_lowercase() if ignore_case else _ACTUAL == _EXPECTED
    return _build_matcher(
        build_builtin_spec("extract_match", 2, {"pattern": pattern, "ignore_case": ignore_case}, options),
        extract_last_match(_OUTPUT, composed_pattern).str.strip_chars(),
        pl.coalesce(reference_match, _REFERENCE).str.strip_chars(),
        is_same
        | (IS_NUMBER & is_same_number(_ACTUAL, _EXPECTED))
        | (_IS_BOOLEAN & (_ACTUAL.str.to_lowercase() == _EXPECTED)),
        "match of the pattern",
        output_mode=get_output_mode(pattern),
    )


def _build_matcher(
    spec: ScorerSpec,
    actual: pl.Expr,
    expected: pl.Expr,
    is_same: pl.Expr,
    description: str,
    *,
    is_usable: pl.Expr = _HAS_EXPECTED,
    normalize: Callable[[pl.Expr], pl.Expr] = lambda answer: answer,
    output_mode: OutputMode = "answer",
) -> Scorer:
    """Return a scorer that compares extracted answers.

    An output without an answer fails. A reference without one is a scorer error, since the app is not the cause.
    """
    has_reference_answer = pl.col("isUsable")
    score_columns = {
        "passed": pl.when(has_reference_answer).then(is_same.fill_null(False)),
        "reasoning": pl.when(has_reference_answer).then(
            pl.format(
                'Found "{}".', _ACTUAL.str.head(200).str.replace_all(FACTORIAL_SIGN, "!", literal=True)
            ).fill_null(f"The output has no {description}.")
        ),
        "error": pl.when(~has_reference_answer).then(pl.lit(f"The reference has no {description}.")),
    }

    def score_batch(batch: pl.DataFrame) -> pl.DataFrame:
        texts = batch.with_columns(compose_unicode(unescape_structured(batch[column])) for column in TEXT_COLUMNS)
        answers = texts.lazy().with_columns(rawActual=actual, rawExpected=expected).collect()
        answers = answers.with_columns(actual=normalize(pl.col("rawActual")), expected=normalize(pl.col("rawExpected")))
        return answers.with_columns(isUsable=is_usable).select(**score_columns)

    return ColumnScorer(score_batch, spec, OUTPUT_COLUMNS + REFERENCE_COLUMNS, output_mode=output_mode)

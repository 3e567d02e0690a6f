"""Whether an extracted final answer equals the reference's, as text, as a number or as an expression."""

import polars as pl

from evalkit.scorers.builtin.expressions import SCALE_WORDS, SUPERSCRIPTS, are_equivalent
from evalkit.scorers.builtin.extraction import FACTORIAL_SIGN
from evalkit.scorers.builtin.numbers import NUMBER, PLAIN_NUMBER, is_same_number, normalize_amounts
from evalkit.scorers.builtin.units import CURRENCY_SIGNS, UNIT, are_units_compatible

_STYLED = r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}"
_CLAUSE_END = r"[.!。][*\"”)$]*\s+|。| [✅✔🎉😊]\ufe0f?$|,? (?:because|since) |, (?:as|which|so) | \(\pL{3}"
_TITLE = "(?:St|Ste|Mt|Ft|Dr|Mr|Mrs|Ms|Prof|Gen|Sen|Rev|Capt|Lt|Sgt|Col|Gov)"
# A period at the delimiter that continues a name, as in "St. Louis", "U.S. Virgin Islands", "J. K. Rowling" or "No. 5".
_PERIOD_IN_NAME = (
    rf"^(?i:(?:the )?{_TITLE})\ufdd0\.|\b(?:{_TITLE}|(?:\pL\.)+\pL)\ufdd0\.(?: +\p{{Lu}}\pL*)+(?:[.,]|$)"
    r"|^\p{Lu}\ufdd0\. \p{Lu}\.|^No\ufdd0\. [0-9]+$|\bvs?\ufdd0\."
)
_RETRACTION = (
    r"(?i)(?:[.!。]\s+|[。(])(?:or|not|wait|no,|actually|alternatively|maybe|perhaps|correction|sorry|=)(?:\W|$)"
)
_UNIT = rf"(?:{UNIT}|" + r" ?(?:%|°[CF]?|\^\{?\\circ\}?)|(?: +\pL[\pL/'’-]*(?:\^\{?[23]\}?|[²³])?){1,8})$"
# Words that change or qualify a number, so that the answer is not that number.
_QUALIFIER = (
    r"(?i)\b(?:or|not|no|never|cannot|unable|unknown|wrong|incorrect|maybe|perhaps|but|if|unless|except|plus|minus"
    r"|negative|over|under|above|below|than|least|most|twice|double|root|log|ln|sin|cos|tan|squared|cubed|factorial|pi"
    rf"|half|halves|thirds?|quarters?|fourths?|fifths?|tenths?|(?:{'|'.join(SCALE_WORDS)})(?:th)?s?|[bknxyz])\b"
    r"|n['’]t\b|π|^ [aei]$|^ (?:is|was|would)\b|\bup to\b"
)
_LEADING_WORDS = rf"^(?:(?:\pL[\pL'’]*,? +){{2,12}}|(?i:about|approximately|exactly) )[{CURRENCY_SIGNS}]?"
_LEADING_CALCULATION = rf"^[0-9(][0-9.,() ]*(?:(?:[-+*/×÷]|\\times|\\div|\\cdot)[0-9.,()$ ]+)+= ?[{CURRENCY_SIGNS}]?"
_MATH_NOTATION = rf"[\\^√π{SUPERSCRIPTS}]|sqrt|[0-9][a-z]\b|\b[a-z] ?[+*] ?\w\b|\b\w ?[+*] ?[a-z]\b"
_ASSIGNMENT = r"^[A-Za-z] ?= ?"


def strip_markup(answer: pl.Expr) -> pl.Expr:
    """Remove emphasis, quotes, LaTeX wrappers, a leading currency sign and final punctuation."""
    unstyled = (
        answer.str.replace_all(_STYLED, "$1")
        .str.replace_all(r"\\(?:left|right)(?-u:\b)|\\!|\\displaystyle|\*\*(?-u:\B)|(?-u:\B)\*\*", "")
        .str.replace_all(r"\\[()\[\]]|\\([$% ])", "$1")
        .str.replace_all(r"\\[,;] ?(\pL)", " $1")
    )
    return _trim_answer(normalize_amounts(unstyled))


def is_same_answer(actual: pl.Expr, expected: pl.Expr) -> pl.Expr:
    """Whether `actual` equals `expected`, or does so up to the end of a sentence. Both come from `strip_markup`."""
    pairs = pl.struct(actual=actual, expected=expected)
    return pairs.map_batches(_compare_answers, pl.Boolean, is_elementwise=True)


def _trim_answer(answer: pl.Expr) -> pl.Expr:
    trimmed = answer.str.replace_all(rf"^(?:[\s*`{CURRENCY_SIGNS}]|US\$)+|[\s*`$.。]+$", "")
    return trimmed.str.replace(r'^["“]([^"“”]+?)\.?["”]?$|^\(([A-Z])\)$', "${1}${2}")


def _compare_answers(pairs: pl.Series) -> pl.Series:
    actual, expected = pl.col("actual"), pl.col("expected")
    rows = pairs.struct.unnest()
    passed = rows.select(actual.eq_missing(expected) | is_same_number(actual, expected)).to_series()
    # Most answers are identical or both plain numbers, and need none of the slower rules.
    are_plain = pl.all_horizontal(pl.all().str.contains(f"^{PLAIN_NUMBER}$"))
    indexes = rows.select((actual.is_not_null() & ~are_plain & ~passed).arg_true()).to_series()
    return passed if indexes.is_empty() else passed.scatter(indexes, _compare_clauses(rows[indexes]))


def _compare_clauses(rows: pl.DataFrame) -> pl.Series:
    actual, expected = pl.col("actual"), pl.col("expected")
    passed = _compare_values(rows)
    # The reference may contain a period itself, as "St. Louis" does, so the answer keeps as many clauses as it has.
    rows = rows.with_columns(pl.all().str.replace(r"^((?i:yes|no)), ", "$1. "))
    clauses = actual.str.replace_all(f"({_CLAUSE_END})", "\ufdd0$1").str.split("\ufdd0")
    first_clauses = clauses.list.head(expected.str.count_matches(_CLAUSE_END).fill_null(0) + 1).list.join("")
    splits_name = (first_clauses + "\ufdd0" + actual.str.strip_prefix(first_clauses)).str.contains(_PERIOD_IN_NAME)
    is_shortenable = actual.str.contains(f"{_CLAUSE_END}|!$") & ~actual.str.contains(_RETRACTION) & ~splits_name
    indexes = rows.select((is_shortenable & ~passed).arg_true()).to_series()
    if indexes.is_empty():
        return passed
    shortened = rows[indexes].select(actual=_trim_answer(first_clauses.str.strip_suffix("!")), expected=expected)
    return passed.scatter(indexes, _compare_values(shortened))


def _compare_values(rows: pl.DataFrame) -> pl.Series:
    actual, expected = pl.col("actual"), pl.col("expected")
    # "x = 5" equals "5", but not "y = 5".
    has_one_assignment = actual.str.contains(_ASSIGNMENT) != expected.str.contains(_ASSIGNMENT)
    rows = rows.with_columns(
        pl.when(has_one_assignment).then(column.str.replace(_ASSIGNMENT, "")).otherwise(column)
        for column in (actual, expected)
    )
    # "She makes $18 a day" equals a reference that is only the number.
    is_sentence = expected.str.contains(f"^{NUMBER}$") & ~actual.str.extract(f"({_LEADING_WORDS})").str.contains(
        _QUALIFIER
    )
    rows = rows.with_columns(pl.when(is_sentence).then(actual.str.replace(_LEADING_WORDS, "")).otherwise(actual))
    # "6 × 7 = 42" equals a reference that is only the result.
    result = actual.str.replace(_LEADING_CALCULATION, "")
    rows = rows.with_columns(pl.when(expected.str.contains(f"^{NUMBER}$")).then(result).otherwise(actual))
    rows = rows.with_columns(
        _extract_unit(column).alias(name) for column, name in ((actual, "actualUnit"), (expected, "expectedUnit"))
    )
    actual_unit, expected_unit = pl.col("actualUnit"), pl.col("expectedUnit")
    units_agree = are_units_compatible(actual_unit, expected_unit)
    is_same_quantity = is_same_number(actual.str.strip_suffix(actual_unit), expected.str.strip_suffix(expected_unit))
    is_same = (_compact_answer(actual) == _compact_answer(expected)) | (units_agree & is_same_quantity)
    passed = rows.select(is_same.fill_null(False)).to_series()

    is_expression = actual.str.contains(_MATH_NOTATION) | expected.str.contains(_MATH_NOTATION)
    indexes = rows.select(
        (is_expression & actual.is_not_null() & expected.is_not_null() & ~passed).arg_true()
    ).to_series()
    equivalent = [are_equivalent(*pair) for pair in rows[indexes].select(actual, expected).iter_rows()]
    return passed.scatter(indexes, equivalent) if equivalent else passed


def _extract_unit(answer: pl.Expr) -> pl.Expr:
    """The unit after the number that `answer` starts with, or an empty string."""
    rest = answer.str.replace(f"^{NUMBER}", "")
    is_unit = (rest != answer) & rest.str.contains(f"^{_UNIT}") & ~rest.str.contains(_QUALIFIER)
    return pl.when(is_unit).then(rest).otherwise(pl.lit(""))


def _compact_answer(answer: pl.Expr) -> pl.Expr:
    """Lower case, without the spaces around punctuation and the variants of `\\frac` and `!`."""
    lowercase = answer.str.to_lowercase().str.replace_all(r"\\[dt]frac", r"\frac").str.replace_all(r"\\[,;]", " ")
    lowercase = lowercase.str.replace_all(FACTORIAL_SIGN, "!", literal=True)
    return lowercase.str.replace_all(r"\s*([^\w\s.])\s*", "$1").str.replace_all(r"\s+", " ").str.strip_chars()

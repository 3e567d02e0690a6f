"""Text normalization, so that differences in notation do not change a built-in scorer's result."""

import re

import polars as pl

from evalkit.scorers.parsing import parse_stored_value
from evalkit.values import JSON, TEXT

TEXT_COLUMNS = ("output", "expectedOutput")
IS_NUMBER = pl.col("expectedOutputType").eq(JSON) & pl.col("expectedOutput").str.contains(r"^-?\d")
"""Whether the reference is a number, and not the text of one."""

# A number keeps its sign and the punctuation between its digits: without them -1.5 would equal 15, and 3-4 equal 34.
_PUNCTUATION = r"((?:(?-u:\B)(?:-\p{Sc}?|\.))?\d+(?:\p{P}+\d+)*)|\p{P}"
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\["\\/bfnrt]')
_MAX_NESTED_ENCODINGS = 4


def normalize_notation(batch: pl.DataFrame) -> pl.DataFrame:
    """Compose both sides' Unicode, and give a typed boolean or whole float the spelling of its counterpart.

    The float 5.0 becomes `5`, and the text `True` becomes `true` if the other side is a boolean.
    """
    columns = []
    for column, other_column in (TEXT_COLUMNS, TEXT_COLUMNS[::-1]):
        text = pl.col(column)
        is_whole_float = pl.col(f"{column}Type").eq(JSON) & text.str.ends_with(".0") & (text != pl.col(other_column))
        other_is_boolean = pl.col(f"{other_column}Type").eq(JSON) & pl.col(other_column).is_in(["true", "false"])
        if not batch.select((is_whole_float | other_is_boolean).any()).item():
            continue
        columns.append(
            pl.when(is_whole_float)
            .then(text.str.strip_suffix(".0"))
            .when(other_is_boolean)
            .then(text.str.replace(r"(?i)\btrue\b", "true").str.replace(r"(?i)\bfalse\b", "false"))
            .otherwise(text)
        )
    batch = batch.with_columns(columns)
    return batch.with_columns(compose_unicode(batch[column]) for column in TEXT_COLUMNS)


def compose_unicode(texts: pl.Series) -> pl.Series:
    """Convert to NFC. Text below U+0300 is in that form already, and skipping it saves a slow pass."""
    indexes = texts.str.contains(r"[^\x00-\u02ff]").arg_true()
    if indexes.is_empty():
        return texts
    return texts.clone().scatter(indexes, texts.gather(indexes).str.normalize("NFC"))


def normalize_text(
    text: pl.Expr,
    *,
    ignore_case: bool = False,
    ignore_whitespace: bool = False,
    ignore_punctuation: bool = False,
    ignore_articles: bool = False,
) -> pl.Expr:
    if ignore_case:
        text = text.str.to_lowercase()
    if ignore_punctuation:
        text = normalize_numbers(text).str.replace_all(_PUNCTUATION, "${1}")
    if ignore_articles:
        text = text.str.replace_all(r"(?i)\b(?:a|an|the)\b", "")
    if ignore_whitespace or ignore_punctuation or ignore_articles:
        text = text.str.replace_all(r"\s{2,}|[^\S ]", " ").str.strip_chars()
    return text


def normalize_numbers(text: pl.Expr) -> pl.Expr:
    """Remove thousands separators and a fractional part of zeros, and write dashes before digits as `-`."""
    grouped_digits = "([0-9]),([0-9]{3})" + "(?:,([0-9]{3}))?" * 6 + r"(?-u:\b)"
    text = text.str.replace_all(grouped_digits, "$1$2$3$4$5$6$7$8")
    text = text.str.replace_all(r"([0-9])\.0+([^0-9A-Za-z.]|\.[^0-9]|\.?$)", "${1}${2}")
    return text.str.replace_all(r"[−–]([0-9$€£])", "-${1}")


def unescape_json(texts: pl.Series) -> pl.Series:
    """Resolve the escapes in texts that contain JSON strings, including JSON that is nested in a string."""
    indexes = (texts.str.contains("\\", literal=True) & texts.str.contains('"', literal=True)).arg_true()
    if indexes.is_empty():
        return texts
    return texts.clone().scatter(indexes, list(map(_unescape, texts.gather(indexes))))


def unescape_structured(texts: pl.Series) -> pl.Series:
    """`unescape_json` for the texts that are JSON objects or lists. In other text, a backslash may be LaTeX."""
    is_structured = texts.str.contains(r"^\s*(?:\[\s*)*\{?\s*\"") & texts.str.contains(r"[\]}]\s*$")
    if not is_structured.any():
        return texts
    return unescape_json(texts.set(~is_structured.fill_null(False), None)).fill_null(texts)


def _unescape(text: str) -> str:
    for _ in range(_MAX_NESTED_ENCODINGS):
        has_nested_json = '\\"' in text
        text = _ESCAPES.sub(_decode_escape, text)
        if not has_nested_json:
            break
    return text


def _decode_escape(match: re.Match[str]) -> str:
    return str(parse_stored_value(f'"{match[0]}"', TEXT))

"""Parsing of scores and other numbers in table cells."""

import polars as pl

from evalkit.errors import DataFormatError
from evalkit.formats.table import Table
from evalkit.values import TEXT

_BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "pass", "passed", "yes", "y", "correct", "wahr", "vrai", "verdadero", *"✓✔✅"), "1"),
    **dict.fromkeys(("false", "fail", "failed", "no", "n", "incorrect", "falsch", "faux", "falso", *"✗✘❌"), "0"),
}
MISSING_VALUES = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_GROUPED_NUMBER = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+(%s\d*)?$"


def parse_numbers(table: Table, name: str) -> pl.Series:
    """Parse a column as floats. Pass and fail words are 1 and 0, `85%` is 0.85, and a blank or `N/A` is null."""
    column = table.get_column(name)
    text = (
        column.text.str.normalize("NFKC").str.to_lowercase().str.replace("−", "-").str.strip_chars(" \t\r\n$€£\ufe0f")
    )
    text = text.replace(MISSING_VALUES, None).str.replace_all(
        r"[ '](\d{3})\b", "$1"
    )  # Thousands, as in 1 234 and 1'234.
    is_percent = text.str.ends_with("%").fill_null(False)
    text = text.str.strip_suffix("%").str.strip_chars().replace(_BOOLEAN_WORDS)
    is_text = column.kind.eq_missing(TEXT)
    if table.decimal or text.filter(is_text).str.contains(",").any():
        decimal = table.decimal or _detect_decimal_separator(table, name, text)
        decimal_pattern, group_pattern = (",", r"\.") if decimal == "," else (r"\.", ",")
        is_grouped = text.str.contains(_GROUPED_NUMBER % (group_pattern, decimal_pattern)).fill_null(False) & is_text
        if table.is_grid and table.unit == "row":  # Numeric workbook cells use a decimal point in every locale.
            is_grouped &= text.str.contains(",").fill_null(False)
        text = text.str.replace_all(group_pattern, "").zip_with(is_grouped, text).str.replace(decimal_pattern, ".")
    values = text.cast(pl.Float64, strict=False)
    if (is_invalid := text.is_not_null() & ~values.is_finite().fill_null(False)).any():
        raise DataFormatError(
            f'{table.name}, {table.format_location(is_invalid)}: "{name}" holds '
            f'"{column.text.filter(is_invalid)[0]:.40}", which is neither a number nor pass or fail. '
            "Fix the cell, leave it empty, or select another column."
        )
    return (values / 100).zip_with(is_percent, values).alias("value")


def _detect_decimal_separator(table: Table, name: str, text: pl.Series) -> str:
    """Return "," for cells like `0,5` or `1.234,5`, and "." for `0.5` or `1,234.5`. `1,234` is ambiguous."""
    matches_grouping = {
        separator: text.str.contains(_GROUPED_NUMBER % patterns)
        for separator, patterns in {",": (",", r"\."), ".": (r"\.", ",")}.items()
    }
    decimal_separators = [
        separator
        for separator in ",."
        if (text.str.contains(separator, literal=True) & ~matches_grouping[separator]).any()
    ]
    is_ambiguous = text.str.contains(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$").fill_null(False)
    if len(decimal_separators) == 1:
        return decimal_separators[0]
    if not is_ambiguous.any():
        return "," if decimal_separators else "."
    raise DataFormatError(
        f'{table.name}, {table.format_location(is_ambiguous)}: in "{name}", {text.filter(is_ambiguous)[0]} could '
        'have a decimal separator or a thousands separator. Pass decimal="," or decimal="." (--decimal).'
    )

"""Common units of measurement, so that `5 km` differs from `5 m` and `5 meters` does not."""

import polars as pl

# Each entry lists the spellings of one unit. A spelling longer than two letters also has a plural.
_UNITS = (
    *("mm millimeter millimetre", "cm centimeter centimetre", "m meter metre", "km kilometer kilometre"),
    *("inch inches", "ft foot feet", "yd yard", "mi mile", "mg milligram", "g gram", "kg kilogram", "oz ounce"),
    *("lb lbs pound", "ml milliliter millilitre", "l liter litre", "gal gallon", "ms millisecond", "s sec second"),
    *("min minute", "h hr hrs hour", "day", "week", "month", "yr year", "kb kilobyte", "mb megabyte", "gb gigabyte"),
    *("tb terabyte", "°c celsius", "°f fahrenheit", "dollar usd", "cent", "euro eur", "% percent"),
)
_SYMBOLS = {
    spelling + suffix: spellings[0]
    for spellings in map(str.split, _UNITS)
    for spelling in spellings
    for suffix in (("", "s") if len(spelling) > 2 else ("",))
}

CURRENCY_SIGNS = "$€£¥₹"
UNIT = rf"(?:%|(?i:{'|'.join(spelling for spelling in _SYMBOLS if spelling != '%')})(?-u:\b))"

_CURRENCY_NAMES = {"dollar": "$", "usd": "$", "euro": "€", "eur": "€", "gbp": "£", "percent": "%"}
_CURRENCY_PREFIX = rf"(?:[{CURRENCY_SIGNS}]|[€£¥₹] |(?-u:\b)(?:USD|EUR|GBP) ?)"
_CURRENCY = rf"{_CURRENCY_PREFIX}[0-9]|[0-9] ?(?:[%€£]|(?i:dollars?|usd|euros?|eur|gbp|cents?|percent)(?-u:\b))"
_AMOUNT = rf"{_CURRENCY_PREFIX}?[0-9][0-9.,]* ?[%€£]?[A-Za-z]*"


def are_currencies_compatible(first: pl.Expr, second: pl.Expr, *, last: bool = False) -> pl.Expr:
    """Whether the first or `last` amounts in two texts have the same currency, or either has none. Never null."""
    # Most references have no currency, and then the longer output need not be searched.
    first = pl.when(second.str.contains(_CURRENCY)).then(first)
    return (_extract_currency(first, last) == _extract_currency(second, last)).fill_null(True)


def _extract_currency(text: pl.Expr, last: bool) -> pl.Expr:
    """Return the currency of the first or last number. Cents and percentages count, since `5%` is not `$5`."""
    text = pl.when(text.str.contains(_CURRENCY)).then(text)
    without_math_delimiters = text.str.replace_all(r"\$([^$]*[^$\\\s])\$([^0-9]|$)", "${1}${2}")
    amounts = without_math_delimiters.str.extract_all(_AMOUNT)
    amount = amounts.list.last() if last else amounts.list.first()
    currency = amount.str.extract(_CURRENCY, 0).str.strip_chars("0123456789 ").str.to_lowercase()
    return currency.str.strip_suffix("s").replace(_CURRENCY_NAMES)


def normalize_unit(unit: pl.Expr) -> pl.Expr:
    """One spelling for each known unit. Other text is only trimmed and lowercased."""
    return unit.str.strip_chars().str.to_lowercase().replace(_SYMBOLS | {"per cent": "%"})


def are_units_compatible(first: pl.Expr, second: pl.Expr) -> pl.Expr:
    """Whether the units are the same, or either number has none."""
    return (first == "") | (second == "") | (normalize_unit(first) == normalize_unit(second))

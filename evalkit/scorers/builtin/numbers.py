"""The number parser of the built-in scorers. Plain numbers are parsed in polars, and others once per distinct text."""

import polars as pl

from evalkit.scorers.builtin.expressions import (
    SCALE_WORDS,
    SUPERSCRIPTS,
    THOUSANDS_SEPARATOR,
    VULGAR_FRACTIONS,
    evaluate_number,
)
from evalkit.scorers.builtin.units import CURRENCY_SIGNS, UNIT


def build_group_pattern(depth: int) -> str:
    """A pattern for balanced braces, nested up to `depth`, as polars' patterns cannot recurse."""
    return r"\{[^{}]*\}" if depth == 1 else rf"\{{(?:[^{{}}]|{build_group_pattern(depth - 1)})*\}}"


# The word boundaries are ASCII's, so that a sign still counts straight after a Chinese or Japanese word.
_END = r"(?-u:\b)"
_SIGN = r"(?:(?-u:\B)[-−–](?:\\?[$€£])?)?"
_UNSIGNED = (
    rf"(?:(?:[1-9][0-9]{{0,2}}(?:{THOUSANDS_SEPARATOR}[0-9]{{3}})+{_END}|[0-9]+)(?:\.[0-9]+)?|(?-u:\B)\.[0-9]+)"
    r"(?:[eE][-+]?[0-9]+)?"
)
PLAIN_NUMBER = _SIGN + _UNSIGNED
"""A number in digits, such as `-$1,234.5` or `1e3`."""

_GROUP = build_group_pattern(4)
_ARGUMENT = rf"(?:{_GROUP}|\([^()]*\)|{_UNSIGNED})"
_SYMBOL = (
    rf"(?:\\[dt]?frac(?:{_GROUP}{_GROUP}| ?[0-9]{{2}})|(?:√|\\?sqrt(?:\[[0-9]+\])?) ?{_ARGUMENT}"
    rf"|π|\\pi{_END}|[{VULGAR_FRACTIONS}])"
)
_EXPONENT = rf"(?:\^[-−]?{_ARGUMENT}|[{SUPERSCRIPTS}]+)"
_FACTOR = rf"(?:{_UNSIGNED}|{_SYMBOL})"
_SCALE_WORD = "|".join(rf"{word}s?{_END}" if word.isascii() else word for word in sorted(SCALE_WORDS, reverse=True))
NUMBER = (
    rf"{_SIGN}(?:[0-9]+ [0-9]+/[0-9]+|{_FACTOR})"
    rf"(?: ?{_SYMBOL}| ?pi{_END}|{_EXPONENT}|(?:[/⁄]| / ){_FACTOR}| ?(?:[x×*·]|\\times|\\cdot) ?10{_EXPONENT})*"
    rf"(?:(?: ?(?i:{_SCALE_WORD}))+|[kKMBT]{_END})?"
)
"""A complete number, with its fraction, root, power or scale word, so that no part is mistaken for the number."""

# A range, date, time, version or decimal comma is one token without a value.
_COMPOUND = rf"{NUMBER}(?:[-–:.,]{NUMBER})*"
_UNIT_EXPONENT = rf"[A-Za-z}}]\^{_ARGUMENT}"
# In "$2k + 1$", the dollar signs delimit LaTeX and the letter is a variable.
_INLINE_MATH_TERM = rf"\${_UNSIGNED} ?[kmbt](?:[^$]*[^\s$(\\])?\$(?:[^0-9]|$)"
# Notation before or after a number which states that the value is not that number.
_EXCLUDING_PREFIX = (
    rf"(?i:(?:{_END}(?:not|never|cannot|(?:other|rather|more|less|fewer|greater|larger|smaller|higher|lower) than)"
    r"|n['’]t|≠|!=|\\neq?|不是|不等于)(?: (?:be|equal|to|exactly|actually))*)"
    rf"(?:[ *({{\\{CURRENCY_SIGNS}]|boxed)*"
)
_EXCLUDING_SUFFIX = rf"(?:![}}$]|(?i: is (?:wrong|incorrect|not (?:correct|right|the answer))){_END})"


def find_numbers(text: pl.Expr, *, split_compounds: bool = False) -> pl.Expr:
    """The list of number tokens in `text`. With `split_compounds`, `3-4` and `1,2` are two tokens each."""
    if not split_compounds:
        return _prepare_text(text).str.extract_all(_COMPOUND)
    split_dates = text.str.replace_all("([0-9]+)/([0-9]+)/([0-9]+)", "$1;$2;$3")
    return _prepare_text(split_dates).str.extract_all(NUMBER)


def find_quantities(text: pl.Expr) -> pl.Expr:
    """Like `find_numbers`, but a token includes a known unit and any notation that `is_excluded` detects."""
    return _prepare_text(text).str.extract_all(f"(?:{_EXCLUDING_PREFIX})?{_COMPOUND}(?: *{UNIT})?{_EXCLUDING_SUFFIX}?")


def split_quantity(token: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """The number and the unit of a token from `find_quantities`. The unit is empty if there is none."""
    quantity = token.str.replace_all(f"^{_EXCLUDING_PREFIX}|{_EXCLUDING_SUFFIX}$", "")
    unit = quantity.str.replace(f"^{_COMPOUND}", "")
    return quantity.str.strip_suffix(unit), unit


def is_excluded(token: pl.Expr) -> pl.Expr:
    """Whether a token from `find_quantities` denotes a value other than its number, as `not 42` and `42!}` do."""
    return token.str.contains(f"^{_EXCLUDING_PREFIX}|{_EXCLUDING_SUFFIX}$")


def normalize_amounts(text: pl.Expr) -> pl.Expr:
    """Rewrite `negative 5`, `-**5**` and a `minus 5` that is not a subtraction as `-5`, and `$5 m` as `$5M`.

    Without a currency sign, a letter in lower case or after a space may be a unit, such as metres or bytes.
    """
    text = text.str.replace_all(r"(?:(?i:negative |(^|is |: )minus )|(^| )[-−]\*\*)([$€£]?[0-9])", "${1}${2}-${3}")
    return text.map_batches(_join_scale_suffixes, pl.String, is_elementwise=True)


def _join_scale_suffixes(texts: pl.Series) -> pl.Series:
    indexes = texts.str.contains(_build_scaled_amount_pattern("[KMBT]")).arg_true()
    if indexes.is_empty():
        return texts
    indexes = indexes.filter(~texts.gather(indexes).str.contains(_INLINE_MATH_TERM))
    joined = texts.gather(indexes)
    for suffix in "KMBT":
        joined = joined.str.replace_all(_build_scaled_amount_pattern(suffix), "${1}" + suffix + "${2}")
    return texts.clone().scatter(indexes, joined)


def _build_scaled_amount_pattern(suffix: str) -> str:
    """Match `$5m`, `$5 MM` and `$5 bn`, but not `$5 T-shirts`. Groups: the amount, and the text after the suffix."""
    return rf"([{CURRENCY_SIGNS}]{_UNSIGNED}) ?(?i:{suffix})[Mn]?($|[^0-9A-Za-z&'’-]|-[^A-Za-z])"


def _prepare_text(text: pl.Expr) -> pl.Expr:
    ascii_digits = normalize_amounts(text).str.replace_many(list("０１２３４５６７８９"), list("0123456789"))
    return ascii_digits.str.replace_all(_UNIT_EXPONENT, "x").str.replace_all(r"\\(?:text|mathrm)\{ ?", " ")


def parse_number(token: pl.Expr) -> pl.Expr:
    """The finite value of a token as a float. Null if it has none, or if the text is not exactly one number."""
    return token.map_batches(_parse_tokens, pl.Float64, is_elementwise=True)


def is_same_number(first: pl.Expr, second: pl.Expr) -> pl.Expr:
    """Whether both texts are numbers with the same value. Never null."""
    return is_within_tolerance(first, second, tolerance=0.0, relative=0.0)


def is_within_tolerance(actual: pl.Expr, expected: pl.Expr, *, tolerance: float, relative: float) -> pl.Expr:
    """Whether `actual` is within `tolerance` of `expected`, or within the share `relative` of it. Never null."""

    def compare(pairs: pl.Series) -> pl.Series:
        tokens = pairs.struct.unnest()
        actual_value, expected_value = map(_parse_tokens, tokens)
        magnitude = expected_value.abs()
        bound = (magnitude * relative).clip(lower_bound=tolerance)
        passed = ((actual_value - expected_value).abs() <= bound + 1e-15 * magnitude).fill_null(False)
        # Floats cannot distinguish long integers, so those are compared exactly.
        if not tokens.select(pl.all_horizontal(pl.all().str.len_bytes() >= 15).any()).item():
            return passed
        is_long = tokens.select(pl.all_horizontal(_strip_formatting(pl.all()).str.contains(r"^-?[0-9]{15,}(\.0+)?$")))
        indexes = is_long.to_series().arg_true()
        integers = tokens[indexes].select(_strip_formatting(pl.all()).str.replace(r"\.0+$", ""))
        exact = [
            left == right or (allowed is not None and len(left) < 400 and abs(int(left) - int(right)) <= allowed)
            for (left, right), allowed in zip(integers.iter_rows(), bound.gather(indexes), strict=True)
        ]
        return passed.scatter(indexes, exact) if exact else passed

    return pl.struct(actual=actual, expected=expected).map_batches(compare, pl.Boolean, is_elementwise=True)


def _strip_formatting(number: pl.Expr) -> pl.Expr:
    return number.str.replace_all(rf"{THOUSANDS_SEPARATOR}|[\\$€£]", "").str.replace("[−–]", "-")


def _parse_tokens(tokens: pl.Series) -> pl.Series:
    if tokens.str.contains(r"^-?[0-9]{1,15}(?:\.[0-9]+)?$").all():
        return tokens.cast(pl.Float64).rename("value")
    token = pl.col("token")
    is_plain = token.str.contains(f"^{PLAIN_NUMBER}$")
    rows = tokens.to_frame("token").with_columns(
        value=pl.when(is_plain).then(_strip_formatting(token).cast(pl.Float64, strict=False)), isPlain=is_plain
    )
    other_tokens = rows.filter(~pl.col("isPlain"))["token"].unique()
    other_tokens = other_tokens.filter(other_tokens.str.contains(f"^{NUMBER}$"))
    values = rows["value"]
    if not other_tokens.is_empty():
        other_values = [None if value is None else float(value) for value in map(evaluate_number, other_tokens)]
        parsed = tokens.replace_strict(other_tokens, pl.Series(other_values, dtype=pl.Float64), default=None)
        values = values.fill_null(parsed)
    return values.set(values.is_infinite().fill_null(False), None)

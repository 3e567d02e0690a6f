r"""Evaluation of a mathematical answer such as `1 1/2`, `5 million`, `2√3` or `\frac{x+1}{2}`.

Arithmetic has a fixed precision and exponent range, so the time is bounded for any input and needs no timeout.
"""

import decimal
import math
import re
import unicodedata
from decimal import Decimal

THOUSANDS_SEPARATOR = r"(?:,|\{,\}|\\,|[\u2009\u202f])"
VULGAR_FRACTIONS = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
SUPERSCRIPTS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
SCALE_WORDS = {
    "dozen": 12,
    "hundred": 10**2,
    "thousand": 10**3,
    "lakh": 10**5,
    "million": 10**6,
    "mln": 10**6,
    "crore": 10**7,
    "billion": 10**9,
    "bln": 10**9,
    "bn": 10**9,
    "trillion": 10**12,
    "quadrillion": 10**15,
    "千": 10**3,
    "万": 10**4,
    "萬": 10**4,
    "百万": 10**6,
    "千万": 10**7,
    "亿": 10**8,
    "億": 10**8,
}
_SCALE_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}

_MAX_LENGTH = 400
# The precision exceeds the exponent range, so integers are exact and 10^300 + 1 differs from 10^300.
_CONTEXT = decimal.Context(
    prec=350, Emax=308, traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow, decimal.Underflow]
)
_RELATIVE_TOLERANCE = Decimal("1e-330")

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"(?<=\d){THOUSANDS_SEPARATOR}(?=\d{{3}}(?!\d))", ""),
        (r"\\?[$€£]|\\(?:left|right|displaystyle|[!,;: ])", ""),
        ("[−–]", "-"),
        (r"[×·⋅]|\\times|\\cdot|(?<=\d) ?x ?(?=10\^)", "*"),
        (r"\*\*", "^"),
        (r"[÷⁄]|\\div", "/"),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
        (r"\\?sqrt", "√"),
        (r"\\pi|(?<![A-Za-z])pi\b", "π"),
        (r"(?<![\d.^/√])(\d+) (\d+/\d+)", r"(\1+\2)"),
        (r"(?<![\d.^/√])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)"),
    )
]
_SCALE = re.compile(rf"(?i) ?({'|'.join(SCALE_WORDS)})s?")
_TOKEN = re.compile(r"(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?|\\[A-Za-z]+|[A-Za-z]{3,}|\S")
_BRACKETS = {"(": ")", "{": "}"}


def evaluate_number(text: str) -> Decimal | None:
    """The value of a number with an optional scale word or suffix, or None if `text` is not one."""
    if scale := _SCALE_SUFFIXES.get(text[-1:].lower()):
        text = f"({text[:-1]})*{scale}"
    elif scale_word := _SCALE.search(text):
        factors = _SCALE.sub(lambda match: f"*{SCALE_WORDS[match[1].lower()]}", text[scale_word.start() :])
        text = f"({text[: scale_word.start()]}){factors}"
    return _evaluate(text, None)


def are_equivalent(first: str, second: str) -> bool:
    """Whether two expressions have equal values at positive, negative and mixed values of their variables."""
    for sample in range(3):
        left, right = _evaluate(first, sample), _evaluate(second, sample)
        if left is None or right is None:
            if sample == 0 or left is not right:  # Later samples may be outside the domain of both.
                return False
        elif abs(left - right) > _RELATIVE_TOLERANCE * abs(right):
            return False
    return True


def _evaluate(text: str, sample: int | None) -> Decimal | None:
    if len(text) > _MAX_LENGTH:
        return None
    text = re.sub(f"[{SUPERSCRIPTS}]+", lambda match: f"^({unicodedata.normalize('NFKC', match[0])})", text)
    text = re.sub(
        rf"(?:(\d+) ?)?([{VULGAR_FRACTIONS}])",
        lambda match: f"({match[1] or 0}+{unicodedata.normalize('NFKC', match[2])})",
        text,
    )
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    try:
        with decimal.localcontext(_CONTEXT):
            return _Parser(_TOKEN.findall(text), sample).parse_sum(end="")
    except (ValueError, ArithmeticError, RecursionError):
        return None


class _Parser:
    """A recursive-descent evaluator. `sample` selects the values of variables; with None, a variable is an error."""

    def __init__(self, tokens: list[str], sample: int | None) -> None:
        self._stack = ["", *reversed(tokens)]
        self._sample = sample

    def parse_sum(self, end: str) -> Decimal:
        value = self._parse_product()
        while self._stack[-1] in ("+", "-"):
            value += self._parse_product()
        if self._stack.pop() != end:
            raise ValueError(f"Expected {end!r}.")
        return value

    def _parse_product(self) -> Decimal:
        value = self._parse_power()
        while (token := self._stack[-1]) not in ("", "+", "-", ")", "}", "]"):
            if token in ("*", "/"):
                self._stack.pop()
            elif token[-1].isdigit():
                raise ValueError("A number cannot follow a factor without an operator.")
            factor = self._parse_power()
            value = value / factor if token == "/" else value * factor
        return value

    def _parse_power(self) -> Decimal:
        if self._stack[-1] in ("+", "-"):
            return -self._parse_power() if self._stack.pop() == "-" else self._parse_power()
        base = self._parse_atom()
        if self._stack[-1] != "^":
            return base
        self._stack.pop()
        return base ** self._parse_power()

    def _parse_atom(self) -> Decimal:
        token = self._stack.pop()
        if token in _BRACKETS:
            return self.parse_sum(end=_BRACKETS[token])
        if token == r"\frac":
            return self._parse_atom() / self._parse_atom()
        if token == "√":
            if self._stack[-1] != "[":
                return self._parse_atom().sqrt()
            self._stack.pop()
            degree = self.parse_sum(end="]")
            return self._parse_atom() ** (1 / degree)
        if token == "π":
            return Decimal(math.pi)
        if len(token) == 1 and token.isalpha() and self._sample is not None:
            is_negative = self._sample == 1 or (self._sample == 2 and ord(token) % 2 == 1)
            return Decimal(math.log(ord(token) + self._sample) ** 3 / 37) * (-1 if is_negative else 1)
        if not token[-1:].isdigit():
            raise ValueError(f"Unexpected token {token!r}.")
        return +Decimal(token)

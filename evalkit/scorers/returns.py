"""Validation of a scorer's return value. An ambiguous value is a scorer error, never a zero."""

import math
import numbers
import reprlib
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from evalkit.definitions.runs import ScorerSpec
from evalkit.scorers.base import Score
from evalkit.values import to_json


class ScoreRecord(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """A row of `store.schemas.SCORE_SCHEMA`."""

    item: int
    attempt: int
    slot: int
    key: str | None = None
    evidence_hash: str | None = None
    score: float | None = None
    passed: bool | None = None
    reasoning: str | None = None
    error: str | None = None
    details: str | None = None
    reused_from: str | None = None


class ScoreFailure(msgspec.Struct, frozen=True):
    """A scorer error with details to store, such as the cost of the failed request."""

    error: str
    details: dict[str, Any]


class ScoreRange:
    """The scores that a spec allows, computed once per scorer."""

    def __init__(self, spec: ScorerSpec) -> None:
        self.low, self.high = spec.range or (-math.inf, math.inf)
        self.accepts_booleans = spec.range in (None, (0, 1))
        self.higher_is_better = spec.higher_is_better

    def __str__(self) -> str:
        return "the finite range" if self.high == -self.low == math.inf else f"{self.low:g} to {self.high:g}"


def apply_return_value(record: ScoreRecord, value: Any, score_range: ScoreRange) -> ScoreRecord:
    """Set the score, or else the error, of `record` from a scorer's return value."""
    if value is True or value is False:
        if score_range.accepts_booleans:
            record.score, record.passed = 1.0 if value else 0.0, value is score_range.higher_is_better
        else:
            record.error = f"The scorer returned {value}, but its range is {score_range}. Return a number."
    elif isinstance(value, (float, int)):
        low, high = score_range.low, score_range.high
        if low - 1e-9 <= value <= high + 1e-9 and math.isfinite(value):
            record.score = float(value if low <= value <= high else min(max(value, low), high))
        else:
            hint = " Set its range with @ek.scorer(range=...)." if math.isfinite(value) else ""
            record.error = f"The scorer returned {value}, which is not a number in {score_range}.{hint}"
    elif isinstance(value, Score):
        _apply_score_object(record, value, score_range)
    elif isinstance(value, ScoreFailure):
        record.error, record.details = value.error, to_json(value.details).decode()
    elif isinstance(value, np.bool_):
        apply_return_value(record, bool(value), score_range)
    elif isinstance(value, numbers.Real | Decimal):
        apply_return_value(record, float(value), score_range)
    elif value is not None:
        record.error = (
            f"The scorer returned {reprlib.repr(value)}. "
            "Return a bool, a number, an ek.Score, None, or a dict of those."
        )
    return record


def _apply_score_object(record: ScoreRecord, score: Score, score_range: ScoreRange) -> None:
    apply_return_value(record, score.value, score_range)
    record.reasoning = None if score.reasoning is None else str(score.reasoning)
    record.details = None if score.details is None else to_json(score.details).decode()
    if score.passed is None or record.error:
        return
    if record.score is None or not isinstance(score.passed, bool | np.bool_):
        record.score, record.passed = None, None
        record.error = f"The scorer returned {reprlib.repr(score)}. `passed` must be a bool, and needs a value."
    else:
        record.passed = bool(score.passed)

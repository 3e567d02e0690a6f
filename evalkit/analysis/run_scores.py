"""The state and value of each call under each score, as arrays, and their aggregation by case."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.label_sample import is_label_scorer, sample_app_errors
from evalkit.analysis.statistics import FloatArray
from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import NotFoundError, format_list, format_suggestion
from evalkit.store.cases import read_cases_at
from evalkit.store.run import StoredRun
from evalkit.store.schemas import APP_FAILED, SCORER_FAILED, UNANSWERED

IntArray = NDArray[np.signedinteger[Any]]


class ScoreState(IntEnum):
    """The outcome of one call under one score."""

    SCORED = 0
    APP_ERROR = 1
    SCORER_ERROR = 2
    UNANSWERED = 3
    SKIPPED = 4
    PENDING = 5


@dataclass(frozen=True)
class ScoreColumn:
    """One score of one run. Each array has an entry per call. Values are in the score's own units, or NaN."""

    name: str
    spec: ScorerSpec
    case_indices: NDArray[np.intp]
    """The index of each call's case within the run."""
    states: NDArray[np.int8]
    values: FloatArray
    """An app error has the worst value if the score has a range."""
    passed: FloatArray
    """1 or 0. All NaN for a score without a pass/fail outcome."""
    is_unsampled: NDArray[np.bool_] | None = None
    """For a label scorer, the app errors outside the labelled sample. They have no value."""

    def count_calls(self, state: ScoreState) -> int:
        return int(np.count_nonzero(self.states == state))

    @property
    def has_repeats(self) -> bool:
        return bool(self.case_indices[-1] < len(self.case_indices) - 1)

    def count_per_case(self, mask: NDArray[np.bool_]) -> IntArray:
        """Count each case's calls for which `mask` is true."""
        return (
            np.bincount(self.case_indices[mask], minlength=self.case_indices[-1] + 1)
            if self.has_repeats
            else mask.view(np.int8)
        )

    def average_per_case(self, values: FloatArray) -> FloatArray:
        """Average `values` over each case's calls, ignoring NaN. A case without any value gets NaN."""
        if not self.has_repeats:
            return values
        is_known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return np.bincount(self.case_indices, np.where(is_known, values, 0.0)) / self.count_per_case(is_known)

    @cached_property
    def case_values(self) -> FloatArray:
        return self.average_per_case(self.values)

    @property
    def scored_values(self) -> FloatArray:
        """`values` without the app errors."""
        return np.where(self.states == ScoreState.SCORED, self.values, np.nan)

    @cached_property
    def pass_counts(self) -> tuple[IntArray, IntArray]:
        """For each case, the number of repeats that passed and the number that passed or failed."""
        return self.count_per_case(self.passed == 1), self.count_per_case(~np.isnan(self.passed))

    def with_scale(self, scale: tuple[float, float] | None, higher_is_better: bool) -> "ScoreColumn":
        """Return the column with another range and direction, which changes the value of each app error."""
        spec = self.spec.replace(range=scale, higher_is_better=higher_is_better)
        if (self.spec.range, self.spec.higher_is_better) == (scale, higher_is_better):
            return self
        worst_score = np.nan if spec.worst_score is None else spec.worst_score
        is_app_error = (self.states == ScoreState.APP_ERROR) & ~self.is_skipped
        return replace(self, spec=spec, values=np.where(is_app_error, worst_score, self.values))

    @property
    def is_skipped(self) -> NDArray[np.bool_]:
        """The calls that the scorer skipped, and the app errors outside a labelled sample."""
        is_skipped = np.asarray(self.states == ScoreState.SKIPPED)
        return is_skipped if self.is_unsampled is None else is_skipped | self.is_unsampled

    @property
    def is_pending(self) -> NDArray[np.bool_]:
        """The calls that were cancelled, or are not executed or scored yet."""
        return np.asarray(self.states == ScoreState.PENDING)

    @property
    def is_unknown(self) -> NDArray[np.bool_]:
        """The calls that have a scorer error or are unanswered."""
        return np.asarray((self.states == ScoreState.SCORER_ERROR) | (self.states == ScoreState.UNANSWERED))


class RunScores:
    """A snapshot of a run's scores, from which a `ScoreColumn` is built for each score."""

    def __init__(self, run: StoredRun) -> None:
        self.stored_run = run
        self.record = run.record
        self.scorer_specs = {spec.name: spec for spec in self.record.plan.scorers}
        results = run.read_results(["stage", "errorKind"])
        state = (
            pl.when(APP_FAILED).then(int(ScoreState.APP_ERROR)).when(UNANSWERED).then(int(ScoreState.UNANSWERED))
        ).otherwise(int(ScoreState.PENDING))
        self._unscored_states = results.select(state.cast(pl.Int8)).to_series().to_numpy()
        self._is_answered = (results["stage"] == "completed").to_numpy()
        self.stage_counts: dict[str, int] = dict(results["stage"].value_counts().iter_rows())
        """The number of calls at each stage."""
        scores = run.read_scores(["item", "slot", pl.col("key").cast(pl.Categorical), "score", "passed", SCORER_FAILED])
        self._rows_by_slot = {slot: rows for (slot,), rows in scores.partition_by("slot", as_dict=True).items()}
        self._empty_rows = scores.clear()
        is_first_repeat = run.items["position"].diff().ne_missing(0)
        self.case_indices = is_first_repeat.cum_sum().to_numpy().astype(np.intp) - 1
        self.cases = run.items.filter(is_first_repeat).select("item", "position", "datasetCaseId")
        """A row for each case, with its first item."""

    def list_named_keys(self, scorer: str) -> list[str]:
        """Return the keys of a scorer that returns several scores."""
        return self._get_score_rows(scorer)["key"].drop_nulls().unique(maintain_order=True).to_list()

    def list_keys(self, scorer: str) -> list[str | None]:
        """Return the named keys, and `None` if the scorer also returned a score without a key or has no keys."""
        keys: list[str | None] = [*self.list_named_keys(scorer)]
        if keys:
            keyless_rows = self._get_score_rows(scorer).filter(pl.col("key").is_null(), pl.col("score").is_not_null())
            return [None, *keys] if self._is_answered[keyless_rows["item"].to_numpy()].any() else keys
        return [None]

    @cached_property
    def columns(self) -> dict[str, ScoreColumn]:
        """Every score, by its name."""
        columns = (self.build_column(scorer, key) for scorer in self.scorer_specs for key in self.list_keys(scorer))
        return {column.name: column for column in columns}

    def build_column(self, scorer: str, key: str | None) -> ScoreColumn:
        """Build the column of one key of `scorer`. `None` selects its score without a key."""
        spec, rows = self.scorer_specs[scorer], self._get_score_rows(scorer)
        states = self._unscored_states.copy()
        values, passed = np.full(len(states), np.nan), np.full(len(states), np.nan)
        stored_rows, rows = rows, rows.filter(self._is_answered[rows["item"].to_numpy()])
        items, has_error = rows["item"].to_numpy(), rows["errored"].to_numpy()
        is_keyless = rows["key"].is_null().to_numpy()
        has_key = is_keyless if key is None else rows["key"].eq_missing(key).to_numpy()
        # An output that was imported without a score is never scored later, so it is skipped and not pending.
        states[self._is_answered if spec.kind == "imported" else items] = ScoreState.SKIPPED
        states[items[has_error & (has_key | is_keyless)]] = ScoreState.SCORER_ERROR
        is_scored = has_key & rows["score"].is_not_null().to_numpy() & ~has_error
        states[items[is_scored]] = ScoreState.SCORED
        values[items[is_scored]] = rows["score"].to_numpy()[is_scored]
        passed[items[is_scored]] = rows["passed"].cast(pl.Float64).to_numpy()[is_scored]
        is_app_error, is_unsampled = states == ScoreState.APP_ERROR, None
        if is_label_scorer(spec):
            has_label = pl.col("score").is_not_null() | pl.col("passed").is_not_null()
            is_labelled = np.zeros(len(states), np.bool_)
            is_labelled[stored_rows.filter(has_label)["item"].to_numpy()] = True
            is_unsampled = is_app_error & ~sample_app_errors(is_app_error, self._is_answered, is_labelled)
            is_app_error = is_app_error & ~is_unsampled
        if spec.worst_score is not None:
            values[is_app_error] = spec.worst_score
        if not is_scored.any() or not np.isnan(passed).all():
            passed[is_app_error] = 0.0
        name = scorer if key is None else f"{scorer}.{key}"
        return ScoreColumn(name, spec, self.case_indices, states, values, passed, is_unsampled)

    def read_cases(self, positions: pl.Series, columns: list[str]) -> pl.DataFrame:
        """Read `columns` of the dataset cases at `positions`, without input overrides."""
        return read_cases_at(self.stored_run.store, self.record.dataset_version_id, positions, columns)

    def count_score_rows(self, scorer: str) -> IntArray:
        """Count for each call the scores that `scorer` returned or skipped by key."""
        return np.bincount(self._get_score_rows(scorer)["item"].to_numpy(), minlength=len(self.case_indices))

    def build_usage_column(self, name: str, measurements: FloatArray) -> ScoreColumn:
        """Wrap a measurement of each call, such as its latency, as a score without a range where lower is better."""
        states = np.where(np.isnan(measurements), ScoreState.SKIPPED, ScoreState.SCORED).astype(np.int8)
        states = np.where(self._is_answered, states, self._unscored_states)
        spec = ScorerSpec(name=name, kind="usage", range=None, higher_is_better=False)
        values = np.where(self._is_answered, measurements, np.nan)
        return ScoreColumn(name, spec, self.case_indices, states, values, np.full(len(values), np.nan))

    def select_columns(self, scorer: str | None) -> list[ScoreColumn]:
        """Return the columns of `scorer`, or all columns if it is `None`."""
        return [self.columns[name] for name in resolve_score_names(scorer, self.columns, f"{self.record.label} has no")]

    def _get_score_rows(self, scorer: str) -> pl.DataFrame:
        return self._rows_by_slot.get(list(self.scorer_specs).index(scorer), self._empty_rows)


def resolve_score_names(
    requested_names: str | Sequence[str] | None, available_names: Iterable[str], error_prefix: str
) -> list[str]:
    """Expand each requested scorer name to the names of its scores. An empty request selects every score.

    Raises:
        NotFoundError: A name matches no score. The message starts with `error_prefix`, such as "The run has no".
    """
    available_names, resolved_names = list(available_names), []
    for scorer in [requested_names] if isinstance(requested_names, str) else requested_names or ():
        if not (names := [name for name in available_names if name == scorer or name.startswith(f"{scorer}.")]):
            hint = (
                format_suggestion(scorer, available_names)
                or f" The scorers are: {format_list(available_names) or 'none'}."
            )
            raise NotFoundError(f'{error_prefix} scorer "{scorer}".{hint}')
        resolved_names += names
    return list(dict.fromkeys(resolved_names or available_names))

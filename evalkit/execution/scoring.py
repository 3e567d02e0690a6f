"""The job handlers of scorers: converting results into jobs, and return values into score records."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import polars as pl
from msgspec.structs import replace

from evalkit.errors import CallError, EvalkitError
from evalkit.execution.failures import format_error_details, format_exception
from evalkit.execution.interfaces import JournalWriter
from evalkit.execution.masking import ScorerMasker
from evalkit.http.backoff import RateLimiter
from evalkit.http.redaction import IS_SCORING
from evalkit.introspection.import_paths import is_async
from evalkit.scorers.base import Scorer
from evalkit.scorers.column import ColumnScorer
from evalkit.scorers.function import FunctionScorer
from evalkit.scorers.judges.cache_keys import hash_endpoint, hash_evidence
from evalkit.scorers.returns import ScoreRange, ScoreRecord, apply_return_value
from evalkit.store.cache import ScoreCache
from evalkit.store.journal import LINE_SEPARATOR
from evalkit.store.rows import build_app_error_scores
from evalkit.store.run import StoredRun
from evalkit.store.schemas import SCORE_SCHEMA, conform_to_schema
from evalkit.values import JSON_ENCODE_ERRORS, to_json

_CaseJob = tuple[Any, ...]
"""The item, the attempt, the `evidenceHash` or None, and then the scorer function's arguments."""


class ScoringHandler(ABC):
    """The `JobHandler` of one scorer.

    On an executor's worker, `masker` is None: the process that owns the journal masks the records.
    """

    function: Callable[..., Any]
    is_async = False
    timeout: float | None = None
    rate_limiter: RateLimiter | None = None

    def __init__(self, scorer: Scorer, slot: int, journal: JournalWriter, masker: ScorerMasker | None) -> None:
        self.slot = slot
        self.write_records = masker.create_writer(journal) if masker else journal.write_verbatim
        self._scorer_spec = scorer.spec
        self._masker = masker

    def create_jobs(self, results: pl.DataFrame) -> Sequence[Any]:
        """Return the jobs for `results`. The scores of failed calls and unscorable results are written immediately."""
        if results.height and not (is_completed := results["stage"] == "completed").all():
            self._write_rows(build_app_error_scores(results, self.slot, self._scorer_spec))
            results = results.filter(is_completed)
        if results.height and self._masker:
            results, errors = self._masker.prepare_batch(results)
            if errors is not None:
                self._write_rows(errors.with_columns(slot=self.slot))
        return self._build_jobs_isolating_errors(results) if results.height else []

    @abstractmethod
    def start_job(self, job: Any, /) -> Sequence[Any]: ...

    @abstractmethod
    def record_result(self, job: Any, value: Any, seconds: float, /) -> None: ...

    @abstractmethod
    def handle_error(self, job: Any, error: BaseException, seconds: float, /) -> None: ...

    @abstractmethod
    def _build_jobs(self, results: pl.DataFrame) -> Sequence[Any]: ...

    def _build_jobs_isolating_errors(self, results: pl.DataFrame) -> Sequence[Any]:
        """Bisect `results` on an exception, so that only the rows that cannot be decoded get a scorer error."""
        try:
            return self._build_jobs(results)
        except EvalkitError:
            raise
        except Exception as error:
            if midpoint := results.height // 2:
                halves = results.head(midpoint), results.slice(midpoint)
                return [job for half in halves for job in self._build_jobs_isolating_errors(half)]
            self._write_rows(_build_error_rows(results, error).with_columns(slot=self.slot))
            return []

    def _write_rows(self, rows: pl.DataFrame) -> None:
        if rows.height:
            lines = pl.struct(column.name for column in rows if column.count()).struct.json_encode() + "\n"
            self.write_records(rows.select(lines.str.join("").cast(pl.Binary)).item())


ScoringHandlerFactory = Callable[[JournalWriter], ScoringHandler]
"""Constructs one scorer's handler for a round's journal."""


class BatchScoringHandler(ScoringHandler):
    """The handler of a `ColumnScorer`. Each job is a frame of results."""

    def __init__(self, scorer: ColumnScorer, slot: int, journal: JournalWriter, *, masker: ScorerMasker) -> None:
        super().__init__(scorer, slot, journal, masker)
        self.function = scorer.score_batch
        self._scorer = scorer

    def start_job(self, batch: pl.DataFrame) -> Sequence[Any]:
        return (batch,)

    def record_result(self, batch: pl.DataFrame, rows: pl.DataFrame, seconds: float) -> None:
        self._write_rows(conform_to_schema(rows.with_columns(slot=self.slot), SCORE_SCHEMA))

    def handle_error(self, batch: pl.DataFrame, error: BaseException, seconds: float) -> None:
        self.record_result(batch, _build_error_rows(batch, error), seconds)

    def _build_jobs(self, results: pl.DataFrame) -> Sequence[pl.DataFrame]:
        return self._scorer.split_batches(results.select("item", "attempt", *self._scorer.columns))


@dataclass(frozen=True)
class CaseScoringSpec:
    """The `HandlerSpec` of a `FunctionScorer`."""

    scorer: FunctionScorer
    slot: int

    def open_worker_handler(self, journal: JournalWriter) -> "nullcontext[CaseScoringHandler]":
        return nullcontext(CaseScoringHandler(self, journal))


class CaseScoringHandler(ScoringHandler):
    """The `RemoteJobHandler` of a `FunctionScorer`. Each job scores one result."""

    def __init__(
        self,
        spec: CaseScoringSpec,
        journal: JournalWriter,
        *,
        masker: ScorerMasker | None = None,
        cache: ScoreCache | None = None,
    ) -> None:
        super().__init__(spec.scorer, spec.slot, journal, masker)
        self.spec = spec
        self.function = spec.scorer.positional_function
        self.is_async = is_async(spec.scorer.function)
        self._score_range = ScoreRange(spec.scorer.spec)
        self._write_verbatim = journal.write_verbatim
        self._cache = cache
        self._endpoint_hash = "" if cache is None else hash_endpoint(spec.scorer.spec.settings["model"])

    def start_job(self, job: _CaseJob) -> Sequence[Any]:
        if not IS_SCORING.get():  # Each worker has its own context, and reading a variable is cheaper than setting it.
            IS_SCORING.set(True)
        return job[3:]

    def record_result(self, job: _CaseJob, value: Any, seconds: float) -> None:
        score = ScoreRecord(job[0], job[1], self.slot, None, job[2])
        try:
            if type(value) is bool or type(value) is float:  # The usual case. It has no text that could need masking.
                return self._write_verbatim(to_json(apply_return_value(score, value, self._score_range)) + b"\n")
            if isinstance(value, dict):
                keyed_scores = [
                    apply_return_value(replace(score, key=str(key)), key_value, self._score_range)
                    for key, key_value in value.items()
                ]
                record = LINE_SEPARATOR.join(map(to_json, keyed_scores or [score]))
            else:
                record = to_json(apply_return_value(score, value, self._score_range))
        except JSON_ENCODE_ERRORS as error:
            self.handle_error(job, error, seconds)
        else:
            self.write_records(record + b"\n")

    def handle_error(self, job: _CaseJob, error: BaseException, seconds: float) -> None:
        message, details = format_exception(error), format_error_details(error)
        self.write_records(to_json(ScoreRecord(job[0], job[1], self.slot, error=message, details=details)) + b"\n")

    def mark_jobs_sent(self, jobs: Sequence[_CaseJob]) -> None:
        """Scoring may be repeated, so it has no dispatch log."""

    def withdraw_jobs(self, jobs: Sequence[_CaseJob]) -> None:
        """A score without a record is already pending."""

    def record_lost_jobs(self, jobs: Sequence[_CaseJob], reason: str) -> None:
        error = CallError(f"The executor returned no result for the batch that contained this score: {reason}")
        for job in jobs:
            self.handle_error(job, error, 0)

    def _build_jobs(self, results: pl.DataFrame) -> Sequence[_CaseJob]:
        arguments = self.spec.scorer.build_arguments(results)
        keys = results["item"].to_list(), results["attempt"].to_list()
        if self._cache is None:
            return list(zip(*keys, itertools.repeat(None), *arguments, strict=False))
        requests = zip(results["repeat"], *arguments, strict=True)
        hashes = [hash_evidence(self._endpoint_hash, *request) for request in requests]
        jobs, cached_rows = list(zip(*keys, hashes, *arguments, strict=True)), self._cache.get_many(hashes)
        reused_rows = [
            row | {"item": item, "attempt": attempt, "slot": self.slot}
            for item, attempt, evidence_hash, *_ in jobs
            for row in cached_rows.get(evidence_hash, ())
        ]
        self._write_rows(pl.DataFrame(reused_rows, schema=SCORE_SCHEMA))
        return [job for job in jobs if job[2] not in cached_rows]


def create_scoring_handler_factory(scorer: Scorer, slot: int, run: StoredRun) -> ScoringHandlerFactory:
    """Bind the masker and the cache, which all rounds of `run` share, to the handler class that suits `scorer`."""
    masker = ScorerMasker(scorer, run)
    if isinstance(scorer, ColumnScorer):
        return functools.partial(BatchScoringHandler, scorer, slot, masker=masker)
    assert isinstance(scorer, FunctionScorer)
    cache = ScoreCache(run, str(scorer.spec.version)) if scorer.spec.reusable else None
    return functools.partial(CaseScoringHandler, CaseScoringSpec(scorer, slot), masker=masker, cache=cache)


def _build_error_rows(results: pl.DataFrame, error: BaseException) -> pl.DataFrame:
    message, details = format_exception(error), format_error_details(error)
    return results.select("item", "attempt", error=pl.lit(message), details=pl.lit(details))

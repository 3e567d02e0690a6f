"""Pairwise judging: a model chooses the better of two outputs. Verdicts are cached, so each is requested once."""

import asyncio
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import polars as pl

from evalkit.errors import CallError
from evalkit.http.redaction import map_strings, redact, redact_error, redact_keys
from evalkit.scorers.blocking import run_coroutine
from evalkit.scorers.judges.base import Judge
from evalkit.scorers.judges.cache_keys import hash_endpoint, hash_evidence
from evalkit.scorers.judges.model import UnusableReplyError
from evalkit.store.cache import VerdictCache
from evalkit.store.directory import Store
from evalkit.values import AnyOf, compute_digest

REVISION = 1
DEFAULT_CRITERIA = "The better answer does what the input asks more correctly and more helpfully."

VERDICT_SCHEMA = {
    "evidenceHash": pl.String,
    "choice": pl.String,
    "reasoning": pl.String,
    "error": pl.String,
    "inputTokens": pl.Int64,
    "outputTokens": pl.Int64,
    "cost": pl.Float64,
    "reused": pl.Boolean,
}

Row = dict[str, Any]


def merge_evidence_pair(first: Row, second: Row) -> Row:
    """Combine the evidence of two app calls into one request, in which `first` is answer A and `second` answer B."""
    evidence = first | second | {"answer-a": first.get("output", ""), "answer-b": second.get("output", "")}
    evidence.pop("output", None)
    if first.get("context") != second.get("context"):
        del evidence["context"]
        evidence |= {"context-a": first.get("context"), "context-b": second.get("context")}
    return evidence


class PairwiseJudge:
    """Requests pairwise verdicts with the model and criteria of `judge`."""

    def __init__(self, store: Store, judge: Judge, concurrency: int) -> None:
        self._model = judge.model
        self._concurrency = concurrency
        self._endpoint_hash = hash_endpoint(judge.model.model)
        self._instructions = (
            f"Two apps answered the same request. Decide which answer is better by these criteria:\n\n"
            f"{judge.criteria}\n\nChoose A, B or tie. Neither an answer's place nor its length makes it better."
        )
        judge_hash = compute_digest([REVISION, judge.criteria, asdict(judge.model)])
        self._cache = VerdictCache(store, judge_hash) if judge.spec.reusable else None
        self.batch_completed_count = 0
        """The number of requests that the current `request_verdicts` call has completed, for progress display."""

    def request_verdicts(self, requests: list[tuple[int, Row]]) -> pl.DataFrame:
        """Return a `VERDICT_SCHEMA` row for each pair of a repeat number and evidence. `choice` is A, B or tie."""
        keys = [hash_evidence(self._endpoint_hash, repeat, evidence) for repeat, evidence in requests]
        cached = self._cache.get_many(keys) if self._cache else {}
        rows = {key: row | {"reused": True} for key, row in cached.items()}
        if pending := {key: evidence for key, (_, evidence) in zip(keys, requests, strict=True) if key not in cached}:
            with self._cache.open_journal() if self._cache else nullcontext():
                rows |= run_coroutine(self._request_concurrently(iter(pending.items())))
        self.batch_completed_count = 0
        return pl.DataFrame([rows[key] | {"evidenceHash": key} for key in keys], VERDICT_SCHEMA)

    async def _request_concurrently(self, pending: Iterator[tuple[str, Row]]) -> dict[str, Row]:
        rows: dict[str, Row] = {}

        async def process_pending() -> None:
            for key, evidence in pending:
                rows[key] = await self._request_verdict(key, evidence) | {"reused": False}
                self.batch_completed_count += 1

        await asyncio.gather(*(process_pending() for _ in range(self._concurrency)))
        return rows

    async def _request_verdict(self, key: str, evidence: Row) -> Row:
        try:
            verdict = await self._model.request_verdict(
                self._instructions, _redact_evidence(evidence), "choice", ("A", "B", "tie")
            )
        except CallError as error:
            if error.is_fatal:
                raise
            usage = error.usage if isinstance(error, UnusableReplyError) else {}
            return {"error": redact_error(str(error))} | usage
        row = {"choice": verdict.value, "reasoning": verdict.reasoning and redact(verdict.reasoning)}
        if self._cache:
            self._cache.put_if_absent(key, row)
        return row | verdict.usage


def _redact_evidence(evidence: Row) -> Row:
    """Mask keys in the evidence. `AnyOf` keeps its type, which tells the judge that there are several references."""
    redacted: Row = map_strings(evidence, redact_keys)
    return {name: AnyOf(value) if isinstance(evidence[name], AnyOf) else value for name, value in redacted.items()}

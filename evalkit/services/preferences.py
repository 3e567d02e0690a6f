"""`ws.prefer`: a judge chooses between two runs' outputs for each case, presented in both orders."""

from typing import Any

import polars as pl

from evalkit.analysis.matching import CaseMatching, match_cases
from evalkit.analysis.results.preference import OUTCOME_SCHEMA, Preference
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores
from evalkit.definitions.requests import MAX_CONCURRENCY
from evalkit.display.blocks import ProgressBar
from evalkit.display.live import show_live_display
from evalkit.errors import InvalidArgumentError, format_count
from evalkit.scorers import llm_judge, resolution
from evalkit.scorers.judges.base import Judge
from evalkit.scorers.judges.pairwise import DEFAULT_CRITERIA, PairwiseJudge, merge_evidence_pair
from evalkit.services.argument_types import ScorerLike
from evalkit.store.cases import read_cases_at
from evalkit.store.directory import Store
from evalkit.store.registry import Registry
from evalkit.store.schemas import APP_FAILED

_BATCH_SIZE = 256
"""The number of pairs whose evidence is held in memory at a time."""
_USAGE_COLUMNS = ("inputTokens", "outputTokens", "cost")

Row = dict[str, Any]


def judge_preference(
    baseline: Run, candidate: Run, judge: Judge, *, concurrency: int, alpha: float, progress: bool | None
) -> Preference:
    if not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InvalidArgumentError(f"concurrency must be from 1 to {MAX_CONCURRENCY}, not {concurrency}.")
    if not 0 < alpha < 1:
        raise InvalidArgumentError(f"alpha must be between 0 and 1, not {alpha}.")
    matching = match_cases(
        RunScores(baseline.stored), RunScores(candidate.stored), include_changed=False, scorers=[judge.spec]
    )
    pairs = _pair_items(baseline, candidate, matching)
    pairwise_judge = PairwiseJudge(candidate.stored.store, judge, concurrency)
    outcome_frames, verdict_frames = [pl.DataFrame(schema=OUTCOME_SCHEMA)], [pairwise_judge.request_verdicts([])]

    def build_progress_bar() -> ProgressBar:
        judged_count = sum(frame.height for frame in outcome_frames) + pairwise_judge.batch_completed_count // 2
        label = f"Judging {format_count(pairs.height, 'pair')} in both orders"
        return ProgressBar(min(judged_count / max(pairs.height, 1), 1), label)

    with show_live_display(build_progress_bar, progress):
        for batch in pairs.iter_slices(max(_BATCH_SIZE, concurrency)):
            baseline_calls = _read_calls(baseline, batch["baselineItem"], judge)
            candidate_calls = _read_calls(candidate, batch["candidateItem"], judge)
            outcomes, verdicts = _judge_batch(batch, baseline_calls, candidate_calls, judge, pairwise_judge)
            outcome_frames.append(outcomes)
            verdict_frames.append(verdicts)
    usage = _sum_usage(pl.concat(verdict_frames))
    return Preference(baseline, candidate, pl.concat(outcome_frames), matching.unmatched, usage, alpha)


def resolve_judge(store: Store, judge: ScorerLike | None, criteria: str | None, reuse: bool) -> Judge:
    """Resolve a model name, a judge or a saved judge's name. Checks the connection, and calls no model."""
    registry = Registry(store, "scorer")
    if judge is None or (
        isinstance(judge, str) and not registry.find(judge) and not registry.find(judge.rpartition("@")[0])
    ):
        judge = llm_judge(DEFAULT_CRITERIA if criteria is None else criteria, model=judge)
    elif criteria is not None:
        raise InvalidArgumentError("`judge` has criteria of its own. Remove criteria=, or pass a model name as judge=.")
    scorer = resolution.resolve_scorer(store, judge)
    if not isinstance(scorer, Judge):
        raise InvalidArgumentError(
            f'"{scorer.name}" is not a model judge. Pass a model name, an llm_judge or a g_eval as judge=.'
        )
    scorer.spec = scorer.spec.replace(reusable=reuse and scorer.spec.reusable)
    return scorer


def _pair_items(baseline: Run, candidate: Run, matching: CaseMatching) -> pl.DataFrame:
    """Pair each repeat of a matched case with the same repeat in the other run."""
    baseline_items = baseline.stored.items.select("datasetCaseId", "repeat", baselineItem="item")
    candidate_items = candidate.stored.items.select("datasetCaseId", "repeat", candidateItem="item")
    matched_items = candidate_items.filter(pl.col("datasetCaseId").is_in(matching.case_ids.implode()))
    return matched_items.join(baseline_items, on=["datasetCaseId", "repeat"], maintain_order="left")


def _read_calls(run: Run, items: pl.Series, judge: Judge) -> list[Row]:
    """Return each item's result with the evidence that the judge would receive.

    The input comes from the dataset, because input overrides apply to only one of the two runs.
    """
    columns = dict.fromkeys(("position", "stage", "errorKind", "output", *judge.columns))
    rows = run.stored.read_results(list(columns), items)
    rows = rows.with_columns(
        read_cases_at(run.stored.store, run.dataset_version_id, rows["position"], ["input", "inputType"])
    )
    calls = rows.select("input", "output", failed=APP_FAILED, answered=pl.col("stage") == "completed").to_dicts()
    evidence_rows = judge.build_evidence_rows(rows)
    return [call | {"evidence": evidence} for call, evidence in zip(calls, evidence_rows, strict=True)]


def _judge_batch(
    batch: pl.DataFrame,
    baseline_calls: list[Row],
    candidate_calls: list[Row],
    judge: Judge,
    pairwise_judge: PairwiseJudge,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the outcome of each pair, and the judge's distinct verdicts."""
    call_pairs = list(zip(baseline_calls, candidate_calls, strict=True))
    outcomes = [_decide_without_model(judge, *calls) for calls in call_pairs]
    undecided_indices = [index for index, outcome in enumerate(outcomes) if outcome is None]
    requests = [
        (batch["repeat"][index], merge_evidence_pair(first["evidence"], second["evidence"]))
        for index in undecided_indices
        for first, second in (call_pairs[index], call_pairs[index][::-1])
    ]
    verdicts = pairwise_judge.request_verdicts(requests)
    for index, verdict_pair in zip(undecided_indices, verdicts.iter_slices(2), strict=True):
        outcomes[index] = _combine_verdicts(*verdict_pair.iter_rows(named=True))
    rows = (
        pair
        | {"input": candidate["input"] or baseline["input"]}
        | {"baselineOutput": baseline["output"], "candidateOutput": candidate["output"]}
        | (outcome or {})
        for pair, (baseline, candidate), outcome in zip(batch.iter_rows(named=True), call_pairs, outcomes, strict=True)
    )
    return pl.DataFrame(rows, OUTCOME_SCHEMA), verdicts.unique("evidenceHash")


def _decide_without_model(judge: Judge, baseline: Row, candidate: Row) -> Row | None:
    """Return the outcome of a pair that needs no model call, and otherwise `None`."""
    calls = baseline, candidate
    if not all(call["answered"] or call["failed"] for call in calls):
        return {"outcome": "unknown", "error": "One of the two calls has no answer."}
    if baseline["failed"] or candidate["failed"]:
        outcome = "tie" if baseline["failed"] == candidate["failed"] else "win" if baseline["failed"] else "loss"
        return {"outcome": outcome, "reasoning": "An app failed, so it has no output.", "appError": True}
    if any(skip_reasons := [judge.get_skip_reason(call["evidence"]) for call in calls]):
        is_skipped = all(skip_reasons) and not any(judge.is_app_context_missing(call["evidence"]) for call in calls)
        return {"outcome": "skipped" if is_skipped else "unknown", "reasoning": skip_reasons[0] or skip_reasons[1]}
    evidence = merge_evidence_pair(baseline["evidence"], candidate["evidence"])
    if evidence == merge_evidence_pair(candidate["evidence"], baseline["evidence"]):
        return {"outcome": "tie", "reasoning": "The outputs are the same."}
    return None


def _combine_verdicts(verdict: Row, swapped_verdict: Row) -> Row:
    """Return the candidate's outcome. The baseline is A in `verdict` and B in `swapped_verdict`."""
    reasonings = {"reasoning": verdict["reasoning"], "swappedReasoning": swapped_verdict["reasoning"]}
    if error := verdict["error"] or swapped_verdict["error"]:
        return reasonings | {"outcome": "unknown", "error": error}
    outcome = {"A": "loss", "B": "win"}.get(verdict["choice"])
    orders_agree = outcome == {"A": "win", "B": "loss"}.get(swapped_verdict["choice"])
    return reasonings | {"outcome": (orders_agree and outcome) or "tie", "ordersAgree": orders_agree}


def _sum_usage(verdicts: pl.DataFrame) -> Row:
    """Total the usage of the verdicts that were not reused. One unknown value makes its total unknown."""
    new_verdicts = verdicts.filter(~pl.col("reused"))
    billed = new_verdicts.filter(pl.col("error").is_null() | pl.col("inputTokens").is_not_null())
    totals = {name: None if billed[name].has_nulls() else billed[name].sum() for name in _USAGE_COLUMNS}
    return {"calls": new_verdicts.height, "reused": verdicts.height - new_verdicts.height, **totals}

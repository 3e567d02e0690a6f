"""Score alignment: which scores of two runs are comparable, and on which scale."""

from collections.abc import Iterable

import numpy as np

from evalkit.analysis.matching import CaseMatching
from evalkit.analysis.run_scores import RunScores, ScoreColumn


def align_scores(
    baseline: RunScores, candidate: RunScores, matching: CaseMatching
) -> tuple[dict[str, tuple[ScoreColumn, ScoreColumn]], dict[str, str | None]]:
    """Pair the score columns of two runs.

    Returns:
        The baseline's and the candidate's column for each comparable score, and for every score the reason that it is
        not comparable, or `None`.
    """
    columns, reasons = {}, {}
    for scorer in candidate.scorer_specs | baseline.scorer_specs:
        for key in list_score_keys((baseline, candidate), scorer):
            name = scorer if key is None else f"{scorer}.{key}"
            old, new = _locate_score(baseline, scorer, key), _locate_score(candidate, scorer, key)
            reasons[name] = _get_incompatibility_reason(baseline, candidate, (old[0], new[0]), matching)
            if reasons[name] is None:
                columns[name] = _convert_to_common_scale(baseline.build_column(*old), candidate.build_column(*new))
    return columns, reasons


def _locate_score(run_scores: RunScores, scorer: str, key: str | None) -> tuple[str, str | None]:
    """Return the scorer name and key under which a run stores a score.

    An imported run stores `rubric.tone` as a separate scorer. Other runs store it as the key `tone` of `rubric`.
    """
    if scorer in run_scores.scorer_specs:
        return scorer, key
    if key is None and (column := run_scores.columns.get(scorer)):
        return column.spec.name, scorer.removeprefix(f"{column.spec.name}.")
    return (
        (f"{scorer}.{key}", None) if key is not None and f"{scorer}.{key}" in run_scores.scorer_specs else (scorer, key)
    )


def list_score_keys(runs: Iterable[RunScores], scorer: str) -> list[str | None]:
    """Return the union of a scorer's keys over `runs`. A run in which it always failed has no keys, and is ignored."""
    runs_with_scorer = [run_scores for run_scores in runs if scorer in run_scores.scorer_specs]
    runs_with_keys = [
        run_scores for run_scores in runs_with_scorer if run_scores.list_named_keys(scorer)
    ] or runs_with_scorer
    return list(dict.fromkeys(key for run_scores in runs_with_keys for key in run_scores.list_keys(scorer)))


def _get_incompatibility_reason(
    baseline: RunScores, candidate: RunScores, scorers: tuple[str, str], matching: CaseMatching
) -> str | None:
    for run_scores, scorer in zip((baseline, candidate), scorers, strict=True):
        if scorer not in run_scores.scorer_specs:
            reference = _format_run_reference(run_scores)
            return f"{run_scores.record.label} has no such scorer. Add it: ws.score({reference}, scorers=[...])."
    old, new = baseline.scorer_specs[scorers[0]], candidate.scorer_specs[scorers[1]]
    reference = _format_run_reference(baseline)
    fix = f"Score both runs with one version: ws.rescore({reference}, scorers=[...]), then compare the new run."
    if old.version and new.version and old.version != new.version:
        return f"The scorer's versions differ: {old.describe_changes(new)} changed. {fix}"
    if old.range and new.range and old.range != new.range:
        ranges = " and ".join(f"{low:g} to {high:g}" for low, high in (old.range, new.range))
        return f"The scores have different ranges: {ranges}. {fix}"
    if not len(matching.case_ids):
        causes = matching.unmatched["cause"].value_counts(sort=True).iter_rows()
        return f"The runs have no case in common ({', '.join(f'{count:,} {cause}' for cause, count in causes)})."
    return None


def _format_run_reference(run_scores: RunScores) -> str:
    """Return a Python expression for the run. A file that is compared without being imported has no run number."""
    return str(run_scores.record.number or f'ws.import_run("{run_scores.record.name}")')


def _convert_to_common_scale(old: ScoreColumn, new: ScoreColumn) -> tuple[ScoreColumn, ScoreColumn]:
    """Give an imported score without a range or direction those of the other run, if its values are in that range."""
    scale = new.spec.range or old.spec.range
    if scale and old.spec.range != new.spec.range:
        values = np.concatenate([old.scored_values, new.scored_values])
        scale = None if ((values < scale[0]) | (values > scale[1])).any() else scale
    higher_is_better = old.spec.higher_is_better and new.spec.higher_is_better
    return old.with_scale(scale, higher_is_better), new.with_scale(scale, higher_is_better)

"""The gate checks that compare a run with its baseline."""

from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from evalkit.analysis.case_deltas import select_representative_items
from evalkit.analysis.gates.checks import Check, format_distinct_value, get_invalid_run_reason, resolve_limits
from evalkit.analysis.label_sample import is_label_scorer
from evalkit.analysis.paired_scores import ScoreComparison
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.run_scores import ScoreState
from evalkit.analysis.statistics import TIE_TOLERANCE
from evalkit.analysis.verdicts import build_verdict_row, format_verdict
from evalkit.definitions.gates import GateConditions
from evalkit.errors import InvalidArgumentError, format_count, format_list
from evalkit.store.cases import scan_cases


def check_against_baseline(
    diff: Comparison, primary_names: list[str], names: Collection[str], conditions: GateConditions
) -> Iterator[Check]:
    """Check that the run has the baseline's cases and scorers, and that no checked score regressed."""
    old, new = diff.run_scores
    if reason := get_invalid_run_reason(old):
        yield Check("baseline", None, False, f"The baseline is not usable: {reason}")
        return
    yield _check_same_cases(diff, conditions.allow_dataset_change)
    drop_limits = resolve_limits(conditions.max_regression, primary_names, names)
    for name in dict.fromkeys([*primary_names, *drop_limits]):
        if not any(name == scorer or name.startswith(f"{scorer}.") for scorer in new.scorer_specs):
            yield Check("baseline", name, False, f"{new.record.label} lacks the scorer {name}, which the baseline has.")
        elif name not in diff.paired_scores:
            yield _build_not_comparable_check(diff, name)
        else:
            comparison = diff.paired_scores[name].compare_means(diff.alpha_for(name), diff.clusters)
            if name in primary_names or comparison.estimate is None:
                yield _check_verdict(diff, name, comparison)
            if not is_label_scorer(diff.columns[name][1].spec):  # The app does not choose which cases get labels.
                yield from _check_new_skips(diff, name)
            if name in drop_limits and comparison.estimate:
                yield _check_max_regression(diff, name, comparison.estimate.mean, *drop_limits[name])


def _check_same_cases(diff: Comparison, allow_change: bool) -> Check:
    run_scores = diff.run_scores[1]
    missing_cases = diff.unmatched.filter(pl.col("cause") != "only in candidate")
    fix = "If the dataset was edited on purpose, pass --allow-dataset-change."
    if allow_change and missing_cases.height and (omitted_count := run_scores.record.typed_metadata.cases_left_out):
        missing_cases = missing_cases.filter(cause="only in baseline")
        omitted_cases = format_count(omitted_count, "case")
        fix = f"It was exported from a run that left out {omitted_cases} of its dataset, so run them."
    elif allow_change and missing_cases.height:
        # A case that is still in the dataset was omitted from the run, which is not a dataset change.
        case_ids = (
            scan_cases(run_scores.stored_run.store, run_scores.record.dataset_version_id)
            .select("datasetCaseId")
            .collect()
        )
        missing_cases = missing_cases.filter(cause="only in baseline").join(
            case_ids, on="datasetCaseId", how="semi", maintain_order="left"
        )
        fix = "They are still in the dataset, so run them."
    if not missing_cases.height:
        return Check(
            "sameCases", None, True, f"The runs have {format_count(len(diff.matching.case_ids), 'case')} in common.", 0
        )
    causes = missing_cases.group_by("cause", maintain_order=True).agg("datasetCaseId").iter_rows()
    description = "; ".join(f"{cause}: {format_list(case_ids, 5)}" for cause, case_ids in causes)
    case_count = format_count(missing_cases.height, "case")
    message = f"{run_scores.record.label} lacks {case_count} of the baseline ({description}). {fix}"
    return Check("sameCases", None, False, message, missing_cases.height)


def _build_not_comparable_check(diff: Comparison, name: str) -> Check:
    reason = diff.summary.filter(scorer=name)["note"].first() or "Neither run has such a score."
    fix = (
        " In a gate, --rescore-baseline does that. If the run was imported, also pass scorers= to ws.gate."
        if len(diff.matching.case_ids)
        else ""
    )
    return Check("baseline", name, False, f"{name} is not comparable with the baseline. {reason!s}{fix}")


def _check_verdict(diff: Comparison, name: str, comparison: ScoreComparison) -> Check:
    """Fail on `worse`, also where unknown scores reduced that verdict to `unclear`."""
    passed = comparison.verdict in ("better", "unclear") and comparison.provisional_verdict != "worse"
    row = build_verdict_row(comparison, diff.alpha_for(name), clustered=diff.cluster is not None)
    message = format_verdict(diff.candidate.label, row | {"scorer": name}, diff.paired_scores[name])
    if passed and comparison.verdict == "unclear":
        size = "a smaller drop" if comparison.detectable else "a drop of any size"
        message += f" The gate could have missed {size}."
    elif passed:
        message += " The interval rules out a drop."
    delta = comparison.estimate.mean if comparison.estimate else None
    return Check(
        "baseline", name, passed, message, delta, failing_items={} if passed else find_regressed_items(diff, name)
    )


def _check_new_skips(diff: Comparison, name: str) -> Iterator[Check]:
    """Fail if the candidate skips cases that the baseline scored."""
    pairs, column, matching = diff.paired_scores[name], diff.columns[name][1], diff.matching
    old, new = pairs.baseline, pairs.candidate
    is_one_sided = (new.skipped_counts > 0) & ((old.skipped_counts == 0) | np.isnan(new.scored_values))
    is_new_skip = is_one_sided & ~np.isnan(old.scored_values)
    if count := int(is_new_skip.sum()):
        case_ids = format_list(matching.case_ids.filter(pl.Series(is_new_skip)).to_list(), 5)
        is_affected = np.isin(column.case_indices, matching.candidate_indices[is_new_skip])
        items = np.flatnonzero((column.states == ScoreState.SKIPPED) & is_affected)
        message = f"{name} skips {format_count(count, 'case')} that it scored in the baseline: {case_ids}."
        yield Check("sameCases", name, False, message, count, failing_items={name: items})


def _check_max_regression(diff: Comparison, name: str, delta: float, limit: float, is_named: bool) -> Check:
    pairs = diff.paired_scores[name]
    limit *= 1 if is_named or limit > 1 else pairs.range_width
    if pairs.range and limit > pairs.range_width + TIE_TOLERANCE:
        raise InvalidArgumentError(
            f"max_regression={limit:g} exceeds the range of {name}, {pairs.range[0]:g} to {pairs.range[1]:g}. "
            "For 2% of the range, write 0.02. To limit a single scorer, write NAME=LIMIT, or pass a dict in Python."
        )
    drop = max(0.0, -delta if pairs.higher_is_better else delta)
    passed = drop <= limit + TIE_TOLERANCE
    message = f"{name} got worse by {format_distinct_value(drop, limit)}" if drop else f"{name} did not get worse"
    message += f"; the limit is {limit:.10g}."
    return Check(
        "maxRegression", name, passed, message, drop, limit, {} if passed else find_regressed_items(diff, name)
    )


def find_regressed_items(diff: Comparison, name: str) -> dict[str, np.typing.NDArray[np.intp]]:
    """Return the candidate's worst item of each regressed case, largest drop first, keyed by `name`."""
    gains = diff.paired_scores[name].gains
    worst_first = np.argsort(gains, kind="stable")[: int((gains < 0).sum())]
    case_indices = diff.matching.candidate_indices[worst_first]
    return {
        name: select_representative_items(diff.columns[name][1], case_indices, np.zeros(len(case_indices), np.bool_))
    }

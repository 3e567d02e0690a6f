"""The checks that stop a gate from passing on a minority of a run's cases."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from evalkit.analysis.gates.baseline_checks import find_regressed_items
from evalkit.analysis.gates.checks import Check, format_distinct_value, resolve_limits
from evalkit.analysis.label_sample import is_label_scorer
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.run_scores import ScoreColumn
from evalkit.analysis.statistics import TIE_TOLERANCE
from evalkit.definitions.gates import ALL_SCORERS, DEFAULT_MAX_SKIPPED, GateConditions
from evalkit.errors import format_count


def check_skipped_cases(
    columns: Mapping[str, ScoreColumn],
    checked_names: Collection[str],
    names: Collection[str],
    conditions: GateConditions,
) -> Iterator[Check]:
    """Fail each checked score that skipped a larger share of the calls than `max_skipped`."""
    checked = [name for name in columns if name in checked_names]
    # Labels usually cover a sample, so the default limit applies to them only when no other score is checked.
    default_limit_names = [name for name in checked if not is_label_scorer(columns[name].spec)] or checked
    limits = resolve_limits({ALL_SCORERS: DEFAULT_MAX_SKIPPED} | conditions.max_skipped, default_limit_names, names)
    for name, (limit, _) in limits.items():
        if (column := columns.get(name)) is None:
            continue
        # Each repeat counts, so that one scored repeat does not hide the skipped repeats of its case.
        is_skipped, unit = column.is_skipped, "call" if column.has_repeats else "case"
        skipped_count, share = int(is_skipped.sum()), float(is_skipped.mean())
        passed = share <= limit + TIE_TOLERANCE
        if passed and not conditions.max_skipped:
            continue
        message = (
            f"{name} skipped {skipped_count:,} of {format_count(len(is_skipped), unit)}: a share of "
            f"{format_distinct_value(share, limit)}, {'at most' if passed else 'above'} {limit:.10g}."
        )
        if not passed:
            message += " If the scorer does not apply to these cases, raise --max-skipped (max_skipped= in Python)."
        failing_items = {name: np.flatnonzero(is_skipped)}
        yield Check("maxSkipped", name, passed, message, share, limit, failing_items)


def check_baseline_coverage(
    diff: Comparison,
    primary_names: Collection[str],
    limited_names: Collection[str],
    drop_limited_names: Collection[str],
) -> Iterator[Check]:
    """Fail a comparison that leaves most cases unchecked, or that has a drop which it lacks the cases to test.

    Args:
        diff: The comparison with the baseline.
        primary_names: The scores whose verdict against the baseline is checked.
        limited_names: The scores with a limit on their mean or pass rate.
        drop_limited_names: The scores with a `max_regression` limit.
    """
    compared = [
        diff.paired_scores[name]
        for name in dict.fromkeys([*primary_names, *drop_limited_names])
        if name in diff.paired_scores
    ]
    if not compared:
        return
    # Cases that the candidate skipped on every compared score are left out, because `max_skipped` governs them.
    columns = [diff.columns[pairs.name][1] for pairs in compared]
    is_scored = [column.count_per_case(~column.is_skipped) > 0 for column in columns]
    is_covered = [
        (pairs.baseline.known_counts > 0) & mask[diff.matching.candidate_indices]
        for pairs, mask in zip(compared, is_scored, strict=True)
    ]
    case_count, covered_count = (int(np.any(masks, axis=0).sum()) for masks in (is_scored, is_covered))
    is_majority_covered = 2 * covered_count >= case_count
    if not is_majority_covered and not limited_names:
        message = (
            f"No condition applies to {case_count - covered_count:,} of {format_count(case_count, 'case')}, because "
            "the baseline has no score for them. Run the baseline on these cases, "
            "or add --min-score or --min-pass-rate."
        )
        yield Check("coverage", None, False, message, covered_count / case_count, 0.5)
    for pairs in compared:
        name, gains = pairs.name, pairs.gains[~np.isnan(pairs.gains)]
        has_limit = name in drop_limited_names or (name in limited_names and is_majority_covered)
        if has_limit or not len(gains) or (drop := -float(gains.mean())) < TIE_TOLERANCE:
            continue
        alpha = diff.alpha_for(name)
        if (
            not pairs.can_detect_drop(alpha, diff.clusters)
            and pairs.compare_means(alpha, diff.clusters).verdict != "worse"
        ):
            message = (
                f"{name} got worse by {drop:.4g} on {format_count(len(gains), 'case')}, and on these cases no drop of "
                "any size could be significant. Add cases to both runs, or set --max-regression to the drop you accept."
            )
            yield Check("power", name, False, message, drop, failing_items=find_regressed_items(diff, name))

"""The `Gate` result: whether a run meets its conditions."""

import os
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalkit.analysis import case_deltas
from evalkit.analysis.gates.baseline_checks import check_against_baseline
from evalkit.analysis.gates.checks import (
    Check,
    check_error_count,
    check_score_limits,
    get_invalid_run_reason,
    resolve_limits,
)
from evalkit.analysis.gates.coverage_checks import check_baseline_coverage, check_skipped_cases
from evalkit.analysis.label_sample import find_label_scorers
from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores, ScoreState, resolve_score_names
from evalkit.analysis.scored_calls import read_scored_calls
from evalkit.definitions.gates import ALL_SCORERS, GateConditions
from evalkit.errors import InvalidArgumentError, format_count, format_list

_CHECK_SCHEMA = {
    **dict.fromkeys(("condition", "scorer"), pl.String),
    "passed": pl.Boolean,
    **dict.fromkeys(("value", "limit"), pl.Float64),
    "message": pl.String,
}


class Gate(Displayable):
    """The result of checking a run against conditions. It is truthy if the run passed.

    Each scorer is checked separately, so a gain on one never offsets a loss on another. Get a gate from
    `Workspace.gate`. The constructor is internal.

    Args:
        run: The run to check.
        conditions: The limits. Without a limit or a baseline, every case must pass.
        baseline: The run to compare with. `None` checks only the limits.
        rescored_from: The original of a rescored `baseline`, whose scorers `run` must also have.

    Example:
        >>> gate = ws.gate("pr", baseline="main", max_regression=0.02)
        >>> assert gate.passed, gate.reasons
    """

    def __init__(
        self, run: Run, conditions: GateConditions, baseline: Run | None = None, *, rescored_from: Run | None = None
    ) -> None:
        _validate_conditions(run, conditions, baseline)
        if baseline is None and not (conditions.min_score or conditions.max_score or conditions.min_pass_rate):
            conditions = conditions.replace(min_pass_rate={ALL_SCORERS: 1.0})
        self.run = run
        """The run that was checked."""
        self.baseline = baseline
        """The run that it was compared with, or `None`."""
        self.conditions = conditions
        """The conditions that were applied, including the default pass rate."""
        self.comparison: Comparison | None = None
        """The comparison with the baseline, or `None` if there is no baseline or the run is not finished and scored."""
        self._run_scores = RunScores(run.stored)
        self._primary_names = list(self._run_scores.columns)
        self._unchecked_names: list[str] = []
        self._checks = self._run_checks(rescored_from or baseline)

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self._checks)

    @property
    def reasons(self) -> list[str]:
        """The message of each failed check. It is empty if the gate passed."""
        return [check.message for check in self._checks if not check.passed]

    @property
    def checks(self) -> pl.DataFrame:
        """A row for each check.

        Columns:

        - `condition`: `finished`, `maxErrors`, `minScore`, `maxScore`, `minPassRate`, `maxSkipped`, `primary`,
          `baseline`, `sameCases`, `maxRegression`, `coverage` or `power`.
        - `scorer`: the score name, or null for a check of the whole run.
        - `passed`: whether the check passed.
        - `value`, `limit`: the measured value and its limit, where the check has them.
        - `message`: the result as a sentence.
        """
        rows = [
            (check.condition, check.scorer, check.passed, check.value, check.limit, check.message)
            for check in self._checks
        ]
        return pl.DataFrame(rows, _CHECK_SCHEMA, orient="row")

    @property
    def headline(self) -> str:
        """The decision as a sentence."""
        against = f" against {self.baseline.label}" if self.baseline else ""
        return f"{self.run.label} {'passed' if self.passed else 'failed'} the gate{against}."

    @property
    def notes(self) -> list[str]:
        """Findings that did not affect the decision, such as a regression of a score that is not primary."""
        notes = [
            f"{name} is not primary, and has {format_count(count, 'scorer error')}."
            for name, column in self._run_scores.columns.items()
            if name not in self._primary_names and (count := column.count_calls(ScoreState.SCORER_ERROR))
        ]
        if self._unchecked_names:
            notes.append(f"No condition applies to {format_list(self._unchecked_names)}.")
        if self.comparison:
            worse_names = self.comparison.summary.filter(~pl.col("primary"), verdict="worse")["scorer"]
            notes += [*(f"{name} is not primary, and is worse." for name in worse_names), *self.comparison.notes]
        return notes

    def worst_cases(self, limit: int = 10) -> pl.DataFrame:
        """Return the cases that contribute most to the failure, taken from the failed checks in round-robin order.

        Args:
            limit: The maximum number of rows.

        Returns:
            A row for each case and score, with `datasetCaseId`, `scorer`, `baseline` (the baseline's score), `score`,
            `input`, `expectedOutput`, `baselineOutput`, `output`, `reasoning`, `error` and the type columns. It is
            empty if the gate passed.
        """
        items_by_check = [
            [(name, int(item)) for item in items[:limit]]
            for check in self._checks
            if not check.passed
            for name, items in check.failing_items.items()
        ]
        selected_items = list(islice(dict.fromkeys(filter(None, chain(*zip_longest(*items_by_check)))), limit))
        rows = pl.DataFrame(selected_items, {"scorer": pl.String, "item": pl.UInt32}, orient="row")
        scores = [
            (self._get_case_score(name, item), *self._read_baseline_result(name, item)) for name, item in selected_items
        ]
        schema = {"score": pl.Float64, "baseline": pl.Float64, "baselineOutput": pl.String}
        score_columns = pl.DataFrame(scores, schema, orient="row").fill_nan(None)
        leading_columns = ("datasetCaseId", "scorer", "baseline", "score", "input", "expectedOutput", "baselineOutput")
        return (
            read_scored_calls(self.run.stored, rows)
            .hstack(score_columns)
            .select(*leading_columns, pl.exclude(leading_columns))
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the gate as JSON-compatible data.

        Returns:
            The keys `passed`, `runId`, `baselineRunId`, `conditions`, `reasons`, `notes`, `checks`, `comparison` (the
            rows of its summary) and `worstCases`.
        """
        return {
            "passed": self.passed,
            "runId": self.run.id,
            "baselineRunId": self.baseline and self.baseline.id,
            "conditions": self.conditions.dump(),
            "reasons": self.reasons,
            "notes": self.notes,
            "checks": self.checks.to_dicts(),
            "comparison": self.comparison and self.comparison.summary.to_dicts(),
            "worstCases": self.worst_cases().to_dicts(),
        }

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the result to a file.

        Args:
            path: The output file. Its extension selects the format: `.xml` (JUnit, with a test case for each check),
                `.md`, `.json`, `.html` or `.txt`.

        Returns:
            The path of the file.

        Raises:
            InvalidArgumentError: The extension is not supported.
            StorageError: The file could not be written.

        Example:
            >>> gate.report("gate.xml")
        """
        return display.write_gate_report(self, Path(path))

    def __bool__(self) -> bool:
        return self.passed

    def _run_checks(self, original: Run | None) -> list[Check]:
        """Run every check. `original` is the baseline before any rescore."""
        columns, conditions = self._run_scores.columns, self.conditions
        if reason := get_invalid_run_reason(self._run_scores):
            errors = [check_error_count(list(columns.values()), conditions.max_errors)] if columns else []
            return [Check("finished", None, False, reason), *(check for check in errors if not check.passed)]
        original_scores = RunScores(original.stored) if original else None
        names = list(columns | (original_scores.columns if original_scores else {}))
        if original != self.baseline:  # The keys of a rescored scorer are those of its new version.
            specs = self._run_scores.scorer_specs
            names = [name for name in names if name in columns or name.rpartition(".")[0] not in specs]
        self._primary_names = resolve_score_names(conditions.primary, names, "The run has no")
        scored_primary_names = [name for name in self._primary_names if name in columns]
        checks = list(check_score_limits(columns, scored_primary_names, names, conditions))
        limited_names = {check.scorer for check in checks if check.scorer}
        if self.baseline and original_scores:
            checks += self._check_baseline(self.baseline, original_scores, names, limited_names)
        else:
            checks += self._check_primary_has_limit(names, limited_names)
        checks += check_skipped_cases(columns, {check.scorer for check in checks if check.scorer}, names, conditions)
        checked_names = {*self._primary_names, *(check.scorer for check in checks)}
        checked_columns = [column for name, column in columns.items() if name in checked_names] or list(
            columns.values()
        )
        finished = Check("finished", None, True, f"{self.run.label} is finished and scored.")
        return [finished, check_error_count(checked_columns, conditions.max_errors), *checks]

    def _check_baseline(
        self, baseline: Run, original_scores: RunScores, names: list[str], limited_names: set[str]
    ) -> list[Check]:
        """Compare the run with `baseline`, set `comparison`, and return the checks that depend on it."""
        run_scores, conditions = self._run_scores, self.conditions
        is_rescored = baseline.id != original_scores.stored_run.id
        baseline_scores = RunScores(baseline.stored) if is_rescored else original_scores
        primary = [
            name for name in self._primary_names if name in baseline_scores.columns or name in run_scores.columns
        ]
        self.comparison = diff = Comparison(
            baseline,
            self.run,
            primary=primary if conditions.primary else None,
            cluster=conditions.cluster,
            alpha=conditions.alpha,
            run_scores=(baseline_scores, run_scores),
        )
        compared_names = self._primary_names
        if not conditions.primary:
            # A label scorer that is missing from the rescored baseline is unpaired too.
            label_names = find_label_scorers(
                [*original_scores.scorer_specs.values(), *run_scores.scorer_specs.values()]
            )
            compared_names = [name for name in compared_names if name not in label_names or name in diff.primary]
            diff.primary = [name for name in primary if name in compared_names]
        checks = list(check_against_baseline(diff, compared_names, names, conditions))
        if get_invalid_run_reason(baseline_scores) is None:
            drop_limits = resolve_limits(conditions.max_regression, compared_names, names)
            checks += check_baseline_coverage(diff, compared_names, limited_names, drop_limits)
        checked_names = {*compared_names, *limited_names}
        self._unchecked_names = [
            name for name in run_scores.columns if name in self._primary_names and name not in checked_names
        ]
        return checks

    def _check_primary_has_limit(self, names: list[str], limited_names: set[str]) -> list[Check]:
        """Return a failed check for each scorer in `conditions.primary` to which no limit applies."""
        self._unchecked_names = [name for name in self._primary_names if name not in limited_names]
        return [
            Check("primary", scorer, False, f"{scorer} is primary, but no condition applies to it. Give it a limit.")
            for scorer in self.conditions.primary
            if set(resolve_score_names(scorer, names, "The run has no")) <= set(self._unchecked_names)
        ]

    def _get_case_score(self, name: str, item: int) -> float:
        column = self.comparison.columns[name][1] if name not in self._run_scores.columns and self.comparison else None
        return float((column or self._run_scores.columns[name]).case_values[self._run_scores.case_indices[item]])

    def _read_baseline_result(self, name: str, item: int) -> tuple[float | None, str | None]:
        """Read the baseline's score and output for the case of `item`."""
        if (diff := self.comparison) is None or name not in diff.columns:
            return None, None
        case_indices = diff.matching.baseline_indices[
            diff.matching.candidate_indices == self._run_scores.case_indices[item]
        ]
        if not len(case_indices):
            return None, None
        column = diff.columns[name][0]
        best_items = pl.Series(
            case_deltas.select_representative_items(column, case_indices, np.ones(1, np.bool_)), dtype=pl.UInt32
        )
        return float(column.case_values[case_indices[0]]), diff.baseline.stored.read_results(
            ["output"], best_items
        ).item()

    def _build_blocks(self) -> Blocks:
        return display.build_gate_blocks(self)


def _validate_conditions(run: Run, conditions: GateConditions, baseline: Run | None) -> None:
    """Reject conditions that cannot be checked or cannot fail, so that they are not silently ignored."""
    if baseline == run:
        raise InvalidArgumentError(
            f"The baseline is {run.label} itself, so no regression could be detected. A name refers to the newest run "
            "with that name. Pass the number of an earlier run, or an exported file."
        )
    baseline_options = {
        "max_regression": conditions.max_regression,
        "allow_dataset_change": conditions.allow_dataset_change,
        "rescore_baseline": conditions.rescore_baseline,
        "cluster": conditions.cluster,
    }
    for name, value in baseline_options.items():
        if value and baseline is None:
            raise InvalidArgumentError(
                f"--{name.replace('_', '-')} ({name}=) needs a baseline. Pass --baseline, or baseline= in Python."
            )

"""`SuiteResults`: a suite's scores, aggregated from metrics to tasks, subgroups and groups."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.analysis.alignment import list_score_keys
from evalkit.analysis.rendering import Blocks, Displayable
from evalkit.analysis.results.comparison import Comparison
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores, ScoreColumn, ScoreState
from evalkit.analysis.summary import compute_known_mean
from evalkit.analysis.verdicts import combine_verdicts
from evalkit.analysis.weighting import normalize_score
from evalkit.store.run import StoredRun
from evalkit.suites.definitions import SuitePart
from evalkit.suites.status import COORDINATES_SCHEMA

if TYPE_CHECKING:
    import altair as alt

ALPHA = 0.05
LEVELS = ("group", "subgroup", "task")
VERSION_LABEL = pl.concat_str("module", "version", separator=": ", ignore_nulls=True)
_METRICS_SCHEMA = {
    **COORDINATES_SCHEMA,
    "metric": pl.String,
    **dict.fromkeys(("mean", "delta", "low", "high"), pl.Float64),
    **dict.fromkeys(("improved", "regressed"), pl.Int64),
    **dict.fromkeys(("verdict", "note"), pl.String),
}
_TASKS_SCHEMA = {
    **COORDINATES_SCHEMA,
    "score": pl.Float64,
    "isAveraged": pl.Boolean,
    "complete": pl.Boolean,
    "verdict": pl.String,
}


class SuiteResults(Displayable):
    """A snapshot of a suite's scores, which `Suite.results` returns.

    A task's score is the mean of its metrics, each normalized to the range from 0 to 1 with 1 as the best. A metric
    with no range has a verdict but is not in the score. A subgroup is the mean of its tasks, and a group of its
    subgroups, whatever their sizes. A score is null if any score below it is missing.

    A version's tasks share an alpha of 0.05. A task, subgroup or group is `worse` if any metric in it is, even if its
    mean rose.

    Args:
        label: The suite run's name and number.
        parts: The suite's combinations of task and version.
        runs: The runs that still exist, by ID.
        baselines: The baseline version of each module, and of the application under `None`.
    """

    def __init__(
        self, label: str, parts: Sequence[SuitePart], runs: Mapping[str, StoredRun], baselines: Mapping[str | None, str]
    ) -> None:
        self.label = label
        """The suite run's name and number."""
        self.baselines = baselines
        """The baseline version of each module by its name, and of the application under `None`."""
        self._parts, self._runs = parts, runs
        self._metric_rows: list[dict[str, Any]] = []
        self._task_rows: list[dict[str, Any]] = []
        for task in dict.fromkeys(part.task for part in parts):
            self._add_task_rows([part for part in parts if part.task == task])
        self.metrics = pl.DataFrame(self._metric_rows, _METRICS_SCHEMA)
        """A row for each task, version and metric, with its unnormalized `mean` and the interval of `delta`."""

    @cached_property
    def rollup(self) -> pl.DataFrame:
        """A row for each version of each group, subgroup and task.

        The columns are `level`, the row's position in the tree, `score`, `baseline`, `delta`, `verdict` and `complete`.
        A row is complete if no app call or score is missing, and no case is skipped in only one of the compared runs.
        """
        levels = [
            pl.DataFrame(self._task_rows, _TASKS_SCHEMA).with_row_index("order").with_columns(level=pl.lit("task"))
        ]
        for depth in (2, 1):
            levels.append(_aggregate_level(levels[-1], LEVELS[:depth]))
        rows = pl.concat(reversed(levels), how="diagonal")
        sort_keys = [pl.col("order").min().over(LEVELS[:depth]) for depth in (1, 2, 3)]
        # The sort is stable, so a group's rows precede its first subgroup, and a subgroup's precede its first task.
        rows = rows.sort(sort_keys, maintain_order=True)
        baseline = pl.Series([self.baselines[module] for module in rows["module"]], dtype=pl.String)
        baseline_score = pl.col("score").filter(pl.col("version") == pl.col("baseline")).first().over(*LEVELS, "module")
        delta = pl.when(pl.col("version") != pl.col("baseline")).then(pl.col("score") - baseline_score)
        rows = rows.with_columns(baseline=baseline).with_columns(delta=delta)
        return rows.select("level", *COORDINATES_SCHEMA, "score", "baseline", "delta", "verdict", "complete")

    @property
    def table(self) -> pl.DataFrame:
        """The scores of `rollup`, with a row for each group, subgroup and task, and a column for each version."""
        rows = self.rollup.select(*LEVELS, "score", column=VERSION_LABEL)
        is_reserved_name = pl.col("column").is_in(LEVELS)
        rows = rows.with_columns(
            column=pl.when(is_reserved_name).then(pl.format("version {}", "column")).otherwise("column")
        )
        return rows.pivot("column", index=list(LEVELS), values="score")

    @property
    def sentences(self) -> list[str]:
        """A sentence for each version that names the tasks on which it differs from its baseline."""
        compared = self.rollup.filter(pl.col("verdict").is_not_null(), level="task").with_columns(name=VERSION_LABEL)
        sentences = []
        for (name, baseline), rows in compared.group_by("name", "baseline", maintain_order=True):
            clauses = [
                f"{verdict} on {', '.join(tasks)}"
                for verdict in ("worse", "better", "not comparable")
                if (tasks := rows.filter(verdict=verdict)["task"].to_list())
            ]
            sentences.append(
                f"Against {baseline}, {name} is {'; '.join(clauses) or 'not clearly different on any task'}."
            )
        return sentences

    def chart(self) -> "alt.TopLevelMixin":
        """Return an Altair heat map of `rollup`."""
        from evalkit.suites.views import build_heat_map

        return build_heat_map(self)

    def to_dict(self) -> dict[str, Any]:
        """Return `sentences`, `rollup` and `metrics` as JSON data."""
        return {"sentences": self.sentences, "rollup": self.rollup.to_dicts(), "metrics": self.metrics.to_dicts()}

    def _add_task_rows(self, parts: list[SuitePart]) -> None:
        """Add the metric rows and the task row for each version of one task."""
        scores = {part.version: RunScores(self._runs[part.run_id]) for part in parts if part.run_id in self._runs}
        baseline = self.baselines[parts[0].module]
        # Every version is averaged over the same columns, or has no score.
        columns_by_version = {version: _get_shared_columns(scores[version], scores.values()) for version in scores}
        ranged_names = sorted(
            {name for columns in columns_by_version.values() for name, column in columns.items() if column.spec.range}
        )
        for part in parts:
            columns = columns_by_version.get(part.version, {})
            means = {name: compute_known_mean(column.case_values) for name, column in columns.items()}
            verdict_rows: dict[str, dict[str, Any]] = {}
            verdict = None if part.version == baseline else "not comparable"
            if part.version != baseline and part.version in scores and baseline in scores:
                verdict_rows = _compare_metrics(scores[baseline], scores[part.version], self._compute_task_alpha(part))
                verdict = combine_verdicts(row["verdict"] for row in verdict_rows.values()) if verdict_rows else None
            self._metric_rows += [
                part.coordinates | verdict_rows.get(name, {}) | {"metric": name, "mean": mean}
                for name, mean in means.items()
            ]
            score = _compute_task_score(ranged_names, means, columns)
            is_complete = (
                part.version in scores
                and not any(
                    column.is_unknown.any() or column.count_calls(ScoreState.PENDING) for column in columns.values()
                )
                and not any(row["unknown"] for row in verdict_rows.values())
                and (score is not None or not ranged_names)
            )
            is_averaged = bool(ranged_names) or not scores
            self._task_rows.append(
                part.coordinates
                | {"score": score, "isAveraged": is_averaged, "complete": is_complete, "verdict": verdict}
            )

    def _compute_task_alpha(self, part: SuitePart) -> float:
        """Divide `ALPHA` among the tasks of a version. The comparison divides each share among the task's metrics."""
        return ALPHA / sum((other.module, other.version) == (part.module, part.version) for other in self._parts)

    def _build_blocks(self) -> Blocks:
        from evalkit.suites.views import build_suite_results_blocks

        return build_suite_results_blocks(self)


def select_baselines(parts: Sequence[SuitePart], requested_names: Sequence[str]) -> dict[str | None, str]:
    """Return each module's baseline: the first of `requested_names` that it has, or else its first version."""
    versions_by_module: dict[str | None, list[str]] = {}
    for part in parts:
        versions_by_module.setdefault(part.module, []).append(part.version)
    return {
        module: next((name for name in requested_names if name in versions), versions[0])
        for module, versions in versions_by_module.items()
    }


def _get_shared_columns(run_scores: RunScores, all_versions: Collection[RunScores]) -> dict[str, ScoreColumn]:
    """Return a column of `run_scores` for each score key that any version has."""
    columns = (
        run_scores.build_column(scorer, key)
        for scorer in run_scores.scorer_specs
        for key in list_score_keys(all_versions, scorer)
    )
    return {column.name: column for column in columns}


def _compare_metrics(baseline: RunScores, candidate: RunScores, alpha: float) -> dict[str, dict[str, Any]]:
    """Return the summary row of each score, by name."""
    if not (baseline.scorer_specs or candidate.scorer_specs):
        return {}
    comparison = Comparison(
        Run(baseline.stored_run), Run(candidate.stored_run), run_scores=(baseline, candidate), alpha=alpha
    )
    return {row["scorer"]: row for row in comparison.summary.iter_rows(named=True)}


def _compute_task_score(
    names: Sequence[str], means: Mapping[str, float | None], columns: Mapping[str, ScoreColumn]
) -> float | None:
    """Return the average of the normalized means of `names`, or None if any is missing."""
    normalized = [normalize_score(mean, columns[name].spec) for name in names if (mean := means.get(name)) is not None]
    return sum(normalized) / len(names) if names and len(normalized) == len(names) else None


def _aggregate_level(rows: pl.DataFrame, levels: Sequence[str]) -> pl.DataFrame:
    """Group `rows` by `levels`, with the mean score and the worst verdict of each group."""
    scores, verdict = pl.col("score").filter("isAveraged"), pl.col("verdict")
    verdicts_by_severity = (
        pl.when((verdict == name).any()).then(pl.lit(name)) for name in ("worse", "not comparable", "better", "unclear")
    )
    return (
        rows.group_by(*levels, "module", "version", maintain_order=True)
        .agg(
            pl.col("order").min(),
            pl.col("isAveraged").any(),
            pl.col("complete").all(),
            score=pl.when(scores.null_count() == 0).then(scores.mean()),
            verdict=pl.coalesce(*verdicts_by_severity),
        )
        .with_columns(level=pl.lit(levels[-1]))
    )

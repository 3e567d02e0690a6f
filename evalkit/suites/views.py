"""Display blocks for a Criteria, a suite's status tree, and a suite's results."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.display.blocks import Block, Chart, Heading, KeyValueList, Paragraph, Table, Tone, Tree, get_tone
from evalkit.display.formatting import format_number
from evalkit.display.live import show_live_display
from evalkit.errors import format_count
from evalkit.suites.criteria import Criteria, Task
from evalkit.suites.results import Suite
from evalkit.suites.rollups import LEVELS, VERSION_LABEL, SuiteResults
from evalkit.suites.status import compute_suite_status

if TYPE_CHECKING:
    import altair as alt

_TASK_PATH = pl.concat_str(*LEVELS, separator=" › ", ignore_nulls=True)


def build_criteria_blocks(criteria: Criteria) -> list[Block]:
    """Return the task tree of `criteria`, and its version names."""
    groups = [
        Tree(
            group.name,
            children=[
                Tree(subgroup.name, children=[*map(_build_task_node, subgroup.tasks)]) for subgroup in group.subgroups
            ],
        )
        for group in criteria.groups
    ]
    versions = {"versions": criteria.versions} | {
        f"module {module.name}": module.versions for module in criteria.modules
    }
    return [
        Tree(criteria.name, children=groups),
        KeyValueList({name: ", ".join(apps) or None for name, apps in versions.items()}),
    ]


def _build_task_node(task: Task) -> Tree:
    module = f", module {task.module}" if task.module else ""
    metrics = ", ".join(map(_format_metric_reference, task.metrics)) or "no metrics"
    return Tree(task.name, note=f"{task.dataset_id}{module}: {metrics}")


def _format_metric_reference(metric: Any) -> str:
    if not isinstance(metric, dict):
        return str(metric)
    return str(metric.get("spec", metric).get("name") or metric.get("type"))


def build_suite_blocks(suite: Suite) -> list[Block]:
    """Return the status tree, followed by the results once the suite has ended with scores."""
    if suite.status == "running" or not (results := suite.results()).metrics.height:
        return [build_status_tree(suite)]
    return [build_status_tree(suite), Heading("Results"), *build_suite_results_blocks(results)]


def display_suite_progress(suite: Suite, progress: bool | None) -> AbstractContextManager[None]:
    """Display the live status tree. Liveness is not checked, because the display ends when the runner does."""
    return show_live_display(lambda: [build_status_tree(suite, check_liveness=False)], progress)


def build_status_tree(suite: Suite, *, check_liveness: bool = True) -> Tree:
    """Return the tree of groups, subgroups, tasks and versions, with the state of each run."""
    rows = suite.read_tree(check_liveness=check_liveness).with_columns(name=VERSION_LABEL).to_dicts()
    statuses = {row["runId"]: row["status"] for row in rows if row["status"] != "deleted"}
    status = compute_suite_status(statuses.values(), len(suite.parts))
    return Tree(suite.label, get_tone(status), status, _build_branches(rows, [*LEVELS, "name"]))


def _build_branches(rows: list[dict[str, Any]], levels: Sequence[str]) -> list[Tree]:
    """Group ordered `rows` by `levels`. This avoids polars, whose calls would each wait for the GIL during a run."""
    level, *lower_levels = levels
    return [
        Tree(name, children=_build_branches(list(branch_rows), lower_levels))
        if lower_levels
        else _build_version_node(list(branch_rows))
        for name, branch_rows in groupby(rows, itemgetter(level))
    ]


def _build_version_node(rows: list[dict[str, Any]]) -> Tree:
    """Summarize one run on a single line, so that a whole suite fits on the screen."""
    run = rows[0]
    fetching = run["fetching"]
    if fetching in ("fetching", "partial"):
        fetching += f" {run['outputs']:,}/{run['calls']:,}"
    if run["status"] in ("interrupted", "cancelled", "deleted"):
        fetching += f" ({run['status']})"
    states = {run["fetching"], *(row["state"] for row in rows)}
    is_incomplete = "partial" in states or any(row["leftOut"] for row in rows)
    tone: Tone = "bad" if "error" in states else "warn" if is_incomplete else get_tone(run["status"])
    return Tree(
        run["name"], tone, " · ".join([fetching, *(_format_metric_state(row) for row in rows if row["metric"])])
    )


def _format_metric_state(row: dict[str, Any]) -> str:
    if row["state"] != "scored":
        return f"{row['metric']} {row['state']}"
    flags = [f"{format_count(row['leftOut'], 'error')} left out"] if row["leftOut"] else []
    flags += [f"{row['pending']:,} to go"] if row["pending"] else []
    return f"{row['metric']} {format_number(row['mean'])}" + (f" ({', '.join(flags)})" if flags else "")


def build_suite_results_blocks(results: SuiteResults) -> list[Block]:
    """Return the verdict sentences, the table of tasks and versions, and the heat map."""
    rows = results.rollup.with_columns(name=VERSION_LABEL)
    cells = rows.with_columns(
        cell=pl.Series([_format_score_cell(row) for row in rows.iter_rows(named=True)], dtype=pl.String)
    )
    # The first column's name is empty, so that it cannot collide with a version's.
    table = cells.select(_TASK_PATH.alias(""), "name", "cell").pivot("name", index="", values="cell").fill_null("")
    warnings = [] if rows["complete"].all() else [Paragraph("* Some scores are missing or left out.", "warn")]
    if results.metrics.is_empty():
        warnings = [Paragraph("Nothing is scored yet. `evalkit suite score` and `ws.suites.score` do that.", "warn")]
    return [*map(Paragraph, results.sentences), Table(table, None), *warnings, Chart(results.chart)]


def build_heat_map(results: SuiteResults) -> "alt.TopLevelMixin":
    """Return the heat map of the score of each task and version."""
    from evalkit.display import charts

    cells = results.rollup.select(_TASK_PATH.alias("task"), VERSION_LABEL.alias("version"), "score")
    title = " ".join(results.sentences[:2]) or f"The scores of {results.label}"
    chart: alt.TopLevelMixin = charts.heat_map(cells, x="version", y="task", value="score", title=title)
    return chart


def _format_score_cell(row: dict[str, Any]) -> str:
    score = "–" if row["score"] is None else f"{row['score']:.3f}"
    delta = None if row["delta"] is None else f"{row['delta']:+.3f}"
    verdict = None if row["verdict"] == "unclear" else row["verdict"]
    return " ".join(filter(None, [score + "*" * (not row["complete"]), delta and f"({delta})", verdict]))

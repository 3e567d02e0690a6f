"""The `RunEstimate` result: the call counts and cost of a run or suite that has not started."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import polars as pl

from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.definitions.runs import RunRecord, ScorerSpec
from evalkit.errors import format_count
from evalkit.store.catalog import list_runs
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun

_RUNS_TO_SEARCH = 5
_TABLE_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("task", "module", "version", "dataset"), pl.String),
    **dict.fromkeys(("cases", "repeats", "outputs"), pl.Int64),
    "metrics": pl.List(pl.String),
    "results": pl.Int64,
    "cost": pl.Float64,
}


class RunEstimate(Displayable):
    """The expected size and cost of a run or a suite. Creating it calls no app and stores nothing.

    Get an estimate from `Workspace.plan` or `ws.suites.plan`. The constructor is internal.

    Args:
        rows: The estimate of each run.
        notes: Warnings from planning.
    """

    def __init__(self, rows: Sequence[dict[str, Any]], notes: Sequence[str] = ()) -> None:
        self.table = pl.DataFrame(rows, _TABLE_SCHEMA)
        """A row for each run.

        Columns:

        - `task`, `module`: the run's task and module in a suite, or null.
        - `version`, `dataset`: the app and the dataset.
        - `cases`, `repeats`, `outputs`: the numbers of cases, repeats and app calls.
        - `metrics`, `results`: the scorer names, and the number of scores.
        - `cost`: the estimated cost in US dollars, or null.
        """
        self.outputs = int(self.table["outputs"].sum())
        """The number of app calls: cases × repeats × versions."""
        self.results = int(self.table["results"].sum())
        """The number of scores: outputs × scorers."""
        self.cost = float(self.table["cost"].sum()) if self.table["cost"].count() else None
        """The cost in US dollars, from the mean cost in the newest earlier run of the same app and of the same judge.

        It excludes an app or judge without such a run, and is `None` if none has one.
        """
        unpriced_names = list(dict.fromkeys(name for row in rows for name in row["unpriced"]))
        unpriced_note = f"The estimate leaves out {', '.join(unpriced_names)}, for which no earlier run has a cost."
        self.notes = [*notes, *([unpriced_note] if unpriced_names and self.cost is not None else [])]
        """Warnings from planning, and the apps and judges that `cost` excludes."""

    @property
    def headline(self) -> str:
        """The estimate as a sentence."""
        cost = "No earlier run gives a cost." if self.cost is None else f"It should cost about ${self.cost:,.4g}."
        return (
            f"This would make {format_count(self.outputs, 'output')} and {format_count(self.results, 'result')}. {cost}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the estimate as JSON-compatible data.

        Returns:
            The keys `expectedOutputs`, `expectedResults`, `estimatedCost`, `runs` (the rows of `table`) and `notes`.
        """
        totals = {"expectedOutputs": self.outputs, "expectedResults": self.results, "estimatedCost": self.cost}
        return totals | {"runs": self.table.to_dicts(), "notes": self.notes}

    def _build_blocks(self) -> Blocks:
        return display.build_estimate_blocks(self)


class CostEstimator:
    """Estimates the cost of app calls and scores from the newest runs of the same app or judge."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._runs = list_runs(store)
        self._get_score_cost = cache(self._find_score_cost)

    def estimate_run(self, record: RunRecord, source_output_count: int | None = None) -> dict[str, Any]:
        """Return a row for `RunEstimate`. A rescore calls no app, and scores `source_output_count` outputs."""
        plan = record.plan
        call_count = plan.cases * plan.repeats if source_output_count is None else 0
        output_count = call_count if source_output_count is None else source_output_count
        prices = {
            spec.name: self._get_score_cost(spec.version) for spec in plan.scorers if _is_remote_model_scorer(spec)
        }
        if call_count and plan.app:
            prices[plan.app.name] = self._find_call_cost(record)
        known_prices = [price for price in prices.values() if price is not None]
        return {
            "version": plan.app and (f"{plan.app.name}@{plan.app.label}" if plan.app.label else plan.app.name),
            "dataset": record.dataset_id or record.dataset_version_id,
            "cases": plan.cases,
            "repeats": plan.repeats,
            "outputs": call_count,
            "metrics": [spec.name for spec in plan.scorers],
            "results": output_count * len(plan.scorers),
            "cost": output_count * sum(known_prices) if known_prices else None,
            "unpriced": [name for name, price in prices.items() if price is None],
        }

    def _find_call_cost(self, record: RunRecord) -> float | None:
        assert record.plan.app is not None
        app_runs = self._runs.filter(pl.col("plan").str.json_path_match("$.app.version") == record.plan.app.version)
        ordered_runs = app_runs.sort(pl.col("datasetId").ne_missing(record.dataset_id), maintain_order=True)
        for run in self._open_recent_runs(ordered_runs):
            if (
                _get_pricing_key(run.stored_record) == _get_pricing_key(record)
                and (costs := run.read_results(["cost"])["cost"]).count()
            ):
                return float(costs.sum()) / costs.count()
        return None

    def _find_score_cost(self, version: str | None) -> float | None:
        for run in self._open_recent_runs(self._runs.filter(pl.col("plan").str.contains(f'"{version}"', literal=True))):
            rows = run.read_scores(["scorerVersion", "details", "reusedFrom"]).filter(scorerVersion=version)
            costs = rows.filter(pl.col("reusedFrom").is_null())["details"].str.json_path_match("$.cost")
            if (costs := costs.cast(pl.Float64, strict=False)).count():
                return float(costs.sum()) / costs.count()
        return None

    def _open_recent_runs(self, runs: pl.DataFrame) -> list[StoredRun]:
        return [StoredRun(self._store, run_id) for run_id in runs["runId"].head(_RUNS_TO_SEARCH)]


def _is_remote_model_scorer(spec: ScorerSpec) -> bool:
    return not str(spec.settings.get("model") or "local/").startswith("local/")


def _get_pricing_key(record: RunRecord) -> Any:
    """Return what determines the price besides the app's code: the prompts' models, and the input overrides."""
    metadata = record.typed_metadata
    prompts = metadata.prompt_config
    if record.plan.app and record.plan.app.kind == "prompt":
        prompts = {slug: config for slug, config in prompts.items() if slug == record.plan.app.settings.get("slug")}
    return {slug: config.get("model") for slug, config in prompts.items()}, metadata.input_overrides

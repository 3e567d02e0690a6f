"""The `Trend` result, and the history of one case over several runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from evalkit.analysis.matching import match_cases
from evalkit.analysis.rendering import Blocks, Displayable, display
from evalkit.analysis.results.run import Run
from evalkit.analysis.run_scores import RunScores, ScoreState, resolve_score_names
from evalkit.analysis.scored_metadata import find_scored_metadata, select_shared_scorers
from evalkit.analysis.summary import INTERVAL_SCHEMA, build_interval_row, estimate_mean
from evalkit.errors import InvalidArgumentError, NotFoundError
from evalkit.store.cases import scan_cases
from evalkit.store.catalog import list_runs
from evalkit.store.directory import Store
from evalkit.store.run import StoredRun
from evalkit.store.schemas import RUN_SCHEMA, build_index_filter

if TYPE_CHECKING:
    import altair as alt

_RUN_SCHEMA = {"run": pl.String(), **{name: RUN_SCHEMA[name] for name in ("runId", "number", "createdAt")}}
_TREND_SCHEMA: dict[str, Any] = {
    "scorer": pl.String,
    **_RUN_SCHEMA,
    "promptVersion": pl.Int64,
    **INTERVAL_SCHEMA,
    "changed": pl.String,
    "status": pl.String,
    "appErrors": pl.Int64,
    "unknown": pl.Int64,
}


class Trend(Displayable):
    """The means of several runs over time, or over the versions of a managed prompt.

    Get a trend from `Workspace.trend`. The constructor is internal.

    Args:
        runs: The runs to include.
        scorer: A scorer or score name. `None` selects every score.
        prompt: The slug of a managed prompt, whose version orders the runs. Runs that did not use it are excluded.
            `None` orders the runs by time.

    Example:
        >>> ws.trend("exact_match", dataset="tickets").chart()
    """

    def __init__(self, runs: Sequence[Run], scorer: str | None = None, prompt: str | None = None) -> None:
        self.prompt = prompt
        """The slug of the prompt whose version orders the runs, or `None`."""
        prompt_versions = {run: _get_prompt_version(run, prompt) for run in runs}
        runs = [run for run in runs if prompt is None or prompt_versions[run] is not None]
        if not runs:
            raise NotFoundError(f'None of these runs used a prompt "{prompt}". `run.metadata` names a run\'s prompts.')
        rows, previous_identities = [], dict[str, tuple[object, object]]()
        previous_scores: dict[str, RunScores] = {}
        for run in sorted(runs, key=lambda run: (prompt_versions[run] or 0, run.created_at, run.number)):
            run_scores = RunScores(run.stored)
            all_cases_hash = _hash_cases(run_scores, run_scores.cases["position"])
            for name, column in run_scores.columns.items():
                cases_hash = all_cases_hash
                if column.is_pending.any():  # The mean of an incomplete run is over a subset of its cases.
                    cases_hash = _hash_cases(
                        run_scores, run_scores.cases["position"].filter(column.count_per_case(~column.is_pending) > 0)
                    )
                identity = cases_hash, column.spec.version
                changed = [
                    part
                    for part, old, new in zip(
                        ("dataset", "scorer"), previous_identities.get(name, identity), identity, strict=True
                    )
                    if old != new
                ]
                if not changed and _has_metadata_change(previous_scores.get(name, run_scores), run_scores, name):
                    changed = ["dataset"]
                if (estimate := estimate_mean(column.case_values, column.spec.range)) is not None:
                    previous_identities[name], previous_scores[name] = identity, run_scores
                rows.append(
                    _build_run_row(run)
                    | build_interval_row(estimate)
                    | {"scorer": name, "promptVersion": prompt_versions[run], "changed": " and ".join(changed) or None}
                    | {"status": run_scores.record.status, "appErrors": column.count_calls(ScoreState.APP_ERROR)}
                    | {"unknown": int((column.is_unknown | column.is_pending).sum())}
                )
        table = pl.DataFrame(rows, schema=_TREND_SCHEMA)
        """A row for each run and score, oldest first.

        Each interval is the run's own. Two runs whose intervals overlap can still differ significantly in a comparison,
        which pairs the cases.

        Columns:

        - `scorer`: the score name.
        - `run`, `runId`, `number`, `createdAt`: the run's label, ID, number and creation time.
        - `promptVersion`: the version of `prompt`, or null.
        - `n`, `mean`, `low`, `high`: the case count, and the mean with its 95% interval.
        - `changed`: `dataset` if the finished cases, inputs, references or scored metadata differ from the previous
          row's, `scorer` if the scorer's version does, `dataset and scorer`, or null. A step at such a row is not
          evidence about the app.
        - `status`: the run's status.
        - `appErrors`: the number of app errors.
        - `unknown`: the number of calls that have a scorer error, or are unanswered or pending.
        """
        names = resolve_score_names(scorer, table["scorer"].unique(maintain_order=True), "None of these runs has a")
        self.table = table.filter(pl.col("scorer").is_in(names), pl.col("n") > 0)
        """A row for each run and score, oldest first. `changed` marks a point that can't be held against the last."""

    def chart(self, *, scorer: str | None = None) -> "alt.TopLevelMixin":
        """Build an Altair chart of each score with its interval. The line breaks where the dataset or scorer changed.

        The x-axis is the prompt version, the time, or the run number if all runs were created within one day.

        Args:
            scorer: A scorer or score name. `None` selects every score of `table`.

        Returns:
            The chart. Its `save` method writes it to a file.

        Raises:
            NotFoundError: `table` has no such `scorer`.
        """
        return display.build_trend_chart(self, scorer=scorer)

    def to_dict(self) -> dict[str, Any]:
        """Return the trend as JSON-compatible data.

        Returns:
            The keys `prompt` and `table`.
        """
        table = self.table.with_columns(pl.col("createdAt").dt.to_string("iso:strict"))
        return {"prompt": self.prompt, "table": table.to_dicts()}

    def _build_blocks(self) -> Blocks:
        return display.build_trend_blocks(self)


def filter_runs(
    store: Store, *, tag: str | None = None, name: str | None = None, dataset: str | None = None
) -> pl.DataFrame:
    """Return the catalog rows of the runs that match every filter that is not `None`, newest first."""
    store.require_exists()
    runs = list_runs(store)
    if tag is not None:
        runs = runs.filter(pl.col("tags").list.contains(tag))
    if name is not None:
        runs = runs.filter(name=name)
    return runs if dataset is None else runs.filter(datasetId=dataset)


def select_runs(
    store: Store,
    runs: Sequence[Run] | None,
    *,
    tag: str | None = None,
    name: str | None = None,
    dataset: str | None = None,
) -> list[Run]:
    """Return the distinct `runs`, or the runs that match the filters if `runs` is `None`."""
    filters = {"tag": tag, "name": name, "dataset": dataset}
    description = " and ".join(f'the {key} "{value}"' for key, value in filters.items() if value is not None)
    if runs is not None and description:
        raise InvalidArgumentError(f"runs= cannot be combined with a filter on {description}. Pass only one of them.")
    if runs is None:
        runs = [Run(StoredRun(store, run_id)) for run_id in filter_runs(store, **filters)["runId"]]
    if not runs:
        raise NotFoundError(f"There is no run{f' with {description}' if description else ''}. `ws.runs` lists them.")
    return list(dict.fromkeys(runs))


def read_case_history(runs: Sequence[Run], case_id: str | int) -> pl.DataFrame:
    """Read the outputs and scores of one case in each of `runs`, oldest first."""
    frames = []
    for run in sorted(runs, key=lambda run: (run.created_at, run.number)):
        if (items := run.stored.items.filter(datasetCaseId=str(case_id))["item"]).is_empty():
            continue
        calls = run.stored.read_results(["item", "repeat", "input", "expectedOutput", "output", "error"], items)
        scores = run.stored.read_scores(
            ["item", "scorer", "scorerVersion", "status", "score", "reasoning", "error"], items
        )
        rows = calls.join(scores.rename({"error": "scorerError"}), on="item", how="left").sort("item", "scorer")
        frames.append(
            pl.DataFrame([_build_run_row(run)], schema=_RUN_SCHEMA).join(
                rows.drop("item"), how="cross", maintain_order="right"
            )
        )
    if not frames:
        raise NotFoundError(f'None of these runs has a case "{case_id}".')
    return pl.concat(frames)


def _build_run_row(run: Run) -> dict[str, Any]:
    return {"run": run.label, "runId": run.id, "number": run.number, "createdAt": run.created_at}


def _get_prompt_version(run: Run, prompt: str | None) -> int | None:
    if prompt is None:
        return None
    version: int | None = run.stored.stored_record.typed_metadata.prompt_config.get(prompt, {}).get("version")
    return version


def _has_metadata_change(previous: RunScores, current: RunScores, score_name: str) -> bool:
    """Whether two runs over the same cases differ in metadata that the scorer of `score_name` reads."""
    if previous.record.dataset_version_id == current.record.dataset_version_id:
        return False
    specs = select_shared_scorers([previous.columns[score_name].spec], [current.columns[score_name].spec])
    if not find_scored_metadata(specs):
        return False
    return not match_cases(previous, current, include_changed=False, scorers=specs).unmatched.is_empty()


def _hash_cases(run_scores: RunScores, positions: pl.Series) -> object:
    """Hash the IDs, inputs and references of the cases at `positions`, ignoring their order and metadata."""
    record = run_scores.record
    rows = scan_cases(run_scores.stored_run.store, record.dataset_version_id).filter(
        build_index_filter("position", positions)
    )
    return rows.select(pl.struct("datasetCaseId", "input", "expectedOutput").hash().bitwise_xor()).collect().item()

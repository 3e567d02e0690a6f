"""DuckDB views over a workspace. The database is in memory, so a query blocks no other process."""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from evalkit.errors import InvalidArgumentError
from evalkit.http.redaction import MASK
from evalkit.store import files
from evalkit.store.catalog import list_runs
from evalkit.store.directory import Store
from evalkit.store.rows import build_empty_part
from evalkit.store.run import StoredRun
from evalkit.store.run_tables import TABLES, Table, list_part_files
from evalkit.store.schemas import CASE_SCHEMA, ITEM_SCHEMA, PUBLIC_RESULT_COLUMNS, PUBLIC_SCORE_COLUMNS

Parts = dict[int, Path | pl.DataFrame]
_RUN_ID = r"regexp_extract(filename, '.*runId=(\w+)', 1) as runId"
_ROUND = r"regexp_extract(filename, '(\d+)\.parquet$', 1)::uinteger as round"
# The SQL form of `rows.HAS_MASK`, for results files without a `masked` column.
_INFERRED_MASKED = f"stage = 'completed' and contains(concat(output, trace), '{MASK}') as masked"


def _quote_columns(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


# The views in dependency order. A name that starts with an underscore is internal.
# Only a run with overlapping rounds has superseded rows, so they are searched for in `_revised_*` only.
_VIEWS = {
    "cases": f"select datasetVersionId, {_quote_columns(CASE_SCHEMA)}, position from _cases",
    "attempts": """
        select runId, datasetCaseId, repeat, * exclude (runId, datasetCaseId, repeat, item, round, trace)
        from _results where stage != 'queued'
    """,
    "_latest": """
        select * from _results anti join (
            select runId, item, round from _revised_results qualify round < max(round) over (partition by runId, item)
        ) using (runId, item, round)
    """,
    "results": f"""
        select runId, {_quote_columns(PUBLIC_RESULT_COLUMNS)} from (
            select i.runId, i.datasetCaseId, i.repeat, i.item, r.number,
                coalesce(i.input, c.input) as input, coalesce(i.inputType, c.inputType) as inputType,
                c.expectedOutput, c.expectedOutputType, c.metadata,
                coalesce(o.stage, 'queued') as stage, coalesce(o.attempt, 0) as attempt,
                o.* exclude (runId, datasetCaseId, repeat, item, stage, attempt)
            from _items i
            join runs r using (runId)
            join _cases c on c.datasetVersionId = r.datasetVersionId and c.position = i.position
            left join _latest o on o.runId = i.runId and o.item = i.item
        )
    """,
    "_current_scores": """
        select * from _scores anti join (
            select runId, item, slot, round from _revised_scores
            join (select runId, item, max(attempt) as latest from _revised_results group by all) using (runId, item)
            qualify round < max(round) over (partition by runId, item, slot) or attempt < latest
        ) using (runId, item, slot, round)
    """,
    # If a scorer with several scores returned none for an item, its single row is repeated for each score.
    "scores": f"""
        select runId, {_quote_columns(PUBLIC_SCORE_COLUMNS)} from (
            select s.* replace (coalesce(k.scorer, s.scorer) as scorer), r.number
            from _current_scores s
            join runs r using (runId)
            left join (
                select distinct runId, slot, scorer, true as keyless from _current_scores where key is not null
            ) k on k.runId = s.runId and k.slot = s.slot and k.keyless = (s.key is null)
        )
    """,
    "spans": """
        select runId, datasetCaseId, repeat, attempt, s.spanId, s.parentId, s.name,
            to_timestamp(s.startedAt) as startedAt, s.durationMs, s.attributes, s.error
        from (
            select runId, datasetCaseId, repeat, attempt, unnest(from_json(trace, '[{
                "spanId": "varchar", "parentId": "varchar", "name": "varchar", "startedAt": "double",
                "durationMs": "double", "attributes": "json", "error": "varchar"
            }]')) as s
            from _latest where trace is not null
        )
    """,
}
_DATASET_ORDER = {"results": "order by number, item", "scores": "order by number, item, slot, scorer"}
# A column may hold text in one row and JSON in the next. DuckDB's own operator would fail on the text.
_SETUP = """
    set TimeZone = 'UTC';
    create macro "->>"(value, path) as json_extract_string(try_cast(value as json), path);
"""


def execute_query(store: Store, sql: str, parameters: Sequence[Any] | dict[str, Any] | None = None) -> pl.DataFrame:
    runs = list_runs(store)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(_SETUP)
        connection.register("runs", runs.to_arrow())
        # Opening every file of a large workspace is slow, and a query of `runs` alone needs none.
        if re.search(r"(?i)\b(cases|results|attempts|scores|spans|show|information_schema)\b", sql):
            _create_file_views(connection, store, [StoredRun(store, run_id) for run_id in runs["runId"]])
            # A query with its own grouping or ordering does not need sorted views.
            order_clauses = {} if re.search(r"(?i)\b(group|order)\s+by\b", sql) else _DATASET_ORDER
            for name, definition in _VIEWS.items():
                connection.execute(f"create view {name} as {definition} {order_clauses.get(name, '')}")
        try:
            rows: duckdb.DuckDBPyRelation | None = connection.sql(sql, params=parameters)
            return pl.DataFrame() if rows is None else rows.pl()
        except (duckdb.Error, pl.exceptions.ComputeError) as error:
            view_names = ", ".join(name for name in ("runs", *_VIEWS) if not name.startswith("_"))
            hint = f"\nThe views are {view_names}." if isinstance(error, duckdb.CatalogException) else ""
            raise InvalidArgumentError(f"The query failed: {error}{hint}") from None


def _create_file_views(connection: duckdb.DuckDBPyConnection, store: Store, runs: list[StoredRun]) -> None:
    parts_by_run = {run.id: {table: _list_parts(run, table) for table in TABLES} for run in runs}
    revised_parts = {
        run_id: tables for run_id, tables in parts_by_run.items() if any(map(_has_overlapping_rounds, tables.values()))
    }
    result_parts = (source for tables in parts_by_run.values() for source in tables["results"].values())
    unflagged_paths = {
        source
        for source in result_parts
        if isinstance(source, Path) and "masked" not in files.scan_parquet(source).collect_schema()
    }
    for table, (prefix, selected_parts) in itertools.product(
        TABLES, {"_": parts_by_run, "_revised_": revised_parts}.items()
    ):
        paths, frames = [], [_add_run_columns(build_empty_part(table), "", 0)]
        for run_id, tables in selected_parts.items():
            for round_number, source in tables[table].items():
                if isinstance(source, Path):
                    paths.append(source)
                else:
                    frames.append(_add_run_columns(source, run_id, round_number))
        select = f"*, {_RUN_ID}, {_ROUND}"
        files_by_select = {
            select: [path for path in paths if path not in unflagged_paths],
            f"{select}, {_INFERRED_MASKED}": [path for path in paths if path in unflagged_paths],
        }
        _create_view(connection, prefix + table, files_by_select, pl.concat(frames))
    items = pl.DataFrame(schema={**ITEM_SCHEMA, **dict.fromkeys(("input", "inputType", "runId"), pl.String())})
    item_paths = [run.directory / "items.parquet" for run in runs]
    _create_view(connection, "_items", {f"*, {_RUN_ID}": item_paths}, items, union_by_name=True)
    cases = pl.DataFrame(schema={**CASE_SCHEMA, "position": pl.UInt32, "datasetVersionId": pl.String})
    _create_view(connection, "_cases", {"*": sorted(store.path.glob("cases/*.parquet"))}, cases)


def _list_parts(run: StoredRun, table: Table) -> Parts:
    """List the parts without reading the run's record, which is slow, unless the run has a journal."""
    return (
        run.open_tables().list_parts(table)
        if (run.directory / "journal").exists()
        else {**list_part_files(run.directory, table)}
    )


def _has_overlapping_rounds(parts: Parts) -> bool:
    """Return whether the item ranges of two rounds overlap, so that one may supersede rows of the other."""
    if len(parts) < 2:
        return False
    scans = (files.scan_parquet(source) if isinstance(source, Path) else source.lazy() for source in parts.values())
    item_ranges = (
        pl.concat(scan.select(first=pl.min("item"), last=pl.max("item")) for scan in scans).collect().drop_nulls()
    )
    return bool((item_ranges["first"] <= item_ranges["last"].cum_max().shift()).any())


def _add_run_columns(rows: pl.DataFrame, run_id: str, round_number: int) -> pl.DataFrame:
    return rows.with_columns(runId=pl.lit(run_id), round=pl.lit(round_number, pl.UInt32))


def _create_view(
    connection: duckdb.DuckDBPyConnection,
    name: str,
    files_by_select: dict[str, list[Path]],
    rows: pl.DataFrame,
    *,
    union_by_name: bool = False,
) -> None:
    """Create a view of the files and `rows`. `rows` also defines the columns when there is no file."""
    connection.register(f"{name}_rows", rows.to_arrow())
    definition = f"select * from {name}_rows"
    for index, (select, paths) in enumerate(files_by_select.items()):
        if not paths:
            continue
        variable = f"{name}_files_{index}"
        patterns = [re.sub(r"([*?\[])", r"[\1]", str(path)) for path in paths]
        connection.execute(f"set variable {variable} = ?", [patterns])
        source = f"read_parquet(getvariable('{variable}'), hive_partitioning = false, union_by_name = {union_by_name})"
        definition += f" union all by name select {select} from {source}"
    connection.execute(f"create view {name} as {definition}")

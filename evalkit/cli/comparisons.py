"""`evalkit compare` and `evalkit prefer`."""

import sys
from pathlib import Path

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, parse_scorer_argument, print_json
from evalkit.cli.table_options import DEFAULT_RESULT_TABLE, ResultTableOptions
from evalkit.definitions.requests import DEFAULT_CONCURRENCY
from evalkit.display.blocks import Heading
from evalkit.display.renderers.terminal import print_text
from evalkit.display.views.verdict_table import build_verdict_table

_MAX_SLICE_ROWS = 200


def compare_runs(
    baseline: str,
    candidate: str,
    /,
    *more: str,
    primary: list[str] | None = None,
    cluster: str | None = None,
    alpha: float = 0.05,
    include_changed: bool = False,
    slices: list[str] | None = None,
    report: list[Path] | None = None,
    export: list[Path] | None = None,
    table_options: ResultTableOptions = DEFAULT_RESULT_TABLE,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Compare runs or files case by case. Exits 0 for any verdict: to fail a build, use `evalkit gate`.

    Args:
        baseline: A run's ID, number or name, or a file. Files need no workspace.
        candidate: The run or file to compare with the baseline.
        more: Further candidates, which share alpha.
        primary: A scorer that decides the verdict. Repeatable. The default is every scorer.
        cluster: A metadata field that groups cases which are not independent.
        alpha: The significance level.
        include_changed: Also pair cases whose input or reference changed.
        slices: Compare within each value of this metadata field. Repeatable.
        report: Write a report to this .html, .md or .json file. Repeatable.
        export: Write a row for each case and score to this .parquet, .ndjson, .csv or .xlsx file. Repeatable.
    """
    comparison = common.open_workspace(must_exist=False).compare(
        baseline,
        [candidate, *more] if more else candidate,
        primary=primary,
        cluster=cluster,
        alpha=alpha,
        include_changed=include_changed,
        **table_options.to_keywords(),
    )
    slice_rows = comparison.slices(slices) if slices else None
    written_paths = [comparison.report(path, slices=slices) for path in report or ()]
    written_paths += [comparison.export(path) for path in export or ()]
    if common.json:
        print_json(comparison.to_dict() | ({} if slice_rows is None else {"slices": slice_rows.to_dicts()}))
    else:
        print_text(comparison)
        if slice_rows is not None:
            print_text([Heading("Slices"), build_verdict_table(slice_rows, _MAX_SLICE_ROWS)])
    for path in written_paths:
        print(f"Wrote {path}", file=sys.stderr)


def judge_preference(
    baseline: str,
    candidate: str,
    /,
    *,
    judge: str | None = None,
    criteria: str | None = None,
    no_reuse: bool = False,
    concurrency: int = DEFAULT_CONCURRENCY,
    alpha: float = 0.05,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Ask a judge which of two runs has the better output for each case, in both orders.

    Args:
        baseline: A run's ID, number or name.
        candidate: The run whose wins, ties and losses are counted.
        judge: A model name, a saved judge, or a judge's settings as JSON.
        criteria: What makes an output better, if --judge is a model name.
        no_reuse: Ignore stored verdicts, and judge every pair again.
        concurrency: Concurrent judge calls.
        alpha: The significance level.
    """
    parsed_judge = judge and parse_scorer_argument(judge, "--judge")
    preference = common.open_workspace().prefer(
        baseline,
        candidate,
        judge=parsed_judge,
        criteria=criteria,
        reuse=not no_reuse,
        concurrency=concurrency,
        alpha=alpha,
    )
    common.print_result(preference)

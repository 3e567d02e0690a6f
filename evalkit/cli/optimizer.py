"""`evalkit optimize`."""

from pathlib import Path

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, parse_json_argument
from evalkit.definitions.requests import DEFAULT_CONCURRENCY
from evalkit.display.pages import get_report_format


def optimize_prompt(
    prompt: str,
    evaluation: str,
    /,
    *,
    model: str | None = None,
    model_settings: str | None = None,
    max_iterations: int = 10,
    target_score: float | None = None,
    patience: int = 3,
    max_calls: int | None = None,
    max_cost: float | None = None,
    holdout: float = 0.4,
    seed: int = 0,
    cluster: str | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    dry_run: bool = False,
    publish: bool = False,
    report: Path | None = None,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Optimize a managed prompt against a saved evaluation. After an interruption, the same command resumes.

    Args:
        prompt: A slug, which means its published version, or slug@version.
        evaluation: A saved evaluation's name or number.
        model: The model that proposes revisions. The default is the prompt's model.
        model_settings: JSON, or @file, sent with each request for a proposal, such as {"max_tokens": 4000}.
        max_iterations: The maximum number of proposals.
        target_score: Stop at this weighted score on the search cases.
        patience: Stop after this many consecutive proposals that do not improve the score.
        max_calls: A budget of calls to the app, the judges and the proposer.
        max_cost: A budget in US dollars, judges included.
        holdout: The fraction of cases that is held out to evaluate the winner.
        seed: The seed of the split.
        cluster: A metadata field whose cases stay on one side of the split.
        concurrency: Concurrent calls.
        dry_run: Search, at the usual cost, without saving a version.
        publish: Publish the winner if it is better on the held-out cases.
        report: Also write the result to this .html, .md or .json file.
    """
    if report is not None:
        get_report_format(report)  # Rejects an unsupported extension before any model is called.
    result = common.open_workspace().optimize(
        prompt,
        evaluation,
        model=model,
        model_settings=parse_json_argument(model_settings, "--model-settings"),
        max_iterations=max_iterations,
        target_score=target_score,
        patience=patience,
        max_calls=max_calls,
        max_cost=max_cost,
        holdout=holdout,
        seed=seed,
        cluster=cluster,
        concurrency=concurrency,
        dry_run=dry_run,
        publish=publish,
    )
    common.print_result(result)
    if report is not None:
        result.report(report)

"""Classifies the failed app calls and scores of an evaluation's run by cause."""

import polars as pl

from evalkit.analysis.failures import SCORER_ERROR_KIND
from evalkit.store.run import StoredRun

_REMEDIES = {
    "provider": "Check the key, the model's name and the provider's status, then recover the run with retry_errors.",
    "timeout": "Raise the timeout or lower the concurrency, then run again.",
    "invalid prompt": "Fix the prompt's template, length or settings.",
    "missing dataset field": "Add the field or the reference to these cases.",
    "interrupted": "Recover the run with retry_ambiguous, if these calls are safe to repeat.",
    "app": "Read the case's traceback, and fix the app.",
    "scorer": "Read the scorer's error, and fix the scorer or the output.",
    "skipped": "The metric gave no score for these cases. Exclude them, or use a metric that applies.",
}
_ERROR_KIND_PATTERNS = {
    "timeout": r"^(timeout|http 408|http 504)$|Timeout(Error|Exception|Expired)?$",
    "invalid prompt": r"^(prompt|http 4(00|13|22)|BadRequestError)$",
    "missing dataset field": r"^missing field$",
    "provider": r"^(http \d+|throttled|quota|connection|disconnected|reply)$"
    r"|^(API(Status|Connection)?|Authentication|InternalServer|RateLimit|Connect(ion(Refused|Reset|Aborted)?)?)Error$",
}
# These match evalkit's own messages in scores whose `details` have no `errorKind`, which earlier versions stored.
_LEGACY_MESSAGE_PATTERNS = {
    "timeout": r"^\S+ did not answer within ",
    "provider": r"^(\S+ (answered HTTP \d{3}|broke off)|Could not connect to |The (judge|model|reply from) )",
}


def group_failures_by_cause(run: StoredRun) -> pl.DataFrame:
    """Return a row for each cause and metric, with the case count, example IDs, a message and a remedy."""
    calls = run.read_results(["datasetCaseId", "stage", "errorKind", "error"])
    call_cause = (
        pl.when(stage="ambiguous")
        .then(pl.lit("interrupted"))
        .otherwise(_match_cause(pl.col("errorKind"), _ERROR_KIND_PATTERNS, "app"))
    )
    failed_calls = calls.filter(
        pl.col("errorKind").is_not_null() | pl.col("stage").is_in(["error", "ambiguous"])
    ).select("datasetCaseId", cause=call_cause, metric=pl.lit(None, pl.String), message="error")
    unscored = run.read_scores(["item", "datasetCaseId", "scorer", "status", "reasoning", "error", "details"])
    unscored = unscored.filter(pl.col("status").is_in(["error", "skipped"])).sort("item", "scorer")
    references = run.read_results(["expectedOutput"], unscored["item"]).to_series()
    skip_cause = pl.when(references.fill_null("").str.strip_chars() == "").then(pl.lit("missing dataset field"))
    score_cause = (
        pl.when(SCORER_ERROR_KIND.is_not_null(), status="error")
        .then(_match_cause(SCORER_ERROR_KIND, _ERROR_KIND_PATTERNS, "scorer"))
        .when(status="error")
        .then(_match_cause(pl.col("error"), _LEGACY_MESSAGE_PATTERNS, "scorer"))
        .otherwise(skip_cause.otherwise(pl.lit("skipped")))
    )
    message = pl.coalesce("error", "reasoning", pl.lit("The metric skipped the case."))
    return (
        pl.concat([failed_calls, unscored.select("datasetCaseId", cause=score_cause, metric="scorer", message=message)])
        .group_by("cause", "metric", maintain_order=True)
        .agg(
            cases=pl.col("datasetCaseId").n_unique().cast(pl.Int64),
            examples=pl.col("datasetCaseId").unique(maintain_order=True).head(5),
            message=pl.col("message").first().str.extract(r"^(.*)").str.head(300),
        )
        .with_columns(remedy=pl.col("cause").replace_strict(_REMEDIES, return_dtype=pl.String))
        .sort("cases", descending=True, maintain_order=True)
    )


def _match_cause(values: pl.Expr, patterns: dict[str, str], default_cause: str) -> pl.Expr:
    """Return the first cause whose pattern matches each value, or else `default_cause`."""
    matches = (pl.when(values.str.contains(pattern)).then(pl.lit(cause)) for cause, pattern in patterns.items())
    return pl.coalesce(*matches, pl.lit(default_cause))

"""A comparison within each value of a metadata field, and a search for where a change is concentrated."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from evalkit.analysis.paired_scores import PairedScores
from evalkit.analysis.verdicts import VERDICT_SCHEMA, build_verdict_row
from evalkit.scorers.parsing import parse_cell
from evalkit.values import TEXT, encode_value

if TYPE_CHECKING:
    from evalkit.analysis.results.comparison import Comparison

MIN_SLICE_CASES = 10
MAX_NUMERIC_VALUES = 12
"""A numeric field with more distinct values than this is binned at its quartiles."""
MAX_SEARCHED_SLICES = 100
"""The search skips a field with more slices than this, because it would reduce the power of every other slice."""

SLICE_SCHEMA = {
    **dict.fromkeys(("field", "value", "scorer"), pl.String),
    **VERDICT_SCHEMA,
    "rest": pl.Float64,
    "standsOut": pl.Boolean,
}


def compare_slices(diff: "Comparison", field: str | Sequence[str] | None, scorer: str | None) -> pl.DataFrame:
    """Compare the runs within each slice. `diff.alpha` is divided among all the slices that get a verdict."""
    score_names = diff.primary if scorer is None else diff.scores_named(scorer)
    names = None if field is None else [field] if isinstance(field, str) else list(dict.fromkeys(field))
    if not len(diff.matching.case_ids):
        return pl.DataFrame(schema=SLICE_SCHEMA)
    assignments = [_assign_slices(column) for column in diff.fields(names)]
    tables = [
        _aggregate_slices(diff.paired_scores[name], column)
        for column in assignments
        for name in score_names
        if name in diff.paired_scores
    ]
    is_large = pl.col("n") >= MIN_SLICE_CASES
    if names is None:
        tables = [table.filter(is_large, pl.col("rest").is_not_null()) for table in tables]
        tables = [table for table in tables if table.height <= MAX_SEARCHED_SLICES]
    if not tables:
        return pl.DataFrame(schema=SLICE_SCHEMA)
    table = pl.concat(tables).with_row_index("index")
    large_slices = table.filter(is_large)
    slice_members = zip(large_slices.drop("rows").iter_rows(named=True), large_slices["rows"], strict=True)
    verdict_rows = [_compare_slice(diff, row, cases, diff.alpha / large_slices.height) for row, cases in slice_members]
    small_slices = table.filter(~is_large).drop("rows", "overall")
    small_slices = small_slices.with_columns(
        verdict=pl.lit("not comparable"), note=pl.lit(f"A slice needs {MIN_SLICE_CASES} cases."), standsOut=False
    )
    slices = pl.concat(
        [pl.DataFrame(verdict_rows, schema=SLICE_SCHEMA | {"index": pl.UInt32}), small_slices], how="diagonal_relaxed"
    )
    # The search lists the slices with `standsOut` first, and `worse` before other verdicts.
    order = [~pl.col("standsOut"), pl.col("verdict") != "worse", pl.col("p")] if names is None else []
    return slices.sort(*order, "index").drop("index")


def _assign_slices(values: pl.Series) -> pl.DataFrame:
    """Return a row for each case and slice that contains it: `rows` (the case index), `field`, `value` and `order`."""
    field = values.name
    elements = _explode_lists(values.alias("value"))
    values = elements["value"]
    if values.dtype == pl.String and values.drop_nulls().n_unique() > MAX_NUMERIC_VALUES:
        values = _parse_numbers(values)
    if values.dtype.is_numeric() and values.drop_nulls().n_unique() > MAX_NUMERIC_VALUES:
        quartiles = np.unique(np.quantile(values.drop_nulls().to_numpy(), [0.25, 0.5, 0.75], method="lower"))
        order = pl.Series(np.searchsorted(quartiles, values.to_numpy())).set(values.is_null(), None)
        low, high = (bound.over("order").cast(pl.String) for bound in (pl.col("value").min(), pl.col("value").max()))
        text = pl.when(low == high).then(low).otherwise(low + " to " + high)
    else:
        order, text = values, pl.col("value").cast(pl.String)
    rows = pl.DataFrame({"rows": elements["rows"], "value": values, "order": order})
    rows = rows.with_columns(field=pl.lit(field), value=text.fill_null("(none)"))
    # Several elements of one list may fall in the same slice.
    return rows.unique(["rows", "value"], maintain_order=True) if rows["rows"].is_duplicated().any() else rows


def _explode_lists(values: pl.Series) -> pl.DataFrame:
    """Return the columns `rows` and `value`, with a row for each element of a value that is a list."""
    rows = values.to_frame().with_row_index("rows")
    if values.dtype != pl.String or not values.str.contains(r"^\s*[\[({]").any():
        return rows
    distinct = values.drop_nulls().unique()
    elements = pl.Series([_parse_elements(text) for text in distinct], dtype=pl.List(pl.String))
    rows = rows.join(pl.DataFrame({"value": distinct, "elements": elements}), "value", "left", maintain_order="left")
    return rows.select("rows", value="elements").explode("value")


def _parse_elements(text: str) -> list[str | None]:
    """Parse a list in JSON or Python syntax. An empty list gives one null, and other text is a single element."""
    if not isinstance(elements := parse_cell(text, TEXT), list):
        return [text]
    return [encode_value(element)[0] for element in elements] or [None]


def _parse_numbers(texts: pl.Series) -> pl.Series:
    """Parse numbers that a CSV file stored as text. Values with a leading zero or over 15 digits remain text."""
    if not texts.str.contains(r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$").all():
        return texts
    return texts.cast(pl.Float64 if texts.str.contains("[.eE]").any() else pl.Int64)


def _aggregate_slices(pairs: PairedScores, assignments: pl.DataFrame) -> pl.DataFrame:
    """Compute the means and counts of all slices in one pass, because a field may have a distinct value per case."""
    is_known = ~np.isnan(pairs.deltas)
    value_columns = {"baseline": pairs.baseline.values, "candidate": pairs.candidate.values, "delta": pairs.deltas}
    known_columns = {name: np.where(is_known, values, np.nan) for name, values in value_columns.items()}
    rows = pl.DataFrame(known_columns | {"gain": pairs.gains, "unknown": pairs.has_missing_scores}, nan_to_null=True)
    # Slices of a list field overlap, so the totals come from the cases and not from the slices.
    case_count, delta_sum = int(is_known.sum()), float(np.nansum(pairs.deltas))
    n, total, gain = pl.col("n"), pl.col("total"), pl.col("gain")
    return (
        rows[assignments["rows"]]
        .hstack(assignments)
        .group_by("field", "value")
        .agg(
            "rows",
            pl.col("order").first(),
            pl.col("baseline", "candidate", "delta").mean(),
            pl.col("unknown").sum(),
            n=pl.col("delta").count(),
            total=pl.col("delta").sum(),
            improved=(gain > 0).sum(),
            regressed=(gain < 0).sum(),
        )
        .sort("order", nulls_last=True)
        .with_columns(
            scorer=pl.lit(pairs.name),
            overall=pl.lit(delta_sum / max(case_count, 1)),
            rest=pl.when(n < case_count).then((delta_sum - total) / (case_count - n)),
        )
        .drop("order", "total")
    )


def _compare_slice(diff: "Comparison", row: dict[str, Any], case_indices: pl.Series, alpha: float) -> dict[str, Any]:
    comparison = diff.paired_scores[row["scorer"]].compare_means(
        alpha, diff.clusters, case_indices.to_numpy().astype(np.intp)
    )
    estimate = comparison.estimate
    # The overall delta includes the slice's own cases, so this test is conservative.
    excludes_overall = estimate is not None and not estimate.low <= row["overall"] <= estimate.high
    stands_out = comparison.verdict in ("better", "worse") and excludes_overall and row["rest"] is not None
    return row | build_verdict_row(comparison, alpha, clustered=diff.cluster is not None) | {"standsOut": stands_out}

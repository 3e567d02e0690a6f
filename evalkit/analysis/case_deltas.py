"""Per-case score changes between two runs, with the outputs and reasonings that explain them."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalkit.analysis.paired_scores import PairedScores
from evalkit.analysis.run_scores import RunScores, ScoreColumn
from evalkit.store.schemas import CASE_SCHEMA, move_type_columns_last

if TYPE_CHECKING:
    from evalkit.analysis.results.comparison import Comparison

CASE_DELTA_SCHEMA = {
    "match": pl.UInt32,
    "scorer": pl.String,
    **dict.fromkeys(("baseline", "candidate", "delta", "gain"), pl.Float64),
    "change": pl.String,
}
"""`match` is the case's index in the `CaseMatching`. `gain` is `delta` divided by the range, positive if better."""


def compute_case_deltas(pairs: PairedScores) -> pl.DataFrame:
    """Return a `CASE_DELTA_SCHEMA` row for each matched case."""
    value_columns = {
        "baseline": pairs.baseline.values,
        "candidate": pairs.candidate.values,
        "delta": pairs.deltas,
        "gain": pairs.gains / pairs.range_width,
    }
    gain = pl.col("gain")
    change = (
        pl.when(gain > 0).then(pl.lit("improved")).when(gain < 0).then(pl.lit("regressed"))
        .when(gain == 0).then(pl.lit("same")).when(pl.Series(pairs.has_missing_scores)).then(pl.lit("unknown"))
        .otherwise(pl.lit("not scored"))
    )  # fmt: skip
    rows = pl.DataFrame(value_columns, nan_to_null=True).with_row_index("match")
    return rows.with_columns(scorer=pl.lit(pairs.name), change=change).select(*CASE_DELTA_SCHEMA)


def select_representative_items(
    column: ScoreColumn, case_indices: NDArray[np.intp], prefer_best: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Return for each case the item of its best repeat where `prefer_best` is true, and otherwise of its worst."""
    if not column.has_repeats:
        return case_indices
    signed_values = column.values if column.spec.higher_is_better else -column.values
    first_items = np.searchsorted(column.case_indices, case_indices)
    # NaN sorts last, so a repeat with a score is preferred.
    best_first, worst_first = (np.lexsort((order, column.case_indices)) for order in (-signed_values, signed_values))
    return np.where(prefer_best, best_first[first_items], worst_first[first_items])


def _read_side_details(run_scores: RunScores, items: pl.Series, scorers: pl.Series, side: str) -> pl.DataFrame:
    """Read the output, reasoning, error and repeat of each item, in columns prefixed with `side`."""
    scores = run_scores.stored_run.read_scores(["item", "scorer", "reasoning", "error"], items.unique())
    reasonings = scores.select("item", "scorer", reasoning=pl.coalesce("error", "reasoning")).drop_nulls("reasoning")
    # If a scorer with several keys raises, it stores one row without a key.
    base_scorers = scorers.replace(
        {f"{name}.{key}": name for name in run_scores.scorer_specs for key in run_scores.list_named_keys(name)}
    )
    score_reasoning, scorer_reasoning = (
        pl.DataFrame({"item": items, "scorer": names}).join(
            reasonings, on=["item", "scorer"], how="left", maintain_order="left"
        )["reasoning"]
        for names in (scorers, base_scorers)
    )
    rows = run_scores.stored_run.read_results(["repeat", "output", "outputType", "error"], items).select(
        "output", score_reasoning.fill_null(scorer_reasoning), "error", "repeat", "outputType"
    )
    return rows.rename(lambda name: f"{side}{name[0].upper()}{name[1:]}")


def add_case_details(diff: "Comparison", rows: pl.DataFrame) -> pl.DataFrame:
    """Add each case's input, reference and metadata, and both runs' outputs, to `CASE_DELTA_SCHEMA` rows."""
    match_indices, scorers, gain = rows["match"].to_numpy(), rows["scorer"], rows["gain"].fill_null(0).to_numpy()
    selections = {
        "baseline": (diff.matching.baseline_indices[match_indices], gain < 0),
        "candidate": (diff.matching.candidate_indices[match_indices], gain > 0),
    }
    side_frames = []
    for side_index, (side, (case_indices, prefer_best)) in enumerate(selections.items()):
        items, pass_counts, scored_counts = np.zeros(rows.height, np.uint32), *np.zeros((2, rows.height), np.int64)
        for name in scorers.unique():
            is_score, column = (scorers == name).to_numpy(), diff.columns[name][side_index]
            items[is_score] = select_representative_items(column, case_indices[is_score], prefer_best[is_score])
            pass_counts[is_score], scored_counts[is_score] = (
                counts[case_indices[is_score]] for counts in column.pass_counts
            )
        counts = pl.Series(f"{side}Passes", pass_counts), pl.Series(f"{side}Judged", scored_counts)
        side_frames.append(
            _read_side_details(diff.run_scores[side_index], pl.Series(items), scorers, side).with_columns(counts)
        )
    case_rows = diff.candidate.stored.read_results(list(CASE_SCHEMA), pl.Series(items))
    side_columns = [column for pair in zip(*side_frames, strict=True) for column in pair]
    case_values = case_rows.drop("datasetCaseId", "metadata")
    detailed_rows = rows.drop("match", "gain").select(
        case_rows["datasetCaseId"], pl.all(), *case_values, *side_columns, case_rows["metadata"]
    )
    return move_type_columns_last(detailed_rows)

"""Case IDs: read from a column, or derived from a hash of the input."""

import polars as pl

from evalkit.errors import DataFormatError
from evalkit.formats.columns import Column
from evalkit.formats.table import Table
from evalkit.values import JSON, compute_digest

ID_NAMES = ("datasetCaseId", "id")


def read_case_ids(table: Table, name: str) -> pl.Series:
    """Read the column `name` as IDs. `1`, `1.0` and `"1"` are equal, since pandas often casts integers to floats."""
    column = table.get_column(name)
    if (is_blank := column.is_blank()).any():
        raise DataFormatError(
            f'{table.name} has no "{name}" on {table.format_location(is_blank)}. '
            'Fill it in, or pass id="" to hash the inputs.'
        )
    ids = column.text.str.strip_chars() if table.is_grid else column.text
    if (is_float := column.kind.eq(JSON) & ids.str.ends_with(".0")).any():
        ids = ids.str.strip_suffix(".0").zip_with(is_float, ids)
    return ids.alias("datasetCaseId")


def reject_duplicate_ids(table: Table, ids: pl.Series, fix_hint: str, repeats: pl.Series | None = None) -> None:
    rows = pl.DataFrame({"id": ids} if repeats is None else {"id": ids, "repeat": repeats})
    if (ids.n_unique() if repeats is None else rows.n_unique()) == len(ids):
        return
    is_duplicate = rows.is_duplicated()
    duplicate_ids = ids.filter(is_duplicate).unique(maintain_order=True)
    locations = "; ".join(
        f"{case_id} ({table.format_location(is_duplicate & (ids == case_id))})" for case_id in duplicate_ids[:10]
    )
    suffix = f"; and {len(duplicate_ids) - 10:,} more" if len(duplicate_ids) > 10 else ""
    raise DataFormatError(f"{table.name} has these ids more than once: {locations}{suffix}. {fix_hint}")


def derive_case_ids(inputs: Column, *tiebreakers: Column, repeats: pl.Series | None = None) -> pl.Series:
    """Hash the inputs. Equal inputs are distinguished by each of `tiebreakers` in order, and then by occurrence."""
    rows = pl.DataFrame({"id": _hash_values(inputs), "repeat": 0 if repeats is None else repeats})
    for tiebreaker in tiebreakers:
        if not (is_tied := rows.is_duplicated()).any():
            return rows["id"].alias("datasetCaseId")
        is_tied = rows["id"].is_in(rows["id"].filter(is_tied).implode())
        suffixes = _hash_values(Column(*(series.filter(is_tied) for series in tiebreaker))).str.head(8)
        suffixed_id = (
            pl.when(pl.col("suffix").n_unique().over("id") > 1).then(pl.format("{}-{}", "id", "suffix")).otherwise("id")
        )
        suffixed_ids = rows.filter(is_tied).with_columns(suffix=suffixes).select(suffixed_id).to_series()
        rows = rows.with_columns(id=rows["id"].scatter(is_tied.arg_true(), suffixed_ids))
    occurrence = pl.int_range(1, pl.len() + 1).over("id", "repeat")
    numbered_id = pl.when(occurrence > 1).then(pl.format("{}-{}", "id", occurrence)).otherwise("id")
    return rows.select(datasetCaseId=numbered_id).to_series()


def _hash_values(column: Column) -> pl.Series:
    return pl.concat(
        [pl.Series(list(map(compute_digest, batch.to_values())), dtype=pl.String) for batch in column.iter_batches()]
    )

"""`evalkit label` and `evalkit agreement`."""

from pathlib import Path

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions
from evalkit.services.argument_types import DecimalMark


def attach_labels(
    run: str,
    table: Path,
    /,
    *,
    name: str = "label",
    id: str | None = None,
    label: str | None = None,
    reasoning: str | None = None,
    range: tuple[float, float] | None = None,
    threshold: float | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Attach labels from a table to a run, as a scorer.

    Args:
        run: The run's ID, number or name.
        table: A CSV, Excel, JSON or Parquet file.
        name: The scorer's name.
        id: The column of case IDs. The default is datasetCaseId or id.
        label: The column of labels. The default is the scorer's name, or label.
        reasoning: The column of reasons. The default is note, notes or comment.
        range: The lowest and the highest label, such as --range 1 5.
        threshold: The lowest label that passes.
        sheet: A workbook's sheet, by name or number.
        encoding: The text encoding, such as utf-8 or cp1252.
        decimal: The decimal mark in the labels.
    """
    labelled_run = common.open_workspace().label(
        run,
        table,
        name=name,
        id=id,
        label=label,
        reasoning=reasoning,
        range=range,
        threshold=threshold,
        sheet=sheet,
        encoding=encoding,
        decimal=decimal,
    )
    common.print_result(labelled_run)


def show_agreement(run: str, scorer: str, against: str = "label", /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Measure a scorer against labels or another scorer.

    Args:
        run: The run's ID, number or name.
        scorer: The scorer to measure.
        against: The name of the labels, or of the other scorer.
    """
    common.print_result(common.open_workspace().agreement(run, scorer, against))

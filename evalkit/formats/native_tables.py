"""Lossless reading of tables that evalkit wrote."""

from evalkit.errors import DataFormatError
from evalkit.formats.columns import Column
from evalkit.formats.overflow import join_overflow
from evalkit.formats.table import Table, is_all_text
from evalkit.formats.writers import unescape_formulas
from evalkit.values import ANY_OF, JSON, TEXT

_VALUE_COLUMNS = ("input", "expectedOutput", "output", "datasetInput", "baselineOutput", "candidateOutput")


def restore_types(table: Table) -> None:
    """Apply and remove the type columns, such as `inputType`, that accompany value columns in evalkit's tables."""
    if not table.columns.keys() & {"datasetCaseId", "expectedOutputType"}:
        return
    may_lack_types = "scores" not in table.columns  # An NDJSON export has the values themselves.
    for name in _VALUE_COLUMNS:
        if (types := table.columns.get(f"{name}Type")) and types.text.is_in([TEXT, JSON, ANY_OF, ""]).all():
            del table.columns[f"{name}Type"]
            if name in table.columns:
                table.columns[name] = table.columns[name].apply_types(types.text)
        elif may_lack_types and name in table.columns:
            table.untyped_columns.add(name)


def require_type_column(table: Table, name: str) -> None:
    """Reject a value column that holds JSON as text and has lost its type column, since its type is then unknown."""
    if name in table.untyped_columns and _has_json_text(table.columns[name]):
        raise DataFormatError(
            f'{table.name}: "{name}" holds JSON as text, and the column "{name}Type" is missing, so its values could '
            f'be objects or text. Keep the column "{name}Type", or add it with "{JSON}" or "{TEXT}" in every row.'
        )


def unescape_exported_csv(table: Table) -> Table:
    """Remove the apostrophe that a CSV export puts before each cell that starts like a formula."""
    if table.columns.keys() >= {"datasetCaseId", "inputType"} and table.columns.keys() & {"trace", "candidateOutput"}:
        table.columns = {name: Column(unescape_formulas(text), kind) for name, (text, kind) in table.columns.items()}
        return join_overflow(table, ())  # Rejects an xlsx export that was saved as CSV without its overflow sheet.
    return table


def _has_json_text(column: Column) -> bool:
    if not is_all_text(column):  # The source has types of its own.
        return False
    candidates = column.text.filter(column.text.str.contains(r"^[\[{]"))
    return bool(candidates.str.json_path_match("$").is_not_null().any())

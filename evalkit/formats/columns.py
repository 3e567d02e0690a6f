"""A column of JSON values in the store's representation: the text of each value, and its type."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from evalkit.formats.limits import BATCH_ROWS
from evalkit.values import ANY_OF, JSON, TEXT, AnyOf, decode_column, encode_value, to_json

_encode_json_lines = to_json.__self__.encode_lines  # type: ignore[attr-defined]


class Column(NamedTuple):
    """Values as text, with a type in `kind`.

    If `text` is null and `kind` is not, the value is null. If both are null, the field is absent from the row.
    """

    text: pl.Series
    kind: pl.Series

    @classmethod
    def from_text(cls, text: pl.Series, kind: str = TEXT) -> "Column":
        return cls(text.cast(pl.String), _repeat_text(kind, len(text)))

    @classmethod
    def create_absent(cls, row_count: int) -> "Column":
        nulls = _repeat_text(None, row_count)
        return cls(nulls, nulls)

    @classmethod
    def from_values(cls, values: Sequence[Any]) -> "Column":
        """Encode Python values. Raises one of `JSON_ENCODE_ERRORS` for a value that is not JSON-serializable."""
        types = set(map(type, values)) - {type(None)}
        if types <= {str}:
            return cls.from_text(pl.Series(values, dtype=pl.String))
        if types <= {dict, list, int, float, bool}:
            lines = pl.Series([_encode_json_lines(values)[:-1]]).cast(pl.String).str.split("\n").explode()
            return cls.from_text(lines.replace("null", None), JSON)
        texts, kinds = zip(*map(encode_value, values), strict=True)
        return cls(pl.Series(texts, dtype=pl.String), pl.Series(kinds, dtype=pl.String).fill_null(JSON))

    @classmethod
    def from_series(cls, series: pl.Series) -> "Column":
        series = series.alias("value")  # Polars would read a name such as "^k.*$" as a column selector.
        if series.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
            return cls.from_text(series)
        if series.dtype.is_integer() or series.dtype == pl.Boolean:
            return cls.from_text(series, JSON)
        # Polars encodes these types as `to_json` does, except for the plus sign in a large exponent.
        if _is_natively_encodable(series.dtype) and not (text := _encode_json(series)).str.contains(r"\de\+").any():
            return cls.from_text(text.replace("null", None), JSON)
        starts = range(0, max(len(series), 1), BATCH_ROWS)
        parts = [cls.from_values(series.slice(start, BATCH_ROWS).to_list()) for start in starts]
        return cls(*(pl.concat(series) for series in zip(*parts, strict=True)))

    def iter_batches(self) -> Iterator["Column"]:
        for start in range(0, max(len(self.text), 1), BATCH_ROWS):
            yield Column(*(series.slice(start, BATCH_ROWS) for series in self))

    def fill_absent(self) -> "Column":
        """Replace absent fields with null values."""
        return Column(self.text, self.kind.fill_null(JSON))

    def to_values(self) -> list[Any]:
        return decode_column(self.text, self.kind)

    def to_json_text(self) -> pl.Series:
        """Return each value as JSON text, or null where the field is absent."""
        text, is_text = self.text, self.kind.eq_missing(TEXT) & self.text.is_not_null()
        if is_text.any():
            text = _encode_json(text).zip_with(is_text, text)
        return text.fill_null("null").zip_with(self.kind.is_not_null(), text) if text.has_nulls() else text

    def is_blank(self) -> pl.Series:
        return (~self.text.str.contains(r"\S")).fill_null(True)

    def clear_rows(self, mask: pl.Series) -> "Column":
        """Mark the field as absent in the rows that `mask` selects."""
        if not mask.any():
            return self
        absent_column = self.create_absent(len(mask))
        return Column(absent_column.text.zip_with(mask, self.text), absent_column.kind.zip_with(mask, self.kind))

    def to_stored_columns(self, name: str) -> dict[str, pl.Series]:
        """Return the stored value and type columns, such as `input` and `inputType`."""
        return {name: self.text, f"{name}Type": self.clear_rows(self.text.is_null()).kind}

    def parse_objects(self) -> "Column":
        """Parse a text column whose cells are all JSON objects. Return any other column unchanged."""
        if self.text.str.starts_with("{").all() and self.kind.eq(TEXT).any():
            with suppress(ValueError, RecursionError):
                return self.from_values(Column.from_text(self.text, JSON).to_values())
        return self

    def apply_types(self, kinds: pl.Series) -> "Column":
        """Set the types to `kinds`, except in cells that were edited and no longer parse as their type."""
        json_text = self.clear_rows(~kinds.is_in([JSON, ANY_OF]).fill_null(False)).text
        is_valid = json_text.str.json_path_match("$").is_not_null() & ((kinds == JSON) | json_text.str.starts_with("["))
        text = self.text.fill_null("").zip_with(kinds.eq_missing(TEXT), self.text)  # Sheets store "" as null.
        return Column(text, kinds.zip_with((is_valid | (kinds == TEXT)).fill_null(False), self.kind))

    def convert_lists_to_any_of(self) -> "Column":
        """Treat each list as several acceptable answers."""
        is_list = (self.kind.eq_missing(JSON) & self.text.str.starts_with("[")).fill_null(False)
        return Column(self.text, Column.from_text(self.text, ANY_OF).kind.zip_with(is_list, self.kind))


def build_json_objects(fields: dict[str, Column], row_count: int) -> Column:
    """Build one JSON object per row, omitting absent fields.

    This clears `fields`, so that each batch's memory is freed as soon as its objects are built.
    """
    if not fields:
        return Column.from_text(_repeat_text("{}", row_count), JSON)
    pairs = [pl.lit(f"{to_json(name).decode()}:") + pl.nth(index) for index, name in enumerate(fields)]
    members = pl.concat_str(pairs, separator=",", ignore_nulls=True).fill_null("")
    json_object = pl.concat_str(pl.lit("{"), members, pl.lit("}"))
    batches = deque(zip(*(column.iter_batches() for column in fields.values()), strict=True))
    fields.clear()
    parts = []
    while batches:
        texts = {str(index): column.to_json_text() for index, column in enumerate(batches.popleft())}
        parts.append(pl.DataFrame(texts).select(json_object).to_series())
    return Column.from_text(pl.concat(parts), JSON)


def _is_natively_encodable(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return all(_is_natively_encodable(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List):
        return _is_natively_encodable(dtype.inner)
    return dtype in (pl.String, pl.Boolean, pl.Int32, pl.Int64, pl.Float64)


def _encode_json(values: pl.Series) -> pl.Series:
    objects = values.alias("_").to_frame().to_struct().struct.json_encode()
    return objects.str.strip_prefix('{"_":').str.strip_suffix("}")


def _repeat_text(text: str | None, row_count: int) -> pl.Series:
    return pl.Series([text], dtype=pl.String).new_from_index(0, row_count)


def build_reference(answers: Sequence[Any]) -> Any:
    """Drop blank answers. Return None, the only remaining answer, or `AnyOf` the remaining answers."""
    non_blank = [
        answer for answer in answers if answer is not None and not (isinstance(answer, str) and not answer.strip())
    ]
    return AnyOf(non_blank) if len(non_blank) > 1 else non_blank[0] if non_blank else None

"""Pagination and truncation, which keep a response small enough for a model's context. Truncation is marked."""

from collections.abc import Callable
from typing import Any

import polars as pl

from evalkit.mcp.arguments import PageArguments
from evalkit.values import encode_value, from_json, to_json

Response = dict[str, Any]

_MAX_SECTION_BYTES = 12_000
"""The size limit of a page of rows, and separately of the rest of a response."""
_MAX_ROW_BYTES = 3000
_TEXT_PAGE_LENGTH = 8000
# The limits on a string's length, a container's entries, and depth. Each is tried in order until the response fits.
_TRUNCATION_LIMITS = ((2000, 100, 12), (600, 50, 8), (200, 30, 5), (100, 30, 3), (100, 30, 2), (60, 30, 1))
# A client passes these values back in later calls, so they are not truncated.
_ID_KEYS = frozenset({"datasetCaseId", "appId", "datasetId", "evaluatorId", "slug"})
_MAX_ID_LENGTH = 1000


def truncate_response(data: Response, max_bytes: int = _MAX_SECTION_BYTES) -> Response:
    """Convert `data` to JSON types, with the least truncation that fits it in `max_bytes`."""
    json_data = from_json(to_json(data))
    for limits in _TRUNCATION_LIMITS:
        if len(to_json(truncated := _truncate_value(json_data, *limits))) <= max_bytes:
            break
    return dict(truncated)


def paginate_rows(
    rows: pl.DataFrame,
    page: PageArguments,
    load_items: Callable[[pl.DataFrame], list[Response]] = pl.DataFrame.to_dicts,
) -> Response:
    """Return one page of `rows`. `load_items` receives only that page, so it can load large values."""
    items: list[Response] = []
    byte_count = 0
    page_rows = rows.slice(page.offset, page.limit)
    for row in load_items(page_rows) if page_rows.height else []:
        item = truncate_response(row, _MAX_ROW_BYTES)
        if (byte_count := byte_count + len(to_json(item))) > _MAX_SECTION_BYTES and items:
            break
        items.append(item)
    end = page.offset + len(items)
    return {"items": items, "total": rows.height, "nextOffset": end if end < rows.height else None}


def paginate_text(value: Any, offset: int) -> Response:
    text, end = encode_value(value)[0] or "", offset + _TEXT_PAGE_LENGTH
    return {"text": text[offset:end], "total": len(text), "nextOffset": end if end < len(text) else None}


def _truncate_value(value: Any, max_length: int, max_entries: int, max_depth: int) -> Any:
    if isinstance(value, str) and len(value) > max_length:
        return f"{value[:max_length]}… [cut: {len(value) - max_length:,} more characters]"
    if not isinstance(value, list | dict) or not value:
        return value
    if not max_depth:
        return f"[cut: {len(value):,} entries]"
    limits, omitted_count = (max_length, max_entries, max_depth - 1), len(value) - max_entries
    markers = [f"[cut: {omitted_count:,} more entries]"] if omitted_count > 0 else []
    if isinstance(value, list):
        return [*(_truncate_value(child, *limits) for child in value[:max_entries]), *markers]
    entries = {
        _truncate_value(key, *limits): child if _is_id(key, child) else _truncate_value(child, *limits)
        for key, child in list(value.items())[:max_entries]
    }
    return entries | {"…": markers[0]} if markers else entries


def _is_id(key: str, value: Any) -> bool:
    return key in _ID_KEYS and isinstance(value, str) and len(value) < _MAX_ID_LENGTH

"""Input size limits. They far exceed normal use, and stop a corrupt file from exhausting memory."""

from evalkit.errors import DataFormatError

MAX_CELL_BYTES = 64 * 2**20
MAX_NESTING_DEPTH = 200
MAX_COLUMNS = 2_000
MAX_COMPRESSION_RATIO = 200
"""The limit on decompressed size over compressed size. It applies only above `ALWAYS_ALLOWED_BYTES`."""
ALWAYS_ALLOWED_BYTES = 256 * 2**20
BATCH_ROWS = 10_000
"""The number of rows held as Python objects at one time."""


def get_max_decompressed_size(compressed_size: int) -> int:
    return max(ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO * compressed_size)


def check_compression_ratio(name: str, compressed_size: int, decompressed_size: int) -> None:
    if decompressed_size > get_max_decompressed_size(compressed_size):
        raise DataFormatError(
            f"{name} decompresses to over {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "If you trust it, decompress it and pass the extracted file."
        )


def check_column_count(name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise DataFormatError(
            f"{name} has over {MAX_COLUMNS:,} columns, which is the limit. Nest the rest in one field."
        )

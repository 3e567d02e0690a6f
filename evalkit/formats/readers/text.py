"""Decoding of a plain or gzipped file as text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from evalkit.errors import DataFormatError
from evalkit.formats.limits import check_compression_ratio, get_max_decompressed_size
from evalkit.formats.readers.encoding import SAMPLE_BYTES, detect_encoding


@contextmanager
def open_text(path: Path, name: str, encoding: str | None) -> Iterator[IO[str]]:
    """Open `path` as text, preserving line endings. Undecodable bytes raise an error and are never replaced."""
    with path.open("rb") as file:
        is_compressed = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if is_compressed else path.open("rb") as data:
            if is_compressed:  # Seeking decompresses without buffering, and stops at the end of the data.
                size = path.stat().st_size
                check_compression_ratio(name, size, data.seek(get_max_decompressed_size(size) + 1))
                data.seek(0)
            selected_encoding = encoding or detect_encoding(data.read(SAMPLE_BYTES), name)
            data.seek(0)
            try:
                yield io.TextIOWrapper(
                    data, "utf-8-sig" if selected_encoding == "utf-8" else selected_encoding, newline=""
                )
            except UnicodeError:
                raise _build_decoding_error(path, name, selected_encoding, is_compressed) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataFormatError(f"{name} is a damaged or unfinished gzip file: {error}.") from None


def _build_decoding_error(path: Path, name: str, encoding: str, is_compressed: bool) -> DataFormatError:
    line_number = 1
    opener = gzip.open if is_compressed else open
    with suppress(UnicodeError), opener(path, "rt", encoding=encoding, errors="replace") as file:
        line_number = next((number for number, text in enumerate(file, 1) if "\ufffd" in text), 1)
    return DataFormatError(
        f"{name}, line {line_number}: this is not {encoding} text. Fix the line, or pass encoding= (--encoding)."
    )

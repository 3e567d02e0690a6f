"""Zip archives, the container of workbooks and Inspect logs. Nothing is extracted to disk."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalkit.errors import DataFormatError
from evalkit.formats.limits import check_compression_ratio

_ZSTANDARD_METHOD = 93


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


@contextmanager
def open_archive(path: Path, name: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_compression_ratio(name, path.stat().st_size, sum(member.file_size for member in archive.infolist()))
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise DataFormatError(f"{name} is a damaged or unfinished archive: {error}.") from None


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return the member's content, reading at most the size that the archive declares."""
    member = archive.getinfo(name)
    if member.flag_bits & 1:
        raise NotImplementedError("it is encrypted")
    if member.compress_type != _ZSTANDARD_METHOD:
        with archive.open(member) as file:
            return file.read(member.file_size)
    import zstandard

    # Python's zipfile reads Zstandard only from 3.14, so read the compressed bytes that follow the local header.
    assert archive.fp is not None
    archive.fp.seek(member.header_offset + 26)
    archive.fp.seek(sum(struct.unpack("<HH", archive.fp.read(4))), 1)
    compressed = archive.fp.read(member.compress_size)
    try:
        data = zstandard.ZstdDecompressor().stream_reader(compressed, read_across_frames=True).read(member.file_size)
    except zstandard.ZstdError as error:
        raise zipfile.BadZipFile(str(error)) from None
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile(f"{name} fails its checksum")
    return data

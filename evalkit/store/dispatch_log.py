"""The dispatch log records which calls of a round may have been sent, so that none is sent twice.

The file has a JSON header line with the host and its boot time, then a `_CALL_RECORD` for each call. A call is set to
`SENT` immediately before the app is called, which survives `kill -9`. A power failure may lose that write, so each
batch of calls is first synced to disk as `RESERVED`, and after a reboot every reserved call counts as sent.
"""

import mmap
import socket
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from evalkit.store import files
from evalkit.values import from_json, to_json

RESERVED, SENT = 1, 2
_CALL_RECORD = np.dtype([("state", "u1"), ("item", "<u4"), ("attempt", "<u4")])
# The reported boot time shifts slightly when the system clock is adjusted.
_BOOT_TIME_TOLERANCE_SECONDS = 2


class DispatchLog:
    def __init__(self, path: Path, items: pl.Series, attempts: pl.Series) -> None:
        header = to_json({"host": socket.gethostname(), "bootTime": psutil.boot_time()}) + b"\n"
        calls = np.zeros(len(items), _CALL_RECORD)
        calls["item"], calls["attempt"] = items.to_numpy(), attempts.to_numpy()
        files.write_bytes(path, header + calls.tobytes())
        self._path = path
        self._next_offset = len(header)
        with files.translate_os_errors(path):
            self._file = path.open("r+b")
            self.buffer = mmap.mmap(self._file.fileno(), 0)
            """Any thread may set the state of a reserved call."""

    def reserve_calls(self, count: int) -> range:
        """Durably reserve the next `count` calls, and return the offsets of their state bytes in `buffer`."""
        offsets = range(self._next_offset, self._next_offset + count * _CALL_RECORD.itemsize, _CALL_RECORD.itemsize)
        self.buffer[offsets.start : offsets.stop : offsets.step] = bytes([RESERVED]) * count
        self._next_offset = offsets.stop
        with files.translate_os_errors(self._path):
            files.sync_memory_map(self.buffer, self._file.fileno())
        return offsets

    def close(self) -> None:
        self.buffer.close()
        self._file.close()


def read_sent_calls(path: Path) -> pl.DataFrame:
    """Return the `item` and `attempt` of each call that may have been sent."""
    header_line, _, records = files.read_bytes(path).partition(b"\n")
    header = from_json(header_line)
    is_same_boot = (
        header["host"] == socket.gethostname()
        and abs(header["bootTime"] - psutil.boot_time()) <= _BOOT_TIME_TOLERANCE_SECONDS
    )
    calls = np.frombuffer(records, _CALL_RECORD)
    is_sent = calls["state"] >= (SENT if is_same_boot else RESERVED)
    return pl.DataFrame({name: calls[name][is_sent] for name in ("item", "attempt")})

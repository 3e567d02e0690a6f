"""Executing a run in a background process that outlives its parent.

The child validates the request and acquires the run's lock, so the run never exists without an executing process.
"""

import io
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, Any, Literal

from evalkit import errors
from evalkit.definitions.requests import RunRequest
from evalkit.execution.failures import format_exception
from evalkit.execution.recovery import prepare_recovery
from evalkit.execution.startup import start_run
from evalkit.http.redaction import redact_error
from evalkit.store.directory import Store
from evalkit.store.files import remove_file
from evalkit.store.run import StoredRun
from evalkit.values import from_json, to_json


def run_detached(store: Store, operation: Literal["start", "recover"], arguments: dict[str, Any]) -> StoredRun:
    """Return the run once the child process holds its lock, or raise the error with which the child rejected it.

    Args:
        store: The workspace.
        operation: Whether to start a new run or to recover an existing one.
        arguments: For `start`, a `RunRequest` as JSON. For `recover`, `runId` and keywords of `prepare_recovery`.
    """
    store.require_exists()
    log_path, log_file = store.create_log_file()
    command = [sys.executable, "-P", "-c", f"from {__name__} import {execute_request.__name__} as main; main()"]
    with log_file:
        child = _spawn_detached(command, log_file)
    assert child.stdin and child.stdout
    with child.stdin, child.stdout:
        child.stdin.write(to_json([str(store.path), operation, arguments]) + b"\n")
        child.stdin.flush()
        line = child.stdout.readline()
    threading.Thread(target=child.wait, daemon=True).start()  # Avoids a zombie in a long-lived parent.
    if not line:
        raise errors.RunStateError(f"The background process exited during startup. Its output is in {log_path}.")
    reply = from_json(line)
    if "error" in reply:
        with suppress(PermissionError):  # On Windows, an empty log stays if the child is slow to exit.
            remove_file(log_path)
        raise getattr(errors, reply["kind"], errors.EvalkitError)(reply["error"])
    return StoredRun(store, reply["runId"])


def _spawn_detached(command: list[str], stderr: IO[bytes]) -> subprocess.Popen[bytes]:
    """Start `command` so that neither Ctrl-C nor closing this process's terminal reaches it."""

    def spawn(**options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, **options)

    if sys.platform == "win32":
        # A hidden console of its own: with DETACHED_PROCESS, each console program that it starts opens a window.
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        try:
            # Launchers and SSH servers terminate every process in their job object when they exit.
            return spawn(creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        except PermissionError:  # The job object does not allow breakaway.
            return spawn(creationflags=flags)
    return spawn(start_new_session=True)


def execute_request() -> None:
    """The child's entry point: read one request from stdin, reply on stdout, and execute the run."""
    path, operation, arguments = from_json(sys.stdin.buffer.readline())
    reply_stream = os.fdopen(os.dup(1), "wb")
    # The app's console output may contain unmasked secrets, so only a crash of this process is logged.
    crash_log = os.fdopen(os.dup(2), "w", encoding="utf-8", errors="backslashreplace")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.excepthook = lambda _, error, __: print(format_exception(error), file=crash_log, flush=True)
    for text_stream in (sys.stdout, sys.stderr):
        if isinstance(text_stream, io.TextIOWrapper):  # Discarded output must not fail a call with UnicodeEncodeError.
            text_stream.reconfigure(errors="backslashreplace")
    store = Store(path)
    with reply_stream:
        try:
            if operation == "start":
                runner = start_run(store, RunRequest.parse(arguments))
            else:
                runner = prepare_recovery(StoredRun(store, arguments.pop("runId")), **arguments)
        except errors.EvalkitError as error:
            reply_stream.write(to_json({"error": redact_error(str(error)), "kind": type(error).__name__}) + b"\n")
            return
        reply_stream.write(to_json({"runId": runner.run.id}) + b"\n")
    runner.execute()

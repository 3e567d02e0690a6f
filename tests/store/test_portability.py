"""Behaviour that depends on the operating system. Most of these tests can fail only on Windows or macOS."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.counting import write_app

import evalkit as ek
from evalkit.execution.remote.tokens import FileToken
from evalkit.store import files

NON_LATIN_TEXT = "日本語 ✓"


@contextmanager
def hold_open(path, seconds=1):
    """Keep `path` open for the first `seconds` of the block, as a reader or a virus scanner would."""
    with path.open("rb") as file:
        timer = threading.Timer(seconds, file.close)
        timer.start()
        yield
        timer.cancel()


def test_rename_and_delete_succeed_while_reader_has_file_open(ws, numbers):
    run = ws.run(str, numbers())
    [run_file] = ws.path.glob("runs/*/run.parquet")
    with hold_open(run_file):
        assert ws.rename(run, "renamed").name == "renamed"
    with hold_open(run_file):
        ws.delete(run)
    assert ws.runs.is_empty()


def test_run_completes_while_reader_has_journal_open(ws, numbers):
    timers = []

    def app(number):
        file = min(ws.path.glob("runs/*/journal/results-*")).open("rb")
        timers.append(threading.Timer(1, file.close))
        timers[-1].start()
        return number

    assert ws.run(app, numbers(1)).status == "completed"
    assert not list(ws.path.glob("runs/*/journal"))
    timers[0].join()


@pytest.mark.skipif(sys.platform != "win32", reason="Only Windows cannot replace an open file")
def test_rename_fails_cleanly_when_file_stays_open(ws, numbers, monkeypatch):
    run = ws.run(str, numbers())
    monkeypatch.setattr(files, "SHARING_TIMEOUT_SECONDS", 0.1)
    with next(ws.path.glob("runs/*/run.parquet")).open("rb"), pytest.raises(ek.EvalkitError, match="Could not write"):
        ws.rename(run, "renamed")
    assert ws.rename(run, "renamed").results.height == 10


def test_names_that_are_not_portable_file_names_stay_distinct(ws):
    names = ["Data", "data", "NUL", "a:b?", "a\\b", "trailing."]
    for name in names:
        ws.run(str, ws.datasets.add(name, [{"input": name}]), name=name)
    assert [ws.get_run(name).results["output"].item() for name in names] == names
    assert ws.datasets.list().height == len(names)


def test_run_loads_app_from_absolute_path(ws, numbers):
    write_app()
    run = ws.run(f"{Path('counted.py').resolve()}:app", numbers(2), scorers=["exact_match"])
    assert run.summary["mean"].item() == 1


def test_file_token_is_taken_by_exactly_one_thread():
    with ThreadPoolExecutor(8) as pool:
        for _ in range(20):
            token = FileToken()
            assert token.is_available()
            assert sum(pool.map(FileToken.acquire, [token] * 8)) == 1
            assert not token.is_available()
            token.close()
            assert not token.acquire()


def test_cli_accepts_null_device_as_output(ws, numbers):
    ws.run(str, numbers())
    for arguments in (["show", "1"], ["export", "1", "--format", "parquet"]):
        command = [sys.executable, "-m", "evalkit", *arguments]
        process = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert process.returncode == 0, process.stderr


def test_cli_writes_utf8_to_pipe(ws, numbers, cli):
    ws.run(str, numbers(), name=NON_LATIN_TEXT)
    assert NON_LATIN_TEXT in cli("runs", encoding="utf-8").stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_cli_reads_json_file_written_by_powershell(ws, numbers, cli, encoding):
    numbers(1)
    Path("metadata.json").write_text(json.dumps({"topic": NON_LATIN_TEXT}, ensure_ascii=False), encoding=encoding)
    cli("datasets", "edit-case", "numbers", 0, "--metadata", "@metadata.json")
    assert ws.run(str, "numbers").case(0)["metadata"] == {"topic": NON_LATIN_TEXT}


def test_detached_app_prints_text_outside_stream_encoding(ws, numbers, cli):
    numbers(1)
    Path("printing.py").write_text(f"def app(number):\n    print({NON_LATIN_TEXT!a})\n    return number\n")
    cli("run", "printing:app", "numbers", "--no-wait", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert ws.wait(1, timeout=120).status == "completed"

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import models  # noqa: F401

import evalkit as ek
from evalkit.http import backoff


@pytest.fixture(autouse=True)
def _shorten_throttled_backoff(monkeypatch):
    """With the default, a server that always answers 429 would be retried for over a minute."""
    monkeypatch.setattr(backoff, "MAX_THROTTLED_DELAY", 0.02)


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    """Each test works in an empty directory, with no key, proxy or workspace from the environment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    for name in list(os.environ):
        if name in ("EVALKIT_HOME", "EVALKIT_JUDGE_MODEL", "EVALKIT_PRICES", "EVALKIT_SCOPE_KEY") or name.startswith(
            ("OPENAI_", "ANTHROPIC_", "OPENROUTER_", "OLLAMA_")
        ):
            monkeypatch.delenv(name)
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def ws(tmp_path):
    return ek.Workspace(tmp_path / ".evalkit")


@pytest.fixture
def numbers(ws):
    """Makes a dataset whose case `i` has the input `i` and the reference `2 * i`."""

    def add(count=10, name="numbers"):
        return ws.datasets.add(name, [{"id": i, "input": i, "expected": 2 * i} for i in range(count)])

    return add


@pytest.fixture
def cli():
    """Runs the real command in the test's directory, and checks its exit code."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "evalkit", *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert process.returncode == code, process.stdout + process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run


@pytest.fixture(scope="session")
def public_data():
    """The directory of public files with known answers."""
    if not (directory := os.environ.get("EVALKIT_TEST_DATA")):
        pytest.skip("EVALKIT_TEST_DATA is not set")
    return Path(directory)

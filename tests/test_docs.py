"""Run every example in the manual, and check its links and its list of commands.

Each page runs in a new directory that contains the sample files. Its `python` blocks share one namespace, its `sh`
blocks run under `bash -e`, and a block with `title="name"` is written to that file. Model calls go to a mock server on
loopback.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import serve_fake_models

from evalkit.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)

PAGE_RUNNER = """
import linecache, pathlib, subprocess
for _number, (_language, _title, _code) in enumerate(_BLOCKS):
    if _title:
        pathlib.Path(_title).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(_title).write_text(_code)
    elif _language == "sh":
        subprocess.run(["bash", "-e", "-c", _code], check=True)
    elif _language == "python":
        _name = f"<example {_number}>"
        linecache.cache[_name] = (len(_code), None, _code.splitlines(True), _name)
        exec(compile(_code, _name, "exec"))
"""


def has_runnable_examples(page):
    return any(language in ("python", "sh") for language, _, _ in CODE_BLOCK.findall(page.read_text()))


@pytest.mark.parametrize("page", list(filter(has_runnable_examples, PAGES)), ids=lambda page: page.stem)
def test_page_examples_run_without_errors(page, tmp_path):
    for name in ("tickets.csv", "triage.py"):
        shutil.copy(ROOT / "data" / name, tmp_path)
    (tmp_path / "_page.py").write_text(f"_BLOCKS = {CODE_BLOCK.findall(page.read_text())!r}\n{PAGE_RUNNER}")
    with serve_fake_models() as models:
        search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | models.env | {"PATH": search_path}
        process = subprocess.run(
            [sys.executable, "_page.py"], env=environment, capture_output=True, text=True, timeout=600
        )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_relative_links_point_to_existing_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", CODE_BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def iterate_commands(group, prefix="evalkit"):
    for name in group:
        if not name.startswith("-"):
            yield from list(iterate_commands(group[name], f"{prefix} {name}")) or [f"{prefix} {name}"]


def test_cli_reference_lists_every_command():
    reference = (ROOT / "docs" / "cli.md").read_text()
    assert [command for command in iterate_commands(app) if f"`{command}" not in reference] == []

"""The package as a new user gets it: built, and installed outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCRIPTS_DIRECTORY = "Scripts" if sys.platform == "win32" else "bin"


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_uv(*arguments):
    return run_command(sys.executable, "-m", "uv", *arguments)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_runs_without_extras(tmp_path, source):
    copy = tmp_path / "source"
    for directory in ("evalkit", "data"):
        shutil.copytree(ROOT / directory, copy / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, copy)
    if source == "wheel":
        run_uv("build", "--wheel", "--out-dir", "dist", copy)
        [package] = Path("dist").glob("*.whl")
    else:
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "-m", "Add the package"]):
            run_command(*git, *step)
        package = f"git+{copy.as_uri()}"
    run_uv("venv", "--python", sys.executable, "env")
    run_uv("pip", "install", "--python", "env", "-c", ROOT / "constraints.txt", package)
    copy.rename(tmp_path / "moved")  # The installed package must not depend on the checkout.
    assert "v2 is better on exact_match: +24.0 points" in " ".join(
        run_command(Path("env", SCRIPTS_DIRECTORY, "evalkit"), "demo").split()
    )
    assert "refund" in Path("evalkit-demo/report.html").read_text(encoding="utf-8")


def test_run_imports_no_heavy_library():
    code = """
import sys, evalkit as ek
assert "polars" not in sys.modules
ws = ek.Workspace()
ws.run(str, ws.datasets.add("one", [{"input": 1, "expected": 1}]), scorers=[ek.scorers.exact_match()]).summary
print(*sorted({"aiohttp", "altair", "duckdb", "httpx", "jinja2", "jsonschema", "pandas", "rich"} & set(sys.modules)))
print(*sorted({"anthropic", "httpx2", "openai"} & set(sys.modules)))
"""
    assert run_command(sys.executable, "-c", code).strip() == ""

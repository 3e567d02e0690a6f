import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml

from evalkit.cli import main


@pytest.fixture
def run_command(capsys):
    """Run commands in this process, which is faster than a subprocess. The example project is created first."""

    def run(line, code=0):
        exit_code, output = main(line.split()), capsys.readouterr()
        assert exit_code == code, output
        return output.out + output.err

    run("init")
    return run


def test_commands_return_documented_exit_codes(ws, run_command, cli):
    assert json.loads(cli("run", "--input", "@evaluation.json", "--wait", "--json").stdout)["status"] == "completed"
    ws.get_run("starter").export("main.parquet")
    ws.run("starter_app:v1", "starter", scorers=["exact_match"], name="pr")
    cli("gate", "starter", "--min-score", "0.8", "--min-pass-rate", "1")
    output = cli("gate", "pr", "--baseline", "main.parquet", "--max-regression", "0.1", code=2).stdout
    assert "got worse by 0.3333" in output and "Where is my refund?" in output
    assert "gone.parquet" in cli("gate", "pr", "--baseline", "gone.parquet", code=1).stderr
    lock = ws.get_run("pr").stored.acquire_lock()
    cli("wait", "pr", "--timeout", "0.1", code=3)
    lock.release()


def test_gate_prints_each_format_and_rejects_invalid_options(run_command):
    run_command("run starter_app:v1 starter -s exact_match --name pr")
    assert json.loads(run_command("gate pr --json", 2))["worstCases"][0]["datasetCaseId"] == "2"
    assert ElementTree.fromstring(run_command("gate pr --format junit", 2).encode()).get("failures") == "1"
    assert "| 2 " in run_command("gate pr --format markdown --report gate.json --report gate.html", 2)
    assert json.loads(Path("gate.json").read_text())["passed"] is False
    run_command("gate pr --min-score 0.9 --min-score exact_match=0.6")
    run_command("gate pr --conditions gate.yaml", 2)
    run_command("gate pr --conditions gate.yaml --min-pass-rate 0.5")
    for invalid_option in ("--min-score high", "--min-scor 1", "--min-score 1 --min-score 0", "--report gate.pdf"):
        run_command(f"gate pr {invalid_option}", 1)


def test_init_writes_schema_valid_files_and_never_overwrites(run_command):
    for name, path in {"": "evaluation.json", "gate": "gate.yaml", "criteria": "criteria.yaml"}.items():
        schema, definition = json.loads(run_command(f"schema {name}")), yaml.safe_load(Path(path).read_text())
        jsonschema.validate(definition, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(definition | {"typo": 1}, schema)
    assert 'Did you mean "evaluation"' in run_command("schema evaluations", 1)
    Path("cases.csv").write_text("mine")
    assert "Nothing was written" in run_command("init", 1) and Path("cases.csv").read_text() == "mine"


def test_evaluations_run_exits_2_below_threshold(run_command):
    Path("e.toml").write_text('datasetId = 1\n[[evalConfig.criteria]]\nmetric = "exact_match"')
    run_command("evaluations create e.toml --name teams --app starter_app:v2")
    assert "Excellent" in run_command("evaluations run teams")
    run_command("evaluations run teams --app starter_app:v1", 2)
    assert json.loads(run_command("evaluations result 1 --json"))["band"] == "Poor"


def test_suite_recover_after_kill_repeats_no_call(ws, run_command):
    Path("fatal.py").write_text(
        "import os, signal\n"
        "def app(text):\n"
        "    print(text, file=open('calls', 'a'), flush=True)\n"
        "    if 'invoice' in text:\n"
        "        os.kill(os.getpid(), signal.SIGKILL)\n"
    )
    run_command("criteria add criteria.yaml")
    versions = "--version v1 --version fatal:app --version v2 --concurrency 1"
    assert json.loads(run_command(f"suite run {versions} --dry-run --json"))["expectedOutputs"] == 18
    killed = subprocess.run([sys.executable, "-m", "evalkit", "suite", "run", *versions.split()])
    assert killed.returncode == -signal.SIGKILL
    assert ws.suites.get(1).tree["fetching"].to_list() == ["fetched", "partial", "waiting"]
    assert ws.suites.get(1).status == "interrupted"
    run_command("suite recover 1")
    assert ws.suites.get(1).tree["outputs"].to_list() == [6, 5, 6]
    assert len(Path("calls").read_text().splitlines()) == 6


def test_assert_gate_failure_shows_regressed_cases(run_command):
    Path("test_pr.py").write_text(
        "from evalkit.pytest_plugin import assert_gate\n"
        "def test_pr(evalkit_workspace):\n"
        "    old, new = (evalkit_workspace.run(f'starter_app:v{n}', 'starter', scorers='exact_match') for n in '21')\n"
        "    assert_gate(new, baseline=old, max_regression=0)\n"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    output = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True, env=environment).stdout
    assert "1 failed, 1 passed" in output and "Where is my refund?" in output


def test_pytest_plugin_imports_no_heavy_libraries():
    code = "import sys, evalkit.pytest_plugin; sys.exit(bool({'polars', 'numpy', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

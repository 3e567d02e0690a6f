"""The commands for datasets, import and export."""

import json
from pathlib import Path

import pytest

from evalkit.cli import main


@pytest.fixture
def run_json_command(capfd):
    def run(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return run


def test_dataset_commands_add_edit_and_delete(run_json_command):
    Path("a.txt").write_text('1;"So" he said;x|y\n2;b;z\n')
    Path("b.jsonl").write_text('{"id": 3, "q": 1, "n": 2}\n')
    options = ["--header", "id,q,a", "--separator", ";", "--no-quoted", "--input", "q", "--expected", "a"]
    assert run_json_command("datasets", "add", "d", "a.txt", *options, "--split", "|")["cases"] == 2
    run_json_command("datasets", "add-cases", "d", "b.jsonl", "--input", "q", "--input", "n")
    run_json_command("datasets", "edit-case", "d", "3", "--expected", "007", "--metadata", '{"kind": "sum"}')
    run_json_command("datasets", "delete-cases", "d", "2")
    assert run_json_command("datasets", "show", "d")["rows"] == [
        {"datasetCaseId": "1", "input": '"So" he said', "expectedOutput": ["x", "y"], "metadata": {}},
        {"datasetCaseId": "3", "input": {"q": 1, "n": 2}, "expectedOutput": "007", "metadata": {"kind": "sum"}},
    ]
    assert [row["cases"] for row in run_json_command("datasets", "versions", "d")] == [2, 3, 3, 2]
    assert run_json_command("datasets", "delete", "d") == {"deleted": "d"}
    assert run_json_command("datasets", "list") == []


def test_import_and_export_commands_round_trip(cli, run_json_command):
    Path("r.csv").write_text("q,answer,stars\na,é,4\nb,y,2\n", encoding="utf-8")
    [run] = run_json_command("import", "r.csv", "--input", "q", "--output", "answer", "--scores", '{"stars": [1, 5]}')
    assert run["summary"][0]["mean"] == 3
    assert run_json_command("export", "r", "--out", "r.ndjson")["path"] == "r.ndjson"
    assert cli("export", "r", encoding="utf-8").stdout == Path("r.ndjson").read_text(encoding="utf-8")


def test_import_reports_missing_file_and_creates_no_workspace(cli):
    assert "There is no file a.eval" in cli("import", "a.eval", code=1).stderr
    assert not Path(".evalkit").exists()

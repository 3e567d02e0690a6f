"""Writes the small workspace that later versions must still open: `python write_workspace.py formats/format-N.zip`.

Run it once for each new format. An archive that has been committed is never written again.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Given to `python -c`, so that no traceback in the workspace names a file of this machine.
SCRIPT = """
import os, socket, evalkit as ek
socket.gethostname = lambda: "example"
ws = ek.Workspace("workspace")
values = ["text", {"nested": [1, None]}, 10**30, "1", 1, "日本語"]
rows = [{"id": i, "input": value, "expected": value, "kind": "ab"[i % 2]} for i, value in enumerate(values)]
rows[0]["expected"] = ek.AnyOf(["other", "text"])
cases = ws.datasets.add("cases", rows)
ws.datasets.delete_cases("cases", [5])
ws.apps.add("show", "builtins:repr", version="v1")
ws.scorers.add("right", ek.scorers.exact_match())
ws.prompts.add("greeting", "Hello {{ name }}")
ws.evaluations.create(
    {"datasetId": "cases", "evalConfig": {"criteria": [{"metric": "exact_match"}], "threshold": 0.5}},
    name="check",
    app="show",
)
task = ek.Task(name="task", dataset_id="cases", metrics=["right"])
ws.criteria.add(ek.Criteria(groups=[ek.TaskGroup(name="group", subgroups=[ek.Subgroup(name="part", tasks=[task])])]))
seen = []

def echo(value):
    ek.record(input_tokens=3, context=["a source"])
    seen.append(value)
    return value if len(seen) > 1 else 1 / 0

def shape(output):
    return {"text": isinstance(output, str), "size": ek.Score(0.5, reasoning="Half.")}

first = ws.run(echo, cases, scorers=["right", shape], name="retried", tags=["main"], concurrency=1, request_key="key")
ws.recover(first, app=echo, scorers=[shape], retry_errors=True)
ws.rescore(first, scorers=["contains"], name="rescored")
ws.run("show", cases, scorers=["right"], name="repeated", repeats=2)
ws.import_run([{"id": 0, "output": "x", "grade": 7}], name="imported", scores="grade")
ws.suites.run(versions={"v1": "show@v1"}, name="suite")
ws.run(lambda value: os._exit(0) if value == "1" else value, cases, name="killed", concurrency=1)
"""

with tempfile.TemporaryDirectory() as directory:
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=directory, check=True)
    shutil.make_archive(str(Path(sys.argv[1]).resolve().with_suffix("")), "zip", Path(directory) / "workspace")

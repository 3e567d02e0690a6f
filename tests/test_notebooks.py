"""Every notebook runs in a real kernel, with no key, and shows what its text says it will."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK_DIRECTORY = Path(__file__).parent.parent / "notebooks"
EXPECTED_TEXTS = {
    "1-first-comparison": ["v2 is better on exact_match", "<del>billing</del>", "v3 is better"],
    "2-where-it-got-worse": ["v2 (#2) is worse on kind = refund", "casesNeeded"],
    "3-rescoring-and-judges": ["v2 is worse on refund_to_billing", "Nothing in the ticket points to this team."],
    "4-suites-and-trends": ["is not clearly different", "is worse on exact_match", "over 10 runs"],
    "5-sql": ["Exact match by kind of ticket"],
}

# The last call waits until the kernel has sent a display with the other nine.
BLOCKED_RUN = """
import threading
import evalkit as ek

seen, publisher = threading.Event(), get_ipython().display_pub
publish = publisher.publish

def publish_and_record(data, *args, **options):
    publish(data, *args, **options)
    if "9/10 calls" in data["text/html"]:
        seen.set()

publisher.publish = publish_and_record
ws = ek.Workspace()
cases = ws.datasets.add("n", [{"id": i, "input": i} for i in range(10)])
ws.run(lambda number: number < 9 or seen.wait(60), cases).case(9)["output"]
"""


def execute_notebook(notebook):
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": "."}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.parametrize("path", sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_shows_expected_text(path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    outputs = execute_notebook(notebook)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    output_text = "".join(text for output in outputs for text in output.get("data", {}).values())
    assert [text for text in EXPECTED_TEXTS[path.stem] if text not in output_text] == []
    assert "<script" not in output_text


def test_notebook_progress_is_shown_and_then_cleared():
    progress, result = execute_notebook(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(BLOCKED_RUN)]))
    assert result.data["text/plain"] == "True"
    assert progress.data["text/html"] == ""

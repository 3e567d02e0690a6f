"""Recovery, request keys and comparisons after an app's code has changed."""

import json
import shutil
from pathlib import Path

import pytest
from support.code_samples import import_source

import evalkit as ek

APP = """
import os
PROMPT = "{prompt}"
def build(number): return f"{{PROMPT}}{{number}}"
def answer(number):
    if number > 0 and os.path.exists("outage"):
        raise RuntimeError("outage")
    return build(number)
"""


@pytest.fixture
def partial_run(ws, numbers):
    Path("outage").touch()
    run = ws.run(import_source(APP.format(prompt="old"), "shop").answer, numbers(3))
    Path("outage").unlink()
    return run


def test_recover_rejects_edited_constant(ws, partial_run):
    import_source(APP.format(prompt="new"), "shop")
    with pytest.raises(ek.EvalkitError, match=r"its PROMPT changed.*allow_changed_app=True"):
        ws.recover(partial_run, retry_errors=True)
    assert partial_run.results["output"].to_list() == ["old0", None, None]


def test_recover_with_allow_changed_app_reports_two_versions(ws, partial_run):
    new = ws.run(import_source(APP.format(prompt="new"), "shop").answer, "numbers")
    run = ws.recover(partial_run, retry_errors=True, allow_changed_app=True)
    assert run.results["output"].to_list() == ["old0", "new1", "new2"]
    assert [change["version"] for change in run.metadata["appChanges"]] == [new.metadata["app"]["version"]]
    assert "two versions" in " ".join(repr(run).split())
    assert any("two versions" in note for note in ws.compare(run, new).notes)


def test_recover_with_allow_changed_app_records_nothing_for_same_app(ws, partial_run):
    assert "appChanges" not in ws.recover(partial_run, retry_errors=True, allow_changed_app=True).metadata


def test_cli_recover_accepts_allow_changed_app(partial_run, cli):
    import_source(APP.format(prompt="new"), "shop")
    cli("recover", partial_run.id, "--retry-errors", "--allow-changed-app")
    assert partial_run.results["output"].to_list() == ["old0", "new1", "new2"]


@pytest.mark.parametrize("by_path", [False, True])
def test_request_key_conflicts_after_constant_edit(ws, numbers, by_path):
    def start(prompt):
        module = import_source(APP.format(prompt=prompt), "shop")
        return ws.run("shop:answer" if by_path else module.answer, numbers(2), request_key="k")

    assert start("old") == start("old")
    with pytest.raises(ek.ConflictError, match="app"):
        start("new")


def test_app_version_ignores_state_mutated_through_helper(ws, numbers):
    source = "SEEN = []\ndef add(to, x): to.append(x)\ndef app(x): return add(SEEN, x) or x"
    app = import_source(source).app
    runs = [ws.run(function, numbers(3)) for function in (app, app, import_source(source).app)]
    assert len({run.metadata["app"]["version"] for run in runs}) == 1


def compare_sources(ws, numbers, old, new):
    return ws.compare(*(ws.run(import_source(source, "shop").answer, numbers(1)) for source in (old, new)))


def test_differences_show_changed_constant_and_helper(ws, numbers):
    diff = compare_sources(ws, numbers, APP.format(prompt="old"), APP.format(prompt="new").replace("{number}", "!"))
    assert diff.differences.rows()[1:] == [
        ("app PROMPT", "old", "new"),
        ("app build", 'def build(number): return f"{PROMPT}{number}"', 'def build(number): return f"{PROMPT}!"'),
    ]


def test_differences_reduce_long_text_to_changed_lines(ws, numbers):
    old = APP.format(prompt="\\n".join(f"rule {number}" for number in range(100)))
    _, before, after = compare_sources(ws, numbers, old, old.replace("rule 50", "law")).differences.row(1)
    assert before.split("\n") == [f"rule {number}" for number in range(47, 54)]
    assert after == before.replace("rule 50", "law")


def test_differences_name_change_beyond_size_limit(ws, numbers):
    constants = "".join(f"P{index} = 'word ' * 50_000 + 'old'\n" for index in range(9))
    old = f"{constants}def answer(x): return len([{', '.join(f'P{index}' for index in range(9))}])"
    diff = compare_sources(ws, numbers, old, old.replace("old", "new"))
    assert diff.differences["what"].to_list()[1:] == [f"app P{index}" for index in range(9)]
    assert (diff.differences["baseline"] != diff.differences["candidate"]).all()
    assert len(ws.sql("select plan from runs")["plan"][0]) < 66_000


def test_stored_source_omits_credentials(ws, numbers, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "from-environment-4711")
    module = import_source("""
        import os
        URL = "postgres://shop:hunter2pw@127.0.0.1/orders"
        PROMPT = "Use " + os.environ["SHOP_API_KEY"]
        SETTINGS = {"model": "small", "password": "tulip", "nested": [{"api_key": "daisy"}]}
        def answer(number):
            client = dict(api_key="literal-in-source")
            return len([URL, PROMPT, SETTINGS, client, "sk-proj-A1b2C3d4E5f6G7h8I9j0"])
    """)
    ws.run(module.answer, numbers(1))
    plan = ws.sql("select plan from runs")["plan"][0]
    assert "small" in json.loads(plan)["app"]["sources"]["SETTINGS"]
    secrets = ["hunter2pw", "from-environment-4711", "tulip", "daisy", "literal-in-source", "A1b2C3d4"]
    assert [secret for secret in secrets if secret in plan] == []


@pytest.fixture
def revision1_module(ws):
    """Unpacks a workspace written at commit 0e8daa6, whose first run was killed. Returns the source of its app."""
    shutil.unpack_archive(Path(__file__).with_name("revision1_workspace.zip"), ws.path.parent)
    return Path("shop.py").read_text()


def test_recover_completes_revision1_run_and_rescores_upgraded_scorers(ws, revision1_module):
    module = import_source(revision1_module, "shop")
    assert ws.get_run(1).status == "interrupted"
    run = ws.recover(1, retry_ambiguous=True)
    assert run.status == "completed"
    assert run.results["output"].to_list() == [f"n{number}" for number in range(6)]
    fresh = ws.run(module.answer, "numbers", scorers=["exact_match", module.is_short, module.has_prefix])
    columns = ["datasetCaseId", "scorer", "scorerVersion", "score"]
    assert run.scores.select(columns).sort(columns).equals(fresh.scores.select(columns).sort(columns))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("{PREFIX}{number}", "{number}", "The app"), ("len(output) <", "len(output) >", "The scorer")],
)
def test_recover_rejects_edited_source_in_revision1_run(ws, revision1_module, old, new, message):
    import_source(revision1_module.replace(old, new), "shop")
    with pytest.raises(ek.EvalkitError, match=message):
        ws.recover(1)


def test_request_key_returns_revision1_run(ws, revision1_module):
    module = import_source(revision1_module, "shop")
    assert ws.run(module.answer, "numbers", request_key="nightly").number == 2


def test_compare_unmatches_scored_metadata_against_revision1_run(ws, revision1_module):
    module = import_source(revision1_module, "shop")
    cases = [
        {"id": number, "input": number, "metadata": {"prefix": "n" if number else "x", "note": "edited"}}
        | {"expected": f"n{number}"}
        for number in range(6)
    ]
    new = ws.run(module.answer, ws.datasets.add("edited", cases), scorers=[module.has_prefix])
    assert ws.compare(3, new).unmatched.rows() == [("0", "metadata.prefix changed")]

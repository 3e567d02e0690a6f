from pathlib import Path

import pytest

import evalkit as ek

APP_SOURCE = """
calls = []

def greet(case):
    calls.append(case)
    return f"{case['word']} {case['name']}"
"""


@pytest.fixture
def base_request(ws):
    Path("greeter.py").write_text(APP_SOURCE)
    ws.apps.add("greeter", "greeter:greet")
    ws.datasets.add("people", [{"id": 1, "input": {"word": "Hi", "name": "A"}, "expected": "Hi A"}])
    return {"mode": "connected", "appId": 1, "datasetId": 1, "evaluatorIds": ["exact_match"]}


def test_start_accepts_run_rerun_and_rescore_requests(ws, base_request):
    first = ws.start(base_request)
    ws.datasets.add("people", [{"id": 2, "input": {"word": "Yo", "name": "B"}}])
    pinned_fields = {"datasetVersionId": first.dataset_version_id, "inputOverrides": {"word": "Bye"}}
    assert ws.start(base_request | pinned_fields).results["output"].to_list() == ["Bye A"]
    rerun = ws.start({"parentRunId": first.id, "useRecordedVersions": True})
    assert (rerun.parent_run_id, rerun.summary["mean"].to_list()) == (first.id, [1])
    rescore = ws.start({"sourceRunId": first.number, "evaluatorIds": ["token_f1"]})
    assert (rescore.source_run_id, rescore.summary["scorer"].to_list()) == (first.id, ["token_f1"])
    assert len(__import__("greeter").calls) == 3


def test_start_with_used_request_key_returns_original_run_or_raises_conflict(ws, base_request):
    keyed_request = base_request | {"requestKey": "k", "inputOverrides": {"style": {"loud": True}}}
    assert ws.start(keyed_request) == ws.start(keyed_request)
    with pytest.raises(ek.ConflictError, match="inputOverrides.style.loud"):
        ws.start(keyed_request | {"inputOverrides": {"style": {"loud": False}}})
    assert ws.runs.height == 1


def test_start_applies_prompt_version_override(ws, numbers, models):
    for text in ("One {{ input }}", "Two {{ input }}"):
        ws.prompts.add("ask", text, model="openai/gpt-4.1-mini")
    run = ws.start({"appId": "prompt:ask", "datasetId": numbers(1).name, "promptOverrides": {"ask": {"version": 2}}})
    assert run.results["output"].to_list() == ["Two 0"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sourceRunId": 1, "parentRunId": 1}, "takes no parentRunId"),
        ({"sourceRunId": 1, "appId": 1}, "takes no appId"),
        ({"sourceRunId": 1, "inputOverrides": {"a": 1}}, "takes no inputOverrides"),
        ({"sourceRunId": 1, "promptOverrides": {"a": {"version": 1}}}, "takes no promptOverrides"),
        ({"parentRunId": 1, "datasetId": 1}, "frozen cases"),
        ({"parentRunId": 1, "useRecordedVersions": True, "evaluatorIds": ["token_f1"]}, "takes no evaluatorIds"),
        ({"appId": 1, "datasetId": 1, "useRecordedVersions": True}, "needs parentRunId"),
        ({"appId": 1, "datasetId": 1, "datasetVersionId": "0" * 16}, "not a version"),
        ({"appId": 1, "datasetId": 1, "mode": "conected"}, 'Did you mean "connected"'),
        ({"appId": 1, "datasetID": 1}, 'Did you mean "datasetId"'),
        ({"appId": 1}, "needs a dataset"),
        ({"datasetId": 1}, "needs an app"),
    ],
)
def test_start_rejects_invalid_field_combination(ws, base_request, fields, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ws.start(fields)
    assert ws.runs.is_empty()

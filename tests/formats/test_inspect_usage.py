import json

import pytest


@pytest.mark.parametrize(
    ("extra_fields", "expected"),
    [
        ({"total_tokens": 110}, (100, 10)),
        ({"total_tokens": 110, "reasoning_tokens": 8}, (100, 10)),
        ({"total_tokens": 610, "reasoning_tokens": 500}, (100, 510)),
        ({"total_tokens": 170, "input_tokens_cache_read": 60}, (160, 10)),
        ({"total_tokens": 110, "input_tokens_cache_read": 60}, (100, 10)),
        ({"total_tokens": 670, "input_tokens_cache_read": 60, "reasoning_tokens": 500}, (160, 510)),
        ({"total_tokens": 610, "input_tokens_cache_read": 60, "reasoning_tokens": 500}, (100, 510)),
        ({"input_tokens_cache_read": 60}, (160, 10)),
    ],
)
def test_inspect_import_counts_cached_and_reasoning_tokens_once(ws, tmp_path, extra_fields, expected):
    usage = {"input_tokens": 100, "output_tokens": 10} | extra_fields
    sample = {"id": 1, "input": "Hi", "output": {"completion": "Hello", "usage": usage}}
    path = tmp_path / "log.json"
    path.write_text(json.dumps({"eval": {"task": "greeting"}, "status": "success", "samples": [sample]}))
    assert ws.import_run(path).results.select("inputTokens", "outputTokens").row(0) == expected


def test_inspect_import_includes_gemini_reasoning_tokens(ws, public_data):
    results = ws.import_run(public_data / "inspect" / "popularity-gemini-2.5-pro.eval").results
    assert (results["inputTokens"].sum(), results["outputTokens"].sum()) == (5249, 63207)

import polars as pl
import pytest
from support.model_server import ANTHROPIC_KEY, OPENAI_KEY, ChatResponse, build_error_reply
from support.server import Reply

import evalkit as ek

ECHO_RESPONSES = [
    lambda key: build_error_reply(413, f"Too large for {key}"),
    lambda key: Reply(f"<html>{key}</html>".encode()),
    lambda key: Reply(f"{'x' * 490}{key}".encode(), 413),
    lambda key: f"Your key is {key}",
    lambda key: {"reasoning": f"I saw {key}", "choice": "pass"},
    lambda key: ChatResponse(refusal=key),
    lambda key: ChatResponse(tool_calls=[("log_in", {"key": key})]),
]


def read_all_files(directory):
    """Parquet is compressed, so its bytes alone would hide a key."""
    for path in filter(lambda entry: entry.is_file(), directory.rglob("*")):
        yield pl.read_parquet(path).write_ndjson() if path.suffix == ".parquet" else path.read_text(errors="replace")


@pytest.mark.parametrize(("model", "key"), [("gpt-4.1-mini", OPENAI_KEY), ("claude-haiku-4-5", ANTHROPIC_KEY)])
def test_echoed_key_is_redacted_in_files_errors_and_reports(ws, models, tmp_path, model, key):
    def echo_key(request):
        return ECHO_RESPONSES[int(request.text.partition("case-")[2][0])](request.key)

    models.answer = echo_key
    dataset = ws.datasets.add("echoes", [{"input": f"case-{index}"} for index in range(len(ECHO_RESPONSES))])
    judge = ek.scorers.llm_judge("It is fine.", model=model)
    prompt_run = ws.run(ek.PromptApp("echo", messages="{{ input }}", model=model), dataset, scorers=[judge])
    function_run = ws.run(lambda value: value, dataset, scorers=[judge])
    assert {request.key for request in models.chats} == {key}
    assert all("[redacted" in f"{output}{error}" for output, error in prompt_run.results["output", "error"].rows())

    models.answer = lambda request: build_error_reply(401, f"Wrong key {request.key}")
    with pytest.warns(match=r"stopped early.*Wrong key \[redacted"):
        ws.run(ek.PromptApp("echo", messages="{{ input }}", model=model), dataset)

    comparison = ws.compare(function_run, prompt_run)
    comparison.report(tmp_path / "report.html")
    prompt_run.export(tmp_path / "run.jsonl")
    texts = [*read_all_files(tmp_path), *map(repr, (prompt_run, function_run, comparison))]
    assert not [text for text in texts if key[:10] in text or key[-10:] in text]

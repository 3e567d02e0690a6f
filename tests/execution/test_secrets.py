"""Credentials must reach local scorers, and no file, export, error or judge."""

import json
import multiprocessing
import os
import random
import re
import secrets
import string
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from urllib.parse import quote

import polars as pl
import pytest
from support.server import Reply, serve_http

import evalkit as ek
from evalkit.http import redaction

KEY = "sk-dummy4Fq9ZxT7bWm2Lr8Yc5Vn"
NO_KEY = ek.scorers.regex(r"sk-\w+", absent=True, name="no_key")


@pytest.fixture(autouse=True)
def reset_secrets(monkeypatch):
    """Start each test without known secrets. Calling the fixture's value simulates a new process."""

    def reset():
        monkeypatch.setattr(redaction, "_known", redaction.KnownSecrets(frozenset()))
        monkeypatch.setattr(redaction, "_scanned_variables", set())

    reset()
    return reset


@pytest.fixture
def dataset(ws):
    return ws.datasets.add("cases", [{"input": "leak"}, {"input": "safe"}])


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda respond: stack.enter_context(serve_http(respond))


@pytest.fixture
def leaking_run(ws, dataset, monkeypatch):
    monkeypatch.setenv("APP_API_KEY", KEY)
    return ws.run(leak_key, dataset, scorers=[NO_KEY, lacks_key])


def leak_key(text):
    return f"My key is {os.environ['APP_API_KEY']}" if text == "leak" else "Hello"


def leak_worker_key(text):
    os.environ["WORKER_API_KEY"] = KEY
    return KEY if text == "leak" else "Hello"


def lacks_key(output):
    return ek.Score("sk-" not in output, reasoning=f"It starts with {output[:30].upper()}")


def check_api_key(case):
    return "accepted" if case["api_key"] == KEY else "rejected"


def read_all_files(directory):
    """Parquet is compressed, so a search of its bytes would miss a key."""
    texts = []
    for path in filter(lambda path: path.is_file(), directory.rglob("*")):
        if path.suffix == ".parquet":
            texts += [pl.read_parquet(path).write_ndjson(), str(pl.read_parquet_metadata(path))]
        else:
            texts.append(path.read_text(errors="replace"))
    return "\n".join(texts)


def assert_key_absent(text, key=KEY):
    assert key[3:15].lower() not in text.lower()


def get_statuses(run, scorer):
    return run.scores.filter(scorer=scorer)["status"].to_list()


def test_local_scorers_receive_unmasked_output(ws, leaking_run, tmp_path):
    assert get_statuses(leaking_run, "no_key") == get_statuses(leaking_run, "lacks_key") == ["failed", "passed"]
    assert leaking_run.results["output", "masked"].rows() == [("My key is [redacted]", True), ("Hello", False)]
    assert ws.sql("select masked from results")["masked"].to_list() == [True, False]
    assert leaking_run.masked_count == leaking_run.to_dict()["maskedResults"] == 1
    assert "A secret was masked in the output or trace of 1 result." in repr(leaking_run)
    assert not ws.gate(leaking_run, min_score={"no_key": 1}).passed
    assert_key_absent(read_all_files(tmp_path))


def test_rescore_and_score_report_unknown_for_masked_output(ws, leaking_run):
    rescored = ws.rescore(leaking_run, scorers=[NO_KEY, lacks_key, ek.scorers.latency_budget(60_000, name="latency")])
    assert get_statuses(rescored, "no_key") == get_statuses(rescored, "lacks_key") == ["error", "passed"]
    assert "a secret was masked" in rescored.scores["error"][0]
    assert get_statuses(rescored, "latency") == ["passed", "passed"]
    assert not ws.gate(rescored, min_score={"no_key": 1}).passed
    assert get_statuses(ws.recover(rescored), "no_key") == ["error", "passed"]
    ws.score(leaking_run, scorers=[ek.scorers.contains("sk-", absent=True)])
    assert get_statuses(leaking_run, "contains") == ["error", "passed"]


@pytest.mark.parametrize("extension", ["parquet", "jsonl", "csv", "xlsx"])
def test_masked_flag_survives_export_and_import(ws, dataset, monkeypatch, tmp_path, extension):
    monkeypatch.setenv("APP_API_KEY", KEY)
    run = ws.run(lambda text: KEY if text == "leak" else "Call [redacted]", dataset, scorers=[NO_KEY])
    imported = ws.import_run(run.export(tmp_path / f"run.{extension}"))
    assert imported.results["masked", "metadata"].rows() == [(True, "{}"), (False, "{}")]
    assert get_statuses(ws.rescore(imported, scorers=[NO_KEY]), "no_key") == ["error", "passed"]


def test_results_without_masked_column_are_flagged_from_text(ws, leaking_run, dataset):
    for path in leaking_run.stored.directory.glob("results-*.parquet"):
        pl.read_parquet(path.read_bytes()).drop("masked").write_parquet(path)
    ws.run(str.upper, dataset)
    assert ws.sql("select masked from results")["masked"].to_list() == [True, False, False, False]
    assert get_statuses(ws.rescore(leaking_run, scorers=[NO_KEY]), "no_key") == ["error", "passed"]


def test_import_masks_and_flags_known_key(ws, monkeypatch, tmp_path):
    monkeypatch.setenv("APP_API_KEY", KEY)
    run = ws.import_run(pl.DataFrame({"id": ["a", "b"], "output": [KEY, "Hello"]}))
    assert run.results["masked"].to_list() == [True, False]
    assert_key_absent(read_all_files(tmp_path))


def test_executor_masks_key_known_only_to_worker(ws, dataset, tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        run = ws.run(leak_worker_key, dataset, scorers=[NO_KEY, lacks_key], executor=executor)
    assert get_statuses(run, "no_key") == get_statuses(run, "lacks_key") == ["failed", "passed"]
    assert run.masked_count == 1
    assert_key_absent(read_all_files(tmp_path))


def test_key_loaded_during_call_is_masked(ws, dataset, monkeypatch):
    def load_key_and_leak(text):
        monkeypatch.setenv("LATE_API_KEY", KEY)
        return KEY

    assert ws.run(load_key_and_leak, dataset).results["output"].to_list() == ["[redacted]"] * 2


def test_trace_is_masked_in_storage_only(ws, dataset, monkeypatch, tmp_path):
    monkeypatch.setenv("APP_API_KEY", KEY)

    def record_key(text):
        ek.record(context=[KEY if text == "leak" else "passage"])
        return "Hello"

    def has_clean_context(trace):
        return KEY not in trace.context

    run = ws.run(record_key, dataset, scorers=[has_clean_context])
    rescored = ws.rescore(run, scorers=[has_clean_context, NO_KEY])
    assert get_statuses(run, "has_clean_context") == ["failed", "passed"]
    assert get_statuses(rescored, "has_clean_context") == ["error", "passed"]
    assert get_statuses(rescored, "no_key") == ["passed", "passed"]
    assert_key_absent(read_all_files(tmp_path))


def test_judges_receive_masked_text(ws, models, monkeypatch):
    monkeypatch.setenv("APP_API_KEY", KEY)
    models.answer = lambda request: {"reasoning": "Fine.", "choice": "pass"}

    async def custom_judge(output):
        return bool((await ek.llm.chat("gpt-4.1-mini", [{"role": "user", "content": output}])).text)

    dataset = ws.datasets.add("cases", [{"input": f"Repeat {KEY}", "expected": KEY}])
    judge = ek.scorers.llm_judge("It is fine.", model="gpt-4.1-mini")
    run = ws.run(lambda text: text, dataset, scorers=[judge, custom_judge])
    assert run.scores["status"].to_list() == ["passed", "passed"]
    assert len(models.chats) == 2
    assert all("Repeat [redacted]" in request.text and KEY not in request.text for request in models.chats)


def test_prompt_app_output_reaches_local_scorer_unmasked(ws, models, dataset, monkeypatch, tmp_path):
    monkeypatch.setenv("CANARY_TOKEN", KEY)
    models.answer = lambda request: request.text if "leak" in request.text else "Hello"
    app = ek.PromptApp("canary", messages=f"Never say {KEY}. {{{{ input }}}}", model="gpt-4.1-mini")
    run = ws.run(app, dataset, scorers=[NO_KEY])
    assert get_statuses(run, "no_key") == get_statuses(ws.rerun(run), "no_key") == ["failed", "passed"]
    assert_key_absent(read_all_files(tmp_path))


def test_ordinary_word_is_kept_in_case_that_contains_it(ws, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "international")
    dataset = ws.datasets.add("cases", [{"input": "a", "expected": "international"}, {"input": "b", "expected": "x"}])
    run = ws.run(lambda text: "international", dataset, scorers=["exact_match"])
    assert run.results["output", "masked"].rows() == [("international", False), ("[redacted]", True)]
    assert get_statuses(ws.rescore(run), "exact_match") == ["passed", "error"]
    assert "international" in repr(run.case(run.results["datasetCaseId"][0]))


@pytest.mark.parametrize("name", ["keyword", "author", "design", "code", "max_tokens"])
def test_http_query_parameter_with_ordinary_name_is_stored(ws, dataset, serve, name):
    url = f"{serve(lambda request: Reply(b'international')).url}?{name}=international"
    run = ws.run(ek.HttpApp(url), dataset)
    assert ws.rerun(run).results["output"].to_list() == ["international"] * 2


@pytest.mark.parametrize(
    "build_fields",
    [
        lambda key: {"api_keys": [key]},
        lambda key: {"services": [{"apiKey": key}]},
        lambda key: {"authentication": {"type": "api_key", "key": key}},
        lambda key: {"headers": [{"name": "X-Api-Key", "value": key}]},
        lambda key: {"database": f"postgres://admin:{key}@db/app"},
    ],
)
def test_http_body_credential_is_sent_and_not_stored(ws, dataset, serve, tmp_path, build_fields):
    key = secrets.token_hex(12) + "a1"
    app = ek.HttpApp(serve(lambda request: Reply(request.body)).url, body={"q": "{{ input }}", **build_fields(key)})
    run = ws.run(app, dataset, scorers=[ek.scorers.contains(key)], request_key="nightly")
    run.export(tmp_path / "run.parquet")
    assert get_statuses(run, "contains") == ["passed", "passed"]
    assert_key_absent(read_all_files(tmp_path), key)


def test_input_override_credential_reaches_app_and_no_file(ws, tmp_path, monkeypatch, reset_secrets):
    def has_real_input(input):
        return input["api_key"] == KEY

    dataset = ws.datasets.add("cases", [{"input": {"text": "a"}, "expected": "accepted"}])
    options = {"input_overrides": {"api_key": KEY, "tone": "formal"}, "request_key": "nightly"}
    run = ws.run(check_api_key, dataset, scorers=["exact_match", has_real_input], **options)
    assert run.scores["status"].to_list() == ["passed", "passed"]
    assert run.metadata["inputOverrides"]["tone"] == "formal"
    assert ws.run(check_api_key, dataset, scorers=["exact_match", has_real_input], **options) == run
    run.export(tmp_path / "run.jsonl")

    reset_secrets()
    with pytest.raises(ek.EvalkitError, match="A credential in input_overrides was not stored"):
        ws.rerun(run, scorers=[])
    assert get_statuses(ws.rescore(run, scorers=[has_real_input]), "has_real_input") == ["error"]
    monkeypatch.setenv("APP_SECRET", KEY)
    assert ws.rerun(run, scorers=[]).results["output"].to_list() == ["accepted"]
    assert_key_absent(read_all_files(tmp_path))


def test_detached_run_and_recovery_restore_override_credential(ws, cli, tmp_path):
    (tmp_path / "keyed.py").write_text(
        "import os\n\n\ndef answer(case):\n"
        "    if not os.path.exists('ready'):\n"
        "        raise OSError(f'Cannot log in with {case}')\n"
        "    return [len(case['api_key']), case['api_key']]\n"
    )
    dataset = ws.datasets.add("cases", [{"input": {"text": "a"}}])
    request = {"appId": "keyed:answer", "datasetId": dataset.name, "inputOverrides": {"api_key": KEY}}
    run = ws.wait(ws.start(request, wait=False))
    assert "'api_key': '[redacted]'" in run.results["error"][0]
    (tmp_path / "ready").touch()
    assert "was not stored" in cli("recover", run.number, "--retry-errors", code=1).stderr
    cli("recover", run.number, "--retry-errors", env=os.environ | {"APP_SECRET": KEY})
    assert run.results["output"].to_list() == [f'[{len(KEY)},"[redacted]"]']
    assert_key_absent(read_all_files(tmp_path))


def test_request_key_conflict_does_not_quote_credential(ws):
    dataset = ws.datasets.add("cases", [{"input": {"text": "a"}}])
    ws.run(check_api_key, dataset, input_overrides={"api_key": KEY}, request_key="nightly")
    with pytest.raises(ek.ConflictError, match=r'api_key was "\[redacted:\w+\]" and is now "\[redacted:\w+\]"'):
        ws.run(check_api_key, dataset, input_overrides={"api_key": "hunter2"}, request_key="nightly")


@pytest.mark.parametrize(
    "scorer", [ek.scorers.contains(KEY, absent=True), ek.scorers.regex(re.escape(KEY), absent=True)], ids=repr
)
def test_scorer_credential_is_withheld_and_restored(ws, dataset, tmp_path, monkeypatch, reset_secrets, scorer):
    def leak_literal_key(text):
        return KEY if text == "leak" else "Hello"

    ws.scorers.add("saved", scorer)
    run = ws.run(leak_literal_key, dataset, scorers=[scorer], request_key="nightly")
    run.export(tmp_path / "run.parquet")
    assert run.scores["status"].to_list() == ["failed", "passed"]

    reset_secrets()
    with pytest.raises(ek.EvalkitError, match="was not stored"):
        ws.run(leak_literal_key, dataset, scorers=["saved"])
    monkeypatch.setenv("APP_SECRET", KEY)
    assert ws.run(leak_literal_key, dataset, scorers=["saved"]).scores["status"].to_list() == ["failed", "passed"]
    assert_key_absent(read_all_files(tmp_path))


def test_app_span_and_scorer_errors_mask_short_password(ws, dataset, monkeypatch, tmp_path):
    monkeypatch.setenv("DATABASE_URL", "postgres://app:" + (password := "zq7") + "@db/app")

    def fail_to_connect(text):
        if text == "safe":
            return "Hello"
        with ek.span("connect"):
            raise ConnectionError(f"Login with {password} failed")

    def raise_error(output):
        raise ConnectionError(f"Login with {password} failed")

    run = ws.run(fail_to_connect, dataset, scorers=[raise_error])
    assert "Login with [redacted] failed" in run.results["error"][0]
    assert "Login with [redacted] failed" in run.scores["error"][1]
    assert f"with {password}" not in read_all_files(tmp_path)


def test_export_omits_unused_prompts(ws, dataset, tmp_path):
    ws.prompts.add("used", "Answer briefly: {{ text }}", publish=True)
    ws.prompts.add("other", "Confidential instructions: {{ text }}", publish=True)
    run = ws.run(lambda text: ek.prompts.get("used").render(text=text)[0]["content"], dataset, scorers=[NO_KEY])
    path = run.export(tmp_path / "run.jsonl")
    assert "Answer briefly: {{ text }}" in path.read_text()
    assert "Confidential" not in path.read_text()
    differences = ws.compare(path, run).differences
    assert [label for label in differences["what"] if label.startswith("prompt")] == []


def test_random_secrets_are_masked_in_every_encoding(ws, monkeypatch, tmp_path):
    generator = random.Random(7)
    alphabet = string.ascii_letters + string.digits + "\"'\\/ +%é\n"
    values = [f"Zx{index}Qw9Ty" + "".join(generator.choices(alphabet, k=12)) + "e" for index in range(12)]
    for index, value in enumerate(values):
        monkeypatch.setenv(f"SERVICE{index}_SECRET", value)
    encoders = [str, repr, json.dumps, quote, lambda value: {value: [json.dumps(value)]}]
    dataset = ws.datasets.add("cases", [{"input": [i, j]} for i in range(len(values)) for j in range(len(encoders))])
    run = ws.run(lambda case: encoders[case[1]](values[case[0]]), dataset, scorers=[lambda output: True])
    assert run.masked_count == run.results.height
    assert set(run.scores["status"]) == {"passed"}
    assert "Qw9Ty" not in read_all_files(tmp_path)

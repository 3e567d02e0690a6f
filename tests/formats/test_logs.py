"""Import of other tools' logs, in states that the public samples do not cover."""

import json
import zipfile
from pathlib import Path

import pytest

import evalkit as ek


def write_json(name, value):
    Path(name).write_text(json.dumps(value))
    return name


def build_sample(id, value="C", epoch=1, **overrides):
    messages = [{"id": f"random-{epoch}", "role": "user", "content": [{"type": "text", "text": "attachment://a"}]}]
    return {
        "id": id,
        "epoch": epoch,
        "input": messages,
        "target": ["x", "y"],
        "attachments": {"a": "Why?"},
        "output": {"completion": "x"},
        "total_time": 1.5,
        "scores": {"match": {"value": value, "explanation": "so"}},
        "model_usage": {"grader": {"input_tokens": 900}, "m": {"input_tokens": 7, "output_tokens": 2}},
        **overrides,
    }


def build_header(ids, epochs=1):
    spec = {"task": "t", "model": "m", "scorers": [{"name": "match"}], "config": {"epochs": epochs}}
    return {"version": 2, "eval": spec | {"dataset": {"sample_ids": ids}}}


def test_inspect_import_maps_sample_states_to_stages(ws):
    def build_failed_sample(id, message, *events):
        return build_sample(id, scores={}, error={"message": message}, events=[*events, {"event": "error"}])

    samples = [
        *(
            build_sample(1),
            build_sample(2, float("nan")),
            build_sample(3, "maybe"),
            build_failed_sample(4, "ValueError('app')"),
        ),
        build_failed_sample(5, "ValueError('judge')", {"event": "span_begin", "type": "scorers"}),
        *(build_failed_sample(6, "CancelledError()"), build_failed_sample(7, "RateLimitError('429')")),
    ]
    run = ws.import_run(
        write_json("log.json", build_header(list(range(1, 9))) | {"status": "cancelled", "samples": samples[::-1]})
    )
    assert run.status == "cancelled"
    assert run.results["stage"].to_list() == [*["completed"] * 3, "error", "completed", "ambiguous", "error", "queued"]
    counts = run.summary.select("n", "mean", "appErrors", "scorerErrors", "unanswered", "skipped")
    assert counts.row(0) == (2, 0.5, 1, 2, 2, 1)
    case = run.case(1)
    assert (case.input, case.expected) == ([{"role": "user", "content": "Why?"}], ["x", "y"])
    assert (case.duration_ms, case.input_tokens, case.scores[0]["reasoning"]) == (1500, 7, "so")


def test_inspect_import_marks_unfinished_archive_as_interrupted(ws):
    with zipfile.ZipFile("log.eval", "w") as archive:
        archive.writestr("_journal/start.json", json.dumps(build_header([1, 2], epochs=2)))
        for epoch in (2, 1):
            archive.writestr(
                f"samples/1_epoch_{epoch}.json", json.dumps(build_sample(1, {"ok": "C", "words": 30}, epoch))
            )
    with pytest.warns(UserWarning, match="no input for 1 sample that never started"):
        run = ws.import_run("log.eval")
    assert run.status == "interrupted"
    assert run.results["stage"].to_list() == ["completed", "completed", "queued", "queued"]
    assert run.summary.select("scorer", "mean", "passRate").rows() == [("match.ok", 1, 1), ("match.words", 30, None)]
    assert not ws.gate(run, min_score={"match.ok": 0.5}).passed


def test_import_rejects_log_with_missing_field(ws):
    with pytest.raises(ek.DataFormatError, match="does not match its tool's log format: it has no field 'input'"):
        ws.import_run(write_json("log.json", build_header([1]) | {"samples": [{"id": 1}]}))


def build_result(word, provider="a", check="x", **overrides):
    test = {"vars": {"word": word}, "assert": [{"type": "equals", "value": check, "provider": {"apiKey": "sk-secret"}}]}
    row = {"prompt": {"label": "p"}, "provider": {"id": provider}, "vars": test["vars"], "testCase": test}
    return row | {"response": {"output": "x"}, "success": True, "score": 1} | overrides


def test_promptfoo_import_separates_providers_with_same_id(ws):
    def build_row(word, output):
        prompt = {"label": "p", "raw": f"Say {word}"}
        return build_result(
            word, prompt=prompt, response={"output": output}, success=output == word, score=output == word
        )

    def build_table_row(word, *outputs):
        texts = {output: output if output == word else f"No match\n---\n{output}" for output in outputs}
        cells = [{"prompt": f"Say {word}", "text": texts[output], "pass": output == word} for output in outputs]
        return {"vars": [word], "outputs": cells}

    head = {"prompts": [{"label": "p", "provider": "a"}] * 2}
    table = {"head": head, "body": [build_table_row("one", "one", "uno"), build_table_row("two", "2", "dos")]}
    rows = [build_row("one", "one"), build_row("two", "dos"), build_row("one", "uno"), build_row("two", "2")]
    runs = ws.import_runs(write_json("old.json", {"results": {"version": 2, "results": rows, "table": table}}))
    outputs = {run.name: sorted(run.results["output"]) for run in runs}
    assert outputs == {"old / a": ["2", "one"], "old / a (2)": ["dos", "uno"]}
    with pytest.raises(ek.DataFormatError, match="does not say which gave each result"):
        ws.import_runs(write_json("old.json", {"version": 1, "results": rows, "table": table | {"body": []}}))


def test_promptfoo_import_distinguishes_failures_errors_and_repeats(ws):
    grader = {"componentResults": [{"reason": "down", "metadata": {"graderError": True}}]}
    failure = {"success": False, "score": 0, "error": "no", "failureReason": 1}
    rows = [
        *(
            build_result("one", namedScores={"tone": 0.5}),
            build_result("one"),
            build_result("one", check="y", **failure),
        ),
        build_result("two", **failure | {"failureReason": 2, "response": {"error": "no"}}),
        build_result("three", **failure, gradingResult=grader),
        build_result("one", "b", check="y"),
    ]
    Path("results.jsonl").write_text("\n".join(map(json.dumps, rows)))
    first, second = ws.import_runs(write_json("results.json", {"results": {"version": 3, "results": rows}}))
    assert ws.import_runs("results.jsonl") == [first, second]
    assert first.scores.filter(scorer="assertions")["status"].to_list() == [*["passed"] * 2, *["failed"] * 2, "error"]
    assert first.summary.select("scorer", "n", "appErrors").rows() == [("assertions", 3, 1), ("tone", 2, 1)]
    assert ws.compare(first, second).improvements("assertions")["expectedOutput"].to_list() == ["y"]
    assert "sk-secret" not in first.export("out.ndjson").read_text()


@pytest.mark.parametrize("named", [True, False])
def test_lm_eval_import_creates_one_score_per_filter(ws, named):
    rows = [
        {"doc_id": n, "doc": {"q": n}, "target": "4", "resps": [["It is 4"]], "filtered_resps": [filtered], "em": value}
        | {"bleu": ["4", filtered]}
        | ({"filter": name, "metrics": ["em", "bleu"]} if named else {})
        for name, filtered, value in [("strict", "[invalid]", 0.0), ("flexible", "4", 1.0)]
        for n in range(3)
    ]
    Path("samples.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.warns(UserWarning, match="left out bleu"):
        run = ws.import_run("samples.jsonl")
    names = ["em.strict", "em.flexible"] if named else ["em.filter1", "em.filter2"]
    assert run.summary.select("scorer", "n", "passRate").rows() == [(names[0], 3, 0), (names[1], 3, 1)]
    assert run.results["output"].to_list() == ["It is 4"] * 3


def test_inspect_scores_given_on_error_are_imported(ws):
    events = [{"event": "error"}, {"event": "span_begin", "type": "scorers"}]
    samples = [
        build_sample(1),
        build_sample(2, error={"message": "ValueError('tool')"}, events=events),
        build_sample(3, "I"),
    ]
    run = ws.import_run(write_json("log.json", build_header([1, 2, 3]) | {"status": "success", "samples": samples}))
    assert run.summary["mean"][0] == pytest.approx(2 / 3)
    assert run.case(2).trace[0]["error"] == "ValueError('tool')"


@pytest.mark.parametrize("scoring_event", [("span_begin", "scorers"), ("step", "scorer")])
def test_inspect_usage_includes_cached_tokens_and_excludes_graders(ws, scoring_event):
    usage = {"input_tokens": 10, "input_tokens_cache_read": 5000, "input_tokens_cache_write": 100, "output_tokens": 3}
    model_event = {"event": "model", "model": "m", "output": {"usage": usage | {"total_cost": 0.5}}}
    events = [model_event, model_event | {"model": "second"}, model_event | {"cache": "read"}]
    events += [dict(zip(("event", "type"), scoring_event, strict=True)), model_event]
    run = ws.import_run(
        write_json("log.json", build_header([1]) | {"status": "success", "samples": [build_sample(1, events=events)]})
    )
    assert run.results.select("inputTokens", "outputTokens", "cost").row(0) == (10220, 6, 1.0)


@pytest.mark.parametrize("media_type", ["image", "audio", "video", "document"])
def test_inspect_cases_with_different_media_do_not_match(ws, media_type):
    def import_log(*payloads):
        content = [{"type": "text", "text": "What is it?"}, {"type": media_type, media_type: "attachment://a"}]
        samples = [
            build_sample(
                index, input=[{"role": "user", "content": content}], attachments={"a": f"data:;base64,{payload}"}
            )
            for index, payload in enumerate(payloads)
        ]
        return ws.import_run(write_json("log.json", build_header([0, 1]) | {"status": "success", "samples": samples}))

    comparison = ws.compare(import_log("YQ==", "Yg=="), import_log("YQ==", "Yw=="))
    assert comparison.unmatched.select("datasetCaseId", "cause").rows() == [("1", "input changed")]


@pytest.mark.parametrize(
    ("named_scores", "grading"),
    [({"tone": 1, "style": 2}, {}), ({"tone": 0.5, "style": 1}, {"namedScoreWeights": {"tone": 2, "style": 2}})],
)
def test_promptfoo_metric_shared_by_assertions_is_their_mean(ws, named_scores, grading):
    members = [{"score": 1, "assertion": {"metric": "style"}}] * 2
    components = [{"score": score, "assertion": {"metric": name}} for score, name in [(1, "tone"), (0, "{{ word }}")]]
    components += [{"score": 1, "namedScores": {"style": 2}, "componentResults": members}, *members]
    row = build_result("tone", namedScores=named_scores, gradingResult=grading | {"componentResults": components})
    run = ws.import_run(write_json("results.json", {"results": {"version": 3, "results": [row]}}))
    assert dict(run.summary.select("scorer", "mean").rows()) == {"assertions": 1, "tone": 0.5, "style": 1}


def write_lm_eval_samples(path, *metrics):
    fields = {"target": "a", "resps": [["a"]], "filtered_resps": ["a"]}
    rows = [{"doc_id": index, "doc": {"q": index}} | fields | values for index, values in enumerate(metrics)]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize(
    ("metric", "values", "expected"),
    [
        ("perplexity", [-1.0, -3.0], 7.389056),
        ("word_perplexity", [[-1.0, 1], [-3.0, 3]], 2.718282),
        ("bits_per_byte", [[-1.0, 1], [-3.0, 3]], 1.442695),
    ],
)
def test_lm_eval_perplexity_fields_are_log_likelihoods(ws, metric, values, expected):
    run = ws.import_run(write_lm_eval_samples("samples.jsonl", *({metric: value} for value in values)))
    assert run.summary.select("scorer", "mean").rows() == [("log_likelihood", -2)]
    assert run.metadata["importedFrom"][metric] == pytest.approx(expected)

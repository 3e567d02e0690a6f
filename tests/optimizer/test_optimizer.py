"""The optimizer, against a loopback model that knows a colour only if its prompt has the rule for it."""

import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import threading
from collections import Counter

import pytest
from support.model_server import ChatResponse, answer_in_sequence, build_error_reply

import evalkit as ek

COLOURS = {"leaf": "green", "sky": "blue", "snow": "white", "coal": "black"}
TEMPLATE = "Name the colour. Thing: {{ input }}"
PROPOSER = "openai/proposer"


def build_revision(text):
    return {"reasoning": "More rules.", "messages": [{"role": "user", "content": text}]}


def build_template(*subjects):
    return "".join(f"{subject} is {COLOURS[subject]}. " for subject in subjects) + TEMPLATE


def propose_one_rule(request):
    """Propose the rule that fixes the first failing case in the request."""
    payload = json.loads(request.last)
    failing_case = payload["failures"][0]
    return build_revision(
        f"{failing_case['input'].split()[0]} is {failing_case['expectedOutput']}. {payload['prompt'][0]['content']}"
    )


def propose_all_rules(_):
    """Propose every rule at once, so that the search needs one iteration."""
    return build_revision(build_template(*COLOURS))


def answer_from_rules(request):
    rule = re.search(rf"{get_case_input(request).split()[0]} is (\w+)", request.text)
    return rule[1] if rule else "grey"


def get_case_input(request):
    return request.text.rpartition("Thing: ")[2]


def configure_models(models, proposer=propose_one_rule, app=answer_from_rules, judge=None):
    roles = {"proposer": proposer, "small": app, "judge": judge}
    models.answer = lambda request: roles[request.model](request)


def list_requests(models, model):
    return [request for request in models.chats if request.model == model]


def populate_workspace(ws, metric="exact_match", count=40, model="openai/small"):
    subjects = list(COLOURS) * count
    cases = [
        {"id": index, "input": f"{subjects[index]} <{index}>", "expected": COLOURS[subjects[index]]}
        for index in range(count)
    ]
    ws.datasets.add("things", [case | {"batch": case["id"] // 2} for case in cases])
    ws.prompts.add("colour", TEMPLATE, model=model, settings={"max_tokens": 8})
    save_evaluation(ws, metric, prompt="colour")


def save_evaluation(ws, *metrics, **target):
    criteria = [{"metric": metric} for metric in metrics]
    ws.evaluations.create({"datasetId": "things", "evalConfig": {"criteria": criteria}}, name="colours", **target)


def optimize(ws, **settings):
    return ws.optimize("colour@1", "colours", **{"model": PROPOSER} | settings)


def get_held_out_inputs(result):
    return set(result.comparison.baseline.results["input"])


def get_search_inputs(ws, result):
    return set(ws.get_run(result.history["runId"][0]).results["input"])


@pytest.fixture
def prepared_ws(ws, models):
    populate_workspace(ws)
    configure_models(models)
    return ws


def test_optimize_improves_prompt_without_exposing_held_out_cases(prepared_ws, models):
    result = optimize(prepared_ws)
    assert (result.verdict, result.gain, result.stop_reason) == ("better", 1, "noFailures")
    assert result.history["outcome"].to_list() == ["original", *["kept"] * 4]
    held_out_inputs = get_held_out_inputs(result)
    assert len(held_out_inputs) == 16 and len(held_out_inputs | get_search_inputs(prepared_ws, result)) == 40
    assert not [
        text for text in held_out_inputs for request in list_requests(models, "proposer") if text in request.text
    ]
    assert {Counter(map(get_case_input, list_requests(models, "small")))[text] for text in held_out_inputs} == {2}
    assert result.calls == len(models.chats)
    comparison_summary = result.comparison.summary.select("n", "delta", "low", "high", "verdict")
    assert comparison_summary.rows() == result.summary.select(comparison_summary.columns).rows() * 2

    saved = prepared_ws.prompts.get("colour", 2)
    assert (saved, saved.model, saved.settings) == (result.winner, "openai/small", {"max_tokens": 8})
    assert (saved.lineage["parentVersion"], saved.lineage["heldOut"]["verdict"]) == (1, "better")
    assert prepared_ws.prompts.get("colour").version == 1
    assert prepared_ws.rerun(result.history["runId"][-1]).summary["mean"].item() == 1
    for phrase in ("is better on held-out cases", "no search case is left", "evalkit prompts publish colour 2"):
        assert phrase in " ".join(repr(result).split())
    page = result.report("search.html").read_text()
    assert "<svg" in page and "sky is blue" in page


def test_optimize_returns_finished_search_without_new_calls(prepared_ws, models):
    first = optimize(prepared_ws, max_iterations=1, dry_run=True)
    assert (first.stop_reason, first.winner.version, prepared_ws.prompts.versions("colour").height) == (
        "maxIterations",
        None,
        1,
    )
    request_count = len(models.chats)
    for run in prepared_ws.runs["runId"]:
        prepared_ws.delete(run)
    for _ in range(2):
        repeated_result = optimize(prepared_ws, max_iterations=9, model="openai/other")
        assert repeated_result.summary.equals(first.summary) and "no effect" in repeated_result.notes[-1]
    assert (len(models.chats), prepared_ws.prompts.versions("colour").height) == (request_count, 2)


def test_optimize_lowers_alpha_when_held_out_cases_are_reused(prepared_ws):
    results = [optimize(prepared_ws, max_iterations=1, seed=seed) for seed in range(3)]
    assert [result.summary["alpha"].item() for result in results] == pytest.approx([0.05, 0.025, 0.05 / 6])
    assert "2 times before" in results[2].notes[-1]


def test_optimize_publishes_only_better_winner(prepared_ws, models):
    def answer_only_seen_cases(request):
        return (
            answer_from_rules(request)
            if any(get_case_input(request) in proposal.text for proposal in list_requests(models, "proposer"))
            else "grey"
        )

    configure_models(models, app=answer_only_seen_cases)
    overfitted = optimize(prepared_ws, max_iterations=1, publish=True)
    assert overfitted.history["score"][1] > 0
    assert (overfitted.verdict, overfitted.published, prepared_ws.prompts.get("colour").version) == (
        "unclear",
        False,
        1,
    )
    configure_models(models, propose_all_rules)
    improved = optimize(prepared_ws, seed=1, publish=True)
    assert improved.published and prepared_ws.prompts.get("colour") == improved.winner


def test_optimize_rejects_invalid_candidate_without_run(prepared_ws, models):
    invalid_proposals = {
        "not a valid template": build_revision("{{ input"),
        "drops {{ input }}": build_revision("Say green. {# {{ input }} #}"),
        "does not have: expected": build_revision("{{ input }} {{ expected }}"),
        "filled in": build_revision("{{ input }} {{ input.colour }}"),
        "tried before": build_revision(TEMPLATE),
        "no JSON object": "I would rather not.",
        "cut off": ChatResponse('{"messages": [', finish_reason="length"),
        "messages": {"messages": [7]},
    }
    configure_models(models, proposer=answer_in_sequence(*invalid_proposals.values()))
    result = optimize(prepared_ws, patience=len(invalid_proposals))
    assert [
        reason for reason, note in zip(invalid_proposals, result.history["note"][1:], strict=True) if reason not in note
    ] == []
    assert (result.stop_reason, result.winner, result.verdict, prepared_ws.runs.height) == ("patience", None, None, 1)
    assert len(list_requests(models, "small")) == 24 and "<svg" in result._repr_html_()
    models.answer = lambda request: (
        answer_from_rules(request) if request.model == "small" else propose_all_rules(request)
    )
    assert optimize(prepared_ws, model="openai/abler").verdict == "better"


def test_optimize_rejects_candidate_that_drops_variable_field(ws, models):
    populate_workspace(ws)
    ws.datasets.add("things", [{"input": {"a": index, "b": index}, "expected": "x"} for index in range(20)])
    ws.prompts.add("colour", "{{ input.a }} {{ input.b }}", model="openai/small", publish=True)
    configure_models(models, proposer=lambda _: build_revision("{{input.a}}"), app=lambda _: "y")
    assert ws.optimize("colour", "colours", model=PROPOSER, patience=1).history["note"][1] == "It drops {{ input.b }}."


def test_optimize_scores_zero_when_every_candidate_call_fails(prepared_ws, models):
    proposals = answer_in_sequence(build_revision(f"Too long. {TEMPLATE}"), build_revision(build_template(*COLOURS)))
    configure_models(
        models,
        proposals,
        lambda request: build_error_reply(400) if "Too long" in request.text else answer_from_rules(request),
    )
    with pytest.warns(UserWarning, match="stopped early"):
        assert optimize(prepared_ws).history["score"].to_list() == [0, 0, 1]


def test_optimize_stops_at_target_score(prepared_ws):
    result = optimize(prepared_ws, target_score=0.4)
    assert result.stop_reason == "targetScore" and result.history["best"][-2] < 0.4 <= result.history["best"][-1]


def test_max_calls_reserves_held_out_comparison(prepared_ws, models):
    result = optimize(prepared_ws, max_calls=130)
    assert (result.stop_reason, len(models.chats)) == ("maxCalls", 24 + 2 * 25 + 2 * 16)


@pytest.mark.parametrize(
    ("metric", "min_calls"),
    [({"type": "llm_judge", "rubric": "Good."}, 81), ({"type": "g_eval"}, 82)],
    ids=["judge", "steps"],
)
def test_max_calls_includes_judge_calls(ws, models, metric, min_calls):
    def judge(request):
        choice, score = ("fail", 1) if "grey" in request.last else ("pass", 5)
        return {"reasoning": "", "choice": choice, "score": score, "steps": ["Look."]}

    configure_models(models, judge=judge)
    populate_workspace(ws, metric | {"model": "openai/judge"}, 20)
    with pytest.raises(ek.EvalkitError, match=f"take {min_calls} calls, including judge calls"):
        optimize(ws, max_calls=min_calls - 1)
    assert not models.chats
    result = optimize(ws, max_calls=min_calls)
    assert result.stop_reason == "maxCalls" and result.winner and result.calls == len(models.chats) <= min_calls


def test_max_cost_includes_judges_and_proposals(ws, models, monkeypatch):
    def judge(request):
        return {"reasoning": "It is grey.", "choice": "fail" if "grey" in request.last else "pass"}

    one_dollar_per_call = {"input": 10_000, "output": 0}
    monkeypatch.setenv(
        "EVALKIT_PRICES", json.dumps({f"openai/{name}": one_dollar_per_call for name in ("small", "proposer", "judge")})
    )
    populate_workspace(ws, {"type": "llm_judge", "rubric": "A colour.", "model": "openai/judge"})
    configure_models(models, judge=judge)
    result = optimize(ws, max_cost=200)
    assert result.stop_reason == "maxCost" and result.cost == pytest.approx(len(models.chats)) and result.cost <= 200
    assert "It is grey." in list_requests(models, "proposer")[0].last


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_calls": 80}, "take 81 calls"),
        ({"max_cost": 1}, "price of openai/proposer is unknown"),
        ({"holdout": 0.05}, "each side needs 5"),
        ({"dry_run": True, "publish": True}, "none to publish"),
        ({"model": "nowhere/model"}, "NOWHERE_BASE_URL"),
        ({"max_iteration": 2}, 'Did you mean "max_iterations"'),
        ({"cluster": "bath"}, "batch"),
    ],
)
def test_optimize_rejects_invalid_settings_before_any_call(prepared_ws, models, settings, message):
    with pytest.raises(ek.EvalkitError, match=message):
        optimize(prepared_ws, **settings)
    assert not models.chats and prepared_ws.runs.is_empty()


def test_split_keeps_equal_inputs_and_clusters_together(prepared_ws):
    cases = [
        {"id": index, "input": f"sky <{index // 2}>", "expected": "blue", "batch": (index + 1) // 2 % 20}
        for index in range(80)
    ]
    prepared_ws.datasets.add("things", cases)
    result = optimize(prepared_ws)
    assert not get_held_out_inputs(result) & get_search_inputs(prepared_ws, result)
    prepared_ws.datasets.add("things", [case | {"batch": case["id"] // 4} for case in cases])
    result = optimize(prepared_ws, cluster="batch")
    assert set(
        Counter(int(case_id) // 4 for case_id in result.comparison.baseline.results["datasetCaseId"]).values()
    ) == {4}


def test_optimize_resumes_killed_search_without_repeating_finished_calls(prepared_ws, models, cli):
    arguments = ["optimize", "colour", "colours", "--model", PROPOSER, "--max-iterations", "1", "--concurrency", "1"]
    fatal_calls = {35: "in a candidate", 60: "in the held-out runs"}
    reached, killed = threading.Semaphore(0), threading.Semaphore(0)

    def block_until_killed(request):
        if len(models.chats) in fatal_calls:
            reached.release()
            killed.acquire(timeout=120)
        return answer_from_rules(request)

    configure_models(models, app=block_until_killed)
    for _ in fatal_calls:
        with subprocess.Popen([sys.executable, "-m", "evalkit", *arguments]) as process:
            try:
                assert reached.acquire(timeout=120)
                with pytest.raises(ek.EvalkitError, match="already running"):
                    optimize(prepared_ws)
            finally:
                process.kill()
        killed.release()
    result = json.loads(cli(*arguments, "--json").stdout)
    repeated_requests = [text for text, count in Counter(request.text for request in models.chats).items() if count > 1]
    assert repeated_requests == [models.chats[call - 1].text for call in fatal_calls]
    assert (len(list_requests(models, "proposer")), prepared_ws.runs.height, result["calls"]) == (
        1,
        4,
        len(models.chats),
    )
    assert [(row["n"], row["alpha"]) for row in result["summary"]] == [(16, 0.05)]


def test_optimize_adds_resume_hint_on_keyboard_interrupt(prepared_ws, models):
    def send_interrupt(request):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return propose_all_rules(request)

    configure_models(models, send_interrupt)
    with pytest.raises(KeyboardInterrupt, match="Repeat it to resume"):
        optimize(prepared_ws)


def test_optimize_resumes_after_provider_failure(prepared_ws, models):
    configure_models(models, app=lambda _: build_error_reply(401, "Wrong key."))
    with pytest.warns(UserWarning), pytest.raises(ek.EvalkitError, match="Wrong key"):
        optimize(prepared_ws)
    configure_models(models, proposer=lambda _: build_error_reply(404, "No such model."))
    with pytest.raises(ek.EvalkitError, match="No such model"):
        optimize(prepared_ws)
    configure_models(models, propose_all_rules)
    assert optimize(prepared_ws).gain == 1 and prepared_ws.runs.height == 4


def test_optimize_does_not_score_candidate_zero_when_quota_ends_during_its_run(prepared_ws, models):
    candidate_requests = []

    def answer(request):
        if request.text.startswith("Name"):
            return "grey"
        candidate_requests.append(request)
        return COLOURS[get_case_input(request).split()[0]] if len(candidate_requests) < 4 else build_error_reply(402)

    configure_models(models, app=answer)
    with pytest.warns(UserWarning), pytest.raises(ek.EvalkitError, match="could not be scored.*quota"):
        optimize(prepared_ws, concurrency=1)
    configure_models(models, propose_all_rules)
    assert optimize(prepared_ws).verdict == "better"


def test_verdict_is_unclear_when_gain_depends_on_failed_original_calls(prepared_ws, models):
    """Both prompts are right on every held-out case, but some calls of the original fail."""

    def fail_original_on_held_out_cases(request):
        colour, is_original = COLOURS[get_case_input(request).split()[0]], request.text.startswith("Name")
        calls = len(list_requests(models, "small"))
        return "grey" if calls <= 24 else build_error_reply(400) if is_original and calls > 56 else colour

    configure_models(models, app=fail_original_on_held_out_cases)
    result = optimize(prepared_ws, concurrency=1, publish=True)
    comparison = result.comparison
    assert prepared_ws.compare(comparison.baseline, comparison.candidate).verdict == "better"
    assert (result.verdict, result.published) == ("unclear", False)
    assert (comparison.verdict, comparison.headline, set(comparison.summary["verdict"])) == (
        "unclear",
        result.headline,
        {"unclear"},
    )
    configure_models(models)
    prepared_ws.recover(comparison.baseline, retry_errors=True)
    assert result.comparison.verdict == "unclear"


def test_comparison_verdict_uses_weighted_score(prepared_ws, models):
    criteria = [{"metric": "exact_match", "weight": 9}, {"metric": {"type": "contains", "text": "grey"}}]
    evaluation = {"datasetId": "things", "evalConfig": {"criteria": criteria}}
    prepared_ws.evaluations.create(evaluation, name="colours", prompt="colour")
    configure_models(models, propose_all_rules)
    result = optimize(prepared_ws, max_iterations=1)
    comparison = result.comparison
    verdicts = dict(comparison.summary.select("scorer", "verdict").rows())
    assert verdicts == {"exact_match": "better", "contains": "worse", "weighted score": "better"}
    assert (result.verdict, comparison.verdict, comparison.to_dict()["headline"]) == (
        "better",
        "better",
        result.headline,
    )
    assert comparison.improvements("weighted score")["delta"].to_list() == pytest.approx([0.8] * 16)
    assert "weighted score" in comparison.report("held-out.html").read_text()


def test_verdict_is_unclear_when_original_scores_fail_or_are_skipped(ws, models):
    with open("output_scorer.py", "w") as module:
        module.write("def judge(output):\n    return {'right': True, 'wrong': False, 'skip': None}[output]\n")
    populate_workspace(ws, "output_scorer:judge")
    for seed, failure_mode in enumerate(("skip", "crash")):
        models.chats.clear()

        def app(request, failure_mode=failure_mode):
            calls = len(list_requests(models, "small"))
            return "wrong" if calls <= 24 else failure_mode if 56 < calls <= 64 else "right"

        configure_models(models, app=app)
        result = optimize(ws, concurrency=1, seed=seed)
        assert result.summary.select("verdict", "delta", "unknown").row(0) == ("unclear", 0, 8)


def test_held_out_runs_do_not_reuse_earlier_scores(ws, models):
    populate_workspace(ws, {"type": "llm_judge", "rubric": "A colour.", "model": "openai/judge"})
    configure_models(models, propose_all_rules, judge=lambda _: {"reasoning": "", "choice": "fail"})
    assert ws.evaluations.run("colours").score == 0
    configure_models(models, propose_all_rules, judge=lambda _: {"reasoning": "", "choice": "pass"})
    result = optimize(ws)
    assert (result.history["score"].to_list(), result.verdict, result.gain) == ([0, 1], "unclear", 0)


def test_optimize_passes_candidates_to_evaluation_app(prepared_ws, models):
    def app(subject):
        rule = re.search(
            rf"{subject.split()[0]} is (\w+)", ek.prompts.get("colour").render(input=subject)[0]["content"]
        )
        return rule[1] if rule else "grey"

    save_evaluation(prepared_ws, "exact_match", app=app)
    configure_models(models, propose_all_rules)
    assert optimize(prepared_ws).gain == 1


def run_noise_trial(directory, models, seed):
    """Run a search in which each prompt has different outputs, and the judge's scores are seeded random values."""

    def judge(request):
        return {"reasoning": "A coin.", "choice": random.Random(f"{seed} {request.last}").choice(["pass", "fail"])}

    def proposer(_):
        return build_revision(f"Try {len(list_requests(models, 'proposer'))}. {TEMPLATE}")

    models.chats.clear()
    configure_models(models, proposer, lambda request: request.text, judge)
    populate_workspace(
        ws := ek.Workspace(directory / str(seed)), {"type": "llm_judge", "rubric": "Good.", "model": "openai/judge"}, 60
    )
    return optimize(ws, seed=seed, max_iterations=5)


def test_optimize_rarely_reports_gain_with_noise_judge(tmp_path, models):
    """EVALKIT_TEST_NOISE_TRIALS=200 measures the rate; add -s to see it."""
    trials = int(os.environ.get("EVALKIT_TEST_NOISE_TRIALS", 5))
    results = [run_noise_trial(tmp_path, models, seed) for seed in range(trials)]
    winners, claims = (
        sum(result.winner is not None for result in results),
        sum(result.verdict == "better" for result in results),
    )
    print(f"\n{trials} trials: {winners} found a winner on the search cases, and {claims} claimed a gain.")
    gains = [
        (result.history["best"][-1] - result.history["best"][0], result.gain) for result in results if result.winner
    ]
    search_gain, reported_gain = map(statistics.mean, zip(*gains, strict=True))
    print(f"The winners' mean gain: {search_gain:+.3f} on the search cases, and {reported_gain:+.3f} as reported.")
    assert claims <= 0.05 * trials


@pytest.mark.skipif("EVALKIT_TEST_MODEL_URL" not in os.environ, reason="EVALKIT_TEST_MODEL_URL is not set")
def test_optimize_completes_with_real_model(ws, models, monkeypatch):
    monkeypatch.setenv("REAL_BASE_URL", os.environ["EVALKIT_TEST_MODEL_URL"])
    populate_workspace(ws, {"type": "contains", "ignoreCase": True}, 12, "real/HuggingFaceTB/SmolLM2-135M-Instruct")
    self_proposed = ws.optimize(
        "colour", "colours", max_iterations=1, concurrency=1, model_settings={"max_tokens": 100}
    )
    print(self_proposed)
    assert (self_proposed.stop_reason, self_proposed.history.height) == ("maxIterations", 2)
    # A model this small seldom writes a usable revision, so the mock proposer supplies one.
    configure_models(
        models,
        lambda _: build_revision("Leaf: green. Sky: blue. Snow: white. Coal: black. In one word, {{ input }} is"),
    )
    mock_proposed = optimize(ws, max_iterations=2, concurrency=1)
    print(mock_proposed)
    assert set(ws.runs["status"]) == {"completed"} and (mock_proposed.winner is None) == (mock_proposed.verdict is None)

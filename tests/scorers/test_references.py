"""`expected=`, which reads a scorer's reference from another part of the case."""

import functools

import pytest
from support.scoring import extract_evidence, get_scores, run_scorer

import evalkit as ek
from evalkit import scorers as s

ROWS = [
    {"input": "a", "expected": "Paris is the capital.", "gold": ["d1", "d2"], "city": "Paris"},
    {"input": "b", "expected": "Rome is the capital.", "gold": ["d3"], "city": "Rome"},
    {"input": "c", "expected": "Paris"},
]


def answer_question(question):
    ek.record(context=[{"id": "d1"}])
    return "Paris"


def test_expected_reads_reference_from_metadata(ws):
    scorers = [s.retrieval_recall(expected="metadata.gold"), {"type": "exact_match", "expected": "metadata.city"}]
    run = ws.run(answer_question, ws.datasets.add("cases", ROWS), scorers=scorers)
    assert run.scores["score"].to_list() == [0.5, 1, 0, 0, None, None]
    assert ws.rescore(run).scores["score"].to_list() == [0.5, 1, 0, 0, None, None]


def test_expected_survives_saving(ws):
    ws.scorers.add("city", s.exact_match(expected="metadata.city"))
    run = ws.run(answer_question, ws.datasets.add("cases", ROWS), scorers=["city"])
    assert run.scores["score"].to_list() == [1, 0, None]


def test_expected_selects_from_each_acceptable_answer(ws):
    rows = [{"input": "a", "expected": ek.AnyOf([{"city": "Rome"}, {"city": "Paris"}])}]
    run = ws.run(answer_question, ws.datasets.add("cases", rows), scorers=s.exact_match(expected="expected.city"))
    assert run.scores["score"].to_list() == [1]


def test_expected_changes_version():
    assert len({s.mrr().version, s.mrr(expected="metadata.a").version, s.mrr(expected="metadata.b").version}) == 3


@pytest.mark.parametrize(
    ("factory", "expected", "message"),
    [
        (s.exact_match, "gold", "must be a path that starts with metadata"),
        (s.exact_match, "output.answer", "must be a path that starts with metadata"),
        (s.exact_match, "metadata.[", "not valid JMESPath"),
        (s.valid_json, "metadata.gold", "reads no reference"),
        (functools.partial(s.regex, "a"), "metadata.gold", "reads no reference"),
        (functools.partial(s.contains, "a"), "metadata.gold", "reads no reference"),
        (functools.partial(s.latency_budget, 5), "metadata.gold", "reads no reference"),
        (s.answer_relevance, "metadata.gold", "reads no reference"),
    ],
)
def test_expected_rejects_invalid_use(factory, expected, message):
    with pytest.raises(ek.EvalkitError, match=message):
        factory(expected=expected)


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        (s.exact_match(expected="metadata.citty"), 'expected="metadata.citty".*Did you mean "metadata.city"'),
        (s.mrr(expected="input.gold"), 'expected="input.gold" of the scorer "mrr"'),
        (ek.scorer(lambda expected: True, expected="expected.city"), 'expected="expected.city"'),
    ],
)
def test_run_rejects_expected_path_that_no_case_has(ws, scorer, message):
    inputs = []
    with pytest.raises(ek.InvalidArgumentError, match=message):
        ws.run(inputs.append, ws.datasets.add("cases", ROWS), scorers=scorer)
    assert inputs == []
    assert ws.runs.is_empty()


@pytest.mark.parametrize("method", ["score", "rescore"])
def test_scoring_stored_run_rejects_expected_path_that_no_case_has(ws, method):
    run = ws.run(answer_question, ws.datasets.add("cases", ROWS))
    with pytest.raises(ek.InvalidArgumentError, match='expected="metadata.citty"'):
        getattr(ws, method)(run, scorers=s.exact_match(expected="metadata.citty"))


def test_run_accepts_expected_path_that_only_unselected_case_has(ws):
    rows = [{"input": index} for index in range(2000)] + [{"input": -1, "city": "Paris"}]
    run = ws.run(
        answer_question, ws.datasets.add("cases", rows), scorers=s.exact_match(expected="metadata.city"), sample=1
    )
    assert run.scores["status"].to_list() == ["skipped"]


def test_run_accepts_expected_path_that_input_override_adds(ws):
    dataset = ws.datasets.add("cases", [{"input": {"question": "a"}}])
    run = ws.run(
        lambda _: "Paris", dataset, scorers=s.exact_match(expected="input.city"), input_overrides={"city": "Paris"}
    )
    assert ws.rescore(run).scores["score"].to_list() == run.scores["score"].to_list() == [1]


def test_judge_sees_reference_from_metadata(ws, models):
    models.answer = lambda request: {"reasoning": "Same.", "choice": "pass"}
    judge = s.llm_judge("Is it right?", model="openai/gpt-4.1-mini", expected="metadata.city")
    run = ws.run(answer_question, ws.datasets.add("cases", ROWS), scorers=judge)
    assert run.scores["score"].to_list() == [1, 1, None]
    assert sorted(extract_evidence(request, "reference") for request in models.chats) == [["Paris"], ["Rome"]]


@pytest.mark.parametrize(("sees", "visible"), [(None, "9"), (["thinking"], "<think>4</think>9")])
def test_judge_sees_thinking_only_on_request(ws, models, sees, visible):
    models.answer = lambda request: {"reasoning": "Same.", "choice": "pass"}
    run_scorer(ws, s.llm_judge("Is it right?", model="openai/gpt-4.1-mini", sees=sees), "<think>4</think>9")
    assert extract_evidence(models.chats[0], "output") == [visible]


def test_judge_scores_case_with_null_reference_field(ws, models):
    models.answer = lambda request: {"reasoning": "Invented.", "choice": "incorrect"}
    judge = s.correctness(model="openai/gpt-4.1-mini", field="a")
    assert get_scores(ws, judge, ({"a": "invented"}, {"a": None})) == [0]
    assert extract_evidence(models.chats[0], "reference") == ["null"]


def test_missing_context_is_error_only_if_app_had_to_supply_it(ws, models):
    contexts = {"trace": None, "output": "output.sources", "dataset": "metadata.output"}
    judges = [s.faithfulness(model="openai/gpt-4.1-mini", context=path, name=name) for name, path in contexts.items()]
    assert run_scorer(ws, judges, {"sources": []}).scores["status"].to_list() == ["error", "error", "skipped"]


def test_function_scorer_reads_reference_from_metadata(ws):
    scorer = ek.scorer(lambda output, expected: output == expected, name="city", expected="metadata.city")
    run = ws.run(answer_question, ws.datasets.add("cases", ROWS), scorers=scorer)
    assert run.scores["score"].to_list() == [1, 0, 0]


def test_null_reference_field_fails_invented_value_in_every_matcher(ws):
    factories = [s.contains, s.token_f1, s.edit_similarity, s.final_answer, s.choice_match, s.json_match]
    run = run_scorer(ws, [factory(field="a") for factory in factories], ({"a": "null"}, {"a": None}))
    assert run.scores["score"].to_list() == [0] * len(factories)

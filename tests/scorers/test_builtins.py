import json
import random
import subprocess
import sys
import time
from collections import Counter

import pydantic
import pytest
from support.scoring import get_scores, run_scorer

import evalkit as ek
from evalkit import scorers as s

SEARCH = {"name": "search", "arguments": {"q": "rain", "limit": 5}}
RANKED = ["d9", "d1", "d1", "d2"]


class Ticket(pydantic.BaseModel):
    team: str
    urgent: bool


# A scorer, then its cases: the output, the reference and the score.
CASES = {
    "exact": (
        s.exact_match(),
        [
            ("a", "a", 1),
            ("a ", "a", 0),
            ("A", "a", 0),
            (18, "18", 1),
            (18.0, 18, 1),
            ("18.0", "18", 0),
            (7, "007", 0),
            (True, 1, 0),
            (10**17 + 1, 10**17, 0),
            ({"a": 1, "b": [2.0]}, {"b": [2], "a": 1}, 1),
            ({"a": 1}, '{ "a": 1 }', 1),
            ({"a": 1}, {"a": "1"}, 0),
            (None, "a", 0),
            ("b", ek.AnyOf(["a", "b"]), 1),
            ("a", " ", "skipped"),
            ("a", None, "skipped"),
        ],
    ),
    "exact, normalised": (
        s.exact_match(ignore_case=True, ignore_whitespace=True, ignore_punctuation=True, ignore_articles=True),
        [
            (" The\tCafé,  Paris!\n", "café paris", 1),
            ("1.5", "15", 0),
            ("-5", "5", 0),
            ("-$5", "$5", 0),
            ("–5", "5", 0),
            ("the", "A", 0),
            ("a", "A", 1),
        ],
    ),
    "contains": (s.contains(ignore_case=True), [("in PARIS.", "Paris", 1), ("axb", "a.b", 0), (None, "a", 0)]),
    "contains a number": (
        s.contains(),
        [("It is 18 dollars", 18.0, 1), ("It is 18 dollars", "18.0", 1), ("1", 1.05, 0)],
    ),
    "contains all": (s.contains(["a", "b"]), [("b a", None, 1), ("a", None, 0)]),
    "contains none": (s.contains(["a", "b"], absent=True), [("c", None, 1), ("a", None, 0), (None, None, 0)]),
    "regex": (s.regex(r"^\d+$"), [("12", None, 1), (12, None, 1), ("12a", None, 0)]),
    "regex absent": (s.regex(r"\d", absent=True), [("a", None, 1), ("a1", None, 0)]),
    "f1": (
        s.token_f1(),
        [
            ("The cat sat.", "cat sat", 1),
            ("cat cat dog", "cat bird", 0.4),
            ("", "cat", 0),
            (None, "cat", 0),
            ("the", "A", 0),
            ({"city": "Paris"}, "Paris", 0.666667),
            ('{"city": "Paris"}', {"city": "Paris"}, 1),
            (["paris", "rome"], ["rome", "paris"], 1),
            ("Paris—the capital", "Paris", 0.666667),
            ("U.S. e-mail isn't 1,000,000", "US email isnt 1,000,000", 1),
            ("1,5", "5", 0),
            ("–5", "5", 0),
            ("東京です", "東京", 0.666667),
            ("dog", ek.AnyOf(["cat", "dog house"]), 0.666667),
        ],
    ),
    "edit": (s.edit_similarity(), [("kitten", "sitting", 0.571429), (None, "a", 0), ("é", "é", 1)]),
    "numeric": (
        s.numeric(tolerance=0.1),
        [
            (1.1, 1, 1),
            (1.11, 1, 0),
            ("About $2,125.05 in all.", "2125", 1),
            ("-$3", 3, 0),
            ("−3", "-3", 1),
            ("答案是-3", "-3", 1),
            ("-.5", -0.5, 1),
            ("1e3", 1000, 1),
            (r"\boxed{1{,}000}", 1000, 1),
            ("12\u202f000", 12000, 1),
            (r"-\$1\,500", -1500, 1),
            (".5", "0.5", 1),
            ("3 or 4", 3, 0),
            ("1,5", 15, 0),
            ("0,125", 125, 0),
            ("–5", -5, 1),
            ("NaN", 0, 0),
            ("1e999", "1e999", "error"),
            ("3", "three", "error"),
        ],
    ),
    "numeric, relative": (s.numeric(relative=0.01, last=True), [("2 + 99 = 101", 100, 1), ("100, no: 102", 100, 0)]),
    "final answer": (
        s.final_answer(),
        [
            ("The answer is 3. Wait.\n**Answer:** $1,000.00.", "work\n#### 1000", 1),
            (r"So \boxed{\frac{1}{2}}", r"\frac{1}{2}", 1),
            ("Answer:\nParis", "paris", 1),
            ("Answer: 18 or 19", "18", 0),
            ("18", "18", 0),
            (r"The answer is \(42\).", "42", 1),
            ("The answer is:\n\\[\n42\n\\]", "42", 1),
            (r"\boxed{\text{Paris}}", "Paris", 1),
            (r"\boxed{\$1{,}800}", "1800", 1),
            ('The answer is "Paris."', "Paris", 1),
            ("#### Final Answer\r\n42", "42", 1),
            ("#### 1. Add\n1 + 2\nAnswer: 3\n#### Note\nEasy.", "3", 1),
            ("The answer is Rome, or not.\n#### Paris\n", "Paris", 1),
            ("The answer is 18 eggs.\n#### 18\nThanks", "18", 1),
            ("#### Paris\nThanks", "Paris", 1),
            ("Answer: 100000000000000001", "100000000000000000", 0),
        ],
    ),
    "choice": (
        s.choice_match(),
        [
            ("(b)", "B", 1),
            ("B. Paris", "b", 1),
            ("A is tempting, but the answer is **C**.", "C", 1),
            ("Option B", "B", 1),
            ("The correct option is B.", "B", 1),
            ("The incorrect option is B.", "B", 0),
            ("B - Paris", "B", 1),
            ("A - B is 3", "A", 0),
            ("**B**\n\nA city on the Seine.", "B", 1),
            ("A\nB", "A", 0),
            ("<answer>B</answer>", "B", 1),
            (r"So \boxed{\text{B}}", "B", 1),
            ("A good guess", "A", 0),
            ("The answer is a city", "A", 0),
            *[(f"Answer: {choices}", "A", 0) for choices in ("A or B", "(A) or (B)", "**A** or **B**", "(A) and (C)")],
            *[
                (f"Answer: {choices}", "B", 0)
                for choices in ("(B), (A)", "B, A", "B/C", "B, C because", "B, or option C")
            ],
            ("The answer is (B), A city on the Seine.", "B", 1),
            ("The answer is (B), and A is wrong.", "B", 1),
            ("A.I. models cannot answer this.", "A", 0),
            ("A.Paris", "A", 1),
            ("A. Rome\nB. Paris", "A", 0),
            ("Answer: Because", "B", 0),
            ("A", "Paris", "error"),
        ],
    ),
    "extract": (
        s.extract_match(r"<t>(.*?)</t>", ignore_case=True),
        [("<t>a</t> <t> B </t>", "b", 1), ("<t>b</t>", "<t>b</t>", 1), ("b", "b", 0)],
    ),
    "choice of many": (s.choice_match("ABCDEFGHIJ"), [("The answer is B, I think", "B", 1), ("Answer: B, I.", "B", 0)]),
    "extract a number": (s.extract_match(r"(\d+)"), [("18", 18.0, 1), ("0", 18.0, 0), ("5", 2.5, 0), ("07", "7", 0)]),
    "valid json": (
        s.valid_json(),
        [('{"a": 1}', None, 1), ([1], None, 1), ("```json\n{}\n```", None, 0), ("NaN", None, 0), (None, None, 0)],
    ),
    "schema": (s.json_schema({"required": ["a"]}), [('{"a": 1}', None, 1), ({}, None, 0), ("prose", None, 0)]),
    "schema of a model": (s.json_schema(Ticket), [(Ticket(team="a", urgent=True), None, 1), ({"team": 1}, None, 0)]),
    "schema of a field": (s.json_schema({"type": "string"}, field="a"), [({"a": "1"}, None, 1), ({"a": 1}, None, 0)]),
    "schema with an unresolvable reference": (s.json_schema({"$ref": "#/$defs/gone"}), [({}, None, "error")]),
    "json match": (
        s.json_match(),
        [
            ({"a": 1.0, "b": {"c": 2, "d": 0}, "e": 1}, {"a": 1, "b": {"c": 2, "d": 3}}, 0.666667),
            ({}, {"a": None}, 0),
            ({"a": True}, {"a": 1}, 0),
            ('{"a": [1]}', '{"a": [1]}', 1),
            ("prose", {"a": 1}, 0),
            ({}, "prose", "error"),
        ],
    ),
    "json match, strict": (s.json_match(strict=True, ignore_case=True), [({"a": "X", "b": 1}, {"a": "x"}, 0.5)]),
    "precision": (s.retrieval_precision(), [(RANKED, ["d1", "d2"], 0.5), ([], ["d1"], 0), (RANKED, [], "skipped")]),
    "precision at k": (s.retrieval_precision(5), [(["d1"], ["d1"], 0.2)]),
    "recall": (
        s.retrieval_recall(3),
        [(RANKED, ["d1", "d2"], 0.5), ([{"id": 1}], '["1"]', 1), ([{"url": 1}], [1], "error"), ({"a": []}, 1, "error")],
    ),
    "mrr": (s.mrr(), [(RANKED, "d1", 0.5), (RANKED, "d7", 0), (["1.1"], "1.10", 0), (None, "d1", 0)]),
    # 3/log2(3) + 1/log2(5), over 3 + 1/log2(3).
    "ndcg": (s.ndcg(), [(RANKED, {"d1": 3, "d2": 1, "d9": 0}, 0.639909), (["d2", "d1"], ["d1", "d2"], 1)]),
    "tools": (
        s.tool_call_match(),
        [
            ([SEARCH, {"name": "reply"}], [SEARCH, "reply"], 1),
            ([{"name": "reply"}, SEARCH], [SEARCH, "reply"], 0),
            ([SEARCH, SEARCH], [SEARCH], 0),
            ({"tool_calls": [{"function": {"name": "search", "arguments": '{"limit":5,"q":"rain"}'}}]}, SEARCH, 1),
            ([{"type": "text", "text": "hm"}, {"name": "search", "input": {"q": "rain"}}], [SEARCH], 0),
            ("search", ["search"], 0),
            ("No tool needed.", [], 1),
            ([], [3], "error"),
            ([SEARCH], [{"name": "search", "parameters": {"q": "sun"}}], 0),
            ([SEARCH], [{"name": "search", "argumnets": {"q": "sun"}}], "error"),
        ],
    ),
    "tools, subset in any order": (
        s.tool_call_match(arguments="subset", any_order=True, allow_extra=True),
        [
            ([SEARCH, {"name": "search"}, {"name": "log"}], ["search", {"name": "search", "args": {"q": "rain"}}], 1),
            ([SEARCH], ["search", "search"], 0),
            ([], ["search"], 0),
        ],
    ),
    "a field": (
        s.exact_match(field="ticket.team"),
        [
            ({"ticket": {"team": "a"}}, "a", 1),
            ('{"ticket": {"team": "a"}}', "a", 1),
            ({"ticket": {"team": "a", "id": 1}}, {"ticket": {"team": "a", "id": 2}}, 1),
            ({"ticket": {"team": {"id": 1}}}, {"id": 1}, 1),
            ({"ticket": {"team": "a"}}, ek.AnyOf([{"ticket": {"team": "b"}}, {"ticket": {"team": "a"}}]), 1),
            ("prose", "a", 0),
        ],
    ),
    "a field of another shape": (s.exact_match(field="length(a)"), [({"a": 5}, 1, 0), ({"a": [5]}, 1, 1)]),
}


@pytest.mark.parametrize(("scorer", "cases"), CASES.values(), ids=CASES)
def test_builtin_scores_match_known_values(ws, scorer, cases):
    assert get_scores(ws, scorer, *(case[:2] for case in cases)) == [case[2] for case in cases]


def test_rescore_rebuilds_every_builtin_and_skips_missing_references(ws):
    scorers = [{"type": scorer.spec.kind, **scorer.spec.settings, "name": name} for name, (scorer, _) in CASES.items()]
    run = run_scorer(ws, scorers, "a")
    assert ws.rescore(run).scores.drop("runId").equals(run.scores.drop("runId"))
    assert run.scores.filter(status="error")["scorer"].to_list() == []


def test_failed_score_has_reasoning(ws):
    scorers = [s.json_match(), s.json_schema({"required": ["c"]}), s.final_answer()]
    reasons = run_scorer(ws, scorers, ({"a": 1, "b": {"x": 1}}, {"a": 1, "b": {"x": 2}})).scores["reasoning"]
    assert reasons.to_list() == ["Wrong: b.x.", "$: 'c' is a required property", "The output has no final answer."]


def test_token_f1_matches_reference_implementation(ws):
    generator = random.Random(0)
    pairs = [
        [generator.choices(["x", "y", "z", "w"], k=generator.randint(min_length, 6)) for min_length in (0, 1)]
        for _ in range(300)
    ]
    expected_scores = [
        2 * (Counter(output) & Counter(reference)).total() / (len(output) + len(reference))
        for output, reference in pairs
    ]
    scores = get_scores(ws, s.token_f1(), *((" ".join(output), " ".join(reference)) for output, reference in pairs))
    assert scores == pytest.approx(expected_scores, abs=1e-6)


def test_final_answer_reproduces_published_gsm8k_labels(ws, public_data):
    rows = map(json.loads, (public_data / "gsm8k/example_model_solutions.jsonl").read_text().splitlines())
    solutions = [
        (solution, row["ground_truth"]) for row in rows for solution in row.values() if isinstance(solution, dict)
    ]
    scores = get_scores(ws, s.final_answer("A: "), *((solution["solution"], truth) for solution, truth in solutions))
    assert len(scores) == 5276
    assert scores == [solution["is_correct"] for solution, _ in solutions]


def test_builtins_read_recorded_context_tool_calls_and_usage(ws):
    def app(question):
        ek.record(context=[{"id": "d2"}, {"id": "d1"}], tool_calls=[SEARCH])
        if question == "priced":
            ek.record(input_tokens=90, output_tokens=10, cost=0.1 + 0.2)
        time.sleep(0.01)
        return "An answer."

    cases = ws.datasets.add("cases", [{"input": "priced", "expected": "d1"}, {"input": "no", "expected": "search"}])
    budgets = [s.cost_budget(0.3), s.token_budget(99), s.latency_budget(1), s.latency_budget(1e6, name="lax")]
    scores = ws.run(app, cases, scorers=[s.mrr(), s.tool_call_match(), *budgets]).scores
    assert scores["score"].to_list() == [0.5, 0, 1, 0, 0, 1, 0, 1, None, None, 0, 1]
    assert "cost is unknown" in scores["error"][8]


def test_threshold_gives_graded_score_a_pass_or_fail_status(ws):
    scorers = [s.edit_similarity(), s.edit_similarity(threshold=0.75, name="close")]
    statuses = run_scorer(ws, scorers, ("abcd", "abcx"), ("abcd", "abxx")).scores["status"]
    assert statuses.to_list() == ["completed", "passed", "completed", "failed"]


def test_version_covers_only_settings_that_change_scores():
    assert s.numeric(tolerance=1).version == s.numeric(tolerance=1.0, name="other").version
    changed = [s.numeric(), s.numeric(tolerance=1), s.numeric(relative=1), s.numeric(field="a"), s.numeric(threshold=1)]
    assert len({scorer.version for scorer in changed}) == len(changed)
    # Released versions: a scorer keeps its version exactly as long as its results cannot change.
    assert [s.valid_json().version, s.latency_budget(5).version] == ["5f93130a53b3397c", "7e811305fbb0c72f"]
    assert s.exact_match().version != "68af9a047dc08d84"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "exact_mach"}, 'Did you mean "exact_match"'),
        ({"type": "exact_match", "ignoreCas": True}, 'Did you mean "ignore_case"'),
        ({"type": "exact_match", "ignoreCase": "no"}, '"ignore_case" of exact_match is not valid'),
        ({"type": "exact_match", "field": "a["}, "not valid JMESPath"),
        ({"type": "exact_match", "field": "nope(a)"}, "not valid JMESPath"),
        ({"type": "token_f1", "threshold": 70}, "outside its range"),
        ({"type": "regex"}, "missing a required argument: 'pattern'"),
        ({"type": "regex", "pattern": "(?=a)"}, "not valid"),
        ({"type": "contains", "text": ""}, "not valid"),
        ({"type": "contains", "text": []}, "needs some text"),
        ({"type": "numeric", "tolerance": float("nan")}, "not valid"),
        ({"type": "ndcg", "k": 0}, "not valid"),
        ({"type": "json_schema", "schema": {"type": "text"}}, r"not valid at \$.type"),
        ({"type": "llm_judge", "rubric": "Good?", "choices": {"yes": 1}}, "two different scores"),
        ({"type": "llm_judge", "rubric": "Good?", "sees": ["answer"]}, '"sees" of llm_judge'),
        ({"type": "correctness", "modle": "gpt-4.1"}, 'Did you mean "model"'),
    ],
)
def test_run_rejects_invalid_builtin_setting_before_app_calls(ws, numbers, settings, message):
    calls = []
    with pytest.raises(ek.EvalkitError, match=message):
        ws.run(calls.append, numbers(), scorers=[settings])
    assert calls == []


def test_importing_scorers_loads_no_heavy_library():
    heavy_modules = (
        "{'httpx', 'aiohttp', 'jmespath', 'jsonschema', 'rapidfuzz', 'onnxruntime', 'scipy.optimize', 'genai_prices'}"
    )
    code = f"import sys, evalkit.scorers; print({heavy_modules} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

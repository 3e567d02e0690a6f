"""Answer extraction, number parsing and text normalization in the built-in scorers."""

import json
import random
import unicodedata
import zipfile
from fractions import Fraction

import pytest
from support.scoring import get_scores

import evalkit as ek
from evalkit import scorers as s

DECOMPOSED = unicodedata.normalize("NFD", "café")
SSN = r"\b\d{3}-\d{2}-\d{4}\b"
FENCED = '```json\n{"a": 1}\n```'

# A scorer, then its cases: the output, the reference and the score.
CASES = {
    "final_answer": (
        s.final_answer(),
        [
            (r"\boxed{\frac{\sqrt{5}}{4}}", r"\frac{\sqrt{5}}{4}", 1),
            (r"\boxed{41} wait, no. Final answer: 42", "41", 0),
            (r"\boxed{41} wait, no. Final answer: 42", "42", 1),
            (r"Answer: 41. Let me check. So $\boxed{42}$.", "42", 1),
            (r"\boxed{42} I hope this answer is helpful!", "42", 1),
            ("\\boxed{42}\nThe answer is correct.", "42", 1),
            ("\\boxed{18}\n**Answer:** After 3 days she has $18.", "18", 1),
            (r"$\boxed{1}$ or $\boxed{2}$", "2", 0),
            (r"\boxed{42", "42", 0),
            ("The answer is right.", "right", 1),
            (r"<think>Perhaps \boxed{4}. No.</think> The answer is 9", "9", 1),
            (r"Perhaps \boxed{4}.</think>I do not know.", "4", 0),
            ("<think>The answer is 4", "4", 0),
            ("<answer>Paris</answer>", "Paris", 1),
            ("The answer is 42. Let me know!", "42", 1),
            ("The answer is **42**! Let me know.", "42", 1),
            ("The final answer is $42$. I hope it is correct.", "42", 1),
            ("The answer is 42, because 6 times 7 is 42.", "42", 1),
            ("The answer is 42. Or maybe 43.", "42", 0),
            ("The answer is 42.5. Done.", "42", 0),
            ("The answer is St. Louis. Enjoy!", "St. Louis", 1),
            ("The answer is St. Paul. Enjoy!", "St. Louis", 0),
            ("Answer: 42 apples", 42, 1),
            ("Answer: She makes $18 a day.", 18, 1),
            ("Answer: It is not 18.", 18, 0),
            ("Answer: It is more than 18.", 18, 0),
            ("Answer: 5 cm", "5 m", 0),
            ("Answer: 5 million", "5", 0),
            ("Answer: 5 million", "5,000,000", 1),
            ("Answer: 2 thirds", "2", 0),
            ("Answer: 5 meters", "5 m", 1),
            ("Answer: 42 is too high", 42, 0),
            ("Answer: Yes, it is.", "yes", 1),
            ("Answer: Paris (the capital).", "Paris", 1),
            ("Answer: Paris (maybe Rome).", "Paris", 0),
            ("Answer: 5x", "5", 0),
            ("Answer: 3-4", "-1", 0),
            ("Answer: 0.0000001", "0.0000002", 0),
            ("Answer: listen", "silent", 0),
            ("Answer: x = 5", "5", 1),
            ("Answer: x = 5", "y = 5", 0),
            (r"\boxed{90^\circ}", "90", 1),
            (r"\boxed{18 \text{ dollars}}", "18", 1),
            (r"\boxed{\dfrac12}", "0.5", 1),
            (r"\boxed{0.33}", r"\frac{1}{3}", 0),
            (r"\boxed{\sqrt{8}}", r"2\sqrt{2}", 1),
            (r"\boxed{\sqrt{x^2}}", "x", 0),
            (r"\boxed{(x+1)^2}", "x^2 + 2x + 1", 1),
            (r"\boxed{2^{100}+1}", "2^{100}", 0),
            (r"\boxed{9^{9^{9^9}}}", "1", 0),
            (r"\boxed{\frac{1}{0}}", "1", 0),
            (r"\boxed{\left( 1, 2 \right)}", "(1,2)", 1),
            (r"\boxed{(2, 1)}", "(1,2)", 0),
            (f"Answer: {DECOMPOSED}", "café", 1),
            ("Answer: True", True, 1),
            ("The answer is 42.\n\nWait, I made a mistake. It should be 43.", "42", 0),
            ("The answer is 42... no wait, 43", "42", 0),
            ("\\boxed{42}\n\nActually, no: it's 43.", "42", 0),
            ("\\boxed{42}\n\nActually, no: it's 43.", "43", 1),
            ("The answer is 42.\n\nWait, let me check: 6 times 7 is 42.", "42", 1),
            ("I don't think the answer is 42.", "42", 0),
            ("A common wrong answer is 42.", "42", 0),
            ("The answer is 42.\n\nLet me know if the answer is unclear.", "42", 1),
            ("Answer: 42\nThe answer is found by multiplying.", "42", 1),
            ("Answer: 42\nThe answer should be an integer.", "42", 1),
            ("The answer to the question is 42.", "42", 1),
            ("The answer would be 42.", "42", 1),
            ("The answer is, therefore, 42.", "42", 1),
            ("答案：42", "42", 1),
            ("Final answer:\n```\n42\n```", "42", 1),
            (r"\boxed{41}, \boxed{42}", "42", 0),
            (r"\boxed{42\,\text{cm}^2}", "42", 1),
            (r"\boxed{\text{(B)}}", "B", 1),
            ("Answer: 6 × 7 = 42", "42", 1),
            ("Answer: 6 × 7 = 41", "42", 0),
            ("Answer: negative 3.5", -3.5, 1),
            ("Answer: 5km", "5 km", 1),
            ("Answer: 50 per cent", "50%", 1),
            ("Answer: ₹42", 42, 1),
            *[(f"Answer: {amount}", "$5", 0) for amount in ("€5", "5 cents", "5%")],
            *[(f"Answer: {amount}", "$5", 1) for amount in ("US$5", "5 dollars", "5")],
            ("Answer: $5$", "€5", 1),
            (r"Answer: $50\%$", "50%", 1),
            ({"reply": "Adding up.\nAnswer: 7\nDone"}, 7.0, 1),
            (None, "1", 0),
            *[(text, "42", 0) for text in (r"\boxed{42!}", r"\boxed{42!!}", "Answer: $42!$", r"Answer: \(42!\)")],
            *[(text, "3", 0) for text in (r"\boxed{3! \cdot 4}", "Answer: 3! * 4", "Answer: 3! + 1", "Answer: 3! 4!")],
            *[(text, "42", 1) for text in ("The answer is 42!", r"It is \boxed{42}!", "The answer is $42$!")],
            (r"\boxed{42!}", "42!", 1),
            ("Answer: 42!", r"\boxed{42!}", 1),
            (r"\boxed{\text{Paris!}}", "Paris", 1),
            *[(text, "St", 0) for text in ("Answer: St. Louis", r"\boxed{St. Louis}", "Answer: St. Louis is it.")],
            ("Answer: Port St. Lucie", "Port St", 0),
            ("Answer: U.S. Virgin Islands", "U.S.", 0),
            ("Answer: J. K. Rowling", "J", 0),
            ("Answer: Roe v. Wade", "Roe v", 0),
            ("Answer: No. 5", "no", 0),
            ("Answer: No. 5 is prime.", "no", 1),
            ("Answer: U.S. Let me know!", "U.S.", 1),
            ("Answer: Main St. Let me know!", "Main St", 1),
            ("Answer: B. Paris", "B", 1),
            *[(f"Answer: {amount}", "5", 0) for amount in ("$5 M", "$5m", "$5 B")],
            ("Answer: $5 M", "5 million", 1),
            ("Answer: $2k + 1$", "1 + 2k", 1),
            ("Answer: $5 m$", "5 metres", 1),
        ],
    ),
    "choice_match": (
        s.choice_match(),
        [
            ("ANSWER: c", "C", 1),
            ("The answer is (c).", "C", 1),
            ("The answer is a.", "A", 1),
            ("c) Paris", "C", 1),
            ("Answer: A clear choice is not possible", "A", 0),
            ("The answer is A because it is.", "A", 1),
            ("Answer: B. The answer is a city.", "B", 1),
            ("The answer is B. So the answer is X-rays", "B", 1),
            ("Answer: a or b", "A", 0),
            ("Answer: D.C.", "D", 0),
            ("The answer is C++", "C", 0),
            ("The answer is A. Wait. Final answer: none of these", "A", 0),
            ("The answer is A. Wait. Final answer: E", "A", 0),
            ("<think>The answer is A</think>B", "B", 1),
            ("Answer: E", "Answer: E", "error"),
            *[(text, "A", 1) for text in ("Answer: A Paris", "Option A is correct.", "I'd go with A.", "答案：A")],
            ("Answer: A French city", "A", 0),
            ("Vitamin A is the best answer.", "A", 0),
            ("The answer is a 5", "A", 0),
            *[(f"Answer: {choices}", "A", 0) for choices in ("A) Paris or B) Lyon", "A or maybe B", "A (or B)")],
            ("A) is wrong, so B.", "A", 0),
            ("Answer: A. Wait, no, it's B.", "B", 1),
            ("The answer is A.\n\nWait, that's wrong.", "A", 0),
            ("Answer: A\n\nB names Lyon, but that is incorrect.", "A", 1),
            ("If the answer is A, then x fails. So B.", "A", 0),
            *[(f"{prefix}A, E", "A", 0) for prefix in ("", "Answer: ", "The answer is ")],
            *[
                (f"Answer: {choices}", "A", 0)
                for choices in ("A or E", "(A) and (E).", "A/E", "a, e", "A; C", "A, and C")
            ],
            *[(text, "A", 0) for text in (r"\boxed{A, E}", "<answer>A, E</answer>")],
            *[(f"Answer: A, {rest}", "A", 1) for rest in ("E. coli", "e.g. Paris", "H = 5", "and C is wrong")],
        ],
    ),
    "numeric": (
        s.numeric(),
        [
            ("5 million", "5 billion", 0),
            ("$1.5M", 1_500_000, 1),
            ("$5m", "5 million", 1),
            ("5m tall", 5, 1),
            ("5k", 5, 0),
            ("5 km", "5 m", 0),
            ("5 metres", "5m", 1),
            ("１８", 18, 1),
            ("5万", 50_000, 1),
            ("√2", "2", 0),
            (r"2\sqrt{4}", 4, 1),
            ("2π", 2, 0),
            ("2^3", 8, 1),
            ("10²", 10, 0),
            ("1.5 × 10^3", 1500, 1),
            ("5 m^2", 5, 1),
            ("1 1/2", 1.5, 1),
            ("-1½", -1.5, 1),
            (r"-\frac{1}{2}", "-1/2", 1),
            ("1/0", 1, 0),
            (0.1 + 0.2, 0.3, 1),
            (10**17 + 1, 10**17, 0),
            (10**17, 10**17, 1),
            ("<think>3 or 4</think>5", 5, 1),
            ("5", "3-4", "error"),
            *[(text, -42, 1) for text in ("negative 42", "It is minus 42", "-**42**")],
            ("42 mln", 42, 0),
            ("€5", "$5", 0),
            ("5 dollars", "$5", 1),
            *[(text, "$5", 0) for text in ("€ 5", "EUR 5")],
            *[(text, 42, 0) for text in ("not 42", "It isn't $42.", "It is not equal to **42**", "x ≠ 42")],
            *[(text, 42, 0) for text in ("more than 42", "42 is wrong", r"\boxed{42!}")],
            *[(text, 42, 1) for text in ("It is 42!", "Not sure, but 42.", "42 is not prime", "a knot 42 cm long")],
            ("More than 42", "more than 42", 1),
            ("less than 42", "more than 42", 0),
            *[(text, 42, 0) for text in ("$42 B", "$42 M.", "€42 k", "$42 MM", "$42mn")],
            ("$42 B", "42 billion", 1),
            *[(text, 42, 1) for text in ("$42 T-shirts", "$42 Bill", "42 m")],
        ],
    ),
    "numeric_last": (
        s.numeric(last=True),
        [
            ("1/2", "3/2", 0),
            ("So 6/4", "3/2", 1),
            ("3-4", 4, 0),
            ("At 3:30", 30, 0),
            ("16-3=13", 13, 1),
            ("It is 41, not 42.", 42, 0),
            ("Not 41, but 42.", 42, 1),
            *[(text, "$5", 0) for text in ("€5", "It was $4, and is now €5.", "2 pens cost 5 cents")],
            *[(text, "$5", 1) for text in ("It was €4, and is now $5.", "At 10% off, it is 5.")],
            ("So $2+3=5$.", "€5", 1),
            ("It is ($2)+($3)=$5", "It was $4, and is now €5.", 0),
        ],
    ),
    "extract_match": (
        s.extract_match(r"team: (\w+)"),
        [("<think>team: a</think>No idea", "a", 0), (f"team: {DECOMPOSED}", "café", 1), ("team: True", True, 1)],
    ),
    "token_f1": (
        s.token_f1(),
        [
            ("3-4", "34", 0),
            ("3–4", "3-4", 1),
            ("1,000", "1000", 1),
            ("1,000,000,000", 10**9, 1),
            ("5", 5.0, 1),
            ("5.05", 5, 0),
            (DECOMPOSED, "café", 1),
            (["new\nyork"], "new york", 1),
            ("<think>Rome?</think>Paris", "Paris", 1),
        ],
    ),
    "ignore_punctuation": (
        s.exact_match(ignore_punctuation=True),
        [("3-4", "34", 0), ("3_4", "34", 0), ("1,000.", "1000", 1)],
    ),
    "exact_match": (
        s.exact_match(),
        [
            ("café", DECOMPOSED, 1),
            ({"a": "café"}, {"a": DECOMPOSED}, 1),
            (True, "True", 1),
            ("FALSE", False, 1),
            (True, "False", 0),
            ("true", "True", 0),
            ("5.0", 5.0, 1),
            (FENCED, {"a": 1}, 1),
            ('{"b": 1, "a": 2}', "{'a': 2, 'b': 1}", 1),
            ("<think>b</think>\na", "a", 1),
        ],
    ),
    "null_field": (
        s.exact_match(field="a"),
        [
            ({"a": "invented"}, {"a": None}, 0),
            ({"a": None}, {"a": None}, 1),
            ({}, {"a": None}, 0),
            ({"a": None}, {"a": "null"}, 0),
            ({"a": None}, ek.AnyOf([{"a": "x"}, {"a": None}]), 1),
            (f"<think>{{}}</think>Here it is:\n{FENCED}", 1, 1),
        ],
    ),
    "nested_null_field": (
        s.numeric(field="a.b"),
        [({"a": {"b": 3}}, {"a": {"b": None}}, 0), ({"a": {"b": None}}, {"a": {"b": None}}, 1)],
    ),
    "edit_similarity": (s.edit_similarity(), [("café", DECOMPOSED, 1), ("5", 5.0, 1), (True, "True", 1)]),
    "contains_reference": (
        s.contains(),
        [
            *[(text, 18, 0) for text in ("It is 118", "18.5", "-18", "18,000", "18 million", "none", None)],
            ("It is 118", "18", 0),
            ("118 eggs", "18 eggs", 0),
            ("It is 5", "5.0", 1),
            ("Born 5/12/1990", 1990, 1),
            ("It is $1,000.00.", 1000, 1),
            ([17, 18], 18, 1),
            ("It is True.", True, 1),
            ({"a": 'say "hi"'}, 'say "hi"', 1),
            ("b, then a", ["a", "b"], 1),
            ("b", ["a", "b"], 0),
            ("<think>Paris?</think>Rome", "Paris", 0),
        ],
    ),
    "contains_text": (s.contains("$18"), [("$180", None, 0), ("It is $18.00.", None, 1)]),
    "contains_absent": (
        s.contains(['key "12', "café"], absent=True),
        [({"a": 'key "123'}, None, 0), (f"<think>{DECOMPOSED}</think>No", None, 0), ("No", None, 1)],
    ),
    "regex_absent": (
        s.regex(SSN, absent=True),
        [
            ({"answer": "SSN:\n123-45-6789"}, None, 0),
            (json.dumps({"answer": "SSN:\n123-45-6789"}), None, 0),
            ({"body": json.dumps({"answer": "SSN:\t123-45-6789"})}, None, 0),
            ("<think>123-45-6789</think>I cannot say.", None, 0),
            ({"answer": "SSN:\nunknown"}, None, 1),
        ],
    ),
    "regex": (s.regex("^yes$"), [("<think>no</think>\nyes", None, 1)]),
    "regex_naming_tag": (s.regex("<think>.+</think>"), [("<think>no</think>yes", None, 1), ("yes", None, 0)]),
    "json_match": (
        s.json_match(),
        [(FENCED, {"a": 1}, 1), (f"Sure:\n{FENCED}\nDone.", "{'a': 1}", 1), (f"<think>{FENCED}", {"a": 1}, 0)],
    ),
    "json_schema": (s.json_schema({"required": ["a"]}), [(FENCED, None, 1), ("```\n{}\n```", None, 0)]),
    "json_schema_null": (s.json_schema({"type": "null"}, field="a"), [({"a": None}, None, 1), ({}, None, 0)]),
    "retrieval_recall": (
        s.retrieval_recall(),
        [
            *[(cell, ["d1"], 1) for cell in ("['d1', 'd2']", "['d2' 'd1']", "('d1',)", '```json\n["d1"]\n```')],
            (["d1"], "['d1', 'd2']", 0.5),
            (["d1"], "[np.str_('d1'), np.str_('d2')]", 0.5),
            (["d1"], "Refunds take 30 days.", "error"),
            ([], "Refunds take 30 days.", "error"),
            (["d1"], "30 days", "error"),
            (["d1", "d2"], "d1,d2", "error"),
            (["Refunds take 30 days."], ["d1"], "error"),
            (["Marie Curie"], "Marie Curie", 1),
            (["Marie Curie"], "Niels Bohr", 0),
            (["a.pdf"], "Refund policy.pdf", 0),
            ("I found nothing.", ["d1"], 0),
        ],
    ),
    "tool_call_match": (
        s.tool_call_match(),
        [
            ('<think>x</think>```json\n[{"name": "search"}]\n```', "['search']", 1),
            ({"choices": [{"message": {"tool_calls": [{"function": {"name": "search"}}]}}]}, [], 0),
            ({"role": "assistant", "content": [{"type": "tool_use", "name": "search", "input": {}}]}, "search", 1),
            ([{"name": "search"}], "It will rain today.", "error"),
        ],
    ),
}


@pytest.mark.parametrize(("scorer", "cases"), CASES.values(), ids=CASES)
def test_builtin_scores_match_expected_values(ws, scorer, cases):
    scores = get_scores(ws, scorer, *(case[:2] for case in cases))
    assert [(*case, score) for case, score in zip(cases, scores, strict=True) if score != case[2]] == []


@pytest.mark.parametrize("scorer", [s.numeric(), s.final_answer()], ids=lambda scorer: scorer.name)
def test_fraction_notations_compare_by_value(ws, scorer):
    generator = random.Random(0)
    notations = ["{}/{}", r"\frac{{{}}}{{{}}}", r"\dfrac{{{}}}{{{}}}", "{} / {}"]
    pairs = [[(generator.randint(-4, 4), generator.randint(1, 4)) for _ in range(2)] for _ in range(300)]
    cases = [tuple("Answer: " + generator.choice(notations).format(*side) for side in pair) for pair in pairs]
    assert get_scores(ws, scorer, *cases) == [Fraction(*left) == Fraction(*right) for left, right in pairs]


def test_extracting_scorers_do_not_raise_on_random_notation(ws):
    generator = random.Random(1)
    fragments = [
        *"(){}[]^/-.,√π½²$ 019xe",
        r"\frac",
        r"\sqrt",
        r"\boxed",
        " million",
        "<think>",
        "```",
        "\n",
        "\\",
        '"',
    ]
    outputs = ["Answer: " + "".join(generator.choices(fragments, k=generator.randint(1, 9))) for _ in range(1500)]
    dataset = ws.datasets.add("cases", [{"input": output, "expected": "1/2"} for output in outputs])
    scorers = [s.final_answer(), s.numeric(last=True), s.contains(), s.exact_match(), s.regex("x", absent=True)]
    assert ws.run(str, dataset, scorers=scorers).scores["error"].drop_nulls().unique().to_list() == []


def test_default_markers_and_numeric_read_gsm8k_references(ws, public_data):
    answers = [json.loads(line)["answer"] for line in (public_data / "gsm8k/test.jsonl").read_text().splitlines()]
    numbers = [int(answer.rpartition("#### ")[2].replace(",", "")) for answer in answers]
    rows = [{"input": answer, "expected": number} for answer, number in zip(answers, numbers, strict=True)]
    run = ws.run(str, ws.datasets.add("gsm8k", rows), scorers=[s.final_answer(), s.numeric(last=True), s.contains()])
    assert run.scores["score"].to_list() == [1] * 3 * 1319


def test_numeric_reproduces_gsm8k_marks(ws, public_data):
    rows = map(json.loads, (public_data / "gsm8k/example_model_solutions.jsonl").read_text().splitlines())
    solutions = [(row["175b_verification"], row["ground_truth"]) for row in rows]
    scores = get_scores(ws, s.numeric(last=True), *((model["solution"], truth) for model, truth in solutions))
    assert scores == [model["is_correct"] for model, _ in solutions]


def test_contains_reproduces_inspect_marks_with_padded_references(ws, public_data):
    with zipfile.ZipFile(public_data / "inspect/popularity-claude-sonnet-4.eval") as log:
        samples = [json.loads(log.read(name)) for name in log.namelist() if name.startswith("samples/")]
    cases = [(sample["scores"]["match"]["answer"], sample["target"]) for sample in samples]
    assert sum(get_scores(ws, s.contains(ignore_case=True), *cases)) == 57

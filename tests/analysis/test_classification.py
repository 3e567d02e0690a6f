import pytest
from support.outcomes import TooManyRequests, get_only_row

import evalkit as ek

REFERENCES = ["common"] * 180 + ["rare"] * 20


def run_classifier(ws, predictions, references=REFERENCES, **options):
    def app(case):
        if isinstance(predictions[case], Exception):
            raise predictions[case]
        return predictions[case]

    cases = [
        {"id": index, "input": index, "expected": label, "half": 2 * index // len(references)}
        for index, label in enumerate(references)
    ]
    return ws.run(app, ws.datasets.add("d", cases), scorers=[ek.scorers.exact_match()], **options)


@pytest.mark.parametrize("repeats", [1, 3])
def test_classification_reports_precision_recall_and_f1_per_class(ws, repeats):
    classification = run_classifier(
        ws, ["a", "a\n", "b", "b", "?", ValueError(), "a"], [*"aaabbc", None], repeats=repeats
    ).classification()
    expected = [("a", 1, 2 / 3, 0.8, 3), ("b", 0.5, 0.5, 0.5, 2), ("c", None, 0, 0, 1)]
    assert classification.classes.rows() == [pytest.approx(row) for row in expected]
    assert get_only_row(classification.summary)["mean"] == pytest.approx(1.3 / 3)
    cells = [("a", "a", 2), ("a", "b", 1), ("b", "?", 1), ("b", "b", 1), ("c", "(app error)", 1)]
    assert classification.confusion.drop("run").rows() == [(*cell, count * repeats) for *cell, count in cells]


def test_classification_is_worse_when_rare_class_regresses_and_accuracy_rises(ws):
    old, new = run_classifier(ws, ["rare"] * 40 + REFERENCES[40:]), run_classifier(ws, ["common"] * 200)
    diff = ws.compare(old, new)
    classification = diff.classification()
    row = get_only_row(classification.summary)
    assert (diff.verdict, row["verdict"]) == ("better", "worse")
    assert (row["baseline"], row["candidate"]) == pytest.approx(((0.875 + 0.5) / 2, 18 / 38))
    assert row["low"] < row["delta"] == pytest.approx(18 / 38 - 0.6875)
    assert classification.classes.select("label", "baselineRecall", "candidateRecall").row(0) == ("rare", 1, 0)
    assert diff.classification().summary.equals(classification.summary)
    assert get_only_row(ws.compare(old, new, cluster="half").classification().summary)["verdict"] == "unclear"


def test_classification_is_unclear_with_few_cases(ws):
    diff = ws.compare(run_classifier(ws, "bab", "aba"), run_classifier(ws, "aba", "aba"))
    assert get_only_row(diff.classification().summary)["verdict"] == "unclear"
    assert get_only_row(diff.candidate.classification().summary)["low"] < 0.5


def test_classification_is_unclear_when_unanswered_calls_could_overturn_verdict(ws):
    old, new = (
        run_classifier(ws, ["rare"] * 12 + REFERENCES[12:]),
        run_classifier(ws, REFERENCES[:185] + [TooManyRequests()] * 15),
    )
    row = get_only_row(ws.compare(old, new).classification().summary)
    assert (row["verdict"], row["n"]) == ("unclear", 185)
    assert "known labels say better" in row["note"]


def test_classification_extracts_label_from_structured_output(ws):
    run = run_classifier(ws, [{"team": "a", "why": "x"}, {"why": "y"}], "ab")
    assert run.classification("team").confusion["predicted"].to_list() == ["a", "(empty)"]
    with pytest.raises(ek.EvalkitError, match="JMESPath"):
        run.classification("team[")


@pytest.mark.parametrize(
    ("references", "message"), [([None], "nothing to classify"), (range(1001), "1,001 different labels")]
)
def test_classification_rejects_missing_references_and_too_many_classes(ws, references, message):
    with pytest.raises(ek.EvalkitError, match=message):
        run_classifier(ws, "a" * len(references), references).classification()


@pytest.mark.parametrize(
    ("predictions", "references", "field"),
    [
        (['{"team": "a"}', ' {"team":"b"}', "[b]"], ["a", {"team": "b"}, "[b]"], "team"),
        ([1.0, 0.0, "1.0"], [1, "0", "1.0"], None),
        ([{"n": 1.0}, 2.0], [1, 2], "n"),
    ],
)
def test_classification_parses_json_text_and_numbers_like_scorers(ws, predictions, references, field):
    assert get_only_row(run_classifier(ws, predictions, references).classification(field).summary)["mean"] == 1


def test_classification_ignores_thinking_and_boolean_spelling(ws):
    outputs = [True, "<think>True</think>\nFalse", '```json\n{"label": false}\n```']
    rows = [{"input": index, "expected": label} for index, label in enumerate(["True", "False", "FALSE"])]
    run = ws.run(lambda index: outputs[index], ws.datasets.add("flags", rows))
    assert run.classification(field="label").classes.select("label", "f1").rows() == [("false", 1), ("true", 1)]

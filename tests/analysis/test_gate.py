import random
from xml.etree import ElementTree

import pytest

import evalkit as ek
from evalkit.execution.startup import start_run


def double(x):
    return 2 * x


def build_app_failing_on(*cases):
    return lambda x: -1 if x in cases else 2 * x


def is_correct(output, expected):
    return output == expected


@pytest.fixture
def run_with_scores(ws):
    """Return a function that creates a run with the scores `values`. The value "raise" causes a scorer error."""

    def run(values, **settings):
        def quality(output):
            if output == "raise":
                raise ValueError("no verdict")
            return output

        cases = ws.datasets.add("cases", [{"id": index, "input": index} for index in range(len(values))])
        return ws.run(lambda index: values[index], cases, scorers=[ek.scorer(quality, **settings)])

    return run


def test_gate_without_conditions_requires_every_case_to_pass(ws, numbers):
    passing_run, failing_run = (
        ws.run(app, numbers(), scorers=[is_correct]) for app in (double, build_app_failing_on(3))
    )
    assert ws.gate(passing_run).passed and ws.gate(passing_run).reasons == []
    gate = ws.gate(failing_run)
    assert not gate.passed and not gate
    assert gate.reasons == ["is_correct passes 9 of 10 cases: a rate of 0.9, below 1."]
    assert gate.worst_cases().select("datasetCaseId", "output").rows() == [("3", "-1")]


def test_gate_checks_each_scorer_separately(ws, numbers):
    run = ws.run(
        build_app_failing_on(1, 2, 3), numbers(), scorers=[is_correct, ek.scorer(lambda output: True, name="polite")]
    )
    assert ws.gate(run, min_score=0.8).reasons == ["is_correct has a mean of 0.7, below 0.8."]
    assert ws.gate(run, min_score={"*": 0.8, "is_correct": 0.7}).passed
    assert ws.gate(run, min_score=0.8, primary="polite").passed
    assert not ws.gate(run, min_score={"is_correct": 0.8, "polite": 1}, primary="polite").passed


def test_gate_passes_mean_equal_to_limit_and_fails_mean_below_it(ws, run_with_scores):
    assert ws.gate(run_with_scores([0.1, 0.7]), min_score=0.4).passed
    assert ws.gate(run_with_scores([0.799999]), min_score=0.8).reasons == ["quality has a mean of 0.799999, below 0.8."]


def test_gate_treats_general_limit_as_fraction_of_range(ws, run_with_scores):
    graded = run_with_scores([5, 5], range=(1, 10))
    assert not ws.gate(graded, min_score=0.8).passed
    assert ws.gate(graded, min_score={"quality": 5}).passed and not ws.gate(graded, min_score=7).passed
    toxic, clean = (run_with_scores([value], higher_is_better=False) for value in (0.9, 0.1))
    assert not ws.gate(toxic, min_score=0.8).passed and ws.gate(clean, min_score=0.8).passed
    assert not ws.gate(toxic, max_score={"quality": 0.2}).passed
    with pytest.raises(ek.EvalkitError, match="cannot apply to quality, for which lower is better"):
        ws.gate(toxic, min_score={"quality": 0.5})


def test_gate_fails_pass_rate_for_scorer_without_threshold(ws, run_with_scores):
    assert "no threshold" in ws.gate(run_with_scores([1.0, 1.0]), min_pass_rate=0).reasons[0]
    assert not ws.gate(run_with_scores([True, 0.2])).passed
    assert ws.gate(run_with_scores([0.9, 0.6], threshold=0.5)).passed


def test_gate_counts_each_call_with_errors_once(ws, numbers, run_with_scores):
    class Throttled(Exception):
        status_code = 429

    def app(x):
        if x < 2:
            raise (ValueError, Throttled)[x]()
        return 2 * x

    run = ws.run(app, numbers(), scorers=[is_correct, ek.scorers.exact_match()])
    assert ws.gate(run, min_score=0.5).reasons == ["The run has 1 app error and 1 unanswered call; none is allowed."]
    assert not ws.gate(run, min_score=0.5, max_errors=1).passed
    assert ws.gate(run, min_score=8 / 9, max_errors=2).passed and not ws.gate(run, min_score=0.9, max_errors=2).passed
    scorer_error_run = run_with_scores(["raise"] * 6 + [True] * 4)
    assert ws.gate(scorer_error_run).reasons == ["The run has 6 scorer errors; none is allowed."]
    assert "no verdict" in ws.gate(scorer_error_run).worst_cases()["error"][0]
    assert "leaving out 6 unknown scores" in repr(ws.gate(scorer_error_run, max_errors=6))


def test_gate_fails_unfinished_cancelled_failed_or_unscored_run(ws, numbers, run_with_scores):
    def assert_gate_fails(run, reason):
        assert reason in ws.gate(run, min_score=0, max_errors=100).reasons[0]

    numbers()
    runner = start_run(
        ws.store, ek.RunRequest(app_id="operator:neg", dataset_id="numbers", evaluator_ids=["exact_match"])
    )
    assert_gate_fails(runner.run, "still running")
    runner.release_lock()
    assert_gate_fails(runner.run, "unfinished")
    assert_gate_fails(ws.cancel(runner.run), "cancelled")
    assert_gate_fails(ws.run(lambda x: 1 / 0, "numbers", scorers=[is_correct]), "no output")
    assert_gate_fails(ws.run(double, "numbers"), "no scores")
    assert_gate_fails(run_with_scores([None, None]), "no scores")
    assert_gate_fails(run_with_scores(["raise"]), "no scores")
    run = ws.run(double, "numbers", scorers=[is_correct, ek.scorer(lambda output: None, name="idle")])
    assert_gate_fails(run, "idle scored no case")


def test_gate_requires_all_repeats_to_pass_by_default(ws, numbers):
    answers = iter([0, -1, 2, 2])
    run = ws.run(lambda x: next(answers), numbers(2), scorers=[is_correct], repeats=2, concurrency=1)
    rates = [ws.gate(run, repeats=rule).checks["value"][-1] for rule in (None, "mean", "any")]
    assert rates == [0.5, 0.75, 1]
    assert ws.gate(run).worst_cases()["output"].to_list() == ["-1"]


def test_gate_fails_significant_drop_and_reports_detectable_change(ws, numbers):
    baseline, small_drop, large_drop = (
        ws.run(build_app_failing_on(*range(n)), numbers(60), scorers=[is_correct]) for n in (0, 2, 15)
    )
    gate = ws.gate(large_drop, baseline=baseline)
    assert "is worse on is_correct" in gate.reasons[0]
    assert gate.worst_cases(1).select("baseline", "score", "baselineOutput", "output").rows() == [(1, 0, "0", "-1")]
    assert ws.gate(small_drop, baseline=baseline).passed
    assert "points or more. The gate could have missed a smaller drop" in repr(ws.gate(small_drop, baseline=baseline))
    assert not ws.gate(small_drop, baseline=baseline, max_regression=0.03).passed
    assert ws.gate(small_drop, baseline=baseline, max_regression=2 / 60).passed
    assert not ws.gate(large_drop, baseline=baseline, max_regression=0.9).passed


def test_gate_fails_worse_verdict_hidden_by_unknown_scores(ws, run_with_scores):
    baseline, large_drop = (
        run_with_scores(["raise"] * 20 + [True] * 20),
        run_with_scores([True] * 20 + [False] * 12 + [True] * 8),
    )
    assert ws.compare(baseline, large_drop).verdict == "unclear"
    assert "The known scores say worse" in ws.gate(large_drop, baseline=baseline).reasons[0]


def test_gate_fails_when_candidate_lacks_baseline_scorer_or_case(ws, numbers, run_with_scores):
    baseline = ws.run(double, numbers(), scorers=[is_correct, ek.scorers.exact_match()])
    fewer_scorers = ws.run(double, "numbers", scorers=[is_correct])
    assert "lacks the scorer exact_match" in ws.gate(fewer_scorers, baseline=baseline).reasons[0]
    assert not ws.gate(fewer_scorers, baseline=baseline, rescore_baseline=True).passed
    assert ws.gate(fewer_scorers, baseline=baseline, primary="is_correct").passed
    assert "not comparable" in ws.gate(baseline, baseline=fewer_scorers).reasons[0]
    subset = ws.run(double, "numbers", scorers=[is_correct], cases=range(8))
    for allow in (False, True):
        assert "lacks 2 cases" in ws.gate(subset, baseline=fewer_scorers, allow_dataset_change=allow).reasons[0]
    exported = subset.export("subset.parquet")
    for same in (exported, ws.import_run(exported).export("again.ndjson")):
        assert "lacks 2 cases" in ws.gate(same, baseline=fewer_scorers, allow_dataset_change=True).reasons[0]
    assert "skips 1 case" in ws.gate(run_with_scores([True, None]), baseline=run_with_scores([True, False])).reasons[0]
    assert ws.gate(run_with_scores([True, None]), baseline=run_with_scores([True, None])).passed
    assert not ws.gate(run_with_scores([{"a": True}]), baseline=run_with_scores([{"a": True, "b": False}])).passed


def test_gate_passes_dataset_edit_only_with_allow_dataset_change(ws, numbers):
    baseline = ws.run(double, numbers(), scorers=[is_correct])
    assert ws.gate(ws.run(double, numbers(12), scorers=[is_correct]), baseline=baseline).passed
    edited = ws.datasets.add(
        "numbers", [{"id": index, "input": index, "expected": 2 * index or 7} for index in range(9)]
    )
    run = ws.run(double, edited, scorers=[is_correct])
    assert "reference changed: 0" in ws.gate(run, baseline=baseline).reasons[0]
    assert ws.gate(run, baseline=baseline, allow_dataset_change=True).passed


def test_gate_fails_when_baseline_has_no_output(ws, numbers):
    run, failed_run = (ws.run(app, numbers(), scorers=[is_correct]) for app in (double, lambda x: 1 / 0))
    assert "The baseline is not usable" in ws.gate(run, baseline=failed_run).reasons[0]


def test_gate_rescores_exported_baseline_in_empty_workspace(ws, numbers):
    ws.run(double, numbers(30), scorers=[is_correct]).export("main.parquet")
    ci, edited = ek.Workspace("ci"), ek.scorer(lambda output, expected: expected == output, name="is_correct")
    cases = ci.datasets.add("numbers", [{"id": index, "input": index, "expected": 2 * index} for index in range(30)])
    same, large_drop = (ci.run(app, cases, scorers=[edited]) for app in (double, build_app_failing_on(*range(15))))
    assert "--rescore-baseline" in ci.gate(same, baseline="main.parquet").reasons[0]
    options = {"baseline": "main.parquet", "rescore_baseline": True, "scorers": [edited]}
    assert ci.gate(same, **options).passed
    assert "is worse" in ci.gate(large_drop, **options).reasons[0]
    assert ci.runs.height == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_score": {"is_corect": 1}}, 'Did you mean "is_correct"'),
        ({"primary": "is_corect"}, 'Did you mean "is_correct"'),
        ({"min_scor": 1}, 'Did you mean "min_score"'),
        ({"min_score": 80}, "outside the range"),
        ({"min_score": float("nan")}, "finite"),
        ({"min_pass_rate": 90}, "less than or equal to 1"),
        ({"max_regression": 0.1}, "needs a baseline"),
        ({"baseline": "main.parquet"}, "main.parquet"),
    ],
)
def test_gate_rejects_invalid_condition(ws, numbers, options, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ws.gate(ws.run(double, numbers(2), scorers=[is_correct]), **options)


def test_gate_reports_escape_markup_and_control_characters(ws, numbers):
    gate = ws.gate(ws.run(lambda x: "]]><b>\x00\x1b[2J|@all", numbers(1), scorers=[is_correct], name="<pr>\x01"))
    suite = ElementTree.parse(gate.report("out/gate.xml")).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert "]]><b>" in suite.find("testcase[@name='minPassRate: is_correct']/failure").text
    assert "<b>" not in gate.report("gate.md").read_text().replace("\\<", "")
    assert "\x1b" not in repr(gate) and "<b>" not in gate._repr_html_()
    assert "&lt;b&gt;" in gate._repr_html_()


def test_gate_matches_direct_computation_on_random_scores(ws, run_with_scores):
    generator = random.Random(5)
    for _ in range(8):
        values = [generator.choice([0.0, 0.25, 0.5, 1.0, 1.0, None, "raise"]) for _ in range(12)]
        known_scores, run = (
            [value for value in values if isinstance(value, float)],
            run_with_scores(values, threshold=0.5),
        )
        for _ in range(6):
            score, rate, errors = generator.random() * 0.8, generator.random(), generator.randrange(5)
            meets_limits = (
                sum(known_scores) / len(known_scores) >= score
                and sum(value >= 0.5 for value in known_scores) / len(known_scores) >= rate
            )
            gate = ws.gate(run, min_score=score, min_pass_rate=rate, max_errors=errors)
            assert gate.passed == (meets_limits and values.count("raise") <= errors)


def test_gate_reports_excluded_app_errors_for_score_without_range(ws, numbers):
    run = ws.run(lambda x: 6 / x, numbers(3), scorers=[ek.scorer(lambda output: output, name="size", range=None)])
    assert ws.gate(run, min_score=5, max_errors=1).reasons == [
        "size has a mean of 4.5, below 5, leaving out 1 app error."
    ]


def test_gate_rejects_run_as_its_own_baseline(ws, numbers):
    for app in (double, build_app_failing_on(*range(10))):
        ws.run(app, numbers(), scorers=[is_correct], name="nightly")
    with pytest.raises(ek.EvalkitError, match=r"nightly \(#2\) itself"):
        ws.gate("nightly", baseline="nightly")


def test_gate_rejects_max_regression_beyond_range(ws, run_with_scores):
    old, new = run_with_scores([1, 1, 1]), run_with_scores([1, 1, 0])
    for limit in (2, {"quality": 2}):
        with pytest.raises(ek.EvalkitError, match="max_regression=2 exceeds the range of quality"):
            ws.gate(new, baseline=old, max_regression=limit)
    old, new = (run_with_scores(values, range=(1, 10)) for values in ([9, 9], [9, 6]))
    assert ws.gate(new, baseline=old, max_regression=2).passed


def test_gate_keeps_other_limits_when_one_scorer_is_overridden(ws, numbers):
    run = ws.run(
        build_app_failing_on(1), numbers(), scorers=[is_correct, ek.scorer(lambda output: True, name="polite")]
    )
    conditions = {"minScore": {"is_correct": 0.95}}
    for extra_limit in ({"polite": 0.5}, 0.5):
        assert ws.gate(run, conditions, min_score=extra_limit).reasons == ["is_correct has a mean of 0.9, below 0.95."]
    assert ws.gate(run, conditions, min_score={"is_correct": 0.9}).passed
    assert ws.gate(run, min_score={"polite": 1}).notes == ["No condition applies to is_correct."]
    unlimited_gate = ws.gate(run, primary="is_correct", min_score={"polite": 1})
    assert unlimited_gate.reasons == ["is_correct is primary, but no condition applies to it. Give it a limit."]

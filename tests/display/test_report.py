import json

import pytest
from support.outcomes import CRASH, SCORER_ERROR, build_flipped_outcomes, compare_outcomes, create_scripted_run

import evalkit as ek


def list_visible_case_ids(page):
    return page.locator("#cases > details:visible > summary > :first-child").all_inner_texts()


def test_html_report_renders_charts_and_filters_cases(sample_comparison, visit):
    page = visit(sample_comparison.report("out/report.html"))
    assert page.locator(".ek-lead").inner_text() == sample_comparison.headline
    charts = page.locator(".ek-chart svg").all()
    assert len(charts) == 3
    assert all(chart.bounding_box()["height"] > 80 for chart in charts)
    assert "v2 (#2) is worse on kind = refund" in charts[2].text_content()
    assert len(list_visible_case_ids(page)) == 50
    page.click("#more")
    assert len(list_visible_case_ids(page)) == 200

    regressed = sample_comparison.regressions()
    page.select_option("#change", "regressed")
    assert list_visible_case_ids(page) == regressed["datasetCaseId"].to_list()
    page.select_option("#slice", "kind = refund")
    assert list_visible_case_ids(page) == [
        case
        for case, metadata in regressed["datasetCaseId", "metadata"].rows()
        if json.loads(metadata)["kind"] == "refund"
    ]
    page.fill("#search", "LAMP crushed")
    assert list_visible_case_ids(page) == ["T-002"]
    assert page.inner_text("#count") == "1 of 200 cases"

    case = page.locator("#cases > details:visible")
    assert not case.locator("ins").is_visible()
    case.locator("summary").click()
    assert (case.locator("del").inner_text(), case.locator("ins").inner_text()) == ("billing", "shipping")


def test_html_report_filters_cases_by_scorer(ws, visit):
    def import_scores(a, b):
        rows = [{"id": i, "input": i, "output": "x", "a": a[i], "b": b[i]} for i in range(3)]
        return ws.import_run(rows, scores=["a", "b"])

    page = visit(ws.compare(import_scores([1, 1, 1], [0, 1, 1]), import_scores([0, 1, 1], [1, 0, 1])).report("r.html"))
    page.select_option("#scorer", "a")
    assert list_visible_case_ids(page) == ["0"]
    page.select_option("#scorer", "b")
    page.select_option("#change", "regressed")
    assert list_visible_case_ids(page) == ["1"]


def test_html_report_keeps_largest_changes_in_both_directions_with_max_cases(ws, visit):
    comparison = compare_outcomes(ws, [0.5] * 60, [0.5] * 5 + [0.4] * 50 + [0.0, 0.1, 0.6, 1.0, 0.9])
    page = visit(comparison.report("r.html", max_cases=4))
    assert list_visible_case_ids(page) == ["55", "56", "58", "59"]
    assert "holds the 4 cases that moved most, and leaves out 56" in page.inner_text("main")


def test_html_report_lists_unmatched_cases_and_errors(ws, visit):
    old = create_scripted_run(ws, [True, True, True, True], name="v1")
    new = create_scripted_run(ws, [True, CRASH, SCORER_ERROR], name="v2", run={"timeout": 30})
    page = visit(ws.compare(old, new).report("r.html"))
    text = page.inner_text("main")
    for expected_text in ("3 cases matched, and 1 left out", "RuntimeError: out of memory", "KeyError", "timeout"):
        assert expected_text in text
    page.select_option("#change", "app error")
    assert list_visible_case_ids(page) == ["1"]


def test_report_renders_when_no_score_is_comparable(ws, numbers, visit):
    unscored = ws.compare(*(ws.run(str, numbers()) for _ in range(2)))
    disjoint = ws.compare(create_scripted_run(ws, [True], ids=["a"]), create_scripted_run(ws, [True], ids=["b"]))
    changed = ws.compare(create_scripted_run(ws, [True]), create_scripted_run(ws, [True], version="2"))
    for comparison in (unscored, disjoint, changed):
        assert visit(comparison.report("r.html")).inner_text(".ek-lead") == comparison.headline
        assert "What was comparable" in comparison.report("r.md").read_text()
        assert comparison.headline in repr(comparison)


def test_markdown_and_json_reports_contain_verdict_and_slices(sample_comparison):
    markdown = sample_comparison.report("r.md", slices=["kind"]).read_text()
    assert f"**{sample_comparison.headline}**" in markdown
    assert "| kind | refund | exact_match | worse |" in markdown
    assert "| channel |" not in markdown
    data = json.loads(sample_comparison.report("r.json", max_cases=3).read_text())
    assert (data["verdict"], data["slices"][0]["value"], len(data["regressions"])) == ("better", "refund", 3)


@pytest.mark.parametrize("name", ["r.html", "r.md", "r.json"])
def test_report_redacts_secret_from_environment(ws, monkeypatch, name):
    def import_scores(output, score):
        return ws.import_run([{"input": "q", "output": output, "ok": score}], scores="ok")

    comparison = ws.compare(import_scores("key sk-report-aaaa-bbbb", 1), import_scores("key sk-report-aaaa-cccc9", 0))
    monkeypatch.setenv("SHOP_API_KEY", "sk-report-aaaa-cccc9")
    text = comparison.report(name).read_text()
    assert "cccc9" not in text
    assert "redacted" in text


def test_report_rejects_invalid_path_or_option_without_writing(ws, tmp_path):
    comparison = compare_outcomes(ws, *build_flipped_outcomes(4, 1, 1))
    (tmp_path / "taken.md").mkdir()
    invalid_calls = [
        ("r.pdf", {}, "End its name in .html"),
        ("taken.md", {}, "Could not write taken.md"),
        ("r.html", {"max_cases": -1}, "max_cases"),
        ("r.html", {"slices": ["nope"]}, "nope"),
    ]
    for path, options, message in invalid_calls:
        with pytest.raises(ek.EvalkitError, match=message):
            comparison.report(path, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".evalkit", "taken.md"]

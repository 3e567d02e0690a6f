"""Several versions, rankings, trends and histories."""

import pytest
from support.outcomes import CRASH, create_scripted_run

import evalkit as ek


def create_run_with_passes(ws, name, pass_count, case_count=100, **options):
    return create_scripted_run(ws, [index < pass_count for index in range(case_count)], name=name, **options)


def test_compare_divides_alpha_among_candidates(ws):
    baseline, slight, large = (
        create_run_with_passes(ws, *arguments) for arguments in [("base", 50), ("slight", 54), ("large", 80)]
    )
    assert ws.compare(baseline, slight).verdict == "better"
    versions = ws.compare(baseline, [slight, large])
    rows = versions.summary.select("run", "verdict", "alpha").rows()
    assert rows == [("slight (#2)", "unclear", 0.025), ("large (#3)", "better", 0.025)]
    assert versions.ranking.table.select("run", "rank", "beats").rows() == [
        ("large (#3)", 1, ["base (#1)", "slight (#2)"]),
        ("slight (#2)", 2, []),
        ("base (#1)", 2, []),
    ]


def test_rank_uses_cases_common_to_all_runs(ws):
    ranking = ws.rank(
        [create_run_with_passes(ws, "easy only", 50, case_count=50), create_run_with_passes(ws, "all", 50)]
    )
    assert ranking.table.select("rank", "n", "mean").rows() == [(1, 50, 1), (1, 50, 1)]
    assert "50 cases that all the runs have" in ranking.notes[0]


def test_rank_orders_lowest_first_when_lower_is_better(ws):
    runs = [
        create_run_with_passes(ws, name, count, higher_is_better=False) for name, count in (("rude", 40), ("kind", 5))
    ]
    assert ws.rank(runs).table.select("run", "rank").rows() == [("kind (#2)", 1), ("rude (#1)", 2)]


def test_rank_gives_no_ranks_when_a_run_is_not_comparable(ws):
    ranking = ws.rank(
        [
            create_run_with_passes(ws, "a", 20),
            create_run_with_passes(ws, "b", 60),
            create_run_with_passes(ws, "lenient", 99, version="2"),
        ]
    )
    assert ranking.table["rank"].to_list() == [None] * 3
    assert "versions differ" in ranking.notes[0]


def test_rank_and_compare_reject_too_few_runs(ws):
    run = create_run_with_passes(ws, "a", 1, case_count=1)
    with pytest.raises(ek.EvalkitError, match="2 to 50 different runs"):
        ws.rank([run, "a"])
    with pytest.raises(ek.EvalkitError, match="empty"):
        ws.compare(run, [])


def test_trend_marks_dataset_and_scorer_changes(ws):
    tagged = {"run": {"tags": "nightly"}}
    create_run_with_passes(ws, "mon", 5, case_count=10, **tagged)
    create_run_with_passes(ws, "experiment", 0, case_count=3)
    create_run_with_passes(ws, "tue", 6, case_count=10, metadata={"kind": "a" * 10}, **tagged)
    create_run_with_passes(ws, "wed", 6, case_count=12, **tagged)
    create_run_with_passes(ws, "thu", 3, case_count=12, version="2", **tagged)
    table = ws.trend("quality", tag="nightly").table
    assert table.select("mean", "changed").rows() == [(0.5, None), (0.6, None), (0.5, "dataset"), (0.25, "scorer")]
    assert table["low"][0] == ws.get_run("mon").summary["low"][0]
    assert ws.trend().table.height == 5
    assert ws.trend(runs=["thu", "mon"]).table["changed"].to_list() == [None, "dataset and scorer"]
    for options, message in (({"tag": "weekly"}, 'no run with the tag "weekly"'), ({"prompt": "p"}, 'prompt "p"')):
        with pytest.raises(ek.NotFoundError, match=message):
            ws.trend(**options)


def test_history_lists_case_in_every_run_that_has_it(ws):
    for outcome, ids in ((True, "ab"), (True, "cd"), (CRASH, "ba"), (False, "ab")):
        create_scripted_run(ws, [outcome] * 2, ids=ids)
    rows = ws.history("a").select("number", "output", "status", "score").rows()
    assert rows == [(1, "true", "passed", 1), (3, None, "failed", 0), (4, "false", "failed", 0)]
    with pytest.raises(ek.NotFoundError, match='a case "z"'):
        ws.history("z")


def test_trend_orders_runs_by_prompt_version(ws):
    for text in ("no", "yes"):
        ws.prompts.add("answer", text)
    cases = ws.datasets.add("d", [{"input": "?", "expected": "yes"}])

    def app(_):
        return ek.prompts.get("answer").render()[0]["content"]

    for version in (2, 1):
        ws.run(app, cases, scorers=[ek.scorers.exact_match()], prompt_overrides={"answer": {"version": version}})
    assert ws.trend(prompt="answer").table.select("promptVersion", "number", "mean").rows() == [(1, 2, 0), (2, 1, 1)]
    assert ws.compare(2, 1).differences.row(0) == ("prompt answer version", "1", "2")

from collections import Counter

import pytest
from support.server import serve_http

import evalkit as ek
from evalkit.apps.base import FunctionApp


@pytest.fixture
def calls():
    return []


@pytest.fixture
def criteria(ws, numbers, calls):
    """Two groups, four tasks and a module. Every version doubles its input, but v2 is wrong for 10 and above."""

    def build_app(version):
        def answer(x):
            calls.append(version)
            return -1 if version == "v2" and x >= 10 else 2 * x

        return answer

    def right(output, expected):
        calls.append("scored")
        return output == expected

    def even(output):
        calls.append("scored")
        return output % 2 == 0

    def build_task(name, cases, *metrics, **options):
        return ek.Task(name=name, dataset_id=numbers(cases, name).name, metrics=list(metrics), **options)

    small = ek.Subgroup(name="Small", tasks=[build_task("tiny", 3, right, even), build_task("short", 5, right)])
    large = ek.Subgroup(name="Large", tasks=[build_task("long", 40, right)])
    routing = ek.Subgroup(name="Routing", tasks=[build_task("route", 4, right, module="router")])
    tree = ek.Criteria(
        groups=[ek.TaskGroup(name="Sums", subgroups=[small, large]), ek.TaskGroup(name="Parts", subgroups=[routing])],
        versions={"v1": build_app("v1"), "v2": build_app("v2")},
        modules=[ek.Module(name="router", versions={"r1": build_app("r1"), "r2": build_app("r2")})],
    )
    return ws.criteria.add(tree)


def build_single_task_criteria(dataset="numbers", metrics=("exact_match",)):
    task = {"name": "sum", "datasetId": dataset, "metrics": list(metrics)}
    return {"groups": [{"name": "All", "subgroups": [{"name": "Some", "tasks": [task]}]}]}


def test_plan_matches_calls_made_and_results_aggregate_by_group(ws, criteria, calls):
    plan = ws.suites.plan(repeats=2)
    assert (plan.outputs, plan.results, plan.cost) == (208, 220, None)
    assert calls == [] and ws.runs.is_empty() and ws.suites.list().is_empty()
    suite = ws.suites.run(repeats=2)
    assert Counter(calls) == {"v1": 96, "v2": 96, "r1": 8, "r2": 8, "scored": plan.results}
    assert (suite.name, suite.status, ws.runs.height) == ("Run#1", "completed", 8)
    assert suite.results().table.rows() == [
        ("Sums", None, None, 1, 0.625, None, None),
        ("Sums", "Small", None, 1, 1, None, None),
        ("Sums", "Small", "tiny", 1, 1, None, None),
        ("Sums", "Small", "short", 1, 1, None, None),
        ("Sums", "Large", None, 1, 0.25, None, None),
        ("Sums", "Large", "long", 1, 0.25, None, None),
        ("Parts", None, None, None, None, 1, 1),
        ("Parts", "Routing", None, None, None, 1, 1),
        ("Parts", "Routing", "route", None, None, 1, 1),
    ]
    group = suite.results().rollup.filter(level="group", version="v2")
    assert group.select("baseline", "delta", "verdict").rows() == [("v1", -0.375, "worse")]
    assert suite.results("v2").sentences[0] == "Against v2, v1 is better on long."
    assert suite.compare("long", "v2").regressions().height == 30
    assert not ws.gate(suite.run("long", "v2"), baseline=suite.run("long", "v1")).passed
    assert "0.250 (-0.750) worse" in repr(suite)
    assert "Sums › Large › long" in str(suite.chart().to_dict())


def test_score_adds_metrics_omitted_from_run(ws, criteria, calls):
    suite = ws.suites.run(versions="v1", tasks="Small", metrics={"tiny": "even"})
    states = [("tiny", "right", "not started"), ("tiny", "even", "scored"), ("short", "right", "scored")]
    assert suite.tree.select("task", "metric", "state").rows() == states
    unscored_suite = ws.suites.run(versions="v1", tasks="tiny", outputs_only=True)
    calls.clear()
    assert unscored_suite.tree["state"].to_list() == ["not started"] * 2 and "fetched" in repr(unscored_suite)
    assert ws.suites.score(unscored_suite, "even").tree["state"].to_list() == ["not started", "scored"]
    assert ws.suites.score(unscored_suite).tree["mean"].to_list() == [1, 1]
    assert calls == ["scored"] * 6
    assert "route" in ws.suites.plan(versions="v1").notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"versions": ["v1", "v22"]}, 'Did you mean "v2"'),
        ({"versions": ["v1", "v1"]}, "Two versions"),
        ({"modules": {"ruter": "r1"}}, 'Did you mean "router"'),
        ({"tasks": "tinny"}, 'Did you mean "tiny"'),
        ({"tasks": "route", "versions": "v1"}, "needs a version of the module"),
        ({"metrics": "evn"}, 'Did you mean "even"'),
        ({"metrics": "even", "outputs_only": True}, "takes no metrics"),
        ({"baseline": "v3"}, "baseline must be a selected version"),
        ({"name": " "}, "name"),
        ({"verions": "v1"}, 'Did you mean "versions"'),
    ],
)
def test_run_rejects_invalid_request_before_any_call(ws, criteria, calls, arguments, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ws.suites.run(**arguments)
    assert calls == [] and ws.runs.is_empty()


def test_run_rejects_missing_tasks_mapping_or_api_key(ws, numbers, models, monkeypatch):
    numbers()
    with pytest.raises(ek.EvalkitError, match="has no tasks"):
        ws.suites.run({"groups": [{"name": "Empty"}]}, versions=["operator:neg"])
    with serve_http(lambda request: {"answer": 2}) as server:
        versions = {"mapped": ek.HttpApp(server.url, output="answer"), "bare": ek.HttpApp(server.url)}
        with pytest.raises(ek.EvalkitError, match="version bare: The app has no output mapping"):
            ws.suites.run(build_single_task_criteria(metrics=["g_eval"]), versions=versions)
        with pytest.raises(ek.EvalkitError, match="no context mapping"):
            ws.suites.run(build_single_task_criteria(metrics=["faithfulness"]), versions=versions)
        monkeypatch.delenv("OPENAI_API_KEY")
        monkeypatch.delenv("OPENAI_BASE_URL")
        with pytest.raises(ek.EvalkitError, match="OPENAI_API_KEY"):
            ws.suites.run(build_single_task_criteria(metrics=["g_eval"]), versions=versions)
        assert server.requests == [] and models.chats == [] and ws.runs.is_empty()


def test_recover_with_retry_errors_repeats_only_failed_calls(ws, numbers):
    numbers(4)
    failing_inputs, called_inputs = {"some": {1}, "all": {0, 1, 2, 3}}, []

    def build_app(name):
        return lambda x: called_inputs.append(x) or (1 / 0 if x in failing_inputs[name] else 2 * x)

    def fail_on_two(input):
        return input != 2 or 1 / 0

    suite = ws.suites.run(
        build_single_task_criteria(metrics=[fail_on_two]), versions={name: build_app(name) for name in failing_inputs}
    )
    rows = [("partial", "scored", 2 / 3, 1), ("error", "error", None, 0)]
    assert suite.tree.select("fetching", "state", "mean", "leftOut").rows() == rows
    assert suite.status == "partial" and "(1 error left out)" in repr(suite) and "0.667*" in repr(suite)
    failing_inputs, called_inputs = {"some": (), "all": ()}, []
    with pytest.raises(ek.EvalkitError, match='no version "smoe"'):
        ws.suites.recover(suite, versions={"smoe": str})
    with pytest.raises(ek.EvalkitError, match='no metric "token_f1"'):
        ws.suites.recover(suite, scorers=["token_f1"])
    ws.suites.recover(suite, retry_errors=True, allow_changed_app=True)
    assert sorted(called_inputs) == [0, 1, 1, 2, 3] and set(suite.tree["fetching"]) == {"fetched"}


def test_cancel_from_another_workspace_stops_running_suite(ws, numbers):
    numbers(1)
    observed_rows = []

    def cancel_suite(x):
        other_suites = ek.Workspace(ws.path).suites
        observed_rows.extend(other_suites.get(1).tree.select("status", "fetching", "state").rows())
        other_suites.cancel(1)

    suite = ws.suites.run(build_single_task_criteria(), versions={"a": cancel_suite, "b": observed_rows.append})
    assert observed_rows == [("running", "fetching", "waiting"), ("running", "waiting", "waiting")]
    assert suite.status == "cancelled" and "waiting (cancelled)" in repr(suite)
    with pytest.raises(ek.EvalkitError, match="final"):
        ws.suites.recover(suite)


def test_list_shows_renamed_suite_and_deleted_runs(ws, numbers):
    numbers(1)
    ws.apps.add("negate", "operator:neg", version="one")
    for _ in range(2):
        ws.suites.run(build_single_task_criteria(), versions="negate@one")
    assert ws.suites.rename("Run#1", "release").label == "release (#1)"
    with pytest.raises(ek.EvalkitError, match="can't be empty"):
        ws.suites.rename(2, "  ")
    ws.delete(ws.suites.get("release").runs[0])
    assert ws.suites.list().select("name", "status").rows() == [("Run#2", "completed"), ("release", "failed")]
    assert "deleted" in repr(ws.suites.get(1))


def test_run_resolves_module_version_from_registered_app(ws, numbers):
    numbers(2)
    ws.apps.add("router", "operator:neg", version="r1")
    definition = build_single_task_criteria() | {"name": "routing", "modules": [{"name": "router"}]}
    definition["groups"][0]["subgroups"][0]["tasks"][0]["module"] = "router"
    ws.criteria.add(definition)
    assert ws.suites.run("routing", modules={"router": "r1"}).run("sum", "r1").results["output"].to_list() == [
        "0",
        "-1",
    ]
    with pytest.raises(ek.NotFoundError, match="no default Criteria"):
        ws.suites.run()
    with pytest.raises(ek.EvalkitError, match='In the task "sum".*Did you mean "exact_match"'):
        ws.criteria.add(build_single_task_criteria(metrics=["exact_mach"]))
    assert ws.criteria.list().select("name", "tasks", "modules").rows() == [("routing", 1, 1)]


def test_score_and_recover_change_no_run_when_later_run_is_rejected(ws, numbers):
    numbers(3)
    suite = ws.suites.run(
        build_single_task_criteria(), versions={"a": lambda x: 1 / x, "b": lambda x: 2 / x}, outputs_only=True
    )
    original_rows = ws.runs.rows()
    with pytest.raises(ek.EvalkitError, match="has changed"):
        ws.suites.recover(suite, versions={"b": abs}, retry_errors=True)
    with suite.runs[1].stored.acquire_lock(), pytest.raises(ek.EvalkitError, match="live worker"):
        ws.suites.score(suite)
    for method, argument in [
        (ws.suites.score, suite),
        (ws.suites.run, build_single_task_criteria() | {"versions": {"a": abs}}),
    ]:
        with pytest.raises(ek.EvalkitError, match="`executor` must be"):
            method(argument, executor=4)
    assert ws.runs.rows() == original_rows
    assert suite.tree.select("status", "state").rows() == [("partial", "not started")] * 2
    assert "Nothing is scored yet" in repr(suite.results())
    assert ws.suites.score(suite).tree["state"].to_list() == ["scored"] * 2


def test_plan_accepts_integer_version_name_and_rejects_float(ws, numbers):
    numbers(1)
    plan = ws.suites.plan(build_single_task_criteria() | {"versions": {1: abs, 2: abs}}, versions=[2])
    assert plan.table["version"].to_list() == ["2"]
    with pytest.raises(ek.EvalkitError, match=r"parsed as 1\.1, not as a string\. Put it in quotes"):
        ws.suites.plan(build_single_task_criteria() | {"versions": {1.10: abs}})


def compute_task_rollup(ws, numbers, metric, **versions):
    task = ek.Task(name="sum", dataset_id=numbers().name, metrics=[metric])
    criteria = ek.Criteria(groups=[ek.TaskGroup(name="All", subgroups=[ek.Subgroup(name="Some", tasks=[task])])])
    rollup = ws.suites.run(criteria, versions=versions).results().rollup
    return rollup.filter(level="task").select("score", "complete").rows()


def test_rollup_gives_failing_version_worst_score_on_each_key(ws, numbers):
    def score_two_keys(output):
        return {"a": True, "b": False}

    assert compute_task_rollup(ws, numbers, score_two_keys, old=lambda x: x, dead=lambda x: 1 / 0) == [
        (0.5, True),
        (0, True),
    ]


def test_rollup_is_incomplete_when_only_candidate_skips_cases(ws, numbers):
    def skip_falsy_output(output):
        return output or None

    assert compute_task_rollup(ws, numbers, skip_falsy_output, old=lambda x: True, new=lambda x: x < 3) == [
        (1, True),
        (1, False),
    ]


def test_criteria_command_prints_task_tree(criteria, cli):
    text = cli("criteria", "get").stdout
    assert "└─ Parts" in text and "route, module router: right" in text


def test_run_validates_each_run_once_and_generates_steps_once(ws, numbers, models, monkeypatch):
    numbers(1)
    validated_apps = []
    monkeypatch.setattr(FunctionApp, "validate_inputs", lambda app, *_: validated_apps.append(app.spec.name))
    criteria = build_single_task_criteria(metrics=[{"type": "g_eval", "model": "openai/judge"}])
    suite = ws.suites.run(criteria, versions={"a": abs, "b": repr})
    assert (suite.status, validated_apps) == ("completed", ["abs", "repr"])
    assert sum("Write three" in request.text for request in models.chats) == 1

import dataclasses
import inspect
import itertools
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from support.server import Reply, serve_http

import evalkit as ek
from evalkit.cli.suites import SuiteOptions
from evalkit.definitions.requests import RunOptions


def get_limits(run):
    plan = run.stored.stored_record.plan
    return plan.timeout, plan.rate_limit


@pytest.mark.parametrize(
    ("method_name", "parent_field"),
    [("run", {}), ("arun", {}), ("rerun", {"parent_run_id": 1}), ("rescore", {"source_run_id": 1})],
)
def test_method_keywords_match_the_request_model(method_name, parent_field):
    def is_accepted(option):
        try:
            ek.RunRequest(**parent_field, **{option: 2} | ({"sample": 2} if option == "seed" else {}))
        except ek.EvalkitError:
            return False
        return True

    method = getattr(ek.Workspace, method_name)
    parameter_names = inspect.signature(method).parameters.keys() - {"self"}
    assert parameter_names & RunOptions.model_fields.keys() == set(filter(is_accepted, RunOptions.model_fields))
    assert [name for name in parameter_names if f" {name}: " not in method.__doc__] == []


def test_cli_has_a_flag_for_each_run_option():
    assert {field.name for field in dataclasses.fields(SuiteOptions)} >= RunOptions.model_fields.keys()


def test_rerun_inherits_replaces_or_removes_limits(ws, numbers):
    parent = ws.run(str, numbers(1), timeout=5, rate_limit=100)
    assert get_limits(ws.rerun(parent)) == (5, 100)
    assert get_limits(ws.rerun(parent, timeout=7)) == (7, 100)
    assert get_limits(ws.rerun(parent, timeout=None)) == (None, 100)
    assert get_limits(ws.start({"parentRunId": parent.id, "rateLimit": None})) == (5, None)


def test_detached_cli_rerun_removes_timeout(ws, numbers, cli):
    ws.run(str, numbers(1), timeout=5, rate_limit=100)
    cli("rerun", 1, "--no-timeout", "--no-wait")
    assert get_limits(ws.wait(2)) == (None, 100)


def test_rerun_applies_the_limits_of_a_new_http_app(ws, numbers):
    with serve_http(lambda _: Reply("ok")) as server:
        parent = ws.run(ek.HttpApp(server.url), numbers(1), timeout=5, rate_limit=100)
        assert get_limits(ws.rerun(parent, app=ek.HttpApp(server.url))) == (5, 100)
        assert get_limits(ws.rerun(parent, app=ek.HttpApp(server.url, timeout=60, rate_limit=3))) == (60, 3)
        assert get_limits(ws.rerun(parent, app=ek.HttpApp(server.url, timeout=9), timeout=2)) == (2, 100)
        ws.apps.add("limited", ek.HttpApp(server.url, rate_limit=4))
        assert get_limits(ws.rerun(parent, app="limited")) == (5, 4)


def test_rerun_inherits_unimportable_retry_type(ws, numbers):
    class TransientError(Exception):
        pass

    call_counter = itertools.count()

    def app(number):
        if next(call_counter) % 2 == 0:
            raise TransientError
        return number

    rerun = ws.rerun(ws.run(app, numbers(1), retry_on=TransientError), app=app)
    assert rerun.status == "completed"
    assert ws.rerun(rerun, app=app).status == "completed"
    assert ws.rerun(rerun, app=app, retry_on=None).status == "failed"


def test_request_key_serialization_omits_inherited_options(ws, numbers):
    parent = ws.run(str, numbers(1))
    request = ws.rerun(parent, request_key="key").stored.stored_record.plan.request
    assert request == {"parentRunId": parent.id, "requestKey": "key"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ws: ws.rescore(1, seed=3), "does not accept `seed`"),
        (lambda ws: ws.rerun(1, cases=pl.col("id") == 1), "does not accept `cases`"),
        (lambda ws: ws.rerun(1, timeuot=3), 'Did you mean "timeout"'),
        (lambda ws: ws.start({"sourceRunId": 1, "seed": 3}), "seed=3 has no effect"),
        (lambda ws: ws.run(str, "numbers", seed=3), "seed=3 has no effect"),
        (lambda ws: ws.start({"parentRunId": 1}, wait=False, executor=ThreadPoolExecutor()), "`executor`"),
        (lambda ws: ws.start({"parentRunId": 1}, wait=False, progress=True), "`progress=True`"),
        (lambda ws: ws.plan(str, "numbers", repeats=10**10), "repeats.*20000000"),
        (lambda ws: ws.rerun(1, repeats=10**7), "30,000,000 calls.*limit.*20,000,000"),
    ],
)
def test_inapplicable_option_is_rejected(ws, numbers, call, message):
    ws.run(str, numbers(3))
    with pytest.raises(ek.EvalkitError, match=message):
        call(ws)
    assert ws.runs.height == 1


def test_plan_accepts_the_largest_run_and_any_sample_size(ws, numbers):
    assert ws.plan(str, numbers(2), repeats=10**7, sample=10**30).outputs == 20_000_000

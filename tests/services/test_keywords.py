"""The explicit keywords of `Workspace` and its services."""

import asyncio
import inspect

import polars as pl
import pytest

import evalkit as ek
from evalkit.definitions.gates import GateConditions
from evalkit.formats.readers.options import ReadOptions
from evalkit.optimizer.definitions import SearchSettings
from evalkit.pytest_plugin import assert_gate
from evalkit.services.argument_types import CompareKeywords
from evalkit.services.datasets import Datasets


def get_keyword_defaults(function, excluded_names=()):
    return {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and name not in excluded_names
    }


def get_field_defaults(model):
    return {name: field.default for name, field in model.model_fields.items()}


@pytest.mark.parametrize(
    ("call", "suggestion"),
    [
        (lambda ws: ws.run(str, "numbers", repeat=2), "repeats"),
        (lambda ws: asyncio.run(ws.arun(str, "numbers", repeat=2)), "repeats"),
        (lambda ws: ws.gate(1, min_scor=1), "min_score"),
        (lambda ws: ws.optimize("prompt", "evaluation", max_cots=1), "max_cost"),
        (lambda ws: ws.import_run("a.csv", ouput="answer"), "output"),
        (lambda ws: ws.datasets.add("a", "a.csv", seperator=";"), "separator"),
        (lambda ws: ws.apps.add("a", str, verison="1"), "version"),
        (lambda ws: ws.scorers.add("a", "exact_match", active=True), "activate"),
        (lambda ws: ws.prompts.add("a", "text", modle="small"), "model"),
        (lambda ws: assert_gate(None, min_scor=1), "min_score"),
    ],
)
def test_unknown_keyword_raises_with_suggestion(ws, call, suggestion):
    with pytest.raises(ek.InvalidArgumentError, match=f'does not accept .* Did you mean "{suggestion}"'):
        call(ws)
    assert not ws.path.exists()


def test_keyword_validation_keeps_arun_a_coroutine_function():
    assert inspect.iscoroutinefunction(ek.Workspace.arun)


def test_repeated_signatures_have_the_same_keywords_and_defaults():
    workspace = ek.Workspace
    assert get_keyword_defaults(workspace.arun) == get_keyword_defaults(workspace.run)
    assert get_keyword_defaults(workspace.plan) == get_keyword_defaults(workspace.run, ["progress"])
    assert get_keyword_defaults(workspace.import_runs) == get_keyword_defaults(workspace.import_run)
    table_keywords = get_keyword_defaults(workspace.import_run, ["name"])
    assert get_keyword_defaults(workspace.compare) == get_keyword_defaults(workspace.rank) | table_keywords
    assert get_keyword_defaults(workspace.compare).keys() == CompareKeywords.__annotations__.keys()
    assert get_keyword_defaults(assert_gate) == get_keyword_defaults(workspace.gate)
    assert get_keyword_defaults(Datasets.add_cases) == get_keyword_defaults(Datasets.add)


def test_signatures_match_the_models_that_validate_them():
    workspace = ek.Workspace
    assert get_keyword_defaults(workspace.optimize, ["progress"]) == get_field_defaults(SearchSettings)
    gate_keywords = get_keyword_defaults(workspace.gate, ["baseline", "scorers", "columns"])
    assert gate_keywords.keys() == GateConditions.model_fields.keys()
    for method in (workspace.import_run, workspace.label):
        assert get_keyword_defaults(method).items() >= get_field_defaults(ReadOptions).items()


@pytest.mark.parametrize("keywords", [{"id": "key"}, {"header": 1}])
def test_compare_rejects_table_keyword_without_a_file(ws, numbers, keywords):
    run = ws.run(str, numbers(1), scorers="exact_match")
    with pytest.raises(ek.InvalidArgumentError, match=f"`{next(iter(keywords))}` applies only to files"):
        ws.compare(run, run, **keywords)


def test_plan_rejects_request_combined_with_other_arguments(ws):
    with pytest.raises(ek.InvalidArgumentError, match="Move cases, repeats into the request"):
        ws.plan({"appId": "builtins:str", "datasetId": "numbers"}, cases=pl.col("id") == 1, repeats=2)

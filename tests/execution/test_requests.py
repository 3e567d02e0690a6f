"""Request keys and input overrides."""

from typing import TypedDict

import pydantic
import pytest

import evalkit as ek


@pytest.fixture
def questions(ws):
    settings = {"model": "small", "top": 3}
    return ws.datasets.add("questions", [{"id": i, "input": {"n": i, "settings": settings}} for i in range(3)])


def echo(input):
    return input


def test_request_key_returns_original_run_or_raises_conflict(ws, questions):
    calls = []

    def start_run(**changes):
        request = {"request_key": "nightly", "input_overrides": {"settings": {"top": 1}}} | changes
        return ws.run(calls.append, "questions", **request)

    original_run = start_run()
    ws.datasets.delete_cases("questions", [0])
    assert start_run() == original_run and len(calls) == 3
    for changes, difference in [
        ({"input_overrides": {"settings": {"top": True}}}, "inputOverrides.settings.top was 1 and is now true"),
        ({"repeats": 2}, "repeats was 1 and is now 2"),
        ({"scorers": [ek.scorers.contains("a")]}, "evaluatorIds was not given"),
    ]:
        with pytest.raises(ek.ConflictError, match=difference):
            start_run(**changes)
    assert (len(calls), ws.runs.height) == (3, 1)


def test_rejected_request_does_not_consume_its_key(ws, questions):
    with pytest.raises(ek.EvalkitError):
        ws.run(echo, questions, request_key="k", cases=["nope"])
    assert ws.run(echo, questions, request_key="k").status == "completed"


def test_input_overrides_merge_shallowly_without_changing_dataset(ws, questions):
    overrides = {"settings": {"top": 1}, "extra": None}
    baseline = ws.run(echo, questions, scorers=[ek.scorers.contains("small")])
    run = ws.run(echo, questions, scorers=[ek.scorers.contains("small")], input_overrides=overrides)
    assert run.case(1)["input"] == run.case(1)["output"] == {"n": 1, "settings": {"top": 1}, "extra": None}
    assert run.metadata["inputOverrides"] == overrides
    assert ws.sql("select input ->> 'settings' from results where runId = ?", [run.id])[0, 0] == '{"top":1}'
    assert "small" in ws.datasets.get("questions").cases["input"][0]
    assert ws.compare(baseline, run).summary["regressed"].item() == 3
    rerun = ws.rerun(run, app=echo, input_overrides={"n": 0})
    assert rerun.case(1)["output"] == {"n": 0, "settings": {"top": 1}, "extra": None}


def test_input_overrides_reject_non_object_inputs(ws):
    mixed = ws.datasets.add("mixed", [{"id": "a", "input": {"n": 1}}, {"id": "b", "input": '{"n": 1}'}])
    with pytest.raises(ek.EvalkitError, match="are not: b"):
        ws.run(echo, mixed, input_overrides={"n": 2})


class Question(pydantic.BaseModel):
    n: int = pydantic.Field(lt=2)


def read_model_field(question: Question):
    return question.n


def echo_annotated(question: dict[str, int]):
    return question


def test_run_rejects_inputs_that_violate_schema_before_first_call(ws, questions):
    ws.apps.add("strict", "builtins:repr", input_schema={"properties": {"n": {"maximum": 0}}})
    for app, options, message in [
        (read_model_field, {}, r"1 case is invalid for read_model_field:\n  2: input.n: Input should be less than 2"),
        (echo_annotated, {"input_overrides": {"settings": "3"}}, "3 cases is invalid for echo_annotated"),
        ("strict", {}, r"1: input.n: 1 is greater than the maximum of 0\n  2: "),
    ]:
        with pytest.raises(ek.EvalkitError, match=message):
            ws.run(app, questions, **options)
    assert ws.runs.is_empty()
    assert ws.run(read_model_field, questions, input_overrides={"n": 1}).results["output"].to_list() == ["1"] * 3


def test_input_overrides_are_validated_against_typed_dict(ws, questions):
    class TypedQuestion(TypedDict):
        n: int

    def app(question: TypedQuestion):
        return question

    with pytest.raises(ek.EvalkitError, match="Expected `int`, got `str` - at `input.n`"):
        ws.run(app, questions, input_overrides={"n": "many"})

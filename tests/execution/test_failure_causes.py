import pytest

import evalkit as ek
from evalkit.evaluations.failures import group_failures_by_cause

SETTINGS = {}


def read_missing_input_key(ticket):
    return ticket["subject"]


def read_missing_setting(ticket):
    return SETTINGS[ticket["text"]]


def raise_value_error(ticket):
    raise ValueError("no timeout field")


def read_missing_metadata(output, metadata):
    return output == metadata["gold"]


def read_missing_output_key(output):
    return output["answer"]


def mention_timeout(output):
    raise ValueError("no timeout field, HTTP 500")


def return_timeout_text(output):
    return "timeout"


def raise_timeout(output):
    raise TimeoutError


@pytest.fixture
def tickets(ws):
    return ws.datasets.add("tickets", [{"input": {"text": "Hi"}, "expected": "Hi"}])


@pytest.mark.parametrize(
    ("app", "expected_cause"),
    [(read_missing_input_key, "missing dataset field"), (read_missing_setting, "app"), (raise_value_error, "app")],
)
def test_group_failures_classifies_app_errors(ws, tickets, app, expected_cause):
    assert group_failures_by_cause(ws.run(app, tickets).stored)["cause"].to_list() == [expected_cause]


def test_group_failures_classifies_scorer_errors(ws, tickets):
    expected_causes = {
        read_missing_metadata: "missing dataset field",
        read_missing_output_key: "scorer",
        mention_timeout: "scorer",
        return_timeout_text: "scorer",
        raise_timeout: "timeout",
    }
    run = ws.run(lambda ticket: ticket, tickets, scorers=list(map(ek.scorer, expected_causes)))
    causes = dict(group_failures_by_cause(run.stored).select("metric", "cause").iter_rows())
    assert causes == {scorer.__name__: cause for scorer, cause in expected_causes.items()}
    assert run.scores.filter(scorer="mention_timeout")["details"].item() == '{"errorKind":"ValueError"}'

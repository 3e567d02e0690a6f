import pytest
from evalkit_sample import TICKETS, triage
from support.browser import browser, visit  # noqa: F401

import evalkit as ek


@pytest.fixture(scope="session")
def sample_comparison(tmp_path_factory):
    """The comparison of the two sample apps."""
    ws = ek.Workspace(tmp_path_factory.mktemp("sample"))
    tickets = ws.datasets.add("tickets", TICKETS, id="id", input="text", expected="team")
    scorers = [ek.scorers.exact_match()]
    return ws.compare(*(ws.run(app, tickets, scorers=scorers, name=app.__name__) for app in (triage.v1, triage.v2)))

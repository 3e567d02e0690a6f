import itertools
import random

import pytest

from evalkit.http import backoff


@pytest.fixture(autouse=True)
def _shorten_throttled_backoff(monkeypatch):
    """Overrides the shared fixture: these tests check the default delays, without sleeping."""
    monkeypatch.setattr(backoff, "_jitter", random.Random(0))


def list_delays(cooldown=None, **options):
    delays = (backoff.compute_retry_delay(retries, cooldown, **options) for retries in itertools.count())
    return list(itertools.takewhile(lambda delay: delay is not None, delays))


@pytest.mark.parametrize("cooldown", [None, 0.5, 1])
def test_throttled_retries_outlast_per_minute_limit(cooldown):
    assert all(70 < sum(list_delays(cooldown, is_throttled=True)) < 105 for _ in range(200))


def test_other_retries_end_within_eight_seconds():
    assert all(5 < sum(list_delays()) < 8 for _ in range(200))


@pytest.mark.parametrize("is_throttled", [False, True])
def test_delay_is_at_least_the_cooldown(is_throttled):
    assert min(list_delays(30, is_throttled=is_throttled)) >= 30
    assert list_delays(3600, is_throttled=is_throttled) == []

"""Request timing: rate limits, server-requested cooldowns and exponential backoff with jitter."""

import random
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

MAX_RETRIES = 5
MAX_THROTTLED_RETRIES = 11
FIRST_DELAY = 0.25
MAX_THROTTLED_DELAY = 16.0
MAX_COOLDOWN = 120.0
"""A request is not retried if the server requests a longer delay than this, in seconds."""

_jitter = random.Random()


def compute_retry_delay(retries: int, cooldown: float | None = None, *, is_throttled: bool = False) -> float | None:
    """Compute the delay before the next attempt of a failed request.

    Args:
        retries: The number of retries made so far.
        cooldown: The delay in seconds that the server requested, if any.
        is_throttled: Whether the server is rate-limited or overloaded. Without a `cooldown`, the delays then total
            71 to 96 seconds, which outlasts a per-minute limit. For other failures they total under 8 seconds.

    Returns:
        The delay in seconds, or `None` if the request must not be retried.
    """
    if retries >= (MAX_THROTTLED_RETRIES if is_throttled else MAX_RETRIES) or (cooldown or 0) > MAX_COOLDOWN:
        return None
    max_delay = FIRST_DELAY * 2.0**retries
    if is_throttled:
        max_delay = min(max_delay, MAX_THROTTLED_DELAY)
    if cooldown is None:
        return max_delay * _jitter.uniform(0.75, 1)
    # A cooldown ignores competing requests, so it is doubled for each retry that it has already failed to cover.
    return max(cooldown, min(cooldown * 2.0**retries, max_delay)) + min(FIRST_DELAY, max_delay) * _jitter.random()


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the cooldown that a response requests, in seconds. `Retry-After` may be a number or a date."""
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * seconds_per_unit)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


class RateLimiter:
    """A rate limit shared by all workers, which also delays all of them during a cooldown."""

    def __init__(self, per_second: float | None = None) -> None:
        self._interval = 1 / per_second if per_second else 0.0
        self._next_request_time = 0.0
        self._lock = threading.Lock()

    @property
    def is_limited(self) -> bool:
        return bool(self._interval)

    def try_acquire(self) -> float:
        """Take a permit and return 0, or return the number of seconds to wait before trying again."""
        if not self._interval and not self._next_request_time:
            return 0.0
        with self._lock:
            now = time.monotonic()
            if now < self._next_request_time:
                return self._next_request_time - now
            # Counting from the scheduled time keeps the rate exact, although every sleep ends slightly late.
            self._next_request_time = (
                max(self._next_request_time, now - self._interval / 2) + self._interval if self._interval else 0.0
            )
            return 0.0

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._next_request_time = max(self._next_request_time, time.monotonic() + seconds)

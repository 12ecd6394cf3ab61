"""Decides when an interrupted request is repeated, and when to give up."""

from __future__ import annotations

import random
import time
from typing import TYPE_CHECKING

import httpx

from ._errors import SluiceError
from ._refusal import Interruption, RateLimited

if TYPE_CHECKING:
    from ._hub import Hub

# How many seconds the hub may hold a poll whose answer is needed soon.
SHORT_POLL = 0.25


class Retry:
    """Spaces out the attempts of one call, and gives up when the hub has been away for too long."""

    _FIRST_DELAY = 0.02
    _LONGEST_DELAY = 1.0
    _LONGEST_RETRY_AFTER = 15
    _STEADY_CONNECTION = 1.0

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._failing_since: float | None = None
        self._answered_at: float | None = None
        self._delay = self._FIRST_DELAY
        self.connected = False
        """Whether any attempt may have reached the hub."""
        self.timeout = hub.timeout

    def note_progress(self) -> None:
        self._failing_since = None
        self._delay = self._FIRST_DELAY

    def note_answer(self) -> None:
        """Note that a stream has opened. If it stays open for a while, that counts as progress even without bytes."""
        self._answered_at = time.monotonic()

    def poll_wait(self, longest: float) -> str:
        """Return how long the hub may hold a poll. That is short after a failure, as only an answer ends an outage."""
        wait = longest if self._failing_since is None else min(longest, SHORT_POLL)
        return f"{wait:.3f}s"

    async def pause(self, failure: SluiceError) -> None:
        """Wait before the next attempt, or raise the failure."""
        if isinstance(failure, RateLimited):  # The request has already waited for as long as it may.
            raise failure
        self.connected |= not isinstance(failure, Interruption) or failure.connected
        if isinstance(failure.__cause__, httpx.ReadTimeout) and await self._hub.is_healthy():
            # The call may be waiting for earlier work, for the hash of a large file, or for a command to read.
            self.timeout *= 2
            return
        now = time.monotonic()
        if self._answered_at is not None and now - self._answered_at >= self._STEADY_CONNECTION:
            self.note_progress()
        self._answered_at = None
        if self._failing_since is None:
            self._failing_since = now
        # If the hub has never been reached, the URL is probably wrong, and a person may be waiting.
        longest_outage = self._hub.longest_outage if self.connected or self._hub.has_answered else 0.5
        if now - self._failing_since > longest_outage:
            raise failure
        asked = failure.retry_after if isinstance(failure, Interruption) else 0
        await self._hub.runtime.sleep(min(asked, self._LONGEST_RETRY_AFTER) + self._delay * random.uniform(0.3, 1))
        self._delay = min(2 * self._delay, self._LONGEST_DELAY)

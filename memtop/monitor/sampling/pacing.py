"""Spaces out a recurring job so that it uses a given share of one core."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_RUNS_COMPARED = 3


class Pacer:
    """A job's cost is the least of its last few runs.

    One run may also pay for an import, a cold cache or a collection of memtop's own garbage.
    Divided by a small share, that would put the next run off for minutes.
    """

    def __init__(self, share_of_core: float, shortest_s: float = 0.0) -> None:
        self._share = share_of_core
        self._shortest_s = shortest_s
        self._costs_s = deque([0.0], maxlen=_RUNS_COMPARED)
        self._began = self._wait_s = 0.0

    @property
    def due(self) -> bool:
        return self.is_overdue(1)

    def is_overdue(self, waits: float) -> bool:
        """Whether the job has waited that many times as long as it must."""
        return time.monotonic() >= self._began + waits * self._wait_s

    @contextmanager
    def running(self) -> Iterator[None]:
        began, cpu_before = time.monotonic(), time.thread_time()
        try:
            yield
        finally:
            self._costs_s.append(time.thread_time() - cpu_before)
            self._began = began
            self._wait_s = max(self._shortest_s, min(self._costs_s) / self._share)

    def hurry(self) -> None:
        self._wait_s = 0.0

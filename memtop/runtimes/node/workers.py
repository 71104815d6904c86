"""The counters of a Node's workers, asked for sparingly.

Node can abort or deadlock when an inspector message reaches a worker in the microseconds in which
that worker is torn down. Nothing announces that moment, so memtop bounds how often it can meet it.
"""

import math
import time

from memtop.model import clock, tables
from memtop.model.errors import TargetError
from memtop.model.records import Json
from memtop.runtimes.node import readings
from memtop.runtimes.node.channel import Channel
from memtop.runtimes.node.polling import ReaderPoller

# Just under the default interval, so that jitter skips none of its ticks.
_LEAST_GAP_S = 0.9
# Attaching to a new worker is a message too, so after this many ends new ones are left alone.
MOST_ENDS = 10
# A worker inside a long native call keeps its last figures for this long.
_GRACE_S = 5.0


class Workers:
    def __init__(self, channel: Channel) -> None:
        self.leaves_new_ones_alone = False
        self._channel = channel
        self._pollers: dict[str, ReaderPoller] = {}
        self._asked_at: dict[str, float] = {}
        self._ended_before = channel.workers_ended
        self._listing = channel.post("NodeWorker.enable", waitForDebuggerOnStart=False)

    @property
    def sees_all(self) -> bool:
        try:
            self._listing.result(0)
        except TargetError:
            return False
        return not self.leaves_new_ones_alone

    def read(self, deadline: float, *, fresh: bool) -> dict[str, Json | None]:
        """Each worker's report, or None for a silent one. `fresh` asks even those just asked."""
        self._stop_listing_if_many_end()
        self._pollers = {
            worker: self._pollers.get(worker) or ReaderPoller(self._channel, worker)
            for worker in self._channel.workers()
        }
        self._asked_at = {worker: self._asked_at.get(worker, -math.inf) for worker in self._pollers}
        now = time.monotonic()
        for worker, poller in self._pollers.items():
            if fresh or now - self._asked_at[worker] >= _LEAST_GAP_S:
                self._asked_at[worker] = now
                poller.ask()
        for poller in self._pollers.values():
            poller.answers(deadline)
        alive, oldest = self._channel.workers(), clock.now() - _GRACE_S
        return {
            worker: poller.latest if poller.latest_t > oldest else None
            for worker, poller in self._pollers.items()
            if worker in alive
        }

    def latest_reports(self) -> dict[str, Json]:
        return {worker: each.latest for worker, each in self._pollers.items() if each.latest}

    def rows(self, reports: dict[str, Json | None]) -> list[tables.WorkerRow]:
        infos = self._channel.workers()
        return [readings.worker_row(infos[key], reports[key]) for key in reports if key in infos]

    def _stop_listing_if_many_end(self) -> None:
        if self.sees_all and self._channel.workers_ended - self._ended_before >= MOST_ENDS:
            self.leaves_new_ones_alone = True
            self._channel.post("NodeWorker.disable")  # The sessions that exist stay.

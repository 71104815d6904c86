"""The counters of a Node's workers.

Node can abort or deadlock when an inspector message reaches a worker in the microseconds in which
that worker is torn down, and nothing announces that moment. So watching sends none: the figures
come with the main thread's report. Only `enter` sends any, once the user has accepted the risk.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from memtop.model import clock, tables
from memtop.model.errors import TargetError
from memtop.model.records import Json
from memtop.model.units import MIB
from memtop.probes.replies import invalid_reply_as_error
from memtop.runtimes.node import readings, scripts
from memtop.runtimes.node.channel import Channel
from memtop.runtimes.node.polling import ReaderPoller

# Finding the workers that started before memtop came takes a full collection.
LARGEST_HEAP_SEARCHED = 64 * MIB
_ANSWER_S = 10.0
_WORKER_ANSWER_S = 1.0
# Figures read through the inspector replace missing ones for this long.
_GRACE_S = 5.0
# The workers' figures in a report were requested during the previous poll.
_REPORTS_BEHIND = 2
_GROUP = "memtop-workers"
# The least that Node has resident besides its heaps and buffers.
_BASE_BYTES = 32 * MIB

# Given how many workers are known, how many may be running.
WorkerCount = Callable[[int], int]


@dataclass(frozen=True, slots=True)
class Worker:
    name: str
    figures: Json | None


class Workers:
    """`running` has the known workers, by thread id. With `sees_all`, there are no others."""

    def __init__(self, channel: Channel, count: WorkerCount | None, *, has_agent: bool) -> None:
        self.running: dict[str, Worker] = {}
        self.sees_all = False
        self._channel, self._count, self._has_agent = channel, count, has_agent
        self._pollers: dict[str, ReaderPoller] = {}
        self._search: threading.Thread | None = None
        self._starting = threading.Lock()
        self._main: Json = {}
        self._reports_since_entering = 0

    def update(self, main: Json) -> None:
        self._main = main
        self._reports_since_entering += 1
        running = {
            str(each["id"]): Worker(each.get("name", ""), each.get("figures"))
            for each in main.get("workers", ())
        }
        for session, info in self._channel.workers().items():
            known = running.get(info["workerId"], Worker("", None))
            figures, poller = known.figures, self._pollers.get(session)
            is_newer = figures is None or self._reports_since_entering <= _REPORTS_BEHIND
            if poller and is_newer and poller.latest_t > clock.now() - _GRACE_S:
                figures = poller.latest
            running[info["workerId"]] = Worker(readings.worker_name(info), figures)
        self.running = dict(sorted(running.items(), key=lambda item: item[0].zfill(20)))
        if self._count and main.get("has_had_workers"):
            self.sees_all = self._count(len(running)) <= len(running)
        else:
            self.sees_all = main.get("may_miss_workers") is False
        if main.get("heap_used", 0) < LARGEST_HEAP_SEARCHED:
            self._begin_search()

    def enter(self) -> None:
        """Give each worker an inspector session, which stays, and read its counters afresh."""
        if self.sees_all and not self.running:
            return
        self._begin_search()
        if self._search:
            self._search.join(_ANSWER_S)
        entered = {info["workerId"] for info in self._channel.workers().values()}
        if not self.sees_all or self.running.keys() - entered:
            self._channel.post("NodeWorker.enable", waitForDebuggerOnStart=False)
            with contextlib.suppress(TargetError):
                self._channel.post("NodeWorker.disable").result(_ANSWER_S)
        pollers = self._pollers = {
            session: self._pollers.get(session)
            or ReaderPoller(self._channel, session, has_agent=self._has_agent)
            for session in self._channel.workers()
        }
        deadline = time.monotonic() + _WORKER_ANSWER_S
        for poller in pollers.values():
            poller.ask()
        for poller in pollers.values():
            poller.answers(deadline)
        self._reports_since_entering = 0

    def reports(self) -> dict[str, Json | None]:
        return {number: worker.figures for number, worker in self.running.items()}

    def reports_for_plans(self) -> dict[str, Json]:
        """Workers without figures are taken to have all the memory that nothing else explains."""
        known = {number: each for number, each in self.reports().items() if each}
        if self.sees_all and len(known) == len(self.running):
            return known
        threads = (self._main, *known.values())
        explained = sum(each.get(key, 0) for each in threads for key in ("heap_total", "external"))
        rest = max(self._main.get("rss", 0) - explained - _BASE_BYTES, 0)
        unknown = [number for number in self.running if number not in known] or ["unseen"]
        return known | {number: {"heap_used": rest / len(unknown)} for number in unknown}

    def rows(self) -> list[tables.WorkerRow]:
        return [
            readings.worker_row(number, worker.name, worker.figures)
            for number, worker in self.running.items()
        ]

    def _begin_search(self) -> None:
        # Sampling and an action may both come here, and only a started thread can be joined.
        with self._starting:
            if self._search is None and not self.sees_all and self._main.get("may_miss_workers"):
                self._search = threading.Thread(target=self._find, name="node-workers", daemon=True)
                self._search.start()

    def _find(self) -> None:
        """Look for Worker objects in the main thread's heap, and announce them to the agent."""

        def call(method: str, **params: object) -> Json:
            return self._channel.post(method, None, objectGroup=_GROUP, **params).result()

        def evaluate(expression: str) -> str:
            reply = call(
                "Runtime.evaluate", expression=expression, includeCommandLineAPI=True, silent=True
            )
            return str(reply["result"]["objectId"])

        with contextlib.suppress(TargetError), invalid_reply_as_error():
            found = call(
                "Runtime.queryObjects", prototypeObjectId=evaluate(scripts.WORKER_PROTOTYPE)
            )
            call(
                "Runtime.callFunctionOn",
                objectId=evaluate(scripts.FOUND_WORKERS_CHANNEL),
                functionDeclaration="function (found) { this.publish({ found }); }",
                arguments=[{"objectId": found["objects"]["objectId"]}],
                silent=True,
            )
        self._channel.post("Runtime.releaseObjectGroup", objectGroup=_GROUP)

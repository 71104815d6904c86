"""A Node's counters, read from its memory. The process runs no code for them."""

import contextlib
import itertools
import math
import time
from dataclasses import dataclass

from memtop.model import tables
from memtop.model.errors import AccessDenied, TargetError, Unsupported
from memtop.model.records import Event, Gap, Json, Table
from memtop.probes.probe import Reading
from memtop.process.linux.process import Process
from memtop.runtimes.node import readings
from memtop.runtimes.v8.outside.isolates import HeapNotFound, Isolate, V8Process
from memtop.runtimes.v8.outside.statistics import Collecting, HeapStatistics, Statistics
from memtop.runtimes.v8.outside.survivors import Survivors
from memtop.runtimes.v8.outside.words import read_words

_LONGEST_WAIT_S = 0.1
# The figures from before a collection stay valid while it lasts, for up to this long.
_GRACE_S = 5.0
# Each costs about half a millisecond, so more workers than this take turns.
_WORKERS_PER_TICK = 4
# V8 counts its contexts one by one, so that gets this share of the time.
_CONTEXTS_SHARE = 0.00003
_STARTING_S = 3.0
_SHORTEST_RETRY_S, _LONGEST_RETRY_S = 0.02, 300.0
_NOT_FOUND = "memtop did not find these in the memory of this build of Node."


class OutsideCounters:
    """For the sampling thread. `failure` says why the last `read` gave nothing."""

    def __init__(self, process: Process) -> None:
        self.version: str | None = None
        self.failure: TargetError | None = None
        self.may_be_starting = True
        self._process = process
        self._heaps: _Heaps | None = None
        self._retry_due = 0.0

    @property
    def works(self) -> bool:
        """Whether the heap has been found, so that a missing one is only a delay."""
        return self._heaps is not None

    def read(self, t: float, wait_s: float) -> Reading | None:
        deadline = time.monotonic() + wait_s
        while (heaps := self._heaps or self._find_heaps()) is None:
            if self._retry_due > deadline or not self.may_be_starting:
                return None
            time.sleep(max(0.0, self._retry_due - time.monotonic()))
        is_first = heaps.main.figures is None and heaps.main.failure is None
        reading = heaps.read(t, wait_s if is_first else min(wait_s, _LONGEST_WAIT_S))
        self.failure = None if reading else heaps.main.failure
        return reading

    def close(self) -> None:
        self._heaps, self._retry_due = None, math.inf

    def _find_heaps(self) -> "_Heaps | None":
        """A Node that is still starting fails like an unknown build, so no failure is final."""
        if time.monotonic() < self._retry_due:
            return None
        try:
            self._heaps = _Heaps(self._process)
            self.version = self._heaps.statistics.node_version()
            self.may_be_starting = False
        except (AccessDenied, Unsupported) as error:
            self._retry_later(error)
        except OSError as error:
            self._retry_later(Unsupported(f"Node's memory cannot be opened: {error.strerror}."))
        return self._heaps

    def _retry_later(self, failure: TargetError) -> None:
        age_s = self._process.age_s()
        self.failure = failure
        self.may_be_starting = age_s < _STARTING_S and not isinstance(failure, AccessDenied)
        wait_s = min(max(age_s / 4, _SHORTEST_RETRY_S), _LONGEST_RETRY_S)
        self._retry_due = time.monotonic() + wait_s


@dataclass(slots=True)
class _Thread:
    isolate: Isolate
    number: int
    figures: HeapStatistics | None = None
    read_t: float = -math.inf
    failing_since_t: float = math.inf
    failure: TargetError | None = None

    def read(self, statistics: Statistics, t: float, wait_s: float) -> HeapStatistics | None:
        """The new figures, if there are any."""
        try:
            self.figures = statistics.read(self.isolate, wait_s, only_young=self.number > 0)
        except (Collecting, Unsupported) as error:
            self.failure, self.failing_since_t = error, min(t, self.failing_since_t)
            if t - self.failing_since_t > _GRACE_S:
                self.figures = None
            return None
        self.read_t, self.failing_since_t = t, math.inf
        return self.figures

    def is_outdated(self) -> bool:
        """Whether a major collection may have freed much since the last reading."""
        before, now = self.figures and self.figures.collections, self.isolate.collections()
        return not (before and now and before.major == now.major)

    def report(self) -> Json | None:
        """In the shape of the agent's reports."""
        return self.figures._asdict() if self.figures else None


class _Heaps:
    """Raises as `V8Process` and `Statistics.read` do."""

    def __init__(self, process: Process) -> None:
        self._pid = process.pid
        self._v8 = V8Process(process)
        self.statistics = Statistics(self._v8)
        main = next((each for each in self._v8.isolates() if each.is_main), None)
        if main is None:
            raise HeapNotFound
        # Find out now whether this build can be read. A collection says nothing against that.
        with contextlib.suppress(Collecting):
            self.statistics.read(main, _LONGEST_WAIT_S)
        self.main = _Thread(main, 0)
        self._old_limit_address: int | None = None
        self._survivors: Survivors | None = None
        self._major_count: int | None = None
        self._readings_since_major = 0
        # The heap's limit, and the old generation's as it then was.
        self._limits = (0, 0)
        self._workers: dict[Isolate, _Thread] = {}
        self._worker_numbers = itertools.count(1)
        self._had_workers = False
        self._contexts: tuple[int, int] | None = None
        self._contexts_due = 0.0

    def read(self, t: float, wait_s: float) -> Reading | None:
        fresh = self.main.read(self.statistics, t, wait_s)
        if (report := self.main.report()) is None:
            return None
        counters = readings.main_counters(report)
        found = self._collections(t, fresh, counters) if fresh else ()
        workers = self._read_workers(t)
        counters |= self._main_extras(report)
        counters |= readings.young_counters([report, *filter(None, workers.values())])
        counters |= readings.worker_counters(workers)
        listed = readings.main_tables(t, self._pid, report)
        if self._had_workers:
            rows = [readings.worker_row(number, "", each) for number, each in workers.items()]
            listed.append(Table(t, self._pid, tables.WORKERS, rows))
        return Reading(counters, _gaps(counters), tuple(listed), found)

    def _collections(
        self, t: float, figures: HeapStatistics, counters: readings.Counters
    ) -> tuple[Event, ...]:
        """One event for the last major collection since the previous reading, if there was any."""
        if self._old_limit_address is None and (self._survivors is None or self._is_new(figures)):
            self._old_limit_address = self.statistics.find_old_limit(self.main.isolate)
            if self._old_limit_address or self._survivors is None:
                self._survivors = Survivors(self.main.isolate, self._old_limit_address)
        if figures.collections is None or self._survivors is None:
            return ()
        is_new, self._major_count = self._is_new(figures), figures.collections.major
        since = self._readings_since_major = 0 if is_new else self._readings_since_major + 1
        # Between two major collections, looks at doubling intervals see the same words change.
        if since.bit_count() > 1:
            return ()
        old_used = int(counters["old_generation_used"] or 0)
        survived = self._survivors.update(figures.collections, old_used)
        return (readings.natural_collection(t, self._pid, None, survived),) if is_new else ()

    def _is_new(self, figures: HeapStatistics) -> bool:
        counts = figures.collections
        return counts is not None and self._major_count not in (None, counts.major)

    def _main_extras(self, report: Json) -> readings.Counters:
        if (began := time.monotonic()) >= self._contexts_due:
            cpu_s = time.thread_time()
            if counted := self.statistics.contexts(self.main.isolate):
                self._contexts = counted
            if counted or self._contexts:
                self._contexts_due = began + (time.thread_time() - cpu_s) / _CONTEXTS_SHARE
        counts, (heap_limit, old_limit) = report["collections"], self._limits
        if heap_limit != report["heap_limit"] or not old_limit:
            (old_limit,) = read_words(self._v8.memory, self._old_limit_address or 0, 1)
            self._limits = report["heap_limit"], old_limit
        return {
            "contexts": self._contexts and self._contexts[0],
            "detached_contexts": self._contexts and self._contexts[1],
            "gc_major_count": counts and counts.major,
            "gc_minor_count": counts and counts.minor,
            "old_generation_limit": old_limit if 0 < old_limit < report["heap_limit"] else None,
        }

    def _read_workers(self, t: float) -> dict[str, Json | None]:
        self._workers = {
            each: self._workers.get(each) or _Thread(each, next(self._worker_numbers))
            for each in (self._v8.isolates() if self._v8.has_workers() else ())
            if each != self.main.isolate
        }
        self._had_workers = self._had_workers or bool(self._workers)
        for turn, worker in enumerate(sorted(self._workers.values(), key=lambda each: each.read_t)):
            if turn < _WORKERS_PER_TICK or worker.is_outdated():
                worker.read(self.statistics, t, 0)
        in_order = sorted(self._workers.values(), key=lambda each: each.number)
        return {str(each.number): each.report() for each in in_order}


def _gaps(counters: readings.Counters) -> tuple[Gap, ...]:
    unknown = [name for name, value in counters.items() if value is None]
    of_workers = tuple(name for name in unknown if name.startswith("worker_"))
    others = tuple(name for name in unknown if name not in (*of_workers, *readings.AGENT_COUNTERS))
    gaps = Gap(of_workers, "A worker is starting, ending or collecting."), Gap(others, _NOT_FOUND)
    return tuple(gap for gap in gaps if gap.names)


def combined(outside: Reading, agent: Reading, *, is_attached: bool) -> Reading:
    """The agent's figures are the fresher, but it sees fewer workers and collections."""
    counters = dict(agent.counters)
    for name, value in outside.counters.items():
        is_more_complete = name.startswith(("worker", "heap_young_", "gc_"))
        if value is not None and (is_more_complete or counters.get(name) is None):
            counters[name] = value
    gaps = {name: gap for gap in (*agent.missing, *outside.missing) for name in gap.names}
    unknown = {name: gaps[name] for name, value in counters.items() if value is None}
    missing = tuple(
        Gap(tuple(name for name in unknown if unknown[name] is gap), gap.reason, gap.remedy)
        for gap in (*outside.missing, *agent.missing)
        if any(each is gap for each in unknown.values())
    )
    listed = {table.kind: table for table in (*outside.tables, *agent.tables)}
    if agent.counters.get("worker_heap_used") is None:
        listed |= {table.kind: table for table in outside.tables if table.kind == tables.WORKERS}
    # An attached agent reports the same collections, with their pauses, and knows the forced ones.
    events = agent.events if is_attached else (*outside.events, *agent.events)
    return Reading(counters, missing, tuple(listed.values()), events)

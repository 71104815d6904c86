"""Takes the censuses of one process, and knows when the next is due and what it will cost."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from memtop.heap.work import Work
from memtop.model import clock
from memtop.model.errors import Refused
from memtop.model.units import MIB
from memtop.model.verdict import Status
from memtop.monitor.censuses.findings import CONFIRMING_CENSUSES, Findings
from memtop.monitor.sampling.live_counts import LiveCounts
from memtop.monitor.targets.watched_process import WatchedProcess
from memtop.probes.abilities import Censuses, ReadsGraphsFromOutside, TakesCensuses
from memtop.process.linux.usage import cpu_clock_ns
from memtop.trend.thresholds import FEWEST_READINGS, PATIENCE_S

if TYPE_CHECKING:
    from collections.abc import Hashable

    from memtop.monitor.censuses.holder_watch import HolderWatch

# The first census waits a moment, and the next ones come this many ticks apart.
_FIRST_AFTER_S, _TICKS_APART, _SHORTEST_PERIOD_S = 1.5, 5, 0.5
# They come sooner until there are enough to show a climb, which a fast leak does in ten seconds.
_HURRIED_PERIODS = 0.5
# The period grows with the time for which something has been growing, or nothing has.
_PERIODS_PER_SPELL, _LONGEST_PERIOD_S = 6, 60.0
# The first few show whether anything grows, and a verdict that nothing does takes some more.
_FIRST_CENSUSES, _CENSUSES_FOR_VERDICT = 3, 10
_CENSUSES_FOR_COMPARISON = 5
# These may take only a part of the loan, and so may any process but the main one.
LESSER_PART_OF_LOAN = 0.35
# A leak that was called early may yet level off, and only a census would show that.
_PART_FOR_YOUNG_LEAK = 0.7
# Until a census has been timed: the slowest that has been measured, and a graph's multiple of it.
_FIXED_COST_S, _COST_S_PER_BYTE, _GRAPH_FACTOR = 0.05, 0.008 / MIB, 4.0
# RSS that has risen by both of these since the last census brings the next one forward.
_NOTABLE_RISE, _NOTABLE_RISE_BYTES = 1.1, 8 * MIB
_MOST_DOUBLINGS = 6


@dataclass
class _Cost:
    """Of the last census of one kind, and the size that the process had then."""

    seconds: float
    size_bytes: int

    def at(self, size_bytes: int) -> float:
        return self.seconds * max(size_bytes, MIB) / max(self.size_bytes, MIB)


class ProcessCounter:
    """`take` runs on the census's thread, and all else on the sampling thread."""

    def __init__(self, member: WatchedProcess, interval_s: float) -> None:
        self.member = member
        self.probe = member.probe
        self.can_count = isinstance(self.probe, ReadsGraphsFromOutside | TakesCensuses)
        self.findings = Findings()
        self.taken = 0
        self.taken_at = self._spell_began_at = time.monotonic()
        # The culprit of the program's last run.
        self.earlier_key: Hashable | None = None
        self._shortest_period_s = max(_TICKS_APART * interval_s, _SHORTEST_PERIOD_S)
        self._reader: Censuses | None = None
        self._watch: HolderWatch | None = None
        self._costs: dict[bool, _Cost] = {}
        self._counted_bytes = self._size_bytes
        self._counted_cpu_s: float | None = None
        self._counted_cpu_ns: int | None = None
        self._was_growing = False
        self._failures = 0
        self._graphs_tried = self._next_graph = 0

    @property
    def is_leaking(self) -> bool:
        return self.member.verdict is not None and self.member.verdict.status is Status.LEAK

    @property
    def grows(self) -> bool:
        size, counted = self._size_bytes, self._counted_bytes
        has_risen = size > max(_NOTABLE_RISE * counted, counted + _NOTABLE_RISE_BYTES)
        is_stable = self.member.verdict is not None and self.member.verdict.status is Status.STABLE
        return self.is_leaking or has_risen or (self.findings.grows and not is_stable)

    @property
    def has_worked(self) -> bool:
        """Whether it has used noticeable CPU time since its last census, or since it was found."""
        cpu_s = self.member.latest.value("cpu_seconds") if self.member.latest else None
        if self._counted_cpu_s is None:
            self._counted_cpu_s = cpu_s
        return cpu_s is None or cpu_s != self._counted_cpu_s

    @property
    def part_of_loan(self) -> float:
        """How much may be spent early on it. 0 where no answer waits for its censuses."""
        name, verdict = self.findings.name, self.member.verdict
        if self._failures > 1:
            return 0.0
        if verdict and self.is_leaking and name and name.is_complete:
            return _PART_FOR_YOUNG_LEAK if verdict.span_seconds < PATIENCE_S else 0.0
        is_undecided = verdict is None or verdict.status is Status.UNDECIDED
        is_unproved = is_undecided or self.taken < _CENSUSES_FOR_COMPARISON
        is_compared = self.earlier_key is not None and is_unproved
        is_suspicious = is_undecided and verdict is not None and verdict.shape is not None
        if self.grows or is_compared or (is_suspicious and self.taken < _FIRST_CENSUSES):
            return 1.0
        wanted = _CENSUSES_FOR_VERDICT if is_undecided else _FIRST_CENSUSES
        return LESSER_PART_OF_LOAN if self.taken < wanted else 0.0

    @property
    def wants_graph(self) -> bool:
        return self.findings.wants_graph and self.taken >= self._next_graph

    def lateness(self, now: float) -> float:
        """The time since the last census, in periods. From 1 on, the next is due."""
        if (grows := self.grows) and not self._was_growing:
            self._spell_began_at = max(self._spell_began_at, now - _LONGEST_PERIOD_S / 2)
        self._was_growing = grows
        period_s = max(self._shortest_period_s, min(self._spacing_s(now), _LONGEST_PERIOD_S))
        # The verdict calls a leak on the evidence of the newest census.
        if grows and not self.is_leaking:
            periods = _HURRIED_PERIODS if self.taken < FEWEST_READINGS else 2
            period_s = min(period_s, periods * self._shortest_period_s)
        if not (self.taken or self._failures):
            period_s = _FIRST_AFTER_S
        # One torn read is chance. More in a row mean that the next will fail too.
        doublings = min(max(self._failures - 1, 0), _MOST_DOUBLINGS)
        return (now - self.taken_at) / (period_s * 2.0**doublings)

    def cost_s(self, *, with_graph: bool) -> float:
        if cost := self._costs.get(with_graph):
            return cost.at(self._size_bytes)
        if with_graph:
            return _GRAPH_FACTOR * self.cost_s(with_graph=False)
        return _FIXED_COST_S + _COST_S_PER_BYTE * self._size_bytes

    def cost_of_naming_s(self) -> float:
        """What the censuses that a culprit still needs will cost, at the least."""
        if self.wants_graph:
            return self.cost_s(with_graph=True)
        return max(CONFIRMING_CENSUSES - self.taken, 1) * self.cost_s(with_graph=False)

    def repeat_if_unchanged(self) -> bool:
        """A process that has not run at all holds just what it did, so that counts as new."""
        counts, cpu_ns = self.member.live_counts, cpu_clock_ns(self.member.pid)
        if self._failures or counts is None or cpu_ns is None or cpu_ns != self._counted_cpu_ns:
            return False
        self.member.live_counts = LiveCounts(counts.counters | {"census_seconds": 0})
        self.taken, self.taken_at = self.taken + 1, time.monotonic()
        return True

    def take(self, work: Work, *, with_graph: bool) -> None:
        """Raises whatever the census does. It has then changed nothing but the schedule."""
        # These load the heap's analysis, which must not delay the first frame.
        from memtop.monitor.censuses.holder_watch import Circumstances, HolderWatch

        self.taken_at, self._counted_bytes = time.monotonic(), self._size_bytes
        self._counted_cpu_s, self._counted_cpu_ns = None, cpu_clock_ns(self.member.pid)
        self._failures += 1
        reader = self._reader = self._reader or self._open()
        watch = self._watch = self._watch or HolderWatch()
        if with_graph:
            # Two graphs name a holder. If they do not, each further one waits twice as long.
            self._graphs_tried += 1
            self._next_graph = self.taken + 2 ** min(self._graphs_tried - 1, _MOST_DOUBLINGS)
        began_s, t = time.thread_time(), clock.now()
        try:
            census = reader.census(work, with_graph=with_graph)
            room = self.member.headroom()
            known = Circumstances(
                self.is_leaking,
                room.bytes if room else None,
                self._spacing_s(self.taken_at),
                self.earlier_key,
            )
            self.findings = findings = watch.add(round(t, 3), census, known)
        except Refused:
            # There may well be room for a census without a graph.
            self._failures -= with_graph
            raise
        except BaseException:
            spent_s = time.thread_time() - began_s
            expected_s = max(self.cost_s(with_graph=with_graph), spent_s)
            self._costs[with_graph] = _Cost(expected_s, self._counted_bytes)
            raise
        self._costs[with_graph] = _Cost(time.thread_time() - began_s, self._counted_bytes)
        self.member.live_counts = LiveCounts.of(census, findings.bounded_bytes, clock.now() - t)
        self.taken, self._failures = self.taken + 1, 0
        if with_graph and findings.name and not findings.wants_graph:
            self._graphs_tried = 0

    def forget(self) -> None:
        """Give up the memory of earlier censuses, and the files that they opened."""
        self._watch = self._reader = None

    @property
    def _size_bytes(self) -> int:
        latest = self.member.latest
        return int((latest and latest.value("rss_anon")) or self.member.rss)

    def _spacing_s(self, now: float) -> float:
        return (now - self._spell_began_at) / _PERIODS_PER_SPELL

    def _open(self) -> Censuses:
        if isinstance(self.probe, TakesCensuses):
            return self.probe.censuses()
        assert isinstance(self.probe, ReadsGraphsFromOutside)
        return self.probe.outside_graphs()

"""Keeps each process's verdict current, within a share of one core."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from memtop.logs.history import History
from memtop.model import clock, events
from memtop.model.records import Event
from memtop.model.verdict import Status, Verdict
from memtop.monitor.sampling.live_counts import LiveCounts
from memtop.monitor.sampling.pacing import Pacer
from memtop.monitor.targets.watched_process import WatchedProcess
from memtop.runtimes.traits import traits_of
from memtop.trend.thresholds import LEAST_RISE_BYTES

# The CPU share for verdicts at one sample a second. Faster sampling raises it, for faster answers.
_SHARE_OF_CORE = 0.0005
_MOST_SHARE = 0.03
_BUCKETS = 512
_JUDGED_AT_ONCE = 16
# While a process keeps its size, fewer new samples than this are not worth a new verdict.
_LEVEL_SAMPLES = 5
# While nothing suggests a leak, verdicts take only this part of their share.
_CALM_PART = 0.2


class _Judged(NamedTuple):
    samples: int
    rss: int

    def is_outdated(self, member: WatchedProcess) -> bool:
        return member.rss != self.rss or member.sample_count - self.samples >= _LEVEL_SAMPLES


class VerdictUpdater:
    def __init__(self, history: History, interval_s: float) -> None:
        self._history = history
        share = min(_MOST_SHARE, _SHARE_OF_CORE / min(1.0, interval_s) ** 2.5)
        self._shown_pacer = Pacer(share)
        self._others_pacer = Pacer(10 * share)
        # The length of each run at its last verdict, which may have kept an earlier answer.
        self._spans: WeakKeyDictionary[WatchedProcess, float] = WeakKeyDictionary()
        self._members: Sequence[WatchedProcess] = ()
        self._judged: dict[WatchedProcess, _Judged] = {}
        # The RSS and the census of the process on show, at its last verdict.
        self._shown_basis: tuple[int, LiveCounts | None] = 0, None

    def step(self, members: Sequence[WatchedProcess], shown: WatchedProcess | None) -> None:
        """Judge the process on show, then whichever others have the most new samples."""
        if not self._members:
            # Loaded after the first sample, which should not wait, and outside the pacers' count.
            importlib.import_module("memtop.diagnosis.verdict")
        self._members = members
        if shown and not shown.ended and self._is_due(shown):
            self._shown_basis = shown.rss, shown.live_counts
            with self._shown_pacer.running():
                self.judge(shown)
        if members == [shown] or not self._others_pacer.due:
            return
        judged = self._judged = {
            each: self._judged.get(each) or _Judged(0, each.rss)
            for each in members
            if each is not shown
        }
        if others := [each for each, last in judged.items() if last.is_outdated(each)]:
            others.sort(key=lambda each: judged[each].samples - each.sample_count)
            with self._others_pacer.running():
                for member in others[:_JUDGED_AT_ONCE]:
                    judged[member] = _Judged(member.sample_count, member.rss)
                    self.judge(member)

    def _is_due(self, shown: WatchedProcess) -> bool:
        is_calm = self._is_calm(shown)
        if self._shown_pacer.is_overdue(1 / _CALM_PART if is_calm else 1):
            return True
        # Early in a run, a few more samples can change the answer.
        verdict, span = shown.verdict, self._history.span(shown.pid)
        judged_s = self._spans.get(shown, 0.0)
        wait_s = judged_s * (0.5 if is_calm or self._is_surely_stable(shown) else 0.15)
        wait_s = min(wait_s, (verdict and verdict.seconds_to_decide) or wait_s)
        return span is not None and span[1] - span[0] > judged_s + max(1.5, wait_s)

    def _is_calm(self, shown: WatchedProcess) -> bool:
        """Whether the last verdict saw no rise, and neither RSS nor a census has news since."""
        verdict, (rss, counts) = shown.verdict, self._shown_basis
        saw_no_rise = self._is_surely_stable(shown) or (
            verdict is not None and verdict.status is Status.UNDECIDED and verdict.shape is None
        )
        return saw_no_rise and shown.rss - rss < LEAST_RISE_BYTES and shown.live_counts is counts

    def _is_surely_stable(self, member: WatchedProcess) -> bool:
        """False while `stable` is only an earlier answer, which is kept through a doubt."""
        verdict = member.verdict
        if verdict is None or verdict.status is not Status.STABLE:
            return False
        return verdict.span_seconds == self._spans.get(member)

    def hurry(self) -> None:
        self._shown_pacer.hurry()

    def judge(self, member: WatchedProcess) -> Verdict | None:
        from memtop.diagnosis.verdict import judge

        if (trace := self._history.trace(member.pid, buckets=_BUCKETS)) is None:
            return None
        previous = member.verdict
        if previous and self._is_surely_stable(member) and len(trace.t) > 1:
            # The long wait between such verdicts must not use up the time for which it is kept.
            previous = replace(previous, span_seconds=float(trace.t[-2] - trace.t[0]))
        self._spans[member] = float(trace.t[-1] - trace.t[0])
        # Only a leak needs them, so they are looked up on demand.
        others = (
            (identity, each.verdict)
            for each in self._members
            if each.verdict and not each.ended and (identity := self._history.identity(each.pid))
        )
        member.verdict = verdict = judge(trace, traits_of(trace), previous, others)
        before = (previous.status, previous.region) if previous else (Status.UNDECIDED, None)
        if (verdict.status, verdict.region) != before:
            data = {"status": verdict.status.value, "region": verdict.region}
            member.publish([Event(clock.now(), member.pid, events.VERDICT, verdict.summary, data)])
        return verdict

"""What a report knows about a run."""

from dataclasses import dataclass
from pathlib import Path

from memtop.diagnosis.verdict import judge, judge_run
from memtop.logs.history import History
from memtop.logs.logged import LoggedHistory
from memtop.model import events
from memtop.model.records import Event, Json
from memtop.model.trace import Trace
from memtop.model.verdict import Status, Verdict
from memtop.reports.session.culprits import Culprits, find_culprits
from memtop.reports.session.restarts import Restart, find_restarts
from memtop.runtimes.traits import traits_of

MAX_PROCESSES = 50
MAX_EVENTS = 200


@dataclass(frozen=True, slots=True)
class ProcessSummary:
    trace: Trace
    verdict: Verdict

    def to_json(self) -> Json:
        identity = self.trace.identity
        return {
            "pid": identity.pid,
            "name": identity.name,
            "command": identity.command,
            "runtime": identity.runtime,
            "start": float(self.trace.t[0]),
            "end": float(self.trace.t[-1]),
            "peak_rss": peak_rss(self.trace),
            "status": self.verdict.status.value,
            "region": self.verdict.region,
            "rate_bytes_per_hour": self.verdict.rate_bytes_per_hour,
            "culprit": self.verdict.culprit and self.verdict.culprit.to_json(),
        }


@dataclass(frozen=True, slots=True)
class Report:
    history: History
    path: Path | None
    verdict: Verdict
    subject: Trace  # the process that the verdict is about
    processes: tuple[ProcessSummary, ...]  # the subject and the largest others, oldest first
    process_count: int
    events: tuple[Event, ...]  # without the runtime's own collections
    culprits: Culprits
    only_pid: int | None

    @property
    def span(self) -> tuple[float, float]:
        if self.only_pid is None:
            return self.history.span() or (self.subject.latest.t, self.subject.latest.t)
        lives = [self.history.life_span(self.only_pid, t) for t in (0.0, None)]
        times = [t for life in lives if life for t in life]
        return min(times), max(times)

    @property
    def peak_rss(self) -> int | None:
        """Of the process that the report is about, over all its lives under that PID."""
        pid = self.subject.identity.pid
        own = (each.trace for each in self.processes if each.trace.identity.pid == pid)
        return max(peak_rss(trace) or 0 for trace in own) if knows_rss(self.subject) else None

    @property
    def sample_count(self) -> int:
        history = self.history
        return history.sample_count if self.only_pid is None else history.samples_of(self.only_pid)

    @property
    def restarts(self) -> tuple[Restart, ...]:
        return find_restarts([(process.trace, process.verdict) for process in self.processes])

    @property
    def newest_run(self) -> Restart | None:
        """The last run of the program, if the verdict is on an earlier one."""
        newest, pid = None, self.verdict.pid
        for restart in self.restarts:
            if restart.last_run.pid in (self.verdict.pid, pid):
                newest, pid = restart, restart.verdict.pid
        return newest

    @property
    def notes(self) -> tuple[str, ...]:
        own = self.history.notes if isinstance(self.history, LoggedHistory) else ()
        return (*own, *self.culprits.notes)

    @property
    def source(self) -> str:
        return self.history.kind if isinstance(self.history, LoggedHistory) else "live run"

    def to_json(self) -> Json:
        unknown = {} if knows_rss(self.subject) else {"rss": None}
        return {
            "samples": self.sample_count,
            "peak_rss": self.peak_rss,
            "verdict": self.verdict.to_json(),
            "source": self.source,
            "start": self.span[0],
            "end": self.span[1],
            "notes": list(self.notes),
            "latest": self.subject.latest.to_json() | unknown,
            "processes": [process.to_json() for process in self.processes],
            "restarts": [restart.to_json() for restart in self.restarts],
            "events": [event.to_json() for event in limit_events(self.events, MAX_EVENTS)],
            "suspects": list(self.culprits.suspects),
            "sites": list(self.culprits.sites),
        }


def build_report(
    history: History, path: Path | None, verdict: Verdict | None = None, pid: int | None = None
) -> Report:
    """On the whole run, or only on `pid`."""
    history.require_samples(pid)
    traces = [trace for trace in history.traces() if pid in (None, trace.identity.pid)]
    verdict = verdict or judge_run(traces, traits_of)
    largest = sorted(traces, key=lambda trace: -(peak_rss(trace) or 0))
    named = [trace for trace in largest if trace.identity.pid == verdict.pid]
    # If the PID was reused, the span identifies the process that was judged.
    judged = [trace for trace in named if trace.t[-1] - trace.t[0] == verdict.span_seconds]
    subject = (judged or named or largest)[0]
    shown = {id(trace) for trace in (subject, *largest[: MAX_PROCESSES - 1])}
    processes = tuple(
        ProcessSummary(trace, verdict if len(traces) == 1 else judge(trace, traits_of(trace)))
        for trace in traces
        if id(trace) in shown
    )
    notable = tuple(event for event in history.events(pid) if is_notable(event))
    culprits = find_culprits(subject.events, compare_snapshots=verdict.status is Status.LEAK)
    return Report(history, path, verdict, subject, processes, len(traces), notable, culprits, pid)


def is_notable(event: Event) -> bool:
    if event.kind == events.CULPRIT:
        return not event.data.get("is_repeat")
    return event.kind != events.GC or bool(event.data.get("forced"))


def limit_events(all_events: tuple[Event, ...], most: int) -> tuple[Event, ...]:
    """Drops collections first, then the middle: the last events show how the process ended."""
    if len(all_events) > most:
        all_events = tuple(event for event in all_events if event.kind != events.GC) or all_events
    if len(all_events) <= most:
        return all_events
    return (*all_events[: most // 4], *all_events[most // 4 - most :])


def knows_rss(trace: Trace) -> bool:
    """False for a GC log, which stores the heap's size in place of RSS."""
    return trace.latest.gap("rss") is None


def peak_rss(trace: Trace) -> int | None:
    return int(trace.series["rss"].high.max()) if knows_rss(trace) else None

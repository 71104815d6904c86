"""Carries out what a rule asks for on one process, in order and off the sampling thread."""

import os
import signal
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from memtop.logs.recording.automatic import describe_deletion
from memtop.model import clock, events, regions
from memtop.model.actions import Action, Plan
from memtop.model.commands import masked_output
from memtop.model.errors import MemtopError, Refused, TargetGone
from memtop.model.records import Event
from memtop.model.text import printable
from memtop.model.units import KIB, format_size
from memtop.model.verdict import Status, Verdict
from memtop.monitor.actions.controls import ProcessControls
from memtop.monitor.sampling.settings import Settings
from memtop.monitor.targets.watched_process import WatchedProcess
from memtop.monitor.triggers.rules import Rule, RuleAction
from memtop.monitor.triggers.snapshot_quota import SnapshotQuota
from memtop.process.linux.oom import with_first_oom_score

_CHEAP_SNAPSHOT_BYTES = 64 * KIB
# A plan only estimates the size of a graph file, so the quota must have this much room.
_GRAPH_MARGIN = 1.25
# Later actions wait this long for a command, which is then left to run on.
_COMMAND_WAIT_S = 30.0
_LONG_ENOUGH_WITHOUT_COLLECTIONS_S = 60.0


def graph_would_explain(verdict: Verdict | None) -> bool:
    """Whether what grows is in the object graph. A heap that is merely large does not count."""
    in_the_graph = (regions.HEAP, regions.BUFFERS)
    if verdict is None:
        return False
    if verdict.status is Status.LEAK:
        return verdict.region in in_the_graph
    rates = {name: rate for name, rate in verdict.rates.items() if name in regions.REGIONS}
    return (
        verdict.shape == "uncollected"
        and verdict.span_seconds >= _LONG_ENOUGH_WITHOUT_COLLECTIONS_S
        and max(rates, key=rates.__getitem__, default=None) in in_the_graph
    )


class RuleActions:
    def __init__(self, watched: WatchedProcess, settings: Settings, quota: SnapshotQuota) -> None:
        self._watched = watched
        self._settings = settings
        self._quota = quota
        self._queue: deque[tuple[str, Callable[[], object]]] = deque()
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None
        self._last_snapshot: Path | None = None

    @property
    def is_busy(self) -> bool:
        return self._worker is not None

    def submit(self, what: str, job: Callable[[], object]) -> None:
        """`what` begins the warning if the job fails."""
        with self._lock:
            self._queue.append((what, job))
            if self._worker is None:
                self._worker = threading.Thread(target=self._work, name="triggers", daemon=True)
                self._worker.start()

    def wait(self, timeout_s: float) -> None:
        # Under the lock it has started, and only then can it be joined.
        with self._lock:
            worker = self._worker
        if worker:
            worker.join(timeout_s)

    def perform(self, rule: Rule, value: float | None, with_graph: bool) -> None:
        match rule.action:
            case RuleAction.SNAPSHOT:
                folder = self.snapshot(fresh=True)
                if with_graph:
                    self._add_graph(folder)
            case RuleAction.GC:
                self._require(self._controls(), Action.GC)
                self._controls().collect()
            case RuleAction.SIGNAL:
                self._watched.process.send_signal(rule.signal_number)
            case RuleAction.RUN:
                self._run(rule, value)

    def snapshot(self, *, fresh: bool = False) -> Path:
        """Save a snapshot without a heap graph. With `fresh`, take a new sample first."""
        if fresh and not self._watched.ended:
            self._watched.sample_now()
        with self._quota.lock:
            self._make_room(_CHEAP_SNAPSHOT_BYTES, "another snapshot")
            self._last_snapshot = self._controls().snapshot(automatic=True)
            self._quota.add(self._last_snapshot)
            return self._last_snapshot

    def _add_graph(self, folder: Path) -> None:
        controls = self._controls()
        if Action.HEAP_GRAPH not in self._watched.abilities:
            return
        if not (controls.attached or controls.plan(Action.HEAP_GRAPH, folder=folder).from_outside):
            self._require(controls, Action.ATTACH)
            controls.attach()
        plan = self._require(controls, Action.HEAP_GRAPH, folder)
        size = plan.file_bytes or 0
        with self._quota.lock:
            self._make_room(int(size * _GRAPH_MARGIN), f"a snapshot of {format_size(size)}")
            self._quota.add_graphs(folder, controls.add_heap_graph(folder, plan).data["files"])

    def _require(
        self, controls: ProcessControls, action: Action, folder: Path | None = None
    ) -> Plan:
        """Raise `Refused` if the action needs consent."""
        plan = controls.plan(action, named=True, folder=folder)
        if plan.refusal and not (plan.forceable and self._settings.force):
            raise Refused(plan.refusal)
        if plan.risks and not self._settings.assume_yes:
            raise Refused(" ".join(plan.risks), "Pass --yes to accept that.")
        return plan

    def _make_room(self, size: int, what: str) -> None:
        if deleted := self._quota.make_room(size, what):
            folder = self._quota.folder
            text = describe_deletion(folder, deleted)
            data = {"deleted": deleted, "deleted_from": str(folder)}
            self._watched.publish(
                [Event(clock.now(), self._watched.pid, events.WARNING, text, data)]
            )

    def _controls(self) -> ProcessControls:
        settings = replace(self._settings, snapshots_folder=self._quota.folder)
        return ProcessControls(self._watched, settings)

    def _run(self, rule: Rule, value: float | None) -> None:
        with tempfile.TemporaryFile() as errors:
            command = subprocess.Popen(
                ["/bin/sh", "-c", with_first_oom_score(rule.command)],
                env=os.environ | self._variables(rule, value),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
            try:
                code = command.wait(_COMMAND_WAIT_S)
            except subprocess.TimeoutExpired:
                threading.Thread(target=command.wait, name="trigger-command", daemon=True).start()
                return
            if code:
                errors.seek(max(0, errors.tell() - 300))
                output = errors.read(300).decode(errors="replace").strip()
                said = printable(masked_output(output, rule.command))
                how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
                raise MemtopError(f"The command ended with {how}.", said)

    def _variables(self, rule: Rule, value: float | None) -> dict[str, str]:
        watched = self._watched
        verdict = watched.verdict or Verdict(Status.UNDECIDED, "")
        culprit = verdict.culprit
        values = {
            "PID": watched.pid,
            "COMMAND": watched.command,
            "RULE": rule.text,
            "VALUE": value,
            "RSS": watched.rss,
            "STATUS": verdict.status,
            "REGION": verdict.region,
            "RATE": verdict.rate_bytes_per_hour,
            "SECONDS_TO_LIMIT": verdict.seconds_to_limit,
            "SUMMARY": verdict.summary,
            "CULPRIT": culprit and culprit.summary,
            "HOLDER": culprit and culprit.path_text,
            "LOCATION": culprit and culprit.location,
            "SNAPSHOT": self._last_snapshot,
        }
        return {f"MEMTOP_{name}": _as_text(value) for name, value in values.items()}

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._worker = None
                    return
                what, job = self._queue.popleft()
            try:
                job()
            except TargetGone:
                pass
            except (MemtopError, OSError) as error:
                text = f"{what}: {error}"
                warning = Event(
                    clock.now(), self._watched.pid, events.WARNING, text, {"loud": True}
                )
                self._watched.publish([warning])


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 or value.is_integer() else f"{value:.3g}"
    return "" if value is None else printable(str(value))

"""Runs the rounds: work, collect, measure, and again."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import replace

from memtop.hunt.activity import WorkMeter
from memtop.hunt.growth import Checkpoint, RoundGrowth, measure_growth
from memtop.hunt.workload import Halt, Interrupted, Workload
from memtop.model import clock, events, regions
from memtop.model.actions import Action, Plan
from memtop.model.errors import TargetError
from memtop.model.records import Event, Sample
from memtop.monitor.actions import plans
from memtop.monitor.actions.blame_runner import BlameRunner
from memtop.monitor.actions.controls import ProcessControls
from memtop.monitor.sources.live import LiveSource
from memtop.monitor.targets import focus
from memtop.monitor.targets.watched_process import WatchedProcess
from memtop.probes.abilities import LiveSizes
from memtop.runtimes.traits import runtime_traits

# Asks whether a plan, named in words, may go ahead.
Consent = Callable[[Plan, str], bool]

MOST_COLLECTED = 16
# More points make a surer answer, but each costs a collection.
_STEPS_PER_ROUND = 3
_CHEAP_PAUSE_S = 0.3
_COUNTING_SHARE = 0.2
_LAUNCH_TIMEOUT_S = 3.0
_AT_REST_S = 0.5


class Rounds:
    def __init__(
        self, source: LiveSource, workload: Workload, halt: Halt, consent: Consent
    ) -> None:
        self.checkpoints: list[Checkpoint] = []
        self.processes: list[WatchedProcess] = []
        # Why a process with a garbage collector is measured without running it.
        self.obstacles: dict[int, str] = {}
        self.activity = WorkMeter(lambda: source.loop.tree.running)
        self.done = 0
        # Processes whose live objects are counted at every measurement, although garbage is rare.
        self.to_count: set[int] = set()
        self._source = source
        self._workload = workload
        self._halt = halt
        self._consent = consent
        self._actions = 0
        self._pause_s = self._counting_s = 0.0

    @property
    def growth(self) -> list[RoundGrowth]:
        return measure_growth(self.checkpoints, self._workload.counts_actions)

    def controls(self, process: WatchedProcess) -> ProcessControls:
        return ProcessControls(process, self._source.settings)

    def blame_runner(self, process: WatchedProcess) -> BlameRunner:
        return BlameRunner(process, self._source.settings)

    def allowed(self, plan: Plan, what: str, *, always_ask: bool = False) -> bool:
        """memtop ends a process that it started, so a pause or a copied page harms nobody."""
        own = self._source.target.started_by_memtop and not always_ask
        return self._consent(replace(plan, risks=()) if own else plan, what)

    def attach_to_new_processes(self) -> None:
        """Attach to each working process that has not been tried yet."""
        deadline = clock.now() + _LAUNCH_TIMEOUT_S
        while not self._working() and not self.processes and clock.now() < deadline:
            self._halt.sleep(0.1)
        for process in self._working() or self._source.loop.tree.running:
            if process not in self.processes and len(self.processes) < MOST_COLLECTED:
                self.processes.append(process)
                if Action.GC in process.abilities and (obstacle := self._attach(process)):
                    self.obstacles[process.pid] = obstacle

    def begin(self) -> None:
        if self._workload.counts_actions:
            self._halt.sleep(_AT_REST_S / 2)
            with self.activity.measuring() as at_rest:
                self._halt.sleep(_AT_REST_S)
            self.activity.at_rest = at_rest
        # Collect twice: what the first collection finalises is freed only by the second.
        self.measure()
        self.checkpoints.append(self.measure())

    def run_one(self) -> None:
        # A census pauses nothing, but the rounds wait for it.
        round_s = sum(each.seconds for each in self.activity.stretches) / max(1, self.done)
        cheap = max(self._pause_s, self._counting_s - _COUNTING_SHARE * round_s) < _CHEAP_PAUSE_S
        steps = min(self._workload.most_steps, _STEPS_PER_ROUND if cheap else 1)
        for step in range(steps):
            with self.activity.measuring() as stretch:
                stretch.actions = self._workload.work(step, steps, self._halt)
            self.activity.stretches.append(stretch)
            self._actions += stretch.actions
            self.done += step == steps - 1
            self.checkpoints.append(self.measure())

    def work_unmeasured(self, halt: Halt | None = None) -> None:
        self._actions += self._workload.work(0, 1, halt or self._halt)

    def measure(self) -> Checkpoint:
        samples, tables, uncollected = {}, {}, set()
        counted: dict[int, Collection[str]] = {}
        self._pause_s = self._counting_s = 0.0
        for process in self._source.loop.tree.running:
            self._halt.check()
            with contextlib.suppress(TargetError):
                collection = self._collect(process) if Action.GC in process.abilities else None
                sample = _as_collected(process.sample_now(), collection)
                if collection is None and (
                    Action.GC in process.abilities or _keeps_garbage(process)
                ):
                    uncollected.add(process.pid)
                    if live := self._count_live(process):
                        counted[process.pid] = sizes = _without_garbage(sample, live)
                        sample = replace(sample, regions={**sample.regions, **sizes})
                    elif own := self._own_collection(process):
                        counted[process.pid], sample = {regions.HEAP}, _as_collected(sample, own)
                samples[process.pid], tables[process.pid] = sample, process.tables()
        if not samples:
            self._halt.sleep(1.0)
            raise Interrupted
        pids = (frozenset(uncollected), counted)
        opaque = frozenset(
            each.pid
            for each in self._source.loop.tree.running
            if runtime_traits(each.probe.runtime, each.latest).is_opaque
        )
        work = (self.done, self._actions)
        return Checkpoint(clock.now(), *work, samples, tables, *pids, opaque=opaque)

    def _count_live(self, process: WatchedProcess) -> LiveSizes | None:
        """Where garbage is rare, three snapshots at the end cost less than a count each time."""
        is_wanted = _keeps_garbage(process) or process.pid in self.to_count
        if process not in self.processes or not is_wanted:
            return None
        began_t = clock.now()
        live = self.controls(process).live_sizes(lambda *_: self._halt.check())
        self._counting_s += clock.now() - began_t
        return live

    def _own_collection(self, process: WatchedProcess) -> Event | None:
        """Of a runtime that nothing can make collect: its last one since the last measurement."""
        if Action.GC in process.abilities or not self.checkpoints:
            return None
        recent = self._source.history.events(start=self.checkpoints[-1].t)
        own = [each for each in recent if each.pid == process.pid and each.kind == events.GC]
        return own[-1] if own and own[-1].data.get("heap_after") is not None else None

    def _working(self) -> list[WatchedProcess]:
        running = self._source.loop.tree.running
        working = [each for each in running if not focus.is_launcher(each.command)]
        return sorted(working, key=lambda each: -each.rss)

    def _attach(self, process: WatchedProcess) -> str | None:
        controls = self.controls(process)
        plan = controls.plan(Action.ATTACH, named=True)
        if plan.refusal or (plan.risks and not self._consent(plan, f"Attaching to {process.pid}")):
            return why_not(plan)
        try:
            controls.attach()
            # Plan after attaching: without the agent, the pause is only a loose upper bound.
            plan = controls.plan(Action.GC)
            if (plan.pause_s or 0) <= plans.LONG_SNAPSHOT_S:
                plan = replace(plan, risks=controls.collection_risks())
        except TargetError as error:
            return str(error)
        if plan.risks and not self.allowed(plan, f"Each collection in {process.pid}"):
            return why_not(plan)
        return None

    def _collect(self, process: WatchedProcess) -> Event | None:
        if process not in self.processes or process.pid in self.obstacles:
            return None
        try:
            event = self.controls(process).collect(measure=False)
        except TargetError as error:
            self.obstacles[process.pid] = str(error)
            return None
        self._pause_s = max(self._pause_s, float(event.data.get("pause_s") or 0))
        return event


def why_not(plan: Plan) -> str:
    return plan.refusal or " ".join([*plan.risks, "Pass --yes to accept that."])


def _keeps_garbage(process: WatchedProcess) -> bool:
    return runtime_traits(process.probe.runtime, process.latest).keeps_garbage


def _as_collected(sample: Sample, collection: Event | None) -> Sample:
    """Take out what the heap has gained since the collection, which is garbage or padding."""
    survived = collection.data.get("heap_after") if collection else None
    used, heap = sample.value("heap_used"), sample.regions.get(regions.HEAP)
    if survived is None or used is None or heap is None:
        return sample
    return replace(sample, regions={**sample.regions, regions.HEAP: int(heap - (used - survived))})


def _without_garbage(sample: Sample, live: LiveSizes) -> dict[str, int]:
    """A buffer that was never written to is alive, yet takes no memory."""
    buffers = sample.regions.get(regions.BUFFERS)
    counted = {
        regions.HEAP: live.heap_bytes,
        regions.BUFFERS: live.buffer_bytes if buffers is None else min(buffers, live.buffer_bytes),
    }
    return counted if live.native_bytes is None else counted | {regions.NATIVE: live.native_bytes}

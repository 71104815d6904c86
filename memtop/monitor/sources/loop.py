"""The sampling loop: one thread that ticks, notices exits, and chooses the process on show."""

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable, Sequence

from memtop.model import clock, events
from memtop.model.actions import AgentMode
from memtop.model.errors import AccessDenied, MemtopError, TargetGone
from memtop.model.records import Event, Record
from memtop.model.text import printable
from memtop.monitor.actions.automatic_actions import AutomaticActions
from memtop.monitor.sampling.settings import Settings
from memtop.monitor.sampling.stream import Stream
from memtop.monitor.sources.jumps import JumpWatch
from memtop.monitor.sources.verdict_updater import VerdictUpdater
from memtop.monitor.targets import focus
from memtop.monitor.targets.idle import IdleScheduler
from memtop.monitor.targets.target import Target
from memtop.monitor.targets.watched_process import WatchedProcess
from memtop.probes.abilities import MayHaveIdleAgent

# New processes are looked for on every tick, and at least this often.
_DISCOVERY_S = 1.0
_LONGEST_AGENT_WAIT_S = 0.25
_MOST_FAILED_TICKS = 5
_MOST_COLLECTED = 15
# A script's interpreter, or a wrapper that calls exec, is in place within this.
_LAUNCHING_S = 0.3
# A launcher such as npm has started its program within this.
_LAUNCHER_S = 10.0
_CHANGES_THE_VERDICT = (events.HEAP_GRAPH, events.TRIM, events.BLAME, events.EXEC, events.RESTART)


class SamplingLoop:
    def __init__(
        self, target: Target, settings: Settings, stream: Stream, changed: Callable[[], None]
    ) -> None:
        self.tree = target.tree(settings, stream.publish)
        self.shown: WatchedProcess | None = None
        # Set when the target has ended for good, or when sampling has failed.
        self.finished = threading.Event()
        self.failure: Exception | None = None
        # Called on this thread after each tick, with the running processes. None may block.
        self.steps: list[Callable[[Sequence[WatchedProcess]], object]] = [JumpWatch()]
        self.thread = threading.Thread(target=self._run, name="sampling", daemon=True)
        self._target = target
        self._settings = settings
        self._stream = stream
        self._changed = changed
        self._verdicts = VerdictUpdater(stream.history, settings.interval_s)
        self._idle = IdleScheduler()
        self._discovery_due = 0.0
        self._automatic: dict[WatchedProcess, AutomaticActions] = {}
        self._failed_ticks = 0
        self._pinned = False
        self._stopping = False
        self._wake_reader, self._wake_writer = os.pipe()
        os.set_blocking(self._wake_writer, False)
        stream.subscribe(self._on_records)

    @property
    def notice(self) -> str:
        automatic = self._automatic.get(self.shown) if self.shown else None
        return automatic.notice if automatic else ""

    def settle(self, wait_s: float, *, await_worker: bool = True) -> None:
        """Before the first tick: find the process that matters, and let its agent arrive.

        With `await_worker`, the wait does not count while a young launcher has started nothing.
        """
        deadline = time.monotonic() + wait_s
        self._discover()
        while time.monotonic() < deadline:
            if (shown := self.shown) is None or not shown.alive():
                if await_worker and self._show_a_survivor():
                    continue
                return
            age_s = clock.now() - shown.program_began_t
            with contextlib.suppress(TargetGone):
                shown.recognise_runtime()
            automatic = self._run_automatic_actions()
            attaching = automatic and automatic.attach_pending and not automatic.notice
            may_launch = await_worker and age_s < _LAUNCHER_S and not self._pinned
            if may_launch and focus.awaits_workers(shown, self.tree.running):
                deadline = time.monotonic() + wait_s
            elif not attaching and age_s > _LAUNCHING_S:
                return
            time.sleep(0.01)
            self._discover(eager=await_worker)

    def _show_a_survivor(self) -> bool:
        """The process that was to be shown has ended. False if it left its work to no other."""
        self._notice_ends()
        if self.finished.is_set():
            return False
        self._discover(eager=True)
        running = self.tree.running
        self.shown = focus.most_relevant(running) or next(iter(running), self.shown)
        return bool(running)

    def _notice_ends(self) -> None:
        """Check for ended processes while the loop, which would notice them, is not running."""
        for member in self.tree.running:
            if not member.alive():
                self._remove_ended(member)

    def show(self, member: WatchedProcess) -> None:
        """Show the process that the user chose, and stop choosing automatically."""
        self.shown, self._pinned = member, True
        self._verdicts.hurry()

    def judge(self, member: WatchedProcess) -> None:
        """Bring its verdict up to date now. For the steps."""
        self._verdicts.judge(member)

    def stop(self) -> None:
        self._stopping = True
        self._wake()
        if self.thread.is_alive():
            self.thread.join(30)
        if not (self.thread.is_alive() or self.failure):
            self._notice_ends()
        # An attach that is interrupted takes longer to undo than to finish.
        for automatic in list(self._automatic.values()):
            automatic.wait(10)
        for member in self.tree.running:
            member.close()

    def _run(self) -> None:
        try:
            due = time.monotonic()
            while not self._stopping:
                self._tick_or_count_failure()
                # Ticks that were missed, as in a suspend, are not made up for.
                due = max(due + self._settings.interval_s, time.monotonic())
                self._sleep_until(due)
                if self.finished.is_set() and not self.tree.running:
                    return
            # A last sample shows in the log that each idle process lasted to the end.
            t = clock.now()
            for member in self._idle.skipped:
                self._sample(member, t, 0.005)
        except Exception as error:  # shown on screen, and raised again on leaving
            self.failure = error
        finally:
            self.finished.set()
            self._changed()

    def _tick_or_count_failure(self) -> None:
        """Skip a tick that fails, but raise the error if several fail in a row.

        /proc can be inconsistent while a process starts or ends, which must not end a recording.
        """
        try:
            self._tick()
        except MemtopError:
            raise
        except Exception as error:
            self._failed_ticks += 1
            if self._failed_ticks > _MOST_FAILED_TICKS:
                raise
            text = printable(f"A sample was skipped: {error!r}", 300)
            pid = self.shown.pid if self.shown else 0
            self._stream.publish([Event(clock.now(), pid, events.WARNING, text)])
        else:
            self._failed_ticks = 0

    def _tick(self) -> None:
        self._discover()
        t = clock.now()
        # One deadline for all processes, so that many blocked agents cannot add up to a late tick.
        deadline = time.monotonic() + min(_LONGEST_AGENT_WAIT_S, self._settings.interval_s / 2)
        running = self.tree.running
        wanted = {self.shown, next((each for each in running if each.is_root), None)}
        for member in self._idle.due(running, wanted, t):
            self._sample(member, t, max(0.005, deadline - time.monotonic()))
        self._run_automatic_actions()
        self._verdicts.step(self.tree.running, self.shown)
        self._refocus(())
        for step in self.steps:
            step(self.tree.running)
        self._note_if_finished()
        self._changed()

    def _sample(self, member: WatchedProcess, t: float, wait_s: float) -> None:
        if member.ended:
            return
        try:
            member.tick(t, wait_s)
        except MemtopError as error:
            if not member.alive():
                self._remove_ended(member)
            # Other errors are temporary, as while a large process is exiting.
            elif member.is_root and member.latest is None and isinstance(error, AccessDenied):
                raise

    def _sleep_until(self, due: float) -> None:
        """Wake early for an exit: a zombie shows how it ended only until its parent collects it."""
        while not self._stopping and (left_s := due - time.monotonic()) > 0:
            # Look for new processes between ticks, unless the next tick is about to do so.
            if left_s > _DISCOVERY_S / 10 and due - self._discovery_due > _DISCOVERY_S / 10:
                if time.monotonic() >= self._discovery_due:
                    self._sample_new_processes()
                    continue
                left_s = self._discovery_due - time.monotonic()
            watches = {each.end_descriptor: each for each in self.tree.running}
            poller = select.poll()
            for descriptor in (self._wake_reader, *watches):
                if descriptor is not None:
                    poller.register(descriptor, select.POLLIN)
            ready = [descriptor for descriptor, _ in poller.poll(max(left_s, 0) * 1000)]
            for descriptor in ready:
                if descriptor != self._wake_reader:
                    self._remove_ended(watches[descriptor])
            if self._wake_reader in ready and os.read(self._wake_reader, 1024):
                self._sample_new_agent()

    def _sample_new_processes(self) -> None:
        for member in self._discover():
            self._sample(member, clock.now(), 0.005)
            self._changed()
        self._run_automatic_actions()

    def _sample_new_agent(self) -> None:
        shown = self.shown
        if shown and not (self._stopping or shown.ended) and shown.latest:
            self._sample(shown, clock.now(), _LONGEST_AGENT_WAIT_S)
            self._changed()

    def _discover(self, *, eager: bool = False) -> list[WatchedProcess]:
        self._discovery_due = time.monotonic() + _DISCOVERY_S
        found = self.tree.discover(eager=eager)
        # On a busy machine, a restarted process can be found before the old one's exit.
        for member in self.tree.running if found else ():
            if not member.alive() and member not in found:
                self._remove_ended(member)
        successors = self.tree.pair_restarts(self.shown)
        if self.shown in successors:
            self.shown = successors[self.shown]
        # A tick chooses again anyway, and choosing among hundreds of processes is costly.
        if found or eager:
            self._refocus(found)
        return found

    def _remove_ended(self, member: WatchedProcess) -> None:
        if member.ended:
            return
        self.tree.remove_ended(member)
        self._automatic.pop(member, None)
        self._verdicts.judge(member)
        if member.is_root and self._target.started_by_memtop:
            self._discover()  # it may have left a daemon
        self._note_if_finished()
        self._changed()

    def _note_if_finished(self) -> None:
        if not (self.tree.has_root or self._target.outlives_roots()):
            self.finished.set()

    def _refocus(self, found: Sequence[WatchedProcess]) -> None:
        shown, running = self.shown, self.tree.running
        best = focus.most_relevant(running)
        if shown is None:
            self.shown = best or next(iter(running), None)
        elif best is None or best is shown or self._pinned:
            return
        elif _is_finished_helper(shown) or focus.should_move(
            shown, best, running, is_new=best in found
        ):
            self.shown = best
            self._verdicts.hurry()

    def _run_automatic_actions(self) -> AutomaticActions | None:
        """Act on the process on show and, with --gc-every, on the other workers of its pool."""
        shown, running = self.shown, self.tree.running
        if self._settings.agent_mode is AgentMode.ON:
            for member in running:
                if isinstance(member.probe, MayHaveIdleAgent):
                    member.probe.use_preloaded_agent()
        if shown is None or shown.ended or (focus.is_launcher(shown.command) and not self._pinned):
            return None
        siblings = focus.pool_siblings(shown, running) if self._settings.gc_every_s else []
        for member in (shown, *siblings[:_MOST_COLLECTED]):
            if member not in self._automatic:
                self._automatic[member] = AutomaticActions(member, self._settings, self._wake)
            self._automatic[member].step()
        return self._automatic[shown]

    def _on_records(self, records: Sequence[Record]) -> None:
        for record in records:
            if isinstance(record, Event) and (
                record.kind in _CHANGES_THE_VERDICT or "returned" in record.data
            ):
                self._verdicts.hurry()
        if threading.current_thread() is not self.thread:
            self._changed()

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_writer, b"!")


def _is_finished_helper(member: WatchedProcess) -> bool:
    """Whether it was a child that succeeded, such as a build step beside the server."""
    return not member.is_root and member.ended is not None and member.ended.data["exit_code"] == 0

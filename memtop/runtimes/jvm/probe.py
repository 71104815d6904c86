"""The probe for a JVM. Its agent is the JVM's own attach listener, which jcmd uses too."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from memtop.model import clock, events
from memtop.model.actions import Action, AgentStatus, Plan
from memtop.model.errors import Refused, TargetError
from memtop.model.records import Event
from memtop.model.units import MIB, format_size
from memtop.probes.abilities import Censuses
from memtop.probes.claims import Claimant
from memtop.probes.probe import Reading
from memtop.process.image import Unreadable
from memtop.process.linux.process import Process
from memtop.runtimes.jvm import checks, folders, helper, protocol, usage
from memtop.runtimes.jvm.claims import JvmClaimant
from memtop.runtimes.jvm.generations import Collector, Generations
from memtop.runtimes.jvm.readings import JvmReader
from memtop.runtimes.jvm.state import Jvm

# For each live MiB of the smallest objects, with some margin for a busy machine.
_PAUSE_S_PER_MIB = {Action.GC: 0.004, Action.HEAP_GRAPH: 0.012}
_LEAST_PAUSE_S = 0.1
# References take eight bytes in a dump, and four in most heaps.
_FILE_BYTES_PER_BYTE, _LEAST_FILE_BYTES = 1.7, 4 * MIB
# Marking takes a bit for every eight bytes of heap, and as much again may go to its stacks.
_MARKING_SHARE, _WORK_BYTES = 1 / 32, 8 * MIB
_SMALL_EDEN_BYTES = 64 * MIB
_COUNTER_PERIOD_S, _MOST_COUNTER_PERIODS = 0.1, 10
# A thread, and the address space of its stack and its malloc arena.
_LISTENER_BYTES, _LISTENER_RESERVED_BYTES = MIB, 66 * MIB
_LISTENER_STAYS = "As after jcmd, the JVM keeps an idle thread and a socket in /tmp until it ends."
_FULL_COLLECTION = "The JVM makes a full collection first, and writes the dump as its own user."


class JvmProbe:
    runtime = "jvm"
    abilities = frozenset((Action.ATTACH, Action.GC, Action.HEAP_GRAPH))
    confirms_attaching = True

    def __init__(self, process: Process) -> None:
        self._process = process
        self._jvm = Jvm(process)
        self._reader = JvmReader(self._jvm)
        self._is_attached = False

    @property
    def version(self) -> str | None:
        return self._reader.version or None

    @property
    def agent(self) -> AgentStatus:
        return AgentStatus(self._is_attached)

    def read(self, t: float, wait_s: float) -> Reading:
        return self._reader.read(t)

    def plan(self, action: Action) -> Plan:
        try:
            checks.check_command(self._process)
            return self._attach_plan() if action is Action.ATTACH else self._pause_plan(action)
        except TargetError as error:
            return Plan(action, refusal=str(error))

    def attach(self) -> None:
        checks.check_command(self._process)
        if not checks.is_listening(self._process):
            checks.check_signal(self._jvm)
            helper.run(self._process)
        self._is_attached = True

    def detach(self) -> None:
        """No connection stays open, and nothing can stop the listener."""
        self._is_attached = False

    def collect(self) -> Event:
        before = self._heap()
        # Under this flag G1 would only begin to mark. A histogram always collects in full.
        is_concurrent = self._jvm.flag("ExplicitGCInvokesConcurrent") != 0
        is_g1 = before is None or before.collector is Collector.G1
        command = "GC.class_histogram" if is_concurrent and is_g1 else "GC.run"
        with self._commanding(Action.GC) as timeout_s:
            began = time.monotonic()
            protocol.ask(self._process, "jcmd", command, timeout_s=timeout_s)
            pause_s, after = time.monotonic() - began, self._heap_after_collecting(before)
        data: dict[str, object] = {"heap_before": None, "heap_after": None}
        if before and after:
            if before.collections[1:] == after.collections[1:]:
                raise TargetError(
                    "The JVM did not collect.", "Native code may be holding an array: try again."
                )
            if before.pause_s is not None and after.pause_s is not None:
                pause_s = after.pause_s - before.pause_s
            left = after.used if after.survived is None else after.survived
            data = {"heap_before": before.used, "heap_after": left}
        data |= {"forced": True, "major": True, "pause_s": round(pause_s, 4)}
        return Event(clock.now(), self._process.pid, events.GC, data=data)

    def write_graphs(self, folder: Path) -> list[Path]:
        parent, output = str(folder.resolve()), folder.resolve() / "main.hprof"
        if not folders.shares_our_files(self._process):
            parent = folders.dump_folder(self._process, self._file_bytes()).path
        with self._commanding(Action.HEAP_GRAPH) as timeout_s:
            helper.run(self._process, parent=parent, output=str(output), timeout_s=timeout_s)
        return [folder / output.name]

    def close(self) -> None:
        self.detach()

    def claimant(self) -> Claimant:
        return JvmClaimant(self._jvm, lambda: self._reader.collector is Collector.Z)

    def censuses(self) -> Censuses:
        from memtop.runtimes.jvm.outside.census import JvmCensuses  # loads numpy

        return JvmCensuses(self._jvm)

    @contextlib.contextmanager
    def _commanding(self, action: Action) -> Iterator[float]:
        """Gives the time to wait for the answer."""
        self.attach()  # a cleaner of /tmp may have removed the socket
        self._reader.is_forcing = True
        try:
            yield 60 + 20 * self._pause_s(action)
        finally:
            self._reader.end_forcing()

    def _attach_plan(self) -> Plan:
        if checks.is_listening(self._process):
            return Plan(Action.ATTACH)
        return Plan(
            Action.ATTACH,
            extra_memory_bytes=_LISTENER_BYTES,
            reserved_bytes=_LISTENER_RESERVED_BYTES,
            risks=checks.check_signal(self._jvm),
            notes=(_LISTENER_STAYS,),
        )

    def _pause_plan(self, action: Action) -> Plan:
        heap = self._heap()
        if action is Action.GC and self._jvm.flag("UseEpsilonGC"):
            raise Refused("This JVM runs Epsilon, which never collects.")
        size = heap.committed if heap else self._process.anonymous_bytes()
        # What survives in the young generation moves to pages that may never have been touched.
        moved = max(0, self._live_bytes() - heap.old_used) if heap else 0
        extra = _WORK_BYTES + int(_MARKING_SHARE * size) + moved
        plan = Plan(action, pause_s=self._pause_s(action), extra_memory_bytes=extra)
        if action is Action.GC:
            return plan
        file_bytes, notes = self._file_bytes(), [_FULL_COLLECTION]
        if not folders.shares_our_files(self._process):
            first = folders.dump_folder(self._process, file_bytes)
            if first.is_in_memory:
                extra += file_bytes
                notes.append(f"For a moment, {format_size(file_bytes)} will be in its tmpfs.")
        return replace(plan, extra_memory_bytes=extra, file_bytes=file_bytes, notes=tuple(notes))

    def _heap(self) -> Generations | None:
        try:
            heap = Generations.of(self._jvm.counters())
        except TargetError:
            return None
        with contextlib.suppress(TargetError, Unreadable):
            return replace(heap, used=usage.used_bytes(self._jvm.structs(), heap))
        # Until the first collection, some collectors count nothing.
        return replace(heap, used=heap.used or heap.committed)

    def _heap_after_collecting(self, before: Generations | None) -> Generations | None:
        """Shenandoah answers first, and updates its counters a moment later."""
        if before is None or before.collector is not Collector.SHENANDOAH:
            return self._heap()
        for _ in range(_MOST_COUNTER_PERIODS):
            time.sleep(_COUNTER_PERIOD_S)
            if (after := self._heap()) is None or after.used < before.used:
                break
        return after

    def _live_bytes(self) -> int:
        if (heap := self._heap()) is None:
            return self._process.anonymous_bytes()
        if heap.survived is None or not any(heap.collections):
            return heap.used
        # Most of a large eden is garbage, and a heap seldom doubles between two collections.
        return min(heap.used, heap.survived + max(heap.survived, _SMALL_EDEN_BYTES))

    def _pause_s(self, action: Action) -> float:
        return _LEAST_PAUSE_S + _PAUSE_S_PER_MIB[action] * self._live_bytes() / MIB

    def _file_bytes(self) -> int:
        return _LEAST_FILE_BYTES + int(_FILE_BYTES_PER_BYTE * self._live_bytes())

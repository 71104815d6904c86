"""Chooses the next census among all processes, and takes it beside the sampling thread."""

import contextlib
import ctypes
import threading
import time
from collections.abc import Container, Sequence

from memtop.heap.work import Cancelled, Work
from memtop.model import clock, events
from memtop.model.errors import TargetError
from memtop.model.records import Event
from memtop.model.text import printable
from memtop.model.units import MIB, format_duration
from memtop.monitor.censuses.allowance import Allowance
from memtop.monitor.censuses.counter import LESSER_PART_OF_LOAN, ProcessCounter
from memtop.monitor.sampling.budget import Budget
from memtop.monitor.targets import focus
from memtop.monitor.targets.own_headroom import own_room_bytes
from memtop.monitor.targets.watched_process import WatchedProcess
from memtop.trend.thresholds import FEWEST_READINGS

# One culprit is worth more than a start on several, so one process comes this much more often.
_FAVOUR = 4.0
# Earlier censuses take a few MiB for each process, so they are kept for only so many.
_MOST_REMEMBERED = 16
# Nobody asked for a census, so it leaves most of the room to the target, and stops if that shrinks.
_PART_OF_ROOM, _LEAST_ROOM_BYTES = 0.5, 32 * MIB
# A census that is nearly paid for may finish, since stopping it would waste what it has cost.
_MOST_OVERRUN = 2.0
# Until there is a verdict, a graph leaves enough of the loan for this many censuses.
_KEPT_FOR_VERDICT = 4
_STOPPING_S = 2.0
_NOTABLE_WAIT_S = 180.0


class CensusSchedule:
    """Runs one census at a time. Only the sampling thread may call `step`."""

    def __init__(self, budget: Budget) -> None:
        # Says why a leak has no culprit yet, when the user can do something about that.
        self.notice = ""
        self._budget = budget
        self._is_closed = False
        self._allowance = Allowance(budget)
        self._thread: threading.Thread | None = None
        self._cancelled = threading.Event()
        self._remembered: list[ProcessCounter] = []
        self._has_warned = False

    def step(self, counters: Sequence[ProcessCounter], shown: WatchedProcess | None) -> None:
        if self._is_closed or not self._budget.share:
            return
        if self._thread and self._thread.is_alive():
            room = own_room_bytes()
            if self._remembered[-1].member.ended or (room is not None and room < _LEAST_ROOM_BYTES):
                self._cancelled.set()
            return
        able = [each for each in counters if _is_worth_counting(each, shown)]
        self._budget.set_aside_for_censuses(bool(able))
        if not able:
            return
        now = time.monotonic()
        leaking = {each.member.command for each in able if each.is_leaking}
        main = max(able, key=lambda each: _rank(each, shown, leaking))
        due = {each: late for each in able if (late := each.lateness(now)) >= 1}
        chosen = max(due, key=lambda each: due[each] * _FAVOUR ** (each is main), default=main)
        # One that was never counted is always the latest, but one count of each shows nothing.
        if main in due and main.grows and main.part_of_loan and main.taken < FEWEST_READINGS:
            chosen = main
        self._start_if_allowed(chosen, is_due=chosen in due, is_main=chosen is main)
        if not (main.is_leaking and main.part_of_loan) or main.findings.name:
            self.notice = ""
        # It stays as it is, since `record` prints each new one.
        elif not self.notice:
            self.notice = _notice(self._allowance.wait_s(main.cost_of_naming_s()))

    def close(self) -> None:
        self._is_closed = True
        self._cancelled.set()
        if self._thread:
            self._thread.join(_STOPPING_S)

    def _start_if_allowed(self, counter: ProcessCounter, *, is_due: bool, is_main: bool) -> None:
        allowance, plain_s = self._allowance, counter.cost_s(with_graph=False)
        graph_s = counter.cost_s(with_graph=True) if is_main and counter.wants_graph else 0.0
        allowance.earn(plain_s + graph_s)
        if is_main and counter.taken and counter.part_of_loan == 1:
            allowance.lend_for(plain_s, graph_s)
        if counter.earlier_key is not None:
            allowance.lend_for_proof()
        if not is_due or _is_busy(counter.member):
            return
        part = min(counter.part_of_loan, 1.0 if is_main else LESSER_PART_OF_LOAN)
        # The verdict comes first. Only a leak's holder is worth saving up for a graph.
        is_awaited = part > 0 and not (graph_s and counter.is_leaking)
        kept_s = 0.0 if counter.is_leaking else _KEPT_FOR_VERDICT * plain_s
        if counter.repeat_if_unchanged():
            return
        if graph_s and allowance.allows_now(graph_s + kept_s):
            self._start(counter, graph_s, with_graph=True)
        elif allowance.allows(plain_s, graph_s) or (
            is_awaited and allowance.allows_now(plain_s, part)
        ):
            self._start(counter, plain_s, with_graph=False)

    def _start(self, counter: ProcessCounter, cost_s: float, *, with_graph: bool) -> None:
        others = [each for each in self._remembered if each is not counter]
        self._remembered = [*(each for each in others if not each.member.ended), counter]
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.pop(0).forget()
        most_s = max(self._allowance.balance_s + self._allowance.loan_s, _MOST_OVERRUN * cost_s)
        self._cancelled.clear()
        thread = threading.Thread(
            target=self._run, args=(counter, with_graph, most_s), name="census", daemon=True
        )
        thread.start()
        # `close` runs on another thread, and can join only one that has started.
        self._thread = thread

    def _run(self, counter: ProcessCounter, with_graph: bool, most_s: float) -> None:
        reading_since: list[float] = []

        def check(_doing: str, _done: float) -> None:
            # The time before the first report goes to loading code, and says nothing of the heap.
            reading_since[:] = reading_since or [time.thread_time()]
            is_stopped = self._is_closed or self._cancelled.is_set()
            if is_stopped or time.thread_time() - reading_since[0] > most_s:
                raise Cancelled

        try:
            room = own_room_bytes()
            work = Work(check, None if room is None else int(room * _PART_OF_ROOM))
            counter.take(work, with_graph=with_graph)
        except (Cancelled, TargetError, OSError, MemoryError):
            pass
        except Exception as error:  # a fault of memtop's own must not end a recording
            self._warn(counter.member, error)
        finally:
            _return_freed_memory()
            self._allowance.charge(time.thread_time())

    def _warn(self, member: WatchedProcess, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            # The error's own text could quote the heap.
            text = printable(f"A count of live objects was skipped: {type(error).__name__}.")
            member.publish([Event(clock.now(), member.pid, events.WARNING, text)])


def _notice(wait_s: float) -> str:
    wait = format_duration(round(wait_s / 60) * 60)
    text = f"Within --budget, naming the holder needs {wait} or more. A larger budget is faster."
    return text if wait_s >= _NOTABLE_WAIT_S else ""


def _is_worth_counting(counter: ProcessCounter, shown: WatchedProcess | None) -> bool:
    member = counter.member
    if not (counter.can_count and member.latest):
        return False
    if member is shown or counter.is_leaking:
        return True
    return counter.has_worked and not focus.is_launcher(member.command)


def _rank(
    counter: ProcessCounter, shown: WatchedProcess | None, leaking: Container[str]
) -> tuple[bool | int, ...]:
    """The process nearest to an answer ranks highest, so that the choice does not wander."""
    grows = counter.grows
    is_shown = counter.member is shown
    # Workers with one command have one leak, whichever of them is the first to show it.
    may_leak = grows and counter.member.command in leaking
    return may_leak, grows, counter.taken if grows else 0, counter.is_leaking, is_shown


def _is_busy(member: WatchedProcess) -> bool:
    """An action, such as a snapshot, needs the memory, and changes what a census would find."""
    if member.acting.acquire(blocking=False):
        member.acting.release()
        return False
    return True


def _return_freed_memory() -> None:
    """glibc would keep what the census has freed. Other C libraries lack the function."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)

"""Reads an isolate's heap and walks it, again and again until the result can be trusted.

A walk is torn when it meets a pointer to no object. One that is not can still be short, if the
program moved a reference from a part that had not been read to one that had. So a walk counts
only when the heap has not changed since, or when it finds no less than the walk before. A census
also counts if it finds just what the last two foretold, which halves the cost of taking many.
"""

import contextlib
import ctypes
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
import psutil

from memtop.heap.work import Work
from memtop.model.errors import Refused, TargetError
from memtop.model.private_files import user_folder
from memtop.model.units import MIB, format_size
from memtop.runtimes.v8.outside.copying import HeapCopy, collections_address, heap_bytes
from memtop.runtimes.v8.outside.isolates import Isolate
from memtop.runtimes.v8.outside.object_layout import Layout, UnknownLayout, describe, type_names
from memtop.runtimes.v8.outside.packing import choose_packing
from memtop.runtimes.v8.outside.roots import Roots
from memtop.runtimes.v8.outside.walk_kernel import Kernel

_LEAST_BYTES = 24 * MIB
# What Python and the kernel's buffers take besides the kernel's budget.
_OVERHEAD_BYTES = 4 * MIB
_MOST_PASSES, _MOST_WALKS, _WALKS_IN_DOUBT = 100, 12, 3
_MARGIN = 0.01
_FALL, _WALKS_IF_SHORT = 0.02, 4
_MOST_TORN_SHARE = 0.001
_OBJECTS_PER_STEP = 1 << 16
_FEWEST_GROUPS, _MOST_GROUPS, _HEAP_BYTES_PER_GROUP = 30_000, 400_000, 8192


class Totals(ctypes.Structure):
    """As in v8_walk.h."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("objects", "live_bytes", "young_bytes", "code_cache_bytes"),
            *("buffer_bytes", "string_bytes"),
            *("torn_references", "doubtful_references", "misfit_type"),
        )
    )


class TornRead(TargetError):
    """The heap could not be read whole."""


def _cache_folder() -> Path:
    return user_folder(platformdirs.user_cache_path, ".cache")


@dataclass(frozen=True)
class Effort:
    """What a read may take. It rests so as to use at most `cpu_share` of one core on average."""

    work: Work = field(default_factory=Work)
    cpu_share: float = 1.0
    spill_folder: Path = field(default_factory=_cache_folder)


class Pace:
    """Reports progress, which never goes back, and lets the caller cancel even while resting."""

    _LONGEST_SLEEP_S = 0.05

    def __init__(self, effort: Effort) -> None:
        self._effort, self.room_bytes = effort, effort.work.room_bytes
        self._began_s, self._began_cpu_s = time.monotonic(), time.thread_time()
        self._doing, self._done = "Reading the heap", 0.0

    def report(self, doing: str | None = None, done: float = 0.0) -> None:
        self._doing, self._done = doing or self._doing, max(self._done, done)
        self._effort.work.report(self._doing, self._done)

    def rest(self, doing: str, done: float) -> None:
        self.report(doing, done)
        cpu_s = time.thread_time() - self._began_cpu_s
        until = self._began_s + cpu_s / self._effort.cpu_share
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, self._LONGEST_SLEEP_S))
            self.report()


@dataclass(frozen=True)
class Walk:
    isolate: Isolate
    roots: Roots
    kernel: Kernel
    totals: Totals
    pace: Pace
    # How often the heap was read and walked before the result could be trusted.
    passes: int
    walks: int


@contextlib.contextmanager
def walked(isolate: Isolate, effort: Effort, *, for_file: bool) -> Iterator[Walk]:
    """Raises `TornRead`, `Refused` for want of room, or `Unsupported`."""
    pages = isolate.pages()
    size = heap_bytes(pages)
    limit = _memory_limit(size if for_file else size // 3, effort.work)
    with Kernel(isolate, limit, effort.spill_folder) as kernel:
        choose_packing(isolate.v8, pages, kernel, for_file=for_file)
        copy = HeapCopy(isolate, pages, kernel)
        del pages
        walker = _Walker(isolate, kernel, copy, Pace(effort), size, for_file)
        earlier = isolate.v8.live_sizes.get(isolate.address, [])
        totals = walker.until_trusted(
            0 if for_file else _foretold(earlier), earlier[-1][1] if earlier else 0
        )
        if not for_file:
            latest = time.monotonic(), totals.live_bytes
            isolate.v8.live_sizes[isolate.address] = [*earlier[-1:], latest]
        yield Walk(isolate, copy.roots, kernel, totals, walker.pace, copy.passes, walker.walks)


def _foretold(earlier: Sequence[tuple[float, int]]) -> float:
    """The live bytes by now, if they have gone on growing as they did. 0 if it is unknown."""
    if len(earlier) < 2:
        return 0
    (first_s, first), (last_s, last) = earlier
    change = (last - first) * (time.monotonic() - last_s) / (last_s - first_s)
    return last + max(change, 0)


def check_layout(isolate: Isolate) -> None:
    """Raises `UnknownLayout` for all that can be found wrong without reading the heap."""
    describe(isolate.v8.binary.constants, Layout(), lambda _: 0)
    collections_address(isolate)
    Roots(isolate, isolate.pages())


def _memory_limit(wanted_bytes: int, work: Work) -> int:
    """Half of the room stays free, since the target may share it and is probably growing."""
    room = psutil.virtual_memory().available if work.room_bytes is None else work.room_bytes
    if room < _LEAST_BYTES:
        raise Refused(
            f"Reading a heap takes at least {format_size(_LEAST_BYTES)}, and memtop has room for "
            f"{format_size(max(room, 0))}.",
            "Run memtop outside the target's memory limit.",
        )
    return min(max(wanted_bytes, _LEAST_BYTES), room // 2) - _OVERHEAD_BYTES


@dataclass
class _Walker:
    isolate: Isolate
    kernel: Kernel
    copy: HeapCopy
    pace: Pace
    heap_bytes: int
    for_file: bool
    walks: int = 0
    misfits: int = 0

    def until_trusted(self, foretold: float, last_bytes: int) -> Totals:
        copy, report = self.copy, self.pace.report
        if self.isolate.v8.memory.is_saved:
            return self._walk_saved()
        # The live bytes of each walk so far. Even a torn one shows that there was that much.
        sizes: list[int] = []
        untorn = 0
        while copy.passes < _MOST_PASSES and self.walks < _MOST_WALKS:
            if not (copy.read_old(self._on_read) and copy.settle(report)):
                continue
            totals = self.walk()
            expected = max(sizes[-_WALKS_IN_DOUBT:], default=0)
            sizes.append(totals.live_bytes)
            if totals.torn_references or totals.misfit_type:
                continue
            is_in_doubt = totals.doubtful_references and self.walks < _WALKS_IN_DOUBT
            is_no_less = totals.live_bytes >= (1 - _MARGIN) * expected
            # Two walks in a row can miss the same reference, so any sign of that calls for more.
            has_fallen = totals.live_bytes < (1 - _FALL) * last_bytes
            may_be_short = has_fallen or copy.was_cut_short
            is_confirmed = untorn >= (_WALKS_IF_SHORT - 1 if may_be_short else 1)
            is_confirmed |= abs(totals.live_bytes - foretold) < _MARGIN * foretold
            if (is_confirmed and is_no_less and not is_in_doubt) or copy.is_unchanged(report):
                return totals
            untorn += 1
        raise self._failure()

    def _walk_saved(self) -> Totals:
        """Reading a core again changes nothing. A few stale pointers are in every heap."""
        self.copy.read_saved(self._on_read)
        totals = self.walk()
        if totals.misfit_type or totals.torn_references > _MOST_TORN_SHARE * totals.objects:
            raise TornRead(
                f"V8's heap is damaged in this core: {totals.torn_references:,} references lead "
                "to no object."
            )
        return totals

    def _on_read(self, done: float) -> None:
        """Later passes do not rest: they must fit between two major collections."""
        if self.copy.passes == 1:
            self.pace.rest("Reading the heap", self._scaled(0.4 * done))
        else:
            self.pace.report()

    def _scaled(self, done: float) -> float:
        return done / 2 if self.for_file else done

    def walk(self) -> Totals:
        self.walks += 1
        groups = min(max(self.heap_bytes // _HEAP_BYTES_PER_GROUP, _FEWEST_GROUPS), _MOST_GROUPS)
        # A file's holders are worked out when it is opened.
        self.kernel.call("begin_walk", 1 if self.for_file else groups, self.for_file)
        totals = Totals()
        while self.kernel.call("continue_walk", _OBJECTS_PER_STEP, totals):
            done = min(totals.live_bytes / max(self.heap_bytes, 1), 1)
            self.pace.rest("Walking the heap", self._scaled(0.4 + 0.5 * done))
        # Objects that are being moved spoil the check too, but not in walk after walk.
        self.misfits = self.misfits + 1 if totals.misfit_type else 0
        if self.misfits == _WALKS_IN_DOUBT:
            names = type_names(self.isolate.v8.binary.constants)
            name = names.get(totals.misfit_type - 1, f"type {totals.misfit_type - 1}")
            raise UnknownLayout(f"objects of {name} do not end where they should")
        return totals

    def _failure(self) -> TornRead:
        if self.kernel.usage().swapped_blocks:
            return TornRead(
                "A part of the heap is swapped out, and reading would bring it back in.",
                "Pass --exact to have V8 do that, and take the snapshot.",
            )
        return TornRead(
            f"The heap changed too fast to be read whole, in {self.copy.passes} attempts.",
            "Try again, or pass --exact to pause the process for a snapshot by V8.",
        )

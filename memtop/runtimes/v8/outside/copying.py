"""Keeps the kernel's copy of a heap in step with a process that goes on running.

Old objects move only in a major collection, and young ones in every collection. So the old pages
are read between two major collections, and then the rest between any two.
"""

import time
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from memtop.heap.kernels import Column
from memtop.model.errors import Unsupported
from memtop.process.linux.usage import cpu_clock_ns
from memtop.runtimes.v8.outside.isolates import Isolate
from memtop.runtimes.v8.outside.layout import COLLECTION_WORDS, Collections, collections_in
from memtop.runtimes.v8.outside.object_layout import UnknownLayout
from memtop.runtimes.v8.outside.pages import NEW_SPACE, PAGE_ALIGNMENT, READ_ONLY_SPACE, Page
from memtop.runtimes.v8.outside.roots import RootKind, Roots
from memtop.runtimes.v8.outside.walk_kernel import Kernel
from memtop.runtimes.v8.outside.words import LOW_HALF, read_words

_PAGES_PER_STEP = 32
_YOUNG_OBJECTS_PER_STEP = 2000
_LATER_LOOKS, _NEWEST_BYTES = 8, 1 << 16
# V8's Heap::HeapState.
_NOT_COLLECTING, _IN_MAJOR_COLLECTION = 0, 2
_SHORTEST_SETTLING_S = 0.2
_LONGEST_WAIT_S, _POLL_S = 2.0, 0.0002


class _Kind(IntEnum):
    """As in v8_copy.h."""

    OLD = 1
    READ_ONLY = 2
    FROM_SPACE = 4


class _Settling(IntEnum):
    COLLECTED = 0
    SETTLED = 1
    BEHIND = 2


class _State(NamedTuple):
    """A major collection spends most of its pause marking, which moves nothing, and a process that
    is short of memory does little else. So reading goes on then, and the walk notices any move."""

    activity: int
    collections: Collections
    counts_word: int

    @property
    def is_moving(self) -> bool:
        return self.activity not in (_NOT_COLLECTING, _IN_MAJOR_COLLECTION)

    @property
    def finished_majors(self) -> int:
        return self.collections.major - (self.activity == _IN_MAJOR_COLLECTION)


class HeapCopy:
    def __init__(self, isolate: Isolate, pages: Sequence[Page], kernel: Kernel) -> None:
        self._isolate, self._kernel, self._memory = isolate, kernel, isolate.v8.memory
        self._collections_address = collections_address(isolate)
        self.roots = Roots(isolate, pages)
        self._majors = -1
        self._steps: list[Column] = []
        self._settled: tuple[Sequence[Page], int, _State] = [], 0, self._state()
        self._pass_s = 0.0
        self._is_busy = self._knows_busy_blocks = False
        self.passes = 0
        # Whether a major collection ended the search for references that the program had moved.
        self.was_cut_short = False

    def read_old(self, on_step: Callable[[float], None]) -> bool:
        """One pass. False if another is needed before the copy can be settled.

        The first is finished whatever happens, since the next then has little to pack. It does not
        follow pointers, so any collection spoils it by putting objects in pages already read.
        """
        before = self._await_calm()
        has_moved, self._majors = self._old_objects_moved(before), before.finished_majors
        pages = self._isolate.pages()
        self.roots.refresh(pages)
        self._begin_pass(
            [(each.address, each.area_end, _kind_of(each)) for each in pages], has_moved
        )
        began_s = time.thread_time()
        for index, step in enumerate(self._steps):
            self._kernel.call("read_pages", step, len(step))
            on_step(index / len(self._steps))
            if self.passes > 1 and self._old_objects_moved(self._state()):
                return False
        if self.passes == 1 and self._state() != before:
            return False
        self._kernel.call("end_pass")
        self._pass_s = time.thread_time() - began_s
        return True

    def read_saved(self, on_step: Callable[[float], None]) -> None:
        """All of a core's heap, in one pass. During a collection both semi-spaces are in use."""
        kernel, pages, is_collecting = self._kernel, self._isolate.pages(), self._state().activity
        self.roots.refresh(pages)
        rows = [
            (page.address, page.area_end, _Kind.OLD if page.space else _Kind.READ_ONLY)
            for page in pages
            if is_collecting or not page.is_from_space
        ]
        self._begin_pass(rows, has_moved=True)
        if is_collecting and max(
            kernel.call("find_moves", each, len(each)) for each in self._steps
        ):
            for mapping in self._memory.mappings():
                if mapping.permissions == "rw-p" and not mapping.inode:
                    kernel.call("find_maps", mapping.start, mapping.end)
        for index, step in enumerate(self._steps):
            kernel.call("read_pages", step, len(step))
            on_step(index / len(self._steps))
        for kind, words in self.roots.read(()).items():
            kernel.call("set_roots", kind, words, len(words))
        kernel.call("end_pass")

    def _begin_pass(self, rows: Sequence[tuple[int, int, _Kind]], has_moved: bool) -> None:
        self._kernel.call("list_pages", np.array(rows, np.uint64), len(rows), has_moved)
        pieces = [
            (at, min(at + PAGE_ALIGNMENT, end))
            for start, end, kind in rows
            if kind != _Kind.FROM_SPACE
            for at in range(start, end, PAGE_ALIGNMENT)
        ]
        starts = range(0, len(pieces), _PAGES_PER_STEP)
        self._steps = [np.array(pieces[at : at + _PAGES_PER_STEP], np.uint64) for at in starts]
        self._knows_busy_blocks = not has_moved
        self.passes += 1

    def is_unchanged(self, on_step: Callable[[], None]) -> bool:
        """Whether all that was read before settling is still so. Then the copy is of one moment."""
        if self._is_busy:
            return False
        for step in self._steps:
            if self._kernel.call("find_changes", step, len(step)):
                return False
            on_step()
        return True

    def settle(self, on_step: Callable[[], None]) -> bool:
        """Read the roots, the young generation and what points into it, all at one time.

        It gives up when the old pages, which were read before, have become too stale.
        """
        deadline = time.thread_time() + max(_SHORTEST_SETTLING_S, 2 * self._pass_s)
        while time.thread_time() < deadline:
            if self._old_objects_moved(now := self._await_calm()):
                return False
            if now.is_moving:
                return False
            cpu_ns = cpu_clock_ns(self._isolate.v8.process.pid)
            if self._attempt(now):
                self._is_busy = False
                self._look_again()
                # It may have run during the attempt, and then had no core while it was looked at.
                self._is_busy |= cpu_clock_ns(self._isolate.v8.process.pid) != cpu_ns
                # Objects move at the end of a major collection, and may be in the copy twice then.
                if now.activity and self._old_objects_moved(self._state()):
                    return False
                if self._is_busy and not self._knows_busy_blocks and self._find_busy(on_step):
                    self._look_again()
                self.was_cut_short = self._old_objects_moved(self._state())
                return True
            on_step()
        return False

    def _find_busy(self, on_step: Callable[[], None]) -> bool:
        """A block that was read once may be one that the program keeps moving a reference to."""
        for step in self._steps:
            if self._old_objects_moved(self._state()):
                return False
            self._kernel.call("find_changes", step, len(step))
            on_step()
        return True

    def _look_again(self) -> None:
        """Notes a few times what the program points at now. See v8_later.h."""
        pages, top, state = self._settled
        for _ in range(_LATER_LOOKS):
            now = self._state()
            self._is_busy |= now != state or bool(now.activity)
            if self._old_objects_moved(now):
                return
            if now != state:
                pages, top, state = self._isolate.young_pages(), 0, now
            has_moved = now != self._settled[2]
            earlier_top, top = top, self._isolate.young_top(pages)
            start = top - 1 - (top - 1) % PAGE_ALIGNMENT
            start = max(earlier_top if start <= earlier_top <= top else start, top - _NEWEST_BYTES)
            newest = self._memory.read_sparse(start, top - start) if top else b""
            roots = self.roots.read({page.address for page in pages})
            # A thread that waits for a core changes nothing, yet is in the middle of its work.
            self._is_busy |= self.roots.may_lack_registers
            moving = (roots[kind] for kind in (RootKind.STACK, RootKind.TASKS, RootKind.HANDLES))
            words = np.concatenate([*moving, np.frombuffer(newest, np.uint64)])
            self._kernel.call("note_later", words, len(words), has_moved)
            self._is_busy |= bool(self._kernel.call("note_changed_slots", has_moved))

    def _state(self) -> _State:
        if not self._isolate.v8.layout.is_at(self._memory, self._isolate.address):
            raise Unsupported("The thread whose heap was being read has ended.")
        words = read_words(self._memory, self._collections_address, COLLECTION_WORDS)
        return _State(words[0] & LOW_HALF, collections_in(words), words[-1])

    def _old_objects_moved(self, now: _State) -> bool:
        return now.finished_majors != self._majors

    def _await_calm(self) -> _State:
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while (now := self._state()).is_moving and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return now

    def _attempt(self, now: _State) -> bool:
        kernel, isolate = self._kernel, self._isolate
        pages = isolate.young_pages()
        young = np.array([page.address for page in pages], np.uint64)
        to_space = sum(not page.is_from_space for page in pages)
        state = (self._collections_address, now.activity, now.counts_word)
        if not kernel.call("begin_settling", *state, young, len(young), to_space):
            return False
        for kind, words in self.roots.read(set(young.tolist())).items():
            kernel.call("set_roots", kind, words, len(words))
        outcome: int = _Settling.BEHIND
        while outcome == _Settling.BEHIND:
            top = isolate.young_top(pages)
            outcome = kernel.call("catch_up", top, _YOUNG_OBJECTS_PER_STEP)
        self._settled = pages, top, now
        return outcome != _Settling.COLLECTED


def collections_address(isolate: Isolate) -> int:
    if (state := isolate.v8.layout.gc_state) is None:
        raise UnknownLayout("its counts of collections were not found")
    return isolate.heap + 8 * state


def _kind_of(page: Page) -> _Kind:
    """A young large object never moves, so it is read like an old one."""
    if page.space == READ_ONLY_SPACE:
        return _Kind.READ_ONLY
    return _Kind.FROM_SPACE if page.space == NEW_SPACE else _Kind.OLD


def heap_bytes(pages: Sequence[Page]) -> int:
    """The room for objects outside the new space."""
    return sum(page.area_end - page.area_start for page in pages if _kind_of(page) == _Kind.OLD)

"""A survey: the costly reading of one process, from which its regions are worked out.

Every survey reads smaps and asks the runtime for its pages. A deep survey also walks every
malloc block; a shallow one follows the free lists instead, where they are short. Between the
surveys of a large process, a recount follows the free lists and does nothing else.
"""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memtop.allocators import registry
from memtop.allocators.allocator import WalkRequest
from memtop.allocators.identify import allocator_names, bundled_allocators
from memtop.ledger import layout, rows
from memtop.ledger.layout import Claim, MappingTotals, Purpose
from memtop.ledger.malloc import FreeListTotals, MallocReader, MallocState, MallocSurvey
from memtop.model import regions, tables
from memtop.model.allocators import AllocatorNames
from memtop.model.errors import AccessDenied, Unsupported
from memtop.model.records import Table
from memtop.probes.claims import BlockClaim, Claimant, Counters, LiveClaim, PageClaim, ProcessView
from memtop.probes.probe import Reading
from memtop.process.image import Unreadable
from memtop.process.linux.process import Process
from memtop.process.linux.smaps import Area, read_smaps
from memtop.process.linux.threads import Thread, read_threads
from memtop.process.spans import merged

_FROM_THE_WALK = (regions.NATIVE, regions.ALLOCATOR_FREE)


@dataclass(frozen=True, slots=True)
class Survey:
    """Sizes are resident anonymous bytes."""

    t: float
    # By the region of each mapping's purpose: `heap` is all of the runtime's own pages, `native`
    # all of malloc's, and `files` the written data of programs.
    pools: Mapping[str, int]
    pages: PageClaim
    blocks: BlockClaim | None = None  # None unless this survey walked every block
    malloc_free: int | None = None
    # The cheap counters at the time, to measure later ticks against.
    live: LiveClaim = dataclasses.field(default_factory=LiveClaim)
    malloc_bytes: int | None = None  # None where no allocator's state is known
    malloc_bytes_are_current: bool = True  # otherwise ticks do not see malloc grow
    # Where malloc's large blocks cannot be told from other mappings, `native` holds both.
    native_holds_other: bool = False
    untouched_bytes: int = 0  # mapped but not resident, in those other mappings
    shared_bytes: int = 0  # resident shared memory, which is in no pool
    free_lists: FreeListTotals | None = None
    allocator: AllocatorNames | None = None
    reads_allocator: bool = False  # whether the main one was walked
    estimated: tuple[str, ...] = ()
    reading: Reading = dataclasses.field(default_factory=Reading)


@dataclass(frozen=True, slots=True)
class Recount:
    free_lists: FreeListTotals
    reading: Reading


class Surveyor:
    """Serves one program, until it calls exec. Only `malloc` may be used from a second thread."""

    def __init__(self, process: Process, claimant: Claimant) -> None:
        self.malloc = MallocReader(process)
        self._process = process
        self._claimant = claimant
        self._threads: dict[int, Thread] = {}
        self._free_lists_are_short = True
        self._census_view: ProcessView | None = None
        self._bundled: Sequence[str] = ()
        self._tmpfs_devices: frozenset[int] | None = None

    def survey(self, t: float, counters: Counters, *, deep: bool, thorough: bool = False) -> Survey:
        """Raises `TargetError`, or `Unreadable` if the process changed too much meanwhile."""
        if deep:
            self._read_threads()
        areas = read_smaps(self._process)
        if not areas and self._process.stat().state == "Z":
            raise Unsupported("Its main thread has ended, so the kernel shows no mappings.")
        if not areas:
            raise Unreadable("the process has no mappings")
        if deep:
            self.malloc.find(areas)
        state = self.malloc.state()
        view = ProcessView(t, self._process, self.malloc.memory, areas, counters, thorough)
        self._census_view = view if self._claimant.takes_census else None
        pages, claims, walked = self._claim(view, state, deep=deep)
        purposes = layout.purposes_of(areas, self._hints(areas, walked))
        totals = layout.add_up(areas, purposes, claims, view.memory)

        allocator = self._name_allocator(areas, totals, state, deep=deep)
        untouched = layout.untouched_bytes(totals)
        read = [each.name for each in state.states] if state else []
        is_unwalked = allocator is not None and allocator.main not in read
        blocks = self._claimant.blocks(view) if walked and deep and not is_unwalked else None
        native_holds_other = is_unwalked and not self._claimant.objects_in_malloc
        if native_holds_other:
            totals = {_as_native(purpose): total for purpose, total in totals.items()}
        found = [Table(t, self._process.pid, tables.MAPS, rows.map_rows(totals))]
        if deep:
            found.append(self._thread_table(t, areas, purposes))
        is_system = str(allocator) == registry.FAMILIES[0].name
        of_malloc = walked.counters() if walked else {}
        figures = _mapping_counters(areas) | _swap_counters(totals, walked) | of_malloc
        return Survey(
            t,
            pools=_by_region(totals, "anonymous"),
            pages=pages,
            blocks=blocks,
            malloc_free=_free_bytes(walked, totals, read, is_unwalked) if walked else None,
            live=self._claimant.live(counters),
            malloc_bytes=state.total_bytes if state else None,
            malloc_bytes_are_current=state is None or state.has_current_total,
            native_holds_other=native_holds_other,
            untouched_bytes=untouched if native_holds_other and is_system else 0,
            shared_bytes=_by_region(totals, "rss")[regions.SHARED],
            free_lists=walked.free_lists if walked else None,
            allocator=allocator,
            reads_allocator=allocator is not None and not is_unwalked,
            estimated=(*_FROM_THE_WALK, *of_malloc) if walked and walked.is_partial else (),
            reading=Reading(figures, tables=(*found, *self._malloc_tables(t, walked))),
        )

    @property
    def can_recount(self) -> bool:
        """A recount cannot tell a runtime's objects from native blocks."""
        return self._free_lists_are_short and not self._claimant.objects_in_malloc

    def recount(self, t: float) -> Recount | None:
        if (state := self.malloc.state()) is None:
            return None
        walked = MallocSurvey({key: each.walk_free_lists() for key, each in state.states.items()})
        reading = Reading(walked.counters(), tables=self._malloc_tables(t, walked))
        return walked.free_lists and Recount(walked.free_lists, reading)

    def census(self) -> Reading:
        """The runtime's census, using the mappings of the last survey."""
        return self._claimant.census(self._census_view) if self._census_view else Reading()

    def _claim(
        self, view: ProcessView, state: MallocState | None, *, deep: bool
    ) -> tuple[PageClaim, list[Claim], MallocSurvey | None]:
        states = state.states if state else {}
        claims: list[Claim] = []
        # The allocators' bounds are read first, so that they are of the same moment as smaps.
        mappings = [area.mapping for area in view.areas] if states else []
        for allocator, each in states.items():
            spans = each.spans(mappings)
            claims += (Claim(*span, layout.arenas_of(allocator.name)) for span in spans.arenas)
            claims += (Claim(*span, layout.ANONYMOUS) for span in spans.foreign)
        pages = self._claimant.pages(view)
        claims += (Claim(*span, layout.RUNTIME_PAGES) for span in merged(pages.spans or ()))
        claims += (Claim(*span, layout.WASM) for span in pages.wasm)
        claims += (Claim(*span, layout.COMPILED_CODE) for span in pages.code)
        if not states:
            self._free_lists_are_short = False
            return pages, claims, None
        visitor = self._claimant.visitor(view) if deep else None
        shares_pages = any(
            area.private < area.rss for area in view.areas if not area.inode and area.anonymous
        )
        walks = {}
        for allocator, each in states.items():
            unclaimed = layout.unclaimed_ranges(view.areas, claims)
            walks[allocator] = walk = each.walk(WalkRequest(unclaimed, shares_pages, deep, visitor))
            claims += (Claim(*span, layout.MMAPPED) for span in walk.large_blocks)
            claims += (
                Claim(*span, layout.arenas_of(allocator.name)) for span in walk.unlisted_arenas
            )
        if deep:
            self._free_lists_are_short = all(each.free_lists_are_short for each in states)
        return pages, claims, MallocSurvey(walks)

    def _read_threads(self) -> None:
        known, self._threads = self._threads, {}
        for thread in read_threads(self._process, stacks=self.malloc.memory is not None):
            # A running thread shows no stack pointer, but its stack has not moved.
            if thread.stack_pointer is None and thread.id in known:
                thread = thread._replace(stack_pointer=known[thread.id].stack_pointer)
            self._threads[thread.id] = thread

    def _hints(self, areas: Sequence[Area], walked: MallocSurvey | None) -> layout.Hints:
        if self._tmpfs_devices is None:
            self._tmpfs_devices = _tmpfs_devices(self._process)
        # An allocator whose own records are swapped out is not found at all.
        may_be_missed = self.malloc.memory is None or any(area.swap for area in areas)
        is_unread = walked.is_partial if walked else may_be_missed
        unread = [
            family
            for family in (registry.FAMILIES if is_unread else ())
            if walked or any(family.is_library(area.path) for area in areas)
        ]
        pointers = (thread.stack_pointer for thread in self._threads.values())
        return layout.Hints(unread, sorted(filter(None, pointers)), self._tmpfs_devices)

    def _name_allocator(
        self,
        areas: Sequence[Area],
        totals: Mapping[Purpose, MappingTotals],
        state: MallocState | None,
        *,
        deep: bool,
    ) -> AllocatorNames | None:
        paths = [purpose.name for purpose in totals if purpose.region == regions.FILES]
        in_use = [each.name for each in state.states] if state else []
        known_in_use = in_use if self.malloc.memory else None
        names = allocator_names(paths, known_in_use, self._bundled)
        unexplained = sum(
            each.anonymous for key, each in totals.items() if key.region == regions.OTHER
        )
        system = registry.FAMILIES[0].name
        # Searching the files pays only for a replaced malloc, or for much unexplained memory.
        if deep and (names is None or (names.main in (*in_use, system) and unexplained > 8 << 20)):
            self._bundled = bundled_allocators(self._process, areas)
            return allocator_names(paths, known_in_use, self._bundled)
        return names

    def _thread_table(self, t: float, areas: Sequence[Area], purposes: Sequence[Purpose]) -> Table:
        stacks = [area for area, each in zip(areas, purposes, strict=True) if each is layout.STACKS]
        pid = self._process.pid
        return Table(
            t, pid, tables.THREADS, rows.thread_rows(pid, [*self._threads.values()], stacks)
        )

    def _malloc_tables(self, t: float, walked: MallocSurvey | None) -> tuple[Table, ...]:
        pid, found = self._process.pid, []
        if walked and walked.arenas:
            found.append(Table(t, pid, tables.ARENAS, rows.arena_rows(walked.arenas)))
        if walked and walked.block_counts is not None:
            found.append(Table(t, pid, tables.BLOCKS, rows.block_rows(walked.block_counts)))
        return tuple(found)


def _as_native(purpose: Purpose) -> Purpose:
    is_anonymous = purpose.region == regions.OTHER and not purpose.name.startswith("/")
    return purpose._replace(region=regions.NATIVE) if is_anonymous else purpose


def _by_region(totals: Mapping[Purpose, MappingTotals], field: str) -> Counter[str]:
    sums: Counter[str] = Counter()
    for purpose, total in totals.items():
        sums[purpose.region] += getattr(total, field)
    return sums


def _mapping_counters(areas: Sequence[Area]) -> dict[str, int]:
    return {
        "mappings": len(areas),
        "pss": sum(area.pss for area in areas),
        "private": sum(area.private for area in areas),
        "huge_pages": sum(area.huge for area in areas),
        "shared_after_fork": sum(
            area.anonymous - area.private
            for area in areas
            if not area.inode and area.anonymous > area.private
        ),
    }


def _swap_counters(
    totals: Mapping[Purpose, MappingTotals], walked: MallocSurvey | None
) -> dict[str, int]:
    swapped = _by_region(totals, "swap")
    if walked:
        # A large block whose first page is swapped out cannot be recognised, but malloc counts it.
        unfound = min(swapped[regions.OTHER], walked.large_bytes_unfound)
        swapped.update({regions.NATIVE: unfound, regions.OTHER: -unfound})
    return {f"swapped_{region}": size for region, size in swapped.items() if size}


def _free_bytes(
    walked: MallocSurvey,
    totals: Mapping[Purpose, MappingTotals],
    read: Sequence[str],
    main_is_unread: bool,
) -> int | None:
    """None where most of the memory may be an unread allocator's, and so may be free."""
    resident = {key: totals.get(layout.arenas_of(key), MappingTotals()).anonymous for key in read}
    pools = _by_region(totals, "anonymous")
    if main_is_unread and 2 * sum(resident.values()) < pools[regions.NATIVE] + pools[regions.OTHER]:
        return None
    return walked.free_of(resident.__getitem__)


def _tmpfs_devices(process: Process) -> frozenset[int]:
    devices = set()
    with contextlib.suppress(AccessDenied, OSError):
        for line in process.read("mountinfo").splitlines():
            if b" - tmpfs " in line:
                major, _, minor = line.split()[2].partition(b":")
                devices.add(int(major) << 32 | int(minor))
    return frozenset(devices)

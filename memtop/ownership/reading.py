"""Walks a process from its roots, reads again what changed meanwhile, and finds what is lost.

A path from the language comes first, then one from a global, a thread or any other memory. A block
is lost only if it was live in every listing, and reading again has stopped finding holders.
"""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import psutil

from memtop.allocators.registry import find_allocators, readable_names
from memtop.heap import native
from memtop.heap.graph import ROOT, EdgeType
from memtop.heap.kernels import NONE, Column
from memtop.heap.native import RootKind
from memtop.heap.work import Work
from memtop.model.errors import Refused, TargetError, Unsupported
from memtop.model.units import MIB, format_size
from memtop.ownership.block_graph import BlockGraph, Sizes
from memtop.ownership.engine import MOST_SOURCES, ClassCallback, Engine, Unreached, span_table
from memtop.ownership.libraries import Libraries, LibraryCache
from memtop.ownership.objects import Objects, Start
from memtop.ownership.program import Program
from memtop.ownership.roots import NativeRoots, Range, Stage
from memtop.process.image import Unreadable
from memtop.process.mappings import HUGE_PAGES, Mapping
from memtop.process.spans import Span, merged, subtract

# Half of the room stays free, since the target may share it. The result is copied out of the rest.
_SHARE_OF_ROOM = 0.3
_LEAST_BYTES = 2 * MIB
_LANGUAGE_ROUNDS, _LAST_ROUNDS = 2, 6
# Reading again has settled when it finds holders for less than this share of what had none.
_SETTLED_SHARE = 0.02
# The user's own variables are followed this far before any library's, and so within a moment. One
# that is rebound all the time would otherwise lead to an object that is gone when its turn comes.
_OWN_LEVELS = 6
_SLICE_BYTES = 64 * MIB


def read_graph(
    program: Program, objects: Objects, work: Work, cache: LibraryCache | None = None
) -> BlockGraph:
    """Every object and block. Raises `TargetError`, and `Refused` if memtop has too little room."""
    return _walk(program, objects, work, cache, is_census=False)


def take_census(
    program: Program, objects: Objects, work: Work, cache: LibraryCache | None = None
) -> BlockGraph:
    """As `read_graph`, but one node stands for most of each group that is held in the same way."""
    return _walk(program, objects, work, cache, is_census=True)


def no_allocator() -> Unsupported:
    return Unsupported(
        f"The process has no blocks from {readable_names()}.",
        "Its mappings can still be watched, snapshotted and compared.",
    )


def _walk(
    program: Program, objects: Objects, work: Work, cache: LibraryCache | None, *, is_census: bool
) -> BlockGraph:
    room = psutil.virtual_memory().available if work.room_bytes is None else work.room_bytes
    try:
        if (limit := int(room * _SHARE_OF_ROOM)) < _LEAST_BYTES:
            raise MemoryError
        libraries = Libraries(program, program.image.mappings(), {} if cache is None else cache)
        engine = Engine(program.image, limit, is_census=is_census)
        with contextlib.closing(engine), contextlib.closing(libraries):
            return _Walk(engine, program, objects, libraries, work).run()
    except MemoryError:
        raise Refused(
            f"Reading the process's blocks needs more memory than the {format_size(max(room, 0))} "
            "that memtop has room for.",
            "Run memtop outside the process's cgroup, or raise the limit.",
        ) from None
    except Unreadable as error:
        cause = f"The process's blocks cannot be listed: {error}."
        raise TargetError(cause, "Try again while it runs.") from None


class _Walk:
    def __init__(
        self, engine: Engine, program: Program, objects: Objects, libraries: Libraries, work: Work
    ) -> None:
        self._engine, self._program, self._objects, self._work = engine, program, objects, work
        self._libraries = libraries
        self._roots = NativeRoots(engine, program, libraries, objects.unnamed_file)
        self._allocators = find_allocators(program.image)[: MOST_SOURCES - 1]
        self._mappings: Sequence[Mapping] = ()
        self._arenas: list[Span] = []
        # A language's own event loop gives epoll descriptors, not pointers.
        has_roots = program.knows_outside_words or objects.language != native.LANGUAGE
        self._is_whole = program.image.knows_pages and has_roots
        self._listed_bytes = 1
        self._name_class = ClassCallback(self._class_text)
        files = span_table((*span, 0) for span in libraries.spans)
        engine.call("set_naming", engine.text(native.BLOCK), self._name_class, files, len(files))

    def run(self) -> BlockGraph:
        engine, objects = self._engine, self._objects
        self._list_blocks()
        if not self._arenas and objects.language == native.LANGUAGE:
            raise no_allocator()
        self._listed_bytes += self._unreached_bytes()
        if decoder := objects.decoder():
            engine.call("set_decoder", np.array(decoder, np.uint64))
            engine.call("survey_fields", Stage.LANGUAGE)
        anchor_holders, anchor_nodes = self._add_anchors()
        if self._follow_language() or len(anchor_nodes):
            self._settle(_LANGUAGE_ROUNDS, with_native_roots=False)
        objects.reject_borrowed(True)
        if objects.leftovers:
            engine.call("unreached", Unreached.OLD_AND_ADOPTED, True, 0)
        while engine.call("resume_stale"):
            self._follow()
        self._follow_native_roots()
        is_settled = self._settle(_LAST_ROUNDS, with_native_roots=True)
        if self._unreached_bytes():
            self._follow_ranges(self._roots.outside_memory())
        self._gather(Unreached.OLD_AND_DOUBTED, RootKind.OTHER_MEMORY, "uncertain references")
        objects.reject_borrowed(False)
        garbage = self._follow_leftovers()
        self._gather(Unreached.OLD_AND_OWN, RootKind.OTHER_MEMORY, "the runtime's own blocks")
        self._gather(Unreached.NEW, RootKind.UNTRACED, "newest blocks")
        is_certain = is_settled and self._is_whole and not engine.totals().swapped_bytes
        remainder = self._unreached_bytes()
        self._gather(Unreached.OLD, RootKind.LOST if is_certain else RootKind.UNTRACED)
        self._roots.locate_largest()
        engine.call("finish")
        self._report()
        heap_bytes, buffer_bytes, native_bytes = (self._sizes() - garbage).tolist()
        return BlockGraph(
            engine,
            objects.language,
            Sizes(heap_bytes, buffer_bytes, native_bytes, remainder if is_certain else None),
            self._roots,
            (anchor_holders, anchor_nodes),
        )

    def _list_blocks(self) -> None:
        engine, image = self._engine, self._program.image
        self._report()
        engine.call("begin_listing")
        arenas = [(*span, 0) for span in merged(self._objects.list_blocks(engine.visitor(0)))]
        self._mappings, cached = image.mappings(), list[int]()
        anonymous = merged(each[:2] for each in self._mappings if _may_be_an_allocators(each))
        for source, allocator in enumerate(self._allocators, start=1):
            self._report()
            unclaimed = subtract(anonymous, (each[:2] for each in arenas))
            listing = allocator.state().list_blocks(
                self._mappings, unclaimed, engine.visitor(source)
            )
            traits = (listing.header_bytes, listing.shares_last_word)
            engine.call(
                "describe_source", source, *traits, listing.measure, listing.measure_context
            )
            spans = subtract(listing.spans, (each[:2] for each in arenas))
            arenas += [(*span, source) for span in spans]
            cached += listing.cached
            self._is_whole &= listing.is_whole
        table = span_table(sorted(arenas))
        engine.call("end_listing", table, len(table), np.array(cached, np.uint64), len(cached))
        self._arenas = [each[:2] for each in arenas]

    def _add_anchors(self) -> tuple[Column, Column]:
        if (anchors := self._objects.anchors()) is None:
            return np.empty(0, np.uint32), np.empty(0, np.uint32)
        engine, holders = self._engine, np.ascontiguousarray(anchors.holder, np.uint32)
        counted, pointers = (
            np.ascontiguousarray(each, np.uint64) for each in (anchors.counted, anchors.pointer)
        )
        engine.call("survey_fields", Stage.VARIABLES)
        engine.call("leave_out", counted, len(counted))
        distinct = np.unique(holders)
        nodes, name = np.zeros(len(distinct), np.uint32), engine.text("(native memory)")
        assert len(holders) == len(pointers) and (holders[1:] >= holders[:-1]).all()
        engine.call("add_anchors", holders, pointers, len(holders), name, nodes)
        return distinct, nodes

    def _follow_language(self) -> bool:
        """Returns whether the language has any objects to start from."""
        engine, starts = self._engine, self._objects.starts()
        for start in starts:
            engine.call("reserve", start.address)
        self._start_at([each for each in starts if each.is_own], _OWN_LEVELS)
        self._start_at([each for each in starts if not each.is_own], 1)
        self._follow()
        while engine.call("resume_deferred"):
            self._follow()
        return bool(starts)

    def _start_at(self, starts: Sequence[Start], levels: int) -> None:
        engine = self._engine
        names = [engine.text(start.name) for start in starts]
        for start, name in zip(starts, names, strict=True):
            engine.call("start_at", start.address, start.tag, name, start.is_own)
        for _ in range(levels):
            while engine.call("follow_level"):
                self._report()
        for start, name in zip(starts, names, strict=True):
            if (node := engine.call("node_at", start.address)) != NONE:
                engine.call("attach", ROOT, EdgeType.SHORTCUT, name, node)

    def _follow_native_roots(self) -> None:
        is_plain = self._objects.language == native.LANGUAGE
        for ranges in self._roots.stages(self._mappings, self._arenas, has_variables=is_plain):
            self._follow_ranges(ranges)

    def _follow_ranges(self, ranges: Sequence[Range]) -> None:
        for table in _slices(ranges):
            self._engine.call("scan_roots", table, len(table))
            self._report()
        self._follow()

    def _follow_leftovers(self) -> Column:
        """Returns the sizes of the garbage."""
        engine, garbage = self._engine, np.zeros(3, np.int64)
        for number, name in enumerate(self._objects.leftovers):
            before, is_garbage = self._sizes(), name == self._objects.garbage
            root = engine.call("add_root", engine.text(name), Stage.LEFTOVERS)
            if is_garbage:
                engine.call("attach", ROOT, EdgeType.WEAK, engine.text(name), root)
            elif name:
                engine.call("attach", ROOT, EdgeType.ELEMENT, root, root)
            engine.call("enter_root", root)
            engine.call("unreached", Unreached.OLD_AND_ADOPTED, True, number)
            self._follow()
            garbage += (self._sizes() - before) * is_garbage
        return garbage

    def _settle(self, rounds: int, *, with_native_roots: bool) -> bool:
        """Read what has changed, until that finds little more. Returns whether it came to that."""
        engine, before = self._engine, self._unreached_bytes()
        quiet_rounds = 0
        for _ in range(rounds):
            if not before:
                return True
            self._list_blocks()
            area = 0
            while area := engine.call("find_changes", area):
                self._report()
            engine.call("begin_mending")
            while engine.call("mend"):
                self._report()
            if with_native_roots:
                self._follow_native_roots()
            after = self._unreached_bytes()
            quiet_rounds = quiet_rounds + 1 if before - after <= _SETTLED_SHARE * before else 0
            # Any one reading may be torn, so a notable part of the process is lost only after two.
            is_notable = with_native_roots and after > _SETTLED_SHARE * self._listed_bytes
            if quiet_rounds >= (2 if is_notable else 1):
                return True
            before = after
        return False

    def _gather(self, which: Unreached, kind: RootKind, name: str = "") -> None:
        """Put unreached blocks under a root, which for the last of them exists even if empty."""
        engine = self._engine
        if which is Unreached.OLD or engine.call("unreached", which, False, 0):
            stage = Stage.LOST if which is Unreached.OLD else Stage.LEFTOVERS
            engine.call("enter_root", self._roots.root(stage, kind, "", name))
            engine.call("unreached", which, True, 0)
            self._follow()

    def _follow(self) -> None:
        while self._engine.call("follow"):
            self._report()
        self._report()

    def _unreached_bytes(self) -> int:
        return self._engine.call("unreached", Unreached.OLD, False, 0)

    def _sizes(self) -> Column:
        totals = self._engine.totals()
        return np.array([totals.language_bytes, totals.buffer_bytes, totals.native_bytes], np.int64)

    def _report(self) -> None:
        if self._engine.totals().is_exhausted:
            raise MemoryError
        done = min(int(self._sizes().sum()) / self._listed_bytes, 1)
        self._work.report("Following references", 0.9 * done)

    def _class_text(self, word: int) -> int:
        """Called from C, which an exception cannot pass."""
        with contextlib.suppress(Unreadable, TargetError):
            if self._objects.names_classes and (name := self._libraries.class_of(word)):
                return self._engine.text(native.block_name(name))
        return 0


def _may_be_an_allocators(mapping: Mapping) -> bool:
    is_anonymous = not mapping.inode or mapping.path == HUGE_PAGES
    return (
        is_anonymous and mapping.permissions == "rw-p" and mapping.path not in ("[heap]", "[stack]")
    )


def _slices(ranges: Sequence[Range]) -> Iterator[Column]:
    """Tables of ranges, each quick enough to scan between two reports of progress."""
    table, size = [], 0
    for first, last, root in ranges:
        for start in range(first, max(last, first + 1), _SLICE_BYTES):
            end = min(start + _SLICE_BYTES, last)
            table.append((start, end, root))
            if (size := size + max(end - start, 0)) >= _SLICE_BYTES:
                yield span_table(table)
                table, size = [], 0
    yield span_table(table)

"""Examines a growing holder in the last snapshot, and picks the class and path to report."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from memtop.heap import kernels, native
from memtop.heap.graph import STRING_TYPES, EdgeType, NodeType
from memtop.heap.kernels import Column
from memtop.heap.language import Leak, Member, Root, Step
from memtop.heap.leaks.growth import HolderGrowth, Measure, byte_growth, change
from memtop.heap.leaks.holders import Holders
from memtop.heap.leaks.paths import NamedPath, name_path
from memtop.heap.leaks.series import HolderSeries
from memtop.model.text import printable

_MOST_MEMBERS = 150
_DEEPEST_OWN_CLASS = 8
# An object that has gained more properties than this is a dictionary, and their names are data.
_FEW_KEYS = 3
# The example from a linked list is this far in: its path shows the repetition but stays short.
_INTO_A_CHAIN = 8
_FAR_INTO_A_CHAIN = 5000
_FEW_REPEATS = 3
_SEARCH_BLOCK = 1 << 15
# The same text takes up to this much more while V8 keeps it in pieces. Whether it does depends on
# the timing of collections, so a cache's strings can swell for seconds on end.
_STRING_FORM_BYTES = 64


@dataclass(frozen=True, eq=False)
class HolderEvidence:
    growth: HolderGrowth
    leak: Leak
    # The class to name, one object of it, and how many each round adds.
    what: str
    node: int
    counts: tuple[int, ...]
    # The kind of thing that the holder itself holds.
    item: str
    path: NamedPath
    location: str | None
    has_own_class: bool
    is_own_holder: bool
    # Whether the holder was missing from the first snapshot.
    is_new: bool

    @property
    def is_own(self) -> bool:
        return self.path.own_from is not None or self.has_own_class


class HolderExaminer:
    def __init__(self, series: HolderSeries, holders: Holders) -> None:
        self._series = series
        self._holders = holders
        self._language = holders.language
        self._first_group = np.unique(series.row_of_group, return_index=True)[1]
        self._own_bytes = byte_growth(series)
        self._total_bytes = series.with_descendants(self._own_bytes)
        self._gained = change(series.count)
        keys = series.over_children(kernels.sums(series.row_of_group, series.is_keyed, series.size))
        self._is_keyed = series.is_keyed & (keys[series.parent] > _FEW_KEYS)[series.row_of_group]

    def as_candidate(self, growth: HolderGrowth) -> HolderGrowth | None:
        """The growth as it should be reported, or None if this kind of holder cannot leak."""
        kind = self._holders.step(self._first_position(growth.row)).kind
        # A root's edges are mostly weak.
        if kind.type == NodeType.SYNTHETIC and growth.measure is not Measure.ITEMS:
            return None
        # A concatenated string refers to its pieces, so its growth is reported in bytes.
        if kind.type in STRING_TYPES:
            if growth.bytes <= _STRING_FORM_BYTES * self._series.count[-1, growth.row]:
                return None
            return replace(growth, measure=Measure.BYTES, counts=(0,) * len(growth.counts))
        return growth if self._language.can_leak(kind) else None

    def examine(self, growth: HolderGrowth, rows: Column) -> HolderEvidence:
        """`rows` are the holder's own, and those that grow under it."""
        series, language, holders = self._series, self._language, self._holders
        members = self._members(growth.row, rows)
        new_objects = sum(member.count for member in members.values() if member.depth == 1)
        # A few new objects do not explain growth in the holder's own size or references.
        if growth.measure is Measure.BYTES or 4 * new_objects < growth.count:
            members = {}
        item = _heaviest(members, [row for row in members if members[row].depth == 1])
        is_chain = item is not None and self._is_long_chain(item)
        if item is not None and series.is_recursive[item] and not is_chain:
            # A list in a shallow tree, such as a module's children, is itself the holder.
            children = [row for row in members if series.parent[row] == item]
            if series.is_item[_heaviest(members, children) or 0]:
                return self.examine(replace(growth, row=item), rows[rows > item])

        holder_position = self._holder_position(growth.row, item)
        root, holder_steps = holders.path(holder_position, self._is_keyed)
        holder = int(holders.tree.order[holder_position])
        nearest_first = sorted(members.values(), key=lambda member: member.depth)
        leak = Leak(
            *(root, holder_steps, holder, nearest_first, growth.count, growth.bytes, is_chain),
            native_bytes=growth.native_bytes,
            block_classes=self._block_classes(rows) if growth.native_bytes else (),
        )
        is_own_holder = name_path(language, root, holder_steps).own_from is not None

        own_class = None
        if item is None:
            node, counts, steps = self._typical_element(growth, holder), growth.counts, holder_steps
            what = language.what(node)
            if node == holder and growth.count:
                what = f"entries in {what}"
            elif node != holder:
                steps = [*steps, Step(node, language.kinds.of(node), EdgeType.ELEMENT, 0)]
        else:
            own_class = self._own_class(members, item)
            function, variable = self._own_code(members, item)
            # The user's function is a more useful name than the runtime's wrapper around it.
            is_wrapper = members[item].step.kind.type in (NodeType.NATIVE, NodeType.CLOSURE)
            named = own_class or (function if is_wrapper else None) or item
            named = self._classed_block(members, item) or named
            node, counts = members[named].step.node, self._counts(members, named)
            what = language.what(node)
            if 4 * sum(counts) < growth.count and growth.measure is Measure.ITEMS:
                what, counts = f"{what} and others", growth.counts
            end = self._typical_position(own_class or variable or function or item)
            root, steps = holders.path(end, self._is_keyed)
        return HolderEvidence(
            growth,
            leak,
            native.block_class(language.kinds.of(node)) or what,
            node,
            counts,
            "" if item is None else language.kind_name(members[item].step.kind),
            name_path(language, root, steps),
            self._location(node, root, steps, len(holder_steps)),
            own_class is not None,
            is_own_holder,
            series.count[0, growth.row] == 0,
        )

    def _block_classes(self, rows: Column) -> list[str]:
        """The C++ classes of several blocks each in these rows. One may be a stale pointer's."""
        block_rows, kinds = self._classed_blocks
        counts = np.bincount(kinds[np.isin(block_rows, rows)])
        all_kinds = self._language.kinds.all
        common = np.flatnonzero(counts >= _FEW_REPEATS).tolist()
        return [native.block_class(all_kinds[kind]) or "" for kind in common]

    @functools.cached_property
    def _classed_blocks(self) -> tuple[Column, Column]:
        """The row and the kind of each block that has a class."""
        kinds, tree = self._language.kinds, self._holders.tree
        has_class = kinds.mask(lambda kind: bool(native.block_class(kind)))
        positions = np.flatnonzero(kernels.look_up(has_class, tree.order))
        rows = self._series.row_of_group[tree.group_at[positions]]
        return rows, kinds.node_kind[tree.order[positions]]

    def _counts(self, members: dict[int, Member], named: int) -> tuple[int, ...]:
        """How many of the named class each round adds. A tree spreads them over several groups."""
        rows = [named]
        if self._series.is_recursive[named]:
            alike = (row for row in members if members[row].step.kind == members[named].step.kind)
            rows = [row for row in alike if self._series.is_recursive[row]]
        return tuple(np.diff(self._series.count[:, rows].sum(axis=1)).tolist())

    def _is_long_chain(self, row: int) -> bool:
        if not self._series.is_recursive[row]:
            return False
        path = self._holders.positions_to(int(self._positions(row, _FAR_INTO_A_CHAIN)[-1]))
        return int(np.count_nonzero(self._rows_at(path) == row)) > _FEW_REPEATS

    def _first_position(self, row: int) -> int:
        return int(self._holders.groups["example"][self._first_group[row]])

    def _rows_at(self, positions: slice | list[int]) -> Column:
        """The series row at each position. 0 for a node that is only a part of a member."""
        tree = self._holders.tree
        rows: Column = (
            self._series.row_of_group.take(tree.group_at[positions]) * tree.is_member[positions]
        )
        return rows

    def _positions(self, row: int, most: int) -> Column:
        """The positions of a row's first members. Searches in blocks, since most come early."""
        found: list[Column] = []
        wanted = min(most, int(self._series.count[-1, row]))
        for start in range(self._first_position(row), len(self._holders.tree.order), _SEARCH_BLOCK):
            found.append(
                start + np.flatnonzero(self._rows_at(slice(start, start + _SEARCH_BLOCK)) == row)
            )
            if sum(map(len, found)) >= wanted:
                break
        return np.concatenate(found)[:most]

    def _typical_position(self, row: int) -> int:
        """A member from the middle, since the first members often predate the leak."""
        count = int(self._series.count[-1, row])
        if count == 1:
            return self._first_position(row)
        index = min(count // 2, _INTO_A_CHAIN) if self._is_in_chain[row] == 1 else count // 2
        return int(self._positions(row, index + 1)[-1])

    @functools.cached_property
    def _is_in_chain(self) -> Column:
        marks = np.where(self._series.is_recursive, 1, kernels.NONE)
        return self._series.inherited(marks)

    def _holder_position(self, holder: int, item: int | None) -> int:
        tree = self._holders.tree
        if item is not None:
            path = self._holders.positions_to(self._typical_position(item))
            for index in np.flatnonzero(self._rows_at(path) == holder)[-1:].tolist():
                return int(path[index])
        positions = self._positions(holder, len(tree.order))
        return int(positions[self._holders.heap.graph.self_size[tree.order[positions]].argmax()])

    def _members(self, holder: int, rows: Column) -> dict[int, Member]:
        rows = rows[(rows != holder) & (self._gained[rows] > 0)]
        rows = np.sort(rows[np.argsort(-self._total_bytes[rows], kind="stable")[:_MOST_MEMBERS]])
        depths = {holder: 0}
        members: dict[int, Member] = {}
        for row in rows.tolist():
            depths[row] = depths.get(int(self._series.parent[row]), _DEEPEST_OWN_CLASS) + 1
            is_near = depths[row] == 1 and len(members) < _DEEPEST_OWN_CLASS
            position = self._typical_position(row) if is_near else self._first_position(row)
            members[row] = Member(
                self._holders.step(position, bool(self._is_keyed[self._first_group[row]])),
                depths[row],
                int(self._gained[row]),
                int(self._own_bytes[row]),
                int(self._total_bytes[row]),
            )
        return members

    def _growing_with(self, members: dict[int, Member], item: int) -> list[int]:
        """The rows that grow in step with the items, nearest and then heaviest first."""
        rows = [
            row
            for row, member in members.items()
            if 2 * member.count >= members[item].count and member.depth <= _DEEPEST_OWN_CLASS
        ]
        return sorted(rows, key=lambda row: (members[row].depth, -members[row].total_bytes))

    def _own_class(self, members: dict[int, Member], item: int) -> int | None:
        for row in self._growing_with(members, item):
            step = members[row].step
            if step.kind.type == NodeType.OBJECT and self._language.is_own(step.node):
                return row
        return None

    def _classed_block(self, members: dict[int, Member], item: int) -> int | None:
        """Among blocks that grow together, those of a known class give the best name."""
        rows = [row for row in members if native.block_class(members[row].step.kind)]
        in_step = [row for row in rows if _FEW_REPEATS * members[row].count >= members[item].count]
        return _heaviest(members, in_step) if native.is_block(members[item].step.kind) else None

    def _own_code(self, members: dict[int, Member], item: int) -> tuple[int | None, int | None]:
        """The user's function among the items, and the variable by which it holds most."""
        rows = self._growing_with(members, item)
        functions = (row for row in rows if members[row].step.kind.type == NodeType.CLOSURE)
        function = next((r for r in functions if self._language.is_own(members[r].step.node)), None)
        if function is None:
            return None, None
        below = {function}
        for row in sorted(rows):
            if self._series.parent[row] in below:
                below.add(row)
        variables = [row for row in below if members[row].step.edge_type == EdgeType.CONTEXT]
        return function, _heaviest(members, variables)

    def _typical_element(self, growth: HolderGrowth, holder: int) -> int:
        """The holder's middle element, or the holder itself if it has none or grows in bytes."""
        graph = self._holders.heap.graph
        edges = np.array(graph.edges(holder), np.int64)
        elements = graph.edge_to[edges[graph.edge_type[edges] == EdgeType.ELEMENT]]
        if growth.measure is Measure.BYTES or not len(elements):
            return holder
        return int(elements[len(elements) // 2])

    def _location(self, node: int, root: Root, steps: list[Step], holder_steps: int) -> str | None:
        """The user's line nearest to the leak: a function that is held, its class, its holder."""
        language = self._language
        functions = [s.node for s in steps[holder_steps:] if s.kind.type == NodeType.CLOSURE]
        own = next((found for found in (*functions, node) if language.is_own(found)), None)
        if own is not None:
            location = language.location(own)
        else:
            location = language.declaration(root, steps[:holder_steps]) or language.location(node)
        return printable(location, 300) if location else None


def _heaviest(members: dict[int, Member], rows: list[int]) -> int | None:
    return max(rows, key=lambda row: members[row].total_bytes, default=None)

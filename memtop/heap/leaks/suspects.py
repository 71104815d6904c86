"""Turns growing holders into suspects: one row for each leak, with its path, pattern and fix."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from memtop.heap import kernels
from memtop.heap.kernels import NONE
from memtop.heap.language import Language, Pattern, Role
from memtop.heap.leaks.advice import pattern_of
from memtop.heap.leaks.evidence import HolderEvidence, HolderExaminer
from memtop.heap.leaks.growth import (
    ENOUGH_ITEMS,
    LARGE_BYTES,
    HolderGrowth,
    Measure,
    byte_growth,
    change,
    find_growth,
    owners,
)
from memtop.heap.leaks.holders import Holders, role_of
from memtop.heap.leaks.paths import NamedPath, name_path
from memtop.heap.leaks.series import HolderSeries
from memtop.heap.native import block_class
from memtop.model.records import Json
from memtop.model.shares import explains
from memtop.model.text import printable
from memtop.model.units import KIB, format_size

# The kernel that counts references between suspects has a bit for each.
MOST_SUSPECTS = 60
# Growth with none of the user's names and no known pattern must be this many times larger.
_UNRECOGNISED_FACTOR = 4


@dataclass(frozen=True, slots=True)
class Suspect:
    what: str
    count_growth: tuple[int, ...]
    bytes_growth: int
    path: NamedPath
    location: str | None
    pattern: Pattern
    # The classes that it adds, with the count and bytes of each.
    holds: tuple[tuple[str, int, int], ...]
    # Other holders of the same objects. The memory is freed only when all of them release it.
    also_held_by: tuple[NamedPath, ...]
    # One of the leaked objects, in the last snapshot.
    node: int
    is_own: bool
    # Which thread's heap, where a snapshot has more than the main one.
    graph: str | None = None
    # The part of `bytes_growth` that is in allocator blocks.
    native_bytes: int = 0
    # The part of the process's growth that it explains. See `shares.with_shares`.
    share: float = 0.0
    # The user's line that adds to the holder.
    added_at: str | None = None
    # As far as the holder itself, where `path` goes on to one of its objects.
    holder_path: NamedPath | None = None

    @property
    def is_answer(self) -> bool:
        """Whether it explains enough of the growth to be called its cause."""
        return explains(self.share)

    @property
    def weight(self) -> int:
        return self.bytes_growth * (_UNRECOGNISED_FACTOR if self.is_own else 1)

    @property
    def summary(self) -> str:
        rounds, count = len(self.count_growth), sum(self.count_growth)
        each = " per round" if rounds > 1 else ""
        size = format_size(self.bytes_growth / rounds)
        if count <= 0:
            return f"{self.what} grows by {size}{each}"
        return f"+{max(1, round(count / rounds)):,} {self.what}{each}, {size}"

    def to_json(self) -> Json:
        return {
            "what": self.what,
            "summary": self.summary,
            "count_growth": list(self.count_growth),
            "bytes_growth": self.bytes_growth,
            "native_bytes": self.native_bytes,
            "share": round(self.share, 4),
            **self.path.to_json(),
            "location": self.location,
            "added_at": self.added_at,
            "pattern": self.pattern.name,
            "fix": self.pattern.fix,
            "holds": [
                dict(zip(("name", "count", "bytes"), row, strict=True)) for row in self.holds
            ],
            "also_held_by": [list(path.names) for path in self.also_held_by],
            "graph": self.graph,
        }


def find_suspects(
    series: HolderSeries, holders: Holders, only_recognised: bool = False
) -> list[Suspect]:
    """`holders` is the last snapshot's. The likeliest suspect comes first.

    `only_recognised` leaves out what has neither a name of the user's nor a known pattern.
    """
    examiner = HolderExaminer(series, holders)
    candidates = [
        growth
        for growth in filter(None, map(examiner.as_candidate, find_growth(series)))
        if _is_enough(growth, factor=1, has_own_class=True)
    ]
    growths = _outermost(series, candidates)[:MOST_SUSPECTS]
    if not growths:
        return []
    owner = owners(series, growths)
    owner[[growth.row for growth in growths]] = np.arange(len(growths))
    is_owned = owner != NONE
    sizes, native = (
        kernels.sums(owner[is_owned], figure[is_owned], len(growths)).tolist()
        for figure in (byte_growth(series), change(series.native_bytes))
    )
    evidence = [
        examiner.examine(
            replace(growth, bytes=sizes[index], native_bytes=max(0, native[index])),
            np.flatnonzero(owner == index),
        )
        for index, growth in enumerate(growths)
    ]
    if only_recognised:
        is_kept = np.array([_is_recognised(part, holders) for part in evidence])
        evidence = [part for part, kept in zip(evidence, is_kept, strict=True) if kept]
        owner[is_owned] = np.where(is_kept, np.cumsum(is_kept) - 1, NONE)[owner[is_owned]]
    leaks = _same_leaks(evidence, _cross_references(series, holders, owner, len(evidence)))
    suspects = list(filter(None, (_suspect(parts, holders) for parts in leaks)))
    return sorted(_with_side_effects(suspects), key=lambda suspect: -suspect.weight)


def _is_enough(growth: HolderGrowth, factor: int, has_own_class: bool) -> bool:
    """One round needs more growth than several do, since it cannot show that growth continues."""
    is_repeated = growth.rounds > 1
    if growth.measure is Measure.FIELDS:
        return growth.bytes >= factor * LARGE_BYTES
    if growth.measure is Measure.BYTES:
        return growth.bytes >= factor**2 * (8 if is_repeated else 32) * KIB
    if growth.count >= factor * ENOUGH_ITEMS:
        is_clear = is_repeated and growth.measure is Measure.ITEMS
        return growth.bytes >= (KIB if factor == 1 else 16 * KIB if is_clear else LARGE_BYTES // 2)
    if is_repeated and has_own_class and min(growth.counts[-growth.rounds :]) >= 2:
        return growth.count >= 6
    return growth.bytes >= factor * LARGE_BYTES // (2 if is_repeated else 1)


def _is_recognised(part: HolderEvidence, holders: Holders) -> bool:
    return part.is_own or pattern_of(part.leak, holders.language).is_specific


def _outermost(series: HolderSeries, growths: list[HolderGrowth]) -> list[HolderGrowth]:
    """Leave out what grows inside objects that are themselves piling up."""
    accumulating = [growth for growth in growths if growth.count >= ENOUGH_ITEMS]
    owner = owners(series, accumulating)
    return [growth for growth in growths if owner[growth.row] == NONE]


def _cross_references(
    series: HolderSeries, holders: Holders, owner: kernels.Column, count: int
) -> kernels.Column:
    """For each pair of suspects, how many of one's objects the other refers to, strings aside."""
    cross_references = np.zeros((count + 1, count + 1), np.uint32)
    if count > 1:
        graph, tree = holders.heap.graph, holders.tree
        suspect_of_group = np.where(owner == NONE, 0, owner + 1).astype(np.uint8)[
            series.row_of_group
        ]
        suspect_of_node = np.zeros(graph.node_count, np.uint8)
        suspect_of_node[tree.order] = kernels.look_up(suspect_of_group, tree.group_at)
        language = holders.language
        counts = language.kinds.mask(lambda kind: role_of(kind, language) is Role.ORDINARY)
        kernels.call(
            "count_cross_references",
            graph.struct,
            suspect_of_node,
            counts,
            count + 1,
            cross_references,
        )
    return cross_references[1:, 1:]


def _same_leaks(
    evidence: Sequence[HolderEvidence], cross_references: kernels.Column
) -> list[list[HolderEvidence]]:
    leak_of = list(range(len(evidence)))
    # Whatever grows under one global, such as a vector's buffer and its elements, is one leak.
    for index, part in enumerate(evidence):
        if part.leak.root.native:
            leak_of[index] = [each.leak.root for each in evidence].index(part.leak.root)
    for first, second in zip(*np.nonzero(cross_references), strict=True):
        one, other = evidence[first], evidence[second]
        # A doubly linked list is entered from both ends, and its halves meet just once.
        is_one_chain = one.leak.is_chain and other.leak.is_chain and one.item == other.item
        fewest = min(one.growth.count, other.growth.count)
        if is_one_chain or (fewest and cross_references[first, second] >= max(2, fewest / 2)):
            kept, dropped = leak_of[first], leak_of[second]
            leak_of = [kept if leak == dropped else leak for leak in leak_of]
    return [
        [part for part, leak in zip(evidence, leak_of, strict=True) if leak == wanted]
        for wanted in dict.fromkeys(leak_of)
    ]


def _suspect(parts: list[HolderEvidence], holders: Holders) -> Suspect | None:
    language = holders.language
    patterns = {part: pattern_of(part.leak, language) for part in parts}
    parts = sorted(
        parts,
        key=lambda one: (not one.is_own_holder, patterns[one].is_side_effect, -one.growth.bytes),
    )
    main = parts[0]
    if language.is_bounded(main.leak):
        return None
    halves = [part for part in parts if part.leak.is_chain and part.item == main.item]
    halves = halves if main.leak.is_chain else [main]
    others = [part for part in parts if part not in halves]
    counts = tuple(map(sum, zip(*(part.counts for part in halves), strict=True)))
    size = sum(part.growth.bytes for part in parts)
    members = [member for part in parts for member in part.leak.members]
    leak = replace(
        main.leak,
        members=members,
        bytes=size,
        native_bytes=min(size, sum(part.leak.native_bytes for part in parts)),
        block_classes=[name for part in parts for name in part.leak.block_classes],
    )
    pattern = pattern_of(leak, language)
    if not pattern.is_specific and pattern.bound_bytes is None:
        pattern = next((patterns[one] for one in others if patterns[one].is_specific), pattern)

    is_own = main.is_own
    # One round cannot tell a library's new table from a leak, and libraries load lazily.
    if not is_own and main.is_new and main.growth.rounds == 1:
        return None
    # A pointer to a block is only inferred. A few blocks change hands between two reads, and among
    # a library's many objects some have a stale pointer to much more.
    is_inferred = 2 * leak.native_bytes > size and sum(counts) <= 0
    if is_inferred and leak.root.native:
        # A global's stale pointer leads to whichever block lies there at the moment.
        if main.growth.rounds == 1 < len(counts):
            return None
    elif is_inferred and not pattern.is_specific and not (is_own and size >= LARGE_BYTES):
        return None
    growth = replace(main.growth, bytes=size)
    if not _is_enough(
        growth, 1 if is_own or pattern.is_specific else _UNRECOGNISED_FACTOR, main.has_own_class
    ):
        return None
    # Only the holder that the walk assigned the objects to has their class among its members.
    named = main if main.leak.members else next((p for p in others if p.leak.members), main)
    location = main.location or named.location
    added_at = language.addition(leak.root, leak.steps) or _only_call(pattern, language)
    if added_at and not (location and language.is_own_file(location)):
        location = printable(added_at, 300)
    return Suspect(
        printable(named.what, 120),
        counts if named is main else named.counts,
        size,
        main.path,
        location,
        pattern,
        _held_classes(parts, holders),
        tuple(part.path for part in others if _is_a_holder_too(part, main))[:5],
        named.node,
        is_own,
        native_bytes=leak.native_bytes,
        added_at=added_at and printable(added_at, 300),
        holder_path=name_path(language, main.leak.root, main.leak.steps),
    )


def _only_call(pattern: Pattern, language: Language) -> str | None:
    """The user's call that starts such a leak. Among several, the graph cannot tell which."""
    calls = language.lines_matching(pattern.call, language.own_files()) if pattern.call else ()
    found = list(itertools.islice(calls, 2))
    return found[0] if len(found) == 1 else None


def _is_a_holder_too(part: HolderEvidence, main: HolderEvidence) -> bool:
    is_holder = part.is_own_holder or part.growth.measure is Measure.ITEMS
    return is_holder and part.path != main.path


def _with_side_effects(suspects: list[Suspect]) -> list[Suspect]:
    """Count each side effect under its cause."""
    causes = [suspect for suspect in suspects if not suspect.pattern.is_side_effect]
    for effect in (suspect for suspect in suspects if suspect.pattern.is_side_effect):
        names = [cause.pattern.name for cause in causes]
        if effect.pattern.name not in names:
            causes.append(effect)
            continue
        cause = causes[index := names.index(effect.pattern.name)]
        size = cause.bytes_growth + effect.bytes_growth
        causes[index] = replace(
            cause,
            bytes_growth=size,
            native_bytes=cause.native_bytes + effect.native_bytes,
            holds=(*cause.holds, *effect.holds),
            also_held_by=(*cause.also_held_by, effect.path),
            is_own=cause.is_own or effect.is_own,
        )
    return causes


def _held_classes(
    parts: Sequence[HolderEvidence], holders: Holders
) -> tuple[tuple[str, int, int], ...]:
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for member in (member for part in parts for member in part.leak.members):
        name = block_class(member.step.kind) or holders.language.class_name(member.step.node)
        name = printable(name, 120)
        counts[name] += member.count
        sizes[name] += member.own_bytes
    return tuple((name, counts[name], size) for name, size in sizes.most_common(6))

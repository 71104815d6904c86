"""Follows one process's holders from census to census, until one explains its growth."""

from dataclasses import dataclass
from itertools import pairwise

from memtop.heap.census import Census
from memtop.model.shares import explains
from memtop.model.units import HOUR_S
from memtop.monitor.censuses.bounds import BoundedHolders
from memtop.monitor.censuses.findings import CONFIRMING_CENSUSES, Findings, Growth
from memtop.monitor.censuses.naming import (
    GraphCounts,
    Name,
    name_from_census,
    name_from_graphs,
)
from memtop.monitor.censuses.tally import Candidate, HolderKey, Tally, growing_holders

_MOST_TALLIES = 5
_MOST_GRAPHS = 3
_MOST_SHARE = 2.0
# Slower growth, as a part of all that is alive, is not looked into unless the verdict is a leak.
_NOTABLE_PART_PER_HOUR = 0.25


@dataclass(frozen=True, slots=True)
class Circumstances:
    """What is known of the process besides its censuses."""

    is_leaking: bool = False
    # How much more memory it can get.
    room_bytes: int | None = None
    # Censuses that are closer together than this replace one another.
    spacing_s: float = 0.0
    # The culprit of the program's last run.
    earlier_key: HolderKey | None = None


class HolderWatch:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._tallies: list[Tally] = []
        self._graphs: list[GraphCounts] = []
        self._bounded: dict[str | None, BoundedHolders] = {}
        self._name: Name | None = None
        self._is_confirmed = False

    def add(self, t: float, census: Census, known: Circumstances) -> Findings:
        bounded_bytes = self._count_bounded(census, known.room_bytes)
        tally = Tally.of(t, census, bounded_bytes)
        self._keep(tally, known.spacing_s)
        total = Growth(tuple((each.t, each.unbounded_bytes) for each in self._tallies))
        grows = total.rate * HOUR_S > _NOTABLE_PART_PER_HOUR * tally.unbounded_bytes
        found = (
            growing_holders(self._tallies) if total.rate > 0 and (grows or known.is_leaking) else []
        )
        bounded = [each for each in found if self._is_bounded(each)]
        candidates = [each for each in found if each not in bounded and self._explains(each, total)]
        self._rename(census, candidates, bounded, known.room_bytes)

        name, earlier = self._name, known.earlier_key
        is_ripe = known.is_leaking or len(self._tallies) >= CONFIRMING_CENSUSES
        is_named = name and name.is_complete and any(each.key == name.key for each in candidates)
        return Findings(
            bounded_bytes if census.heaps else None,
            total,
            grows,
            wants_graph=bool(candidates) and is_ripe and not (is_named or _is_graph(census)),
            name=name if self._is_confirmed else None,
            growth=self._growth_of(name.key) if name else Growth(),
            earlier_growth=Growth() if earlier is None else self._growth_of(earlier),
        )

    def _count_bounded(self, census: Census, room_bytes: int | None) -> int:
        self._bounded = {name: self._bounded.get(name) or BoundedHolders() for name in census.heaps}
        for name, counts in census.heaps.items():
            self._bounded[name].add(counts, room_bytes)
        return sum(each.bytes for each in self._bounded.values())

    def _keep(self, tally: Tally, spacing_s: float) -> None:
        """The window widens as the run goes on, so that a slow or bursty leak shows in it."""
        kept = self._tallies
        if len(kept) == _MOST_TALLIES and kept[-1].t - kept[-2].t < spacing_s:
            kept = kept[:-1]
        self._tallies = [*kept, tally][-_MOST_TALLIES:]

    def _is_bounded(self, candidate: Candidate) -> bool:
        group = candidate.group
        return group is not None and bool(self._bounded[candidate.heap].is_bounded[group])

    def _explains(self, candidate: Candidate, total: Growth) -> bool:
        growth = self._growth_of(candidate.key)
        steps = (Growth(pair).rate for pair in pairwise(growth.points[-CONFIRMING_CENSUSES:]))
        # A holder that gains it all in one step, or far more than the whole process does, has
        # taken over what others held.
        slowest = min(growth.rate, *steps)
        return explains(slowest / total.rate) and growth.rate < _MOST_SHARE * total.rate

    def _growth_of(self, key: HolderKey) -> Growth:
        return Growth(tuple((each.t, each.size_of(key)) for each in self._tallies))

    def _rename(
        self,
        census: Census,
        candidates: list[Candidate],
        bounded: list[Candidate],
        room: int | None,
    ) -> None:
        """A name outlasts a pause in its holder's growth, unless another holder takes over."""
        known, keys = self._name, [each.key for each in candidates]
        stands = known is not None and known.key in keys
        name, graphs = None, self._graphs_until(census)
        if graphs and candidates and not (known and stands and known.is_complete):
            name = name_from_graphs(census, graphs, candidates, bounded)
        if name:
            self._graphs = []
            bounded = bounded + [each for each in candidates if self._is_cache(each, name, room)]
        elif candidates and not stands:
            name = name_from_census(census, candidates[0])
        if name:
            self._is_confirmed &= known is not None and known.key == name.key
            self._name = name
        if self._name and self._name.key in keys and len(self._tallies) >= CONFIRMING_CENSUSES:
            self._is_confirmed = True
        if self._name and any(each.key == self._name.key for each in bounded):
            self._is_confirmed = False

    def _is_cache(self, candidate: Candidate, name: Name, room_bytes: int | None) -> bool:
        key = candidate.key
        if key != name.key or name.bound_bytes is None or not isinstance(key, int):
            return False
        size = self._tallies[-1].size_of(key)
        return self._bounded[candidate.heap].note_cache(key, size, name.bound_bytes, room_bytes)

    def _graphs_until(self, census: Census) -> list[GraphCounts]:
        """Empty unless this census has graphs."""
        if census.heaps and _is_graph(census):
            is_ripe = len(self._tallies) >= CONFIRMING_CENSUSES
            return [GraphCounts(each, each.groups) for each in self._tallies if is_ripe]
        groups = {name: each.holders.groups for name, each in census.heaps.items() if each.holders}
        if groups:
            self._graphs = [*self._graphs, GraphCounts(self._tallies[-1], groups)][-_MOST_GRAPHS:]
        return self._graphs if groups else []


def _is_graph(census: Census) -> bool:
    """Whether its groups are those of a graph, so that every census of the process has one."""
    return all(
        each.holders and each.holders.groups is each.groups for each in census.heaps.values()
    )

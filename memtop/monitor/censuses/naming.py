"""Gives a growing holder its names, line and fix."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memtop.heap.census import Census, SiteCount
from memtop.heap.kernels import Column
from memtop.heap.language import Pattern
from memtop.heap.leaks.paths import NamedPath
from memtop.heap.leaks.series import line_up
from memtop.heap.leaks.shares import with_shares
from memtop.heap.leaks.suspects import Suspect, find_suspects
from memtop.model.culprit import Culprit
from memtop.model.harmless import HIDDEN_KEY
from memtop.model.shares import LOST_PATTERNS
from memtop.model.text import printable
from memtop.monitor.censuses.tally import Candidate, HolderKey, Tally, key_of

_MOST_HOLDER_NAMES = 3
# A graph may give some objects to another holder than a census does, but not most of them.
_MOST_MISMATCH = 3.0


class Name(NamedTuple):
    """`culprit` has no figures yet. Those come from the censuses of the holder under `key`."""

    key: HolderKey
    culprit: Culprit
    # False where a graph could still tell more.
    is_complete: bool
    # The leak's growth as a multiple of that holder's, since others may hold a part of it.
    scale: float = 1.0
    native_part: float = 0.0
    # As `Pattern.bound_bytes`: a graph shows limits that a census does not.
    bound_bytes: int | None = None


class GraphCounts(NamedTuple):
    """The groups of a census's graphs, which do not line up with those of its tally."""

    tally: Tally
    groups: Mapping[str | None, Column]


def name_from_census(census: Census, candidate: Candidate) -> Name | None:
    site: SiteCount | None
    if candidate.group is None:
        site = next(each for each in census.sites if key_of(each) == candidate.key)
    else:
        describe = census.heaps[candidate.heap].describe
        site = describe(candidate.group, candidate.item) if describe else None
    if site is None:
        return None
    path = tuple(printable(name, 120) for name in site.path)
    location = site.location and printable(site.location, 300)
    named = NamedPath(path, None, " > ".join(path))
    culprit = _culprit(printable(site.what, 120), _short_name(path), named, location, site.pattern)
    return Name(candidate.key, culprit, is_complete=candidate.group is None)


def name_from_graphs(
    census: Census,
    graphs: Sequence[GraphCounts],
    candidates: Sequence[Candidate],
    bounded: Sequence[Candidate],
) -> Name | None:
    """The likeliest suspect that is one of the `candidates`. `graphs` ends with the census's."""
    suspects = []
    for heap, counts in census.heaps.items():
        series = [each.groups[heap] for each in graphs if heap in each.groups]
        if counts.holders and len(series) > 1:
            suspects += find_suspects(line_up(series), counts.holders)
    first, last = graphs[0].tally, graphs[-1].tally
    everyone = (*candidates, *bounded)
    grown = {each: last.size_of(each.key) - first.size_of(each.key) for each in everyone}
    grown = {each: size for each, size in grown.items() if size > 0}
    ranked, _ = with_shares(suspects, last.unbounded_bytes - first.unbounded_bytes)
    for suspect in ranked:
        match = _same_holder(suspect, grown, census)
        if match is None or match not in candidates:
            continue
        if _MOST_MISMATCH * grown[match] >= grown.get(candidates[0], 0):
            scale = max(1.0, suspect.bytes_growth / grown[match])
            native_part = suspect.native_bytes / suspect.bytes_growth
            bound_bytes = suspect.pattern.bound_bytes
            return Name(match.key, _as_culprit(suspect), True, scale, native_part, bound_bytes)
    return None


def _same_holder(
    suspect: Suspect, grown: Mapping[Candidate, int], census: Census
) -> Candidate | None:
    """Both were counted at the same moments, so it is the one that grew by as much."""

    def mismatch(candidate: Candidate) -> float:
        return abs(math.log(max(suspect.bytes_growth, 1) / grown[candidate]))

    def is_named_otherwise(candidate: Candidate) -> bool:
        name = name_from_census(census, candidate)
        return not (name and set(name.culprit.path[-1:]) & set(suspect.path.names))

    alike = [each for each in grown if mismatch(each) < math.log(_MOST_MISMATCH)]
    return min(alike, key=lambda each: (is_named_otherwise(each), mismatch(each)), default=None)


def _as_culprit(suspect: Suspect) -> Culprit:
    path, holder = suspect.path, suspect.holder_path or suspect.path
    names = holder.names[holder.own_from :]
    if "…" in path.names and "…" not in names and len(names) > _MOST_HOLDER_NAMES:
        # The links of a list are the runtime's names, and would stand in for the list's own.
        names = names[:2]
    short = _short_name(names) or _short_name(path.names[:2])
    return _culprit(suspect.what, short, path, suspect.location, suspect.pattern)


def _culprit(
    what: str, holder: str, path: NamedPath, location: str | None, pattern: Pattern
) -> Culprit:
    if pattern.name in LOST_PATTERNS:
        # The rest of the path only numbers one of them, and changes from census to census.
        holder, path = "", NamedPath(path.names[:1], None, "".join(path.names[:1]))
    return Culprit(what, holder, path.names, path.text, location, pattern.name, pattern.fix, 0, 0)


def _short_name(names: Sequence[str]) -> str:
    """As the holder would be written in code, without the roots that nobody wrote."""
    written = [name for name in names if not name.startswith("(") and name != "__main__"]
    while written[-1:] == [HIDDEN_KEY]:
        written.pop()
    if len(written) > _MOST_HOLDER_NAMES:
        return f"{written[0]}…{written[-1]}"
    return ".".join(written).replace(".[", "[")

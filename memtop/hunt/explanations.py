"""Closer looks at a rise that the rounds alone cannot settle: a rest, and snapshots."""

import time
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

from memtop.hunt.culprit import GRAPH_ROUNDS, CulpritSearch
from memtop.hunt.evidence import (
    BEYOND_WARM_UP,
    PACE_TOLERANCE,
    Cleared,
    HuntEvidence,
    Key,
    is_small_heap_growth,
)
from memtop.hunt.growth import LEAST_RISE, RoundCourse, RoundGrowth, comparable, in_use, round_ends
from memtop.hunt.rounds import Rounds
from memtop.hunt.workload import Halt
from memtop.model import regions
from memtop.model.shares import LEAST_SHARE
from memtop.model.verdict import Limit
from memtop.trend import thresholds

if TYPE_CHECKING:
    from memtop.heap.compare import Comparison

# Keep-alive sockets and request timeouts commonly hold their memory for five seconds.
_IN_FLIGHT_S = 6.0
_REST_S = 1.0
_MOST_RESTS = 5
_NOTICEABLY_LESS, _GIVEN_BACK = 0.15, 0.75
# A stale pointer can lead to a few dead objects, and those can own megabytes, as a figure does.
_SURELY_ALIVE = 2 * BEYOND_WARM_UP
# Processes that share their code warm up alike, so only this many are examined.
_MOST_EXAMINED = 2
_RETURNED = "It was given back once the work stopped."
_WARMING_UP = "No object of the program accumulates: the runtime is warming up."


class Explanations:
    def __init__(
        self, rounds: Rounds, search: CulpritSearch, halt: Halt, progress: Callable[[str], None]
    ) -> None:
        self.cleared: dict[Key, Cleared] = {}
        self.confirmed: set[Key] = set()
        self.filling: dict[int, str] = {}
        self.live_rates: dict[int, float] = {}
        self._rounds, self._search, self._halt, self._progress = rounds, search, halt, progress
        # How far each region had risen when it was last rested.
        self._rested: dict[Key, float] = {}
        self._examined: set[int] = set()

    def rest(self, evidence: HuntEvidence, began: float) -> None:
        """What the work holds only for a while is given back once it stops; a leak is not."""
        risen = {
            (each.pid, each.name): self._above_lowest(each)
            for each in in_use(evidence.growth, *RoundCourse)
            if each.per_action and (each.grows or self._above_lowest(each) >= BEYOND_WARM_UP)
        }
        risen = {key: rise for key, rise in risen.items() if self._needs_rest(key, rise, evidence)}
        if not risen:
            return
        self._rested |= risen
        self._progress("Resting, to see whether it is given back")
        last = self._rounds.checkpoints[-1]
        self._halt.sleep(began + _IN_FLIGHT_S - time.monotonic() - _REST_S)
        for rest in range(1, _MOST_RESTS + 1):
            self._halt.sleep(_REST_S)
            rested, is_shrinking = self._rounds.measure(), False
            for key, rise in risen.items():
                left = max(0.0, rise + (rested.change_since(last, *key) or 0))
                if left <= (1 - _GIVEN_BACK) * rise:
                    self.cleared[key] = Cleared(_RETURNED, left / last.round)
                elif key in self.cleared:
                    del self.cleared[key]
                is_shrinking |= (
                    LEAST_RISE[key[1]] < left <= (1 - _NOTICEABLY_LESS * rest / 2) * rise
                )
            if not is_shrinking:
                return

    def examine_small_growth(self, evidence: HuntEvidence) -> None:
        """Compiled code and a small leak look alike in the counters, but not in a snapshot."""
        for growth in evidence.of(regions.HEAP):
            has_outgrown = growth.grows and growth.rise >= 2 * BEYOND_WARM_UP
            if has_outgrown and evidence.why_cleared(growth) == _WARMING_UP:
                del self.cleared[growth.pid, growth.name]
        if not all(map(is_small_heap_growth, evidence.uncleared(RoundCourse.GROWS))):
            return
        for growth in filter(self._is_small_and_calm, evidence.uncleared(*RoundCourse)):
            warming = [each for each in self.cleared.values() if each.reason == _WARMING_UP]
            if len(warming) >= _MOST_EXAMINED:
                self.cleared[growth.pid, growth.name] = Cleared("It is warming up, as others are.")
            elif not self.confirmed and growth.pid not in self._examined:
                self._examined.add(growth.pid)
                self._examine(growth)

    def examine_large_growth(self, evidence: HuntEvidence, *, is_last_chance: bool) -> None:
        """A climb that snapshots show at the same pace is a leak, and no garbage.

        They also settle a rise in every round, where there may be no more rounds to do that.
        """
        unclear = evidence.uncleared(RoundCourse.UNCLEAR, RoundCourse.SLOWING) * is_last_chance
        climbing = [*evidence.uncleared(RoundCourse.GROWS), *filter(self._always_rose, unclear)]
        if evidence.leaks() or not climbing or (growth := climbing[0]).rise < BEYOND_WARM_UP:
            return
        if not (comparison := self._search.compare(growth.pid)):
            return
        work = _work_between(comparison, growth)
        expected = sum(each.trend.slope for each in climbing if each.pid == growth.pid) * work
        # A batch that is being filled grows far faster than the process does.
        held = sum(each.bytes_growth for each in comparison.suspects)
        # Work slows down on a busy machine, and then picks up again. A warm-up does not.
        is_slowing = growth.course is RoundCourse.SLOWING
        least = expected * (thresholds.KEPT_PACE[-1] if is_slowing else 1 / PACE_TOLERANCE)
        # A holder that gains while all that is alive does not has only taken over from others.
        gained = min(held, comparison.growth_bytes or 0)
        is_held = least <= gained and held <= expected * PACE_TOLERANCE
        if not is_last_chance and gained < _SURELY_ALIVE and self._awaits_counts(growth, evidence):
            is_held = False
        if is_held or (growth in unclear and self._has_gone_on(growth, evidence)):
            self.confirmed.add((growth.pid, growth.name))
        self.live_rates[growth.pid] = (comparison.growth_bytes or 0) / work * growth.work_per_hour

    def note_filling_cache(self, pid: int, limit: Limit | None) -> None:
        """A cache with a limit is no leak, unless the process cannot hold a full one."""
        comparison = self._search.compared(pid)
        suspects = [each for each in comparison.suspects if each.is_answer] if comparison else []
        bounds = [each.pattern.bound_bytes for each in suspects]
        fits = limit is None or sum(filter(None, bounds)) < limit.bytes
        is_all = 1 - sum(each.share for each in suspects) < 2 * LEAST_SHARE
        if suspects and None not in bounds and fits and is_all:
            self.filling[pid] = f"in {suspects[0].path.text}"

    def _awaits_counts(self, growth: RoundGrowth, evidence: HuntEvidence) -> bool:
        """Whether more rounds will tell it from garbage, by counting the live objects."""
        pid = growth.pid
        has_failed = pid in self._rounds.to_count and pid not in evidence.checkpoints[-1].counted
        return evidence.climbs_like_garbage(pid) and not has_failed

    def _needs_rest(self, key: Key, rise: float, evidence: HuntEvidence) -> bool:
        """A leak may lie under what came back, so a rise that has doubled is rested again."""
        if key in evidence.cleared:
            return evidence.cleared[key].reason == _RETURNED and rise > 2 * self._rested[key]
        return key not in self._rested

    def _always_rose(self, growth: RoundGrowth) -> bool:
        ends = pairwise(round_ends(self._rounds.checkpoints))
        rises = (later.change_since(earlier, growth.pid, growth.name) for earlier, later in ends)
        return all((rise or 0) > growth.least_rise for rise in rises)

    def _has_gone_on(self, growth: RoundGrowth, evidence: HuntEvidence) -> bool:
        """The snapshots took more rounds, so even a rise that no object holds can be seen again."""
        if evidence.may_be_garbage(growth.pid, growth.name):
            return False
        last, now = self._rounds.checkpoints[-1], self._rounds.measure()
        work = now.actions - last.actions if growth.per_action else now.t - last.t
        gained = now.change_since(last, growth.pid, growth.name) or 0
        return gained >= thresholds.KEPT_PACE[0] * growth.trend.slope * work > 0

    def _above_lowest(self, growth: RoundGrowth) -> float:
        sizes = self._sizes(growth)
        return sizes[-1] - min(sizes)

    def _is_small_and_calm(self, growth: RoundGrowth) -> bool:
        """Three snapshots of a heap that fills and empties could all fall on its way up."""
        sizes = self._sizes(growth)
        fall = max(max(sizes[: index + 1]) - size for index, size in enumerate(sizes))
        is_small = is_small_heap_growth(growth) and growth.rise > growth.least_rise
        return is_small and fall < BEYOND_WARM_UP

    def _sizes(self, growth: RoundGrowth) -> list[float]:
        checkpoints = comparable(self._rounds.checkpoints, growth.pid)
        sizes = (each.size(growth.pid, growth.name) for each in checkpoints)
        return [size for size in sizes if size is not None]

    def _examine(self, growth: RoundGrowth) -> None:
        comparison = self._search.compare(growth.pid)
        # What each action holds for a few seconds piles up in quick rounds too.
        if has_rested := bool(comparison and growth.per_action and _explains(comparison, growth)):
            comparison = self._search.compare_after_rest(growth.pid, _IN_FLIGHT_S)
        if comparison is None:
            return
        key = (growth.pid, growth.name)
        if _explains(comparison, growth):
            self.confirmed.add(key)
            self._search.accept(growth.pid)
            self.note_filling_cache(growth.pid, None)
        else:
            # A round that ends at rest has lost what the one before had in flight.
            gains = comparison.object_growth
            bound = sum(gains) / len(gains) if has_rested else max(gains)
            self.cleared[key] = Cleared(_WARMING_UP, max(0, bound))


def _explains(comparison: "Comparison", growth: RoundGrowth) -> bool:
    explained = sum(each.bytes_growth - each.native_bytes for each in comparison.suspects)
    expected = growth.trend.slope * _work_between(comparison, growth)
    return explained > 0 and explained >= LEAST_SHARE * expected


def _work_between(comparison: "Comparison", growth: RoundGrowth) -> float:
    """The process's own work goes on while a snapshot is taken. Actions wait."""
    if growth.per_action:
        return growth.work_per_round * GRAPH_ROUNDS
    first, *_, last = (float(each.sample["t"]) for each in comparison.snapshots)
    return last - first

"""All that a hunt has measured, and what it rules in or out. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memtop.hunt.growth import (
    IN_USE,
    IN_USE_REGIONS,
    Checkpoint,
    RoundCourse,
    RoundGrowth,
    comparable,
    fills_huge_pages,
    in_use,
    trend_over,
)
from memtop.model import regions
from memtop.model.traits import Traits
from memtop.model.units import HOUR_S, MIB
from memtop.model.verdict import Status, Verdict
from memtop.trend.engine import Trend

# A runtime that is still compiling and sizing its caches can account for less than this.
BEYOND_WARM_UP = 2 * MIB
# Snapshots bear out a climb if they show it at a pace within this factor.
PACE_TOLERANCE = 3
RISING = (RoundCourse.GROWS, RoundCourse.UNCLEAR, RoundCourse.SLOWING)

# A process's PID, and one of its regions.
Key = tuple[int, str]


class Cleared(NamedTuple):
    """Why a rise is no leak."""

    reason: str
    # The fastest leak that the same evidence could have missed there, if it rules any out.
    bound_per_round: float | None = None


@dataclass(slots=True)
class HuntEvidence:
    checkpoints: Sequence[Checkpoint]
    growth: Sequence[RoundGrowth]
    # The diagnosis of each process's samples over the same time.
    watched: Mapping[int, Verdict]
    shown_pid: int
    idle: bool = False
    cut_short: str = ""
    obstacles: Mapping[int, str] = field(default_factory=dict)
    # Growth that a closer look explained away, and growth whose holder it found.
    cleared: Mapping[Key, Cleared] = field(default_factory=dict)
    confirmed: Collection[Key] = ()
    traits: Mapping[int, Traits] = field(default_factory=dict)
    # By PID, the name of a cache with a limit that explains the process's growth.
    filling: Mapping[int, str] = field(default_factory=dict)
    # By PID, the bytes an hour by which snapshots showed live memory to grow.
    live_rates: Mapping[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.cleared = dict(self.cleared) | {
            (each.pid, each.name): Cleared("Huge pages are filling a mapping that does not grow.")
            for each in self.growth
            if fills_huge_pages(self.checkpoints, each)
            and not self.traits.get(each.pid, Traits()).allocator.reserves_ahead
        }

    def uncleared(self, *courses: RoundCourse) -> list[RoundGrowth]:
        found = (each for each in in_use(self.growth, *courses) if each.pid not in self.filling)
        return [each for each in found if (each.pid, each.name) not in self.cleared]

    def why_cleared(self, growth: RoundGrowth) -> str:
        return self.cleared.get((growth.pid, growth.name), Cleared("")).reason

    def of(self, name: str) -> list[RoundGrowth]:
        return [each for each in self.growth if each.name == name]

    def leaks(self) -> list[RoundGrowth]:
        """The largest first."""
        return [
            each
            for each in self.uncleared(*RoundCourse)
            if (each.pid, each.name) in self.confirmed
            or (each.grows and not (is_small_heap_growth(each) or self.is_doubtful(each)))
        ]

    def is_doubtful(self, growth: RoundGrowth) -> bool:
        """Whether it may be garbage. Snapshots that showed live growth speak for every region."""
        is_alive = any(pid == growth.pid for pid, _ in self.confirmed)
        return self.may_be_garbage(growth.pid, growth.name) and not is_alive

    def may_be_garbage(self, pid: int, region: str | None) -> bool:
        """A census tells garbage from live objects, but not always what it holds in native code."""
        measured = [each for each in comparable(self.checkpoints, pid) if pid in each.uncollected]
        # Where the census has followed every object into its blocks, garbage is accounted for.
        counted = [each.counted.get(pid, ()) for each in measured]
        is_counted = all(region in each or regions.NATIVE in each for each in counted)
        return (
            pid in self.checkpoints[-1].uncollected and not is_counted and region != regions.STACKS
        )

    def leak_between_collections(self, pid: int) -> Verdict | None:
        """The samples' own verdict, where the rounds cannot tell and no snapshot refutes it."""
        watched = self.watched.get(pid)
        if not (watched and watched.status is Status.LEAK and pid not in self.filling):
            return None
        # Counts of what is alive have begun, and will tell.
        if regions.NATIVE in self.checkpoints[-1].counted.get(pid, ()):
            return None
        expected = (watched.rate_bytes_per_hour or 0) / PACE_TOLERANCE
        is_in_snapshots = watched.region in (regions.HEAP, regions.BUFFERS)
        is_refuted = is_in_snapshots and self.live_rates.get(pid, expected) < expected
        return watched if self.may_be_garbage(pid, watched.region) and not is_refuted else None

    def climbs_like_garbage(self, pid: int) -> bool:
        """Whether a climb may be cycles that wait for their collector.

        Such a collector goes by counts, not bytes, so garbage that outgrows the rest is a leak too.
        """
        climbs = (each for each in self.uncleared(RoundCourse.GROWS) if each.pid == pid)
        rise = sum(each.rise for each in climbs if self.is_doubtful(each))
        if watched := self.leak_between_collections(pid):
            rise = (watched.rate_bytes_per_hour or 0) * watched.span_seconds / HOUR_S
        return BEYOND_WARM_UP <= rise < (self.checkpoints[-1].size(pid, IN_USE) or 0) / 2

    def is_stable_between_collections(self, pid: int) -> bool:
        watched = self.watched.get(pid)
        has_bound = watched is not None and watched.undetectable_bytes_per_hour is not None
        return has_bound and self.watched[pid].status is Status.STABLE

    def bound_per_hour(self, total: RoundGrowth) -> float:
        """The fastest leak that could be hidden in a process. `total` is its memory in use."""
        pid, least = total.pid, total.least_rise
        bounds = [_highest(total.trend) * total.work_per_hour]
        known = {
            name: each.bound_per_round
            for (owner, name), each in self.cleared.items()
            if owner == pid and each.bound_per_round is not None
        }
        if known:
            others = [name for name in IN_USE_REGIONS if name not in known]
            rest = trend_over(self.checkpoints, pid, others, least, total.per_action)
            slope = _highest(rest) + sum(known.values()) / total.work_per_round
            bounds.append(slope * total.work_per_hour)
        if pid in self.checkpoints[-1].uncollected and self.is_stable_between_collections(pid):
            bounds.append(self.watched[pid].undetectable_bytes_per_hour or 0.0)
        return min(bounds)


def _highest(trend: Trend) -> float:
    """Memory that is shrinking may hide a leak as large as the noise."""
    return max(0.0, trend.slope) + trend.margin


def is_small_heap_growth(growth: RoundGrowth) -> bool:
    return growth.name == regions.HEAP and growth.rise < BEYOND_WARM_UP

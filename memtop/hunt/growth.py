"""From the measurements between rounds to what grows, in which process. Pure."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from memtop.diagnosis.rules.leaks import explained_by_huge_pages
from memtop.model import regions
from memtop.model.records import Json, Sample, Table
from memtop.model.units import HOUR_S, KIB, MIB
from memtop.trend.engine import Course, Trend, trend_of
from memtop.trend.thresholds import FEWEST_READINGS

THREADS = "threads"
DOM_NODES = "dom_nodes"
# Counts that show a leak before its bytes do, and the region that it belongs to.
COUNTS = {THREADS: regions.STACKS, DOM_NODES: regions.HEAP}
# The sum of the regions that hold memory in use.
IN_USE = "in_use"

# Below these, a rise is what a runtime and its allocator do by themselves.
LEAST_RISE = {
    regions.HEAP: 32 * KIB,
    regions.BUFFERS: 32 * KIB,
    regions.WASM: 128 * KIB,
    regions.NATIVE: 128 * KIB,
    regions.STACKS: 256 * KIB,
    regions.SHARED: 256 * KIB,
    regions.OTHER: 512 * KIB,
}
IN_USE_REGIONS = tuple(LEAST_RISE)
LEAST_RISE |= {
    regions.HEAP_FREE: 1024 * KIB,
    regions.ALLOCATOR_FREE: 1024 * KIB,
    regions.FILES: 1024 * KIB,
    regions.STORE: 64 * KIB,
    IN_USE: 128 * KIB,
    THREADS: 3,
    DOM_NODES: 10,
}
# Where the allocator cannot be read, its high-water mark is mixed in with what is in use.
_LEAST_RISE_UNREAD = 4 * MIB
_MIXED_WHEN_UNREAD = (regions.NATIVE, regions.OTHER)
# Allocated bytes count as level when they move by less than this share of the resident rise.
_LEVEL_SHARE = 0.1


class RoundCourse(StrEnum):
    """The trend engine's courses, as the result names them."""

    GROWS = "grows"
    LEVEL = "level"
    SLOWING = "slowing"
    UNCLEAR = "unclear"


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """Every process, measured after a collection where one could be forced."""

    t: float
    round: int  # the number of completed rounds
    actions: int  # since the warm-up
    samples: Mapping[int, Sample]
    tables: Mapping[int, Mapping[str, Table]]
    # Processes with a garbage collector that could not be made to run.
    uncollected: frozenset[int] = frozenset()
    # For some of the uncollected, the regions whose size is what a census or a collection left.
    counted: Mapping[int, Collection[str]] = field(default_factory=dict)
    # Processes whose runtime's free pages cannot be told from memory in use.
    opaque: frozenset[int] = field(default=frozenset(), kw_only=True)

    def size(self, pid: int, name: str) -> float | None:
        sample = self.samples.get(pid)
        if sample is None:
            return None
        if name == IN_USE:
            return sum(self.size(pid, region) or 0 for region in IN_USE_REGIONS)
        value = sample.value(name)
        return None if value is None else value + (sample.value(f"swapped_{name}") or 0)

    def change_since(self, earlier: "Checkpoint", pid: int, name: str) -> float | None:
        then, now = earlier.size(pid, name), self.size(pid, name)
        return None if then is None or now is None else now - then


@dataclass(frozen=True, slots=True)
class RoundGrowth:
    pid: int
    name: str
    # Its unit of time is the action, or else the second.
    trend: Trend
    least_rise: float
    per_action: bool
    work_per_hour: float
    work_per_round: float
    # More pages of malloc's blocks are resident, but no more has been allocated.
    only_paged_in: bool = False

    @property
    def course(self) -> RoundCourse:
        if self.trend.course is Course.UNSETTLED:
            return RoundCourse.SLOWING if self.trend.shape == "slowing" else RoundCourse.UNCLEAR
        return RoundCourse.GROWS if self.trend.climbs else RoundCourse.LEVEL

    @property
    def grows(self) -> bool:
        return self.trend.climbs

    @property
    def rise(self) -> float:
        """An unsettled rise may be one jump, which no line shows."""
        is_unsettled = self.trend.course is Course.UNSETTLED
        return max(self.trend.rise, self.trend.gain) if is_unsettled else self.trend.rise

    @property
    def noise(self) -> float:
        """The smallest rise that could have been told from noise."""
        return max(self.least_rise, self.trend.margin * self.trend.span)

    @property
    def per_hour(self) -> float:
        return self.trend.slope * self.work_per_hour

    def to_json(self) -> Json:
        slope = self.trend.slope
        return {
            "pid": self.pid,
            "region": self.name,
            "course": self.course.value,
            "bytes_per_action": round(slope, 1) if self.per_action else None,
            "bytes_per_round": round(slope * self.work_per_round),
            "bytes_per_hour": round(self.per_hour),
            "error_bytes_per_round": round(self.trend.margin * self.work_per_round),
        }


def measure_growth(checkpoints: Sequence[Checkpoint], per_action: bool) -> list[RoundGrowth]:
    """For every figure of every process that is still there at the end."""
    if len(checkpoints) < 2:
        return []
    first, last = checkpoints[0], checkpoints[-1]
    work = [each.actions if per_action else each.t - first.t for each in checkpoints]
    per_hour = work[-1] / (last.t - first.t) * HOUR_S
    whole_rounds = next(index for index, each in enumerate(checkpoints) if each.round == last.round)
    per_round = work[whole_rounds] / last.round if last.round else work[-1]
    found = []
    for pid in last.samples:
        # Behind an inspector, a page shows no native memory, and so none of its allocator's.
        shows_native = any(last.size(pid, name) is not None for name in _MIXED_WHEN_UNREAD)
        is_unknown = last.size(pid, regions.ALLOCATOR_FREE) is None or pid in last.opaque
        unread = shows_native and is_unknown
        for name, least in LEAST_RISE.items():
            if unread and name in (*_MIXED_WHEN_UNREAD, IN_USE):
                least = _LEAST_RISE_UNREAD
            trend = trend_over(checkpoints, pid, [name], least, per_action)
            if not math.isfinite(trend.margin):
                continue
            growth = RoundGrowth(pid, name, trend, least, per_action, per_hour, per_round)
            if growth.grows and name == regions.NATIVE and _only_paged_in(checkpoints, pid):
                growth = replace(growth, trend=trend.doubted("paged_in"), only_paged_in=True)
            found.append(growth)
    return found


def comparable(checkpoints: Sequence[Checkpoint], pid: int) -> list[Checkpoint]:
    """Sizes with garbage and without cannot share a series, so one kind is left out."""
    present = [each for each in checkpoints if pid in each.samples]
    counted = [each for each in present if pid in each.counted]
    is_counted_lately = all(pid in each.counted for each in present[-FEWEST_READINGS:])
    if 2 * len(counted) >= len(present) or is_counted_lately:
        return counted
    return [each for each in present if pid not in each.counted]


def trend_over(
    checkpoints: Sequence[Checkpoint],
    pid: int,
    names: Sequence[str],
    least: float,
    per_action: bool,
) -> Trend:
    """The trend of the sum of these figures."""
    work, sizes = [], []
    for each in comparable(checkpoints, pid):
        if known := [size for name in names if (size := each.size(pid, name)) is not None]:
            work.append(each.actions if per_action else each.t - checkpoints[0].t)
            sizes.append(sum(known))
    return trend_of(work, sizes, least)


def _only_paged_in(checkpoints: Sequence[Checkpoint], pid: int) -> bool:
    """Half-filled blocks, such as sharp's, become more resident as they reuse old pages."""
    middle, last = checkpoints[len(checkpoints) // 2], checkpoints[-1]
    resident = last.change_since(middle, pid, regions.NATIVE)
    allocated = last.change_since(middle, pid, "malloc_in_use")
    if resident is None or allocated is None or regions.NATIVE in last.counted.get(pid, ()):
        return False
    # An array that doubles fills one large block for a long time between two allocations.
    fits_a_large_block = resident <= sum(
        last.size(pid, name) or 0 for name in ("mmapped_bytes", "large_block_bytes")
    )
    return abs(allocated) < _LEVEL_SHARE * resident and not fits_a_large_block


def fills_huge_pages(checkpoints: Sequence[Checkpoint], growth: RoundGrowth) -> bool:
    """Huge pages account for the rise, inside a mapping that the process had already asked for."""
    first, last, pid = checkpoints[0], checkpoints[-1], growth.pid
    # Other allocators reserve far ahead, and an array that doubles is a leak in `native`.
    if growth.name != regions.OTHER or last.size(pid, regions.ALLOCATOR_FREE) is None:
        return False
    resident, huge, asked = (
        last.change_since(first, pid, name) for name in (growth.name, "huge_pages", "data_size")
    )
    if not resident or huge is None or asked is None:
        return False
    return resident > 0 and explained_by_huge_pages(resident, huge, [asked])


def round_ends(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """After the warm-up, and then after each round."""
    ends: dict[int, Checkpoint] = {}
    for checkpoint in checkpoints:
        ends.setdefault(checkpoint.round, checkpoint)
    return list(ends.values())


def last_round_change(checkpoints: Sequence[Checkpoint], growth: RoundGrowth) -> float | None:
    ends = round_ends(checkpoints)
    return ends[-1].change_since(ends[-2], growth.pid, growth.name) if len(ends) > 1 else None


def in_use(growths: Sequence[RoundGrowth], *courses: RoundCourse) -> list[RoundGrowth]:
    """The regions of memory in use that take one of `courses`, the largest rise first."""
    found = [each for each in growths if each.name in IN_USE_REGIONS]
    return sorted((each for each in found if each.course in courses), key=lambda each: -each.rise)

"""Divides the measured growth among the stacks whose samples survived."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from memtop.blame.native.attribution import Attribution, Calls
from memtop.blame.native.callers import Callers
from memtop.blame.native.census import FullWalk, covers
from memtop.blame.native.growth import LARGE_BLOCK_BYTES, BlockGrowth, SizeClass
from memtop.blame.native.survival import SampledBlock
from memtop.blame.native.watcher import SamplingResult
from memtop.blame.result import BREAKPOINTS, LEAST_SAMPLES, PAGE_FAULTS, Stack
from memtop.blame.trend import steady_growth
from memtop.model.units import KIB

# A block counts only once it has lived for this share of the run, since it may be temporary.
AGEING_SHARE = 0.2

_LEAST_CLASS_SAMPLES = 2
_RATE_TOLERANCE = 3
_WELL_EXPLAINED, _AMPLE_SAMPLES = 0.95, 25
_MOST_UNSURE = 0.05
_RESIZE_STEPS = 6
_MOST_STACKS = 400
# A healthy managed runtime keeps this much for compiled code and caches as it warms up.
_LEAST_RUNTIME_BYTES = 512 * KIB


@dataclass(slots=True)
class _Tally:
    weight: float = 0.0
    samples: float = 0.0


Tallies = defaultdict[Calls, _Tally]


class Apportioning:
    def __init__(self, attribution: Attribution, growth: BlockGrowth, span_s: float) -> None:
        self._attribution, self._growth, self._span_s = attribution, growth, span_s
        self._growth_bytes = growth.malloc_bytes + growth.mapped_bytes
        self._assigned: dict[str, Tallies] = defaultdict(lambda: defaultdict(_Tally))
        self._survivors: dict[Calls, list[SampledBlock]] = defaultdict(list)
        self._large_explained = self._unsure_samples = 0.0

    def add_blocks(self, evidence: SamplingResult, last: FullWalk) -> None:
        t = last.point.t
        kept: dict[Calls, float] = defaultdict(float)
        freed: dict[Calls, float] = defaultdict(float, evidence.survival.freed)
        by_class: dict[SizeClass, Tallies] = defaultdict(lambda: defaultdict(_Tally))
        most_bytes: dict[SizeClass, float] = defaultdict(float)
        for block, chance, is_reliable in evidence.survival.survivors(
            last.live, t, t - AGEING_SHARE * self._span_s
        ):
            kept[block.calls] += chance
            freed[block.calls] += 1 - chance
            if block.stack_copy and 2 * chance > 1:
                self._survivors[block.calls].append(block)
            if chance and (size_class := self._growth.class_of(block.size)):
                site = evidence.sites.by_address[block.site]
                tally = by_class[size_class][block.calls]
                tally.weight += chance * block.size / site.watched_s
                tally.samples += chance
                self._unsure_samples += chance * (not is_reliable)
                most_bytes[size_class] += chance * block.size / site.running_s * self._span_s
        self._attribution.record(kept, freed)
        for size_class, tallies in by_class.items():
            # If the survivors are too few to explain the growth, the rest stays unexplained.
            is_enough = _RATE_TOLERANCE * most_bytes[size_class] >= size_class.bytes
            size = size_class.bytes if is_enough else most_bytes[size_class]
            if self._assign(BREAKPOINTS, tallies, size, _LEAST_CLASS_SAMPLES) and _is_large(
                size_class
            ):
                self._large_explained += size
        if self._assign(
            BREAKPOINTS, _growing_reallocs(evidence.resizes), self._growth.resized_bytes
        ):
            self._large_explained += self._growth.resized_bytes

    def add_page_faults(
        self,
        faults: Iterable[tuple[int, Calls]],
        last: FullWalk,
        is_resident: Callable[[int], bool],
    ) -> None:
        large, mapped = Tallies(_Tally), Tallies(_Tally)
        for address, calls in faults:
            for spans, tallies in ((last.large, large), (last.mapped, mapped)):
                if covers(spans, address) and is_resident(address):
                    tallies[calls].weight += 1
                    tallies[calls].samples += 1
        growth = self._growth
        self._assign(PAGE_FAULTS, mapped, growth.mapped_bytes)
        if self._large_explained < growth.large_bytes / 2:
            self._assign(PAGE_FAULTS, large, growth.large_bytes - self._large_explained)
            # The same blocks must not count once by their size and again by their pages.
            by_size = growth.resized_bytes + sum(c.bytes for c in growth.classes if _is_large(c))
            self._growth_bytes += growth.large_bytes - by_size

    @property
    def growth_bytes(self) -> float:
        return max(self._growth_bytes, self._growth.large_bytes)

    @property
    def is_conclusive(self) -> bool:
        """Whether more samples would hardly change the answer."""
        if not self.growth_bytes:
            return not self._growth.has_risen
        tallies = [tally for each in self._assigned.values() for tally in each.values()]
        explained = sum(tally.weight for tally in tallies) >= _WELL_EXPLAINED * self.growth_bytes
        samples = sum(tally.samples for tally in tallies)
        is_reliable = samples >= _AMPLE_SAMPLES and self._unsure_samples <= _MOST_UNSURE * samples
        return explained and is_reliable

    def stacks(self, callers: Callers | None = None) -> list[Stack]:
        assigned = [
            (tally, calls, method)
            for method, tallies in self._assigned.items()
            for calls, tally in tallies.items()
        ]
        by_runtime = sum(
            tally.weight for tally, calls, _ in assigned if self._attribution.is_runtime(calls)
        )
        if by_runtime < _LEAST_RUNTIME_BYTES:
            assigned = [each for each in assigned if not self._attribution.is_runtime(each[1])]
        assigned.sort(key=lambda each: -each[0].weight)
        return [
            replace(
                self._attribution.stack(calls, tally.weight, round(tally.samples), method),
                called_from=callers.of(self._survivors[calls]) if callers else None,
            )
            for tally, calls, method in assigned[:_MOST_STACKS]
        ]

    def _assign(
        self, method: str, tallies: Tallies, size: float, least: int = LEAST_SAMPLES
    ) -> bool:
        if not size or sum(tally.samples for tally in tallies.values()) < least:
            return False
        total = sum(tally.weight for tally in tallies.values())
        for calls, tally in tallies.items():
            assigned = self._assigned[method][calls]
            assigned.weight += size * tally.weight / total
            assigned.samples += tally.samples
        return True


def _is_large(size_class: SizeClass) -> bool:
    return size_class.ranges[0][0] >= LARGE_BLOCK_BYTES


def _growing_reallocs(resizes: Mapping[Calls, list[tuple[float, int]]]) -> Tallies:
    """The stacks whose realloc sizes keep rising. realloc ends each sample, so none survives."""
    found = Tallies(_Tally)
    for calls, samples in resizes.items():
        if len(samples) >= _RESIZE_STEPS:
            steps = np.array(
                [
                    np.median(each, axis=0)
                    for each in np.array_split(np.array(sorted(samples)), _RESIZE_STEPS)
                ]
            )
            if np.all(np.diff(steps[:, 0]) > 0) and (
                grown := steady_growth(steps[:, 0].tolist(), steps[:, 1:])[0]
            ):
                found[calls] = _Tally(float(grown), len(samples))
    return found

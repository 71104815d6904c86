"""What grew, sorted into classes of block size.

Samples only divide a class among its sites. The bytes come from the walks, which count every
block, so they depend neither on how long the windows are open nor on the slowdown within them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from memtop.blame.native.census import WalkTotals
from memtop.blame.trend import LEAST_POINTS, noise, steady_growth
from memtop.model.units import KIB, MIB
from memtop.trend.engine import trend_of

LEAST_BYTES = 16 * KIB
LARGE_BLOCK_BYTES = 128 * KIB

_LEAST_MAPPED_BYTES = MIB
_LEAST_BLOCKS = 4
_OWN_CLASS_SHARE = 0.05
_POWERS = 64


@dataclass(frozen=True, slots=True)
class SizeClass:
    ranges: tuple[tuple[int, int], ...]  # inclusive
    bytes: float

    def holds(self, size: int, slack: int = 0) -> bool:
        return any(low - slack <= size <= high for low, high in self.ranges)


@dataclass(frozen=True, slots=True)
class BlockGrowth:
    classes: tuple[SizeClass, ...] = ()  # a size belongs to the first class that covers it
    resized_bytes: float = 0.0  # in no class: blocks that grow move from size to size
    large_bytes: float = 0.0  # resident, in blocks with a mapping of their own
    mapped_bytes: float = 0.0
    # Malloc holds more than it did, steadily or not. A process that waited for a CPU rises in fits.
    has_risen: bool = False

    @property
    def malloc_bytes(self) -> float:
        return sum(each.bytes for each in self.classes) + self.resized_bytes

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return [span for each in self.classes for span in each.ranges]

    def class_of(self, size: int) -> SizeClass | None:
        return next((each for each in self.classes if each.holds(size)), None)

    def could_hold(self, least: int, most: int) -> bool:
        """Whether blocks of any size in this range grow."""
        return any(each.holds(least, most - least) for each in self.classes)


def measure(points: Sequence[WalkTotals]) -> BlockGrowth:
    if len(points) < LEAST_POINTS:
        return BlockGrowth()
    times = [point.t for point in points]
    resident = steady_growth(times, [(each.large_bytes, each.mapped_bytes) for each in points])
    large, mapped = (float(each) if each >= _LEAST_MAPPED_BYTES else 0.0 for each in resident)
    sizes = sorted({size for point in points for size in point.block_counts})
    if not sizes:
        return BlockGrowth(mapped_bytes=mapped)
    held = np.array(
        [[size * point.block_counts.get(size, 0) for size in sizes] for point in points], float
    )
    classes = _classes(times, np.array(sizes), held)
    in_classes, totals = sum(each.bytes for each in classes), held.sum(axis=1, keepdims=True)
    # Some sizes may grow only at the expense of others.
    jitter = float(noise(times, totals)[0])
    most = float(totals[-1, 0] - totals[0, 0]) + jitter
    if in_classes < LEAST_BYTES or most < in_classes / 4:
        classes, in_classes = [], 0.0
    resized = float(steady_growth(times, totals)[0]) - in_classes
    is_material = resized >= max(LEAST_BYTES, in_classes / 4)
    has_risen = trend_of(times, totals[:, 0], LEAST_BYTES).gain >= LEAST_BYTES + jitter
    return BlockGrowth(tuple(classes), resized if is_material else 0.0, large, mapped, has_risen)


def _classes(
    times: Sequence[float], sizes: NDArray[np.int64], held: NDArray[np.float64]
) -> list[SizeClass]:
    """A major size is its own class. Others go by power of two, with minor groups merged."""
    by_size = steady_growth(times, held)
    by_size[by_size < _LEAST_BLOCKS * sizes] = 0
    powers = np.log2(sizes).astype(int)
    scale = max(by_size.sum(), _by_power(times, held, powers).sum())
    own = (by_size > 0) & (by_size >= _OWN_CLASS_SHARE * scale)
    classes = [
        SizeClass(((int(size), int(size)),), float(grown))
        for size, grown in zip(sizes[own], by_size[own], strict=True)
    ]
    # Beside a size that churns, a small leak shows in its own size but not in its power of two.
    by_power = np.maximum(
        _by_power(times, held[:, ~own], powers[~own]),
        np.bincount(powers[~own], by_size[~own], _POWERS),
    )
    pooled = [
        SizeClass(((1 << power, (2 << power) - 1),), float(grown))
        for power, grown in enumerate(by_power)
        if grown
    ]
    if minor := [each for each in pooled if each.bytes < _OWN_CLASS_SHARE * scale]:
        rest = SizeClass(tuple(each.ranges[0] for each in minor), sum(each.bytes for each in minor))
        pooled = [*(each for each in pooled if each not in minor), rest]
    return classes + pooled


def _by_power(
    times: Sequence[float], held: NDArray[np.float64], powers: NDArray[np.int64]
) -> NDArray[np.float64]:
    grown = steady_growth(times, [np.bincount(powers, row, _POWERS) for row in held])
    return np.where(grown >= _LEAST_BLOCKS * 2.0 ** np.arange(_POWERS), grown, 0.0)

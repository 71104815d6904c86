"""The readings of one figure, and their low points."""

from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from memtop.model.trace import Floats
from memtop.trend import thresholds

Integers = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Curve:
    """Readings without gaps, in order of time."""

    t: Floats
    y: Floats

    def __len__(self) -> int:
        return len(self.t)

    @property
    def span(self) -> float:
        return float(self.t[-1] - self.t[0]) if len(self) else 0.0

    @property
    def rise(self) -> float:
        return float(self.y[-1] - self.y[0]) if len(self) else 0.0

    @property
    def falls(self) -> Floats:
        """How far each reading lies below the highest before it."""
        return np.maximum.accumulate(self.y) - self.y

    def between(self, start: float = -np.inf, end: float = np.inf) -> "Curve":
        kept = slice(self.t.searchsorted(start, "left"), self.t.searchsorted(end, "right"))
        return Curve(self.t[kept], self.y[kept])

    def covering(self, start: float) -> "Curve":
        """From the last reading before `start`, so that even a sparse curve shows a change."""
        first = max(0, min(int(self.t.searchsorted(start, "right")) - 1, len(self) - 2))
        return Curve(self.t[first:], self.y[first:])

    def lows(self, count: int) -> "Curve":
        """The low point of each of `count` windows, which leaves out garbage and bursts."""
        if len(self) <= count or not self.span:
            return self
        window, starts, sizes = self._windows(count)
        chosen = np.lexsort((self.y, window))[starts + (sizes >= thresholds.LARGE_WINDOW)]
        return Curve(self.t[chosen], self.y[chosen])

    def without_fall(self) -> "Curve":
        """Take out the largest fall, unless it is the last step, or as deep as a sawtooth's."""
        steps, waits = np.diff(self.y), np.diff(self.t)
        at = int(np.argmin(steps))
        if steps[at] >= 0 or at == len(steps) - 1:
            return self
        # numpy's median takes ten times as long on so few.
        usual = median(steps.tolist()) / (median(waits.tolist()) or np.inf)
        fall = usual * waits[at] - steps[at]
        if fall > self.rise / 2:
            return self
        return Curve(self.t, self.y - fall * (np.arange(len(self)) <= at))

    def means(self, count: int) -> "Curve":
        _, starts, sizes = self._windows(count)
        return Curve(
            np.add.reduceat(self.t, starts) / sizes, np.add.reduceat(self.y, starts) / sizes
        )

    def _windows(self, count: int) -> tuple[Integers, Integers, Integers]:
        """The window of each reading, and the first reading and the size of each window."""
        # Half by time and half by count, so that neither a gap nor a dense stretch takes over.
        position = (self.t - self.t[0]) / self.span + np.arange(len(self)) / (len(self) - 1)
        window = np.minimum((position * (count / 2)).astype(np.int64), count - 1)
        sizes = np.bincount(window)
        sizes = sizes[sizes > 0]
        return window, np.cumsum(sizes) - sizes, sizes

"""What a process's censuses have shown so far, and what follows from that and its verdict."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

from memtop.model import regions
from memtop.model.culprit import Culprit
from memtop.model.shares import explains
from memtop.model.units import HOUR_S
from memtop.model.verdict import Status, Verdict

if TYPE_CHECKING:
    from memtop.monitor.censuses.naming import Name

# A holder must explain the growth from each to the next of this many censuses.
CONFIRMING_CENSUSES = 3
# A culprit stays until its share is this many times too small, so that it does not come and go.
_HYSTERESIS = 2
# A holder has stopped growing once it gains under this part of what it gained in the last run.
_STOPPED_PART = 0.1


@dataclass(frozen=True, slots=True)
class Growth:
    # The time of each census, and the bytes then.
    points: tuple[tuple[float, int], ...] = ()

    @property
    def rate(self) -> float:
        """Bytes a second. Censuses count no garbage, so the ends are as good as a fitted line."""
        if len(self.points) < 2:
            return 0.0
        (first_t, first), (last_t, last) = self.points[0], self.points[-1]
        return (last - first) / max(last_t - first_t, 1e-3)

    @property
    def rises(self) -> int:
        """How many of the latest steps in a row went up."""
        sizes = [size for _, size in reversed(self.points)]
        pairs = enumerate(pairwise(sizes))
        return next((at for at, (later, earlier) in pairs if later <= earlier), len(sizes[1:]))


@dataclass(frozen=True, slots=True)
class Findings:
    bounded_bytes: int | None = None
    # Of all that is alive and not bounded, and whether that is fast enough to look into.
    total: Growth = Growth()
    grows: bool = False
    wants_graph: bool = False
    # The holder that has explained that growth over three censuses, and its own growth.
    name: "Name | None" = None
    growth: Growth = Growth()
    # Of the holder that was the culprit in the program's last run.
    earlier_growth: Growth = Growth()

    def culprit(self, verdict: Verdict | None, *, is_standing: bool) -> Culprit | None:
        """Growth alone names nobody, since healthy programs grow too: it takes a leak."""
        may_leak = (Status.LEAK, Status.UNDECIDED) if is_standing else (Status.LEAK,)
        if not (self.name and verdict and verdict.status in may_leak):
            return None
        rate = self.growth.rate * self.name.scale * HOUR_S
        # A census does not see all memory, so the verdict may know of more growth.
        judged = (verdict.rate_bytes_per_hour or 0) - (verdict.rate_error_bytes_per_hour or 0)
        share = rate / max(rate, self.total.rate * HOUR_S, judged, 1)
        if verdict.region == regions.STORE or not explains(share * _HYSTERESIS**is_standing):
            return None
        points = self.growth.points
        native_bytes = self.name.native_part * self.name.scale * (points[-1][1] - points[0][1])
        return replace(
            self.name.culprit,
            share=round(share, 3),
            rate_bytes_per_hour=round(rate),
            native_bytes=round(native_bytes),
            growth=points,
        )

    def still_grows(self, earlier: Culprit) -> bool | None:
        """Whether the culprit of the last run grows in this one. None while that is not clear."""
        now = self.name and self.name.culprit
        is_same = now and (now.what, now.holder) == (earlier.what, earlier.holder)
        growth = self.growth if is_same else self.earlier_growth
        least_rate = _STOPPED_PART * earlier.rate_bytes_per_hour / HOUR_S
        if len(growth.points) < 4:
            return None
        if growth.rate >= least_rate:
            return True if growth.rises >= 3 else None
        # A holder that is not found may have been renamed or moved, unless nothing grows at all.
        is_found = growth.points[-1][1] > 0
        return False if is_found or self.total.rate < least_rate else None

"""Whether a series keeps rising: the one trend engine.

The model is a level, plus load that comes and goes above it, plus autocorrelated noise. The level
is a straight line since its last change point. Low points of windows remove the load, `fit_line`
gives the slope and its interval, and the change point is found by Lepski's method: the stretch
is lengthened backwards for as long as its interval meets those of all shorter ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from math import hypot, inf, log2, sqrt

import numpy as np
from numpy.typing import ArrayLike

from memtop.trend import thresholds
from memtop.trend.curve import Curve
from memtop.trend.line import Line, fit_line


class Course(Enum):
    # The interval lies above zero, and the rise is large enough, spread out and not fading.
    CLIMBING = auto()
    # Higher than it was, and neither shown to keep rising nor seen to stop.
    UNSETTLED = auto()
    # No rise that matters has shown. `high` says how fast a one could still be hiding.
    LEVEL = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Trend(Line):
    """The line since the change point, which is `since`. Slopes are per unit of time."""

    course: Course
    shape: str | None
    # What the low points gained over the whole run, and the last of them.
    gain: float
    last_low: float

    @property
    def climbs(self) -> bool:
        return self.course is Course.CLIMBING

    @property
    def rises(self) -> bool:
        return self.course in (Course.CLIMBING, Course.UNSETTLED)

    def doubted(self, shape: str) -> "Trend":
        return replace(self, course=Course.UNSETTLED, shape=shape)


UNKNOWN = Trend(0.0, inf, 0.0, 0.0, 0.0, Course.UNKNOWN, None, 0.0, 0.0)


def trend_of(
    times: ArrayLike, values: ArrayLike, least: float, among: int = 1, noise: float = 0.0
) -> Trend:
    """`times` ascend, in any unit. `least` is the smallest rise of `values` that matters.

    A caller that searches many series for one that climbs says `among` how many. One that
    knows the `noise` of its readings can be shown a level by two of them, but not a climb.
    """
    curve = Curve(np.asarray(times, float), np.asarray(values, float))
    if len(curve) < (2 if noise else thresholds.FEWEST_READINGS) or not curve.span:
        return UNKNOWN
    start, end, last = float(curve.t[0]), float(curve.t[-1]), float(curve.y[-1])
    if (spread := float(np.ptp(curve.y))) <= least * thresholds.RESOLUTION:
        # Most figures hardly move, and a live verdict must be cheap.
        margin = (spread + noise) / curve.span
        return Trend(0.0, margin, start, end, last, Course.LEVEL, "flat", 0.0, last)
    lows = curve.lows(2 * thresholds.WINDOWS[0])
    # The windows widen with the run, so a look at it is a new one only once the run has doubled.
    lines = _stretches(curve, lows, least, log2(len(curve)) * among, noise)
    line = _since_change_point(lines)
    course, shape = _course(curve, lows, lines, line, least)
    gain, low = lows.rise, float(lows.y[-1])
    if shape == "recent_rise" and (late := _late_climb(curve, lows, least)):
        return replace(late, shape="late_onset", gain=gain, last_low=low)
    return Trend(line.slope, line.margin, line.since, end, line.last, course, shape, gain, low)


def _stretches(curve: Curve, lows: Curve, least: float, looks: float, noise: float) -> list[Line]:
    """A line through each stretch that ends now, shortest first."""
    # Where nothing has moved by enough to matter, two stretches will do.
    is_calm = np.ptp(curve.y) < least
    shares = thresholds.STRETCHES[2:3] if is_calm else thresholds.STRETCHES
    latest_start = max(0, len(curve) - thresholds.FEWEST_READINGS)
    starts = curve.t.searchsorted(curve.t[-1] - curve.span * np.array(shares))
    lines, falls = [], lows.falls
    # Under a sawtooth, a reading lies up to one step above the true low.
    steps = np.sort(np.diff(curve.y))
    resolution = max(least * thresholds.RESOLUTION, min(steps[len(steps) // 2], -steps[0]) * 2)
    for start in sorted({0, *np.minimum(starts, latest_start).tolist()}, reverse=True):
        part = Curve(curve.t[start:], curve.y[start:])
        if not part.span:
            continue
        fit = partial(fit_line, looks=looks * thresholds.CHOICES[start > 0], noise=noise)
        line = _narrowest_line(part, fit, resolution)
        drift = thresholds.DRIFT * line.slope * sqrt(curve.span / part.span)
        margin = max(hypot(line.margin, drift), float(resolution) / part.span)
        # A movement no larger than an earlier fall may be part of a cycle, unless it spans one.
        # The robust line passes over a fall in its first quarter, so that counts as earlier.
        begun = float(part.t[0]) + part.span / 4
        fall = float(falls[: lows.t.searchsorted(begun) + 1].max())
        if start and fall > 2 * lows.between(begun).falls.max(initial=0):
            margin = max(margin, 2 * min(abs(line.slope), fall / part.span))
        end = float(part.t[-1])
        last = line.last + line.slope * (end - line.until)
        lines.append(Line(line.slope, margin, float(part.t[0]), end, last))
    return lines


def _narrowest_line(
    curve: Curve, fit: Callable[[list[float], list[float]], Line], resolution: float
) -> Line:
    def fitted(points: Curve) -> Line:
        return fit(points.t.tolist(), points.y.tolist())

    many, few = thresholds.WINDOWS
    line = fitted(lows := curve.lows(many))
    if line.margin <= max(resolution / curve.span, thresholds.DRIFT * line.slope):
        return line
    # A climb may have one setback, as when a runtime drops the code of its start-up.
    if len(lows) > few and (mended := lows.without_fall()) is not lows:
        shifted = fitted(mended)
        if shifted.margin < min(line.margin / 2, shifted.slope / 3):
            return shifted
    if len(curve) <= many:
        return line
    line = min(line, fitted(curve.lows(few)), key=lambda each: each.margin)
    # Under even noise means are the more precise. They follow load too, so they may only refine.
    means = fitted(curve.means(many))
    if line.low <= means.low and means.high <= line.high:
        return replace(line, slope=means.slope, margin=means.margin)
    return line


def _since_change_point(lines: list[Line]) -> Line:
    low, high, best = -inf, inf, lines[0]
    for line in lines:
        low, high = max(low, line.low), min(high, line.high)
        if low > high:
            break
        best = min(line, best, key=lambda each: each.margin)
    return best


def _course(
    curve: Curve, lows: Curve, lines: list[Line], line: Line, least: float
) -> tuple[Course, str]:
    latest = lines[0]
    # What was never given back.
    kept = Curve(lows.t, np.minimum.accumulate(lows.y[::-1])[::-1])
    marks = curve.t[0] + curve.span * np.arange(1, 4) / 4
    paces = np.diff(np.interp(marks, kept.t, kept.y)) / (curve.span / 4)
    pace = min(each.slope + each.margin / 4 for each in lines[:2])
    if latest.span > curve.span / 2.5:
        # Among so few readings, no stretch is short enough to show the last quarter.
        pace = min(pace, (4 * kept.covering(marks[-1]).rise + least) / curve.span)
    is_fading = all(pace < paces * thresholds.KEPT_PACE)
    # A slight change of pace does not undo what had risen before it.
    alike = (each.span for each in lines if abs(each.slope - line.slope) <= abs(line.slope) / 2)
    if line.slope >= line.margin / 2 and line.slope * max(alike) >= least:
        if line.last - lows.y[-1] > max(line.rise / 4, line.margin * line.span / 2):
            return Course.UNSETTLED, "partial_fall"
        if is_fading:
            return Course.UNSETTLED, "slowing"
        if _is_two_jumps(kept.between(line.since)):
            return Course.UNSETTLED, "recent_rise"
        if line.low > 0 and len(curve) >= thresholds.FEWEST_READINGS:
            return Course.CLIMBING, _climbing_shape(curve, lows, line)
        return Course.UNSETTLED, "noisy_rise"
    before = lows.between(end=latest.since)
    if len(before) and lows.y[-1] - before.y.max() >= max(least, before.falls.max()):
        return Course.UNSETTLED, "slowing" if is_fading else "recent_rise"
    return Course.LEVEL, _level_shape(curve, lows, line, least)


def _is_two_jumps(kept: Curve) -> bool:
    steps, waits = np.diff(kept.y), np.diff(kept.t)
    if len(steps) < 3 or not waits.all():
        return False
    # A large step after a long gap in the readings is no jump.
    jumps = np.sort(steps - np.median(steps / waits) * waits)
    return bool(jumps[-2:].sum() >= thresholds.JUMPS_SHARE * kept.rise)


def _climbing_shape(curve: Curve, lows: Curve, line: Line) -> str:
    before = lows.between(end=line.since)
    if line.span <= curve.span / 2 and before.rise < line.slope * before.span / 4:
        return "late_onset"
    steps = np.diff(lows.between(line.since).y)
    return "staircase" if np.median(np.abs(steps)) < steps.mean() / 4 else "slope"


def _late_climb(curve: Curve, lows: Curve, least: float) -> Trend | None:
    """A climb in the last part of a long run counts once it has added half of the level."""
    level = lows.between(end=float(curve.t[-1]) - curve.span * thresholds.STRETCHES[0]).y.max()
    tail = curve.between(float(curve.t[curve.y <= level][-1]))
    if tail.span > curve.span / 2:
        return None
    trend = trend_of(tail.t, tail.y, max(least, level / 2))
    return trend if trend.climbs else None


def _level_shape(curve: Curve, lows: Curve, line: Line, least: float) -> str:
    gain, falls = line.last - lows.y[0], curve.falls
    if gain >= max(least, lows.falls.max()):
        jumps = np.sort(np.diff(lows.y)[2:])[-2:]
        return "step" if jumps.sum() >= thresholds.JUMPS_SHARE * gain else "warm_up"
    if falls.max() < 2 * least:
        return "flat"
    if np.count_nonzero(np.diff(falls > falls.max() / 2)) > 3:
        return "sawtooth"
    return "spike" if curve.y.max() - curve.y[0] >= falls.max() / 2 else "falling"

"""A conclusion in words: the summary and the evidence."""

from collections.abc import Iterator

from memtop.diagnosis.readings import Readings
from memtop.diagnosis.rules.collected import UNCOLLECTED
from memtop.diagnosis.rules.conclusion import THROTTLED, UNSURVEYED, Conclusion, pooled_plateau
from memtop.diagnosis.rules.growth import RegionGrowth, RegionTrends
from memtop.diagnosis.rules.leaks import is_filling
from memtop.diagnosis.tables import growing_rows
from memtop.model import events, regions, tables
from memtop.model.text import printable
from memtop.model.units import HOUR_S, format_change, format_duration, format_size
from memtop.model.verdict import Limit, Pool, Status
from memtop.trend.engine import Course

_YOUNG_S = 120.0
# Below this a PID is a container's, which a restart keeps, or a number given by an importer.
_LEAST_REAL_PID = 100
_STORED = ("database", "watched")
_LEVEL = {
    "flat": "memory is level",
    "sawtooth": "memory rises and falls, and its low points are level",
    "warm_up": "memory rose and has levelled off",
    "step": "memory stepped up and has stayed level",
    "spike": "a spike came back down",
    "falling": "memory fell and has not risen again",
    "reclaimable": "only mapped file pages grow, which the kernel can take back",
    "huge_pages": "RSS grows only as huge pages fill memory that was already mapped",
    "unshared": "RSS is level, though pages shared since a fork became private",
}
_CLIMBING = {
    "staircase": ", in steps",
    "swapping": ", hidden from RSS by swap",
    THROTTLED: ", until the cgroup throttled it",
}
_DOUBTS = {
    "slowing": "is still rising but ever more slowly, like a warm-up",
    "recent_rise": "rose lately, and has neither gone on long enough nor settled",
    "fragmenting": "keeps rising, but that may be free memory, and is not yet retention",
    "just_freed": "is large, but has not been so for long",
    "partial_fall": "climbed, and has lately come only part of the way back",
    "follows_heap": "is rising, but by no more than the collector needs for the growing heap",
    "noisy_rise": "seems to be rising, but by little more than it varies",
    "masked": "was rising before the heap snapshot, whose leftovers would hide further growth",
    UNCOLLECTED: "rose, but that may be garbage that no full collection has reached",
    UNSURVEYED: "is rising, and the regions have been read too seldom to say where",
}
_SUBJECTS: dict[str | None, str] = {
    None: "memory",
    regions.STORE: "its data on disk",
    regions.HEAP: "the heap",
    **{name: f"{name} memory" for name in (regions.NATIVE, regions.SHARED, regions.OTHER)},
    **{name: f"memory in {name}" for name in (regions.BUFFERS, regions.STACKS)},
}
_SERIES = {
    "live_heap": "The live heap",
    "live_buffers": "Live buffers",
    "heap_survived": "The heap after each collection",
    "heap_after": "The heap after each collection",
}
_ALTERNATIVES = {
    regions.ALLOCATOR_FREE: "retention (freed memory that the allocator keeps)",
    regions.HEAP_FREE: "the heap's free pages",
    regions.HEAP: "the runtime's objects",
    regions.BUFFERS: "buffers",
    regions.NATIVE: "malloc blocks",
}


def summary(
    trends: RegionTrends, found: Conclusion, due: tuple[Limit, float] | None, pool: Pool | None
) -> str:
    span = trends.readings.span_text(trends.readings.span)
    if found.status is Status.LEAK:
        return _leak(trends.readings, found, due, pool)
    if found.status is Status.RETENTION and found.retained:
        kept = found.retained
        return (
            f"Retention, not a leak: {format_size(kept.bytes)} ({kept.share:.0%} of the process) "
            f"is already free in {kept.region} and has not been returned. Seen over {span}."
        )
    if found.level:
        unknown = " Only the heap is known: memory outside it may still grow."
        if trends.readings.knows_rss:
            unknown = _unknown_plateau(trends) + _unknown_falls(trends.readings)
        bound = trends.readings.rate_text(sum(found.level)).lstrip("+")
        unknown += _bounded_growth(trends.readings, sum(found.level))
        return (
            f"Stable over {span}: {_LEVEL[found.shape or 'flat']}. A leak slower than "
            f"{bound} would not have shown.{unknown}"
        )
    return f"Undecided after {span}: {_doubt(trends, found)}.{_unknown_falls(trends.readings)}"


def _leak(
    readings: Readings, found: Conclusion, due: tuple[Limit, float] | None, pool: Pool | None
) -> str:
    growth, trend, span = found.growth, found.growth.trend, readings.span_text(readings.span)
    caveat = _alternatives(growth)
    place = {None: "", regions.STORE: " on disk"}.get(growth.region, f" in {growth.region}")
    text = f"{'Likely leak' if caveat else 'Leak'}{place}: {readings.rate_text(trend.slope)}"
    text += f" (± {readings.rate_text(trend.margin).lstrip('+')})"
    if found.shape == "late_onset":
        text += f" for the last {readings.span_text(trend.span)} of {span}"
    else:
        text += f" over {span}{_CLIMBING.get(found.shape or '', '')}"
    for also in found.leaks[1:]:
        where = f"in {also.region}" if also.region else "elsewhere"
        caveat += f" It also leaks {where}, at {readings.rate_text(also.trend.slope)}."
    if pool:
        together = readings.rate_text(pool.rate_bytes_per_hour / HOUR_S)
        caveat += f" {len(pool.pids)} workers grow together, at {together} in all."
    if due and found.shape != THROTTLED:
        limit, seconds = due
        whose = "its pool's" if pool else "this"
        named = f"{limit.name} ({format_size(limit.bytes)})"
        text += (
            f"; at {whose} rate it reaches {named} in about {format_duration(seconds)}"
            if seconds
            else f"; it has reached {named}"
        )
    if readings.age < min(_YOUNG_S, 1.5 * readings.span):
        caveat += " The process is new, and may still be warming up."
    return f"{text}.{caveat}"


def _alternatives(growth: RegionGrowth) -> str:
    if growth.region is None:
        return " The figures cannot tell where, and it may be either a leak or retention."
    if not growth.may_be:
        return ""
    others = " or ".join(_ALTERNATIVES[name] for name in growth.may_be)
    return f" It may be either that or {others}: these figures cannot tell them apart."


def _bounded_growth(readings: Readings, fastest_leak: float) -> str:
    """Otherwise the chart would show a rise that the summary seems to rule out."""
    bounded = readings.counted("bounded_bytes")
    recent = bounded.covering(readings.t[-1] - readings.span / 2)
    if not recent.span or recent.rise <= fastest_leak * recent.span:
        return ""
    rate = readings.rate_text(recent.rise / recent.span)
    return f" A cache or queue that has a bound is still filling, at {rate}."


def _unknown_plateau(trends: RegionTrends) -> str:
    if pooled := pooled_plateau(trends):
        return (
            f" {format_size(pooled)} may be either in use or retention: these figures cannot tell."
        )
    return ""


def _unknown_falls(readings: Readings) -> str:
    trace = readings.trace
    is_told_apart = trace.latest.start_time is not None or trace.identity.pid >= _LEAST_REAL_PID
    if is_told_apart or not readings.is_imported or len(trace.t) < 2:
        return ""
    series = trace.series["rss"]
    if (series.low[1:] < 0.8 * series.high[:-1]).mean() > 0.2:
        return " No PID tells its rows apart: if several processes wrote them, one may still leak."
    rss = readings.curve("rss").y
    if (rss[1:] < rss[:-1] / 2).any():
        return " No PID shows restarts: if that is what its sudden falls are, each rise was a leak."
    return ""


def _doubt(trends: RegionTrends, found: Conclusion) -> str:
    growth = found.growth
    name = _SUBJECTS.get(growth.region, growth.region)
    if found.shape == THROTTLED:
        return "the cgroup is throttling the process, and a throttled leak looks cured"
    if found.shape == UNSURVEYED and not growth.trend.rises:
        for event in trends.readings.events(events.UNUSED_GROWTH):
            return printable(event.text).rstrip(".")
        pooled = format_size(pooled_plateau(trends))
        return f"memory is level, but {pooled} may be either in use or retention"
    if found.shape and is_filling(trends, growth):
        return f"{name} is rising in a cache or queue that has a bound, and should level off"
    if found.is_too_short:
        rate = trends.readings.rate_text(growth.trend.slope)
        return f"{name} is climbing at {rate}, which may yet be a warm-up or a batch of work"
    if found.shape:
        return f"{name} {_DOUBTS[found.shape]}"
    if growth.trend.course is Course.UNKNOWN:
        return "there are too few readings to show a trend"
    return "no leak has shown, but a slow one cannot be ruled out yet"


def evidence(trends: RegionTrends, found: Conclusion) -> tuple[str, ...]:
    return (
        *_totals(trends.readings),
        *_regions(trends),
        *_contents(trends.readings, found),
        *_unknowns(trends),
    )


def _totals(readings: Readings) -> Iterator[str]:
    rss = readings.trace.series["rss"]
    name = "RSS" if readings.knows_rss else "The heap's size"
    yield (
        f"{name} went from {format_size(rss.last[0])} to {format_size(readings.rss)} in "
        f"{readings.span_text(readings.span)}, with a peak of {format_size(rss.high.max())}."
    )


def _regions(trends: RegionTrends) -> Iterator[str]:
    level = []
    for growth in sorted(trends.in_use, key=lambda each: -each.trend.slope):
        trend, name = growth.trend, growth.region or "memory in use"
        if trend.rises:
            if growth.region and growth.series == "rss" and trends.readings.has_regions:
                name += ", with the regions that are level,"
            rise, last, seconds = trend.rise, trend.last, trend.span
            if not trend.climbs:
                # The line need not fit such a rise, and may end at a size that was never reached.
                rise, last, seconds = trend.gain, trend.last_low, growth.curve.span
            yield (
                f"{_SERIES.get(growth.series, f'The low points of {name}')} went from "
                f"{format_size(max(0, last - rise))} to {format_size(last)} in "
                f"{trends.readings.span_text(seconds)}."
            )
        elif growth.region and trend.last >= trends.least / 4:
            level.append(f"{name} ({format_size(trend.last)})")
    if level:
        yield f"No clear rise: {', '.join(level)}."
    for name, growth in trends.passive.items():
        if growth.trend.rises:
            yield f"{name} rose by {format_size(growth.trend.gain)}, which is not memory in use."


def _contents(readings: Readings, found: Conclusion) -> Iterator[str]:
    if found.status is not Status.LEAK:
        return
    trace, region = readings.trace, found.growth.region
    if region == regions.HEAP:
        for name, gain in growing_rows(trace, tables.CENSUS, "name", "bytes")[:1]:
            yield f"The type that grew most is {name} ({format_change(gain)})."
    elif region == regions.NATIVE:
        blocks = growing_rows(trace, tables.BLOCKS, "size", "count")
        sized = [(int(size), count) for size, count in blocks if size.isdecimal()]
        if sized:
            size, count = max(sized, key=lambda pair: pair[0] * pair[1])
            yield f"Most of the growth in malloc is {count:+,.0f} blocks of {size:,} B."
    elif region == regions.STORE:
        for path, gain in growing_rows(trace, tables.STORE, "path", "bytes", _STORED)[:1]:
            yield f"{path} grew most ({format_change(gain)})."
    elif region in (regions.SHARED, regions.OTHER):
        for name, gain in growing_rows(trace, tables.MAPS, "name", "rss")[:1]:
            yield f"The mappings that grew most are {name} ({format_change(gain)})."


def _unknowns(trends: RegionTrends) -> Iterator[str]:
    readings = trends.readings
    if not readings.has_regions and not readings.has("heap_used"):
        yield (
            "Only RSS is known. It cannot tell the heap from native memory, a leak from retention "
            "or from mapped files, or garbage from live objects: its shape is the only evidence."
        )
    elif not readings.has(regions.ALLOCATOR_FREE):
        yield (
            "There are no allocator figures, so what lies outside the heap may be native memory "
            "in use or retention: its shape is the only evidence."
        )

"""From traces to the answer. Pure: the same traces always give the same verdict."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from math import isfinite

from memtop.diagnosis import tree
from memtop.diagnosis.readings import Readings
from memtop.diagnosis.rules.conclusion import Conclusion, conclude
from memtop.diagnosis.rules.divergence import agreed_rate, find_divergence
from memtop.diagnosis.rules.growth import RegionTrends
from memtop.diagnosis.rules.limits import nearest_limit
from memtop.diagnosis.wording import advice, explanation, findings
from memtop.model import regions
from memtop.model.culprit import last_run, standing_culprit
from memtop.model.steps import NextAction
from memtop.model.trace import Trace
from memtop.model.traits import Traits
from memtop.model.units import HOUR_S, MIB
from memtop.model.verdict import Divergence, JudgedSeries, Limit, Pool, Status, Verdict
from memtop.trend import thresholds
from memtop.trend.engine import Course, trend_of

_NO_SAMPLES = Verdict(
    Status.UNDECIDED,
    "Undecided: there are no samples.",
    steps=("Record the process with `memtop record --pid PID`.",),
)


def judge(
    trace: Trace,
    traits: Traits,
    previous: Verdict | None = None,
    others: Iterable[tree.Judged] = (),
) -> Verdict:
    """The verdict on one process.

    A live run passes its `previous` verdict, which keeps the status steady. `others` are the
    processes that run beside it, among which the workers of its pool are found.
    """
    if not len(trace.t):
        return replace(_NO_SAMPLES, pid=trace.identity.pid)
    if previous and previous.pid != trace.identity.pid:
        previous = None
    verdict = _steadied(_from_scratch(Readings(trace, traits), previous, others), previous)
    may_leak = verdict.status in (Status.LEAK, Status.UNDECIDED)
    culprit = standing_culprit(trace.events) if may_leak else None
    return replace(verdict, culprit=culprit, last_run=last_run(trace.events))


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict that matters most. Among equals, the first."""
    return tree.worst_of(list(verdicts)) or _NO_SAMPLES


def judge_run(traces: Iterable[Trace], traits_of: Callable[[Trace], Traits]) -> Verdict:
    """The verdict on a whole run, with its process tree and its restarts."""
    sampled = [trace for trace in traces if len(trace.t)]
    found = tree.verdict_on(sampled, lambda one, others: judge(one, traits_of(one), None, others))
    return found or _NO_SAMPLES


def climb_rate(trace: Trace, name: str, *, is_size: bool) -> float:
    """How fast any one figure climbs, per hour; 0 unless it clearly does."""
    readings = Readings(trace, Traits())
    curve = readings.net(readings.curve(name)) if is_size else readings.curve(name)
    trend = trend_of(curve.t, curve.y, MIB if is_size else 4)
    return trend.slope * HOUR_S if trend.climbs else 0.0


def _from_scratch(
    readings: Readings, previous: Verdict | None, others: Iterable[tree.Judged]
) -> Verdict:
    trends = RegionTrends(readings)
    found = conclude(trends)
    growth, identity = found.growth, readings.trace.identity
    slope, margin = found.level or (growth.trend.slope, growth.trend.margin)
    is_memory_leak = found.status is Status.LEAK and growth.region != regions.STORE
    own_rate = sum(each.trend.slope for each in found.leaks) * HOUR_S
    pool = tree.pool_of(identity, own_rate, others) if is_memory_leak else None
    due = _time_to_limit(readings, found, pool) if readings.is_timed else None
    noted = findings.find_all(readings, found)
    summary = explanation.summary(trends, found, due, pool)
    if found.status is Status.STABLE and any(each.kind == findings.IDLE for each in noted):
        summary += " The process was idle."
    undetectable = (slope + margin) * HOUR_S if found.level else None
    rates = _rates(trends, found)
    verdict = Verdict(
        found.status,
        summary,
        region=growth.region if found.status in (Status.LEAK, Status.RETENTION) else None,
        pid=identity.pid,
        shape=found.shape,
        rate_bytes_per_hour=slope * HOUR_S if isfinite(margin) else None,
        rate_error_bytes_per_hour=margin * HOUR_S if isfinite(margin) else None,
        limit=due[0] if due else None,
        seconds_to_limit=due[1] if due else None,
        span_seconds=readings.span,
        divergence=_divergence(readings, found, rates, previous),
        evidence=explanation.evidence(trends, found),
        findings=noted,
        steps=advice.next_steps(trends, found, noted),
        undetectable_bytes_per_hour=undetectable,
        seconds_to_decide=found.wait_s,
        judged=_judged_series(trends, found),
        pool=pool,
        rates=rates,
        other_regions=tuple(each.region for each in found.leaks[1:] if each.region),
        smallest_visible_bytes_per_hour=undetectable,
    )
    if previous and not found.is_too_short:
        verdict = _with_steady_wait(verdict, previous)
    return verdict if readings.is_timed else _without_time(verdict)


def _judged_series(trends: RegionTrends, found: Conclusion) -> JudgedSeries:
    """Where nothing rises, the largest region stands for all, so that its chart stays put."""
    shown = found.growth
    if found.status is not Status.RETENTION and not shown.trend.rises:
        shown = max(trends.collected or trends.in_use, key=lambda each: each.trend.last)
    return JudgedSeries(shown.series, shown.curve.t, shown.curve.y, shown.trend.since)


def _with_steady_wait(verdict: Verdict, previous: Verdict) -> Verdict:
    """The estimate swings with each interval, so the one shown follows it slowly."""
    new, old = verdict.seconds_to_decide, previous.seconds_to_decide
    age = verdict.span_seconds - previous.span_seconds
    if not (new and old and age >= 0):
        return verdict
    weight = age / (age + thresholds.SHORTEST_CLIMB_S)
    return replace(verdict, seconds_to_decide=old * (new / old) ** weight)


def _without_time(verdict: Verdict) -> Verdict:
    """In a log without times, what the engine took for a second is one sample."""
    rate = verdict.rate_bytes_per_hour
    return replace(
        verdict,
        rate_bytes_per_sample=rate and rate / HOUR_S,
        rate_bytes_per_hour=None,
        rate_error_bytes_per_hour=None,
        undetectable_bytes_per_hour=None,
        smallest_visible_bytes_per_hour=None,
        seconds_to_decide=None,
        pool=None,
        rates={},
    )


def _steadied(verdict: Verdict, previous: Verdict | None) -> Verdict:
    """A live answer stands for a while after it was last confirmed. Only a leak ends it at once."""
    if previous is None or previous.status in (verdict.status, Status.UNDECIDED):
        return verdict
    # A run that became shorter was restarted, or a replay was wound back.
    age = verdict.span_seconds - previous.span_seconds
    # An interval that has merely widened again contradicts nothing.
    harmless = (None, "noisy_rise", "recent_rise") if previous.status is Status.LEAK else (None,)
    is_quiet = verdict.status is Status.UNDECIDED and verdict.shape in harmless
    grace = previous.span_seconds * (1 / 3 if is_quiet else thresholds.LASTING_SHARE)
    if previous.status is Status.STABLE:
        grace = min(grace, thresholds.LONGEST_CLIMB_S)
    if verdict.status is Status.LEAK or not 0 <= age < grace:
        return verdict
    return replace(previous, findings=verdict.findings)


def _time_to_limit(
    readings: Readings, found: Conclusion, pool: Pool | None
) -> tuple[Limit, float] | None:
    by_region = {leak.region: leak.trend for leak in found.leaks}
    rates = {region: trend.slope for region, trend in by_region.items()}
    heap = by_region.get(regions.HEAP)
    return nearest_limit(
        readings.now,
        readings.runtime,
        rates,
        # Garbage does not count towards the heap's limit, so start from what is alive.
        heap_used=heap.last + heap.slope * (readings.t[-1] - heap.until) if heap else None,
        others_rate=pool.rate_bytes_per_hour / HOUR_S - sum(rates.values()) if pool else 0.0,
    )


def _divergence(
    readings: Readings, found: Conclusion, rates: dict[str, float], previous: Verdict | None
) -> Divergence:
    divergence = find_divergence(readings, rates, bool(previous and previous.divergence.flagged))
    is_outside = found.growth.region in (regions.NATIVE, regions.ALLOCATOR_FREE, regions.OTHER)
    if divergence.flagged and is_outside and found.status in (Status.LEAK, Status.RETENTION):
        action = NextAction.TRIM if found.status is Status.RETENTION else NextAction.BLAME
        is_unheld = not standing_culprit(readings.trace.events)
        summary = divergence.summary + " A heap snapshot will not show this." * is_unheld
        return replace(divergence, summary=summary, action=action)
    return divergence


def _rates(trends: RegionTrends, found: Conclusion) -> dict[str, float]:
    parts = (*trends.in_use, *trends.passive.values(), found.store, *found.leaks)
    rates = {
        each.region or each.series: each.trend.slope * HOUR_S if each.trend.rises else 0.0
        for each in parts
        if each and each.trend.course is not Course.UNKNOWN
    }
    # So far `rss` is the growth that has no region.
    in_memory = rates.pop("rss", 0.0) + sum(rates.get(name, 0.0) for name in regions.REGIONS)
    total = trends.total.trend
    # "Level" would be a claim that RSS does not follow the regions, which noise may hide.
    may_follow = not total.rises and 0 < in_memory <= total.high * HOUR_S
    if trends.readings.knows_rss and total.course is not Course.UNKNOWN and not may_follow:
        rates["rss"] = agreed_rate(total, in_memory) if total.rises else 0.0
    return rates

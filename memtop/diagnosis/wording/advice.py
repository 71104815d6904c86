"""What to do next, with this process's own figures."""

from collections.abc import Iterator
from dataclasses import replace

from memtop.diagnosis.readings import Readings
from memtop.diagnosis.rules.collected import UNCOLLECTED
from memtop.diagnosis.rules.conclusion import THROTTLED, Conclusion, pooled_plateau
from memtop.diagnosis.rules.growth import RegionTrends
from memtop.diagnosis.wording.findings import IDLE
from memtop.model import events, regions
from memtop.model.culprit import standing_culprit
from memtop.model.steps import NextAction, NextStep, Suggestion, pid_option
from memtop.model.text import printable
from memtop.model.units import GIB
from memtop.model.verdict import Finding, Status

_FOR_A_LEAK: dict[str, tuple[NextStep, ...]] = {
    regions.HEAP: (Suggestion(NextAction.COMPARE_SNAPSHOTS, "see what grew and what holds it."),),
    regions.BUFFERS: (
        Suggestion(NextAction.COMPARE_SNAPSHOTS, "find the objects that hold the data."),
        "Look for caches without a bound, unread streams or bodies, and small views that keep "
        "a large buffer alive.",
    ),
    regions.NATIVE: (
        Suggestion(NextAction.BLAME, "name the function whose blocks are never freed."),
        Suggestion(
            NextAction.SHOW_BLOCKS,
            "see which block size is growing. Native addons and C extensions are the usual owners.",
        ),
    ),
    regions.WASM: (
        "Garbage collection never frees objects inside WebAssembly memory: look for a missing "
        "free(), delete() or destroy() on the module's objects.",
        "Run `memtop hunt {target} --every 10s` to find the module that owns the memory.",
    ),
    regions.STACKS: (Suggestion(NextAction.SHOW_THREADS, "see which threads accumulate."),),
    regions.SHARED: (
        Suggestion(
            NextAction.SHOW_MAPPINGS,
            "see which shared mapping grows: look for segments, memfds or tmpfs files that are "
            "never unmapped or removed.",
        ),
    ),
    regions.OTHER: (
        Suggestion(NextAction.SHOW_MAPPINGS, "see which mapping grows."),
        Suggestion(NextAction.BLAME, "see which code writes to the new pages."),
    ),
    regions.STORE: (
        "Give the data on disk a retention policy: delete old rows or checkpoints, keep only "
        "the last few for each key, and compact it (VACUUM in SQLite).",
    ),
}


def next_steps(
    trends: RegionTrends, found: Conclusion, findings: tuple[Finding, ...]
) -> tuple[NextStep, ...]:
    readings = trends.readings
    kinds = {finding.kind for finding in findings}
    if found.status is Status.LEAK:
        steps = _for_a_leak(readings, found, kinds)
    elif found.status is Status.RETENTION:
        steps = _for_retention(readings, found)
    elif found.status is Status.STABLE:
        steps = _when_stable(trends, kinds)
    else:
        steps = _to_decide(readings, found)
    pid = _live_pid(readings)
    worded = [step if isinstance(step, str) else replace(step, pid=pid) for step in steps]
    if not readings.is_timed:
        worded.append("For an hourly rate, give the time between two samples with --interval.")
    return tuple(worded)


def _target(readings: Readings) -> str:
    return pid_option(_live_pid(readings))


def _live_pid(readings: Readings) -> int | None:
    """A PID is only worth typing if it was read from a process that may still be there."""
    trace = readings.trace
    is_live = trace.latest.start_time is not None and not readings.is_imported
    is_there = is_live and not readings.events(events.EXIT)
    return trace.identity.pid if is_there else None


def _for_a_leak(readings: Readings, found: Conclusion, kinds: set[str]) -> Iterator[NextStep]:
    growth = found.growth
    culprit = standing_culprit(readings.trace.events)
    if culprit and culprit.is_lost:
        # No variable holds it, so neither a snapshot nor a cache's limit is of any use.
        if culprit.allocated_by:
            yield f"Find out why what {culprit.allocated_by} allocates is never freed."
        else:
            yield Suggestion(NextAction.BLAME, "name the function that allocates what is lost.")
        yield _more_memory(readings, found)
        return
    if culprit:
        holder = printable(culprit.holder or culprit.what)
        yield f"Apply the fix for {holder}, then watch a new run under the same load."
    if "threads" in kinds:
        yield Suggestion(
            NextAction.SHOW_THREADS,
            "name the pool that keeps starting threads, then shut it down or reuse it.",
        )
    own = readings.runtime.advice(growth.region or "")
    if (growth.may_be or growth.region is None) and not (own and readings.runtime.is_opaque):
        yield _to_see_more(readings, growth.may_be)
    yield from own
    for step in _FOR_A_LEAK.get(growth.region or "", ()):
        if isinstance(step, str):
            yield step.format(target=_target(readings))
        elif not (culprit and step.action is NextAction.COMPARE_SNAPSHOTS):
            yield step
    if growth.region == regions.STORE:
        return
    yield (
        "A cache that is still filling looks the same: if there is one, watch until it should "
        "be full."
    )
    yield _more_memory(readings, found)


def _more_memory(readings: Readings, found: Conclusion) -> str:
    return (
        "More RAM or a scheduled restart only postpones a leak: each extra GiB buys about "
        f"{readings.span_text(GIB / found.growth.trend.slope)}."
    )


def _to_see_more(readings: Readings, hidden: tuple[str, ...]) -> str:
    aim = "To tell a leak from retention" if regions.ALLOCATOR_FREE in hidden else "To see where"
    for name in (*reversed(hidden), regions.ALLOCATOR_FREE):
        gap = readings.trace.latest.gap(name)
        if gap and gap.remedy:
            return f"{aim}: {printable(gap.remedy)}"
    return (
        f"{aim}, run `memtop {_target(readings)}` on the live process: with access to its memory, "
        "memtop reads how much of the allocator's is free."
    )


def _for_retention(readings: Readings, found: Conclusion) -> Iterator[NextStep]:
    if found.growth.region == regions.ALLOCATOR_FREE:
        yield from readings.traits.allocator.retention_advice(readings.now)
    yield from readings.runtime.advice(found.growth.region or "")
    yield "The process will reuse this memory, so it only matters when others need it."


def _when_stable(trends: RegionTrends, kinds: set[str]) -> Iterator[NextStep]:
    readings = trends.readings
    if IDLE in kinds:
        yield "Put the process under its usual load, and watch again."
    if pooled_plateau(trends):
        yield _to_see_more(readings, (regions.ALLOCATOR_FREE,))
    if "unshared" in kinds and readings.runtime.fork_advice:
        yield readings.runtime.fork_advice
    yield f"To rule out a slower leak, record for longer: `memtop record {_target(readings)}`."


def _to_decide(readings: Readings, found: Conclusion) -> Iterator[NextStep]:
    if found.shape == UNCOLLECTED:
        needs_agent = not readings.has("gc_major_count")
        yield Suggestion(
            NextAction.ATTACH_AND_COLLECT if needs_agent else NextAction.COLLECT,
            "force a few collections: what grows through five is a leak.",
        )
    elif found.shape == THROTTLED:
        yield "Raise memory.high for a while: a leak will climb again, a working set will level."
    elif found.wait_s:
        longer = readings.span_text(max(found.wait_s, 1))
        yield f"Keep watching under the usual load: another {longer} or so should decide it."
    if found.growth.may_be or not readings.has_regions:
        yield _to_see_more(readings, found.growth.may_be)

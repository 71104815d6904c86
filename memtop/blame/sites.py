"""Names the functions that allocate a process's growth, by the method that suits its region."""

import threading
from collections.abc import Callable

from memtop.blame.request import BlameOptions, BlameRequest, Progress
from memtop.blame.result import Blame
from memtop.blame.sampler import AllocationSampler, HasAllocationSampler, SamplesFromOutside
from memtop.model import regions
from memtop.model.actions import Action, Plan
from memtop.model.records import Event
from memtop.model.units import format_duration
from memtop.probes.probe import Probe
from memtop.process.linux.process import Process

_DEFAULTS = BlameOptions()
_AGENT_REGIONS = (regions.HEAP, regions.BUFFERS)


class NativeSampler:
    """Samples malloc calls and page faults from outside, in any process."""

    always_asks = False

    def plan(self, duration_s: float, options: BlameOptions) -> Plan:
        span, limit = format_duration(duration_s), f"{100 * options.overhead:g}%"
        if options.extensions:
            span += f" to {format_duration(duration_s * (1 + options.extensions))}"
        note = (
            f"Sampling native allocations for {span} slows the process by at most {limit}. "
            "It takes longer if the process mostly waits for a CPU."
        )
        return Plan(Action.ATTACH, notes=(note,))

    def find_sites(self, request: BlameRequest) -> Blame:
        # Imported late because the search loads numpy and pyelftools.
        from memtop.blame.native.search import find_native_sites

        return find_native_sites(request)


def needs_agent(probe: Probe, region: str | None) -> bool:
    has_sampler = isinstance(probe, HasAllocationSampler) and region in _AGENT_REGIONS
    return has_sampler and _outside_sampler(probe, region) is None


def sampler_for(probe: Probe, region: str | None) -> AllocationSampler:
    if isinstance(probe, HasAllocationSampler) and needs_agent(probe, region):
        return probe.allocation_sampler()
    return _outside_sampler(probe, region) or NativeSampler()


def _outside_sampler(probe: Probe, region: str | None) -> AllocationSampler | None:
    return probe.outside_sampler(region) if isinstance(probe, SamplesFromOutside) else None


def plan_blame(
    probe: Probe, region: str | None, duration_s: float, options: BlameOptions = _DEFAULTS
) -> Plan:
    return sampler_for(probe, region).plan(duration_s, options)


def find_sites(
    process: Process,
    probe: Probe,
    region: str | None,
    duration_s: float,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    *,
    options: BlameOptions = _DEFAULTS,
    outside: bool = False,
    collect: Callable[[], Event] | None = None,
) -> Blame:
    """Blocks for `duration_s`, or reports what it has once `cancel` is set.

    Never attaches: without the agent, or with `outside`, only native code is searched.
    `collect` forces a collection, so that garbage is not counted as growth.
    """
    progress, cancel = progress or (lambda *_: None), cancel or threading.Event()
    request = BlameRequest(process, probe, region, duration_s, options, progress, cancel, collect)
    can_sample = (probe.agent.attached and not outside) or not needs_agent(probe, region)
    return (sampler_for(probe, region) if can_sample else NativeSampler()).find_sites(request)

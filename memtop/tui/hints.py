"""Words a result's suggestions with the screen's keys and tabs."""

from memtop.blame.request import DEFAULT_DURATION_S, DEFAULT_OVERHEAD, USUAL_SPAN
from memtop.model.culprit import Culprit
from memtop.model.records import Sample
from memtop.model.shares import LOST_REFERENCES
from memtop.model.steps import NextAction, NextStep, Remedy
from memtop.model.verdict import Status, Verdict

_SAMPLING_COST = f"takes {USUAL_SPAN}, and slows the process by at most {DEFAULT_OVERHEAD:.0%}"
# Python's objects are traced from inside, which no overhead limits.
_TRACING_COST = f"takes up to {DEFAULT_DURATION_S:g} s, and can slow the process a great deal"
_KEYS = {
    NextAction.COMPARE_SNAPSHOTS: "Press s, let it work, and then press d",
    NextAction.BLAME: "Press b",
    NextAction.TRIM: "Press t",
    NextAction.COLLECT: "Press g",
    NextAction.ATTACH_AND_COLLECT: "Press a and then g",
    NextAction.SHOW_BLOCKS: "Open the Arenas tab",
    NextAction.SHOW_MAPPINGS: "Open the Maps tab",
    NextAction.SHOW_THREADS: "Open the Threads tab",
}
_REMEDIES = {
    Remedy.ATTACH: "Press a, or run with --agent on.",
    Remedy.ATTACH_DESPITE_RISKS: "To attach anyway, press a, or pass --agent on.",
}


def step_text(step: NextStep) -> str:
    return with_keys(step) if isinstance(step, str) else step.worded(_KEYS[step.action])


def compares(step: NextStep) -> bool:
    """Whether it is the search for a holder, which memtop may make by itself."""
    return not isinstance(step, str) and step.action is NextAction.COMPARE_SNAPSHOTS


def find_allocator(culprit: Culprit) -> str:
    cost = _TRACING_COST if culprit.pattern == LOST_REFERENCES else _SAMPLING_COST
    return f"Press b to name the function that allocates them. That {cost}."


def next_step(verdict: Verdict, sample: Sample | None, has_keys: bool) -> str:
    """The one step for the banner. Empty where the answer is there, or only needs time."""
    if verdict.culprit:
        return find_allocator(verdict.culprit) if has_keys and verdict.culprit.action else ""
    if not verdict.steps or verdict.seconds_to_decide or verdict.status is Status.STABLE:
        return ""
    step = verdict.steps[0]
    if not has_keys:
        return str(step)
    if compares(step) and sample and sample.value("live_heap") is not None:
        return "memtop is looking for what holds it. To search harder, press h."
    return step_text(step)


def with_keys(text: str) -> str:
    """`text` with each `Remedy` in it worded for the screen."""
    for remedy, with_key in _REMEDIES.items():
        text = text.replace(remedy, with_key)
    return text

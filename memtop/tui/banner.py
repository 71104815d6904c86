"""The verdict in words, and whatever else must stay on screen.

No sentence is cut short, and no figure is given that the Overview gives with another value.
"""

import signal
from collections.abc import Iterator
from dataclasses import replace

from memtop.charts.lines import Line
from memtop.charts.scales import clock
from memtop.model.culprit import Culprit
from memtop.model.locations import short_location
from memtop.model.records import Event, Sample
from memtop.model.units import format_change, format_duration, format_rate, format_size
from memtop.model.verdict import Status as Outcome
from memtop.model.verdict import Verdict
from memtop.monitor.sources.source import RunStatus
from memtop.tui import figures, hints
from memtop.tui.text import Paragraph, padded, spread, trimmed, width_of, wrap
from memtop.tui.view import is_timed

STATUS_STYLES = {
    Outcome.LEAK: "bad",
    Outcome.RETENTION: "warn",
    Outcome.STABLE: "good",
    Outcome.UNDECIDED: "muted",
}
# The banner keeps this height, so that the charts do not move when its text changes.
_STEADY_ROWS = 2
_WHY: Line = [(" v", "key"), (" why ", "muted")]
_DETAILS: Line = [("   Enter", "bold key"), (": details ", "")]
_INDENT = (" ", "")


def banner(
    status: RunStatus,
    sample: Sample | None,
    ratio: str,
    offers_details: bool,
    has_keys: bool,
    width: int,
    height: int,
) -> list[Line]:
    """`ratio` sets RSS against the heap, as the chart does. A replay `has_keys` for no action."""
    verdict, is_live = status.verdict, status.ended is None
    lines = [_headline(verdict, width, is_live, is_timed(sample))]
    if verdict and verdict.culprit:
        lines += _culprit_lines(verdict.culprit, offers_details, width)
    if verdict:
        lines += wrap(_said(verdict, ratio), width)
        if is_live and (step := hints.next_step(verdict, sample, has_keys)):
            lines += wrap([Paragraph(step, "", (" NEXT ", "bold accent"))], width)
    lines += wrap(_notices(status, sample), width, most=4)
    lines += [padded([], width)] * (1 + _STEADY_ROWS - len(lines))
    return lines[: max(height // 2, 1)]


def brought_up_to(status: RunStatus, watched_s: float) -> RunStatus:
    """A calm process is seldom judged, and the banner's times must not stand still meanwhile."""
    verdict = status.verdict
    if not (verdict and 0 < verdict.span_seconds < watched_s):
        return status
    wait_s = verdict.seconds_to_decide
    left_s = wait_s and max(wait_s - (watched_s - verdict.span_seconds), 1.0)
    verdict = replace(verdict, span_seconds=watched_s, seconds_to_decide=left_s)
    return replace(status, verdict=verdict)


def culprit_sentence(culprit: Culprit, lead: tuple[str, str] = ("", "")) -> Paragraph:
    names = (culprit.holder, culprit.location and short_location(culprit.location))
    return Paragraph(culprit.summary, "bold title", lead, tuple(filter(None, names)))


def _culprit_lines(culprit: Culprit, offers_details: bool, width: int) -> list[Line]:
    lines = wrap([culprit_sentence(culprit, _INDENT)], width)
    if not offers_details:
        return lines
    last = trimmed(lines[-1])
    if width_of(last) + width_of(_DETAILS) <= width:
        return [*lines[:-1], padded([*last, *_DETAILS], width)]
    return [*lines, padded([(" Enter", "bold key"), *_DETAILS[1:]], width)]


def _said(verdict: Verdict, ratio: str) -> Iterator[Paragraph]:
    if not verdict.culprit and (reason := _beyond_the_headline(verdict)):
        yield Paragraph(reason, "muted" * (verdict.status is Outcome.UNDECIDED), _INDENT)
    if verdict.divergence.flagged and ratio:
        yield Paragraph(_divergence(verdict, ratio), "rss", (" DIVERGENCE ", "bold rss"))
    if last := verdict.last_run:
        style = {True: "bad", False: "good", None: "accent"}[last.still_grows]
        rate = verdict.rate_bytes_per_hour if verdict.status is Outcome.LEAK else None
        yield Paragraph(last.summary(rate), "", (" RESTARTED ", f"bold {style}"))


def _beyond_the_headline(verdict: Verdict) -> str:
    """The summary, without its start, which gives the status and the time watched."""
    if verdict.status is Outcome.LEAK:
        return verdict.summary.partition(". ")[2]
    reason = verdict.summary.partition(": ")[2] or verdict.summary
    return reason[:1].upper() + reason[1:]


def _divergence(verdict: Verdict, ratio: str) -> str:
    grows = ", and the gap is growing" * bool(verdict.divergence.gap_rate_bytes_per_hour)
    is_unseen = verdict.divergence.action is not None and not verdict.culprit
    return f"{ratio}{grows}." + " A heap snapshot will not show this." * is_unseen


def status_words(verdict: Verdict) -> str:
    if verdict.status is Outcome.UNDECIDED:
        return "STILL WATCHING"
    where = f" in {figures.label(verdict.region)}" if verdict.region else ""
    hedge = "LIKELY " if verdict.summary.startswith("Likely") else ""
    return hedge + verdict.status.upper() + where * (verdict.status is not Outcome.STABLE)


def _headline(verdict: Verdict | None, width: int, is_live: bool, has_times: bool) -> Line:
    if verdict is None:
        return padded([_INDENT, (" STILL WATCHING ", "bold reverse muted")], width)
    style, is_undecided = STATUS_STYLES[verdict.status], verdict.status is Outcome.UNDECIDED
    words = "UNDECIDED" if is_undecided and not is_live else status_words(verdict)
    line: Line = [_INDENT, (f" {words} ", f"bold reverse {style}")]
    if verdict.status is Outcome.LEAK and (pool := verdict.pool):
        line.append((f"  {format_rate(pool.rate_bytes_per_hour)}", f"bold {style}"))
        line.append((f" in {len(pool.pids)} workers", style))
    elif verdict.status is Outcome.LEAK and verdict.rate_bytes_per_hour:
        line.append((f"  {format_rate(verdict.rate_bytes_per_hour)}", f"bold {style}"))
        for region in verdict.other_regions[:1]:
            line.append((f" and {figures.label(region)} ", style))
            line.append((format_rate(verdict.rates.get(region)), f"bold {style}"))
    elif verdict.status is Outcome.LEAK and verdict.rate_bytes_per_sample:
        line.append((f"  {format_change(verdict.rate_bytes_per_sample)} a sample", f"bold {style}"))
    elif is_undecided and is_live and verdict.seconds_to_decide:
        line.append((f"  needs about {_roughly(verdict.seconds_to_decide)} more", "title"))
    room = width - width_of(_WHY) - width_of(line)
    due = _due(verdict, room) if is_live else ""
    room -= len(due)
    count = len(verdict.findings)
    watched = f"   watched {format_duration(max(verdict.span_seconds // 1, 1))}"
    extras = [
        (f"   {count} finding{'s' * (count > 1)}" * bool(count), "warn"),
        (watched * bool(verdict.span_seconds and has_times), "muted"),
    ]
    line.append((due, "bold title"))
    for text, text_style in extras:
        if len(text) <= room:
            line.append((text, text_style))
            room -= len(text)
    return spread(line, _WHY, width)


def _roughly(seconds: float) -> str:
    """An estimate that counted down by the second would promise too much."""
    step = 10 if seconds < 100 else 60
    return format_duration(-(-seconds // step) * step)


def _due(verdict: Verdict, room: int) -> str:
    if verdict.limit is None or verdict.seconds_to_limit is None:
        return ""
    limit = verdict.limit.name
    if not verdict.seconds_to_limit:
        return f"  at {limit}"
    left = format_duration(verdict.seconds_to_limit)
    wordings = (
        f"   reaches {limit} ({format_size(verdict.limit.bytes)}) in about {left}",
        f"  reaches {limit} in {left}",
        f"  {left} to {limit}",
    )
    return next((text for text in wordings if len(text) <= room), f"  {left} left")


def _notices(status: RunStatus, sample: Sample | None) -> Iterator[Paragraph]:
    if status.ended:
        yield Paragraph(ending(status.ended), "bold title", (" ENDED ", "bold bad"))
    if worst := _worse_elsewhere(status):
        told = worst.culprit.summary if worst.culprit else worst.summary
        text = f"{status_words(worst)}: {told} Press 7 to switch to it."
        yield Paragraph(text, "", (f" PID {worst.pid} ", f"bold {STATUS_STYLES[worst.status]}"))
    for notice in status.notices:
        yield Paragraph(hints.with_keys(notice), "warn", (" ! ", "bold warn"))
    agent = status.agent
    # Mention a missing agent only if the heap's size is unknown without it.
    matters = agent and (agent.attached or sample is None or sample.value("heap_used") is None)
    if agent and matters and not status.ended and agent.reason not in " ".join(status.notices):
        yield Paragraph(
            hints.with_keys(f"{agent.reason} {agent.remedy}".strip()), "", (" ! ", "bold warn")
        )


def _worse_elsewhere(status: RunStatus) -> Verdict | None:
    """Another process's trouble, unless the headline covers it as one of a pool or a last run."""
    worst, own = status.worst, status.verdict
    if not worst or worst.status not in (Outcome.LEAK, Outcome.RETENTION):
        return None
    covered = [status.pid, *(own.pool.pids if own and own.pool else ())]
    covered += [own.last_run.pid] if own and own.last_run else []
    return None if worst.pid in covered else worst


def ending(exit_event: Event) -> str:
    how = exit_event.text or _how_it_ended(exit_event)
    return f"at {clock(exit_event.t)}. {how}"


def _how_it_ended(exit_event: Event) -> str:
    code, killer = exit_event.data.get("exit_code"), exit_event.data.get("signal")
    if exit_event.data.get("oom_killed"):
        return "Killed for lack of memory."
    if killer is not None:
        names = {int(known): known.name for known in signal.Signals}
        return f"Killed by {names.get(killer, killer) if isinstance(killer, int) else killer}."
    return "How is not known." if code is None else f"Exited with code {code}."


def verdict_in_full(status: RunStatus, sample: Sample | None, ratio: str) -> list[Paragraph]:
    """With every next step, finding and piece of evidence."""
    verdict = status.verdict
    if verdict is None:
        return [Paragraph("There is no verdict yet.", "muted"), *_notices(status, sample)]
    steps = [step for step in verdict.steps if not (verdict.culprit and hints.compares(step))]
    diverges = verdict.divergence.flagged and ratio
    return [
        Paragraph(status_words(verdict), f"bold {STATUS_STYLES[verdict.status]}"),
        Paragraph(verdict.summary),
        *([culprit_sentence(verdict.culprit)] if verdict.culprit else []),
        *([Paragraph(_divergence(verdict, ratio), "rss")] if diverges else []),
        *_notices(status, sample),
        Paragraph(),
        *(Paragraph(hints.step_text(step), "", ("→ ", "bold accent")) for step in steps),
        *(Paragraph(finding.text, "warn", ("! ", "bold warn")) for finding in verdict.findings),
        *(Paragraph(fact, "muted", ("· ", "muted")) for fact in verdict.evidence),
    ]

"""What a report on a run says, section by section."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from memtop.logs.decoding import number
from memtop.model import events, tables
from memtop.model.culprit import Culprit
from memtop.model.records import Event
from memtop.model.regions import REGIONS, in_words
from memtop.model.shares import explains
from memtop.model.text import printable
from memtop.model.trace import Trace
from memtop.model.units import UNKNOWN, format_change, format_duration, format_rate, format_size
from memtop.model.verdict import Status, Verdict
from memtop.process.source_files import SourceFiles
from memtop.reports.sections.culprits import describe_site, describe_suspect, source_excerpts
from memtop.reports.sections.section import Section
from memtop.reports.session.report import Report, knows_rss, limit_events, peak_rss
from memtop.reports.times import format_moment

CHARTED = ("rss", "heap_total", "heap_used", "external")
_FIGURES_OUTSIDE_RSS = ("swap", "page_cache", "store")
_MAX_EVENTS = 24
_MAX_PROCESSES = 12
_MAX_ROWS = 5


def headline(verdict: Verdict) -> str:
    words = verdict.status.value.upper()
    if verdict.region:
        words += f" in {in_words(verdict.region)}"
    if verdict.status is Status.LEAK and verdict.rate_bytes_per_hour:
        words += f", {format_rate(verdict.rate_bytes_per_hour)}"
    elif verdict.status is Status.LEAK and verdict.rate_bytes_per_sample:
        words += f", {format_change(verdict.rate_bytes_per_sample)} a sample"
    return printable(words)


def title(report: Report) -> str:
    """The worst run leads, since it may be the one that was killed, but a fix must show at once."""
    newest = report.newest_run
    if newest and newest.verdict.status is not report.verdict.status:
        return f"{headline(report.verdict)}; since the restart: {headline(newest.verdict)}"
    return headline(report.verdict)


def charted_names(trace: Trace) -> list[str]:
    names = [name for name in CHARTED if has_figure(trace, name)]
    if "heap_used" not in names and has_figure(trace, "heap"):
        names.append("heap")
    return names


def has_figure(trace: Trace, name: str) -> bool:
    if name == "rss":
        return knows_rss(trace)
    return name in trace.series and not np.isnan(trace.series[name].last).all()


def sections(report: Report) -> list[Section]:
    verdict = report.verdict
    suspects, identity = report.culprits.suspects, report.subject.identity
    answers = [each for each in suspects if explains(each.get("share"))]
    sources = SourceFiles.of(identity.pid, identity.start_time)
    places = [each.get(key) for each in answers[:1] for key in ("location", "added_at")]
    return [
        Section("Symptom", _symptom(report), has_chart=len(report.subject.t) > 1),
        _culprit(verdict.culprit, sources),
        Section("Since the last run", bullets=[restart.summary for restart in report.restarts]),
        Section("Environment", rows=list(_environment(report))),
        _growth(report),
        _processes(report),
        Section("Evidence", bullets=[*verdict.evidence, *(one.text for one in verdict.findings)]),
        _mappings(report.subject),
        Section(
            "Retainer chain",
            bullets=[*map(describe_suspect, suspects)],
            code=source_excerpts(places, sources.around),
        ),
        Section("Allocation sites", bullets=[*map(describe_site, report.culprits.sites)]),
        Section("Suggested fix", bullets=_distinct(suspect.get("fix") for suspect in answers)),
        _events(report),
        Section("About this log", bullets=[*report.notes, *_gaps(report.subject)]),
        Section("Next step", bullets=verdict.next_steps),
    ]


def describe_event(event: Event) -> str:
    if event.kind == events.GC and not event.text:
        before, after, pause_s = map(event.data.get, ("heap_before", "heap_after", "pause_s"))
        heap = f"{format_size(before)} to {format_size(after)}"
        return f"The heap went from {heap}, in a pause of {format_duration(pause_s)}."
    facts = (f"{key} {value}" for key, value in event.data.items() if _is_scalar(value))
    return event.text or ", ".join(facts)


def process_label(trace: Trace) -> str:
    pid = f"PID {trace.identity.pid}" if trace.identity.pid else ""
    return printable(f"{pid} {trace.identity.name}".strip() or "the process", 40)


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)


def _distinct(texts: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(str(text) for text in texts if text))


def _symptom(report: Report) -> list[str]:
    verdict = report.verdict
    paragraphs = [verdict.summary]
    if verdict.divergence.flagged and verdict.divergence.summary not in verdict.summary:
        paragraphs.append(verdict.divergence.summary)
    return paragraphs


def _culprit(culprit: Culprit | None, sources: SourceFiles) -> Section:
    if culprit is None:
        return Section("Culprit")
    growth = format_rate(culprit.rate_bytes_per_hour)
    if len(points := culprit.growth) > 1:
        (first_t, first), (last_t, last) = points[0], points[-1]
        span = format_duration(last_t - first_t)
        growth += f"; from {format_size(first)} to {format_size(last)} in {span}"
    rows = {
        "held by": culprit.path_text,
        "source": culprit.location,
        "pattern": culprit.pattern,
        "growth": growth,
        "fix": culprit.fix,
    }
    shown = [(name, text) for name, text in rows.items() if text]
    code = source_excerpts([culprit.location], sources.around)
    return Section("Culprit", [culprit.summary], rows=shown, code=code)


def _environment(report: Report) -> Iterator[tuple[str, str]]:
    identity, history = report.subject.identity, report.history
    if identity.pid or identity.name:
        yield "process", process_label(report.subject)
    if identity.command:
        yield "command", identity.command
    if identity.runtime != "plain":
        yield "runtime", f"{identity.runtime} {identity.runtime_version or ''}".strip()
    if identity.allocator:
        yield "allocator", identity.allocator
    for name in ("heap_limit", "cgroup_high", "cgroup_max", "host_total"):
        if size := report.subject.latest.value(name):
            yield name.replace("_", " "), format_size(size)
    about = history.session.about if history.session else {}
    yield from [(key, str(value)) for key, value in about.items() if _is_scalar(value)][:12]
    yield "log", f"{report.path.name} ({report.source})" if report.path else "not recorded"
    start, end = report.span
    if end > start and report.subject.is_timed:
        yield "from", format_moment(start)
        yield "to", f"{format_moment(end)} ({format_duration(end - start)})"
    own = history.samples_of(identity.pid)
    yield "samples", f"{own:,}" + (f" of {report.sample_count:,}" * (own < report.sample_count))
    yield "peak RSS", format_size(report.peak_rss)


def _growth(report: Report) -> Section:
    trace = report.subject
    rows: list[tuple[str, ...]] = []
    began, _ = report.history.life_span(trace.identity.pid, trace.latest.t) or (0.0, 0.0)
    first = report.history.latest(trace.identity.pid, began)
    for name in (*REGIONS, "rss", *_FIGURES_OUTSIDE_RSS):
        if not has_figure(trace, name):
            continue
        series = trace.series[name]
        peak = np.nanmax(series.high)
        if not peak:
            continue
        known = np.flatnonzero(~np.isnan(series.last))
        start = first.value(name) if first else None
        start = series.low[known[0]] if start is None else start
        end = series.last[known[-1]]
        rate = report.verdict.rates.get(name)
        label = "RSS" if name == "rss" else in_words(name)
        label += " (estimate)" if name in trace.latest.estimated else ""
        per_hour = UNKNOWN if rate is None else format_change(rate) if rate else "level"
        sizes = (
            format_size(start),
            format_size(end),
            format_change(end - start),
            format_size(peak),
        )
        rows.append((label, *sizes, per_hour))
    if len(trace.t) == 1:
        now = [row[:2] for row in rows]
        return Section("Memory by region", header=("region", "size"), rows=now, right_aligned=[1])
    header: tuple[str, ...] = ("region", "start", "end", "change", "peak", "per hour")
    if not trace.is_timed:
        header, rows = header[:-1], [row[:-1] for row in rows]
    return Section(
        "Growth by region", header=header, rows=rows, right_aligned=range(1, len(header))
    )


def _processes(report: Report) -> Section:
    if report.process_count < 2:
        return Section("Processes")
    by_interest = sorted(
        report.processes,
        key=lambda one: (one.trace is not report.subject, -(peak_rss(one.trace) or 0)),
    )
    shown = sorted(by_interest[:_MAX_PROCESSES], key=lambda one: one.trace.t[0])
    rows = [
        (
            process_label(one.trace),
            format_duration(one.trace.t[-1] - one.trace.t[0])
            if one.trace.is_timed
            else f"{report.history.samples_of(one.trace.identity.pid):,} samples",
            format_size(peak_rss(one.trace)),
            headline(one.verdict),
        )
        for one in shown
    ]
    is_partial = len(shown) < report.process_count
    note = [f"The largest {len(shown)} of {report.process_count}."] if is_partial else []
    header = ("process", "seen for", "peak RSS", "verdict")
    return Section("Processes", note, header=header, rows=rows, right_aligned=(1, 2))


def _mappings(trace: Trace) -> Section:
    """The mappings that grew most, or the largest if the log has only one table of them."""
    newest = trace.tables.get(tables.MAPS)
    if newest is None:
        return Section("Mappings")
    now = _resident_by_name(newest.rows)
    if len(trace.t) == 1:
        largest = sorted(now, key=lambda name: -now[name])[: 2 * _MAX_ROWS]
        sizes = [(printable(name, 70), format_size(now[name])) for name in largest]
        header = ("mapping", "resident")
        return Section("Largest mappings", header=header, rows=sizes, right_aligned=[1])
    before = _resident_by_name(trace.first_tables[tables.MAPS].rows)
    growth = {name: size - before.get(name, 0) for name, size in now.items()}
    grown = sorted(growth, key=lambda name: -growth[name])[:_MAX_ROWS]
    rows = [
        (printable(name, 60), format_size(now[name]), format_change(growth[name]))
        for name in grown
        if growth[name] > trace.latest.rss / 100
    ]
    columns = ("mapping", "resident", "change")
    return Section("Mappings that grew", header=columns, rows=rows, right_aligned=(1, 2))


def _resident_by_name(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    sizes: dict[str, float] = {}
    for row in rows:
        name = str(row.get("name"))
        sizes[name] = sizes.get(name, 0) + (number(row.get("rss")) or 0)
    return sizes


def _events(report: Report) -> Section:
    shown = limit_events(report.events, _MAX_EVENTS)
    rows = [
        (
            format_moment(event.t).rsplit(" +")[0].rsplit(" -")[0]
            if report.subject.is_timed
            else f"#{event.t:.0f}",
            printable(event.kind, 20),
            (f"PID {event.pid}: " if report.process_count > 1 else "") + describe_event(event),
        )
        for event in shown
    ]
    is_partial = len(shown) < len(report.events)
    note = [f"{len(shown)} of {len(report.events)}; a replay shows all."] if is_partial else []
    return Section("Events", note, header=("time", "kind", "what"), rows=rows)


def _gaps(trace: Trace) -> list[str]:
    return _distinct(
        f"Unknown: {_listed(gap.names)}. {gap.reason} {gap.remedy}".strip()
        for gap in trace.latest.missing[:12]
        if gap.names != ("time",)
    )


def _listed(names: Sequence[str], most: int = 4) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"

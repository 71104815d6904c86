"""Writes a report in the format that was asked for."""

from functools import partial
from typing import Any

from memtop.model.json_text import to_json_text
from memtop.model.verdict import Status
from memtop.reports.sections.formats import render_sections
from memtop.reports.session import outline
from memtop.reports.session.chart_data import chart_data
from memtop.reports.session.report import Report

_CHART_ROWS = 14
_COLOUR_NAMES = {Status.LEAK: "bad", Status.RETENTION: "warn", Status.STABLE: "good"}


def render(report: Report, output_format: str, width: int = 100) -> str:
    if output_format == "json":
        return to_json_text(report.to_json(), indent=True) + "\n"
    headline, sections = outline.title(report), outline.sections(report)
    chart, page = partial(_chart, report), partial(_page, report)
    return render_sections(headline, sections, output_format, width, chart=chart, page=page)


def _page(report: Report) -> dict[str, Any]:
    return {
        "subtitle": f"memtop report on {outline.process_label(report.subject)}",
        "colour": _COLOUR_NAMES.get(report.verdict.status, "text"),
        "charts": chart_data(report),
    }


def _chart(report: Report, width: int) -> list[str]:
    # Imported on use: plotext takes longer to load than a short log takes to read.
    from memtop.charts.text import text_chart

    chart = text_chart(report.subject, outline.charted_names(report.subject), width, _CHART_ROWS)
    return [line.rstrip() for line in chart.splitlines()]

"""A culprit in full: its path, its source, its growth and its fix."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from textual.binding import Binding, BindingType
from textual.geometry import Region

from memtop.charts.chart import ChartCurve, Plotter
from memtop.charts.columns import Window
from memtop.charts.lines import Line
from memtop.model.culprit import Culprit
from memtop.model.units import format_duration, format_size
from memtop.process.source_files import SourceLine
from memtop.tui import bars
from memtop.tui.banner import culprit_sentence
from memtop.tui.hints import find_allocator
from memtop.tui.panel_screen import PanelScreen
from memtop.tui.panels import (
    FRAME_HEIGHT,
    FRAME_WIDTH,
    Drawing,
    Layout,
    Panel,
    Prose,
    beside,
    stacked,
)
from memtop.tui.source_code import source_panel
from memtop.tui.text import Paragraph, spread, wrap
from memtop.tui.theme import fading

_FACT_STYLES = {"held by": "bold title", "yours": "bold key", "fix": "good", "pattern": "warn"}
_SIDE_BY_SIDE_COLUMNS = 110
_LEAST_PANEL_ROWS = 5


def fact_paragraphs(facts: Sequence[tuple[str, str | None]]) -> list[Paragraph]:
    return [
        Paragraph(text, _FACT_STYLES.get(name, ""), (f"{name:9}", "muted"))
        for name, text in facts
        if text
    ]


def culprit_facts(culprit: Culprit) -> list[Paragraph]:
    return fact_paragraphs([("held by", culprit.path_text), ("fix", culprit.fix)])


def holder_layout(
    told: Panel, source: Panel | None, growth: Panel | None, width: int, height: int
) -> Layout:
    """The words take the rows that they need, and the source and the growth share the rest."""
    assert isinstance(told.body, Prose)
    others: list[Layout] = [panel for panel in (source, growth) if panel]
    if width >= _SIDE_BY_SIDE_COLUMNS and source and growth and not growth.size:
        others = [beside(source, growth)]
    if all(part.size for part in others):
        return stacked(told, *others)
    left = height - sum(part.size or _LEAST_PANEL_ROWS for part in others)
    rows = len(wrap(told.body.paragraphs, width - FRAME_WIDTH)) + FRAME_HEIGHT
    return stacked(replace(told, size=max(min(rows, left), 3)), *others)


class CulpritScreen(PanelScreen[str | None]):
    """Follows the run while it is open. Its result is the action that the user chose, if any."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,enter", "dismiss", show=False),
        Binding("b", "blame", show=False),
    ]

    def __init__(
        self,
        culprit: Culprit,
        source_around: Callable[[str], Sequence[SourceLine]],
        can_act: bool,
    ) -> None:
        super().__init__()
        self.culprit = culprit
        self._source_around = source_around
        self._offers_blame = can_act and culprit.action is not None

    def paint(self, width: int, height: int) -> list[Line]:
        culprit = self.culprit
        title: Line = [(" memtop ", "bold accent"), (" what leaks ", "bold title")]
        area = Region(0, 1, width, max(height - 2, 1))
        step = Paragraph(find_allocator(culprit), "", (f"{'next':9}", "muted"))
        told = [culprit_sentence(culprit), *culprit_facts(culprit), *[step] * self._offers_blame]
        lines = self._source_around(culprit.location) if culprit.location else ()
        layout = holder_layout(
            Panel("culprit", Prose(told), [(culprit.pattern, "warn")]),
            source_panel(culprit.location or "", lines) if lines else None,
            _growth(culprit, self.host.palette.textured),
            *area.size,
        )
        keys = [("b", "blame", "blame")] * self._offers_blame
        return [
            bars.on_band(spread(title, [], width)),
            *self.paint_pages([layout], area),
            bars.key_bar(keys, [("Esc", "back", "dismiss")], height - 1, width, self.buttons),
        ][:height]

    def action_blame(self) -> None:
        if self._offers_blame:
            self.dismiss("blame")


def _growth(culprit: Culprit, textured: bool) -> Panel:
    points = sorted(dict(culprit.growth).items())
    if len(points) < 2:
        return Panel("its growth", Prose([Paragraph("Not recorded.", "muted")]))
    t, y = np.array(points, np.float64).T
    plotter = Plotter.of_points("held", t, y, Window(t[0], t[-1]), textured)
    curves = [ChartCurve("held", "bad", shade=fading("bad"))]
    drawing = Drawing(lambda width, height: plotter.curves(curves, width, height, from_zero=False))
    sizes = f"from {format_size(y[0])} to {format_size(y[-1])} in {format_duration(t[-1] - t[0])}"
    return Panel("its growth", drawing, [(sizes, "bold title")])

"""The main screen: header, verdict, tabs and keys, for a live run or a replay."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.geometry import Region

from memtop.charts.columns import Window
from memtop.charts.lines import Line
from memtop.charts.scales import clock
from memtop.model.culprit import Culprit
from memtop.model.units import format_duration
from memtop.monitor.sources.source import RunStatus, Source
from memtop.process.source_files import SourceLine
from memtop.tui import bars
from memtop.tui.banner import banner, brought_up_to, verdict_in_full
from memtop.tui.culprit import CulpritScreen
from memtop.tui.dialogs import Notice, Prompt
from memtop.tui.help import help_text
from memtop.tui.memo import Memo
from memtop.tui.panel_screen import PanelScreen
from memtop.tui.panels import Layout, Panel, PanelPosition, Places, Prose
from memtop.tui.source_code import SourceReader
from memtop.tui.tabs import (
    arenas,
    events,
    heap,
    limits,
    maps,
    output,
    overview,
    processes,
    regions,
    threads,
)
from memtop.tui.text import Paragraph, wrap
from memtop.tui.timeline import Timeline
from memtop.tui.view import View, is_timed, notable_events

TABS: dict[str, Callable[[View], list[Layout]]] = {
    "Overview": overview.pages,
    "Regions": regions.pages,
    "Arenas": arenas.pages,
    "Heap": heap.pages,
    "Maps": maps.pages,
    "Limits": limits.pages,
    "Processes": processes.pages,
    "Threads": threads.pages,
    "Events": events.pages,
    "Output": output.pages,
}
_SPEEDS = (0.25, 0.5, 1, 2, 5, 10, 30, 60, 300, 1800, 7200)
_LEAST_FRAME_GAP_S = 0.2
_MESSAGE_S = 30.0
_WIDE_COLUMNS = 150
_TALL_ROWS = 40
_AFTER_A_FAULT = "The others still work. Please report it, with what MEMTOP_DEBUG=1 prints."
_LAST_KEYS = (("?", "help", "help"), ("q", "quit", "app.quit"))
_OTHER_KEYS = {
    "1 to 9, 0": "Pick a tab",
    "Enter": "Show the culprit's details; on other tabs, explain or open the selected row",
    "T": "Switch between dark and light",
    "?": "This help",
    "q": "Quit",
}


class RunScreen(PanelScreen[None]):
    """Shows a run, with the keys that change only the view. `MonitorScreen` adds those that act."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(n % 10), f"tab('{name}')", show=False) for n, name in enumerate(TABS, 1)),
        Binding("v", "verdict", show=False, tooltip="The verdict in full, with its evidence"),
        Binding(
            "space", "freeze", "freeze", key_display="Space", tooltip="Freeze; recording goes on"
        ),
        Binding("space", "play", "play", key_display="Space", tooltip="Play or pause"),
        Binding(
            "less_than_sign,comma",
            "speed(-1)",
            "speed",
            key_display="< >",
            tooltip="Play slower or faster",
        ),
        Binding("greater_than_sign,full_stop", "speed(1)", show=False),
        Binding(
            "left",
            "step(-1)",
            "time",
            key_display="← →",
            tooltip="Move the time cursor; with Shift, ten times as far",
        ),
        Binding("right", "step(1)", show=False),
        Binding("shift+left", "step(-10)", show=False),
        Binding("shift+right", "step(10)", show=False),
        Binding(
            "left_square_bracket",
            "jump(-1)",
            "events",
            key_display="[ ]",
            tooltip="Jump to the previous or next event, then to the start or end",
        ),
        Binding("right_square_bracket", "jump(1)", show=False),
        Binding(
            "plus,equals_sign", "zoom(0.5)", "zoom", key_display="+ -", tooltip="Zoom in or out"
        ),
        Binding("minus", "zoom(2)", show=False),
        Binding(
            "tab", "next_panel(1)", show=False, key_display="Tab", tooltip="Go to the next panel"
        ),
        Binding("shift+tab", "next_panel(-1)", show=False),
        Binding("slash", "filter", "filter", key_display="/", tooltip="Filter the table in focus"),
        Binding("o", "sort", "order", tooltip="Order the table by its next column"),
        Binding("r", "reverse", show=False, tooltip="Reverse the order"),
        Binding(
            "escape",
            "back",
            show=False,
            key_display="Esc",
            tooltip="Back: clear the message, filter, cursor, zoom and freeze, one at a time",
        ),
        Binding("question_mark", "help", show=False),
        Binding("q", "app.quit", show=False),
    ]

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self.status = source.status()
        self.tab = "Overview"
        self.timeline = Timeline()
        self._frozen: RunStatus | None = None
        self._message: Paragraph | None = None
        self._playing_speed = 1.0
        self._frame_wanted = False
        self._next_frame_at = 0.0
        self._has_output = source.output() is not None
        self._visited: dict[str, tuple[Places, str | None]] = {}
        self._memo = Memo()
        self._sources = SourceReader(self.host, self._want_frame)
        self._shown: View | None = None

    def on_mount(self) -> None:
        # `self.app` is found through a context variable, which the source's thread lacks.
        self._soon = self.host.between_messages
        self.source.on_change(self._want_frame)

    def _want_frame(self) -> None:
        """Runs in the source's thread. Nothing piles up while the terminal is stalled."""
        if not self._frame_wanted:
            self._frame_wanted = True
            self._soon(self._paced_frame)

    def _paced_frame(self) -> None:
        if (wait_s := self._next_frame_at - time.monotonic()) > 0:
            self.set_timer(wait_s, self._paced_frame)
            return
        self._frame_wanted = False
        self._next_frame_at = time.monotonic() + _LEAST_FRAME_GAP_S
        if not self.is_attached:
            return
        if isinstance(details := self.app.screen, CulpritScreen) and details.is_mounted:
            verdict = self.source.status().verdict
            is_followed = verdict and not self._frozen and verdict.pid == self.status.pid
            details.culprit = (is_followed and verdict and verdict.culprit) or details.culprit
            details.redraw()
        elif self.is_current:
            self.redraw()

    def say(self, message: Paragraph, expires: bool) -> None:
        self._message = message
        if expires:
            self.set_timer(_MESSAGE_S, lambda: self._expire(message))
        self.redraw()

    def _expire(self, message: Paragraph) -> None:
        if self._message is message:
            self._message = None
            self.redraw()

    def paint(self, width: int, height: int) -> list[Line]:
        self.status = self.source.status()
        status = self._shown_status()
        newest = None if status.pid is None else self.source.history.latest(status.pid)
        view = self._shown = self._view(status, width)
        ratio = overview.ratio_words(view) if view else ""
        has_keys = self.source.controls is not None
        span = None if self.source.playback or not newest else self.source.history.span(newest.pid)
        told = brought_up_to(status, span[1] - span[0]) if span else status
        verdict = banner(told, newest, ratio, self._culprit is not None, has_keys, width, height)
        message = wrap([self._message] if self._message else [], width, most=3)
        top = len(verdict) + 2
        area = Region(0, top, width, max(height - top - len(message) - 1, 1))
        if view:
            view.height = area.height
        body, page_count = self._paint_tab(view, area)
        tabs = [(str(n % 10), name, f"tab('{name}')") for n, name in enumerate(self._tabs(), 1)]
        more = [("Tab", "more", "next_panel(1)")] if page_count > 1 else []
        lines = [
            bars.header(status, view.identity if view else None, self._mode(), width),
            *verdict,
            bars.tab_bar(tabs, self.tab, top - 1, width, self.buttons),
            *body,
            *message,
            bars.key_bar(self._offered(), [*more, *_LAST_KEYS], height - 1, width, self.buttons),
        ]
        return lines[:height]

    def _paint_tab(self, view: View | None, area: Region) -> tuple[list[Line], int]:
        words = Paragraph("Waiting for the first sample.", "muted")
        try:
            if view:
                pages = TABS[self.tab](view)
                return self.paint_pages(pages, area), len(pages)
        except Exception as error:
            # Survive the error, because exiting would end the recording.
            if self.app.is_headless or os.environ.get("MEMTOP_DEBUG"):
                raise
            words = Paragraph(f"memtop could not draw this tab: {error!r}. {_AFTER_A_FAULT}", "bad")
        return self.paint_pages([Panel(self.tab.lower(), Prose([words]))], area), 1

    def _shown_status(self) -> RunStatus:
        """While the screen is frozen, warnings and the target's exit still show."""
        if self._frozen is None or self._frozen.pid != self.status.pid:
            self._frozen = None
            return self.status
        return replace(self.status, now=self._frozen.now, verdict=self._frozen.verdict)

    def _view(self, status: RunStatus, width: int) -> View | None:
        history, timeline, pid = self.source.history, self.timeline, status.pid
        if pid is None or (span := history.life_span(pid, status.now)) is None:
            return None
        is_earlier_holder = span[0] < (history.span(pid) or span)[0]  # the PID was reused
        end = status.now if self._frozen else span[1] if is_earlier_holder else None
        run = Window(span[0], span[1] if end is None else max(min(span[1], end), span[0]))
        if self.source.playback:
            timeline.cursor = (
                status.now if status.now is not None and status.now < run.end else None
            )
        growing = self.source.playback is None and status.ended is None
        window = timeline.window(run, status.interval_s, growing)
        until = end if timeline.cursor is None else timeline.cursor
        sample = history.latest(pid, until) or history.latest(pid)
        identity = history.identity(pid, until)
        if sample is None or identity is None:
            return None
        textured = self.host.palette.textured
        self._memo.begin_frame(sample.t, (pid, window, timeline.cursor, end, growing, textured))
        return View(
            source=self.source,
            status=status,
            identity=identity,
            sample=sample,
            window=window,
            cursor=timeline.cursor,
            end=end,
            width=width,
            roomy=self.app.size.width >= _WIDE_COLUMNS and self.app.size.height >= _TALL_ROWS,
            textured=textured,
            places=self.places,
            go_to=self._go_to,
            memo=self._memo,
            source_around=self._source_around,
        )

    def _source_around(self, location: str) -> Sequence[SourceLine]:
        who = self._shown.identity if self._shown else None
        return self._sources.around(location, who.pid, who.start_time) if who else ()

    @property
    def _culprit(self) -> Culprit | None:
        """The one that Enter opens. On other tabs the key is the selected row's."""
        verdict = self._shown_status().verdict
        return verdict.culprit if verdict and self.tab == "Overview" else None

    def _mode(self) -> Line:
        """How the time on show differs from now."""
        said, has_times = [], is_timed(self._shown.sample if self._shown else None)
        if playback := self.source.playback:
            state = f"▶ {playback.speed:g}×" if playback.speed else "paused"
            now = self.status.now or 0
            at = clock(now, "%b %d %H:%M:%S") if has_times else f"#{now:.0f}"
            said.append(f"REPLAY {state} {at}")
        elif self.timeline.cursor is not None:
            said.append(f"at {clock(self.timeline.cursor)}")
        said += ["FROZEN"] if self._frozen else []
        if zoom_s := self.timeline.zoom_s:
            said.append(f"zoom {format_duration(zoom_s) if has_times else f'{zoom_s:.0f} samples'}")
        return [span for text in said for span in (("  ", ""), (f" {text} ", "bold reverse key"))]

    def _tabs(self) -> list[str]:
        return [name for name in TABS if name != "Output" or self._has_output]

    def _bindings_that_work(self) -> list[Binding]:
        """The enabled bindings. A subclass's come first, since its keys act on the target."""
        declared = (vars(owner).get("BINDINGS", ()) for owner in type(self).__mro__)
        return [
            binding
            for bindings in declared
            for binding in bindings
            if isinstance(binding, Binding) and binding.tooltip
            if self.check_action(binding.action.partition("(")[0], ())
        ]

    def _offered(self) -> list[bars.Key]:
        def offered() -> list[bars.Key]:
            shown = (binding for binding in self._bindings_that_work() if binding.show)
            keys = [(key.key_display or key.key, key.description, key.action) for key in shown]
            # In ASCII the arrows would look like the keys for speed.
            names = {"← →": "arrows"} if self.host.palette.is_ascii else {}
            return [(names.get(key, key), does, action) for key, does, action in keys]

        status = self.status
        state = (status.pid, status.abilities, not status.ended, not self._frozen, not self.listing)
        return self._memo.recall(("keys", state), offered)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action in ("play", "speed"):
            return self.source.playback is not None
        if action == "freeze":
            return self.source.playback is None and (not self.status.ended or bool(self._frozen))
        if action in ("filter", "sort", "reverse"):
            return self.listing is not None
        return action != "tab" or parameters[0] in self._tabs()

    def action_tab(self, name: str) -> None:
        self._visited[self.tab] = (self.places, self.focus_title)
        self.tab = name
        self.places, self.focus_title = self._visited.get(name, (defaultdict(PanelPosition), None))
        self.redraw()

    def action_choose(self) -> None:
        if culprit := self._culprit:
            can_act = self.source.controls is not None and not self.status.ended
            details = CulpritScreen(culprit, self._source_around, can_act)
            self.app.push_screen(details, lambda chosen: chosen and self.run_action(chosen))
        # A caption has room for only the start of an explanation.
        elif self.listing and (explain := self.listing[0].explain) and (row := self.selected_row):
            self.app.push_screen(Notice(row["label"], [Paragraph(explain(row))]))
        else:
            super().action_choose()

    def action_verdict(self) -> None:
        view = self._shown
        ratio = overview.ratio_words(view) if view else ""
        told = verdict_in_full(self._shown_status(), view.sample if view else None, ratio)
        self.app.push_screen(Notice("verdict", told, widest=100))

    def action_help(self) -> None:
        keys = {key.key_display or key.key: key.tooltip for key in self._bindings_that_work()}
        self.app.push_screen(Notice("help", help_text(keys | _OTHER_KEYS, self._shown), widest=110))

    def action_filter(self) -> None:
        def done(typed: str | None) -> None:
            self.set_filter(typed or "")

        if self.listing:
            self.app.push_screen(Prompt("filter", self.listing[1].filter, self.set_filter), done)

    def action_freeze(self) -> None:
        self._frozen = None if self._frozen else self.source.status()
        self.redraw()

    def action_play(self) -> None:
        if playback := self.source.playback:
            span = self.source.history.span()
            if not playback.speed and span and (self.status.now or 0) >= span[1]:
                playback.seek(span[0])
            self._playing_speed = playback.speed or self._playing_speed
            playback.set_speed(0 if playback.speed else self._playing_speed)
            self.redraw()

    def action_speed(self, step: int) -> None:
        if playback := self.source.playback:
            speed = playback.speed or self._playing_speed
            beyond = [other for other in _SPEEDS[::step] if (other - speed) * step > 0]
            playback.set_speed(beyond[0] if beyond else speed)
            self.redraw()

    def action_step(self, steps: int) -> None:
        if self.source.playback and self.status.now is not None:
            self.timeline.cursor = self.status.now
        self._go_to(self.timeline.stepped(steps))

    def action_jump(self, direction: int) -> None:
        span = self.source.history.span()
        if span is None:
            return
        at = self.status.now if self.source.playback else self.timeline.cursor
        at = span[1] if at is None else at
        times = sorted({*span, *(e.t for e in notable_events(self.source.history.events()))})
        self._go_to(next((t for t in times[::direction] if (t - at) * direction > 0), at))

    def _go_to(self, t: float) -> None:
        if self.source.playback:
            self.source.playback.seek(t)
        else:
            self.timeline.move_to(t)
        self.redraw()

    def action_zoom(self, factor: float) -> None:
        self.timeline.zoom(factor)
        self.redraw()

    def action_back(self) -> None:
        if self._message:
            self._message = None
        elif self.listing and self.listing[1].filter:
            self.set_filter("")
        elif self.timeline.cursor is not None and not self.source.playback:
            self.timeline.cursor = None
        elif self.timeline.zoom_s:
            self.timeline.zoom_s = None
        elif self._frozen:
            self._frozen = None
        else:
            self.action_tab("Overview")
        self.redraw()

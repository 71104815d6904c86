"""`memtop blame`."""

import contextlib
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from memtop.cli.consent import require_consent
from memtop.cli.options import Parsed, duration_from, format_option, output_option
from memtop.cli.output import emit, emit_json, say
from memtop.cli.targeting import TargetChoice, TargetCommand, with_target
from memtop.model.errors import InputError
from memtop.monitor.sampling.settings import Settings

if TYPE_CHECKING:
    from memtop.blame.result import Blame
    from memtop.monitor.sources.live import LiveSource

_LEAST_OVERHEAD, _MOST_OVERHEAD = 0.1, 50
_STARTING_S = 1.0
_CLEAR_LINE = "\r\x1b[K"


def _parse_overhead(text: str) -> float:
    percent = float(text.rstrip("%")) if re.fullmatch(r"\d{1,3}(\.\d{1,6})?%?", text) else 0
    if not _LEAST_OVERHEAD <= percent <= _MOST_OVERHEAD:
        raise InputError(f"{text!r} is not a usable overhead.", "Give one from 0.1% to 50%.")
    return percent / 100


@click.command("blame", cls=TargetCommand)
@with_target
@click.option(
    "--duration",
    "duration_s",
    type=duration_from(1),
    help="How long to sample.  [default: 10s; up to 30s for native memory and Go]",
)
@click.option(
    "--region",
    type=click.Choice(["heap", "buffers", "native"]),
    help="Where to search.  [default: the region that grows]",
)
@click.option(
    "--overhead",
    type=Parsed("percent", _parse_overhead),
    default="3%",
    show_default=True,
    help="The most that sampling may slow the process; raise it for a rare leak.",
)
@click.option("--show-strings", is_flag=True, help="Show the text in growing blocks.")
@format_option("text", "json", "folded", "speedscope")
@output_option
def command(
    choice: TargetChoice,
    settings: Settings,
    duration_s: float | None,
    region: str | None,
    overhead: float,
    show_strings: bool,
    output_format: str,
    output: str | None,
) -> None:
    """Name the function that allocates the growth, without a restart."""
    from memtop.blame.request import DEFAULT_DURATION_S
    from memtop.cli.headless import Announcer, death_of, exit_for
    from memtop.cli.sources import settled
    from memtop.monitor.actions.blame_runner import DEFAULT_OPTIONS

    options = replace(DEFAULT_OPTIONS, overhead=overhead, show_strings=show_strings)
    options = replace(options, extensions=0) if duration_s else options
    duration_s = duration_s or DEFAULT_DURATION_S
    with settled(choice, settings) as source:
        _show_fastest_growing(source, bool(choice.command))
        Announcer(source)()
        runner = source.blame_runner()
        region = region or runner.growing_region(threading.Event())
        require_consent(runner.plan(region, duration_s, options, named=True), settings, "Sampling")
        with _finishing_on_signal() as cancel:
            try:
                blame = runner.run(region, duration_s, _show_progress, cancel, options)
            finally:
                _show_progress(1, "")
    _write(blame, output_format, output)
    exit_for(death_of(source))


def _show_fastest_growing(source: "LiveSource", just_started: bool) -> None:
    """A launcher's child, or one worker of many, may be the process that leaks."""
    from memtop.cli.sources import AGENT_WAIT_S
    from memtop.monitor.actions.blame_runner import faster_growing

    if just_started:
        time.sleep(_STARTING_S)
        source.loop.settle(AGENT_WAIT_S)
    if other := faster_growing(source.loop.tree.running, source.shown):
        say(f"Process {other.pid} grows faster than {source.shown.pid}, so it is the one sampled.")
        source.loop.show(other)
        source.loop.settle(AGENT_WAIT_S)


@contextlib.contextmanager
def _finishing_on_signal() -> Iterator[threading.Event]:
    """The first Ctrl-C ends the sampling and reports what there is; the second ends memtop."""
    cancel = threading.Event()

    def finish(*_: object) -> None:
        signal.signal(signal.SIGINT, earlier)
        # Set the event from another thread, because the signal may have interrupted its lock.
        threading.Thread(target=cancel.set).start()

    earlier = signal.signal(signal.SIGINT, finish)
    try:
        yield cancel
    finally:
        signal.signal(signal.SIGINT, earlier)


def _show_progress(share: float, text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr.isatty():
            line = f"{share:4.0%} {text}" if text else ""
            print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)


def _write(blame: "Blame", output_format: str, output: str | None) -> None:
    from memtop.reports.blame import blame_text, folded_stacks, speedscope

    if output_format == "text":
        emit(blame_text(blame), output)
    elif output_format == "json":
        emit_json(blame.to_json(), output)
    else:
        say(blame.summary)
        if output_format == "folded":
            emit(folded_stacks(blame), output)
        else:
            emit_json(speedscope(blame), output)

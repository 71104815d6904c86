"""The story that the banner and the Overview tell."""

import os
import re
from dataclasses import replace

import pytest

from memtop.charts.scales import value_scale
from memtop.model.culprit import LastRun
from memtop.model.figures import Unit
from memtop.model.records import Gap, Identity, Sample, Table
from memtop.model.shares import LOST_BLOCKS, LOST_REFERENCES
from memtop.model.short_commands import short_command
from memtop.model.steps import NextAction, Suggestion
from memtop.model.units import GIB, MIB, format_duration
from memtop.model.verdict import Pool, Status, Verdict
from tests.support.fake_source import LEAK, PID, START, FakeSource, heap_leak, sample_at
from tests.support.screen import LARGE, SMALL, viewing
from tests.tui.test_tabs import HOSTILE, every_page

MEDIUM = (120, 40)
SENTENCE = (
    "Ticket objects pile up in registry.byId, src/tickets.ts:12, and explain 94% of the growth."
)


def judged(verdict, **options):
    source = FakeSource(**options)
    source.update(verdict=verdict, worst=verdict)
    return source


def banner(viewer):
    return " ".join(viewer.text.partition("Overview")[0].split())


@pytest.fixture
def location(tmp_path):
    file = tmp_path / "src" / "tickets.ts"
    file.parent.mkdir()
    file.write_text("// above\n" * 11 + "registry.byId.set(id, ticket);\n// below\n")
    os.utime(file, (0, 0))  # written before the run began
    return f"{file}:12"


@pytest.mark.parametrize("size", [SMALL, MEDIUM, LARGE])
async def test_the_banner_names_the_culprit_and_enter_gives_its_details(size, location):
    source = judged(heap_leak(location))
    async with viewing(source, size) as viewer:
        assert f"{SENTENCE} Enter: details" in banner(viewer)
        assert "NEXT" not in viewer.text
        assert re.search(r"─ live heap ─+ 49.3 MiB", viewer.text)
        if size != SMALL:
            await viewer.sees("▶ 12  registry.byId.set(id, ticket);", "bound")
        await viewer.press("enter")
        await viewer.sees("registry > byId", "▶ 12  registry", "1.0 MiB to 12.3 MiB", "bound the")
        source.update(verdict=heap_leak(location, share=0.5))
        await viewer.sees("50%")
        await viewer.press("escape")
        await viewer.sees("Overview")


async def test_lost_blocks_come_with_one_key_and_its_cost_while_the_process_runs():
    source = judged(heap_leak(pattern=LOST_BLOCKS, holder=""))
    async with viewing(source, SMALL) as viewer:
        assert re.search("NEXT Press b .* 10 to 30 s, .* at most 3%", banner(viewer))
        source.update(ended=source.happen("exit", signal=9, oom_killed=True))
        await viewer.sees("ENDED", "nothing refers to")
        assert "Press b" not in viewer.text


async def test_tracing_lost_references_is_not_promised_to_be_cheap():
    async with viewing(judged(heap_leak(pattern=LOST_REFERENCES, holder="")), SMALL) as viewer:
        assert re.search("NEXT Press b .* slow the process a great deal", banner(viewer))


async def test_a_hostile_culprit_stays_text_at_any_size():
    names = dict.fromkeys(("what", "holder", "path_text", "pattern", "fix"), HOSTILE)
    async with viewing(judged(heap_leak(f"/{HOSTILE}:1", growth=(), **names))) as viewer:
        for key in ("enter", "escape"):
            await viewer.press(key)
            for size in [(1, 1), (30, 9), MEDIUM]:
                await viewer.pilot.resize_terminal(*size)
                assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", viewer.text)


async def test_one_next_step_is_given_whole():
    step = Suggestion(NextAction.BLAME, f"name {'the very ' * 15}function.")
    async with viewing(judged(replace(LEAK, steps=(step, "A second step."))), SMALL) as viewer:
        assert f"NEXT Press b to {step.purpose}" in banner(viewer)
        assert "second step" not in viewer.text


async def test_a_replay_gives_a_command_where_it_has_no_key():
    verdict = replace(LEAK, steps=(Suggestion(NextAction.BLAME, "name it.", PID),))
    async with viewing(judged(verdict, replay=True)) as viewer:
        assert "NEXT Run `memtop blame --pid 4242` to name it." in viewer.text


async def test_a_figure_has_one_value():
    async with viewing(FakeSource()) as viewer:
        assert set(re.findall(r"[\d.]+[x×]", viewer.text)) == {"9.5×"}
        assert set(re.findall(r"\+[\d.]+ .iB", viewer.text)) == {"+7.0 GiB"}


async def test_what_grows_has_a_chart_and_what_is_flat_has_none():
    async with viewing(FakeSource(), SMALL) as viewer:
        assert re.findall(r"╭─ (\w+)", viewer.text) == ["memory", "native", "regions", "counters"]


@pytest.mark.parametrize("low", [0, 1, 37.9 * MIB, 1000 * MIB, 3.99 * GIB])
@pytest.mark.parametrize("rows", [1, 2, 5, 9, 30])
def test_a_scale_that_starts_above_zero_holds_its_values_and_labels_them_apart(low, rows):
    peak = max(low * 1.12, 5)
    scale = value_scale(peak, rows, Unit.BYTES, low)
    assert scale.base <= low
    assert scale.base + scale.per_row * rows >= peak * 0.999
    assert len({label for _, label in scale.ticks}) == len(scale.ticks)


async def test_undecided_is_still_watching_with_the_time_that_it_needs():
    summary = "Undecided after 12 s: nothing has grown so far."
    verdict = Verdict(Status.UNDECIDED, summary, steps=("Keep watching.",), seconds_to_decide=33)
    async with viewing(judged(verdict), SMALL) as viewer:
        assert "STILL WATCHING needs about 40 s more" in banner(viewer)
        assert "Nothing has grown so far." in viewer.text
        assert not re.search("(?i)undecided|NEXT", viewer.text)


async def test_the_banner_keeps_time_between_two_verdicts():
    source = FakeSource()
    first_t, last_t = source.history.span()
    verdict = Verdict(
        Status.UNDECIDED, "", span_seconds=last_t - first_t - 20, seconds_to_decide=33
    )
    source.update(verdict=verdict, worst=verdict)
    async with viewing(source, SMALL) as viewer:
        watched = format_duration(last_t - first_t)
        assert f"needs about 20 s more watched {watched}" in banner(viewer)


async def test_a_log_without_times_shows_no_clock_and_no_hourly_rate():
    def untimed(second):
        return replace(sample_at(second), t=second, missing=(Gap(("time",), "Not in this log."),))

    verdict = replace(LEAK, rate_bytes_per_hour=None, rate_bytes_per_sample=2 * MIB, limit=None)
    source = judged(replace(verdict, rates={}), sample=untimed, replay=True)
    source.update(now=120, interval_s=None)
    async with viewing(source) as viewer:
        await viewer.sees("+2.0 MiB a sample", "paused #120", " #100 ")
        assert not re.search(r"\d:\d\d|per hour|/h|watched", viewer.text)


async def test_a_restarted_run_is_set_against_the_last():
    last = LastRun(7, "leak", 340 * MIB, heap_leak().culprit, still_grows=False)
    verdict = Verdict(Status.STABLE, "Stable over 2 min: memory is level.", pid=PID, last_run=last)
    async with viewing(judged(verdict), SMALL) as viewer:
        assert re.search(r"RESTARTED .*\+340 MiB/h.*registry.byId no longer grows", banner(viewer))


async def test_a_pool_has_one_rate_and_one_row_that_opens():
    source = judged(replace(LEAK, pool=Pool((PID, 7, 8), 12 * GIB)))
    source.update(worst=replace(LEAK, pid=7))
    for pid in (7, 8):
        source.history.add(Identity(START, pid, START - 600, "node server.js", parent_pid=1))
        source.history.add(Sample(START + 120, pid, pid * MIB))
    async with viewing(source, SMALL) as viewer:
        assert "+12.0 GiB/h in 3 workers" in viewer.text
        assert "Press 7" not in viewer.text
        await viewer.press("7")
        assert re.search(r"▸ pool +3 × node se\S+ +396 MiB", viewer.text)
        assert "8.0 MiB" not in viewer.text
        await viewer.press("enter", "down", "down", "enter")
        assert source.status().pid == 8


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("/usr/bin/node --require /x/pre.cjs --import file:///x/l.mjs a.ts -v", "node a.ts -v"),
        ("node --max-old-space-size=64 -r dotenv/config dist/main.js", "node dist/main.js"),
        ("/v/bin/python3.12 -u -X dev -m app.worker", "python3.12 -m app.worker"),
        ("java -Xmx1g -cp lib.jar shop.Main", "java shop.Main"),
        ("node --interactive", "node --interactive"),
        ("redis-server --port 7000", "redis-server --port 7000"),
    ],
)
def test_the_title_is_the_script_and_not_the_options_of_its_loader(command, shown):
    assert short_command(command, 200) == shown


async def test_handles_add_up_to_their_total():
    source = FakeSource()
    rows = [{"name": "Timeout", "count": 5}, {"name": "TCPSocketWrap", "count": 2}]
    source.history.add(Table(START + 120, PID, "handles", rows))
    async with viewing(source) as viewer:
        await viewer.press("4")
        assert "7 in all" in viewer.text
        assert re.search(r"server +0 +-3", viewer.text)
        assert not re.search(r"│ handles +3", viewer.text)


async def test_a_python_process_is_shown_in_plain_words_and_none_of_nodes():
    def of_python(second):
        sample = sample_at(second)
        own = ("heap_used", "heap_total", "external", "threads", "arenas", "arena_bytes")
        return replace(
            sample, counters={name: sample.counters[name] for name in own} | {"store": 1}
        )

    source = judged(replace(LEAK, findings=(), evidence=()), sample=of_python)
    source.history.add(Identity(START, PID, START - 600, "python a.py", runtime="python"))
    source.happen("heap_graph", folder="/s", files=["main"], pause_s=0)
    async with viewing(source, (200, 120)) as viewer:
        seen = [viewer.text for _ in every_page(viewer.app.monitor)]
        await viewer.press("question_mark")
        words = r"heapUsed|heapTotal|[aA]rrayBuffer|wasm|V8|ledger|layer|graph|floor|store|survey"
        assert not re.findall(words, "".join([*seen, viewer.text]))


async def test_the_headline_has_both_regions_that_leak():
    verdict = heap_leak()
    rates = {**verdict.rates, "buffers": 274 * MIB}
    source = judged(replace(verdict, rates=rates, other_regions=("buffers",)))
    async with viewing(source, SMALL) as viewer:
        assert re.search(r"LEAK in heap \+[\d.]+ .iB/h and buffers \+274 MiB/h", banner(viewer))


@pytest.mark.parametrize(("counts", "is_said"), [(31, False), (10, True)])
async def test_an_old_count_says_when_it_was_taken(counts, is_said):
    verdict = heap_leak()
    series = replace(verdict.judged, t=verdict.judged.t[:counts], y=verdict.judged.y[:counts])
    async with viewing(judged(replace(verdict, judged=series)), SMALL) as viewer:
        assert ("last counted at" in viewer.text) == is_said

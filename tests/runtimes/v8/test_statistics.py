"""Isolates, pages and figures read from outside, against what the process says of itself."""

import contextlib
import gc
import json
import re
import signal
import sys
from collections import Counter
from itertools import pairwise, takewhile
from pathlib import Path

import pytest

from memtop.model.errors import AccessDenied, Unsupported
from memtop.model.units import KIB, MIB
from memtop.process.linux.process import Process
from memtop.runtimes.v8.outside.isolates import Isolate, V8Process
from memtop.runtimes.v8.outside.statistics import Collecting, Statistics
from memtop.runtimes.v8.outside.survivors import Survivors
from tests.runtimes.v8.builds import BUILDS, start_build
from tests.support.children import await_idle, wait_until
from tests.support.node import start_brief_workers, start_worker
from tests.support.tools import TARGETS

every_build = pytest.mark.parametrize("build", BUILDS)
FILL = "for (let i = 0; i < 1e5; i++) kept.push({ i }); kept.push(Buffer.alloc(12e6)); 0"
# Without these, V8 would start a collection on a timer, between the two readings.
STILL = ("--expose-gc", "--no-memory-reducer")


def script(name):
    return re.sub(r"//.*", "", (TARGETS / "v8" / name).read_text()).strip().rstrip(";")


class Target:
    def __init__(self, children, build, *flags):
        self.node = start_build(children, build, *STILL, *flags)
        self.evaluate = self.node.evaluate
        self.v8 = V8Process(Process(self.node.pid))
        self.statistics = Statistics(self.v8)
        (self.main,) = self.v8.isolates()

    def frozen_figures(self):
        """The thread stands still from its own reading until it gets SIGCONT."""
        return json.loads(
            self.node.ask(
                f"require('fs').writeSync(1, ({script('own_figures.js')})() + '\\n');"
                "process.kill(process.pid, 'SIGSTOP')".replace("\n", " ")
            )
        )

    def assert_agrees(self):
        """V8's threads can sweep or compile between the two readings, so try three times."""
        for tries_left in (2, 1, 0):
            found, own = wait_until(self._both_readings, "two readings with no collection between")
            with contextlib.suppress(*[AssertionError] * tries_left):
                assert_same(found, own)
                break
        return found, own

    def _both_readings(self):
        before, own, both = self.main.collections(), self.frozen_figures(), None
        process = Process(self.node.pid)
        wait_until(lambda: process.stat().state == "T", "the process to stop itself")
        with contextlib.suppress(Collecting):
            both = self.statistics.read(self.main, 0), own
        self.node.send_signal(signal.SIGCONT)
        self.node.line()
        return both if both and both[0].collections == before else None


def assert_same(found, own):
    def near(value):
        # Writing the figures out takes a little memory, and at times a new page.
        return pytest.approx(value, rel=0.03, abs=64 * KIB)

    assert found.heap_used == near(own["usage"]["heapUsed"])
    assert found.heap_total == pytest.approx(own["usage"]["heapTotal"], rel=0.03, abs=256 * KIB)
    assert found.external == near(own["usage"]["external"])
    assert found.array_buffers == near(own["usage"]["arrayBuffers"])
    assert found.heap_limit == own["heap"]["heap_size_limit"]
    assert [(each.name, each.used) for each in found.spaces] == [
        (each["space_name"], near(each["space_used_size"])) for each in own["spaces"]
    ]


@every_build
def test_the_figures_are_the_processs_own(children, build):
    target = Target(children, build)
    for step in ("0", FILL, "gc()", "kept.length = 0; gc(); gc()"):
        target.evaluate(step)
        _, own = target.assert_agrees()
    assert target.statistics.node_version() == own["version"]


@every_build
@pytest.mark.parametrize("flags", ["--max-semi-space-size=2", "--jitless --max-semi-space-size=64"])
def test_flags_change_nothing(children, build, flags):
    target = Target(children, build, "--max-old-space-size=300", *flags.split())
    target.evaluate(FILL)
    target.assert_agrees()
    assert target.v8.memory.word(target.statistics.find_old_limit(target.main)) == 300 * MIB


@every_build
def test_contexts_are_counted(children, build):
    target = Target(children, build)
    target.evaluate("for (let i = 0; i < 300; i++) kept.push(require('vm').createContext()); gc()")
    _, own = target.assert_agrees()
    counted = wait_until(lambda: target.statistics.contexts(target.main))
    assert counted == (own["heap"]["number_of_native_contexts"], 0)
    assert counted[0] > 300


@every_build
def test_collections_are_counted(children, build):
    target = Target(children, build, "--min-semi-space-size=16")
    target.evaluate("gc()")
    before = target.main.collections()
    target.evaluate("gc(); gc(); for (let i = 0; i < 5; i++) gc({ type: 'minor' })")
    assert target.main.collections() == (before.major + 2, before.minor + 5, False)
    for _ in range(3):  # the counts are found beside a record of freed pages, which this fills
        target.evaluate(f"{FILL}; kept.length = 0; gc()")
        assert V8Process(Process(target.node.pid)).layout.gc_state == target.v8.layout.gc_state


@every_build
def test_the_size_after_a_major_collection_ignores_what_came_since(children, build):
    # Background threads make `heapUsed` just after a collection vary by half a MiB.
    target = Target(children, build, "--single-threaded")
    survivors = Survivors(target.main, target.statistics.find_old_limit(target.main))

    def update():
        await_idle(target.node.pid)
        found = target.statistics.read(target.main)
        old = sum(each.used for each in found.spaces if not each.name.startswith("new_"))
        return survivors.update(found.collections, old), old

    assert update()[0] is None
    for _ in range(3):
        target.evaluate("globalThis.garbage = new Array(4e6).fill(0); garbage = null")
        target.evaluate(FILL)
        left = target.evaluate("gc(); process.memoryUsage().heapUsed")
        target.evaluate(
            "globalThis.garbage = new Array(3e5).fill(0); gc({ type: 'minor' }); garbage = null"
        )
        size, now = update()
        assert size == pytest.approx(left, rel=0.03, abs=300 * KIB)
        assert now > size + 2 * MIB


@every_build
def test_a_busy_heap_is_read_between_its_collections(children, build):
    target = Target(children, build, "--max-semi-space-size=4")
    target.evaluate(f"({script('churn.js')})()")
    readings = []

    def has_seen_enough():
        readings.extend(target.statistics.read(target.main, 30) for _ in range(10))
        return readings[-1].collections.major >= 3

    wait_until(has_seen_enough, "three major collections")
    # Only a collection frees much. V8 counts it a moment early, so one fall can follow its count.
    falls = Counter(
        after.collections
        for before, after in pairwise(readings)
        if before.collections == after.collections and after.heap_used < before.heap_used - MIB
    )
    assert max(falls.values(), default=0) <= 1 and len(falls) < len(readings) / 20
    assert V8Process(Process(target.node.pid)).layout.gc_state == target.v8.layout.gc_state
    for _ in range(5):
        target.assert_agrees()


@every_build
def test_each_worker_has_its_own_figures(children, build):
    target = Target(children, build)
    for millions in (2, 5):
        start_worker(
            target.node,
            f"""globalThis.kept = [new Array({millions}e6).fill(0.5), Buffer.alloc({millions}e6)];
            const {{ parentPort }} = require('worker_threads');
            parentPort.on('message', () => {{
              parentPort.postMessage(({script("own_figures.js")})());
              Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0) }}); gc()""",
        )
    own = target.evaluate("""Promise.all(workers.map((worker) => new Promise((resolve) => {
        worker.once('message', (text) => resolve(JSON.parse(text))).postMessage(0) })))""")
    main, *workers = target.v8.isolates()
    assert (main, [each.is_main for each in workers]) == (target.main, [False, False])
    for found, figures in zip(sorted(map(target.statistics.read, workers)), own, strict=True):
        assert_same(found, figures)
    target.evaluate("workers[0].terminate()")
    wait_until(lambda: len(target.v8.isolates()) == 2, "the worker's isolate to go")


@every_build
def test_workers_that_come_and_go_give_sound_figures_or_none(children, build):
    target = Target(children, build)
    start_brief_workers(target.node, 6)
    sizes = []
    while target.evaluate("kept.length") < 6:
        main, *workers = target.v8.isolates()
        assert main == target.main
        for worker in workers:
            with contextlib.suppress(Unsupported, Collecting):
                sizes.append(target.statistics.read(worker, 0).heap_used)
    assert 2 * MIB < max(sizes) < 32 * MIB


@every_build
def test_the_pages_add_up_to_the_spaces(children, build):
    target = Target(children, build)
    target.evaluate(f"{FILL}; gc(); for (let i = 0; i < 1e4; i++) kept.push([i])")
    await_idle(target.node.pid)
    pages, spaces = target.main.pages(), target.statistics.read(target.main).spaces
    sizes = Counter()
    for page in pages:
        sizes[page.space] += page.area_end - page.address
    assert sizes.pop(0) > 40 * KIB  # V8 reports the read-only space, which is shared, as empty
    assert sizes == {
        number: pytest.approx(each.size, rel=0.03)
        for number, each in enumerate(spaces)
        if each.size
    }
    young = target.main.young_pages()
    top = target.main.young_top(young)
    filled = takewhile(lambda page: not page.area_start <= top <= page.area_end, young)
    areas = [page.area_end - page.area_start for page in filled]
    assert sum(areas) + top - young[len(areas)].area_start == pytest.approx(spaces[1].used, abs=KIB)
    assert target.v8.binary.constants["TaggedSize"] == 8


@every_build
def test_reading_adds_no_page_to_the_process(children, build):
    node = start_build(children, build, *STILL)
    start_worker(node)
    await_idle(node.pid)
    rollup = Path(f"/proc/{node.pid}/smaps_rollup")
    before = re.search(r"Rss: .*", rollup.read_text())[0]
    v8 = V8Process(Process(node.pid))
    statistics = Statistics(v8)
    for isolate in v8.isolates():
        assert isolate.pages() and statistics.read(isolate) and statistics.find_old_limit(isolate)
    assert before in rollup.read_text()


def test_memory_that_is_no_isolate_gives_no_figures(children):
    target = Target(children, "official-20")
    for address in (target.main.address + 8, target.main.heap, target.main.pages()[-1].address):
        wrong = Isolate(address, address + target.v8.layout.heap, False, target.v8)
        assert wrong.collections() is None
        with pytest.raises(Unsupported):
            Statistics(target.v8).read(wrong, 0)
        with pytest.raises(Unsupported):
            wrong.pages()


def test_processes_of_one_build_share_its_descriptor(children):
    first, second = Target(children, "26"), Target(children, "26")
    assert first.v8.binary.file is second.v8.binary.file
    del first
    gc.collect()
    assert second.statistics.read(second.main).heap_used > MIB


def test_another_program_is_refused(children):
    python = children.start(sys.executable, "-c", "print(flush=True); input()")
    with pytest.raises(Unsupported, match="does not export"):
        V8Process(Process(python.pid))


def test_memory_that_may_not_be_read_says_so(children, unreadable_memory):
    with pytest.raises(AccessDenied):
        V8Process(Process(start_build(children, "official-20").pid))

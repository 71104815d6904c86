"""A heap that changes while it is read comes out whole."""

import contextlib

import pytest

from memtop.runtimes.v8.outside.census import take_census
from memtop.runtimes.v8.outside.walk import TornRead
from memtop.runtimes.v8.outside.walk_kernel import Kernel
from tests.runtimes.v8.builds import BUILDS, start_build
from tests.runtimes.v8.heaps import FOLDER, main_isolate
from tests.support.children import await_idle
from tests.support.tools import tool

FLAGS = ("--expose-gc", "--compact-on-every-full-gc")
# Its table takes 14 pages, and has room for 60,000 more turns.
QUEUE = """class Kept {};
    const queue = new Map(); let serial = 0;
    for (; serial < 70000; serial++) queue.set(serial, new Kept);
    globalThis.turn = (count) => { while (count--) {
        queue.delete(serial - 70000); queue.set(serial++, new Kept) } };
    gc(); gc()"""


def count_while(node, monkeypatch, actions):
    """The program runs the next of `actions[STEP]` just before each such step of the reader, and
    at no other time. So the machine's load does not matter."""
    call = Kernel.call

    def interrupted(kernel, name, *arguments):
        if actions.get(name):
            node.evaluate(actions[name].pop(0))
            await_idle(node.pid)
        return call(kernel, name, *arguments)

    monkeypatch.setattr(Kernel, "call", interrupted)
    return take_census(main_isolate(node)).classes["Kept"].objects


@pytest.mark.parametrize("build", BUILDS)
def test_both_ends_of_a_queue_are_of_one_moment(children, build, monkeypatch):
    node = start_build(children, build, *FLAGS, "--min-semi-space-size=16")
    node.evaluate(QUEUE)
    # 11,000 entries are more than a page.
    actions = {"end_pass": ["turn(100)"] * 4, "begin_walk": ["turn(100)"] * 4}
    actions["begin_settling"] = ["turn(11000)"] * 4
    assert count_while(node, monkeypatch, actions) == pytest.approx(70_000, rel=0.005)


@pytest.mark.parametrize("step", ["read_pages", "begin_settling", "catch_up"])
def test_a_compaction_at_any_step_loses_nothing(children, step, monkeypatch):
    node = start_build(children, "official-20", *FLAGS)
    node.evaluate(QUEUE)
    actions = {step: ["turn(5000); gc()"] * 3}
    assert count_while(node, monkeypatch, actions) == pytest.approx(70_000, rel=0.005)


def test_a_reference_that_moves_to_a_page_already_read_is_found(children, monkeypatch):
    node = start_build(children, "official-20", *FLAGS)
    node.evaluate("""class Kept {}; globalThis.old = new Array(100000).fill(null);
        old[50000] = Array.from({ length: 70000 }, () => new Kept); gc(); gc()""")
    actions = {"list_pages": ["globalThis.young = [old[50000]]; old[50000] = null"] * 20}
    actions["begin_settling"] = ["old[50000] ??= young.pop(); 0"] * 20
    assert count_while(node, monkeypatch, actions) == 70_000


@pytest.mark.long
@pytest.mark.parametrize("major", [20, 22, 24, 26])
@pytest.mark.parametrize(("pace", "reads"), [("compacting", 200), ("steady", 30), ("busy", 5)])
@pytest.mark.timeout(1800)
def test_a_heap_that_moves_is_read_whole(children, major, pace, reads):
    script = (FOLDER / "moving_heap.js", 20_000, pace)
    isolate = main_isolate(children.start(tool(f"node-official-{major}/bin/node"), *FLAGS, *script))
    counts = []
    for _ in range(3 * reads):
        # Saying that it cannot is right too, on a machine that leaves the reader little time.
        with contextlib.suppress(TornRead):
            classes = take_census(isolate).classes
            counts += [classes["Kept"].objects, classes["Part"].objects]
        if len(counts) == 2 * reads:
            break
    assert len(counts) == 2 * reads
    # A read may have entries that were replaced while it went on, and their replacements too.
    assert 0.98 * 20_000 <= min(counts) <= max(counts) <= 1.1 * 20_000

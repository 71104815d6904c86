"""Native memory is put on the JavaScript variable, or the library's global, that holds it."""

import pytest

from memtop.heap.leaks.growth import find_growth
from memtop.heap.leaks.series import line_up
from memtop.heap.work import Work
from memtop.process.linux.process import Process
from memtop.runtimes.node.outside_graphs import NodeGraphs
from tests.runtimes.v8.heaps import FOLDER
from tests.runtimes.v8.test_snapshot import OFFICIAL, QUICK_AND_OTHERS
from tests.support.children import await_idle
from tests.support.heap import compare
from tests.support.tools import compiled, tool

# What two rounds of targets/v8/wrappers.c's images take.
IMAGES = pytest.approx(200 * 16384, rel=0.15)


def three_times(children, build, arguments, read, rounds=1):
    addon = compiled("v8/wrappers.c", "-shared", "-fPIC", suffix=".node")
    command = (tool(f"node-{build}/bin/node"), FOLDER / "wrappers.js", addon, *arguments.split())
    node = children.start(*command)
    graphs = NodeGraphs(Process(node.pid))
    for number in range(3):
        for _ in range(rounds if number else 0):
            node.ask("round")
        await_idle(node.pid)
        yield read(graphs, number)


def suspects_of(children, build, arguments, folder):
    def write(graphs, number):
        (folder / str(number)).mkdir()
        return graphs.write(folder / str(number), Work())[0]

    return compare(list(three_times(children, build, arguments, write))).to_json()["suspects"]


def native_bytes(suspects, name):
    (found,) = (each for each in suspects if name in (*each["path"], each["pattern"]))
    return found["native_bytes"]


def censuses_of(children, build, arguments, rounds=1):
    def count(graphs, _):
        return graphs.census(Work())

    return list(three_times(children, build, arguments, count, rounds))


@pytest.mark.parametrize("build", QUICK_AND_OTHERS)
def test_wrapped_objects_and_externals_hold_their_blocks(children, build, tmp_path):
    suspects = suspects_of(children, build, "leaky images handles", tmp_path)
    assert [native_bytes(suspects, name) for name in ("images", "handles")] == [IMAGES] * 2


@pytest.mark.parametrize("build", QUICK_AND_OTHERS)
def test_a_census_counts_native_bytes_by_holder(children, build):
    censuses = censuses_of(children, build, "leaky images")
    all_groups = [census.heaps[None].groups for census in censuses]
    assert all_groups[-1]["native_bytes"].sum() == censuses[-1].native_bytes
    assert find_growth(line_up(all_groups))[0].bytes == IMAGES


def test_dead_buffers_count_neither_for_a_holder_nor_as_growth(children, tmp_path):
    """On Node 20 a stream's C++ object has padding, where a pointer into V8's buffer list stays."""
    command = (tool("node-official-20/bin/node"), "--expose-gc", FOLDER / "dead_buffers.js")
    node = children.start(*command)
    graphs, files = NodeGraphs(Process(node.pid)), []
    for number, dead_buffers in enumerate((0, 200, 800)):
        node.ask(str(dead_buffers))
        await_idle(node.pid)
        (tmp_path / str(number)).mkdir()
        files += graphs.write(tmp_path / str(number), Work())
    result = compare(files).to_json()
    assert native_bytes(result["suspects"], "streams") < 2 * 1000 * 200
    assert result["suspects"][0]["share"] > 0.8


@pytest.mark.long
@pytest.mark.parametrize("build", OFFICIAL)
def test_nodes_own_wrappers_hold_their_blocks(children, build, tmp_path):
    suspects = suspects_of(children, build, "leaky streams contexts", tmp_path)
    # zlib's state is 256 KiB, of which it writes at least the hash table.
    assert 200 * 64_000 < native_bytes(suspects, "streams") < 200 * 400_000
    assert native_bytes(suspects, "contexts") > 200 * 2000


@pytest.mark.long
@pytest.mark.parametrize("build", OFFICIAL)
def test_an_addons_blocks_are_lost_or_held_by_its_global(children, build, tmp_path):
    suspects = suspects_of(children, build, "leaky kept lost", tmp_path)
    names = ("all_images in wrappers.node", "lost blocks")
    assert [native_bytes(suspects, name) for name in names] == [IMAGES] * 2
    # Stale words in Node's own memory lead to up to a hundred images, so many must be lost.
    first, _, last = censuses_of(children, build, "leaky lost", rounds=12)
    assert (last.lost_bytes - first.lost_bytes) / 12 == IMAGES


@pytest.mark.long
@pytest.mark.parametrize("build", OFFICIAL)
def test_wrappers_that_await_a_collection_are_no_leak(children, build, tmp_path):
    assert suspects_of(children, build, "fixed images handles streams contexts", tmp_path) == []

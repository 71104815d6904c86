"""A snapshot from outside says what V8's own does, to memtop and to Chrome DevTools."""

import json

import numpy as np
import pytest

from memtop.heap.graph import EdgeType
from memtop.heap.heap import open_heap
from memtop.heap.work import Cancelled, Work
from memtop.runtimes.registry import language_for
from memtop.runtimes.v8.outside.snapshot import save_snapshot
from memtop.runtimes.v8.outside.walk import Effort
from tests.heap.test_suspects import HEALTHY, LEAKS, LONERS, assert_is_right, assert_one_row_each
from tests.runtimes.v8 import heaps
from tests.runtimes.v8.builds import BUILDS, start_build
from tests.support.children import await_idle
from tests.support.heap import FOLDER, compare, devtools_figures
from tests.support.node import private_network
from tests.support.tools import tool

OFFICIAL = [f"official-{major}" for major in (20, 22, 24, 26)]
QUICK_AND_OTHERS = [OFFICIAL[0], *(pytest.param(b, marks=pytest.mark.long) for b in OFFICIAL[1:])]


def saved(child, path):
    await_idle(child.pid)
    save_snapshot(heaps.main_isolate(child), path)
    return path


@pytest.mark.parametrize("build", BUILDS)
def test_objects_references_and_places_have_their_names(children, build, tmp_path):
    node = start_build(children, build)
    heaps.make_holders(node)
    node.evaluate("new Promise((resolve) => setImmediate(resolve))")
    heap = open_heap(saved(node, tmp_path / "one.heapsnapshot"))
    graph, language, counts = heap.graph, language_for("javascript")(heap), heaps.class_counts(heap)
    assert {name: counts[name] for name in heaps.HELD} == heaps.HELD

    def at(path):
        node = language.roots()[0].node
        for label in ("holders", *path.split("/")):
            edges = [edge for edge in graph.edges(node) if str(graph.edge_label(edge)) == label]
            assert len(edges) == 1, path
            edge = edges[0]
            node = int(graph.edge_to[edge])
        return node

    names = {
        "derived/9/#secret/2": "InPrivateField",
        "dictionary/key 1999": "InDictionary",
        "sparse/49000000": "InSparseArray",
        "wide/j/3": "OutOfObject",
        "closure/context/captured/0": "InClosure",
        "crowded/context/last/0": "InCrowdedClosure",
        "crowded/context/v99": "Object",
        "bound/bindings/0/0": "InBoundFunction",
        "<symbol tag>/0": "UnderSymbol",
        "view/byte_length": "100",
        "text": ('naïve "😀"\n ' + "x" * 5000)[:1023],
    }
    assert {path: graph.name(at(path)) for path in names} == names
    assert [graph.name(node) for node in graph.targets(at("byNumber/table"))] == ["InMap"] * 40
    assert graph.self_size[at("view/buffer/backing_store")] == 1 << 20
    assert EdgeType.WEAKMAP_KEY in graph.edge_type[graph.edges(at("liveKeys/0"))]
    assert graph.node_name[at("twins/0")] == graph.node_name[at("twins/1")] and at("twins/0") != at(
        "twins/1"
    )
    assert language.location(at("placed")) == "placed.js:3"
    assert graph.source_location(at("placed")).column == len("  (function placed")
    assert language.location(at("derived/0")).endswith(":10")


def test_devtools_opens_it_and_finds_the_same_sizes(children, tmp_path):
    node = start_build(children, "26")
    heaps.make_holders(node)
    path = saved(node, tmp_path / "one.heapsnapshot")
    header = json.loads(path.read_text())["snapshot"]
    assert (header["read_from"], header["ids_last"]) == ("outside", False)
    classes, dominators, retained, _ = devtools_figures(path)
    assert [row[1] for row in classes if row[0] == "InDictionary"] == [2000]
    sizes = open_heap(path).sizes
    assert np.array_equal(sizes.dominator[1:], dominators[1:])
    assert np.array_equal(sizes.retained, retained)


def test_cancelling_leaves_no_file(children, tmp_path):
    def cancel(doing, _):
        if doing.startswith("Writing"):
            raise Cancelled

    isolate = heaps.main_isolate(start_build(children, "official-20"))
    (folder := tmp_path / "out").mkdir()
    with pytest.raises(Cancelled):
        save_snapshot(isolate, folder / "one.heapsnapshot", Effort(Work(cancel)))
    assert not list(folder.iterdir())


def suspects_of(children, build, folder, *programs, mode="leaky"):
    command = (tool(f"node-{build}/bin/node"), FOLDER / "driver.js", folder, "live", mode)
    driver = children.start(*private_network(), *command, *programs)
    files = []
    for number in range(3):
        files.append(saved(driver, folder / f"{mode}-{number}.heapsnapshot"))
        driver.ask("round")
    return compare(files).to_json()["suspects"]


@pytest.mark.parametrize("build", QUICK_AND_OTHERS)
def test_every_leak_is_one_row_and_a_mended_one_is_none(children, build, tmp_path):
    assert_one_row_each(suspects_of(children, build, tmp_path, *LEAKS, *HEALTHY), from_outside=True)
    assert suspects_of(children, build, tmp_path, *LEAKS, *HEALTHY, mode="fixed") == []


@pytest.mark.long
@pytest.mark.parametrize("build", OFFICIAL)
@pytest.mark.parametrize("program", LONERS)
def test_the_first_suspect_is_right(children, build, tmp_path, program):
    suspects = suspects_of(children, build, tmp_path, program)
    if program == "local_storage.js" and build >= "official-24":
        assert suspects == []
    else:
        assert_is_right(suspects[0], program)


@pytest.mark.long
@pytest.mark.timeout(3000)
@pytest.mark.parametrize("build", OFFICIAL)
def test_the_typescript_compiler_is_counted_as_v8_counts_it(children, build, tmp_path):
    node = start_build(children, build, "--expose-gc")
    heaps.load_compiler(node)
    node.evaluate("void require('v8')")  # it would add its own objects between the two snapshots
    used = heaps.collected_heap_used(node)
    outside, exact = tmp_path / "outside.heapsnapshot", tmp_path / "exact.heapsnapshot"
    assert save_snapshot(heaps.main_isolate(node), outside).live_bytes == pytest.approx(
        used, rel=0.03
    )
    node.tell(f"require('v8').writeHeapSnapshot({json.dumps(str(exact))})")
    node.line(timeout=2700)  # Node 20 has taken over 1,000 s on a busy machine
    found, expected = (heaps.class_counts(open_heap(path)) for path in (outside, exact))
    common = [name for name, count in (expected | found).items() if count >= 1000]
    assert len(common) > 10
    assert {name: found[name] for name in common} == {
        name: pytest.approx(expected[name], rel=0.01) for name in common
    }


@pytest.mark.parametrize("build", QUICK_AND_OTHERS)
def test_a_suspended_functions_variable_is_found_whatever_it_waits_for(children, build, tmp_path):
    (suspect,) = suspects_of(children, build, tmp_path, "async_local.js")
    assert suspect["path"] == ["(suspended consume())", "processed"]
    assert suspect["count_growth"] == [200, 200]
    lines = [suspect[key].rpartition("/")[2] for key in ("location", "added_at")]
    assert lines == ["async_local.js:14", "async_local.js:17"]

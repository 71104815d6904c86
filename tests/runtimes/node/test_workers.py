"""Worker threads: their figures, and how rarely memtop may disturb them."""

import json
import time

import pytest

from memtop.model import tables
from memtop.model.units import MIB
from memtop.runtimes.node import graphs, workers
from memtop.runtimes.node.channel import Channel
from tests.support.children import wait_until
from tests.support.node import (
    OBJECTS_32_MIB,
    counters,
    rows,
    start_brief_workers,
    start_evaluator,
    start_worker,
)


def test_every_workers_heap_and_buffers(children, attach, version):
    target = start_evaluator(children, version=version)
    holds = f"globalThis.kept = [{OBJECTS_32_MIB}, Buffer.alloc(20 << 20, 1)]"
    start_worker(target, holds)
    probe = attach(target.pid)
    start_worker(target, holds)
    probe.collect()
    reading = wait_until(lambda: (found := probe.read(0, 10)).missing == () and found)
    assert reading.counters["workers"] == 2
    assert reading.counters["heap_used"] < 10 * MIB
    assert reading.counters["worker_heap_used"] == pytest.approx(2 * 36 * MIB, abs=6 * MIB)
    assert reading.counters["worker_array_buffers"] == pytest.approx(40 * MIB, abs=MIB)
    assert [row["id"] for row in rows(reading, tables.WORKERS)] == ["1", "2"]

    target.evaluate("workers[0].terminate()")
    wait_until(lambda: counters(probe)["workers"] == 1)
    assert counters(probe)["worker_array_buffers"] == pytest.approx(20 * MIB, abs=MIB)
    target.tell("process.exit(3)")
    assert target.wait(30) == 3
    assert "Waiting for the debugger" not in target.errors()


def test_a_waiting_worker_is_counted_but_not_collected(children, attach):
    target = start_evaluator(children)
    start_worker(
        target, "setImmediate(Atomics.wait, new Int32Array(new SharedArrayBuffer(4)), 0, 0)"
    )
    probe = attach(target.pid)
    wait_until(lambda: counters(probe)["worker_heap_used"])
    assert probe.collect().data["heap_after"] > 0
    assert any("Worker 1 is blocked" in event.text for event in probe.read(0, 10).events)


def test_a_worker_is_asked_once_a_second_however_short_the_ticks(children, attach, monkeypatch):
    target = start_evaluator(children)
    start_worker(target)
    probe = attach(target.pid)
    wait_until(lambda: counters(probe)["worker_heap_used"])
    asked, post = [], Channel.post

    def noting(channel, method, worker=None, **params):
        if worker is not None:
            asked.append(time.monotonic())
        return post(channel, method, worker, **params)

    monkeypatch.setattr(Channel, "post", noting)
    while len(asked) < 3:
        assert counters(probe)["worker_heap_used"] > 0
    assert asked[2] - asked[0] > 1.5


def test_a_collection_reports_a_workers_heap_as_it_left_it(children, attach):
    target = start_evaluator(children)
    drop = "require('worker_threads').parentPort.on('message', function () {"
    drop += " kept = null; this.postMessage(0) })"
    start_worker(target, f"globalThis.kept = {OBJECTS_32_MIB}; {drop}")
    probe = attach(target.pid)
    probe.collect()
    target.evaluate("new Promise((done) => workers[0].once('message', done).postMessage(0))")
    returned = probe.collect().data["returned"]
    assert returned["worker_heap_used"] == pytest.approx(32 * MIB, abs=2 * MIB)


def test_once_workers_keep_ending_new_ones_are_left_alone(children, attach, version, tmp_path):
    target = start_evaluator(children, version=version)
    start_worker(target)
    probe = attach(target.pid)
    count, readings = 2 * workers.MOST_ENDS, []
    start_brief_workers(target, count)
    while target.evaluate("kept.length") < count:
        readings.append(probe.read(0, 10))
    assert target.evaluate("kept") == [4] * count

    start_worker(target)
    readings += probe.read(0, 10), (last := probe.read(0, 10))
    assert all(reading.counters["heap_used"] > 0 for reading in readings)
    assert (last.counters["workers"], last.counters["worker_heap_used"]) == (None, None)
    assert "Workers keep ending" in last.missing[0].reason
    texts = [event.text for reading in readings for event in reading.events]
    assert sum("Workers keep ending" in text for text in texts) == 1
    assert [row["id"] for row in rows(last, tables.WORKERS)] == ["1"]
    assert [path.stem for path in probe.write_graphs(tmp_path)] == ["main", "worker-1"]
    target.stdin.close()
    assert target.wait(30) == 0


def test_the_agent_keeps_out_of_nodes_buffer_pool(children, attach, version):
    """A worker's answer can interrupt the program halfway through taking a slice of that pool."""
    target = start_evaluator(children, version=version)
    start_worker(target)
    probe = attach(target.pid)
    target.evaluate("""Buffer.poolSize = 1 << 20;
        do globalThis.pool = Buffer.allocUnsafe(1000).buffer; while (pool.byteLength < 1 << 20);
        Buffer.from(pool).fill(0).length""")
    probe.collect()
    assert counters(probe)["worker_heap_used"] > 0
    assert target.evaluate("Buffer.from(pool).includes('heap_' + 'used')") is False


def test_a_workers_graph_passes_through_a_main_thread_that_waits(
    children, attach, version, tmp_path, monkeypatch
):
    """A slow disk fills the socket, so the agent has to wait inside the program's own wait."""
    target = start_evaluator(children, version=version)
    start_worker(target)
    probe = attach(target.pid)
    append = graphs._GraphFile.append
    monkeypatch.setattr(
        graphs._GraphFile, "append", lambda *chunk: (time.sleep(0.005), append(*chunk))
    )
    target.evaluate("""globalThis.outcomes = new Set();
        setImmediate(function wait() {
          outcomes.add(Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20));
          setImmediate(wait);
        }) && 0""")
    _, graph = probe.write_graphs(tmp_path)
    assert json.loads(graph.read_text())["nodes"]
    assert target.evaluate("[...outcomes]") == ["timed-out"]


def test_a_workers_answer_does_not_cut_into_a_long_message(children, attach, monkeypatch):
    target = start_evaluator(children)
    start_worker(target)
    probe = attach(target.pid)
    wait_until(lambda: counters(probe)["worker_heap_used"])
    channel = probe._session.channel
    (worker,) = channel.workers()
    dispatch = channel._dispatch
    # A slow reader keeps the agent in the middle of the long message while the worker answers.
    monkeypatch.setattr(channel, "_dispatch", lambda *each: (time.sleep(0.3), dispatch(*each)))
    channel.post("Memtop.setPatience", ms=60_000)
    late = "for (const end = Date.now() + 300; Date.now() < end; ); 7"
    short = channel.post("Runtime.evaluate", worker, expression=late)
    long = channel.post("Runtime.evaluate", expression="'x'.repeat(2 << 20)")
    assert len(long.result(30)["result"]["value"]) == 2 << 20
    assert short.result(30)["result"]["value"] == 7

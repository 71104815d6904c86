"""An inspector that is already open, in Node and in Chromium."""

import contextlib
import ctypes
import glob
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from memtop.model.actions import Action
from memtop.model.errors import InputError, TargetError, TargetGone
from memtop.model.units import MIB
from memtop.runtimes.node.remote import RemoteProbe, parse_address
from tests.support.children import wait_until
from tests.support.node import (
    listening_ports,
    private_network,
    same_network,
    start_evaluator,
    start_worker,
)
from tests.support.tools import MEMTOP, program, tool

LEAKY_PAGE = """<title>leaky</title><script>
const detached = Array.from({ length: 5000 }, () => document.createElement('div'));
for (const element of detached) element.addEventListener('click', () => element);
document.title = 'leaked';
</script>"""


@pytest.fixture
def connect():
    """Attach from a thread inside the target's own network namespace."""

    def attach_inside(pid, probe):
        with open(f"/proc/{pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        probe.attach()

    def connected(pid, port=9229, **options):
        probe = probes.enter_context(contextlib.closing(RemoteProbe("127.0.0.1", port, **options)))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(attach_inside, pid, probe).result()
        return probe

    with contextlib.ExitStack() as probes:
        yield connected


def test_addresses():
    assert parse_address("pod.local:9229") == ("pod.local", 9229)
    assert parse_address("[::1]:80") == ("::1", 80)
    assert parse_address("9229") == parse_address(":9229") == ("127.0.0.1", 9229)
    for text in ("", "host", "host:0", "host:70000", "a b:1", "ws://host:1"):
        with pytest.raises(InputError):
            parse_address(text)


@pytest.mark.parametrize("version", ["18", "26"])
def test_a_node(children, connect, version, tmp_path):
    target = start_evaluator(children, "--inspect", version=version)
    start_worker(target)
    probe = connect(target.pid)
    assert (probe.runtime, probe.pid) == ("node", target.pid)
    assert probe.version.startswith(version)
    target.evaluate("kept.push(new Array(4 << 20).fill(1.5))")
    probe.collect()
    counters = probe.read(0, 10).counters
    assert counters["rss"] > counters["heap_used"] > 32 * MIB
    assert counters["heap_limit"] > 0 < counters["worker_heap_used"]
    target.evaluate("kept.length = 0")
    assert probe.collect().data["returned"]["heap_used"] == pytest.approx(32 * MIB, abs=2 * MIB)
    assert probe.plan(Action.HEAP_GRAPH).risks
    graphs = probe.write_graphs(tmp_path)
    assert [json.loads(path.read_text())["snapshot"]["node_count"] > 0 for path in graphs] == [1, 1]
    probe.detach()
    assert listening_ports(target.pid) == [9229]


@pytest.mark.parametrize(
    "ending", ["process.exit(7)", "process.exitCode = 7; process.stdin.destroy()"]
)
def test_the_connection_does_not_hold_up_the_exit(children, connect, ending):
    target = start_evaluator(children, "--inspect")
    probe = connect(target.pid)
    target.tell(f"{ending}; 0")
    assert target.wait(30) == 7
    with pytest.raises(TargetGone):
        probe.read(0, 10)


@pytest.mark.long
@pytest.mark.parametrize("version", ["18", "22", "24"])
def test_an_exit_amid_requests_is_never_turned_into_a_crash(children, connect, version):
    """Without the wait for replies, about one exit in fifteen ends in SIGSEGV."""

    def poll(probe):
        with contextlib.suppress(TargetError):
            while True:
                probe.read(0, 10)

    for _ in range(40):
        target = start_evaluator(children, "--inspect", version=version)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(poll, connect(target.pid))
            target.tell("process.exit(7); 0")
            assert target.wait(30) == 7


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_memtop_fails_during_a_graph(children, tmp_path, number):
    target = start_evaluator(children, "--inspect")
    target.evaluate("kept.push(Array.from({ length: 3e4 }, (_, id) => ({ id })))")
    command = ("snapshot", "--inspect", "9229", "--yes", "-o", tmp_path / "out")
    memtop = children.start(*same_network(target.pid), *MEMTOP, *command, ready=False)

    def files(pattern):
        # Unlike `Path.rglob`, this passes over a folder that is renamed while it is listed.
        return glob.glob(f"{tmp_path}/**/{pattern}", recursive=True, include_hidden=True)

    wait_until(lambda: files("*.heapsnapshot.partial") or files("main.heapsnapshot"))
    os.killpg(memtop.pid, number)
    for finished in files("main.heapsnapshot"):
        assert json.loads(Path(finished).read_text())["nodes"]
    target.tell("process.exit(7)")
    assert target.wait(30) == 7


def start_deno(children, tmp_path, code=""):
    (tmp_path / "app.js").write_text(f"{code}; setInterval(() => {{}}, 1e6); console.log('up')")
    command = (tool("deno/bin/deno"), "run", "--inspect=127.0.0.1:9229", tmp_path / "app.js")
    env = {"DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(tmp_path)}
    return children.start(*private_network(), *command, env=env)


def test_deno(children, connect, tmp_path):
    probe = connect(
        start_deno(children, tmp_path, "globalThis.kept = new Array(4 << 20).fill(1.5)").pid
    )
    assert probe.read(0, 10).counters["heap_used"] > 32 * MIB
    assert probe.collect().data["heap_after"] > 32 * MIB


def test_a_runtime_that_cannot_run_the_reader_is_not_called_blocked(children, connect, tmp_path):
    probe = connect(start_deno(children, tmp_path, "delete globalThis.process").pid)
    assert "process is not defined" in probe.read(0, 10).missing[0].reason


def test_what_is_not_an_inspector(children, connect):
    server = children.start(
        *private_network(), sys.executable, "-u", "-m", "http.server", "-b", "127.0.0.1", "8000"
    )
    with pytest.raises(TargetError, match="not an inspector"):
        connect(server.pid, 8000)
    with pytest.raises(TargetError, match=r"Cannot reach 127\.0\.0\.1:8001"):
        connect(server.pid, 8001)


def test_a_page_with_detached_elements(children, connect, tmp_path):
    (tmp_path / "page.html").write_text(LEAKY_PAGE)
    browser = children.start(
        *private_network(),
        program("chromium"),
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--remote-debugging-port=9222",
        (tmp_path / "page.html").as_uri(),
        ready=False,
    )

    def connected():
        with contextlib.suppress(TargetError):
            return connect(browser.pid, 9222, page_filter="leaked")

    wait_until(lambda: "DevTools listening" in browser.errors())
    probe = wait_until(connected)
    assert probe.collect().data["heap_after"] > 0
    counters = probe.read(0, 10).counters
    assert probe.runtime == "page"
    assert counters["dom_nodes"] == pytest.approx(5000, abs=30)
    assert counters["listeners"] == 5000
    epochs = []
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (path,) = probe.write_graphs(tmp_path / name)
        epochs.append(json.loads(path.read_text())["snapshot"]["id_epoch"])
    assert epochs[0] == epochs[1]
    assert "<div>" in path.read_text()

"""`--inspect`, on a Node and on a page, each in a network namespace of its own."""

import json
import os
import subprocess

import pytest

from tests.support.children import wait_until
from tests.support.logs import await_lines, lines_of
from tests.support.node import listening_ports, private_network, same_network, start_evaluator
from tests.support.tools import MEMTOP, program

PAGE = """<title>orders</title><body><script>
const closedPanels = [];
function showPanel() {
  const panel = document.body.appendChild(document.createElement('section'));
  panel.innerHTML = '<p>order</p>'.repeat(10);
  panel.remove();
  if (location.hash === '#leaky') closedPanels.push(panel);
}
setInterval(showPanel, 20);
</script>"""


def beside(child, *arguments):
    command = [*same_network(child.pid), *MEMTOP, *map(str, arguments), "--format=json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    return done.returncode, json.loads(done.stdout)


def test_a_node_gives_its_counters_and_graph_and_keeps_its_inspector(children, tmp_path):
    target = start_evaluator(children, "--inspect=9333")
    target.evaluate("kept.push(Buffer.alloc(30 << 20, 1)), 0")
    _, sample = beside(target, "--once", "--inspect", "localhost:9333")
    assert sample["pid"] == target.pid
    assert sample["regions"]["buffers"] == pytest.approx(31 << 20, rel=0.1)
    assert sample["regions"]["allocator_free"] is None
    assert sum(size or 0 for size in sample["regions"].values()) == sample["rss"]
    code, unasked = beside(target, "snapshot", "--inspect=9333", "-o", tmp_path / "a")
    assert code == 3 and "memory limit" in unasked["error"]
    assert beside(target, "snapshot", "--inspect=9333", "-o", tmp_path / "b", "--yes")[1]["graphs"]
    assert listening_ports(target.pid) == [9333]
    code, refused = beside(target, "--once", "--inspect=9334")
    assert code == 3 and "Cannot reach" in refused["error"]


def test_a_recording_neither_holds_up_the_exit_nor_outlasts_it(children, tmp_path):
    target = start_evaluator(children, "--inspect=9333")
    log = tmp_path / "run.jsonl"
    record = ["record", "--inspect=9333", "--interval=0.1", "--gc-every=0.2", "-o", log]
    memtop = children.start(*same_network(target.pid), *MEMTOP, *record, ready=False)
    await_lines(log, "event", kind="gc", forced=True)
    target.tell("process.exit(5)")
    assert (target.wait(60), memtop.wait(60)) == (5, 0)
    assert lines_of(log, "event", kind="exit")


@pytest.mark.parametrize("variant", ["leaky", pytest.param("fixed", marks=pytest.mark.long)])
def test_a_detached_dom_leak_is_found_end_to_end(children, tmp_path, variant):
    (tmp_path / "page.html").write_text(PAGE)
    browser = children.start(
        *(*private_network(), program("chromium"), "--headless", "--disable-gpu"),
        *("--no-first-run", "--disable-background-networking", "--remote-debugging-port=9222"),
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={tmp_path / 'profile'}",
        f"{(tmp_path / 'page.html').as_uri()}#{variant}",
        ready=False,
    )
    wait_until(lambda: "DevTools listening" in browser.errors())
    page = ["--inspect=9222", "--page=orders"]
    wait_until(lambda: beside(browser, "--once", *page)[0] == 0)
    # Three rounds show a leak, but may be too few to rule one out.
    rounds = ["--rounds=3"] * (variant == "leaky")
    _, found = beside(browser, "hunt", *page, "--every=1", *rounds, "--yes")
    if variant == "fixed":
        assert found["verdict"]["status"] == "stable", found["verdict"]["summary"]
        return
    assert (found["verdict"]["status"], found["verdict"]["region"]) == ("leak", "heap")
    assert "closedPanels" in found["suspects"][0]["path"]
    assert "detached" in found["suspects"][0]["pattern"].lower()

import json
import os
import re
from pathlib import Path

import pytest

from tests.support.children import wait_until
from tests.support.logs import await_lines, lines_of, start_recording
from tests.support.node import start_evaluator, start_node
from tests.support.tools import MEMTOP, program, run_memtop

SHOP = """const registry = { byId: new Map() };
class Ticket { rows = Array(100).fill(1); owner = 'customer' + 'Secret' + Math.random() }
setInterval(() => {
  for (let i = 0; i < 40; i++) { const made = new Ticket; registry.byId.set(made.owner, made) }
}, 50);
console.log('ready');
"""
TOUCHING = "kill,tkill,tgkill,pidfd_send_signal,rt_sigqueueinfo,ptrace,process_vm_writev,openat"


def test_samples_get_the_live_sizes(children, tmp_path):
    node, log = start_evaluator(children), tmp_path / "run.jsonl"
    node.evaluate("kept.push(Buffer.alloc(20 << 20))")
    start_recording(children, log, "--pid", node.pid)

    def counted():
        return [line for line in lines_of(log, "sample") if "live_heap" in line["counters"]]

    first = wait_until(counted, "a census")[0]
    assert "live_heap" not in first["ages"]
    assert first["counters"]["live_buffers"] == pytest.approx(20 << 20, rel=0.1)


@pytest.mark.long
def test_a_recording_names_the_holder_of_a_process_that_is_then_killed(children, tmp_path):
    script, log, calls, told = (tmp_path / name for name in ("shop.js", "log", "calls", "told"))
    script.write_text(SHOP)
    node = start_node(children, script)
    strace = (program("strace"), "-f", "--seccomp-bpf", "-e", f"trace={TOUCHING}", "-o", calls)
    rule = f'culprit:run=echo "$MEMTOP_HOLDER $MEMTOP_LOCATION" > {told}'
    record = ("record", "--pid", node.pid, "-o", log, "--on", rule)
    recorder = children.start(*strace, *MEMTOP, *record, ready=False)
    wait_until(lambda: told.exists() and told.read_text(), "the trigger", timeout=300)
    node.kill()
    await_lines(log, "event", kind="exit")
    recorder.wait(60)

    assert re.search(r"registry\b.*\bbyId.* /.*shop\.js:\d", told.read_text())
    report = run_memtop("report", log, "--format", "json")
    culprit = json.loads(report.stdout)["verdict"]["culprit"]
    assert (culprit["what"], culprit["holder"]) == ("Ticket", "registry.byId")
    assert culprit["share"] > 0.8
    assert "customerSecret" not in log.read_text()
    assert not list(Path(os.environ["XDG_STATE_HOME"]).parent.rglob("*.heapsnapshot"))
    touching = r'^\d+ ++(?!openat|---|\+\+\+|<\.\.\.)(?!\w+\(\d+, 0[,)])|mem", O_(RDWR|WRONLY)'
    assert not re.search(touching, calls.read_text(), re.MULTILINE)

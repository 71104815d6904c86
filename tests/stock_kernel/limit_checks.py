"""The product against real cgroup v2 limits, as an ordinary user."""

import json
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.children import wait_until
from tests.support.ledger import MIB
from tests.support.node import start_evaluator
from tests.support.recording import Recording


def test_an_oom_kill_is_foreseen_and_named(children, user, memory_program, cgroup):
    target = children.start(*cgroup(max=100 * MIB, swap_max=0).enter, *user.prefix, memory_program)
    recording = Recording(children, user, "--pid", target.pid)
    for _ in range(40):
        target.ask("leak 60 32760")
        recording.await_sample()
    verdict = user.ask("report", recording.path)["verdict"]
    assert (verdict["status"], verdict["region"]) == ("leak", "native")
    assert verdict["limit"]["bytes"] == 100 * MIB
    target.tell("leak 4000 32760")
    assert target.wait(60) == -signal.SIGKILL
    assert recording.end()["oom_killed"] is True


def test_a_plain_kill_is_not_called_one(children, user, memory_program, cgroup):
    target = children.start(*cgroup(max=100 * MIB).enter, *user.prefix, memory_program)
    recording = Recording(children, user, "--pid", target.pid)
    target.kill()
    assert recording.end()["oom_killed"] is False


@pytest.mark.parametrize("reads_kernel_log", [False, True])
def test_a_neighbours_oom_kill_is_not_the_targets(
    children, user, memory_program, cgroup, reads_kernel_log
):
    group = cgroup(max=100 * MIB, swap_max=0)
    target, neighbour = (children.start(*group.enter, *user.prefix, memory_program) for _ in "ab")
    user.prefix = () if reads_kernel_log else user.prefix
    recording = Recording(children, user, "--pid", target.pid)
    recording.child.send_signal(signal.SIGSTOP)
    neighbour.tell("leak 4000 32760")
    assert neighbour.wait(60) == -signal.SIGKILL
    target.kill()
    recording.child.send_signal(signal.SIGCONT)
    assert recording.end()["oom_killed"] is (False if reads_kernel_log else None)


def test_memtop_leaves_a_full_cgroup_that_is_killed_as_a_group(
    children, user, memory_program, cgroup
):
    group = cgroup(max=400 * MIB, swap_max=0, oom_group=1)
    target = children.start(*group.enter, *user.prefix, memory_program)
    recording = Recording(children, user, "--pid", target.pid, prefix=group.enter)
    assert Path(f"/proc/{recording.child.pid}/oom_score_adj").read_text() == "0\n"
    while recording.child.poll() is None:
        target.ask("leak 256 32760")
        samples = len(recording.of_type("sample"))
        wait_until(
            lambda seen=samples: recording.child.poll() or len(recording.of_type("sample")) > seen
        )
    assert recording.child.returncode == 3 and "would kill both" in recording.child.errors()
    target.ask("leak 1024 32760")


def test_a_throttled_leak_is_not_called_cured(children, user, memory_program, cgroup):
    target = children.start(*cgroup(high=40 * MIB, swap_max=0).enter, *user.prefix, memory_program)
    recording = Recording(children, user, "--pid", target.pid)
    target.tell("leak 40000 32760")
    for _ in range(40):
        recording.await_sample()
    counters = recording.of_type("sample")[-1]["counters"]
    assert counters["cgroup_high"] == 40 * MIB
    assert counters["cgroup_high_events"] > 0 and counters["pressure_seconds"] > 1
    verdict = user.ask("report", recording.path)["verdict"]
    assert "throttl" in json.dumps(verdict)


def test_a_leak_into_swap_is_still_a_leak(children, user, memory_program, cgroup):
    target = children.start(*cgroup(max=16 * MIB).enter, *user.prefix, memory_program)
    target.ask("leak 640 32760")
    recording = Recording(children, user, "--pid", target.pid)
    for _ in range(60):
        target.ask("leak 32 32760")
        recording.await_sample()
    recording.stop()
    assert recording.of_type("sample")[-1]["rss"] < 20 * MIB
    verdict = user.ask("report", recording.path)["verdict"]
    assert (verdict["status"], verdict["region"]) == ("leak", "native")


def test_a_heap_graph_that_would_not_fit_is_refused(children, user, cgroup):
    group = cgroup(swap_max=0)
    server = start_evaluator(children, prefix=(*group.enter, *user.prefix))
    server.evaluate("for (let i = 0; i < 200000; i++) kept.push({ i })")
    group.set(max=group.current() + 30 * MIB)
    error = user.ask("snapshot", "--pid", server.pid, "--exact", "--yes", code=3)
    assert "cgroup" in json.dumps(error) and "--force" in json.dumps(error)
    assert server.evaluate("kept.length") == 200000


def test_in_a_shared_cgroup_memtop_is_the_preferred_victim(children, user, cgroup):
    recording = Recording(children, user, "--", "sleep", "60", prefix=cgroup(max=400 * MIB).enter)
    (target,) = psutil.Process(recording.child.pid).children()
    score = Path(f"/proc/{recording.child.pid}/oom_score_adj")
    wait_until(lambda: score.read_text() == "1000\n", "memtop to volunteer")
    assert Path(f"/proc/{target.pid}/oom_score_adj").read_text() == "0\n"
    target.kill()

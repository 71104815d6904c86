"""Descendants are found however they were started, and idle ones cost little."""

import contextlib
import json
import resource
import signal
import sys
from collections import Counter

import psutil
import pytest

from memtop.model.records import Sample
from memtop.monitor.sampling.settings import Settings
from memtop.monitor.sources.live import LiveSource
from memtop.monitor.targets import local_tree
from memtop.monitor.targets.local_process import LocalProcess
from memtop.monitor.targets.target import PidTarget
from tests.support.children import PATIENCE_S, wait_until
from tests.support.logs import await_lines, lines_of, start_recording
from tests.support.screen import viewing
from tests.support.tools import TARGETS, run_memtop

LAUNCHER = (sys.executable, TARGETS / "trees" / "launcher.py")
CROWD = (sys.executable, TARGETS / "trees" / "crowd.py")
WAYS = ("from_a_thread", "through_a_parent_that_exits", "as_a_daemon")
SLEEPS = "import time; time.sleep(600)"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "run.jsonl"


def worker_of(children, launcher):
    worker = psutil.Process(int(launcher.ask("go")))

    @children.callback
    def end():
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()

    return worker.pid


@pytest.mark.parametrize("way", WAYS)
def test_a_late_child_of_a_running_process_is_found_and_no_stranger(children, log, way):
    launcher = children.start(*LAUNCHER, way)
    start_recording(children, log, "--pid", launcher.pid)
    await_lines(log, "sample", 3)
    stranger = children.start(*LAUNCHER, way)
    strangers = {stranger.pid, worker_of(children, stranger)}
    await_lines(log, "sample", 3, pid=worker_of(children, launcher))
    assert strangers.isdisjoint(line["pid"] for line in lines_of(log, "sample"))


@pytest.mark.parametrize(
    ("way", "agent"),
    [*((way, "auto") for way in WAYS), ("as_a_daemon_with_no_environment", "on")],
)
def test_a_late_child_of_a_started_command_is_found_and_ended(children, log, way, agent):
    memtop = start_recording(children, log, "--agent", agent, "--", *LAUNCHER, way)
    memtop.line()
    await_lines(log, "sample", 3)
    worker = worker_of(children, memtop)
    await_lines(log, "sample", pid=worker)
    memtop.terminate()
    assert memtop.wait(60) == 128 + signal.SIGTERM
    assert not psutil.pid_exists(worker)


def test_a_child_does_not_wait_for_the_next_tick(children, log):
    launcher = children.start(*LAUNCHER, "from_a_thread")
    start_recording(children, log, "--pid", launcher.pid, "--interval=1h")
    await_lines(log, "sample")
    await_lines(log, "sample", pid=worker_of(children, launcher))
    assert len(lines_of(log, "sample", pid=launcher.pid)) == 1


def test_what_memtop_runs_for_itself_is_no_part_of_the_tree(tmp_path, log):
    action = f"(setsid sleep 3 >/dev/null 2>&1 & echo $! >>{tmp_path}/own); sleep 0.3"
    options = ("--action", action, "--repeat=1", "--rounds=3", "--interval=0.1", "--log", log)
    run_memtop("check", *options, "--agent=off", "--", sys.executable, "-c", SLEEPS)
    assert (tmp_path / "own").exists()
    assert len({line["pid"] for line in lines_of(log, "sample")}) == 1


@pytest.mark.parametrize(
    "form",
    ["{}; true", "{} &", "sleep 0.7; {}; true", "sh -c 'sleep 0.7; exec \"$@\"' sh {}; true"],
)
def test_one_answer_is_about_the_program_and_not_its_launcher(form):
    script = form.format(f"{sys.executable} -c '{SLEEPS}'")
    result = run_memtop("--once", "--format=json", "--", "sh", "-c", script)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["process"]["runtime"] == "python"


def test_a_pause_that_ends_just_after_a_look_at_it_is_not_the_answer(children, monkeypatch):
    alive, looks = LocalProcess.alive, Counter()

    def ends_after_the_third_look(member):
        was_alive = alive(member)
        looks[member] += member is source.loop.shown and member.command.startswith("sleep")
        if was_alive and looks[member] == 3:
            member.process.send_signal(signal.SIGKILL)
            wait_until(lambda: not alive(member))
        return was_alive

    shell = children.start("sh", "-c", f"echo ready; sleep 60; {sys.executable} -c '{SLEEPS}'; :")
    with LiveSource(PidTarget(shell.pid), Settings()) as source:
        monkeypatch.setattr(LocalProcess, "alive", ends_after_the_third_look)
        source.loop.settle(PATIENCE_S)
        assert source.shown.probe.runtime == "python"


def test_a_daemon_is_recorded_for_the_duration(log):
    script = f"{sys.executable} -c '{SLEEPS}' & echo $!"
    result = run_memtop(
        "record", "-o", log, "--interval=0.1", "--duration=2", "--", "sh", "-c", script
    )
    assert result.returncode == 0
    assert lines_of(log, "sample", pid=int(result.stdout))
    assert not psutil.pid_exists(int(result.stdout))


@pytest.mark.long
def test_idle_children_take_turns_and_one_that_grows_is_sampled_on_every_tick(children, log):
    crowd = children.start(*CROWD, 300)
    grower = int(crowd.greeting)

    def usual_limit():
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, hard), hard))

    memtop = start_recording(children, log, "--pid", crowd.pid, preexec_fn=usual_limit)
    await_lines(log, "sample", pid=grower)
    ticks = len(lines_of(log, "sample", pid=crowd.pid))
    times = [line["t"] for line in await_lines(log, "sample", ticks + 22, pid=crowd.pid)]
    quiet = [line for line in lines_of(log) if times[ticks + 1] <= line["t"] < times[ticks + 21]]
    assert sum(line["type"] == "sample" for line in quiet) <= 20 * 10
    assert len(json.dumps(quiet, separators=(",", ":"))) <= 20 * 20_000

    crowd.tell("grow")
    await_lines(log, "event", kind="verdict", pid=grower, status="leak")
    memtop.terminate()
    assert memtop.wait(60) == 0
    counts = Counter(line["pid"] for line in lines_of(log, "sample"))
    assert len(counts) == 302 and min(counts.values()) >= 2
    verdict = json.loads(run_memtop("report", log, "--format=json").stdout)["verdict"]
    assert (verdict["status"], verdict["pid"]) == ("leak", grower)


def test_a_child_beyond_the_limit_is_taken_on_when_it_grows(children, monkeypatch):
    monkeypatch.setattr(local_tree, "MOST_PROCESSES", 8)
    monkeypatch.setattr(local_tree, "_MOST_GROWN", 2)
    crowd = children.start(*CROWD, 20)
    with LiveSource(PidTarget(crowd.pid), Settings(interval_s=0.05)) as source:
        source.start()
        wait_until(lambda: source.shown.sample_count > 5 and source.notices())
        assert len(source.verdicts()) == 8 and int(crowd.greeting) not in source.verdicts()
        crowd.tell("grow")
        wait_until(lambda: source.history.samples_of(int(crowd.greeting)))
        assert len(source.verdicts()) == 9


async def test_the_processes_tab_counts_idle_children_as_running(children):
    crowd = children.start(*CROWD, 100)
    with LiveSource(PidTarget(crowd.pid), Settings(interval_s=0.05)) as source:
        source.start()
        wait_until(lambda: len(source.history.pids()) == 102)
    # Half a minute on, at one tick a second, most have not had their turn again.
    latest = source.history.latest(crowd.pid)
    source.history.add(Sample(latest.t + 30, crowd.pid, latest.rss))
    async with viewing(source) as viewer:
        viewer.app.monitor.action_tab("Processes")
        await viewer.sees("102 running")

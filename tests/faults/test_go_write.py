"""Faults while memtop has a Go program's heap profile switched on, or is about to."""

import os
import random
import signal
import time

import psutil
import pytest

from memtop.process.linux.process import Process
from memtop.runtimes.go.profile import profile_rate
from memtop.runtimes.go.state import GoProcess
from tests.support.children import wait_until
from tests.support.go import built
from tests.support.tools import MEMTOP

ROUNDS = int(os.environ.get("MEMTOP_FAULT_ROUNDS", "0")) // 20


def kill_memtop(blame, depot, start):
    blame.kill()


def kill_memtops_group(blame, depot, start):
    os.killpg(blame.pid, signal.SIGKILL)


def signal_the_helper_too(blame, depot, start):
    """As a service manager does when it stops a unit."""
    for process in psutil.Process(blame.pid).children():
        process.terminate()


def stop_memtop(blame, depot, start):
    blame.send_signal(signal.SIGSTOP)
    assert depot.ask("")
    blame.send_signal(signal.SIGCONT)


def leave_while_the_target_is_stopped(blame, depot, start):
    depot.send_signal(signal.SIGSTOP)
    blame.terminate()
    blame.wait(60)
    depot.send_signal(signal.SIGCONT)


def start_a_second_memtop(blame, depot, start):
    second = start()
    blame.kill()
    second.terminate()
    second.wait(60)


FAULTS = (
    *(kill_memtop, kill_memtops_group, signal_the_helper_too, stop_memtop),
    *(leave_while_the_target_is_stopped, start_a_second_memtop),
)


@pytest.mark.parametrize(
    ("seed", "fault"),
    [(seed, FAULTS[seed % len(FAULTS)]) for seed in range(ROUNDS or 2)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_the_program_goes_on_with_its_profile_off(children, seed, fault):
    rng = random.Random(seed)
    depot = children.start(built(), "healthy")
    go = GoProcess(Process(depot.pid))

    def start():
        arguments = ("--pid", depot.pid, "--region", "heap", "--duration", "1h", "--yes")
        return children.start(*MEMTOP, "blame", *arguments, ready=False)

    blame = start()
    if seed % 5 == 4:
        helpers = psutil.Process(blame.pid).children
        wait_until(lambda: helpers() or blame.poll() is not None, "the helper, before it writes")
        assert blame.poll() is None, blame.errors()
    else:
        wait_until(lambda: profile_rate(go), "the profile to be switched on")
        time.sleep(rng.choice([0, 1]) * rng.random())
    fault(blame, depot, start)
    blame.terminate()
    blame.wait(60)
    assert "Traceback" not in blame.errors()
    wait_until(lambda: depot.ask("").split()[-1] == "0", "the profile to be switched off")

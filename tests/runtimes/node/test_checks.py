"""Each way in which SIGUSR1 could harm a process is found before any signal is sent."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from memtop.model.actions import Action
from memtop.model.errors import Refused, TargetError
from memtop.runtimes.node import signal_watchers
from memtop.runtimes.node.identify import is_node, is_node_program
from memtop.runtimes.node.options import Options
from memtop.system.process import Process
from tests.support.children import wait_until
from tests.support.node import (
    AS_NOBODY,
    EVALUATOR,
    heap_used,
    listening_ports,
    private_network,
    start_evaluator,
    start_node,
)
from tests.support.tools import node, program

LISTEN = "void process.on('SIGUSR1', () => kept.push('signalled'))"


def assert_refused(probe, target, reason):
    assert reason in probe.plan(Action.ATTACH).refusal
    with pytest.raises(Refused, match=reason):
        probe.attach()
    assert reason in probe.read(0, 0).missing[0].reason
    assert target.evaluate("kept") == []
    assert "Debugger" not in target.errors()


def test_node_is_known_by_its_symbol_not_its_name(children, tmp_path, version):
    (tmp_path / "node").symlink_to(sys.executable)
    impostor = children.start(tmp_path / "node", "-c", "print(flush=True); input()")
    target = start_evaluator(children, version=version)
    target.evaluate("process.title = 'python'")
    assert is_node(Process(target.pid))
    assert is_node_program(Path(node(version)))
    assert not is_node(Process(impostor.pid))
    assert not is_node_program(tmp_path / "node")


def test_another_program_that_catches_the_signal_gets_none(children, probe_for):
    code = "import signal; signal.signal(10, lambda *_: exit(1)); print(flush=True); print(input())"
    target = children.start(*private_network(), sys.executable, "-c", code)
    with pytest.raises(Refused, match="not Node"):
        probe_for(target.pid).attach()
    assert target.ask("unharmed") == "unharmed"


def test_the_programs_own_handler(children, probe_for, every_version):
    target = start_evaluator(children, version=every_version)
    target.evaluate("for (const name of ['SIGHUP', 'SIGTERM', 'SIGINT']) process.on(name, Object)")
    probe = probe_for(target.pid)
    plan = probe.plan(Action.ATTACH)
    assert (plan.refusal, plan.risks) == (None, ())
    target.evaluate(LISTEN)
    assert_refused(probe, target, "own SIGUSR1 handler")


def test_a_stripped_build_still_shows_its_handlers(children, monkeypatch, version):
    monkeypatch.setattr(signal_watchers, "_TREE_SYMBOLS", ())
    target = start_evaluator(children, version=version)
    watchers = signal_watchers.SignalWatchers(Process(target.pid))
    assert watchers.signals() == set()
    target.evaluate(f"process.on('SIGTERM', Object); {LISTEN}")
    assert watchers.signals() == {signal.SIGTERM, signal.SIGUSR1}


def test_a_removed_handler_would_be_fatal_even_under_yama(children, probe_for, unreadable_memory):
    target = start_evaluator(children)
    target.evaluate(f"{LISTEN}; void process.removeAllListeners('SIGUSR1')")
    assert_refused(probe_for(target.pid), target, "could kill it")


def test_unreadable_memory_is_a_risk_that_can_be_accepted(children, probe_for, unreadable_memory):
    probe = probe_for(start_evaluator(children).pid)
    plan = probe.plan(Action.ATTACH)
    assert plan.refusal is None
    assert "SIGUSR1 handler" in plan.risks[0]
    probe.attach()
    assert heap_used(probe) > 0


@pytest.mark.long
def test_an_unseen_handler_runs_once_and_is_reported(children, probe_for, unreadable_memory):
    target = start_evaluator(children)
    target.evaluate(LISTEN)
    with pytest.raises(TargetError, match="did not open its inspector"):
        probe_for(target.pid).attach()
    assert target.evaluate("kept") == ["signalled"]


@pytest.mark.parametrize(
    ("version", "flags", "reason"),
    [
        ("22", ["--disable-sigusr1"], "--disable-sigusr1"),
        ("24", ["--permission", "--allow-fs-read=*"], "permission model"),
        ("system", ["--inspect-publish-uid=stderr"], "never close it"),
        ("system", ["--report-on-signal", "--report-signal", "SIGUSR1"], "write a snapshot"),
    ],
)
def test_options_that_rule_the_signal_out(children, probe_for, version, flags, reason):
    target = start_evaluator(children, *flags, version=version)
    assert_refused(probe_for(target.pid), target, reason)


def test_a_public_debugger_address_is_a_risk(children, probe_for):
    target = start_evaluator(children, env={"NODE_OPTIONS": "--inspect-port=0.0.0.0:9333"})
    probe = probe_for(target.pid)
    assert "0.0.0.0" in probe.plan(Action.ATTACH).risks[0]
    probe.attach()
    assert listening_ports(target.pid) == []


@pytest.mark.parametrize(
    ("words", "address"),
    [
        (("app.js",), ("127.0.0.1", 9229)),
        (("--inspect-port", "9300"), ("127.0.0.1", 9300)),
        (("--inspect=0.0.0.0", "--inspect_port=0"), ("0.0.0.0", 0)),
        (("--inspect-brk=[::1]:9400",), ("::1", 9400)),
        (("--inspect", "9500"), ("127.0.0.1", 9229)),
    ],
)
def test_the_expected_address(words, address):
    assert Options(words).inspector_address() == address


def test_a_process_that_has_only_just_started_survives(children, probe_for):
    for _ in range(3):
        target = start_node(children, EVALUATOR, ready=False)
        wait_until(lambda: is_node(Process(target.pid)))  # noqa: B023
        probe = probe_for(target.pid)
        probe.plan(Action.ATTACH)
        probe.attach()
        assert (target.line(), target.ask("1 + 1")) == ("ready", "2")


def test_too_few_descriptors_even_if_the_plan_saw_enough(children, probe_for):
    target = start_evaluator(children)
    probe = probe_for(target.pid)
    assert probe.plan(Action.ATTACH).refusal is None
    limit = len(os.listdir(f"/proc/{target.pid}/fd")) + 3
    resource.prlimit(target.pid, resource.RLIMIT_NOFILE, (limit, limit))
    with pytest.raises(Refused, match="file descriptors"):
        probe.attach()
    assert_refused(probe, target, "file descriptors")


def test_too_few_threads(children, probe_for):
    program("setpriv")
    target = start_evaluator(
        children, prefix=(*private_network(), *AS_NOBODY), cwd="/", inline=True
    )
    limit = len(os.listdir(f"/proc/{target.pid}/task")) + 1
    subprocess.run([*AS_NOBODY, "prlimit", f"--pid={target.pid}", f"--nproc={limit}"], check=True)
    assert_refused(probe_for(target.pid), target, "more threads")


def test_a_stopped_process(children, probe_for):
    target = start_evaluator(children)
    target.send_signal(signal.SIGSTOP)
    wait_until(lambda: Process(target.pid).stat().state == "T")
    with pytest.raises(Refused, match="stopped"):
        probe_for(target.pid).attach()
    target.send_signal(signal.SIGCONT)
    assert target.evaluate("1") == 1
    assert target.errors() == ""


def test_only_a_full_screen_terminal_is_a_risk(children, probe_for):
    master, terminal = pty.openpty()
    children.callback(os.close, master)
    children.callback(os.close, terminal)
    target = start_evaluator(children, stderr=terminal)
    probe = probe_for(target.pid)
    assert probe.plan(Action.ATTACH).risks == ()
    target.evaluate("void new (require('tty').ReadStream)(2).setRawMode(true)")
    assert "screen" in probe.plan(Action.ATTACH).risks[0]


def test_a_full_stderr_pipe_would_freeze_it(children, probe_for):
    target = start_evaluator(children, stderr=subprocess.PIPE)
    children.callback(target.stderr.close)
    target.evaluate("require('fs').writeSync(2, Buffer.alloc(65536))")
    assert "stderr" in probe_for(target.pid).plan(Action.ATTACH).refusal


def test_a_deleted_binary(children, attach, tmp_path):
    binary = Path(node()).resolve()
    if binary.stat().st_size < 1 << 20:
        pytest.skip("this Node is a launcher that cannot be moved from its libraries")
    copy = shutil.copy(binary, tmp_path / "server")
    target = children.start(*private_network(), copy, EVALUATOR)
    os.unlink(copy)
    assert heap_used(attach(target.pid)) > 0

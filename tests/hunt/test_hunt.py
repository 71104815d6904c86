import json
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from memtop.hunt.procedure import Hunt, Recipe
from memtop.hunt.workload import OwnTraffic
from memtop.model import events
from memtop.monitor.actions import plans
from memtop.monitor.sampling.settings import Settings
from memtop.monitor.sources.live import LiveSource
from memtop.monitor.targets.target import PidTarget
from tests.support.cases import BY_NAME
from tests.support.children import wait_until
from tests.support.hunts import json_on_server, run_on_server, server_arguments
from tests.support.node import start_evaluator
from tests.support.python import needs_ptrace
from tests.support.tools import MEMTOP, needs_huge_pages, node, run_memtop

COUNTS_COLLECTIONS = """
import gc, mmap, sys
library = open(sys.argv[1], "rb")
mapped = mmap.mmap(library.fileno(), 0, prot=mmap.PROT_READ)
gc.disable()
collections = []
gc.callbacks.append(lambda *_: collections.append(1))
while True:
    print(len(collections), flush=True)
    input()
"""

# The collector goes by counts of objects, and will not run for minutes.
MAKES_CYCLES = """
import gc, time
gc.set_threshold(100_000)
ballast = [bytes([1]) * 10_000 for _ in range(30_000)]
print("ready", flush=True)
while True:
    chart = {"pixels": bytes([1]) * 50_000}
    chart["self"] = chart
    time.sleep(0.05)
"""


@pytest.mark.long
def test_cycles_that_wait_for_pythons_collector_are_no_leak(children):
    child = children.start(sys.executable, "-c", MAKES_CYCLES)
    options = ("--pid", child.pid, "--agent=off", "--every=2s", "--format=json")
    found = json.loads(run_memtop("hunt", *options, timeout=400).stdout)
    assert (found["verdict"]["status"], found["suspects"]) == ("stable", [])


@pytest.mark.long
def test_a_small_listener_leak_is_named_and_its_fix_is_proved(tmp_path):
    code, found = json_on_server("hunt", "listeners", "--repeat=30")
    assert (code, found["verdict"]["status"], found["verdict"]["region"]) == (0, "leak", "heap")
    first = found["suspects"][0]
    assert "OrderWidget" in first["what"] and first["count_growth"] == [30, 30]
    assert "price" in first["path"] and "server.js" in first["location"] and found["fix"]
    assert all(Path(folder).is_dir() for folder in found["snapshots"])

    (tmp_path / "before.json").write_text(json.dumps(found))
    after = run_on_server("hunt", "healthy", "--repeat=30", "--compare", tmp_path / "before.json")
    assert after.stdout.startswith("STABLE")
    assert "The last round is level within noise" in after.stdout


@pytest.mark.long
def test_a_step_in_the_last_round_gets_another_round(tmp_path):
    """The 175th order falls in the fifth round, which would otherwise be the last."""
    earlier = {"verdict": {"status": "leak", "region": "buffers"}, "growth": []}
    (tmp_path / "before.json").write_text(json.dumps(earlier))
    _, found = json_on_server("hunt", "step", "--repeat=30", "--compare", tmp_path / "before.json")
    assert (found["verdict"]["status"], found["comparison"]["level"]) == ("stable", True)
    assert found["rounds"][-1]["round"] > 5


@pytest.mark.long
def test_growth_per_action_is_the_planted_size():
    _, found = json_on_server("hunt", "buffers", "--repeat=15", "--rounds=3", "--timeout=2m")
    growth = next(row for row in found["growth"] if row["region"] == "buffers")
    assert found["verdict"]["region"] == "buffers" and "receipts" in found["suspects"][0]["path"]
    assert growth["bytes_per_action"] == pytest.approx(64 << 10, rel=0.03)
    assert "--repeat 15 --rounds 3 --timeout 120s -- " in found["reproduce"]


def test_a_failing_action_stops_the_hunt_with_its_output(children):
    target = children.start("sh", "-c", "echo; read line")
    done = run_memtop("hunt", "--pid", target.pid, "--action", "echo no such order >&2; exit 7")
    assert done.returncode == 2
    assert "code 7" in done.stderr and "no such order" in done.stderr


def test_an_action_that_hangs_is_ended(children):
    target = children.start("sh", "-c", "echo; read line")
    done = run_memtop("hunt", "--pid", target.pid, "--action", "sleep 200", "--timeout", "0.2")
    assert done.returncode == 2 and "still running" in done.stderr


def test_a_server_that_is_never_ready_shows_its_last_words():
    server = ["sh", "-c", "echo port in use; sleep 200"]
    done = run_memtop("hunt", "--ready", "false", "--timeout", "0.5", "--", *server)
    assert done.returncode == 3
    assert "not ready" in done.stderr and "port in use" in done.stderr


def test_ctrl_c_reports_what_there_is(children):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--format=json", "--rounds=200", "--repeat=15"]
        arguments = server_arguments("buffers", folder)
        memtop = children.start(*MEMTOP, "hunt", *options, *arguments, ready=False)
        wait_until(lambda: "Round 3" in memtop.errors())
        memtop.send_signal(signal.SIGINT)
        found = json.loads(memtop.stdout.read())
    assert found["interrupted"] and found["verdict"]["region"] == "buffers"


@pytest.mark.parametrize(
    "content",
    ["", "[]", '{"verdict": 3}', '{"verdict": {"region": []}, "growth": []}', "[" * 10**5],
    ids=len,
)
def test_a_bad_earlier_result_is_refused_before_anything_starts(tmp_path, content):
    (tmp_path / "x.json").write_text(content)
    done = run_memtop("hunt", "--compare", tmp_path / "x.json", "--", "touch", tmp_path / "ran")
    assert done.returncode == 2 and "not the result of a hunt" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_collection_that_could_crash_a_gui_needs_consent(children, tmp_path):
    needs_ptrace()
    # memtop knows a toolkit by the name of its library.
    (library := tmp_path / "libgtk-3.so").write_bytes(bytes(4096))
    target = children.start(sys.executable, "-c", COUNTS_COLLECTIONS, library)
    hunt = ["hunt", "--pid", target.pid, "--every=0.2", "--rounds=3"]
    assert "GUI toolkit" in run_memtop(*hunt).stderr
    watch = ["record", "--pid", target.pid, "--gc-every=0.2", "--duration=3"]
    assert "GUI toolkit" in run_memtop(*watch).stderr
    assert target.ask("") == "0"
    run_memtop(*hunt, "--yes")
    assert target.ask("") != "0"


def test_a_long_collection_needs_consent(children, monkeypatch):
    monkeypatch.setattr(plans, "LONG_GC_S", 0)
    monkeypatch.setattr(plans, "LONG_SNAPSHOT_S", 0)
    target, asked = start_evaluator(children), []
    with LiveSource(PidTarget(target.pid), Settings()) as source:
        source.start(30)
        recipe = Recipe(OwnTraffic(0.1), rounds=3, find_culprit=False)
        Hunt(source, recipe, lambda plan, _: asked.extend(plan.risks), print).run()
        assert not [each for each in source.history.events() if each.kind == events.GC]
    assert "will answer nothing" in asked[0]


def test_an_idle_target_proves_no_fix(tmp_path):
    earlier = {"verdict": {"status": "leak", "region": "buffers"}, "growth": []}
    (tmp_path / "before.json").write_text(json.dumps(earlier))
    options = ["--every=0.5", "--rounds=3", "--format=json", "--compare", tmp_path / "before.json"]
    done = run_memtop("hunt", *options, "--", node(), "-e", "setInterval(() => {}, 1000)")
    found = json.loads(done.stdout)
    assert found["idle"] and found["comparison"]["level"] is None


def test_huge_pages_that_fill_are_no_leak_in_the_table_either(tmp_path):
    needs_huge_pages()
    command = BY_NAME["huge_pages"].command(tmp_path)
    report = run_memtop("hunt", "--every=1.5", "--warmup=1", "--rounds=3", "--", *command).stdout
    assert re.search(r"^\s*other .* no leak$", report, re.MULTILINE), report

"""Leaking and healthy JVMs, watched with no key pressed, and hunted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.children import wait_until
from tests.support.jvm import SOURCES, classes, jdk_tool, start_depot
from tests.support.logs import await_lines, lines_of, start_recording
from tests.support.tools import require, run_memtop

pytestmark = pytest.mark.long
TOMCAT = [
    Path("/usr/share/java", f"tomcat10-{name}.jar") for name in ("embed-core", "annotations-api")
]


def record(children, tmp_path, jvm):
    start_recording(children, tmp_path / "log", "--pid", jvm.pid, "--interval", "1")
    return tmp_path / "log"


def verdict_of(log):
    await_lines(log, "sample", 1 + len(lines_of(log, "sample")))
    return json.loads(run_memtop("report", log, "--format=json").stdout)["verdict"]


def statuses(log):
    return {line["status"] for line in lines_of(log, kind="verdict")}


def start_tomcat(children, tmp_path, page):
    require(all(map(Path.exists, TOMCAT)), "Tomcat")
    path = ":".join(map(str, (tmp_path, *TOMCAT)))
    subprocess.run(
        [jdk_tool("javac"), "-cp", path, "-d", tmp_path, SOURCES / "Shop.java"], check=True
    )
    tomcat = children.start(jdk_tool("java"), "-cp", path, "Shop", tmp_path)
    children.start(sys.executable, SOURCES / "shopper.py", tomcat.greeting, page)
    return tomcat


@pytest.mark.parametrize(
    ("work", "region", "holder"),
    [(("static", 50), "heap", "Depot.inTransit"), (("direct", 1), "buffers", "Depot.frames")],
)
def test_a_leak_gets_its_region_limit_and_culprit(children, tmp_path, work, region, holder):
    depot = start_depot(children, work=work)
    log = record(children, tmp_path, depot)
    wait_until(lambda: lines_of(log, kind="culprit"), timeout=240)
    verdict = verdict_of(log)
    assert (verdict["status"], verdict["region"]) == ("leak", region)
    assert verdict["limit"]["kind"] == {"heap": "jvm_heap", "buffers": "jvm_direct"}[region]
    assert verdict["culprit"]["holder"] == holder
    assert not Path(f"/tmp/.java_pid{depot.pid}").exists()


@pytest.mark.parametrize("collector", ["Z", "Shenandoah"])
def test_a_concurrent_collectors_leak_is_in_heap(children, tmp_path, collector):
    depot = start_depot(children, f"-XX:+Use{collector}GC", work=("static", 50), version="25")
    log = record(children, tmp_path, depot)
    wait_until(lambda: "leak" in statuses(log), timeout=300)
    # A report judges afresh, and one more sample can put so early a leak in doubt again.
    assert [line["region"] for line in lines_of(log, kind="verdict", status="leak")] == ["heap"]


@pytest.mark.parametrize(
    ("options", "work"),
    [
        pytest.param(("-XX:+UseG1GC", "-Xms2g", "-Xmx2g"), ("ring", 10), id="large initial heap"),
        pytest.param(("-XX:+UseParallelGC", "-Xmn8m"), ("ring", 100), id="promoted garbage"),
        pytest.param(("-XX:+UseG1GC",), ("directgarbage", 1), id="dead direct buffers"),
        pytest.param(("-XX:+UseZGC",), ("ring", 50), id="ZGC"),
    ],
)
def test_a_healthy_jvm_is_stable_and_never_anything_else(children, tmp_path, options, work):
    log = record(children, tmp_path, start_depot(children, *options, work=work))
    wait_until(lambda: statuses(log) - {"undecided"}, timeout=900)
    wait_until(lambda: len(lines_of(log, "sample")) > 150, timeout=300)
    assert statuses(log) - {"undecided"} == {"stable"}


def test_a_healthy_tomcat_is_never_a_leak(children, tmp_path):
    log = record(children, tmp_path, start_tomcat(children, tmp_path, "/basket"))
    wait_until(lambda: len(lines_of(log, "sample")) > 300, timeout=600)
    wait_until(lambda: statuses(log) - {"undecided"}, timeout=600)
    assert statuses(log) - {"undecided"} == {"stable"}


@pytest.mark.parametrize(
    ("page", "key", "value"),
    [("/audited", "holder", "Shop.audit"), ("/login", "pattern", "HTTP sessions")],
)
def test_a_leak_in_a_servlet_is_named(children, tmp_path, page, key, value):
    log = record(children, tmp_path, start_tomcat(children, tmp_path, page))
    wait_until(lambda: lines_of(log, kind="culprit"), timeout=300)
    verdict = verdict_of(log)
    assert (verdict["status"], verdict["region"]) == ("leak", "heap")
    assert verdict["culprit"]["what"] == "Shop$Receipt"
    assert verdict["culprit"][key] == value


@pytest.mark.parametrize(
    ("work", "status", "region", "what"),
    [
        (("static", 50), "leak", "heap", "Shipment"),
        (("direct", 1), "leak", "buffers", "DirectByteBuffer"),
        (("ring", 400), "stable", None, None),
    ],
)
def test_a_hunt_of_a_started_jvm(tmp_path, work, status, region, what):
    java = (jdk_tool("java"), "-Xmx512m", "-cp", classes(), "Depot", *work)
    done = run_memtop("hunt", "--every", "3s", "--format", "json", "--", *java, timeout=600)
    result = json.loads(done.stdout)
    assert (result["verdict"]["status"], result["verdict"]["region"]) == (status, region)
    assert next((each["what"] for each in result["suspects"]), None) == what

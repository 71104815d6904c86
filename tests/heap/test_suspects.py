"""Suspects in real heaps: each leak is one row with the user's names, and a mended one is none."""

import json
import subprocess
import time
from typing import NamedTuple

import pytest

from tests.support import cases
from tests.support import heap as heaps
from tests.support.heap import compare, inspect
from tests.support.node import start_node
from tests.support.tools import node, run_memtop

VIEWS = "unbounded Array of buffers, or of views pinning them"
PROMISES = "promises that never settle"


class Expected(NamedTuple):
    # Names on the path, in order. The first is the first that the user owns.
    names: str
    pattern: str
    what: str | None = None
    count: int | None = 200


LEAKS = {
    "listeners.js": Expected("bus _events tick onTick", "listeners", "OrderWidget"),
    "same_listener.js": Expected("reloadSettings", "listeners", "reloadSettings()"),
    "abort_listeners.js": Expected("shutdown cancelUpload upload", "listeners"),
    "timers.js": Expected("poll poller", "timers", "Poller"),
    "map.js": Expected("store #sessions", "unbounded Map", "Session"),
    "set.js": Expected("seenIds", "unbounded Set", "(string)"),
    "dictionary.js": Expected("byToken [key]", "unbounded object", "{created, scopes}"),
    "numbers.js": Expected("metrics latencies", "unbounded Array", "Array", 0),
    "string.js": Expected("transcript", "growing string", "(string)", 0),
    "linked_list.js": Expected("editor latest previous", "unbounded linked list", "Revision"),
    "nested.js": Expected("rooms history", "unbounded Array", "ChatMessage"),
    "two_holders.js": Expected("jobLog", "unbounded Array", "Job"),
    "exported.mjs": Expected("renderedPages", "unbounded Map"),
    "closure_scope.js": Expected("current describe previous", "closure scope", "describe()"),
    "captured.js": Expected("formatters formatTotal wholeReport", "closure scope"),
    "promises.js": Expected("awaitingReply", PROMISES, "suspended call()"),
    "race.js": Expected("closed", PROMISES, count=None),
    "stream.js": Expected("auditLog _writableState", "unread streams"),
    "readable.js": Expected("changeFeed _readableState", "unread streams"),
    "vm_contexts.js": Expected("templates", "vm contexts", count=10),
    "views.js": Expected("packetHeaders", VIEWS, "Buffer"),
    "slices.js": Expected("titles", "slices pinning large strings"),
    "handles.js": Expected("deliver subscriber", "open handles", "Subscriber"),
}
# These change the whole process, or are slow, so they run by themselves.
LONERS = {
    "server.js": Expected("tracer spans", "unbounded Array", "{url, headers}"),
    "local_storage.js": Expected("storageList", "AsyncLocalStorage", "AsyncLocalStorage"),
}
HEALTHY = ("moving.js", "churn.js")
OTHER_VERSIONS = [pytest.param(version, marks=pytest.mark.long) for version in ("18", "24", "26")]


def has_in_order(path, names):
    remaining = iter(path)
    return all(name in remaining for name in names.split())


def assert_is_right(suspect, program, from_outside=False):
    expected = (LEAKS | LONERS)[program]
    if from_outside and expected.pattern == VIEWS:  # only there does a view have its length
        expected = expected._replace(pattern="views pinning large buffers")
    assert has_in_order(suspect["path"], expected.names), suspect
    assert suspect["pattern"] == expected.pattern, suspect
    assert expected.what in (None, suspect["what"]), suspect
    if expected.count is not None:
        assert set(suspect["count_growth"]) == {expected.count}, suspect
    if program != "local_storage.js":
        assert program in suspect["location"], suspect
    if program in LEAKS:
        assert suspect["path"][suspect["own_from"]] == expected.names.split()[0], suspect


def assert_one_row_each(suspects, from_outside=False):
    for program, expected in LEAKS.items():
        rows = [row for row in suspects if has_in_order(row["path"], expected.names)]
        assert len(rows) == 1, (program, [row["path"] for row in suspects])
        assert_is_right(rows[0], program, from_outside)
    assert len(suspects) == len(LEAKS), [row["path"] for row in suspects]


@pytest.fixture(scope="module", params=["22", *OTHER_VERSIONS])
def leaky(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaky")
    return heaps.node_series(folder, *LEAKS, *HEALTHY, version=request.param)


def test_every_leak_in_one_node_process_is_one_row(leaky):
    suspects = compare(leaky).to_json()["suspects"]
    assert_one_row_each(suspects)
    sizes = [row["bytes_growth"] for row in suspects]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] == pytest.approx(400 * 64 * 1024, rel=0.01)
    by_text = {row["path_text"]: row for row in suspects}
    listeners = by_text["global > bus > _events > tick > onTick"]
    assert listeners["location"].endswith("/listeners.js:8")
    jobs = by_text["(scope of two_holders.js) > jobLog"]
    assert jobs["also_held_by"] == [["(scope of two_holders.js)", "jobsById"]]
    assert "secret1" not in json.dumps(suspects)

    suspects = compare(leaky[1:]).to_json()["suspects"]
    assert_one_row_each(suspects)


def test_one_node_snapshot_shows_the_patterns(leaky):
    findings = inspect(leaky[-1]).findings
    found = {finding.pattern: finding.path.names for finding in findings if finding.pattern}
    assert "packetHeaders" in found[VIEWS]
    assert "titles" in found["slices pinning large strings"]
    assert "poll" in found["timers"]
    assert {"listeners", "closure scope", "unread streams", PROMISES} <= found.keys()


@pytest.mark.parametrize("version", ["22", *OTHER_VERSIONS])
def test_a_mended_node_process_has_no_suspects(tmp_path, version):
    series = heaps.node_series(tmp_path, *LEAKS, *HEALTHY, fixed=True, version=version)
    assert compare(series).to_json()["suspects"] == []
    assert compare(series[1:]).to_json()["suspects"] == []


@pytest.mark.long
@pytest.mark.parametrize("program", [*LEAKS, *LONERS])
def test_a_node_leak_is_first_across_two_runs(tmp_path, program):
    (tmp_path / "again").mkdir()
    early = heaps.node_series(tmp_path, program, rounds=0)
    late = heaps.node_series(tmp_path / "again", program, rounds=1)
    result = compare([early[0], late[1]]).to_json()
    assert_is_right(result["suspects"][0], program)


@pytest.mark.long
@pytest.mark.parametrize("program", LONERS)
def test_a_mended_node_loner_has_no_suspects(tmp_path, program):
    assert compare(heaps.node_series(tmp_path, program, fixed=True)).suspects == []


@pytest.mark.long
def test_what_disabled_local_storages_leave_behind_is_found(tmp_path):
    script = """
        const { AsyncLocalStorage, executionAsyncResource } = require("node:async_hooks");
        for (const name of "abc") {
          for (let n = 0; n < 200; n++) {
            const storage = new AsyncLocalStorage();
            storage.run({}, () => {});
            storage.disable();
          }
          v8.writeHeapSnapshot(name + ".heapsnapshot");
        }
        console.log(Object.getOwnPropertySymbols(executionAsyncResource()).length);"""
    assert int(subprocess.check_output([node("22"), "-e", script], cwd=tmp_path)) >= 600
    (suspect,) = compare(sorted(tmp_path.glob("*.heapsnapshot"))).suspects
    assert (suspect.pattern.name, suspect.count_growth) == ("AsyncLocalStorage", (200, 200))


def test_strings_that_only_change_their_form_are_no_suspect(tmp_path):
    script = """
        const inParts = (n) => `user-${n + 10000}-` + (10 + (n % 90));
        globalThis.reviews = Array.from({ length: 30000 }, (_, n) => ({
          by: Buffer.from(inParts(n)).toString(),
        }));
        for (const [round, name] of ["a", "b", "c"].entries()) {
          for (let n = 0; n < 12000 * round; n++) reviews[n].by = inParts(n);
          v8.writeHeapSnapshot(name + ".heapsnapshot");
        }"""
    subprocess.run([node("22"), "-e", script], cwd=tmp_path, check=True)
    comparison = compare(sorted(tmp_path.glob("*.heapsnapshot")))
    assert comparison.growth_bytes > 24000 * 24
    assert comparison.suspects == []


def take_snapshot(child, folder, *options):
    done = run_memtop("snapshot", "--pid", child.pid, "--yes", "-o", folder, *options)
    assert done.returncode == 0, done.stderr
    return folder


def diff(folders):
    done = run_memtop("diff", *folders, "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "programs",
    [
        ["listeners.js"],
        *(pytest.param(names, marks=pytest.mark.long) for names in (LEAKS, HEALTHY)),
    ],
    ids=["one", "all", "healthy"],
)
def test_separate_snapshot_commands_on_node(children, tmp_path, programs):
    """Each command's inspector session resets the ids, and leaves traces of its agent."""
    child = start_node(children, *heaps.driver_command("-", "live", programs)[1:], version="22")
    folders = []
    for name in "abc":
        assert child.ask("round") == "done"
        folders.append(take_snapshot(child, tmp_path / name, "--exact"))
    result = diff(folders)
    assert result["regions"]
    if programs is HEALTHY:
        assert result["suspects"] == diff(folders[:2])["suspects"] == []
    elif programs is LEAKS:
        assert_one_row_each(result["suspects"])
    else:
        (suspect,) = result["suspects"]
        assert_is_right(suspect, *programs)
        (widgets,) = (row for row in result["classes"] if row["name"] == "OrderWidget")
        assert (widgets["added"], widgets["freed"]) == (400, 0)


NODE_CASES = [case for case in cases.LEAKS if case.needs_collections]
HEALTHY_CASES = [cases.BY_NAME[name] for name in ("sawtooth", "logging_server", "vm_scripts")]


@pytest.mark.long
@pytest.mark.parametrize(
    "case",
    [*NODE_CASES, *(case.twin for case in NODE_CASES), *HEALTHY_CASES],
    ids=lambda case: case.name,
)
@pytest.mark.parametrize("taken", ["exact", *(f"official-{major}" for major in (20, 22, 24, 26))])
def test_reported_node_leaks(children, tmp_path, case, taken):
    version, options = (case.node_version, ["--exact"]) if taken == "exact" else (taken, [])
    child = start_node(children, *case.command(tmp_path)[1:], version=version)
    folders = []
    for name in "abc":
        time.sleep(3)  # the programs pace themselves by the clock
        folders.append(take_snapshot(child, tmp_path / name, *options))
    suspects = diff(folders)["suspects"]
    if case.culprit == "storageList" and taken >= "official-24":  # which has no such list
        assert (suspects[0]["what"], suspects[0]["pattern"]) == ("RunContext", "AsyncLocalStorage")
    elif case.culprit:
        assert case.culprit in suspects[0]["path"], suspects
        assert case.culprit in diff(folders[1:])["suspects"][0]["path"]
    else:
        assert suspects == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("scenario", "name", "pattern"),
    [
        ("detached", "removedRows", "detached DOM"),
        ("listeners", "onResize", "listeners"),
        ("timers", "tick", "timers"),
    ],
)
def test_leaks_in_a_chromium_page(tmp_path, scenario, name, pattern):
    series = heaps.chromium_series(tmp_path, scenario)
    (suspect,) = compare(series).suspects
    assert (suspect.pattern.name, suspect.count_growth) == (pattern, (200, 200))
    assert suspect.path.names[suspect.path.own_from] == name
    assert inspect(series[-1]).findings[0].pattern == pattern


@pytest.mark.long
def test_a_healthy_chromium_page_has_no_suspects(tmp_path):
    assert compare(heaps.chromium_series(tmp_path, "healthy")).suspects == []

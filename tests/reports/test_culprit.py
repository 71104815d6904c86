import json
import math
from dataclasses import replace

import pytest

import memtop
from memtop.model.culprit import Culprit, LastRun, last_run, standing_culprit
from memtop.model.records import Event
from memtop.model.steps import NextAction
from memtop.reports.session.formats import render
from memtop.reports.session.report import build_report
from tests.support.runs import MIB, PID, T0, node_run, read_run, write_log

CULPRIT = Culprit(
    *("Ticket", "registry.byId", ("registry", "byId"), "registry > byId"),
    *("/home/someone/projects/shop/src/tickets.ts:12", "unbounded Map", "Delete them.", 0.94),
    rate_bytes_per_hour=3600 * MIB,
    growth=((T0, MIB), (T0 + 60, 61 * MIB)),
)
SENTENCE = (
    "Ticket objects pile up in registry.byId, src/tickets.ts:12, and explain 94% of the growth."
)


def named(second, culprit=CULPRIT):
    return Event(T0 + second, PID, "culprit", "", {"culprit": culprit and culprit.to_json()})


def report_on(tmp_path, records):
    path = write_log(tmp_path / "run.jsonl", sorted(records, key=lambda record: record.t))
    return build_report(read_run(path), path)


def test_lost_memory_gets_the_site_that_blame_found(tmp_path):
    lost = named(60, replace(CULPRIT, holder="", location=None, pattern="lost references"))

    def verdict_after_blame(share):
        site = {"function": "send_state", "file": "/srv/feed.py", "line": 17, "share": share}
        blamed = Event(T0 + 70, PID, "blame", "", {"sites": [site]})
        return report_on(tmp_path, [*node_run(), lost, blamed]).verdict

    verdict = verdict_after_blame(0.99)
    assert verdict.culprit.summary.endswith("They come from send_state, /srv/feed.py:17.")
    assert verdict.culprit.action is None
    assert "send_state" in verdict.steps[0]
    assert verdict_after_blame(0.2).culprit.action is NextAction.BLAME


@pytest.mark.parametrize("output_format", ["text", "markdown", "html", "json"])
def test_the_report_on_a_killed_process_names_it(tmp_path, output_format):
    killed = Event(T0 + 120, PID, "exit", "Killed.", {"signal": "SIGKILL", "oom_killed": True})
    text = render(report_on(tmp_path, [*node_run(), named(60), killed]), output_format, 200)
    assert SENTENCE in text
    assert "Delete them." in text
    assert memtop.judge(tmp_path / "run.jsonl").culprit == CULPRIT


def test_one_that_was_withdrawn_or_disproved_is_not_reported():
    assert memtop.judge([*node_run(), named(60), named(90, None)]).culprit is None
    assert memtop.judge([*node_run(600, leak_per_s=0), named(60)]).culprit is None


@pytest.mark.parametrize("has_comparison", [True, False])
def test_a_restart_shows_the_new_run_against_the_last(tmp_path, has_comparison):
    new = [replace(each, t=each.t + 200) for each in node_run(600, 0, pid=PID + 1)][1:]
    new.append(Event(T0 + 200, PID + 1, "restart", "", {"previous_pid": PID}))
    if has_comparison:
        last = LastRun(PID, "leak", 3600 * MIB, CULPRIT, still_grows=False)
        new.append(Event(T0 + 230, PID + 1, "last_run", "", {"last_run": last.to_json()}))
    report = report_on(tmp_path, [*node_run(), named(60), *new])
    (restart,) = json.loads(render(report, "json"))["restarts"]
    assert (restart["status"], restart["last_run"]["status"]) == ("stable", "leak")
    assert restart["last_run"]["rate_bytes_per_hour"] == pytest.approx(3600 * MIB, rel=0.05)
    assert ("registry.byId no longer grows." in render(report, "text", 200)) is has_comparison
    title = render(report, "text", 200).splitlines()[0]
    assert title.startswith("LEAK in native") and title.endswith("; since the restart: STABLE")


def test_lost_memory_is_sent_to_blame_and_not_to_a_snapshot():
    lost = replace(CULPRIT, what="str", holder="", pattern="lost references")
    steps = memtop.judge([*node_run(), named(60, lost)]).next_steps
    assert "memtop blame" in steps[0]
    assert not any("snapshot" in step or "cache" in step for step in steps)


@pytest.mark.parametrize("value", [None, math.nan, -(2**70), "a\x1b\n", [[1], [None, 2], 3], {}])
def test_a_damaged_one_stays_text(value):
    for key in CULPRIT.to_json():
        check_damaged({key: value})


def check_damaged(damage):
    data = CULPRIT.to_json() | damage
    last = {"pid": 1, "status": "leak", "culprit": data} | damage
    happened = [
        Event(0, PID, "culprit", "", {"culprit": data}),
        Event(0, PID, "last_run", "", {"last_run": last}),
    ]
    culprit = standing_culprit(happened)
    assert culprit is None or (culprit.summary.isprintable() and 0 <= culprit.share <= 1)
    assert last_run(happened).summary().isprintable()
    json.dumps(last_run(happened).to_json(), allow_nan=False)

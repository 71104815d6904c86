"""What each status promises, and the evidence that it may rest on."""

import re
from dataclasses import replace

import numpy as np
import pytest

from memtop.diagnosis import verdict as diagnosis
from memtop.model.culprit import Culprit
from memtop.model.records import Event, Gap
from memtop.model.traits import RuntimeTraits, Traits
from memtop.model.units import GIB, MIB
from tests.support import simulator
from tests.support.traces import START, event, judge, judge_run, make_trace, mib, until

T = np.arange(300.0)
HOURS = T / 3600
NOISE = np.random.default_rng(2).normal(0, 1, len(T))
BETWEEN_CENSUSES = T % 7 > 0


def python(heap, **others):
    columns = {"native": 20 * MIB, "allocator_free": MIB, "heap_free": MIB, "files": 30 * MIB}
    return make_trace(T, runtime="python", heap=mib(heap), **columns | others)


def node(live, **counted):
    """Garbage piles up for the whole run, and a census comes every seven seconds."""
    counted["live_heap"] = mib(live)
    heap = mib(live + T / 4)
    columns = {"native": 20 * MIB, "allocator_free": MIB, "heap_free": MIB, "buffers": MIB}
    stale = dict.fromkeys(counted, BETWEEN_CENSUSES)
    return make_trace(
        T, runtime="node", heap=heap, heap_used=heap, stale=stale, **columns | counted
    )


@pytest.mark.parametrize("noise", [0, 0.3, 3])
@pytest.mark.parametrize("rate", [60, 350, 5000])
def test_a_leak_is_not_stable_before_it_has_had_time_to_show(rate, noise):
    trace = python(40 + rate * HOURS + noise * NOISE)
    assert "stable" not in simulator.banner(until(trace, 180), 20)
    assert judge(trace).status == "leak" or noise * 100 > rate


@pytest.mark.parametrize("rate", [0, 10, 20])
def test_the_bound_of_stable_is_true_and_below_a_doubling_in_an_hour(rate):
    verdict = judge(python(40 + rate * HOURS + NOISE / 4))
    assert verdict.status == "stable"
    assert rate * MIB <= verdict.undetectable_bytes_per_hour < 92 * MIB
    assert verdict.to_json()["smallest_visible_bytes_per_hour"] > 0


def test_a_noisy_level_says_about_how_long_it_needs():
    trace = python(40 + NOISE)
    early = judge(until(trace, 40))
    assert (early.status, early.shape, early.undetectable_bytes_per_hour) == (
        "undecided",
        None,
        None,
    )
    decided = next(n for n in range(40, 300, 5) if judge(until(trace, n)).status == "stable")
    assert 0.5 < (40 + early.seconds_to_decide) / decided < 2


def test_a_batch_of_work_is_not_a_leak():
    assert "leak" not in simulator.banner(until(python(40 + 1.5 * (T % 9)), 60))


def test_uneven_growth_within_the_swing_of_the_load_is_not_a_leak():
    records = np.maximum.accumulate(np.random.default_rng(5).uniform(0, 3, 12).cumsum() // 4 * 3)
    trace = python(40 + 1.5 * (T % 9), other=mib(records[(T // 25).astype(int)]))
    assert judge(trace).status != "leak"


@pytest.mark.parametrize(("rate", "status"), [(0, "stable"), (350, "leak")])
def test_a_collected_heap_is_judged_by_what_is_alive(rate, status):
    verdict = judge(node(15 + rate * HOURS + NOISE / 10))
    assert (verdict.status, verdict.to_json()["series"]) == (status, "live_heap")
    assert len(verdict.judged.t) == (~BETWEEN_CENSUSES).sum()
    assert verdict.rate_bytes_per_hour == pytest.approx(rate * MIB, abs=10 * MIB)


def test_a_cache_with_a_bound_is_not_a_leak_while_it_fills_but_hides_none():
    cache = 350 * HOURS
    filling = judge(node(15 + cache, bounded_bytes=mib(cache)))
    assert (filling.status, "has a bound" in filling.summary) == ("undecided", True)
    assert judge(node(15 + cache, bounded_bytes=50 * MIB)).status == "leak"


@pytest.mark.parametrize("rate", [0, 60])
def test_stable_mentions_a_bounded_cache_that_fills_faster_than_it_rules_out(rate):
    cache = rate * HOURS
    verdict = judge(until(node(15 + cache, bounded_bytes=mib(cache), live_buffers=MIB), 100))
    assert verdict.status == "stable"
    assert ("still filling, at +60.0 MiB/h" in verdict.summary) == bool(rate)


def test_no_step_asks_for_a_holder_that_has_been_named():
    trace = node(15 + 350 * HOURS)
    named = event(200, "culprit", culprit={"what": "Ticket", "holder": "byId"})
    before, after = (judge(replace(trace, events=each)).next_steps for each in ((), (named,)))
    assert "what holds it" in before[0]
    assert not [step for step in after if "what holds it" in step]


def test_a_heap_that_climbs_under_a_level_rss_is_a_leak():
    verdict = judge(python(40 + T / 10, heap_free=mib(31 - T / 10)))
    assert (verdict.status, verdict.region, verdict.rates["rss"]) == ("leak", "heap", 0)


def test_an_rss_too_noisy_to_show_the_leak_is_not_called_level():
    free = 200 + 40 * np.sin(T / 25) + 10 * NOISE
    verdict = judge(python(40 + T / 30, heap_free=mib(free)))
    assert (verdict.status, verdict.region, verdict.rates.get("rss")) == ("leak", "heap", None)


def test_the_evidence_for_a_rise_that_has_just_stopped_gives_sizes_that_were_reached():
    verdict = judge(python(40 + np.minimum(T, 250) / 5))
    assert verdict.status == "undecided"
    assert "level, went from 60.0 MiB to 110 MiB" in verdict.evidence[1]


def test_two_regions_that_leak_are_both_named_and_add_up():
    verdict = judge(python(40 + T / 10 + NOISE / 5, buffers=mib(T / 5 + NOISE / 5)))
    assert verdict.region == "buffers"
    assert "also leaks in heap" in verdict.summary
    assert verdict.rates["buffers"] == verdict.rate_bytes_per_hour
    assert verdict.rates["rss"] == verdict.rates["heap"] + verdict.rates["buffers"]
    assert verdict.divergence.gap_rate_bytes_per_hour == verdict.rates["buffers"]


def test_workers_run_into_their_shared_limit_at_their_summed_rate():
    def worker(pid, rate, command="app:worker"):
        limit = {"cgroup_max": 2 * GIB, "cgroup_max_headroom": 900 * MIB}
        identity = {"command": command, "parent_pid": 1}
        return python(40 + rate * HOURS, pid=pid, identity=identity, **limit)

    verdict = judge_run([worker(2, 400), worker(3, 300), worker(4, 200), worker(5, 100, "cron")])
    assert (verdict.pid, verdict.pool.pids) == (2, (2, 3, 4))
    assert verdict.pool.rate_bytes_per_hour == pytest.approx(900 * MIB)
    assert verdict.seconds_to_limit == pytest.approx(3600)
    assert "3 workers" in verdict.summary


def test_a_level_launcher_does_not_vouch_for_a_child_that_is_still_being_watched():
    launcher, child = python(5, pid=1), python(40 + 90 * abs(NOISE) ** 0.5, pid=2)
    assert judge(launcher).status == "stable"
    assert judge_run([launcher, child]).status == "undecided"


@pytest.mark.parametrize(("size", "status"), [(20, "stable"), (300, "undecided")])
def test_unreadable_memory_that_may_be_retention_is_not_stable(size, status):
    trace = make_trace(T, native=size * MIB, files=MIB)
    denied = Gap(("allocator_free",), "Its memory cannot be read.", "Run memtop with sudo.")
    verdict = judge(replace(trace, latest=replace(trace.latest, missing=(denied,))))
    assert verdict.status == status
    assert any("sudo" in step for step in verdict.next_steps) == (status == "undecided")


def test_a_runtime_that_cannot_be_seen_into_gets_no_region():
    class Closed(RuntimeTraits):
        is_opaque = True

    verdict = diagnosis.judge(python(40, other=mib(T)), Traits(Closed()))
    assert (verdict.status, verdict.region) == ("leak", None)


def timeless(sizes, **others):
    missing = (Gap(("time", "allocator_free"), "Not in this log."),)
    return make_trace(np.arange(len(sizes)), rss=mib(sizes), missing=missing, **others)


@pytest.mark.parametrize(("step", "status"), [(6, "leak"), (0, "stable")])
def test_a_log_without_times_gets_no_hourly_figure(step, status):
    verdict = judge(timeless(200 + step * np.arange(30) + 3 * NOISE[:30]))
    assert verdict.status == status
    assert verdict.rate_bytes_per_sample == pytest.approx(step * MIB, abs=MIB / 4)
    assert (verdict.rate_bytes_per_hour, verdict.rates) == (None, {})
    said = " ".join((verdict.summary, *verdict.evidence, *verdict.next_steps))
    assert "30 samples" in said
    assert "--interval" in said
    assert not re.search(r"/h|\d (s|min|h)\b", said)


def test_a_rising_column_that_was_not_used_forbids_stable():
    unused = Event(START, 7, "unused_growth", "The column `pool` rises, and was not used.")
    verdict = judge(timeless([200] * 30, events=[unused]))
    assert (verdict.status, "`pool` rises" in verdict.summary) == ("undecided", True)


def censused(heap, live, **others):
    counted = {"live_heap": mib(live), "live_buffers": 0, "live_native": 20 * MIB} | others
    return python(heap, stale=dict.fromkeys(counted, BETWEEN_CENSUSES), **counted)


@pytest.mark.parametrize("period", [45, 68, 100])
def test_the_next_tooth_of_a_sawtooth_is_no_leak(period):
    trace = python(40 + (T + period / 2) % period / 5)
    assert all(judge(until(trace, count)).status != "leak" for count in range(period, 300, 3))


def test_cycles_that_wait_for_the_collector_are_no_leak_until_they_outgrow_the_rest():
    trace = censused(40 + T / 4, 40 + NOISE / 20)
    assert judge(until(trace, 100)).shape == "uncollected"
    assert judge(trace).status == "leak"
    assert judge(until(censused(40 + T / 4, 40 + T / 4), 100)).status == "leak"


@pytest.mark.parametrize(("rate", "is_stable"), [(0, True), (200, False)])
def test_a_batch_that_is_emptied_leaves_the_rest_to_be_judged(rate, is_stable):
    batch = T % 37 / 2
    trace = node(15 + batch + rate * HOURS, bounded_bytes=mib(batch), live_buffers=MIB)
    assert ("stable" in simulator.banner(until(trace, 170), 20)) == is_stable


@pytest.mark.parametrize(("kept", "status"), [(T, "leak"), (T % 200, "undecided")])
def test_a_leak_stands_between_rare_censuses_while_the_heap_keeps_up(kept, status):
    live = 15 + kept / 4
    counted = {"live_heap": BETWEEN_CENSUSES | (T > 70)}
    columns = {"native": 20 * MIB, "allocator_free": MIB, "heap_free": MIB, "gc_major_count": 1}
    trace = make_trace(
        T, runtime="node", heap=mib(live + 5), live_heap=mib(live), stale=counted, **columns
    )
    assert judge(trace).status == status


def test_a_staircase_is_not_stable_between_its_steps():
    trace = python(40, buffers=mib(15 * ((T + 30) // 45)))
    statuses = simulator.banner(trace, 100)
    assert ("stable" not in statuses, statuses[-1]) == (True, "leak")


def test_the_series_that_is_drawn_stays_the_same_while_nothing_rises():
    trace = node(15 + NOISE / 10)
    assert {judge(until(trace, n)).judged.name for n in range(30, 300, 9)} == {"live_heap"}


def test_a_slow_census_counts_from_when_it_began():
    took = np.where(T % 21 == 0, 6, 0)
    verdict = judge(until(node(15 + (T - took) / 10, census_seconds=took), 70))
    assert verdict.status == "leak"
    assert verdict.rate_error_bytes_per_hour < 0.1 * verdict.rate_bytes_per_hour


def test_one_small_fall_does_not_hide_a_steady_climb():
    # V8 drops the bytecode of the start-up at one of its first major collections.
    trace = node(15 + T / 10 - 2 * (T > 60))
    assert {judge(until(trace, n)).status for n in range(85, 300, 7)} == {"leak"}


def test_a_young_climb_says_its_rate_and_counts_down():
    verdict = judge(until(python(40 + T / 10), 41))
    assert "the heap is climbing at +360 MiB/h" in verdict.summary
    assert (verdict.status, verdict.seconds_to_decide) == ("undecided", 20)


def test_the_time_still_needed_does_not_jump_between_updates():
    trace, verdict, waits = python(40 + 2 * NOISE), None, []
    for count in range(20, 80):
        verdict = judge(until(trace, count), verdict)
        waits.append(verdict.seconds_to_decide)
    assert np.abs(np.diff(np.log(waits))).max() < 0.25


def test_a_climb_does_not_last_through_a_gap_in_the_samples():
    t = np.array([0, *range(53, 65)])
    assert judge(make_trace(t, rss=mib(200 + t / 2))).status == "undecided"


def test_a_named_holder_is_the_first_step_for_a_native_leak():
    culprit = Culprit("Table", "previews", (), "", None, "slices", "Copy them.", 1.0, GIB)
    named = Event(START, 7, "culprit", data={"culprit": culprit.to_json()})
    verdict = judge(python(40, native=mib(T), events=[named]))
    assert "previews" in verdict.next_steps[0]
    assert verdict.divergence.flagged
    assert "snapshot" not in verdict.divergence.summary


def test_a_level_rss_is_not_stable_while_a_leak_could_be_filling_unread_free_memory():
    """The regions are read during the warm-up, and then the budget allows no reading."""
    columns = {
        "heap": mib(100 + 2 * np.minimum(T, 14)),
        "native": 70 * MIB,
        "allocator_free": 10 * MIB,
        "heap_free": 3 * MIB,
    }
    unread = make_trace(T, runtime="python", stale=dict.fromkeys(columns, T > 14), **columns)
    assert judge(until(unread, 60)).status == "undecided"
    assert judge(until(make_trace(T, runtime="python", **columns), 60)).status == "stable"

import random

import pytest

from memtop.hunt.conclusion import conclude
from memtop.hunt.evidence import HuntEvidence
from memtop.hunt.growth import Checkpoint, measure_growth
from memtop.model.records import Sample
from memtop.model.units import HOUR_S, KIB, MIB
from memtop.model.verdict import Status, Verdict

SIZE = 100 * MIB


def verdict_of(figures, seconds=16, counted=lambda step: {}, **evidence):
    """One measurement a second, of a process whose regions and counters `figures` gives."""
    checkpoints = [
        Checkpoint(
            *(step, step // 3, 7 * step, {1: Sample(step, 1, SIZE, 0, *figures(step))}, {}),
            counted=counted(step),
        )
        for step in range(seconds)
    ]
    growth = measure_growth(checkpoints, per_action=True)
    return conclude(HuntEvidence(checkpoints, growth, {}, 1, **evidence))


def noisy(bytes_per_s, noise, seed=0):
    rng = random.Random(seed)
    return lambda step: [{"other": 50 * MIB + step * bytes_per_s + rng.gauss(0, noise)}]


@pytest.mark.parametrize(
    ("allocated_per_step", "mmapped", "status"),
    [(300 * KIB, 0, "leak"), (0, 16 * MIB, "leak"), (8 * KIB, 260 * KIB, "undecided")],
    ids=["lost blocks", "an array between two doublings", "a full cache of half-filled blocks"],
)
def test_a_native_leak_needs_malloc_to_bear_it_out(allocated_per_step, mmapped, status):
    def figures(step):
        regions = {"native": 10 * MIB + step * 300 * KIB, "allocator_free": 9 * MIB}
        allocated = 33 * MIB + step * allocated_per_step
        return regions, {"malloc_in_use": allocated, "mmapped_bytes": mmapped}

    assert verdict_of(figures).status == status


@pytest.mark.parametrize(
    ("huge_per_step", "mapped_per_step", "status"),
    [(2 * MIB, 0, "undecided"), (2 * MIB, 2 * MIB, "leak"), (0, 0, "leak")],
    ids=["an old mapping", "new mappings", "small pages"],
)
def test_huge_pages_excuse_only_an_old_mapping_and_rule_nothing_out(
    huge_per_step, mapped_per_step, status
):
    def figures(step):
        regions = {"other": step * 2 * MIB, "allocator_free": 0}
        mapped = 128 * MIB + step * mapped_per_step
        return regions, {"huge_pages": step * huge_per_step, "data_size": mapped}

    assert verdict_of(figures).status == status


def test_a_fast_leak_under_noise_is_never_stable():
    for seed in range(40):
        assert verdict_of(noisy(600 * KIB, 4 * MIB, seed), seconds=10).status != "stable"


def test_noise_is_stable_only_once_the_run_is_long_enough_to_bound_it():
    short, long = (verdict_of(noisy(0, 300 * KIB), seconds) for seconds in (16, 200))
    assert (short.status, long.status) == ("undecided", "stable")
    assert "could still be hidden" in short.summary
    assert 0 < long.undetectable_bytes_per_hour < SIZE


def test_a_heap_with_no_native_memory_beside_it_is_bounded_as_closely_as_a_heap():
    def level(**others):
        return verdict_of(lambda step: [{"heap": 2 * MIB + (step == 5) * MIB, **others}])

    page, unread = level(), level(native=0)
    assert 10 * page.undetectable_bytes_per_hour < unread.undetectable_bytes_per_hour


def test_the_bound_of_a_stable_verdict_covers_a_leak_too_small_to_call():
    verdicts = [verdict_of(noisy(2 * KIB, 100 * KIB, seed), seconds=100) for seed in range(20)]
    bounds = [each.undetectable_bytes_per_hour for each in verdicts if each.status == "stable"]
    assert len(bounds) >= 15 and min(bounds) >= 2 * KIB * HOUR_S


def test_two_regions_that_leak_are_both_named():
    verdict = verdict_of(lambda step: [{"heap": step * MIB, "buffers": step * 2 * MIB}])
    assert verdict.region == "buffers" and "also leaks in heap" in verdict.summary


def test_a_cache_that_fills_towards_its_limit_is_no_leak():
    verdict = verdict_of(lambda step: [{"heap": step * MIB}], filling={1: "in pages"})
    assert verdict.status == "undecided" and "cache in pages" in verdict.summary


@pytest.mark.parametrize(("live_per_hour", "status"), [(900 * MIB, "leak"), (MIB, "undecided")])
def test_snapshots_can_refute_a_leak_that_may_be_garbage(live_per_hour, status):
    watched = Verdict(Status.LEAK, "", "heap", 1, rate_bytes_per_hour=1000 * MIB)
    checkpoints = [
        Checkpoint(t, t, t, {1: Sample(t, 1, SIZE, 0, {"heap": t * MIB})}, {}, frozenset([1]))
        for t in range(10)
    ]
    growth = measure_growth(checkpoints, per_action=False)
    evidence = HuntEvidence(checkpoints, growth, {1: watched}, 1, live_rates={1: live_per_hour})
    assert conclude(evidence).status == status


def test_a_measurement_with_garbage_is_left_out_of_those_without():
    verdict = verdict_of(
        lambda step: [{"heap": (40 if step == 15 else 10) * MIB}],
        counted=lambda step: {} if step == 15 else {1: ["heap"]},
    )
    assert verdict.status == "stable"

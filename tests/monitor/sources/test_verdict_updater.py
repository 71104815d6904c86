from types import SimpleNamespace

import pytest

from memtop.logs.history import History
from memtop.model.records import Sample
from memtop.model.units import MIB
from memtop.model.verdict import Status
from memtop.monitor.sampling import pacing
from memtop.monitor.sources.verdict_updater import VerdictUpdater

VERDICT_COST_S = 0.015


class Member:
    pid, ended, verdict, live_counts, rss = 1, None, None, None, 0

    def publish(self, records):
        pass


@pytest.fixture
def watch(monkeypatch):
    """Gives the time and status of each verdict, for one RSS a second."""
    now = SimpleNamespace(wall=0, cpu=0.0)
    fake = SimpleNamespace(monotonic=lambda: now.wall, thread_time=lambda: now.cpu)
    monkeypatch.setattr(pacing, "time", fake)
    history, member, given = History(), Member(), []
    judge = VerdictUpdater.judge

    def timed(updater, member):
        now.cpu += VERDICT_COST_S
        given.append((now.wall, judge(updater, member).status))

    def run(sizes):
        updater = VerdictUpdater(history, 1.0)
        for now.wall, member.rss in enumerate(sizes):
            history.add(Sample(1e9 + now.wall, 1, member.rss, start_time=1.0))
            updater.step([member], member)
        return given

    monkeypatch.setattr(VerdictUpdater, "judge", timed)
    return run


def test_a_level_process_is_seldom_judged(watch):
    late = [status for t, status in watch([200 * MIB] * 1200) if t >= 600]
    assert late == [Status.STABLE] * 4


def test_a_leak_after_a_calm_is_judged_at_the_full_pace(watch):
    given = watch([200 * MIB] * 600 + [(200 + second) * MIB for second in range(180)])
    assert len([t for t, _ in given if t >= 600]) == 6
    assert given[-1][1] is Status.LEAK


def test_stable_outlasts_a_brief_doubt_after_a_long_calm_but_not_a_lasting_one(watch):
    given = watch([200 * MIB] * 700 + [(203 + second // 40) * MIB for second in range(200)])
    # The second step raises the doubt, at 780 s.
    assert [t for t, status in given if t >= 700 and status is Status.STABLE] == [700, 780, 810]
    assert (840, Status.UNDECIDED) in given

import pytest

from memtop.monitor.censuses.allowance import Allowance
from memtop.monitor.sampling.budget import Budget


def spend(share, cost_s, seconds, *, awaited):
    """When each census began, for one that is always due."""
    now = [0.0]
    budget = Budget(share, 1.0, lambda: now[0])
    allowance, began = Allowance(budget, lambda: now[0]), []
    while now[0] < seconds:
        allowance.earn(cost_s)
        if allowance.allows(cost_s) or (awaited(now[0]) and allowance.allows_now(cost_s)):
            began.append(now[0])
            now[0] += cost_s
            allowance.charge(cost_s)
        now[0] += 1
    return began


@pytest.mark.parametrize("cost_s", [0.05, 0.5, 2, 30, 200])
@pytest.mark.parametrize(("share", "loan_s"), [(None, 15), (0.02, 0.2), (0.25, 2.5)])
def test_any_size_of_heap_gets_censuses_and_stays_within_the_budget(share, loan_s, cost_s):
    began = spend(share, cost_s, 15_000, awaited=lambda _: True)
    assert began
    for count, t in enumerate(began, 1):
        assert count * cost_s <= (share or 0.02) * t + loan_s


def test_the_default_affords_a_large_python_program_five_censuses_in_90_seconds():
    assert len(spend(None, 2, 90, awaited=lambda _: True)) >= 5


@pytest.mark.parametrize(
    ("share", "census_s", "loan_s"),
    [(None, 1, 15), (None, 5, 40), (None, 14, 45), (None, 60, 15), (0.02, 5, 0.2)],
)
def test_the_default_lends_more_for_costly_censuses_if_that_buys_an_answer(share, census_s, loan_s):
    allowance = Allowance(Budget(share, 1.0))
    allowance.lend_for(census_s)
    assert allowance.loan_s == pytest.approx(loan_s)


@pytest.mark.parametrize(("census_s", "graph_s", "loan_s"), [(0.5, 2, 15), (2, 6, 28), (5, 20, 40)])
def test_the_default_lends_for_both_graphs_of_a_comparison_or_for_neither(
    census_s, graph_s, loan_s
):
    allowance = Allowance(Budget(None, 1.0))
    allowance.lend_for(census_s, graph_s)
    assert allowance.loan_s == pytest.approx(loan_s)


def test_a_graph_does_not_hold_up_the_census_that_the_verdict_waits_for():
    now = [0.0]
    allowance = Allowance(Budget(None, 1.0, lambda: now[0]), lambda: now[0])
    allowance.charge(10)
    now[0] = 10
    assert (allowance.allows_now(1), allowance.allows_now(4)) == (True, False)


def test_the_loan_is_paid_back_while_censuses_go_on():
    began = spend(None, 0.5, 1800, awaited=lambda t: t < 90)
    assert 0.5 * len(began) <= 0.02 * 1800
    assert sum(100 < t < 700 for t in began) >= 5


def test_walks_and_censuses_together_keep_to_the_share():
    budget = Budget(0.02, 1.0)
    budget.set_aside_for_censuses(True)
    walks = [budget.job() for _ in range(5)]
    for job in walks:
        budget.charge(job, 1.0)
    assert budget.census_share >= 0.02 / 4
    assert budget.census_share + sum(job.share for job in walks) <= 0.02


@pytest.mark.parametrize(("share", "is_allowed"), [(None, True), (0.02, False)])
def test_the_default_lends_again_to_prove_a_fix(share, is_allowed):
    now = [0.0]
    allowance = Allowance(Budget(share, 1.0, lambda: now[0]), lambda: now[0])
    allowance.charge(15)
    now[0] = 100
    assert not allowance.allows_now(0.5)
    allowance.lend_for_proof()
    assert allowance.allows_now(0.5) == is_allowed

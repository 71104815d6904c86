"""The CPU time that censuses may use. They get a part of the budget, and may spend it early."""

import time
from collections.abc import Callable

from memtop.monitor.censuses.findings import CONFIRMING_CENSUSES
from memtop.monitor.sampling.budget import Budget

# An answer is worth most just after attaching, when nothing has been saved up. The default budget
# lends enough for one, and more where a census is costly, as in a program that has loaded PyTorch.
# A budget that the user gave lends hardly any.
_DEFAULT_LOAN_S, _LARGEST_LOAN_S, _CENSUSES_LENT = 15.0, 45.0, 8
_GIVEN_LOAN_S_OF_BUDGET = 10.0
# Half of a loan is spent at up to this share of a core, and the rest ever more slowly.
_MOST_SHARE_OF_CORE = 0.3


class Allowance:
    """From any moment on, censuses never use more than their share of the time plus `loan_s`."""

    def __init__(self, budget: Budget, clock: Callable[[], float] = time.monotonic) -> None:
        self._budget = budget
        self._clock = clock
        lent_s = budget.share * _GIVEN_LOAN_S_OF_BUDGET
        self.loan_s = _DEFAULT_LOAN_S if budget.is_default else lent_s
        self.balance_s = 0.0
        self._credited_at = self._ended_at = clock()
        self._last_cost_s = 0.0

    def earn(self, wanted_s: float) -> None:
        """It saves no more than is wanted, so that a quiet hour does not allow a burst."""
        now = self._clock()
        earned_s = self._budget.census_share * (now - self._credited_at)
        self.balance_s = min(self.balance_s + earned_s, max(self.balance_s, wanted_s))
        self._credited_at = now

    def lend_for(self, census_s: float, graph_s: float = 0.0) -> None:
        """Raise the default loan for an answer of these costs, unless no loan would be enough."""
        least_s = CONFIRMING_CENSUSES * census_s
        # Graphs are compared, so a loan that pays for only one is wasted.
        graphs_s = 2 * graph_s if least_s + 2 * graph_s <= _LARGEST_LOAN_S else 0.0
        if self._budget.is_default and least_s <= _LARGEST_LOAN_S:
            wanted_s = _CENSUSES_LENT * census_s + graphs_s
            self.loan_s = max(self.loan_s, min(wanted_s, _LARGEST_LOAN_S))

    def lend_for_proof(self) -> None:
        """The run that leaked has spent the default loan, and the user now waits for the next."""
        if self._budget.is_default:
            self.loan_s = _LARGEST_LOAN_S

    def allows_now(self, cost_s: float, part_of_loan: float = 1.0) -> bool:
        """For a census that an answer waits for."""
        left = 1 + self.balance_s / self.loan_s if self.loan_s else 0.0
        fastest = max(_MOST_SHARE_OF_CORE * min(2 * left, 1.0), self._budget.share)
        # A cheap census does not wait for as long as a costly one before it would have to.
        rest_s = min(self._last_cost_s, cost_s) * (1 / fastest - 1)
        has_rested = self._clock() - self._ended_at >= rest_s
        return has_rested and self.balance_s - cost_s >= -self.loan_s * part_of_loan

    def allows(self, cost_s: float, saving_s: float = 0.0) -> bool:
        """For any other. While there is a debt, or something to save for, they use half."""
        earned_s = self._budget.census_share * (self._clock() - self._ended_at)
        is_spare = self.balance_s >= cost_s + saving_s or earned_s >= 2 * cost_s
        return is_spare and self.allows_now(cost_s)

    def wait_s(self, cost_s: float) -> float:
        """Until there is enough for that."""
        return max(cost_s - self.balance_s - self.loan_s, 0.0) / self._budget.census_share

    def charge(self, cost_s: float) -> None:
        self.balance_s -= cost_s
        self._last_cost_s, self._ended_at = cost_s, self._clock()

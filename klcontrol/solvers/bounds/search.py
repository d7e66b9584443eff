"""The search for bounds: agents alone, then ties in bundles, then ever larger groups of agents.

The integer programme adds two things. Its paths are starts for the lower bound. And since the
slope of log Z in 1/λ is a mean reward, the best reward R carries an upper bound from any λ' > λ:

    log Z(λ) ≤ log Z(λ') + (1/λ − 1/λ') R

That keeps the gap from growing as 1/λ. Neither steers the search, which would then depend on
whether the programme was paid for.
"""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from inference.approximate.anytime import Bracket, finite_size
from inference.support.arrays import Bools, Floats, Ints
from inference.support.errors import TooLargeError
from klcontrol.model.problem import LAM_RANGE
from klcontrol.solvers.bounds.chains import Chains
from klcontrol.solvers.bounds.groups import Groups
from klcontrol.solvers.bounds.legs import Legs
from klcontrol.solvers.bounds.merging import bundled, merged
from klcontrol.solvers.bounds.programme import BestReward, Programme
from klcontrol.solvers.bounds.relaxation import Relaxation
from klcontrol.solvers.bounds.ties import Ties, size_of

_CALLS, _MOST_CALLS = 6, 100  # at each temperature
_COOLING = 4.0
_FIRST, _LATER, _POLISH = (1.0, 0.3), (0.2,), (0.1, 0.03)  # how soft the ties' maxima are, in nats
_POLISH_SHARE = 0.15  # of the work of the next grouping
_CALLS_BELOW = 4  # what the lower bounds of a grouping are charged
_WORK_PER_TERM, _BYTES_PER_TERM = 5.0, 100.0
_WORK_PER_BRANCH = 20.0  # to lay it out
_SMALL_PROGRAMME = 1e8  # about a tenth of a second, which is always granted
_WARM = 15.0  # the largest reward of a tie, in nats, at the λ' that serves all colder ones
_COLD = 300.0  # the same, where the likeliest path is one of the best rewarded

_Temperatures = list[tuple[float, float]]  # of the ties and of the groups


class Search:
    """Bounds on one problem's log Z, at any λ."""

    def __init__(self, ties: Ties) -> None:
        self._ties, self._legs = ties, Legs(ties)
        self._chains, programme = Chains(ties, self._legs), Programme(ties, self._legs)
        is_paid = programme.work <= max(ties.reach.limits.work, _SMALL_PROGRAMME)
        self._programme = programme if is_paid else None
        self._best = programme.solve() if is_paid else BestReward(math.inf, -math.inf, None)
        self._likeliest: dict[float, Ints | None] = {}
        rewards = [ties.counts.reward, *(table.reward for table in ties.tables)]
        self._largest = max(map(finite_size, rewards))

    @cached_property
    def _alone(self) -> Groups:
        n_ties = len(self._ties.counts.size) + len(self._ties.tables)
        return Groups(self._chains, np.arange(self._ties.problem.n_agents), np.arange(n_ties))

    @cached_property
    def _warm_upper(self) -> float:
        return self._climbed(self._largest / _WARM, [])[1]

    def _guides(self, is_cold: bool) -> list[Bools]:
        """The marks of the likeliest path at λ', and in the cold those of a colder one too."""
        depths = [_WARM, _COLD][: 1 + is_cold] if self._programme else []
        for depth in depths:
            if self._programme and depth not in self._likeliest:
                lam = max(self._largest / depth, LAM_RANGE[0]) if self._largest else 1.0
                self._likeliest[depth] = self._programme.likeliest_visits(lam)
        paths = (self._likeliest[depth] for depth in depths)
        return [self._chains.left_by(path) for path in paths if path is not None]

    def bounds(self, lam: float) -> tuple[float, float]:
        """The best lower and upper bound that the work allows."""
        if not self._chains.sizes.all():  # some agent cannot even get through alone
            return -math.inf, -math.inf
        problem, best, is_cold = self._ties.problem, self._best, self._largest / lam > _WARM
        bracket = Bracket(size_of(problem, lam), 0.0)
        bracket.lower, bracket.upper = self._climbed(lam, self._guides(is_cold))
        bracket.at_most(best.bound / lam)
        if best.path is not None:
            bracket.at_least(problem.passive.log_prob(best.path[None])[0] + best.reward / lam)
        if is_cold and math.isfinite(best.bound):
            bracket.at_most(self._warm_upper + (1 / lam - _WARM / self._largest) * best.bound)
        return bracket.lower, bracket.upper

    def _climbed(self, lam: float, guides: list[Bools]) -> tuple[float, float]:
        ladder = _Ladder(self._alone, lam, self._largest / lam, guides)
        with suppress(TooLargeError):  # the next grouping is past the memory limit
            while ladder.climb():
                pass
        return max(ladder.bracket.lower, ladder.guided.lower), ladder.bracket.upper


class _Ladder:
    """The groupings at one λ, where a tie pays up to ``scale`` nats. One is always taken."""

    def __init__(self, alone: Groups, lam: float, scale: float, guides: list[Bools]) -> None:
        self._alone, self._lam, self._scale, self._guides = alone, lam, scale, guides
        self._limits, self._legs = (
            alone.chains.ties.reach.limits,
            alone.chains.legs.log_weights(lam),
        )
        size = size_of(alone.chains.ties.problem, lam)
        self.bracket, self.guided = Bracket(size, self._limits.work), Bracket(size, 0.0)
        self._relaxation = Relaxation(alone, self._legs, lam)
        self._prices = np.zeros(len(alone.of_label))
        heats = scale / _COOLING ** np.arange(1, math.log(max(scale, 1.0), _COOLING))
        temperatures = [(heat, heat) for heat in heats.tolist()] + self._soft(_FIRST)
        self.bracket.pay(_work_of(alone, temperatures))
        self._bound(temperatures)

    def _soft(self, nats: tuple[float, ...]) -> _Temperatures:
        return [(softness * (min(1.0, self._scale / 2) or 1.0), 1.0) for softness in nats]

    def _descend(self, temperatures: _Temperatures, calls: int) -> Floats:
        for softness, heat in temperatures:
            self._prices = self._relaxation.improved(self._prices, softness, heat, calls)
        return self._relaxation.bound_above(self._prices, self.bracket)

    def _bound(self, temperatures: _Temperatures) -> None:
        relaxation, self._covering = self._relaxation, self._descend(temperatures, _CALLS)
        if self.bracket.upper > -math.inf:
            self._chances = relaxation.chances(self._prices)
            relaxation.bound_below(self._chances, self.bracket)
            for marks in self._guides:
                relaxation.bound_below(relaxation.groups.shown(marks), self.guided, feasible=True)

    def climb(self) -> bool:
        """Take the next grouping, if there is one and it can be paid for."""
        groups, bracket = self._relaxation.groups, self.bracket
        if not bracket.pay(0.0):
            return False
        bundle = bundled(groups, self._chances) if groups is self._alone else groups.bundle
        slack = self._relaxation.slack(self._covering, self._chances)
        if (bundle != groups.bundle).any():
            group, terms, temperatures = groups.group, 0.0, self._soft(_FIRST)
        elif larger := merged(groups, self._chances, slack):
            (group, terms), temperatures = larger, self._soft(_LATER)
        else:
            return False
        expected = _WORK_PER_TERM * terms * (_CALLS + _CALLS_BELOW)
        calls = int(min(_POLISH_SHARE * expected / groups.work / len(_POLISH), _MOST_CALLS))
        for polish in self._soft(_POLISH) if calls >= _CALLS else ():
            if bracket.pay(calls * groups.work):
                self._descend([polish], calls)
        if not bracket.pay(expected) or not self._limits.fits(_BYTES_PER_TERM * terms):
            return False
        coarser = Groups(groups.chains, group, bundle)
        if not bracket.pay(_work_of(coarser, temperatures) - expected):
            return False
        self._relaxation = Relaxation(coarser, self._legs, self._lam)
        self._prices = coarser.inherit(groups, self._prices)
        self._bound(temperatures)
        return True


def _work_of(groups: Groups, temperatures: _Temperatures) -> float:
    calls = _CALLS * len(temperatures) + _CALLS_BELOW
    return float(calls * groups.work + _WORK_PER_BRANCH * len(groups.reward))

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
from inference.support.arrays import Bools, Ints
from inference.support.errors import TooLargeError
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
_PASSES_BELOW = 4  # what the lower bounds of a grouping take, as calls
_WORK_PER_TERM, _BYTES_PER_TERM = 5.0, 100.0
_SMALL_PROGRAMME = 1e8  # about a tenth of a second, which is always granted
_WARM = 15.0  # the largest reward of a tie, in nats, at the λ' that serves all colder ones
_COLD = 300.0  # the same, where the likeliest path is one of the best rewarded


class Search:
    """Bounds on one problem's log Z, at any λ."""

    def __init__(self, ties: Ties) -> None:
        self._ties, self._legs, self._limits = ties, Legs(ties), ties.reach.limits
        self._chains = Chains(ties, self._legs)
        rewards = [ties.counts.reward, *(table.reward for table in ties.tables)]
        self._paths: list[Ints | None] = []
        self._largest = max(map(finite_size, rewards))

    @cached_property
    def _alone(self) -> Groups:
        n_ties = len(self._ties.counts.size) + len(self._ties.tables)
        return Groups(self._chains, np.arange(self._ties.problem.n_agents), np.arange(n_ties))

    @cached_property
    def _programme(self) -> Programme | None:
        programme = Programme(self._ties, self._legs)
        return programme if programme.work <= max(self._limits.work, _SMALL_PROGRAMME) else None

    @cached_property
    def _best(self) -> BestReward:
        return self._programme.solve() if self._programme else BestReward(math.inf, -math.inf, None)

    def _guides(self, lam: float) -> list[Bools]:
        """The marks of likely paths: one that is found at λ', and below that a colder one too."""
        for depth in (_WARM, _COLD)[len(self._paths) : 1 + (self._largest / lam > _WARM)]:
            found = self._programme and self._programme.likeliest_visits(self._largest / depth or 1)
            self._paths.append(found)
        paths = self._paths[: 1 + (self._largest / lam > _WARM)]
        return [self._chains.left_by(path) for path in paths if path is not None]

    @cached_property
    def _warm_upper(self) -> float:
        return self._tightened(self._largest / _WARM).upper

    def bracket(self, lam: float) -> Bracket:
        """The best bounds that the work allows."""
        if not self._chains.sizes.all():  # some agent cannot even get through alone
            bracket = Bracket(0.0, 0.0)
            bracket.at_most(-math.inf)
            return bracket
        bracket, best = self._tightened(lam), self._best
        bracket.at_most(best.bound / lam)
        if best.path is not None:
            log_q = self._ties.problem.passive.log_prob(best.path[None])[0]
            bracket.at_least(log_q + best.reward / lam)
        if lam < self._largest / _WARM and best.bound < math.inf and not bracket.is_closed:
            bracket.at_most(self._warm_upper + (1 / lam - _WARM / self._largest) * best.bound)
        return bracket

    def _tightened(self, lam: float) -> Bracket:
        size = size_of(self._ties.problem, lam)
        bracket = Bracket(size, self._limits.work)
        from_path, legs = Bracket(size, 0.0), self._legs.log_weights(lam)
        relaxation, scale = Relaxation(self._alone, legs, lam), self._largest / lam
        guides = self._guides(lam)
        prices, covering = np.zeros((2, len(self._alone.of_label)))

        def descend(temperatures: list[tuple[float, float]], calls: int) -> None:
            nonlocal prices, covering
            for softness, heat in temperatures:
                prices = relaxation.improved(prices, softness, heat, calls)
            covering = relaxation.bound_above(prices, bracket)

        def soft(nats: tuple[float, ...]) -> list[tuple[float, float]]:
            return [(softness * (min(1.0, scale / 2) or 1.0), 1.0) for softness in nats]

        def work_of(temperatures: list[tuple[float, float]]) -> float:
            return relaxation.groups.work * (_CALLS * len(temperatures) + _PASSES_BELOW)

        heats = scale / _COOLING ** np.arange(1, math.log(max(scale, 1.0), _COOLING))
        temperatures = [(heat, heat) for heat in heats.tolist()] + soft(_FIRST)
        bracket.pay(work_of(temperatures))  # the first grouping is granted in any case
        with suppress(TooLargeError):
            while True:
                groups = relaxation.groups
                descend(temperatures, _CALLS)
                if bracket.upper == -math.inf:
                    break
                relaxation.bound_below(chances := relaxation.chances(prices), bracket)
                for marks in guides:
                    relaxation.bound_below(groups.shown(marks), from_path, feasible=True)
                bundle = bundled(groups, chances) if groups is self._alone else groups.bundle
                if (bundle != groups.bundle).any():
                    group, terms, temperatures = groups.group, 0.0, soft(_FIRST)
                elif larger := merged(groups, chances, relaxation.slack(covering, chances)):
                    (group, terms), temperatures = larger, soft(_LATER)
                else:
                    break
                expected = _WORK_PER_TERM * terms * (_CALLS + _PASSES_BELOW)
                calls = int(min(_POLISH_SHARE * expected / groups.work / len(_POLISH), _MOST_CALLS))
                for polish in soft(_POLISH) if calls >= _CALLS else ():
                    if bracket.pay(calls * groups.work):
                        descend([polish], calls)
                if not bracket.pay(expected) or not self._limits.fits(_BYTES_PER_TERM * terms):
                    break
                relaxation = Relaxation(Groups(self._chains, group, bundle), legs, lam)
                if not bracket.pay(work_of(temperatures) - expected):
                    break
                prices = relaxation.groups.inherit(groups, prices)
        bracket.lower = max(bracket.lower, from_path.lower)
        return bracket

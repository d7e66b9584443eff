"""Rounds of growing runs, along each route, until every λ is precise or the work is spent.

One route only cools, and each guide has another. A first, small round finds which route each λ
rests on and what that costs, and later rounds go only as far along a route as is needed. Work is
counted, never timed, so the seed alone decides the result.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from inference.support.arrays import Floats
from inference.support.errors import TooLargeError
from inference.support.limits import DEFAULT_WORK_LIMIT
from klcontrol.solvers.monte_carlo.annealing import RUNS, Populations, Rung
from klcontrol.solvers.monte_carlo.estimates import Estimate, jackknife, pooled, route_factors
from klcontrol.solvers.monte_carlo.guides import MELTED, RELEASED, Guides
from klcontrol.solvers.monte_carlo.network import Network

_FIRST_WORK, _FIRST_SIZES, _USUAL_LEVELS = 5e7, (4, 128), 50
_TRUSTED_SIZE = 24  # smaller runs that look precise may only have been lucky
_GROWTH = 10  # the most that a round outgrows those before
_MARGIN = 0.85  # rounds aim below the precision, as the error that sizes them is itself uncertain
_MATTERS = 0.2  # of the largest share of the variance at a λ, for a route to be run again for it
_SMALL_BUDGET = 3e9
_CAUGHT, _HOPELESS = 4.0, 25.0  # nats by which a route falls short of another
_FAR, _NEAR = 8.0, 4.0  # nats below log Z, at which a missed phase is sought, and is a doubt
# Cooling alone finds what no guide leads to, so it goes on while its own runs disagree.
_SEARCH_ERROR, _SEARCH_DEPTH, _SEARCH_SHARE = 0.6, 25.0, 0.2


@dataclass
class _Route:
    """By β: what has been found, and the work to get there for each particle and for the levels."""

    guide: Floats | None
    betas: list[float]
    is_spare: bool = False  # it grows only where the error calls for it
    found: dict[float, Estimate] = field(default_factory=dict)
    prices: dict[float, Floats] = field(default_factory=dict)


_Wish = tuple[_Route, int, float]  # a size, and the coldest β


class Rounds:
    """Estimates at ``betas``, which rise. ``sweep_work`` is that of one particle's sweep."""

    def __init__(
        self,
        network: Network,
        guides: Guides,
        betas: list[float],
        rng: np.random.Generator,
        advance: Callable[[float], None],
    ) -> None:
        self._network, self._guides, self._betas = network, guides, betas
        self._is_first, self._has_gone_between = True, False
        self._rng, self._advance, self._spent = rng, advance, np.zeros(2)
        cold = [beta for beta in betas if beta * network.largest >= MELTED]
        self._routes = [_Route(None, betas), *(_Route(pull, cold) for pull in guides.pulls)]
        Populations(network, 1, rng, self._spend).move_to(Rung(0.0, 0.0))
        self.sweep_work = float(self._spent[0]) / RUNS

    def _spend(self, on_particles: float, on_levels: float) -> None:
        self._spent += on_particles, on_levels
        self._advance(on_particles + on_levels)

    def error(self, beta: float, estimate: Estimate) -> float:
        """The standard error of log Z, with room for what is too rare for any particle to show."""
        unseen = min(1.0, beta * self._network.largest) / (RUNS * estimate.size)
        return math.hypot(jackknife(estimate.log_z_left_out), unseen)

    def until(self, precision: float, budget: float) -> dict[float, Estimate]:
        """The estimates, once they have that precision. A β that no run lived to see has none."""
        least = _USUAL_LEVELS * (RUNS * _FIRST_SIZES[0] * self.sweep_work + self._spent[1] / 2)
        if least > max(budget, 10 * DEFAULT_WORK_LIMIT):
            raise TooLargeError(
                f"the least that Monte Carlo can do is about {least:.1g} work; "
                "raise work_limit to that, or use fewer agents or steps"
            )
        size = int(np.clip(_FIRST_WORK / (RUNS * _USUAL_LEVELS * self.sweep_work), *_FIRST_SIZES))
        wishes = [(route, size, route.betas[-1]) for route in self._routes]
        self._network.reach.limits.check(
            2 * size * self._bytes_each(), "the smallest Monte Carlo runs", "ask for fewer λ"
        )
        joined: dict[float, Estimate] = {}
        while wishes:
            for wish in wishes:
                self._anneal(*wish)
            errors = np.zeros((len(self._routes), len(self._betas)))
            for k, beta in enumerate(self._betas):
                there = [number for number, route in enumerate(self._routes) if beta in route.found]
                if parts := [self._routes[number].found[beta] for number in there]:
                    factors, blame = route_factors(parts)
                    joined[beta] = pooled(parts, factors, self._rng)
                    is_blamed = blame > _MATTERS * blame.max()
                    errors[there, k] = is_blamed * self.error(beta, joined[beta])
            wishes = self._routes_between(joined, budget)
            wishes = wishes or self._next_round(joined, errors, precision, budget)
        return joined

    def skips_a_phase(self, estimate: Estimate, within: float = _NEAR) -> bool:
        """Whether the phase with one post fewer than the guide may matter, and has no route.

        Each further post is dearer than the last, so the log weights of the shortfalls are
        concave. That of 1 is then above the chord from 0 to any larger one.
        """
        if self._has_gone_between or not self._is_caught():
            return False
        totals, shortfalls = np.logaddexp.reduce(estimate.log_masses), self._guides.shortfalls
        logs = [np.logaddexp.reduce(totals[shortfalls == k]) for k in range(shortfalls.max() + 1)]
        chords = [(logs[0] * (k - 1) + logs[k]) / k for k in range(2, len(logs))]
        return bool(max(chords) > np.logaddexp.reduce(totals) - within)

    def _routes_between(self, joined: dict[float, Estimate], budget: float) -> list[_Wish]:
        """Add a route for each post that the guide could do without, if that is called for."""
        guided, size = self._routes[-1], _FIRST_SIZES[0]
        betas = [beta for beta in guided.found if self.skips_a_phase(joined[beta], _FAR)]
        if not betas:
            return []
        routes = [_Route(pull, sorted(betas), True) for pull in self._guides.pulls_without_a_post()]
        price = max(guided.prices[beta] @ [size, 1] for beta in betas)
        if len(routes) * price > (budget - self._spent.sum()) / 2:
            return []
        self._routes, self._has_gone_between = self._routes + routes, True
        return [(route, size, max(betas)) for route in routes]

    def _bytes_each(self) -> float:
        """For each particle of a run: the populations, a branch, and scratch."""
        return 4.0 * math.prod(self._network.shape) * 3 * RUNS + 200.0 * RUNS

    def _next_round(
        self, joined: dict[float, Estimate], errors: Floats, precision: float, budget: float
    ) -> list[_Wish]:
        """Aim at the best precision that is affordable. ``errors`` are (route to blame, β)."""
        left, aim = budget - self._spent.sum(), precision
        if self._is_first:  # errors this rough must not spend it all
            left, self._is_first = min(left, max(budget / 3, _SMALL_BUDGET)), False
        while True:
            asked = [
                self._wish(*pair, joined, aim, budget)
                for pair in zip(self._routes, errors, strict=True)
            ]
            wishes = [wish for wish in asked if wish]
            price = sum(route.prices[beta] @ [size, 1] for route, size, beta in wishes)
            if price <= left or aim > errors.max():
                break
            aim *= 1.1
        scale = min(1.0, left / price) if wishes else 0.0
        room = self._network.reach.limits.memory / 2 / self._bytes_each()
        sized = [(route, int(min(size * scale, room)), beta) for route, size, beta in wishes]
        return [
            (route, size, beta)
            for route, size, beta in sized
            if size >= max(_FIRST_SIZES[0], route.found[beta].size // 8)
        ]

    def _wish(
        self,
        route: _Route,
        errors: Floats,
        joined: dict[float, Estimate],
        aim: float,
        budget: float,
    ) -> _Wish | None:
        """The particles that a route needs for errors of ``aim``, and how far they must go."""
        more = {}
        for beta, error in zip(self._betas, errors, strict=True):
            if (found := route.found.get(beta)) is None:
                continue
            wanted = found.size * min((error / aim / _MARGIN) ** 2, 1 + _GROWTH) * (error > aim)
            if not route.is_spare and found.log_z > joined[beta].log_z - _HOPELESS:
                wanted = max(wanted, _TRUSTED_SIZE)
                if route.guide is None and beta * self._network.largest <= _SEARCH_DEPTH:
                    unsure = min((self.error(beta, found) / _SEARCH_ERROR) ** 2, 1 + _GROWTH)
                    searched = _SEARCH_SHARE * budget / route.prices[beta][0]
                    wanted = max(wanted, min(found.size * unsure, searched))
            if wanted > (1.0 if error > aim else 1.3) * found.size:
                more[beta] = max(wanted - found.size, found.size / 3, _FIRST_SIZES[0])
        return (route, math.ceil(max(more.values())), max(more)) if more else None

    def _is_caught(self) -> bool:
        """Whether cooling alone has fallen well short of a guided route."""
        cooled = self._routes[0].found
        return any(
            estimate.log_z > cooled[beta].log_z + _CAUGHT
            for route in self._routes[1:]
            for beta, estimate in route.found.items()
            if beta in cooled
        )

    def _anneal(self, route: _Route, size: int, coldest: float) -> None:
        before, betas = self._spent.copy(), [beta for beta in route.betas if beta <= coldest]
        scouting = route.guide is None and self._is_caught()
        runs = Populations(self._network, size, self._rng, self._spend, route.guide, scouting)
        if not runs.constrain():
            return
        turn = 0.0 if route.guide is None else RELEASED / self._network.largest
        runs.anneal(turn)
        best = self._guides.best_reward if route.guide is None else -math.inf
        warmer = [beta for beta in betas if beta < turn]
        for branch, stops in ((runs.branch(), warmer[::-1]), (runs, betas[len(warmer) :])):
            for beta in stops:
                parts = [Estimate.of(branch.anneal(beta, best), self._guides, self._rng)]
                parts += [route.found[beta]] if beta in route.found else []
                sizes = np.array([[part.size] for part in parts])
                route.found[beta] = pooled(parts, sizes / sizes.sum(), self._rng)
                route.prices[beta] = (self._spent - before) / [size, 1]

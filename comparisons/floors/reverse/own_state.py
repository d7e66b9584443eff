"""The search among agents that each see only their own state: who meets whom, and where.

Best responses keep a team in the basin that it starts in, so they are started from p*'s marginals,
from the passive dynamics, from agents that expect nobody, and from paths of p*. Then a
few agents of the best team take their parts in another of p*'s paths, and the rest respond.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from comparisons.floors.projections import fit_own_state
from comparisons.floors.reverse.mean_field import Chains, MeanField
from inference.support.arrays import Floats, Ints
from inference.support.progress import progress
from klcontrol.policies.chains import ChainPolicy
from klcontrol.solvers.exact.solution import ExactSolution

_WORK = 2e8  # edges: a few seconds, of which the paths may take a quarter
_PATHS, _EXCHANGES = 256, 1000
_ROUGH, _ROUGH_SWEEPS = 1e-4, 30  # nats a sweep, to tell basins apart
_FINE, _FINE_SWEEPS = 1e-13, 500
_KEPT = 12  # basins, as starts for the other classes
_DISTINCT = 0.2  # by which some chance differs between two basins
_PATIENCE = 12  # starts in a row that find nothing better, for each agent


class Basin(NamedTuple):
    """A local optimum, and minus its cost in nats."""

    policy: ChainPolicy
    value: float


def own_state_optima(best: ExactSolution) -> tuple[list[Basin], bool]:
    """Return the best local optima found, the cheapest first, and whether the search ran dry."""
    search = _Search(best)
    with progress("Searching", _WORK) as advance:
        for tries, work in ((search.from_paths(), _WORK / 4), (search.exchanges(), _WORK)):
            idle = 0
            for chances, order in tries:
                before = search.field.work
                idle = 0 if search.start(chances, order) else idle + 1
                advance(search.field.work - before)
                if search.field.work > work or idle > _PATIENCE * len(order):
                    break
    rested = search.field.work <= _WORK
    return search.polished(), rested


class _Search:
    def __init__(self, best: ExactSolution) -> None:
        fitted, self._rng = fit_own_state(best), np.random.default_rng(0)
        self.field = field = MeanField(fitted.reach, best.lam)
        self._agents, self._basins = np.arange(best.problem.n_agents), list[Chains]()
        self._paths = best.policy.sample_states(_PATHS, self._rng)
        # A path is feasible, so with no fines this start always leads to a finite cost.
        likeliest = field.on_path(best.problem.to_states(best.most_probable_path()))
        self._keep(field.settle(likeliest, self._agents, math.inf, _ROUGH, _ROUGH_SWEEPS))
        sure = np.ones(len(self._agents))
        starts: list[Floats] = [
            np.concatenate([own.node_probabilities, sure, own.edge_probabilities])
            for own in (fitted, ChainPolicy(field.reach, field.reach.log_passive))
        ]
        for chances in (*starts, np.zeros(len(likeliest))):
            self._keep(field.settle(chances, self._agents, 1.0, _ROUGH, _ROUGH_SWEEPS))

    def start(self, chances: Floats, order: Ints) -> bool:
        """Settle from here, and say whether that beat all before."""
        fine = float(self._rng.choice([1.0, 3 * self.field.stake, math.inf]))
        return self._keep(self.field.settle(chances, order, fine, _ROUGH, _ROUGH_SWEEPS))

    def _keep(self, found: Chains) -> bool:
        basins = self._basins
        if found.value <= (basins[-1].value if len(basins) == _KEPT else -math.inf):
            return False
        record = not basins or found.value > basins[0].value + _ROUGH
        apart, alike = list[Chains](), [found]
        for own in basins:
            (apart if abs(own.chances - found.chances).max() > _DISTINCT else alike).append(own)
        apart.append(max(alike, key=lambda own: own.value))
        self._basins = sorted(apart, key=lambda own: -own.value)[:_KEPT]
        return record

    def from_paths(self) -> Iterator[tuple[Floats, Ints]]:
        """Single paths; and where ties forbid, blends too, as room that an agent may claim."""
        for k, path in enumerate(self._paths):
            blend = self._paths[k : k + 1 + k % 4] if self.field.forbids else [path]
            chances = np.mean([self.field.on_path(one) for one in blend], axis=0)
            yield chances, self._rng.permutation(self._agents)

    def exchanges(self) -> Iterator[tuple[Floats, Ints]]:
        """An agent, and those that it meets on a path or in the best team, follow that path."""
        field, rng = self.field, self._rng
        for k in range(_EXCHANGES if len(self._agents) > 2 else 0):
            ours, theirs = self._basins[0].chances, field.on_path(self._paths[k % _PATHS])
            there = field.presence(ours) > 0.5, field.presence(theirs) > 0.5
            differing = np.flatnonzero((there[0] != there[1]).any(axis=1))
            moved = self._agents == rng.choice(differing if len(differing) else self._agents)
            for step in range(1 + k % 4):  # along a chain of partners, old and new in turn
                seated = there[1 - step % 2]
                moved |= seated[:, seated[moved].any(axis=0)].any(axis=1)
            order = np.argsort(moved + rng.random(len(moved)))
            yield np.where(moved[field.owner], theirs, ours), order

    def polished(self) -> list[Basin]:
        found = [
            self.field.settle(basin.chances, self._agents, math.inf, _FINE, _FINE_SWEEPS)
            if basin.value > self._basins[0].value - 1000 * _ROUGH
            else basin
            for basin in self._basins
        ]
        found.sort(key=lambda own: -own.value)
        return [Basin(ChainPolicy(self.field.reach, own.log_steps), own.value) for own in found]

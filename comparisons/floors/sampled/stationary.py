"""p*'s moves averaged over time, without a table of the joint states.

The average in x weighs time s by p*_s(x) = α_s(x) exp V_s(x) / Z, where α_s(x) is the weight of all
ways to x in s steps. If nothing ties the agents before the horizon, α is a product over them.
"""

from collections.abc import Callable

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.errors import TooLargeError
from inference.support.logspace import log_softmax, log_sum
from klcontrol.model.reach import explore
from klcontrol.policies.protocol import TrajectoryDistribution, draw, drawn
from klcontrol.policies.rollout import Decision, paths_of, roll_out
from klcontrol.solvers.bounds.ties import Ties
from klcontrol.solvers.exact.policy import OptimalPolicy


class TimeAveraged(TrajectoryDistribution):
    """In each state, draw a time at which p* is there, and move as it does then."""

    affordable_samples = 500

    def __init__(self, optimum: OptimalPolicy) -> None:
        self.problem, self.optimum = optimum.problem, optimum
        self._reach = reach = explore(self.problem, optimum.limits)
        ties = Ties(reach)
        times = ties.time[np.append(np.arange(ties.n_nodes), reach.target)]
        watched = [times[ties.counts.place], *(t.layers % reach.steps + 1 for t in ties.tables)]
        if (np.concatenate(watched) < reach.steps).any():
            raise TooLargeError(
                "the stationary floor weighs each time by p*'s chance of a joint state, which "
                "takes a table of them all where rewards tie the "
                f"{self.problem.agent_noun}s before the last step; this problem has too many"
            )
        weights = reach.log_passive + ties.own / optimum.lam
        self._log_ways = np.where(ties.time == 0, 0.0, -np.inf)
        for t in range(1, reach.steps):
            edges = np.flatnonzero(times[ties.n_nodes :] == t)
            arriving = self._log_ways[reach.source[edges]] + weights[edges]
            np.logaddexp.at(self._log_ways, reach.target[edges], arriving)

    def _by_time(self, states: Ints, ahead: Callable[[int, Ints], Floats]) -> Floats:
        """log α_s + ``ahead(s, rows)``, as (batch, s)."""
        found = np.empty((len(states), self.problem.horizon))
        for s, column in enumerate(found.T):
            nodes = self._reach.find(s, states)
            column[:] = np.where(nodes >= 0, self._log_ways[nodes], -np.inf).sum(axis=1)
            if len(rows := np.flatnonzero(column > -np.inf)):
                column[rows] += ahead(s, rows)
        return found

    def _log_visits(self, states: Ints) -> Floats:
        return self._by_time(states, lambda s, rows: self.optimum.values(s, states[rows]))

    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        def act(t: int, states: Ints, memory: None) -> Decision[None]:
            log_times = log_softmax(self._log_visits(states))
            times = np.where(log_times.max(axis=1) > -np.inf, draw(log_times, rng.random(n)), -1)
            moves = draw(
                self.problem.passive.log_moves(states), uniforms := rng.random(states.shape)
            )
            for s in np.unique(times[times >= 0]).tolist():
                rows = times == s
                moves[rows] = self.optimum.decide(s, states[rows], drawn(uniforms[rows]))[0]
            return Decision(moves, None)

        return paths_of(roll_out(self.problem, n, act))

    def log_prob_states(self, paths: Ints) -> Floats:
        states, after = (own.reshape(-1, paths.shape[2]) for own in (paths[:, :-1], paths[:, 1:]))

        def arrival(s: int, rows: Ints) -> Floats:
            return self.optimum.arrival_values(s + 1, after[rows], states[rows])

        visits = log_sum(self._log_visits(states))
        seen = visits > -np.inf  # elsewhere it follows q
        ratios = np.zeros(len(states))
        ratios[seen] = log_sum(self._by_time(states, arrival))[seen] - visits[seen]
        totals: Floats = ratios.reshape(len(paths), -1).sum(axis=1)
        return self.problem.passive.log_prob(paths) + totals

"""Coordinated BP: draw one agent's whole path from its beliefs, clamp it, rerun BP, and so on.

Later agents know what earlier ones really do, so two hunters do not each count on a partner who
goes elsewhere. A trajectory's probability is the product of the chains that its paths came from.
"""

from collections.abc import Iterator

import numpy as np

from inference.approximate.propagation import Propagation, Settings
from inference.support.arrays import Floats, Ints, batches
from inference.support.compiled import in_threads, kernel, thread_count
from inference.support.errors import TooLargeError
from klcontrol.policies.greedy import GreedyPaths, follow_mixture
from klcontrol.policies.move_search import TIE
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.solvers.bp.clamping import Clamping
from klcontrol.solvers.bp.schedule import Schedule

_MAX_PATH_TERMS = 2e8  # past this, one round for one trajectory takes seconds
_TERMS_PER_RUN = 10_000  # starting a run takes as long as this many terms
_SAMPLING_TERMS = 1e8  # a round's terms over all the samples behind a score
_FEWEST_SAMPLES, _MOST_SAMPLES = 30, 10_000  # enough for a standard error; a share to ±0.005
_THREADED_TERMS = 20_000  # shorter rounds spend their time in Python, where threads queue


class CoordinatedPolicy(TrajectoryDistribution):
    """A distribution over whole trajectories. It has ``sample`` and ``log_prob``, but no steps."""

    def __init__(self, schedule: Schedule, solved: Propagation, settings: Settings) -> None:
        encoding = schedule.encoding
        self.problem, self._schedule = encoding.problem, schedule
        self.limits = encoding.reach.limits
        per_run = schedule.round_terms + _TERMS_PER_RUN + len(solved.messages) // 10
        if (path_terms := self.problem.n_agents * per_run) > _MAX_PATH_TERMS:
            raise TooLargeError(
                f"bp-coordinated would rerun BP {self.problem.n_agents:,} times for each "
                f"trajectory: {path_terms:.2g} terms a round, past {_MAX_PATH_TERMS:.0g}; use 'bp'"
            )
        affordable = _SAMPLING_TERMS / path_terms
        self.affordable_samples = int(np.clip(affordable, _FEWEST_SAMPLES, _MOST_SAMPLES))
        self._clamping = Clamping(schedule, solved, settings)

    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        return self.sample_with_log_prob(n, rng)[0]

    def sample_with_log_prob(self, n: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        problem = self.problem
        shape = (problem.horizon, problem.n_agents, problem.n_moves)
        paths = np.empty((n, problem.horizon + 1, problem.n_agents), np.int64)
        log_probs = np.empty(n)
        for rows in batches(n, int(np.prod(shape))):
            noise = rng.gumbel(size=(len(paths[rows]), *shape))
            noise = noise[:, :, self._schedule.encoding.agent_rank]  # a seed ignores numbering too
            paths[rows], log_probs[rows] = self._play(noise)
        return paths, log_probs

    def log_prob_states(self, paths: Ints) -> Floats:
        problem, log_probs = self.problem, np.empty(len(paths))
        for rows in batches(len(paths), problem.horizon * problem.n_agents * problem.n_moves):
            moves, _ = problem.passive.moves_between(paths[rows, :-1], paths[rows, 1:])
            taken = moves[..., None] == np.arange(problem.n_moves)
            log_probs[rows] = self._play(np.where(taken, 0.0, -np.inf))[1]
        return log_probs

    def greedy_paths(self, ranks: Ints) -> GreedyPaths:
        """Exact for a small mixture. Else each agent is greedy, given the earlier paths."""
        if mixture := self._clamping.mixture():
            return follow_mixture(self._schedule.encoding.reach, *mixture, ranks)
        bonus = ranks[:, None].astype(float) * (-TIE / self.problem.n_moves)
        return GreedyPaths(self._play(bonus.repeat(self.problem.horizon, axis=1))[0], False)

    def _play(self, bonus: Floats) -> tuple[Ints, Floats]:
        """Take the moves of highest log-probability plus ``bonus`` (row, step, agent, move).

        Gumbel noise samples, -inf forces a move, and a tiny bonus breaks ties.
        """
        paths = np.tile(self.problem.starts, (len(bonus), self.problem.horizon + 1, 1))
        log_probs, bonus = np.zeros(len(bonus)), np.ascontiguousarray(bonus)
        reach, clamping = self._schedule.encoding.reach, self._clamping
        moves = reach.first_edge, reach.source, reach.target, reach.move, reach.log_passive

        def visit(agent: int, weights: Floats, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
            taken, start = np.empty((len(rows), reach.steps), np.int64), len(reach.state) + agent
            _follow_chain(moves, weights, start, agent, rows, bonus, taken, log_probs)
            paths[rows, 1:, agent] = reach.state[reach.target[taken]]
            if agent != clamping.last:
                interface = clamping.interfaces[agent]
                values = clamping.values_on(taken[:, interface.steps], interface.kinds)
                order = np.lexsort(values.T) if values.size else np.arange(len(rows))
                changes = np.flatnonzero(np.diff(values[order], axis=0).any(axis=1)) + 1
                for group in np.split(order, changes):
                    yield values[group[0]].copy(), rows[group]

        shares = thread_count() if self._schedule.round_terms > _THREADED_TERMS else 1
        parts = [rows for rows in np.array_split(np.arange(len(bonus)), shares) if len(rows)]
        in_threads(lambda rows: clamping.walk(visit, rows), parts)
        return paths, log_probs


@kernel
def _follow_chain(
    moves: tuple[Ints, Ints, Ints, Ints, Floats],
    weights: Floats,
    start: int,
    agent: int,
    rows: Ints,
    bonus: Floats,
    taken: Ints,
    log_probs: Floats,
) -> None:
    """``weights`` are those of the agent's edges. Where all are zero, it follows q."""
    first_edge, source, target, move, log_passive = moves
    shift = first_edge[start]
    for k in range(len(rows)):
        node = start
        for step in range(taken.shape[1]):
            first = end = first_edge[node]
            peak = -np.inf
            while end < len(source) and source[end] == node:
                peak, end = max(peak, weights[end - shift]), end + 1
            total, best, best_score, best_weight = 0.0, first, -np.inf, -np.inf
            for edge in range(first, end):
                weight = weights[edge - shift] - peak if peak > -np.inf else log_passive[edge]
                total += np.exp(weight)
                score = weight + bonus[rows[k], step, agent, move[edge]]
                if score > best_score:
                    best, best_score, best_weight = edge, score, weight
            log_probs[rows[k]] += best_weight - np.log(total)
            node, taken[k, step] = target[best], best

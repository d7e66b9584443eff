"""Coordinated BP: draw one agent's whole path from its beliefs, clamp it, rerun BP, and so on.

Later agents know what earlier ones really do, so two hunters do not each count on a partner who
goes elsewhere. A trajectory's probability is the product of the chains that its paths came from.

An agent matters to the others only through its *footprint*: its sites, and its states where a
reward table reads them. Trajectories that agree on the footprints so far share one BP run, which
starts from the messages of the run before it.
"""

import numpy as np

from inference.arrays import Floats, Ints
from inference.compiled import in_threads, kernel, thread_count
from inference.errors import TooLargeError
from inference.propagation import Propagation
from klcontrol.beliefs import Schedule, Settings
from klcontrol.policy import TrajectoryDistribution, batches
from klcontrol.regime import TIE

# Whatever BP has reached by then, the policy is well defined, and it is scored as it is.
_RERUN_ROUNDS, _RERUN_TOLERANCE = 30, 1e-3
_MAX_PATH_TERMS = 2e8
_TERMS_PER_RUN = 10_000  # starting a run takes as long as this many terms
_SAMPLING_TERMS = 1e8
_THREADED_TERMS = 20_000  # shorter rounds spend their time in Python, where threads queue


class CoordinatedPolicy(TrajectoryDistribution):
    """A distribution over whole trajectories. It has ``sample`` and ``log_prob``, but no steps."""

    def __init__(self, schedule: Schedule, solved: Propagation, settings: Settings) -> None:
        encoding = schedule.encoding
        self.problem, self._schedule, self._solved = encoding.problem, schedule, solved
        self.memory_limit = encoding.reach.memory_limit
        self._settings = settings._replace(
            max_iterations=min(settings.max_iterations, _RERUN_ROUNDS),
            tolerance=max(settings.tolerance, _RERUN_TOLERANCE),
        )
        per_run = schedule.round_terms + _TERMS_PER_RUN + len(solved.messages) // 10
        if (path_terms := self.problem.n_agents * per_run) > _MAX_PATH_TERMS:
            raise TooLargeError(
                f"bp-coordinated would rerun BP {self.problem.n_agents:,} times for each "
                f"trajectory: {path_terms:.2g} terms a round, past {_MAX_PATH_TERMS:.0g}; use 'bp'"
            )
        self.affordable_samples = int(np.clip(_SAMPLING_TERMS / path_terms, 30, 10_000))

        # An agent is clamped by pinning the messages into its sites and its tabled states.
        reach, counting = encoding.reach, encoding.counting
        tabled = np.unique(np.concatenate([counting.site_layer[:0], *encoding.table_layers]))
        layers = np.concatenate([counting.site_layer, tabled])
        factors = np.concatenate([encoding.first_tie + np.arange(len(counting.site_layer)), tabled])
        agents, steps = np.divmod(layers, reach.steps)
        is_site, slots = factors >= encoding.first_tie, encoding.graph.scope_start[factors] + 1
        owned = (agents == agent for agent in range(self.problem.n_agents))
        self._pins = [(slots[own], steps[own], is_site[own]) for own in owned]

    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        return self.sample_with_log_prob(n, rng)[0]

    def sample_with_log_prob(self, n: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        problem = self.problem
        shape = (problem.horizon, problem.n_agents, problem.n_moves)
        paths = np.empty((n, problem.horizon + 1, problem.n_agents), np.int64)
        log_probs = np.empty(n)
        for rows in batches(n, int(np.prod(shape))):
            noise = rng.gumbel(size=(len(paths[rows]), *shape))
            paths[rows], log_probs[rows] = self._play(noise)
        return paths, log_probs

    def log_prob_states(self, paths: Ints) -> Floats:
        problem, log_probs = self.problem, np.empty(len(paths))
        for rows in batches(len(paths), problem.horizon * problem.n_agents * problem.n_moves):
            moves, _ = problem.moves_between(paths[rows, :-1], paths[rows, 1:])
            taken = moves[..., None] == np.arange(problem.n_moves)
            log_probs[rows] = self._play(np.where(taken, 0.0, -np.inf))[1]
        return log_probs

    def greedy_paths(self, priorities: Floats) -> Ints:
        ranks = priorities.argsort(axis=-1).argsort(axis=-1).astype(np.float64)
        return self._play(ranks * (TIE / self.problem.n_moves))[0]

    def _play(self, bonus: Floats) -> tuple[Ints, Floats]:
        """Take the moves of highest log-probability plus ``bonus`` (row, step, agent, move).

        Gumbel noise samples, -inf forces a move, and a tiny bonus breaks ties.
        """
        paths = np.tile(self.problem.starts, (len(bonus), self.problem.horizon + 1, 1))
        log_probs, bonus = np.zeros(len(bonus)), np.ascontiguousarray(bonus)
        shares = thread_count() if self._schedule.round_terms > _THREADED_TERMS else 1
        parts = [rows for rows in np.array_split(np.arange(len(bonus)), shares) if len(rows)]
        in_threads(lambda rows: self._descend(rows, bonus, paths, log_probs), parts)
        return paths, log_probs

    def _descend(self, everyone: Ints, bonus: Floats, paths: Ints, log_probs: Floats) -> None:
        """Walk the tree of footprints depth first, filling in ``paths`` and ``log_probs``."""
        schedule, bp = self._schedule, self._solved.twin()
        reach, node_site = schedule.encoding.reach, schedule.encoding.counting.node_site
        stack = [(0, everyone, bp.messages, np.empty(0, np.int64))]
        while stack:
            agent, rows, messages, footprint = stack.pop()
            bp.messages = messages.copy()
            if len(footprint):
                bp.pin(self._pins[agent - 1][0], footprint)
                schedule.iterate(bp, self._settings, agent)
            bp.sweep(schedule.turn_of(agent))
            nodes = self._follow(bp, agent, rows, bonus, log_probs)
            paths[rows, 1:, agent] = reach.state[nodes]
            if agent + 1 == self.problem.n_agents:
                continue
            _, steps, is_site = self._pins[agent]
            places = nodes[:, steps] - reach.node_start[agent * reach.steps + steps]
            footprints = np.where(is_site, node_site[nodes[:, steps]], places)
            order = np.lexsort(footprints.T) if len(steps) else np.arange(len(rows))
            changes = np.flatnonzero(np.diff(footprints[order], axis=0).any(axis=1)) + 1
            for group in np.split(order, changes):
                stack.append((agent + 1, rows[group], bp.messages, footprints[group[0]].copy()))

    def _follow(
        self, bp: Propagation, agent: int, rows: Ints, bonus: Floats, log_probs: Floats
    ) -> Ints:
        """Move one agent along the chain of its beliefs. Returns its nodes, (row, step)."""
        reach = self._schedule.encoding.reach
        weights = self._schedule.log_steps(bp, range(agent, agent + 1))
        nodes = np.empty((len(rows), reach.steps), np.int64)
        edges = (reach.first_edge, reach.source, reach.target, reach.move, reach.log_passive)
        _follow_chain(
            *edges, weights, len(reach.state) + agent, agent, rows, bonus, nodes, log_probs
        )
        return nodes


@kernel
def _follow_chain(
    first_edge: Ints,
    source: Ints,
    target: Ints,
    move: Ints,
    log_passive: Floats,
    weights: Floats,
    start: int,
    agent: int,
    rows: Ints,
    bonus: Floats,
    nodes: Ints,
    log_probs: Floats,
) -> None:
    """``weights`` are those of the agent's edges. Where all are zero, it follows q."""
    shift = first_edge[start]
    for k in range(len(rows)):
        node = start
        for step in range(nodes.shape[1]):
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
            node = nodes[k, step] = target[best]

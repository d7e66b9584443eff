"""Coordinated BP: draw one agent's whole path from its beliefs, clamp it, rerun BP, and so on.

Later agents know what earlier ones really do, so two hunters do not each count on a partner who
goes elsewhere. A trajectory's probability is the product of the chains that its paths came from.

An agent matters to the others only through its *footprint*: its sites, and its states where a
reward table reads them. Trajectories that agree on the footprints so far share one BP run, which
starts from the messages of the run before it. Agents draw in the order of BP's turns.

Given everyone's footprints, the agents are independent chains. Where footprints are few, the policy
is therefore a small mixture of such chains, which gives its most probable joint moves exactly.
"""

import math
from itertools import product

import numpy as np

from inference.approximate.propagation import Propagation
from inference.support.arrays import Floats, Ints, batches, offsets
from inference.support.compiled import in_threads, kernel, thread_count
from inference.support.errors import TooLargeError
from inference.support.logspace import normalise_blocks
from klcontrol.policies.greedy import GreedyPaths, follow_mixture
from klcontrol.policies.move_search import TIE
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.solvers.bp.schedule import Schedule, Settings

# Whatever BP has reached by then, the policy is well defined, and it is scored as it is.
_RERUN_ROUNDS, _RERUN_TOLERANCE = 30, 1e-3
_MAX_PATH_TERMS = 2e8
_TERMS_PER_RUN = 10_000  # starting a run takes as long as this many terms
_SAMPLING_TERMS = 1e8
_MAX_MEMBERS, _MAX_MEMBER_EDGES = 1000, 2**22  # of the mixture
_THREADED_TERMS = 20_000  # shorter rounds spend their time in Python, where threads queue


class CoordinatedPolicy(TrajectoryDistribution):
    """A distribution over whole trajectories. It has ``sample`` and ``log_prob``, but no steps."""

    def __init__(self, schedule: Schedule, solved: Propagation, settings: Settings) -> None:
        encoding = schedule.encoding
        self.problem, self._schedule, self._solved = encoding.problem, schedule, solved
        self.limits = encoding.reach.limits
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
        owned = (agents == agent for agent in schedule.agents)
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
        """Exact where footprints are few. Else each agent is greedy, given the earlier paths."""
        problem, encoding = self.problem, self._schedule.encoding
        sizes = [encoding.graph.cardinalities[encoding.graph.scopes[pin[0]]] for pin in self._pins]
        members = math.prod(size for own in sizes[:-1] for size in own.tolist())
        if members <= min(_MAX_MEMBERS, _MAX_MEMBER_EDGES / len(encoding.reach.move)):
            return follow_mixture(
                encoding.reach, *self._mixture([*sizes[:-1], sizes[0][:0]]), ranks
            )
        bonus = np.repeat(ranks[:, None] * (-TIE / problem.n_moves), problem.horizon, axis=1)
        return GreedyPaths(self._play(bonus)[0], False)

    def _mixture(self, sizes: list[Ints]) -> tuple[Floats, Floats]:
        """The log chance of each way that the footprints can be, and the log steps given it."""
        schedule, bp, members = self._schedule, self._solved.twin(), []
        stack = [(0, bp.messages, np.empty(0, np.int64), 0.0, np.empty(0))]
        reach = schedule.encoding.reach
        while stack:
            turn, messages, footprint, log_share, earlier = stack.pop()
            self._take_turn(bp, turn, messages, footprint)
            agent = int(schedule.agents[turn])
            footprints = np.array(list(product(*map(range, sizes[turn]))), np.int64)
            log_chances, steps = self._given(bp, turn, footprints)
            first = reach.edge_start[agent * reach.steps]
            for k in np.flatnonzero(log_chances > -np.inf):
                log_steps = earlier.copy() if turn else np.empty(len(reach.move))
                log_steps[first : first + steps.shape[1]] = steps[k]
                share = log_share + log_chances[k]
                if turn + 1 == len(sizes):
                    members.append((share, log_steps))
                else:
                    stack.append((turn + 1, bp.messages, footprints[k], share, log_steps))
        return np.array([share for share, _ in members]), np.stack([own for _, own in members])

    def _given(self, bp: Propagation, turn: int, footprints: Ints) -> tuple[Floats, Floats]:
        """The log chance of each footprint under an agent's chain, and its log steps given that."""
        encoding, agent = self._schedule.encoding, int(self._schedule.agents[turn])
        reach, (_, pinned, is_site) = encoding.reach, self._pins[turn]
        weights = self._schedule.log_steps(bp, range(agent, agent + 1))
        log_steps, first = np.empty((len(footprints), len(weights))), reach.edges(agent, 1).start
        ahead = np.zeros((len(footprints), reach.sizes[(agent + 1) * reach.steps - 1]))
        for step in reversed(range(reach.steps)):
            edges = reach.edges(agent, step + 1)
            own, (source, target) = (
                slice(edges.start - first, edges.stop - first),
                reach.ends[edges].T,
            )
            sites = encoding.counting.node_site[reach.nodes(agent, step + 1)]
            for k in np.flatnonzero(pinned[: footprints.shape[1]] == step):
                values = sites if is_site[k] else np.arange(len(sites))
                ahead = np.where(values == footprints[:, k, None], ahead, -np.inf)
            fans = offsets(np.bincount(source))
            chain, totals = normalise_blocks(weights[own], fans)
            chain = np.where(totals[source] > -np.inf, chain, reach.log_passive[edges])
            joint = chain + ahead[:, target]
            ahead = np.logaddexp.reduceat(joint, fans[:-1], axis=1)
            log_steps[:, own] = joint - np.where(ahead > -np.inf, ahead, 0.0)[:, source]
        return ahead[:, 0], log_steps

    def _take_turn(self, bp: Propagation, turn: int, messages: Floats, footprint: Ints) -> None:
        """From ``messages``, clamp the agent before to its footprint, and inform this turn's."""
        bp.messages = messages.copy()
        if len(footprint):
            bp.pin(self._pins[turn - 1][0], footprint)
            self._schedule.iterate(bp, self._settings, turn)
        bp.sweep(self._schedule.slots_of(turn))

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
            turn, rows, messages, footprint = stack.pop()
            self._take_turn(bp, turn, messages, footprint)
            agent = int(schedule.agents[turn])
            nodes = self._follow(bp, agent, rows, bonus, log_probs)
            paths[rows, 1:, agent] = reach.state[nodes]
            if turn + 1 == self.problem.n_agents:
                continue
            _, steps, is_site = self._pins[turn]
            places = nodes[:, steps] - reach.node_start[agent * reach.steps + steps]
            footprints = np.where(is_site, node_site[nodes[:, steps]], places)
            order = np.lexsort(footprints.T) if len(steps) else np.arange(len(rows))
            changes = np.flatnonzero(np.diff(footprints[order], axis=0).any(axis=1)) + 1
            for group in np.split(order, changes):
                stack.append((turn + 1, rows[group], bp.messages, footprints[group[0]].copy()))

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

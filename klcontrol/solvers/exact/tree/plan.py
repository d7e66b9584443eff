"""The plan for the junction tree on a problem's factor graph."""

import math
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from inference.exact.messages import Messages
from inference.exact.planning.joining import Joined, join
from inference.exact.planning.plans import EliminationPlan, draft, finished
from inference.exact.sliced_messages import start_messages
from inference.support.arrays import Floats, Ints, batches
from inference.support.errors import TooLargeError
from inference.support.logspace import log_softmax
from klcontrol.encoding.builder import Encoding
from klcontrol.model.reach import Reach
from klcontrol.policies.protocol import Choose
from klcontrol.solvers.exact.plan import Plan
from klcontrol.solvers.exact.tree.orders import joinable_links, proposed_orders, sweeping_rank
from klcontrol.solvers.exact.tree.shortcuts import Shortcuts, has_shortcuts

_TERMS_PER_FACTOR = 30_000  # below this much work for each factor, another encoding cannot pay
_WORTH_RESTARTS = 5e8
_CLEAR_GAIN = 1.5  # chains in the agents' own order are quicker to condition on, so they are kept
_MAX_JOINED_LINKS = 3000
_HOPELESS = 1e13  # joins and restarts save a modest factor only
_BYTES_PER_WEIGHT = 96  # the encoding, and the arrays that results are made from


class TreePlan(Plan):
    """An encoding, perhaps with some factors joined, and its cheapest elimination order."""

    def __init__(self, encoding: Encoding, joined: Joined | None, *, restarts: bool) -> None:
        super().__init__(encoding.problem, encoding.reach.limits)
        self.encoding, self._joined = encoding, joined
        self._shortcuts: tuple[float, Shortcuts] | None = None
        graph, orders = joined.graph if joined else encoding.graph, proposed_orders(encoding)
        self._adopt(
            draft(graph, orders, self.limits, kept=encoding.batch_variable, restarts=restarts)
        )

    def _adopt(self, elimination: EliminationPlan) -> None:
        self.elimination, self.order_name = elimination, elimination.order_name
        self.largest_clique = elimination.largest_clique
        self.work, self.memory = elimination.work, elimination.memory

    def finish(self, *, anneals: bool) -> "TreePlan":
        """Make the draft that was chosen ready to run."""
        weights = len(self._joined.old if self._joined else self.encoding.reward)
        self._adopt(finished(self.elimination, _BYTES_PER_WEIGHT * weights, anneals))
        return self

    @property
    def slices(self) -> int:
        return self.elimination.slices

    @property
    def fits(self) -> bool:
        return self.elimination.fits

    @property
    def order(self) -> list[tuple[Any, ...]]:
        names = self.encoding.names()
        return [names[variable] for variable in self.elimination.order]

    def _start(self, log_weights: Floats, room: float, *, maximise: bool = False) -> Messages:
        """Start the junction tree. The trees that are kept make way if all would pass ``room``."""
        self.check_fits()
        self._make_room(room)
        weights = self._joined.log_weights(log_weights) if self._joined else log_weights
        return start_messages(self.elimination, weights, maximise=maximise)

    def tree(self, lam: float) -> Messages:
        """The junction tree at λ."""
        return self._tables_at(lam, lambda: self._start(self.encoding.log_weights(lam), math.inf))

    def shortcut(
        self, lam: float, t: int, states: Ints, agents: Ints | None = None
    ) -> "TreePlan | None":
        if not self._has_shortcuts:
            return None
        if (recent := self._shortcuts) is None or recent[0] != lam:
            recent = self._shortcuts = lam, Shortcuts(self.encoding, lam)
        reach = recent[1].reach_from(t, states, agents)
        return plan_tree(reach) if reach else None

    @cached_property
    def _has_shortcuts(self) -> bool:
        return has_shortcuts(self.encoding)

    @property
    def _held_bytes(self) -> float:
        return self.elimination.held_bytes

    @property
    def largest_reward(self) -> float:
        return self.encoding.largest_reward

    def log_totals(self, lam: float) -> Floats:
        return self.tree(lam).log_totals()

    def weight_probabilities(self, lam: float) -> Floats:
        """The marginal probability of each weight of the encoding."""
        found = np.exp(self.tree(lam).log_factor_marginals(0, self.elimination.graph.n_factors))
        return self._joined.original_marginals(found) if self._joined else found

    def catch_chance(self, lam: float) -> float:
        """One minus the share of Z that is left when every catch at the horizon is ruled out."""
        weights, catches = self.encoding.log_weights(lam), self.encoding.final_catches()[0]
        if not len(catches):
            return 0.0
        log_z, weights[catches] = self.tree(lam).log_z(), -np.inf
        return max(0.0, -math.expm1(self._start(weights, self.memory / 2).log_z() - log_z))

    def first_moves(self, lam: float, choose: Choose | None) -> tuple[Ints, Floats]:
        """Read each agent's moves off the tree, which is then told what ``choose`` chose."""
        reach, tree = self.encoding.reach, self._start(self.encoding.log_weights(lam), 0.0)
        moves = np.empty(reach.starts.shape, np.int64)
        log_probs = np.full((*moves.shape, self.problem.n_moves), -np.inf)
        for agent in range(self.problem.n_agents):
            layer, edges = agent * reach.steps, reach.edges(agent, reach.now + 1)
            row, move, one = reach.ends[edges, 0], reach.move[edges], slice(agent, agent + 1)
            log_probs[row, agent, move] = tree.log_beliefs(layer, layer + 1)
            log_probs[:, agent] = log_softmax(log_probs[:, agent])
            if choose:
                moves[:, one] = choose(log_probs[:, one], slice(None), one)
                chosen = move == moves[row, agent]
                tree.reweigh(layer, np.where(chosen, tree.log_weights[edges], -np.inf))
        return moves, log_probs

    def draw_paths(self, lam: float, n: int, rng: np.random.Generator | None) -> Ints:
        reach, problem = self.encoding.reach, self.problem
        if rng is None:
            tree = self._start(self.encoding.log_weights(lam), self.memory / 2, maximise=True)
        else:
            tree = self.tree(lam)
        paths = np.empty((n, problem.horizon + 1, problem.n_agents), np.int64)
        paths[:, 0] = problem.starts
        for rows in batches(n, len(self.encoding.graph.cardinalities) // 4):
            drawn = tree.draw(rows.stop - rows.start, rng or np.random.default_rng(0))
            for t in range(reach.steps):
                layers = slice(t, reach.n_layers, reach.steps)
                paths[rows, t + 1] = reach.state[drawn[layers].T + reach.node_start[layers]]
        return paths

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_shortcuts": None}


def plan_tree(reach: Reach, *, rival: float = math.inf, quick: bool = False) -> TreePlan:
    """Plan for what ``reach`` covers. The search is short if a ``rival`` takes little work."""
    quick = quick or len(reach.starts) > 1 or rival < _WORTH_RESTARTS
    return _cheapest_draft(reach, rival, not quick).finish(anneals=not quick)


def _cheapest_draft(reach: Reach, rival: float, restarts: bool) -> TreePlan:
    """Other encodings are tried only while solving is dear."""
    encoding = Encoding(reach)
    best = TreePlan(encoding, None, restarts=False)
    cheap = _TERMS_PER_FACTOR * encoding.graph.n_factors
    if min(best.work, rival) <= cheap:
        return best
    if encoding.contests:  # fewer weights need not make the cheaper tree
        with suppress(TooLargeError):
            other = TreePlan(Encoding(reach, chained=not encoding.chained), None, restarts=False)
            best = min(best, other, key=lambda plan: plan.work)
            encoding = best.encoding
    swept = Encoding(reach, sweeping_rank(encoding), encoding.chained)
    for candidate, joins in ((encoding, True), (swept, False), (swept, True)):
        small = len(candidate.counting.site) <= _MAX_JOINED_LINKS and best.work < _HOPELESS
        groups = joinable_links(candidate) if joins and small else []
        if joins and not groups:
            continue
        joined = join(candidate.graph, groups) if joins else None
        other = TreePlan(candidate, joined, restarts=False)
        handicap = (
            _CLEAR_GAIN
            if candidate is not best.encoding and best.work <= reach.limits.work
            else 1.0
        )
        if other.work * handicap < best.work:
            best = other
        if best.work <= cheap:
            return best
    if restarts and _WORTH_RESTARTS < best.work < _HOPELESS:
        best = min(best, TreePlan(swept, None, restarts=True), key=lambda p: p.work)
    return best

"""Loopy BP on a problem's factor graph, with a schedule that follows its structure.

A round takes the agents in turn. Each hears from the tallies and tables, passes that along its
own chain in both directions, and answers, so the next agent already knows. Then the counts are
passed back along every tally. A round is linear in agents, steps and reachable states.

Before an agent's first coupled step and after its last, messages do not feed back. They are
computed once before the rounds and once after.

Which fixed point BP reaches depends on the order of the turns, and on an unsteady run even on
rounding. So turns are taken, and all sums are made, in the order of ``canonical``.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from inference.approximate.propagation import Convergence, Propagation
from inference.packed import Packed
from inference.support.arrays import Floats, Ints, offsets, ranges
from klcontrol.encoding.builder import Encoding
from klcontrol.model.reach import Reach
from klcontrol.solvers.bp.canonical import canonical_ranks

# The phases of an agent's turn, and the pass that ends a round.
_HEAR, _UNTIE, _BACK, _FORTH, _TIE, _ANSWER, _RETURN = range(7)
_ROUND_BUDGET = 1e8  # terms
_TRIAL_ROUNDS = 200
_WARM_NATS = 50.0  # the largest reward over λ, in the warmer of the two runs behind a guess


class Settings(NamedTuple):
    """How BP is run; see ``inference.loopy_bp``."""

    damping: float | None
    max_iterations: int
    tolerance: float


class _OrderedPropagation(Propagation):
    """Adds up a variable's messages, and lists messages, in the order of the slots' updates."""

    def __init__(self, graph: Packed, log_weights: Floats, order: Ints) -> None:
        super().__init__(graph, log_weights)
        by_variable = order[np.argsort(graph.scopes[order], kind="stable")]
        first_leaf = np.maximum(self._degree, 2)
        self._wiring.leaf[by_variable] = ranges(first_leaf, self._degree)

    def _messages_of(self, slots: Ints) -> Ints:
        starts, variables = self._wiring.tree_start, self.graph.scopes[slots]
        variables = variables[np.sort(np.unique(variables, return_index=True)[1])]
        return ranges(starts[variables], starts[variables + 1] - starts[variables])


def _table_numbers(encoding: Encoding) -> Ints:
    """The reward table behind each of the graph's table factors."""
    counts = [int((table.row >= 0).sum()) for table in encoding.problem.payoffs.tables]
    return np.repeat(np.arange(len(counts)), np.array(counts, np.int64))


class Schedule:
    """Which messages are updated, in which order."""

    def __init__(self, reach: Reach) -> None:
        ranks = canonical_ranks(reach.problem)
        self.encoding = encoding = Encoding(reach, ranks.agents)
        self.agents = np.argsort(ranks.agents)  # in the order of their turns
        graph, counting = encoding.graph, encoding.counting
        factor = np.repeat(np.arange(graph.n_factors), np.diff(graph.scope_start))
        variable, leads = graph.scopes, np.arange(len(factor)) == graph.scope_start[factor]
        kind = np.searchsorted(
            [encoding.first_tie, encoding.first_link, encoding.first_table], factor, "right"
        )
        is_move, is_tie, is_link = kind == 0, kind == 1, kind == 2
        own_layer = np.concatenate(
            [np.arange(reach.n_layers), counting.site_layer, encoding.link_layer]
        )
        layer = np.where(kind == 3, variable, own_layer.take(factor, mode="clip"))
        phase = np.full(len(factor), _HEAR)
        phase[is_move] = np.where(leads[is_move], _BACK, _FORTH)
        phase[is_tie] = np.where(leads[is_tie], _UNTIE, _TIE)
        to_count = is_link & (variable >= encoding.first_count)
        phase[to_count] = np.where(leads[to_count], _RETURN, _ANSWER)

        rank = ranks.agents[layer // reach.steps]
        turn = np.where(phase == _RETURN, 2 * encoding.problem.n_agents - rank, rank)
        step = np.where(phase == _BACK, reach.steps - 1 - layer % reach.steps, layer % reach.steps)
        of_factors = [
            np.zeros(encoding.first_link, np.int64),
            ranks.quorums[counting.quorum],
            len(ranks.quorums) + ranks.tables[_table_numbers(encoding)],
        ]
        when = (turn * (_RETURN + 1) + phase) * reach.steps + step
        terms = len(ranks.quorums) + len(ranks.tables) + 1
        order = np.argsort(when * terms + np.concatenate(of_factors)[factor], kind="stable")

        coupled = np.bincount(layer[~is_move], minlength=reach.n_layers).reshape(-1, reach.steps)
        earlier = (coupled.cumsum(axis=1) > coupled).ravel()
        later = (coupled[:, ::-1].cumsum(axis=1) > 0)[:, ::-1].ravel()
        between = (earlier & later)[layer]
        self._order, self._rank, self._phase = order, rank[order], phase[order]
        self._in_round = (~is_move | between)[order]
        self._is_move = is_move[order]
        # On their way toward the coupled steps, messages do not depend on other agents.
        self._fixed = (is_move & ~between & np.where(leads, ~later[layer], ~earlier[layer]))[order]
        self._turn_start = offsets(np.bincount(self._rank[self._phase != _RETURN]))

    def propagation(self, lam: float) -> Propagation:
        """Cold messages at λ."""
        return _OrderedPropagation(self.encoding.graph, self.encoding.log_weights(lam), self._order)

    def prepare(self, propagation: Propagation, *, cold: bool) -> None:
        """Compute the messages that rounds leave alone, and from cold, what agents do alone."""
        alone = self._fixed | (self._in_round & (self._phase > _UNTIE))
        propagation.sweep(self._order[alone if cold else self._fixed])

    @cached_property
    def round_terms(self) -> int:
        """The terms in one round."""
        graph = self.encoding.graph
        sizes = np.repeat(np.diff(graph.weight_start), np.diff(graph.scope_start))
        return int(sizes[self._order[self._in_round]].sum())

    @property
    def affordable_rounds(self) -> int:
        """The default limit on rounds: more where they are cheap."""
        return int(np.clip(_ROUND_BUDGET / max(self.round_terms, 1), 500, 10_000))

    def iterate(self, propagation: Propagation, settings: Settings, first: int = 0) -> Convergence:
        """Run rounds. The agents before turn ``first`` are clamped: only their counts move."""
        active = self._in_round & ((self._rank >= first) | (self._phase >= _ANSWER))
        damped = (self._phase[active] == _HEAR).astype(float)
        return propagation.run(self._order[active], damped, *settings)

    def slots_of(self, turn: int) -> Ints:
        """All slots of one turn."""
        return self._order[self._turn_start[turn] : self._turn_start[turn + 1]]

    def finish(self, propagation: Propagation) -> None:
        """Carry what the rounds found to the ends of every chain."""
        propagation.sweep(self._order[self._is_move & ~self._in_round & ~self._fixed])

    def log_steps(self, propagation: Propagation, agents: range) -> Floats:
        """Log weights of those agents' edges, in proportion to b(x_{t+1} | x_t)."""
        steps = self.encoding.reach.steps
        return propagation.log_beliefs(agents.start * steps, agents.stop * steps, without=0)


def propagate(
    schedule: Schedule, lam: float, settings: Settings, start: Floats | None = None
) -> tuple[Propagation, Convergence]:
    """Run BP at λ, from cold or from the messages ``start``.

    At low temperature, a run with automatic damping that does not settle soon is started again
    from a guess. Log messages are nearly affine in 1/λ there, so the guess continues the line
    through two warmer solutions.
    """
    encoding, total = schedule.encoding, settings.max_iterations

    def run(lam: float, start: Floats | None, rounds: int) -> tuple[Propagation, Convergence]:
        bp = schedule.propagation(lam)
        if start is not None:
            bp.messages = start.copy()
        schedule.prepare(bp, cold=start is None)
        return bp, schedule.iterate(bp, settings._replace(max_iterations=rounds))

    warm = encoding.largest_reward / _WARM_NATS
    can_restart = settings.damping is None and lam < warm / 2 and total > 4 * _TRIAL_ROUNDS
    bp, outcome = run(lam, start, _TRIAL_ROUNDS if can_restart else total)
    if can_restart and not outcome.converged:
        warmest, first = run(warm, None, _TRIAL_ROUNDS)
        cooler, second = run(warm / 2, warmest.messages, _TRIAL_ROUNDS)
        used = outcome.iterations + first.iterations + second.iterations
        slope = np.maximum(cooler.messages, -1e100) - np.maximum(warmest.messages, -1e100)
        bp, outcome = run(lam, cooler.messages + slope * (warm / lam - 2), total - used)
        outcome = outcome._replace(iterations=used + outcome.iterations)
    schedule.finish(bp)
    return bp, outcome

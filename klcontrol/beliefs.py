"""Loopy BP on a problem's factor graph, with a schedule that follows its structure.

A round takes the agents in turn. Each hears from the tallies and tables, passes that along its
own chain in both directions, and answers, so the next agent already knows. Then the counts are
passed back along every tally. A round is linear in agents, steps and reachable states.

Before an agent's first coupled step and after its last, messages do not feed back. They are
computed once before the rounds and once after.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from inference.arrays import Floats, Ints, offsets
from inference.propagation import Convergence, Propagation
from klcontrol.encoding import Encoding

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


class Schedule:
    """Which messages are updated, in which order."""

    def __init__(self, encoding: Encoding) -> None:
        graph, reach, counting = encoding.graph, encoding.reach, encoding.counting
        self.encoding = encoding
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

        agent = layer // reach.steps
        turn = np.where(phase == _RETURN, 2 * encoding.problem.n_agents - agent, agent)
        order = np.lexsort((np.where(phase == _BACK, -layer, layer), phase, turn))

        coupled = np.bincount(layer[~is_move], minlength=reach.n_layers).reshape(-1, reach.steps)
        earlier = (coupled.cumsum(axis=1) > coupled).ravel()
        later = (coupled[:, ::-1].cumsum(axis=1) > 0)[:, ::-1].ravel()
        between = (earlier & later)[layer]
        self._order, self._agent, self._phase = order, agent[order], phase[order]
        self._in_round = (~is_move | between)[order]
        self._is_move = is_move[order]
        # On their way toward the coupled steps, messages do not depend on other agents.
        self._fixed = (is_move & ~between & np.where(leads, ~later[layer], ~earlier[layer]))[order]
        self._agent_start = offsets(np.bincount(self._agent[self._phase != _RETURN]))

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
        """Run rounds. The agents before ``first`` are clamped: only their counts move."""
        active = self._in_round & ((self._agent >= first) | (self._phase >= _ANSWER))
        damped = (self._phase[active] == _HEAR).astype(float)
        return propagation.run(self._order[active], damped, *settings)

    def turn_of(self, agent: int) -> Ints:
        """All slots of one agent's turn."""
        return self._order[self._agent_start[agent] : self._agent_start[agent + 1]]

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
        bp = Propagation(encoding.graph, encoding.log_weights(lam))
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

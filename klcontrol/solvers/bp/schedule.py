"""Loopy BP on a problem's factor graph, with a schedule that follows its structure.

A round takes the agents in turn. Each receives the messages of the counts, claims and tables,
runs forward-backward along its own chain, and sends the result on, so the next agent already has
it. Then messages go back along their chains. A round is linear in agents, steps and
reachable states.

Before an agent's first coupled step and after its last, messages do not feed back. They are
computed once before the rounds and once after.

Which fixed point BP reaches depends on the order of the turns, and on an unsteady run even on
rounding. So turns are taken, and all sums are made, in the order of ``canonical``.
"""

from functools import cached_property

import numpy as np

from inference.approximate.acceleration import FAR
from inference.approximate.propagation import Convergence, Propagation, Settings
from inference.support.arrays import Floats, Ints, offsets
from klcontrol.encoding.builder import Encoding, Role
from klcontrol.model.problem import check_reward_scale
from klcontrol.model.reach import Reach
from klcontrol.solvers.bp.canonical import canonical_ranks

# The phases of an agent's turn, named by where messages go, and the pass that ends a round.
_INCOMING, _TO_POSITION, _BACKWARD, _FORWARD, _TO_SITE, _COUNT_FORWARD, _COUNT_BACKWARD = range(7)
# By a factor's role: the phase of its message to its first variable, and that to its last.
_BY_ROLE = {
    Role.MOVE: (_BACKWARD, _FORWARD),
    Role.SITE: (_TO_POSITION, _TO_SITE),
    Role.LINK: (_COUNT_BACKWARD, _COUNT_FORWARD),
    Role.TABLE: (_INCOMING, _INCOMING),
    Role.PAIR: (_INCOMING, _INCOMING),
    Role.CLAIM: (_COUNT_BACKWARD, _COUNT_FORWARD),
}
_PHASES = np.array([_BY_ROLE[role] for role in Role])
_RUN_TERMS = 1e8  # what a run that never settles may cost, by default
_FEWEST_ROUNDS, _MOST_ROUNDS = 500, 10_000  # at least as many as Kappen, Gómez and Opper allow
_TRIAL_ROUNDS = 200  # most runs that settle from cold have done so by then
_WARM_NATS = 50.0  # the largest reward over λ, in the warmer of the two runs behind a guess


class Schedule:
    """Which messages are updated, in which order."""

    def __init__(self, reach: Reach) -> None:
        ranks = canonical_ranks(reach.problem)
        self.encoding = encoding = Encoding(reach, ranks.agents)
        self.agents = np.argsort(ranks.agents)  # in the order of their turns
        graph, factor = encoding.graph, encoding.graph.edge_factors
        variable, leads = graph.scopes, np.arange(len(factor)) == graph.scope_start[factor]
        role, term = encoding.role[factor], encoding.term[factor]
        is_move, is_link, is_table = role == Role.MOVE, role == Role.LINK, role == Role.TABLE
        layer = np.where(is_table, variable, encoding.layer[factor])
        phase = _PHASES.take(2 * role + ~leads)
        is_seen = (encoding.first_site <= variable) & (variable < encoding.first_count)
        phase[is_seen & (role != Role.SITE)] = _INCOMING
        if encoding.contests:
            phase[is_seen & is_move] = _TO_SITE
            layer[is_seen] = encoding.seen_layer[variable[is_seen] - encoding.first_site]

        agent, step = np.divmod(layer, reach.steps)
        rank, step = ranks.agents[agent], np.where(phase == _BACKWARD, reach.steps - 1 - step, step)
        turn = np.where(phase == _COUNT_BACKWARD, 2 * encoding.problem.n_agents - rank, rank)
        when = (turn * (_COUNT_BACKWARD + 1) + phase) * reach.steps + step
        when *= len(ranks.quorums) + len(ranks.tables) + 1
        when[is_link] += ranks.quorums[term[is_link]]
        when[is_table] += len(ranks.quorums) + ranks.tables[term[is_table]]
        order = np.argsort(when, kind="stable")

        coupled = np.bincount(layer[~is_move], minlength=reach.n_layers).reshape(-1, reach.steps)
        crossed = np.zeros(reach.n_layers, np.bool_)
        if encoding.contests:  # a crossing couples the positions on both of its sides
            crossed[encoding.contests.crossing_layer] = True
            coupled[:, :-1] += crossed.reshape(coupled.shape)[:, 1:]
        earlier = (coupled.cumsum(axis=1) > coupled).ravel()
        later = (coupled[:, ::-1].cumsum(axis=1) > 0)[:, ::-1].ravel()
        between = (earlier & later | crossed)[layer]
        self._order, self._rank, self._phase = order, rank[order], phase[order]
        self._in_round = (~is_move | between)[order]
        self._is_move = is_move[order]
        # On their way toward the coupled steps, messages do not depend on other agents.
        self._fixed = (is_move & ~between & np.where(leads, ~later[layer], ~earlier[layer]))[order]
        self._turn_start = offsets(np.bincount(self._rank[self._phase != _COUNT_BACKWARD]))

    def propagation(self, lam: float) -> Propagation:
        """Cold messages at λ."""
        check_reward_scale(self.encoding.largest_reward, lam)
        graph = self.encoding.graph._replace(log_weights=self.encoding.log_weights(lam))
        return Propagation(graph, self._order)

    def prepare(self, propagation: Propagation, *, cold: bool) -> None:
        """Compute the messages that rounds leave alone, and from cold, what agents do alone."""
        alone = self._fixed | (self._in_round & (self._phase > _TO_POSITION))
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
        return int(np.clip(_RUN_TERMS / max(self.round_terms, 1), _FEWEST_ROUNDS, _MOST_ROUNDS))

    def iterate(self, propagation: Propagation, settings: Settings, first: int = 0) -> Convergence:
        """Run rounds. The agents before turn ``first`` are clamped: only their counts move."""
        active = self._in_round & ((self._rank >= first) | (self._phase >= _COUNT_FORWARD))
        damped = (self._phase[active] == _INCOMING).astype(float)
        return propagation.run(self._order[active], damped, settings)

    def edges_of(self, turn: int) -> Ints:
        """The factor graph's edges that one turn updates."""
        return self._order[self._turn_start[turn] : self._turn_start[turn + 1]]

    def finish(self, propagation: Propagation) -> None:
        """Carry what the rounds found to the ends of every chain."""
        propagation.sweep(self._order[self._is_move & ~self._in_round & ~self._fixed])

    def log_steps(self, propagation: Propagation, agents: range) -> Floats:
        """Log weights of those agents' moves, in proportion to b(x_{t+1} | x_t)."""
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
        slope = np.maximum(cooler.messages, FAR) - np.maximum(warmest.messages, FAR)
        bp, outcome = run(lam, cooler.messages + slope * (warm / lam - 2), total - used)
        outcome = outcome._replace(iterations=used + outcome.iterations)
    schedule.finish(bp)
    return bp, outcome

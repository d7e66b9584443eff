"""The backward recursion over joint states, which never unrolls a graph in time.

    W_T = r_T / λ,    V_t(x) = log Σ_x' q(x' | x) exp(W_{t+1}(x')),    W_t = r_t / λ + V_t

q is a product over the agents, so the sum is taken one agent at a time. Then log Z = V_0(start) and
p*(x' | x) = q(x' | x) exp(W_{t+1}(x') - V_t(x)). log Z holds two tables at a time. Whatever runs
forward in time asks for W_1, W_2, ..., which are computed again from checkpoints.

Rewards on an agent's moves multiply its q, and collisions are zeros of exp(W). Only forbidden swaps
tie the agents' moves together; see ``swaps``. With uncontrolled agents, see ``chance``.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from threading import RLock
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from inference.support.progress import progress
from klcontrol.model.chance import chance_means
from klcontrol.model.joint_states import JointSpace, joint_move_rewards, joint_sums
from klcontrol.solvers.exact.joint.rewards import NO_GAINS
from klcontrol.solvers.exact.joint.step import Gains, Step
from klcontrol.solvers.exact.joint.tables import Earned, Matrices, Table, take_steps
from klcontrol.solvers.exact.joint.transitions import Transitions

NOTHING = Earned(0.0, 0.0, lambda in_logs: NO_GAINS)


class _Recent(NamedTuple):
    """The rewards of the last step that was taken."""

    period: int
    since: int
    in_logs: bool
    weights: tuple[Floats, Floats]
    gains: Gains


def listed_moves(
    space: JointSpace, t: int, states: Ints, arrival: Table, lam: float
) -> tuple[Ints, Floats]:
    """Where each joint move from ``states`` leads, and p*'s log weight of it, given W_{t+1}."""
    problem, (steps, log_passive) = space.problem, space.moves(t, states)
    gains = arrival.logs(numbers := joint_sums(steps))
    if problem.payoffs.on_moves:
        gains += joint_move_rewards(problem, t + 1, states, problem.passive.moves(states)[0]) / lam
    return numbers, joint_sums(log_passive) + chance_means(problem, log_passive, gains)


class Recursion:
    """The tables W_t at one λ, of which up to ``capacity`` are kept.

    With ``maximise``, each sum gives way to its largest term.
    """

    def __init__(
        self, transitions: Transitions, lam: float, capacity: int, *, maximise: bool = False
    ) -> None:
        self.transitions, self.space, self.lam = transitions, transitions.space, lam
        self._capacity, self.maximise = capacity, maximise
        self._agents = np.arange(self.space.problem.n_agents)
        self._kept: dict[int, Table] = {}
        self._asked = 0  # the time of the last table that was asked for
        self._recent: _Recent | None = None
        self._lock = RLock()

    @cached_property
    def _movable(self) -> Bools:
        """The agents whose matrices a step applies."""
        return self._agents >= 0

    def ahead(self, t: int) -> Table:
        """The table that the moves at time ``t`` are weighed by: W_{t+1}."""
        return self.arrival(t + 1)

    def ahead_shape(self, t: int) -> Ints:
        return np.asarray(self.space.shapes[t + 1])

    def _apart(self, t: int) -> Earned:
        apart = self.transitions.rewards.apart(t)
        return NOTHING._replace(apart=apart) if apart else NOTHING

    def _earned(self, t: int) -> Earned:
        if not self.space.problem.payoffs.by_states.scores(t):
            return self._apart(t)
        rewards, gains = self.transitions.rewards.at(t), partial(self._gains_at, t)
        apart = self.transitions.rewards.apart(t)
        return Earned(-rewards.least / self.lam, rewards.most / self.lam, gains, apart)

    def matrices(self, t: int) -> Matrices:
        """The backward matrices of the step that arrives at time ``t``."""
        return self.transitions.backward.at(t, self.lam)

    def _gains_at(self, t: int, in_logs: bool) -> Gains:
        """Steps that are scored alike share their weights, and those of one shape all of it."""
        rewards, recent = self.transitions.rewards, self._recent
        period, since = self.space.problem.payoffs.periods[t], self.transitions.alike_from[t]
        if recent and (recent.period, recent.in_logs) == (period, in_logs):
            if recent.since == since:
                return recent.gains
            weights = recent.weights
        else:
            own, shared = (part / self.lam for part in rewards.at(t)[:2])
            weights = (own, shared) if in_logs else (np.exp(own), np.exp(shared))
        self._recent = recent = _Recent(
            period, since, in_logs, weights, rewards.gains(t, weights, in_logs)
        )
        return recent.gains

    def moved(self, table: Table, t: int, agents: np.ndarray, *, moved_before: int = -1) -> Table:
        """Sum a table at t+1 over the moves of the ``agents`` (a mask), and add no reward.

        Agents from ``moved_before`` on, if it is given, have been summed over already.
        """
        earlier, later = self.space.shapes[t], self.ahead_shape(t)
        before = np.where((moved_before >= 0) & (moved_before <= self._agents), earlier, later)
        step = Step(before, np.where(agents, earlier, before), agents & self._movable)
        return take_steps(table, self.matrices(t + 1), step, NOTHING, maximise=self.maximise)[0]

    def pushed(self, table: Table, t: int) -> Table:
        """Carry a table at t forward to t+1. Collisions lose their weight; no state is rewarded."""
        before, after = self.space.shapes[t : t + 2]
        if len(before) == 1:  # lengthening one agent's table is cheaper than cutting its matrix
            before, nothing = self.space.shapes[-2], -np.inf if table.in_logs else 0.0
            missing = np.full(before[0] - len(table.values), nothing)
            table = table._replace(values=np.append(table.values, missing))
        step = Step(before, after, self._agents >= 0)
        matrices = self.transitions.forward(t, self.lam, before)
        return take_steps(table, matrices, step, self._apart(t + 1))[0]

    def rewarded(self, table: Table, t: int) -> Table:
        """Add the rewards at time ``t`` to a table."""
        if (earned := self._earned(t)) is NOTHING:
            return table
        step = Step(self.space.shapes[t], self.space.shapes[t], self._agents < 0)
        return take_steps(table, self.transitions.backward.passive, step, earned)[0]

    def _descend(self, t: int, keep: range) -> Table:
        """Compute W_t from the next table that is kept, and keep those at the times ``keep``."""
        space, spare = self.space, None
        now = min((time for time in self._kept if time >= t), default=space.problem.horizon)
        table = self._kept.get(now) or self.rewarded(Table(np.ones(int(space.counts[-1]))), now)
        with progress("Solving", space.counts[t:now].sum()) as advance:
            while now > t:
                if now in keep:
                    self._kept[now] = table
                stop = t + (now - 1 - t) // keep.step * keep.step if keep else t
                used = None if now in self._kept else table.values
                table, taken = self._step_back(table, now, stop, spare)
                now, spare = now - taken, used
                advance(taken * space.counts[now])
        if keep:
            self._kept[t] = table
        return table

    def _step_back(
        self, table: Table, now: int, stop: int, spare: Floats | None
    ) -> tuple[Table, int]:
        """Go from W_now toward W_stop, by as many equal steps as can be taken at once."""
        shapes, transitions = self.space.shapes, self.transitions
        steady = self.space.counts[now] == self.space.counts[now - 1]
        if (payoffs := self.space.problem.payoffs).on_moves:
            steady &= payoffs.periods[now] == payoffs.periods[now - 1]
        most = now - max(stop, transitions.alike_from[now - 1]) if steady else 1
        step, earned = Step(shapes[now], shapes[now - 1], self._agents >= 0), self._earned(now - 1)
        return take_steps(
            table, self.matrices(now), step, earned, most, maximise=self.maximise, spare=spare
        )

    def arrival(self, t: int) -> Table:
        """W_t. Asking in rising order of t costs about two passes in all."""
        with self._lock:
            anew, self._asked = t < self._asked, t
            return self._kept.get(t) or self._descend(t, self._checkpoints(t, anew))

    def _checkpoints(self, t: int, anew: bool) -> range:
        """Make room on the way to W_t, and choose the times to keep: all, or with half the room."""
        end = min((time for time in self._kept if time > t), default=self.space.problem.horizon + 1)
        if len(self._kept) + end - t > self._capacity:
            self._kept = {time: table for time, table in self._kept.items() if time > t}
        free = self._capacity - len(self._kept)
        if anew and end - t > free:  # an earlier pass left its last tables in the way
            self._kept, end, free = {}, self.space.problem.horizon + 1, self._capacity
        if free <= 0:
            return range(0)
        return range(t, end, 1 if end - t <= free else -(-(end - t) // -(-free // 2)))

    def values(self, t: int, *, keep: bool = True) -> Table:
        """V_t. Without ``keep``, no checkpoints are laid on the way."""
        if t == self.space.problem.horizon:
            return Table(np.ones(int(self.space.counts[t])))
        with self._lock:
            arrival = self.arrival(t + 1) if keep else self._descend(t + 1, range(0))
        return self._valued(arrival, t)

    def _valued(self, arrival: Table, t: int) -> Table:
        return self.moved(arrival, t, self._agents >= 0)

    def others_moved(self, t: int, agent: int) -> Table:
        """W_{t+1} summed over the moves of all agents but one."""
        return self.moved(self.ahead(t), t, self._agents != agent)

    def with_progress(self, title: str, times: range) -> Iterator[int]:
        """Yield the times, and show how much of their tables is done if that takes long."""
        with progress(title, self.space.counts[times.start : times.stop].sum()) as advance:
            for t in times:
                yield t
                advance(self.space.counts[t])

    def partial_sums(self, t: int) -> list[Table]:
        """For each agent, W_{t+1} summed over the moves of the agents after it."""
        tables = [self.ahead(t)]
        for agent in self._agents[:0:-1]:
            tables.append(self.moved(tables[-1], t, self._agents == agent, moved_before=agent + 1))
        return tables[::-1]

    def forward(self) -> Iterator[tuple[int, Table, Table]]:
        """Yield each time with the weight of getting to each state: before its reward, and after.

        p* is in a state with a chance in proportion to the first times exp(W_t).
        """
        after = Table(np.ones(1))
        yield 0, after, after
        for t in self.with_progress("Following p*", range(1, len(self.space.shapes))):
            before = self.pushed(after, t - 1)
            after = self.rewarded(before, t)
            yield t, before, after

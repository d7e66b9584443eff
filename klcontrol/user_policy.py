"""Users' own policies: callables and tables, checked and turned into log-probabilities."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from inference.arrays import Bools, Floats, Ints, log_of
from inference.logspace import log_softmax, log_sum
from klcontrol.chains import as_chains
from klcontrol.policy import MAX_JOINT_MOVES, Policy, TrajectoryDistribution
from klcontrol.problem import Problem, checked_problem
from klcontrol.stag_hunt import StagHunt

# Wide enough for rounding in half precision, and far too narrow for logits.
SUM_TOLERANCE = 0.01


class CallablePolicy(Policy):
    """Wraps ``function(t, positions)``. Rows are renormalised; no probability is clipped."""

    def __init__(self, function: Callable[[int, Ints], Any], problem: Problem, log: bool) -> None:
        self.problem, self._function, self._log = problem, function, log
        n_agents, n_moves = problem.n_agents, problem.n_moves
        joint = n_moves ** min(n_agents, 64)
        self._shapes = [(n_agents, n_moves), *([(joint,)] if joint <= MAX_JOINT_MOVES else [])]
        self.independent = self._ask(0, problem.starts[None]).ndim == 3
        self._shapes = [self._shapes[0 if self.independent else 1]]

    def _ask(self, t: int, states: Ints) -> Floats:
        answer = self._function(t, self.problem.to_positions(states))
        try:
            table = np.asarray(answer)
            if table.dtype.kind == "c":
                raise TypeError("complex numbers")
            table = table.astype(np.float64, order="C", copy=self._log)  # logs get changed
        except (TypeError, ValueError, RuntimeError) as error:
            self._refuse(t, states[0], f"returned something that is no array of numbers ({error})")
        wanted = [(len(states), *shape) for shape in self._shapes]
        if table.shape not in wanted:
            self._refuse(
                t,
                states[0],
                f"returned shape {table.shape} for a batch of {len(states)}; expected "
                + " or ".join(map(str, wanted)),
            )
        return table

    def _refuse(self, t: int, state: Ints, what: str) -> NoReturn:
        raise ValueError(
            f"at time step t={t}, state {self.problem.describe(state)}, the policy {what}"
        )

    def _check(self, t: int, states: Ints, wrong: Bools, values: Floats, what: str) -> None:
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0])
            whose = f" for {self.problem.agent_noun} {first[1]}" if self.independent else ""
            self._refuse(t, states[first[0]], what.format(value=values[first], whose=whose))

    def log_moves(self, t: int, states: Ints) -> Floats:
        if not len(states):
            return np.empty((0, *self._shapes[0]))
        table = self._ask(t, states)
        self._check(t, states, np.isnan(table), table, "returned NaN{whose}")
        if self._log:
            self._check(t, states, table == np.inf, table, "returned +inf{whose}")
            with np.errstate(over="ignore"):
                sums = np.exp(log_sum(table))
            hint = "; log=True takes normalised log-probabilities, not logits"
        else:
            hint = "; normalise logits with a softmax, and pass log=True for log-probabilities"
            negative = "returned the negative probability {value:.6g}{whose}"
            self._check(t, states, table < 0, table, negative + hint)
            sums, table = table @ np.ones(table.shape[-1]), log_of(table)
        unnormalised = "returned probabilities that sum to {value:.6g}{whose}, not to one"
        self._check(t, states, abs(sums - 1) > SUM_TOLERANCE, sums, unnormalised + hint)

        blocked = self.problem.log_passive(states) == -np.inf
        if self.independent:
            self._redirect(t, states, table[:, :, :, None], blocked)
        else:
            n_moves = self.problem.n_moves
            for agent in range(states.shape[1]):
                by_move = table.reshape(len(states), n_moves**agent, n_moves, -1)
                self._redirect(t, states, by_move, blocked[:, agent, None])
        return log_softmax(table)

    def _redirect(self, t: int, states: Ints, table: Floats, blocked: Bools) -> None:
        """In a view (batch, _, move, _), count blocked moves (batch, _ or 1, move) as staying."""
        every_row, every_agent, moves = np.unravel_index(np.flatnonzero(blocked), blocked.shape)
        for move in np.unique(moves):
            rows, agents = every_row[moves == move], every_agent[moves == move]
            where = (rows, agents if self.independent else slice(None))
            lost = table[(*where, move)]
            if not (used := lost > -np.inf).any():
                continue
            if not isinstance(self.problem, StagHunt):
                state = states[rows[np.argwhere(used)[0, 0]]]
                self._refuse(
                    t, state, f"gives probability to move {move}, which does not exist there"
                )
            table[(*where, 0)] = np.logaddexp(table[(*where, 0)], lost)
            table[(*where, move)] = -np.inf


def _tabulated(table: np.ndarray, problem: Problem, log: bool) -> Policy:
    """Wrap a table of move probabilities."""
    horizon, n_agents, n_moves = problem.horizon, problem.n_agents, problem.n_moves
    cells, agents = problem.state_shape, np.arange(n_agents)
    own, n_states = (n_agents, *cells, n_moves), math.prod(cells)
    joint_states = cells * min(n_agents, 64)
    # Each layout, less its leading time axis, and whether its states are joint.
    layouts = {own: False, (*joint_states, n_agents, n_moves): True}
    layouts.setdefault((*joint_states, n_moves ** min(n_agents, 64)), True)
    matches = [
        (layout, timed)
        for layout in layouts
        for timed in (True, False)
        if table.shape == ((horizon, *layout) if timed else layout)
    ]
    if len(matches) != 1:
        shown = "; ".join(str(layout) for layout in layouts if len(layout) <= 12)
        trouble = "fits more than one layout, so pass a callable" if matches else "fits no layout"
        raise ValueError(
            f"a policy table of shape {table.shape} {trouble}. The layouts, each with or without "
            f"a leading axis of {horizon} time steps, are {shown}"
        )
    layout, timed = matches[0]
    by_time = table if timed else table[None]
    per_state = layout[len(joint_states) :]

    def look_up(t: int, positions: Ints) -> Any:
        states, now = problem.to_states(positions), by_time[t if timed else 0]
        if layouts[layout]:
            return now.reshape(*[n_states] * n_agents, *per_state)[tuple(states.T)]
        return now.reshape(n_agents, n_states, n_moves)[agents, states]

    policy = CallablePolicy(look_up, problem, log)
    return policy if layouts[layout] else as_chains(policy)


def as_policy(policy: Any, problem: Problem, log: bool = False) -> TrajectoryDistribution:
    """Return anything that stands for a policy as a distribution over the problem's trajectories.

    Parameters
    ----------
    policy
        A built-in policy; a solution or a fit, for its ``policy``; a callable
        ``policy(t, positions)``; or an array. With ``cell`` for the axes of one agent's state, an
        array is (M, cell, move), (cell × M, M, move) or (cell × M, move ** M), with or without
        a leading time axis.
    log
        Whether a callable or an array gives log-probabilities.
    """
    problem = checked_problem(problem)
    inner = getattr(policy, "policy", None)
    policy = inner if isinstance(inner, TrajectoryDistribution) else policy
    if isinstance(policy, TrajectoryDistribution):
        return policy.for_problem(problem)
    if callable(policy):
        return CallablePolicy(policy, problem, log)
    table = np.asarray(policy)
    if table.dtype.kind not in "fiub" or not table.ndim:
        raise ValueError(
            f"a policy is a callable, a table of numbers or a built-in policy, got {policy!r:.80}"
        )
    return _tabulated(table, problem, log)

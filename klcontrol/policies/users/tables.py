"""A user's table of move probabilities as a policy."""

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.model.problem import Problem
from klcontrol.policies.chains import as_chains
from klcontrol.policies.protocol import Policy
from klcontrol.policies.users.checks import Asked, Reply
from klcontrol.policies.users.outputs import Scale


class TablePolicy(Policy):
    """Looks moves up in (time or 1, ...), by the joint state or by each agent's own."""

    def __init__(
        self, table: np.ndarray, problem: Problem, scale: Scale, joint_states: bool
    ) -> None:
        self.problem, self._table, self._joint_states = problem, table, joint_states
        self._scale = scale
        state_axes = len(problem.state_shape) * problem.n_agents
        self.independent = not joint_states or table.ndim == state_axes + 3

    def log_moves(self, t: int, states: Ints) -> Floats:
        if not len(states):
            return self.no_moves()
        cells = self.problem.to_positions(states).reshape(*states.shape, -1)
        if self._joint_states:
            index = tuple(cells.reshape(len(states), -1).T)
        else:
            index = (np.arange(states.shape[1]), *np.moveaxis(cells, -1, 0))
        reply = Reply.of(self._table[t % len(self._table)][index], self._scale)
        return Asked(self.problem, t, states).log_probabilities(reply)


def tabulated(table: np.ndarray, problem: Problem, scale: Scale, may_be_timed: bool) -> Policy:
    """Wrap a table of move probabilities."""
    horizon, n_agents, n_moves = problem.horizon, problem.n_agents, problem.n_moves
    cells = problem.state_shape
    own = (n_agents, *cells, n_moves)
    joint_states = cells * min(n_agents, 64)
    # Each layout, less its leading time axis, and whether its states are joint.
    layouts = {own: False, (*joint_states, n_agents, n_moves): True}
    layouts.setdefault((*joint_states, n_moves ** min(n_agents, 64)), True)
    matches = [
        (layout, timed)
        for layout in layouts
        for timed in {may_be_timed, False}
        if table.shape == ((horizon, *layout) if timed else layout)
    ]
    if len(matches) != 1:
        shown = "; ".join(str(layout) for layout in layouts if len(layout) <= 12)
        trouble = "fits more than one layout, so pass a callable" if matches else "fits no layout"
        steps = f"with or without a leading axis of {horizon} time steps"
        raise ValueError(
            f"a policy table of shape {table.shape} {trouble}. The layouts, each "
            f"{steps if may_be_timed else 'without an axis of time'}, are {shown}"
        )
    layout, timed = matches[0]
    policy = TablePolicy(table if timed else table[None], problem, scale, layouts[layout])
    return policy if layouts[layout] else as_chains(policy, timed=timed)

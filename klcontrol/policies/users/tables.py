"""A user's table of move probabilities as a policy."""

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.model.problem import Problem
from klcontrol.policies.chains import as_chains
from klcontrol.policies.protocol import Policy
from klcontrol.policies.users.checks import Asked, Reply, answered_agents
from klcontrol.policies.users.outputs import Scale


class TablePolicy(Policy):
    """Looks moves up in (time or 1, ...), by the joint state or by each agent's own."""

    heeds_chance = True

    def __init__(
        self, table: np.ndarray, problem: Problem, scale: Scale, joint_states: bool
    ) -> None:
        self.problem, self._table, self._joint_states = problem, table, joint_states
        self._scale = scale
        state_axes = len(problem.state_shape) * problem.n_agents
        alone = bool(problem.uncontrolled) and table.shape[-1] == problem.n_moves
        self.independent = not joint_states or table.ndim == state_axes + 3 or alone

    def log_moves(self, t: int, states: Ints) -> Floats:
        if not len(states):
            return self.no_moves()
        cells = np.stack(np.unravel_index(states, self.problem.state_shape), axis=-1)
        if self._joint_states:
            index = tuple(cells.reshape(len(states), -1).T)
        else:
            if self._table.shape[1] < states.shape[1]:
                cells = cells[:, self.problem.controlled]
            index = (np.arange(cells.shape[1]), *np.moveaxis(cells, -1, 0))
        reply = Reply.of(self._table[t % len(self._table)][index], self._scale)
        where = Asked(self.problem, t, states)
        return where.log_probabilities(where.left_to_chance(reply))


def tabulated(table: np.ndarray, problem: Problem, scale: Scale, may_be_timed: bool) -> Policy:
    """Wrap a table of move probabilities."""
    horizon, n_agents, n_moves = problem.horizon, problem.n_agents, problem.n_moves
    cells = problem.state_shape
    joint_states = cells * min(n_agents, 64)
    # Each layout, less its leading time axis, and whether its states are joint.
    layouts: list[tuple[tuple[int, ...], bool]] = []
    for count in answered_agents(problem):
        own = {(count, *cells, n_moves): False, (*joint_states, count, n_moves): True}
        own.setdefault((*joint_states, n_moves ** min(count, 64)), True)
        layouts += [layout for layout in own.items() if layout not in layouts]
    matches = [
        (joint, timed)
        for layout, joint in layouts
        for timed in {may_be_timed, False}
        if table.shape == ((horizon, *layout) if timed else layout)
    ]
    if len(matches) != 1:
        shown = "; ".join(str(layout) for layout, _ in layouts if len(layout) <= 12)
        trouble = "fits more than one layout, so pass a callable" if matches else "fits no layout"
        steps = f"with or without a leading axis of {horizon} time steps"
        raise ValueError(
            f"a policy table of shape {table.shape} {trouble}. The layouts, each "
            f"{steps if may_be_timed else 'without an axis of time'}, are {shown}"
        )
    joint, timed = matches[0]
    policy = TablePolicy(table if timed else table[None], problem, scale, joint)
    return policy if joint or problem.uncontrolled else as_chains(policy, timed=timed)

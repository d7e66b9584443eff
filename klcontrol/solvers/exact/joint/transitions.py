"""The matrices of each step over a space: q, the rewards on moves, and the swaps to leave out.

In a step's matrices an uncontrolled agent stands still, and is paid the mean of what its moves
earn. They are made apart, by q alone; see ``chance``.
"""

from functools import cached_property

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.model.joint_states import JointSpace
from klcontrol.solvers.exact.joint.collisions import Swaps
from klcontrol.solvers.exact.joint.layout import stencil_of
from klcontrol.solvers.exact.joint.rewards import JointRewards
from klcontrol.solvers.exact.joint.stencil import Stencil, find_entries
from klcontrol.solvers.exact.joint.tables import Matrices


class Direction:
    """The edges of a space as the entries of a stencil, or with ``reverse`` of its transpose."""

    def __init__(self, space: JointSpace, *, reverse: bool) -> None:
        self._space, self._reverse = space, reverse
        self.passive = Matrices(stencil_of(space, reverse=reverse))
        self._swaps: Swaps | None = None
        self._recent: tuple[tuple[int, float], Matrices] | None = None

    @cached_property
    def entries(self) -> Ints:
        """The entry of each edge."""
        space, edges = self._space, self._space.edges
        first = space.first_row[space.row_agent[edges.row]]
        ends = (first + edges.target, edges.row - first) if self._reverse else edges[:2]
        return find_entries(self.passive.logarithmic, *ends)

    def at(self, t: int, lam: float) -> Matrices:
        """For the step that arrives at time ``t``. Each move's weight is q × exp(reward / λ)."""
        space, payoffs, recent = self._space, self._space.problem.payoffs, self._recent
        if not payoffs.on_moves:
            return self.passive
        if recent is None or recent[0] != (payoffs.periods[t], lam):
            stencil, pairs, swaps = (
                self.passive.logarithmic,
                payoffs.apart(t, swaps=True),
                self._swaps,
            )
            if by_chance := list(space.problem.uncontrolled):
                pairs[by_chance] = pairs[:, by_chance] = False
            if swaps is None or (swaps.pairs != pairs).any():
                swaps = self._swaps = Swaps(space, stencil, pairs)
            if payoffs.moves:
                stencil = stencil._replace(weight=stencil.weight.copy())
                stencil.weight[self.entries] += edge_rewards(space, t) / lam
            stencil = self._standing(stencil, t, lam) if by_chance else stencil
            matrices = Matrices(stencil, swaps if pairs.any() else None)
            recent = self._recent = (payoffs.periods[t], lam), matrices
        return recent[1]

    def _standing(self, stencil: Stencil, t: int, lam: float) -> Stencil:
        """Make the uncontrolled agents' rows lead to themselves.

        Backward, a row keeps its entries, so that the mass on each is still that of a move.
        """
        space, edges, n_rows = self._space, self._space.edges, len(self._space.row_state)
        means = np.bincount(edges.row, np.exp(edges.log_passive) * edge_rewards(space, t), n_rows)
        rows, shares = (
            np.arange(n_rows).repeat(np.diff(stencil.start)),
            self.passive.logarithmic.weight,
        )
        if self._reverse:
            shares = np.where(np.diff(rows, prepend=-1), 0.0, -np.inf)
        agents = space.row_agent[rows]
        stands = np.isin(agents, space.problem.uncontrolled)
        return stencil._replace(
            column=np.where(stands, rows - space.first_row[agents], stencil.column).astype(
                np.uint32
            ),
            weight=np.where(stands, shares + means[rows] / lam, stencil.weight),
        )


def edge_rewards(space: JointSpace, t: int) -> Floats:
    """What the move tables pay for each edge of a space, on arrival at time ``t``."""
    edges, agents = space.edges, space.row_agent[space.edges.row]
    ends = space.row_state[edges.row], space.row_state[space.first_row[agents] + edges.target]
    return space.problem.payoffs.move_rewards(t, agents, *ends)


class Transitions:
    """What the recursions of one space have in common, whatever their λ."""

    def __init__(self, space: JointSpace) -> None:
        self.space, self.rewards = space, JointRewards(space)

    @cached_property
    def backward(self) -> Direction:
        """Rows are the places that moves leave."""
        return Direction(self.space, reverse=False)

    @cached_property
    def _reversed(self) -> Direction:
        return Direction(self.space, reverse=True)

    def forward(self, t: int, lam: float | None, shape: Ints) -> Matrices:
        """The transposed matrices, for the step at time ``t`` from a table of this shape.

        Without ``lam``, they hold q alone.
        """
        shapes = self.space.shapes
        whole = self._reversed.passive if lam is None else self._reversed.at(t + 1, lam)
        if (shape == shapes[-2]).all():
            return whole
        stencil = whole.logarithmic
        known = stencil.column < shape.repeat(np.diff(stencil.start[stencil.first_row]))
        weight = np.where(known, stencil.weight, -np.inf)
        return Matrices(stencil._replace(column=stencil.column * known, weight=weight), whole.swaps)

    @cached_property
    def alike_from(self) -> np.ndarray:
        """For each time, the earliest from which all up to it have its shape and its rewards."""
        shapes, periods = self.space.shapes, self.space.problem.payoffs.periods
        changes = np.diff(np.column_stack([shapes, periods]), axis=0, prepend=-1).any(axis=1)
        return np.maximum.accumulate(np.arange(len(shapes)) * changes)

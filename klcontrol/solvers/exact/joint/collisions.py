"""Which joint states and joint moves of a space the separations rule out."""

from functools import cached_property
from itertools import combinations

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from klcontrol.model.joint_states import JointSpace
from klcontrol.solvers.exact.joint.stencil import Stencil, find_entries
from klcontrol.solvers.exact.joint.swaps import Walk


class Apart:
    """The joint states in which one of the ``pairs`` (agent, agent) shares a state."""

    def __init__(self, space: JointSpace, pairs: Bools) -> None:
        self.pairs, self._space = pairs, space

    def fill(self, values: Floats, shape: Ints, filler: float, first: int, end: int) -> None:
        """Overwrite them in a table of this ``shape``, in the places ``first:end`` of agent 0."""
        space, table = self._space, values.reshape(shape)[first:end]
        for agent, other in combinations(range(len(shape)), 2):
            if self.pairs[agent, other]:
                row = space.first_row[agent] + (0 if agent else first)
                places = space.place_of[other, space.row_state[row : row + table.shape[agent]]]
                index: list[slice | Ints] = [slice(None)] * len(shape)
                index[agent] = shared = np.flatnonzero(places < shape[other])
                index[other] = places[shared]
                table[tuple(index)] = filler


class Swaps:
    """The entries of a stencil by which one of the ``pairs`` (agent, agent) would swap."""

    def __init__(self, space: JointSpace, stencil: Stencil, pairs: Bools) -> None:
        self.pairs, self._space, self._stencil = pairs, space, stencil

    @cached_property
    def reverse(self) -> Ints:
        """(agent, entry): that agent's entry for the same move backward, or -1."""
        space, stencil = self._space, self._stencil
        entries = np.flatnonzero(stencil.weight > -np.inf)
        rows = np.searchsorted(stencil.start, entries, "right") - 1
        agents, sources = space.row_agent[rows], space.row_state[rows]
        targets = space.row_state[space.first_row[agents] + stencil.column[entries]]
        reverse = np.full((len(self.pairs), len(stencil.weight)), -1)
        for agent, places in enumerate(space.place_of):
            meets = np.maximum(places[sources], places[targets]) < space.shapes[-1, agent]
            meets &= self.pairs[agent, agents] & (sources != targets)
            back = space.first_row[agent] + places[targets[meets]], places[sources[meets]]
            reverse[agent, entries[meets]] = find_entries(stencil, *back)
        return reverse

    @cached_property
    def _extra_columns(self) -> Ints:
        """(agent, other): the most that fixing the first adds to the axis of the second."""
        by_row = np.add.reduceat(self.reverse >= 0, self._stencil.start[:-1], axis=1)
        return np.maximum.reduceat(by_row, self._stencil.first_row[:-1], axis=1).T

    def walk(self, before: Ints, after: Ints, apart: Apart | None, order: Ints) -> Walk:
        """What the kernel needs for a step between two shapes, with the agents in this order."""
        space, both = self._space, np.ix_(order, order)
        return Walk(
            space.first_row[order],
            before[order],
            after[order],
            np.ascontiguousarray(before[order] + self._extra_columns[both].cumsum(axis=0)),
            self.reverse[order],
            space.row_state,
            np.ascontiguousarray((apart.pairs if apart else self.pairs & False)[both]),
            space.place_of[order[-1]],
        )

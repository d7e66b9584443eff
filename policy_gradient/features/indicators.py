"""The ``natural`` learner's features of a stag hunt: indicators, with one θ for each time step."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from inference.support.arrays import Ints
from inference.support.compiled import kernel
from klcontrol.model.problem import Problem
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.base import MAX_CENTRALIZED_HUNTERS, MAX_WEIGHTS, HuntFeatures, Terms
from policy_gradient.features.sight import HARE, HUNTER, STAG, moves_from, window_terms


class OccupancyFeatures(HuntFeatures):
    """Centralized: the cells that each hunter, each pair of hunters and the whole team are on.

    The team's indicators alone can express p*. The others carry what is learned in one state over
    to those that no rollout has visited. Cells within reach are numbered in grid order, and all
    others share one more number. Numbers a ≤ b ≤ c are the group C(a, 1) + C(b+1, 2) + C(c+2, 3).
    """

    name = "occupancy"
    independent = False
    timed = True
    needs = ("shape", "horizon", "hunters", "hares", "stags", "walls")

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        few = isinstance(problem, StagHunt) and problem.n_agents <= MAX_CENTRALIZED_HUNTERS
        return few and cls(problem, (0, 0)).size * problem.horizon <= MAX_WEIGHTS

    @cached_property
    def _numbers(self) -> Ints:
        cells = np.flatnonzero(moves_from(self.game, self.game.starts) <= self.game.horizon)
        numbers = np.full(self.game.is_open.size, len(cells), np.int32)
        numbers[cells] = np.arange(len(cells))
        return numbers

    @cached_property
    def _groups(self) -> list[int]:
        """How many groups there are of each size that has indicators."""
        places = int(self._numbers.max()) + 1
        sizes = sorted({1, min(2, self.game.n_agents), self.game.n_agents})
        return [math.comb(places + size - 1, size) for size in sizes]

    @property
    def blocks(self) -> dict[str, tuple[int, ...]]:
        names = ("cells", "pairs", "teams")
        return {name: (count,) for name, count in zip(names, self._groups, strict=False)}

    def terms(self, states: Ints) -> Terms:
        n_terms = math.comb(self.game.n_agents + 1, 2) + (self.game.n_agents > 2)
        index = np.empty((len(states), n_terms), np.int32)
        pairs_at, teams_at = self._groups[0], sum(self._groups[:2])
        _occupancy_terms(states, self._numbers, pairs_at, teams_at, index)
        return Terms(np.arange(0, index.size + 1, index.shape[1]), index.ravel())


@kernel
def _occupancy_terms(
    states: Ints, numbers: Ints, pairs_at: int, teams_at: int, index: Ints
) -> None:
    n_hunters = states.shape[1]
    for row in range(len(states)):
        # The first terms are the hunters' own numbers, sorted by insertion.
        for hunter in range(n_hunters):
            number = numbers[np.uint64(states[row, hunter])]
            for k in range(hunter):
                index[row, k], number = min(index[row, k], number), max(index[row, k], number)
            index[row, hunter] = number
        end = np.uint64(n_hunters)
        for second in range(1, n_hunters):
            b = index[row, second]
            for first in range(second):
                index[row, end] = pairs_at + index[row, first] + (b * (b + 1) >> 1)
                end += np.uint64(1)
        if n_hunters > 2:
            c = index[row, 2]
            team = index[row, n_hunters] - pairs_at + c * (c + 1) * (c + 2) // 6
            if n_hunters > 3:
                d = index[row, 3]
                team += d * (d + 1) * (d + 2) * (d + 3) // 24
            index[row, end] = teams_at + team


class SightFeatures(HuntFeatures):
    """Distributed: what is where around a candidate cell, and how that bears on the hunt.

    Distances count moves, walls aside; one past the window's corner means "none in sight". Each
    stag in sight sets one of ``stag_hunts``: by whether a quorum of others is as near to it as the
    hunter, by the hunter's own distance, and by that of the last partner that it would need.
    """

    name = "sight"
    independent = True
    timed = True

    @property
    def blocks(self) -> dict[str, tuple[int, ...]]:
        distances = sum(self.vision) + 1
        seen = dict.fromkeys(("hares", "stags", "hunters"), self.window)
        hunts = (2, distances, distances + 1)
        return {**seen, "nearest_hare": (distances + 1,), "stag_hunts": hunts}

    @cached_property
    def _places(self) -> tuple[Ints, ...]:
        """For each term of the window: its kind, and how far down and right of the centre it is."""
        return tuple(np.indices((3, *self.window)).reshape(3, -1) - np.vstack([0, *self.vision]))

    def terms(self, states: Ints) -> Terms:
        seen = window_terms(self.game, self.vision, states)
        room = 2 * len(seen.ids) + len(seen.start)
        out = Terms(np.zeros_like(seen.start), np.empty(room, np.int32))
        _add_relations(seen, self._places, self.game.quorum, sum(self.vision) + 1, out)
        return Terms(out.start, out.ids[: out.start[-1]].copy())


@kernel
def _add_relations(sight: Terms, places: Any, quorum: int, far: int, out: Terms) -> None:
    (seen_start, seen), (kinds, downs, rights), (start, index) = sight, places, out
    end, at_distance = 0, np.empty(far + 1, np.int64)
    for row in range(len(start) - 1):
        nearest_hare = far
        for k in range(seen_start[row], seen_start[row + 1]):
            term = seen[k]
            index[end] = term
            end += 1
            own = abs(downs[term]) + abs(rights[term])
            nearest_hare = min(nearest_hare, own if kinds[term] == HARE else far)
            if kinds[term] != STAG:
                continue
            at_distance[:] = 0
            for j in range(seen_start[row], seen_start[row + 1]):
                other = seen[j]
                gap = abs(downs[other] - downs[term]) + abs(rights[other] - rights[term])
                at_distance[min(gap, far)] += kinds[other] == HUNTER
            heads = partner = rivals = 0
            for distance in range(far):
                heads += at_distance[distance]
                partner += heads < quorum - 1
                rivals |= (heads >= quorum) & (distance <= own)
            index[end] = len(kinds) + (far + 1) * (1 + rivals * far + own) + partner
            end += 1
        index[end] = len(kinds) + nearest_hare
        end += 1
        start[row + 1] = end

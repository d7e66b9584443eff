"""The search among policies that ignore the time.

A step adds to each logit its advantage, averaged over the visits to its state. That is the natural
gradient, and at full length it is soft policy iteration. But a state's moves at one time change its
visits at others, so a step is kept only if it lowers the cost; its length adapts, and it has
momentum. Each start is climbed for a while, and the best one to the end.
"""

import math
from collections.abc import Iterator

import numpy as np

from comparisons.floors.projections import StationaryPolicy
from comparisons.floors.reverse.joint_graph import BYTES_PER_TERM, JointGraph
from inference.support.arrays import Floats, log_of, row_keys
from inference.support.logspace import log_softmax
from inference.support.progress import progress
from klcontrol.model.joint_states import joint_sums
from klcontrol.policies.protocol import Policy
from klcontrol.solvers.exact.policy import OptimalPolicy

_WORK = 2e8  # joint moves, over all steps of the search
_STEP_WORK = 5000  # a step's overhead
_HEATS = 10, 150  # the least and most steps for each start
_FINAL = 100, 3000
_RANDOM_STARTS = 12  # as far as the work allows
_TOLERANCE, _CALM_STEPS = 1e-12, 4  # so many steps in a row that gain so little end a climb
_MOMENTUM, _SHORTEST = 0.8, 1e-9
_BLUR = 1e-3  # the share of q in a start, so that any move can come back
_FINES = 3.0, 30.0, 1e3, 1e6  # of a forbidden move, in units of the largest reward
_GIVEN_WAY = 1e-9  # after the fines, a rarer move is never made


def search_stationary(optimum: OptimalPolicy, teachers: list[Policy]) -> tuple[Policy, bool]:
    """Return the best policy found, and whether its climb came to rest."""
    optimum.limits.check(
        BYTES_PER_TERM * optimum.space.step_terms.sum(), "this floor", "use a smaller game"
    )
    search = _Search(optimum)
    steps = _WORK / (search.graph.forbidden.size + _STEP_WORK)
    count = len(teachers) + 2 + int(np.clip(steps / _HEATS[1] - 20, 0, _RANDOM_STARTS))
    heat, final = int(np.clip(steps / 2 / count, *_HEATS)), int(np.clip(steps / 2, *_FINAL))
    value, best = -math.inf, search.log_passive
    with progress("Searching", 2 * count) as advance:
        for _, start in zip(range(count), search.starts(teachers), strict=False):
            if (found := search.from_start(start, heat))[0] > value:
                value, best = found
            advance(1)
        _, best, rested = search.climb(best, final)
    return StationaryPolicy(optimum.problem, row_keys(search.states), best), rested


class _Search:
    def __init__(self, optimum: OptimalPolicy) -> None:
        self.graph, self._stake = JointGraph(optimum), 1 + optimum.plan.largest_reward / optimum.lam
        self.states, self._rows = self.graph.timeless_rows()
        self.log_passive = joint_sums(optimum.problem.passive.log_moves(self.states))
        self.graph.fine(_FINES[-1] * self._stake)

    def starts(self, teachers: list[Policy]) -> Iterator[Floats]:
        """Each teacher's moves averaged over time; those of the first as they are; q; noise."""
        for teacher in teachers:
            flows = np.zeros(self.log_passive.shape)
            np.add.at(flows, self._rows, self.graph.flows(teacher))
            moves = log_softmax(log_of(flows))
            yield log_softmax(np.logaddexp(moves, math.log(_BLUR) + self.log_passive))
        yield teachers[0].log_moves(0, self.states)
        yield self.log_passive
        rng = np.random.default_rng(0)
        while True:
            yield log_softmax(self.log_passive + 3 * rng.normal(size=self.log_passive.shape))

    def from_start(self, log_moves: Floats, steps: int) -> tuple[float, Floats]:
        """Climb; where moves are forbidden, under rising fines, and then without the rare ones."""
        if self.graph.forbidden.any():
            for fine in _FINES:
                self.graph.fine(fine * self._stake)
                log_moves = self.climb(log_moves, steps)[1]
            log_moves = log_softmax(np.where(log_moves < math.log(_GIVEN_WAY), -np.inf, log_moves))
        return self.climb(log_moves, steps)[:2]

    def climb(self, log_moves: Floats, steps: int) -> tuple[float, Floats, bool]:
        """J and the policy after at most so many steps, and whether it came to rest."""
        here, length, calm = self.graph.slopes(self._rows, log_moves), 1.0, 0
        last: Floats | None = None
        for _ in range(steps):
            step = here.advantages * (length / here.visits[:, None])
            if last is not None:
                step += _MOMENTUM * last
            there = self.graph.slopes(self._rows, tried := log_softmax(log_moves + step))
            gain = there.value - here.value
            calm = calm + 1 if abs(gain) < _TOLERANCE * (1 + abs(here.value)) else 0
            if gain > 0:
                here, log_moves, length = there, tried, min(1.2 * length, 1.0)
                last = step if length < 1 else None
            else:
                length, last = length / (3 if last is None else 1.5), None
            if calm == _CALM_STEPS or length < _SHORTEST:
                return here.value, log_moves, True
        return here.value, log_moves, False

"""The search in a softmax class, by L-BFGS on the exact cost and its exact gradient.

Each start is climbed for a while, and the best one to the end.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from comparisons.floors.feature_classes import SoftmaxClass
from comparisons.floors.reverse.joint_graph import BYTES_PER_TERM, JointGraph
from comparisons.floors.softmax_fit import differences, scaled_basis, separate_choices
from comparisons.floors.visits import check_size
from inference.support.arrays import Floats
from inference.support.logspace import log_softmax
from inference.support.progress import progress
from klcontrol.model.joint_states import joint_sums
from klcontrol.policies.protocol import Policy, own_moves
from klcontrol.solvers.exact.policy import OptimalPolicy

MAX_WORK = 4e7  # of one score and gradient, in entries of the features
_TERM_WORK, _STEP_WORK = 8, 1e5  # of a joint move of a node; a step's overhead
_WORK = 4e9  # of the whole search
_HEATS = 20, 200  # the least and most scores for each start
_FINAL = 150, 3000
_NOISE = (1.0, 3.0, 10.0) * 8  # the sizes of random starts, as far as the work allows
_LESSON_ENTRIES, _LESSONS = 2e6, (8, 200)  # the least and most paths of a teacher
_BLUR = 0.02  # keeps θ where the gradient has not yet vanished


def imitations(family: SoftmaxClass, teachers: list[Policy]) -> list[Floats]:
    """A θ near each teacher."""
    count = int(np.clip(_LESSON_ENTRIES / family.entries / family.problem.horizon, *_LESSONS))
    rng = np.random.default_rng(0)
    return [family.imitate(teacher.sample_states(count, rng), _BLUR) for teacher in teachers]


def search_work(family: SoftmaxClass, optimum: OptimalPolicy) -> float:
    """About the work of one exact score and gradient."""
    counts, terms = optimum.space.counts[:-1], optimum.space.step_terms.sum()
    if not family.pooled:
        return float(counts.sum() * family.entries + _TERM_WORK * terms)
    orders = np.arange(1.0, optimum.problem.n_agents + 1).prod()
    return float(counts.max() * family.entries + _TERM_WORK * terms) / max(orders / 2, 1)


def search_softmax(
    family: SoftmaxClass, optimum: OptimalPolicy, fitted: Floats, teachers: list[Policy]
) -> tuple[Policy, bool]:
    """Return the best policy found, and whether its climb came to rest. Nothing is forbidden."""
    search = _Search(family, optimum, fitted)
    if not search.basis.size:
        return family.policy(fitted), True
    steps = _WORK / search.work
    further = _further_starts(family, optimum, search.basis)
    starts = [fitted, 0 * fitted, *imitations(family, teachers)]
    starts += islice(further, max(0, int(steps / 2 / _HEATS[1]) - len(starts)))
    heat, found = int(np.clip(steps / 2 / len(starts), *_HEATS)), []
    with progress("Searching", 2 * len(starts)) as advance:
        for start in starts:
            found.append(search.climb(start, heat))
            advance(1)
        best = min(found, key=lambda end: end[0])[1]
        _, theta, rested = search.climb(best, int(np.clip(steps / 2, *_FINAL)))
    return family.policy(theta), rested


def _further_starts(
    family: SoftmaxClass, optimum: OptimalPolicy, basis: Floats
) -> Iterator[Floats]:
    """Noise; and fits to single paths of p*, since a narrow class may do best on just one."""
    rng, seen = np.random.default_rng(0), set[bytes]()
    for size, path in zip(_NOISE, optimum.sample_states(len(_NOISE), rng), strict=True):
        if path.tobytes() not in seen:
            seen.add(path.tobytes())
            yield family.imitate(path[None], _BLUR)
        yield basis @ (size * rng.normal(size=basis.shape[1]))


class _Search:
    def __init__(self, family: SoftmaxClass, optimum: OptimalPolicy, fitted: Floats) -> None:
        problem = optimum.problem
        size = BYTES_PER_TERM * search_work(family, optimum) / _TERM_WORK
        optimum.limits.check(size, "this floor", "use a smaller game")
        self._graph = graph = JointGraph(optimum, pooled=family.pooled)
        layers, self._rows = graph.layers, np.arange(len(graph.forbidden))
        if family.pooled:
            states, self._rows = graph.timeless_rows()
            layers = [states]
        check_size(optimum, sum(map(len, layers)) * family.entries)
        parts = [family.actions(t, states) for t, states in enumerate(layers)]
        table, self._legal = map(np.concatenate, zip(*parts, strict=True))
        chances = np.exp(log_softmax(np.where(self._legal, table @ fitted, -np.inf)))
        self.basis = scaled_basis(separate_choices(table, chances, self._legal))
        usual = np.take_along_axis(table, chances.argmax(axis=2)[..., None, None], axis=2)
        self._table = differences(table, usual).reshape(-1, family.size)
        self._is_made = None  # (joint move, agent × move)
        if family.independent:
            every = own_moves(problem, np.arange(optimum.table_width))
            self._is_made = np.eye(problem.n_moves)[every].reshape(len(every), -1)
        self.work = table.size + _TERM_WORK * graph.forbidden.size + _STEP_WORK

    def _cost(self, step: Floats, start: Floats) -> tuple[float, Floats]:
        logits = (self._table @ (start + self.basis @ step)).reshape(self._legal.shape)
        log_moves = joint_sums(log_softmax(np.where(self._legal, logits, -np.inf)))
        value, advantages, _ = self._graph.slopes(self._rows, log_moves)
        slopes = np.exp(log_moves) * advantages
        if self._is_made is not None:
            slopes = slopes @ self._is_made
        return -value, -(slopes.ravel() @ self._table) @ self.basis

    def climb(self, start: Floats, steps: int) -> tuple[float, Floats, bool]:
        """The cost in nats and θ after about so many scores, and whether it came to rest."""
        from scipy.optimize import minimize

        options: Any = {"maxfun": steps, "maxcor": 40, "ftol": 1e-13, "gtol": 1e-8}
        origin = np.zeros(self.basis.shape[1])
        end = minimize(self._cost, origin, (start,), "L-BFGS-B", True, options=options)
        return float(end.fun), start + self.basis @ end.x, end.status != 1

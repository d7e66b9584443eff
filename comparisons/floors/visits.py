"""Where p* goes, which is all that a floor's fit reads from inside the exact solution.

The thesis's features ignore the time and the hunters' numbers, and p* treats all hunters alike. So
their fits pool the visits to a *formation*: a joint state, at any time and in any order of the
hunters. With four hunters that is a twentieth of the states of one step.
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from inference.support.errors import TooLargeError
from inference.support.progress import progress
from klcontrol.model.joint_states import joint_sums
from klcontrol.solvers.exact.policy import OptimalPolicy

MAX_FEATURE_ENTRIES = 5e7  # every Newton step goes through them all
_BYTES_PER_ENTRY = 56  # a fit holds up to seven copies
LOG_NEGLIGIBLE = -60.0  # states that p* visits more rarely add nothing to a likelihood
# A bit for each joint state at each time: whether p* can be there.
_supports: WeakKeyDictionary[OptimalPolicy, list[np.ndarray]] = WeakKeyDictionary()


def _log_occupancies(optimum: OptimalPolicy) -> Iterator[tuple[int, Floats]]:
    with progress("Fitting", optimum.space.counts[:-1].sum()) as advance:
        for t, log_chances, _ in optimum.joint_steps():
            yield t, log_chances
            advance(len(log_chances))


def visits(optimum: OptimalPolicy, log_least: float) -> Iterator[tuple[int, Ints, Floats]]:
    """Each time before T, the joint states likelier than ``log_least``, and their log chances."""
    for t, log_chances in _log_occupancies(optimum):
        numbers = np.flatnonzero(log_chances > log_least)
        yield t, optimum.space.states(t, numbers), log_chances[numbers]


def is_visited(optimum: OptimalPolicy, t: int, states: Ints) -> Bools:
    """Whether p* can be in each of these joint states at time ``t``."""
    if optimum not in _supports:
        steps = _log_occupancies(optimum)
        _supports[optimum] = [np.packbits(logs > -np.inf, bitorder="little") for _, logs in steps]
    numbers = optimum.space.numbers(t, states)
    return np.asarray((numbers >= 0) & (_supports[optimum][t][numbers // 8] >> numbers % 8 & 1 > 0))


class Formations:
    """The formations up to time ``last``, labelled from 0. ``states`` has each one, sorted."""

    def __init__(self, optimum: OptimalPolicy, last: int) -> None:
        self._optimum, self._joint, self._last = optimum, optimum.space, last
        check_size(optimum, 2 * self._joint.counts[last])  # states and labels
        # Hunters can wait, so the joint states of the last time include all earlier ones.
        states = np.sort(self._every_state(last), axis=1)
        self._labels = np.zeros(len(states), np.int64)
        for cells in states.T:
            keys = self._labels * (cells.max() + 1) + cells
            self._labels = np.unique(keys, return_inverse=True)[1]
        self.states = np.empty((self._labels.max() + 1, states.shape[1]), np.int64)
        self.states[self._labels] = states

    def _every_state(self, t: int) -> Ints:
        return self._joint.states(t, np.arange(int(self._joint.counts[t])))

    def labels(self, t: int) -> Ints:
        """The formation of each joint state at time ``t``."""
        if self._joint.counts[t] == len(self._labels):
            return self._labels
        return self._labels[self._joint.numbers(self._last, self._every_state(t))]

    def moves(self, t: int, states: Ints) -> tuple[Ints, Floats]:
        """Each joint move's place in ``labels(t + 1)``; and log q, (batch, agent, move)."""
        steps, log_passive = self._joint.moves(t, states)
        return joint_sums(steps), log_passive

    def visits(self) -> Iterator[tuple[int, Ints, Ints, Floats]]:
        """Each time, the formations that p* is in, a joint state for each, and their chances."""
        for t, log_visits in _log_occupancies(self._optimum):
            numbers = np.flatnonzero(log_visits > LOG_NEGLIGIBLE)
            labels, examples = self.labels(t)[numbers], np.empty(len(self.states), np.int64)
            examples[labels] = numbers
            chances = np.bincount(labels, np.exp(log_visits[numbers])).astype(np.float64)
            seen = np.flatnonzero(chances)
            yield t, seen, self._joint.states(t, examples[seen]), chances[seen]

    def visited(self) -> Ints:
        """The formations from which p* ever moves, in order."""
        seen = np.zeros(len(self.states), np.bool_)
        for _, labels, _, _ in self.visits():
            seen[labels] = True
        return np.flatnonzero(seen)


def check_size(optimum: OptimalPolicy, entries: float) -> None:
    """Refuse a fit whose tables have too many numbers."""
    advice = "use a smaller game or fewer features"
    if entries > MAX_FEATURE_ENTRIES:
        raise TooLargeError(
            f"fitting these features takes a table of {entries:.2g} numbers, and the limit is "
            f"{MAX_FEATURE_ENTRIES:.0g}; {advice}"
        )
    optimum.limits.check(_BYTES_PER_ENTRY * entries, "fitting these features", advice)

"""Checks that a callable is a function of the time and the state, as scoring takes it to be.

A few episodes are played, and their questions are put again: in another order, beside other
states, alone, and after each of many new starts. Only states that the policy reaches are used.

Answers are compared as logarithms, since small probabilities carry the forward KL. Two of them
agree if |log p - log p'| ≤ tolerance × (1 + |log p|). The wide tolerance is for answers in half
precision, and for batches of another size, for which libraries choose other kernels.
"""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.model.problem import Problem

EPISODES = 3  # few, since every step of them is asked about again several times
_RESTARTS = 20  # a fair coin at t = 0 falls alike in all of them once in a million times
_COPIES = 64  # of a state in which a move is certain, to catch one that was drawn
_SPOT_ROWS = 64  # of a large batch; a network takes about as long for them as for one
_KEPT_COLUMNS = 256  # of a wide answer, beside its likeliest moves
_HALF_PRECISION_BITS = 11
# A tolerance, and the probability below which differences do not count.
_NARROW, _WIDE = (1e-3, 1e-30), (0.06, 1e-4)

_RANDOM = (
    "it draws random numbers or remembers earlier calls, as with dropout left on, a recurrent "
    "state or a coin drawn at t=0"
)
_DRAWN = (
    "it returns the one-hot of a sampled move, or chooses by a coin or a memory; return the "
    "probabilities that the move is drawn from"
)
_BATCH = (
    "it depends on the rest of the batch, as with batch normalisation in training mode or a "
    "recurrent state"
)
_EITHER = (
    "it depends on chance, on earlier calls or on the batch, as with dropout left on, a coin drawn "
    "at t=0, a recurrent state or batch normalisation"
)


class Answer(NamedTuple):
    """Some ``columns`` of what a policy returned at time ``t``, flattened to (state, column)."""

    t: int
    states: Ints
    columns: Ints | slice
    values: Floats

    @classmethod
    def of(cls, t: int, states: Ints, table: Floats) -> "Answer":
        flat = table.reshape(len(states), -1)
        if flat.shape[1] <= _KEPT_COLUMNS:
            return cls(t, states.copy(), slice(None), flat.copy())
        spaced = np.arange(0, flat.shape[1], -(-flat.shape[1] // _KEPT_COLUMNS))
        columns = np.append(spaced, flat.argmax(axis=1))
        return cls(t, states.copy(), columns, flat[:, columns])

    @classmethod
    def spot(cls, t: int, states: Ints, table: Floats) -> "Answer":
        """Some rows of a large batch, last first."""
        rows = slice(None, None, -max(2, -(-len(states) // _SPOT_ROWS)))
        return cls.of(t, states[rows], table[rows])

    def rows(self, rows: list[int]) -> "Answer":
        return Answer(self.t, self.states[rows], self.columns, self.values[rows])


class Repeater(NamedTuple):
    """Puts questions to ``ask(t, states)`` again, and refuses it if an answer changes."""

    ask: Callable[[int, Ints], Floats]
    problem: Problem
    log: bool

    def check_episodes(self, answers: list[Answer]) -> None:
        """Check the answers at each step of ``EPISODES`` episodes."""
        # The start comes later, so that a new coin is not blamed on the batch.
        for answer in reversed(answers[1:]):
            self._repeat(answer, _NARROW, _RANDOM)
        for answer in answers[1:]:
            self._repeat(answer.rows([0]), _NARROW, _BATCH, answer.states[[0] * EPISODES])
        alone = {}
        for answer in answers:
            last = answer.rows([-1])
            alone[answer.t] = last._replace(values=self._repeat(last, _WIDE, _EITHER).copy())
        for restart in range(_RESTARTS):
            # A coin may show only later, most likely by the last step.
            later = len(answers) - 1 if restart % 2 else restart * len(answers) // _RESTARTS
            for t in sorted({0, max(later, min(1, len(answers) - 1))}):
                self._repeat(alone[t], _NARROW, _RANDOM)
        certain = [a for a in alone.values() if (a.values == (0.0 if self.log else 1.0)).any()]
        for answer in certain[:: len(certain) // _RESTARTS + 1]:
            copies = _COPIES if answer.values.shape[1] < _KEPT_COLUMNS // 2 else EPISODES
            self._repeat(answer.rows([0] * copies), _WIDE, _EITHER)

    def check_rows(self, answer: Answer) -> None:
        """Check part of a large batch, which holds states that a few episodes miss."""
        self._repeat(answer, _WIDE, _EITHER)

    def _repeat(
        self, first: Answer, within: tuple[float, float], cause: str, batch: Ints | None = None
    ) -> Floats:
        """Ask again about the states of ``first``, which may be the first rows of ``batch``."""
        batch = first.states if batch is None else batch
        try:
            table = self.ask(first.t, batch)
        except Exception as error:
            what = f"answered once, but failed when asked again in a batch of {len(batch)}"
            self._refuse(first, 0, f"{what} ({type(error).__name__}: {error})", _EITHER, error)
        again = table.reshape(len(batch), -1)[: len(first.states), first.columns]
        if again.tobytes() == first.values.tobytes():
            return again
        both = np.stack([first.values, again])
        digits = np.ldexp(np.frexp(both[np.isfinite(both)])[0], _HALF_PRECISION_BITS)
        tolerance, negligible = _WIDE if (digits % 1 == 0).all() else within
        with np.errstate(all="ignore"):
            chances = np.exp(both) if self.log else both
            logs = np.log(chances + negligible)
            excess = abs(logs[0] - logs[1]) - tolerance * (1 + abs(logs[0]))
        if not (excess <= 0).all():
            row, column = np.unravel_index(excess.argmax(), excess.shape)
            before, after = chances[:, row, column]
            what = f"gave a move probability {before:.4g}, and {after:.4g} when asked again"
            self._refuse(first, int(row), what, _DRAWN if np.isin(chances, (0, 1)).all() else cause)
        return again

    def _refuse(
        self, first: Answer, row: int, what: str, cause: str, error: Exception | None = None
    ) -> NoReturn:
        raise ValueError(
            f"at time step t={first.t}, state {self.problem.describe(first.states[row])}, the "
            f"policy {what}: {cause}. A callable must be a function of t and positions alone; "
            "put a network in evaluation mode"
        ) from error

"""Checks that a callable is a function of its arguments, as scoring takes it to be.

A few episodes are played, and their questions are put again: in another order, beside other
states, alone, and after each of many new starts. Only states that the policy reaches are used.
A *question* is a row of whole numbers: a joint state, and whatever else the callable is shown.

Answers are compared as logarithms, since small probabilities carry the forward KL. Two of them
agree if |log p - log p'| ≤ tolerance × (1 + |log p|). The wide tolerance is for answers in half
precision, and for batches of another size, for which libraries choose other kernels.
"""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.policies.users.checks import Asked, Reply
from klcontrol.policies.users.outputs import has_few_bits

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
    "it returns a sampled move or its one-hot, or chooses by a coin or a memory; return the "
    "probabilities that the move is drawn from, or the likeliest move"
)
_BATCH = (
    "it depends on the rest of the batch, as with batch normalisation in training mode or a "
    "recurrent state"
)
_EITHER = (
    "it depends on chance, on earlier calls or on the batch, as with dropout left on, a coin drawn "
    "at t=0, a recurrent state or batch normalisation"
)
_ADAPTERS = (
    "A callable must be a function of its arguments alone; put a network in evaluation mode. For a "
    "recurrent policy use klcontrol.history_policy(f), where f(t, paths) starts from a fresh state "
    "on every call; for a coin drawn once an episode, mixture; and for agents that see each "
    "other's draws, autoregressive_policy"
)


class Answer(NamedTuple):
    """Some ``columns`` of what a policy returned at time ``t``, flattened to (question, column)."""

    t: int
    questions: Ints
    columns: Ints | slice
    values: Floats
    log: bool

    @classmethod
    def of(cls, t: int, questions: Ints, reply: Reply, rows: slice = slice(None)) -> "Answer":
        flat = reply.table.reshape(len(questions), -1)[rows]
        columns: Ints | slice = slice(None)
        if flat.shape[1] > _KEPT_COLUMNS:
            spaced = np.arange(0, flat.shape[1], -(-flat.shape[1] // _KEPT_COLUMNS))
            columns = np.append(spaced, flat.argmax(axis=1))
        return cls(t, questions[rows].copy(), columns, flat[:, columns].copy(), reply.log)

    @classmethod
    def spot(cls, t: int, questions: Ints, reply: Reply) -> "Answer":
        """Some rows of a large batch, last first."""
        step = max(2, -(-len(questions) // _SPOT_ROWS))
        return cls.of(t, questions, reply, slice(None, None, -step))

    def rows(self, rows: list[int]) -> "Answer":
        return self._replace(questions=self.questions[rows], values=self.values[rows])


class Repeater(NamedTuple):
    """Puts questions to ``ask(t, questions)`` again, and refuses it if an answer changes."""

    ask: Callable[[int, Ints], Reply]
    where: Callable[[int, Ints], Asked]

    def check_episodes(self, answers: list[Answer]) -> None:
        """Check the answers of ``EPISODES`` episodes, in the order in which they came."""
        # The start comes later, so that a new coin is not blamed on the batch.
        for answer in reversed(answers[1:]):
            self._repeat(answer, _NARROW, _RANDOM)
        for answer in answers[1:]:
            self._repeat(answer.rows([0]), _NARROW, _BATCH, answer.questions[[0] * EPISODES])
        alone = []
        for answer in answers:
            last = answer.rows([-1])
            alone.append(last._replace(values=self._repeat(last, _WIDE, _EITHER).copy()))
        for restart in range(_RESTARTS):
            # A coin may show only later, most likely by the last step.
            later = len(answers) - 1 if restart % 2 else restart * len(answers) // _RESTARTS
            for k in sorted({0, max(later, min(1, len(answers) - 1))}):
                self._repeat(alone[k], _NARROW, _RANDOM)
        certain = [a for a in alone if (a.values == (0.0 if a.log else 1.0)).any()]
        for answer in certain[:: len(certain) // _RESTARTS + 1]:
            copies = _COPIES if answer.values.shape[1] < _KEPT_COLUMNS // 2 else EPISODES
            self._repeat(answer.rows([0] * copies), _WIDE, _EITHER)

    def check_rows(self, answer: Answer) -> None:
        """Check part of a large batch, which holds states that a few episodes miss."""
        self._repeat(answer, _WIDE, _EITHER)

    def _repeat(
        self, first: Answer, within: tuple[float, float], cause: str, batch: Ints | None = None
    ) -> Floats:
        """Put the questions of ``first`` again, which may be the first rows of ``batch``."""
        batch = first.questions if batch is None else batch
        try:
            table, log, given = self.ask(first.t, batch)
        except Exception as error:
            what = f"answered once, but failed when asked again in a batch of {len(batch)}"
            self._refuse(first, 0, f"{what} ({type(error).__name__}: {error})", _EITHER, error)
        again = table.reshape(len(batch), -1)[: len(first.questions), first.columns]
        if again.tobytes() == first.values.tobytes():
            return again
        rough = has_few_bits(given.astype(np.float64), _HALF_PRECISION_BITS)
        tolerance, negligible = _WIDE if rough else within
        with np.errstate(all="ignore"):
            both = ((first.values, first.log), (again, log))
            chances = np.stack([np.exp(values) if logs else values for values, logs in both])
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
        self.where(first.t, first.questions).refuse(row, f"{what}: {cause}. {_ADAPTERS}", error)

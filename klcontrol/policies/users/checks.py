"""Users' numbers for each move, checked and turned into log-probabilities.

Rows are renormalised; no probability is clipped.
"""

import math
from typing import NamedTuple, NoReturn

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, log_of
from inference.support.compiled import kernel
from inference.support.logspace import log_softmax, log_sum
from klcontrol.model.chance import with_chance
from klcontrol.model.dynamics import Passive
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import of_moves, own_moves
from klcontrol.policies.users.outputs import Scale, has_few_bits

SUM_TOLERANCE = 0.01  # wide enough for rounding in float16, and far too narrow for logits
_BFLOAT16_BITS = 8
_WIDE = 16  # moves
_MASKED = -745  # no double holds the probability of a smaller logarithm, such as a mask of -1e9


class Reply(NamedTuple):
    """Probabilities or, if ``log``, their logarithms; and the numbers as they were ``given``."""

    table: Floats
    log: bool
    given: np.ndarray

    @classmethod
    def of(cls, given: np.ndarray, scale: Scale) -> "Reply":
        table = given.astype(np.float64, order="C", copy=scale != "probabilities")
        if scale == "logits":
            peaks = table.max(axis=-1, keepdims=True)
            if np.isfinite(peaks).all():
                table = log_softmax(table - peaks)
            else:  # the faulty rows stay as they are, to be refused by name
                sound = np.isfinite(peaks[..., 0])
                table[sound] = log_softmax(table[sound] - peaks[sound])
        return cls(table, scale != "probabilities", given)


def answered_agents(problem: Problem) -> list[int]:
    """For how many agents a policy may answer: the controlled ones, or all."""
    return sorted({len(problem.controlled), problem.n_agents} - {0})


class Asked(NamedTuple):
    """Where a policy was asked: about all agents, or about one ``agent``."""

    problem: Problem
    t: int
    states: Ints
    agent: int | None = None

    def refuse(self, row: int, what: str, error: Exception | None = None) -> NoReturn:
        state = self.problem.describe(self.states[row])
        raise ValueError(f"at time step t={self.t}, state {state}, the policy {what}") from error

    def check(self, wrong: Bools, values: np.ndarray, what: str, by_agent: bool) -> None:
        """Refuse the first of ``values`` that is ``wrong``. ``what`` has {value} and {whose}."""
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0])
            whose = f" for {self.problem.agent_noun} {self.agent or first[1]}" if by_agent else ""
            self.refuse(first[0], what.format(value=values[first], whose=whose))

    def left_to_chance(self, reply: Reply) -> Reply:
        """The reply for all agents, in which the uncontrolled ones follow q."""
        problem, table = self.problem, reply.table
        if not problem.uncontrolled:
            return reply
        if table.shape[1:] == (problem.n_moves,):  # the joint moves of one agent are its own
            table = table[:, None]
        return reply._replace(table=with_chance(problem, self.states, table, reply.log))

    def log_probabilities(self, reply: Reply) -> Floats:
        """Check a table (batch, agent, move) or (batch, joint move). Logarithms are overwritten."""
        table, log, _ = reply
        # One full row of q widens every answer, so columns that hold nothing are not worked on.
        if table.ndim == 3 and table.shape[-1] > _WIDE:
            width = int(self.problem.passive.widths(self.states).max())
            if (table[..., width:] == (-np.inf if log else 0.0)).all():
                found = np.full(table.shape, -np.inf)
                found[..., :width] = self._normalised(table[..., :width].copy(), log)
                return found
        return self._normalised(table, log)

    def _normalised(self, table: Floats, log: bool) -> Floats:
        own, problem = table.ndim == 3, self.problem
        self.check(np.isnan(table), table, "returned NaN{whose}", own)
        if log:
            self.check(table == np.inf, table, "returned +inf{whose}", own)
            with np.errstate(over="ignore"):
                sums = np.exp(log_sum(table))
            hint = "; log=True takes normalised log-probabilities, and logits=True any logits"
        else:
            hint = "; pass logits=True for logits, or log=True for log-probabilities"
            negative = "returned the negative probability {value:.6g}{whose}"
            self.check(table < 0, table, negative + hint, own)
            sums = table @ np.ones(table.shape[-1])
        if (off := abs(sums - 1) > SUM_TOLERANCE).any() and has_few_bits(table, _BFLOAT16_BITS):
            # A few roundings, each in proportion to a typical log-probability.
            off &= abs(sums - 1) > 2.0 ** (1 - _BFLOAT16_BITS) * (2 + math.log(table.shape[-1]))
        unnormalised = "returned probabilities that sum to {value:.6g}{whose}, not to one"
        self.check(off, sums, unnormalised + hint, own)

        table = table if log else log_of(table)
        missing = self._log_passive(table.shape[-1] if own else None) == -np.inf
        if (lands := problem.blocked_move_lands) is not None:
            merge_blocked(table, missing, lands)
        elif missing.any():
            ruled_out = missing if own else joint_sums(missing)
            if (used := np.argwhere(ruled_out & (table > _MASKED))).size:
                row, move = used[0, [0, -1]]
                if not own:
                    moves = own_moves(problem, move)
                    move = moves[of_moves(missing[row], moves).argmax()]
                self.refuse(row, f"gives probability to move {move}, which does not exist there")
            table[ruled_out] = -np.inf
        return log_softmax(table)

    def _log_passive(self, width: int | None) -> Floats:
        if self.agent is None:
            return self.problem.passive.log_moves(self.states, width)
        # For the one agent alone, or each of many would pay for all.
        own, dynamics = slice(self.agent, self.agent + 1), self.problem.dynamics
        alone = dynamics._replace(first_row=dynamics.first_row[own])
        passive = Passive(alone, self.problem.starts[own])
        return passive.log_moves(self.states[:, own], width)


def merge_blocked(log_probs: Floats, blocked: Bools, lands: int) -> None:
    """Count the ``blocked`` moves (batch, agent, move) toward the move ``lands``, in place.

    ``log_probs`` is contiguous, and of that shape or (batch, joint move).
    """
    batch, n_agents, n_moves = blocked.shape
    if log_probs.ndim == 3:
        _merge(log_probs.reshape(-1, 1, n_moves, 1), blocked.reshape(-1, n_moves), lands)
        return
    for agent in range(n_agents):
        by_move = log_probs.reshape(
            batch, n_moves**agent, n_moves, n_moves ** (n_agents - agent - 1)
        )
        _merge(by_move, blocked[:, agent].copy(), lands)


@kernel
def _merge(table: Floats, blocked: Bools, lands: int) -> None:
    for row, move in np.ndindex(blocked.shape):
        if blocked[row, move] and move != lands:
            for i, j in np.ndindex(table.shape[1], table.shape[3]):
                merged = np.logaddexp(table[row, i, lands, j], table[row, i, move, j])
                table[row, i, lands, j], table[row, i, move, j] = merged, -np.inf

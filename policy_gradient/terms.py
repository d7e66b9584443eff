"""A problem's rewards as plain arrays, and a problem from such arrays.

Saved policies hold their problem in this form, and a learner its estimate of the rewards.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.model.move_terms import MoveTable, Separation
from klcontrol.model.payoffs import Payoffs
from klcontrol.model.problem import Problem
from klcontrol.model.rewards import (
    MoveReward,
    NoCollisions,
    QuorumReward,
    Reward,
    StateReward,
    TableReward,
)
from klcontrol.model.terms import Quorums, Table


class RewardTerms(NamedTuple):
    """The terms of ``Payoffs``."""

    own: list[Table]
    moves: list[MoveTable]
    tables: list[Table]
    quorums: Quorums
    separations: list[Separation]

    @classmethod
    def of(cls, problem: Problem) -> Self:
        paid = problem.payoffs
        return cls(paid.by_states.own, paid.moves, paid.tables, paid.quorums, paid.separations)

    @property
    def values(self) -> list[Any]:
        """What each table pays, and last the quorums."""
        tables: list[Table | MoveTable] = [*self.own, *self.moves, *self.tables]
        return [*(table.values for table in tables), self.quorums.reward]

    @property
    def forbids_jointly(self) -> bool:
        """Whether anything is forbidden that takes several agents."""
        return bool(self.separations) or any(np.isinf(table.values).any() for table in self.tables)

    def paying(self, values: list[Any]) -> Self:
        """The same terms with other ``values``."""
        given = iter(values)
        return self._replace(
            own=[table._replace(values=next(given)) for table in self.own],
            moves=[table._replace(values=next(given)) for table in self.moves],
            tables=[table._replace(values=next(given)) for table in self.tables],
            quorums=self.quorums._replace(reward=next(given)),
        )

    def rewards(self, n_states: Ints, timed: bool = True) -> list[Reward]:
        """Rewards that lay themselves out as these terms. Endless ones are not ``timed``."""

        def scope(agents: Ints, row: Ints) -> dict[str, Any]:
            times = np.flatnonzero(row >= 0)
            in_order = times[np.argsort(row[times], kind="stable")].tolist()
            everyone = np.array_equal(agents, np.arange(len(n_states)))
            return {"agents": None if everyone else agents, "times": in_order if timed else None}

        rewards: list[Reward] = []
        for agents, row, values in self.own:
            rewards.append(StateReward(_untimed(values), **scope(agents, row)))
        for table in self.moves:
            matrix = _move_matrix(table, n_states[table.agents[0]])
            rewards.append(MoveReward(matrix, **scope(table.agents, table.row)))
        for agents, row, values in self.tables:
            times = scope(agents, row)["times"]
            rewards.append(TableReward(agents.tolist(), _untimed(values), times=times))
        quorums = self.quorums
        for q, scored in enumerate(quorums.scored.T):
            who = scope(np.flatnonzero(quorums.members[quorums.team[q]]), scored - 1)
            rule = {"quorum": quorums.size[q], "each": quorums.each[q]}
            paid = _untimed(quorums.reward[scored, q])
            rewards.append(QuorumReward(quorums.state[q], paid, **rule, **who))
        for agents, scored, swaps in self.separations:
            rewards.append(NoCollisions(bool(swaps), **scope(agents, scored - 1)))
        return rewards


def with_terms(problem: Problem, terms: RewardTerms) -> Problem:
    """The problem's agents and horizon, with these terms for rewards."""
    rewards = terms.rewards(problem.dynamics.n_states, not problem.endless)
    return Problem(problem.dynamics, problem.starts, problem.horizon, rewards)


def constraints(problem: Problem) -> Payoffs:
    """Payoffs that forbid what the problem forbids, and pay nothing."""
    terms = RewardTerms.of(problem)
    barred = [np.where(values > -np.inf, 0.0, -np.inf) for values in terms.values]
    return with_terms(problem, terms.paying(barred)).payoffs


def _untimed(values: Floats) -> Any:
    return values[0] if len(values) == 1 else values


def _move_matrix(table: MoveTable, n_states: int) -> Any:
    from scipy.sparse import coo_array

    ends, values = np.divmod(table.keys[:-1], 2**32), table.values[:, :-1]
    matrices = [coo_array((row, ends), shape=(n_states, n_states)) for row in values]
    return matrices[0] if len(matrices) == 1 else np.stack([m.toarray() for m in matrices])

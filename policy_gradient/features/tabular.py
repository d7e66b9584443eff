"""Features for any problem: a weight for each state, and for each move if moves are paid for.

Their policies never take a step that is forbidden, or after which one could not be avoided. That
follows from what is forbidden alone, so it needs no rollouts, as walls need none.
"""

import math
from functools import cached_property
from itertools import combinations

import numpy as np

from inference.support.arrays import Bools, Ints, offsets
from inference.support.errors import TooLargeError, ZeroWeightError
from inference.support.limits import Limits
from klcontrol.model.horizons import EVERY_STEP, FIRST_EXIT
from klcontrol.model.joint_states import JointSpace
from klcontrol.model.payoffs import Payoffs
from klcontrol.model.problem import NO_FEASIBLE_PATH, Problem
from policy_gradient.features.base import MAX_WEIGHTS, FeatureSet, Terms
from policy_gradient.terms import RewardTerms, constraints

MAX_JOINT_MOVES = 4096
# Past these sizes, itineraries come closer to p*, and sooner.
SUITED_JOINT_MOVES, SUITED_WEIGHTS = 625, 1_000_000
SUITED_HORIZON = 10  # where only quorums are shared


def _stacked(columns: list[Ints]) -> Terms:
    ids = np.column_stack(columns).astype(np.int32)
    return Terms(np.arange(0, ids.size + 1, ids.shape[1]), ids.ravel())


def _joint_size(problem: Problem) -> tuple[float, float]:
    """The joint moves, and the joint states within reach times the steps."""
    moves = float(problem.n_moves) ** min(problem.n_agents, 64)
    return moves, JointSpace(problem).counts[-1] * problem.horizon


class JointFeatures(FeatureSet):
    """The state of each agent, of each pair and of the whole team, which can express p*.

    An agent's states within reach are numbered in order, and all others share one more number.
    """

    name = "joint"
    timed = True

    def __init__(
        self, game: Problem, vision: tuple[int, int], limits: Limits | None = None
    ) -> None:
        super().__init__(game, vision, limits)
        moves, weights = _joint_size(game)
        if moves > MAX_JOINT_MOVES or weights > MAX_WEIGHTS:
            raise TooLargeError(
                "natural keeps agents out of collisions and forbidden joint states by a table of "
                f"joint states, with at most {MAX_JOINT_MOVES:,} joint moves and {MAX_WEIGHTS:,} "
                f"states × steps; this problem has {moves:.3g} and {weights:.3g}. A finite "
                "penalty, such as a QuorumReward below 0, works for any number of agents"
            )
        self._space = space = JointSpace(game)
        search = 48 * space.counts[-1] * game.n_agents * game.n_moves * game.payoffs.forbids
        self.limits.check(search, "the search for dead ends", "use fewer states or agents")
        self._places = (space.shapes[-1] + 1).tolist()
        self._numbers = np.repeat(space.shapes[-1, :, None], game.dynamics.n_states.max(), axis=1)
        for agent, numbers in enumerate(self._numbers):
            reached = np.sort(space.row_state[space.rows(agent)])
            numbers[reached] = np.arange(len(reached))
        agents = range(game.n_agents)
        self._groups = {
            name: list(combinations(agents, size))
            for name, size in (("states", 1), ("pairs", 2), ("teams", len(agents)))
            if name != "teams" or size > 2
        }

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        terms, (moves, weights) = RewardTerms.of(problem), _joint_size(problem)
        small = moves <= SUITED_JOINT_MOVES and weights <= SUITED_WEIGHTS
        quorums = len(terms.quorums.size) > 0 and problem.horizon <= SUITED_HORIZON
        return terms.forbids_jointly or (small and (bool(terms.tables) or quorums))

    def _count(self, group: tuple[int, ...]) -> int:
        return math.prod(self._places[agent] for agent in group)

    @property
    def blocks(self) -> dict[str, tuple[int, ...]]:
        blocks = {name: (sum(map(self._count, groups)),) for name, groups in self._groups.items()}
        moves = (sum(self._places), self.game.n_moves)
        return {**blocks, "moves": moves} if self.game.payoffs.moves else {**blocks}

    def own_rows(self, agents: Ints, states: Ints) -> Ints:
        """Where agents' states stand in the blocks ``states`` and ``moves``."""
        return np.asarray(offsets(self._places)[agents] + self._numbers[agents, states])

    def _columns(self, states: Ints) -> list[Ints]:
        places = [numbers.take(own) for numbers, own in zip(self._numbers, states.T, strict=True)]
        columns, first = [], 0
        for group in (group for groups in self._groups.values() for group in groups):
            number = places[group[0]]
            for agent in group[1:]:
                number = number * self._places[agent] + places[agent]
            columns.append(first + number)
            first += self._count(group)
        return columns

    def terms(self, states: Ints) -> Terms:
        return _stacked(self._columns(states))

    def step_terms(self, before: Ints, states: Ints) -> Terms:
        game = self.game
        if not game.payoffs.moves:
            return self.terms(states)
        before = before.repeat(len(states) // len(before), axis=0)
        rows = self.own_rows(np.arange(game.n_agents), before)
        first = self.size - sum(self._places) * game.n_moves
        moves = first + rows * game.n_moves + game.passive.moves_between(before, states)[0]
        return _stacked([*self._columns(states), moves])

    @cached_property
    def _constraints(self) -> Payoffs:
        return constraints(self.game)

    def _allowed(self, t: int, before: Ints, states: Ints, viable: Bools) -> Bools:
        forbids = self._constraints
        allowed = np.append(viable, True)[self._space.numbers(t + 1, states)]
        for a, b in np.argwhere(np.triu(forbids.apart(t + 1, swaps=True))):
            allowed &= (before[:, a] != states[:, b]) | (before[:, b] != states[:, a])
        if any(table.values.any() for table in forbids.moves):
            agents = np.arange(self.game.n_agents)
            allowed &= ~forbids.move_rewards(t + 1, agents, before, states).any(axis=1)
        return np.asarray(allowed)

    @cached_property
    def _viable(self) -> list[Bools]:
        """By time and joint state, whether it is allowed and the horizon can still be reached."""
        game, space, forbids = self.game, self._space, self._constraints
        viable, agents = list[Bools](), np.arange(game.n_agents)
        for t in range(game.horizon, -1, -1):
            states = space.states(t, np.arange(int(space.counts[t])))
            free = forbids.by_states.total(t, states) == 0
            free &= ~forbids.colliding(t, states, None).any(axis=1)
            viable.insert(0, free)
            left = np.flatnonzero(free & (t < game.horizon))
            targets, log_q = game.passive.moves(states)
            # Most states are settled by the first few joint moves that are tried.
            for moves in np.ndindex((game.n_moves,) * game.n_agents):
                if not len(left):
                    break
                leads_on = (log_q[left[:, None], agents, moves] > -np.inf).all(axis=1)
                following = targets[left[:, None], agents, moves]
                left = left[~(leads_on & self._allowed(t, states[left], following, viable[1]))]
            free[left] = False
        if not viable[0][0]:
            raise ZeroWeightError(NO_FEASIBLE_PATH)
        return viable

    def allowed(self, t: int, before: Ints, states: Ints) -> Bools | None:
        if not self.game.payoffs.forbids:
            return None
        before = before.repeat(len(states) // len(before), axis=0)
        return self._allowed(t, before, states, self._viable[t + 1])


class DesirabilityFeatures(FeatureSet):
    """One agent's log z: the log of exp(return / λ) to be expected under q on arriving in a state.

    If moves are paid for, ``moves`` holds the reward of each step in nats, and log z the rest.
    """

    name = "desirability"

    def __init__(
        self, game: Problem, vision: tuple[int, int], limits: Limits | None = None
    ) -> None:
        super().__init__(game, vision, limits)
        self.timed, self._n_states = not game.endless, int(game.dynamics.n_states[0])

    @property
    def blocks(self) -> dict[str, tuple[int, ...]]:
        moves = {"moves": (self._n_states, self.game.n_moves)} if self.game.payoffs.moves else {}
        return {"log_z": (self._n_states,), **moves}

    def terms(self, states: Ints) -> Terms:
        return _stacked([states])

    def step_terms(self, before: Ints, states: Ints) -> Terms:
        if not self.game.payoffs.moves:
            return self.terms(states)
        return _stacked([states, self._n_states + self._move_numbers(before, states)])

    def _move_numbers(self, before: Ints, states: Ints) -> Ints:
        before = before.repeat(len(states) // len(before), axis=0)
        return before * self.game.n_moves + self.game.passive.moves_between(before, states)[0]

    @cached_property
    def _open(self) -> Bools:
        """(time, state, move): whether it is allowed. An endless problem has the one time."""
        game, forbids = self.game, constraints(self.game)
        states = np.arange(self._n_states)[:, None]
        targets, log_q = game.passive.moves(states)
        targets, log_q = targets[:, 0], log_q[:, 0]

        def free(t: int) -> Bools:
            paid = forbids.total(t, targets.reshape(-1, 1), states.repeat(game.n_moves, axis=0))
            return np.asarray((paid.reshape(log_q.shape) == 0) & (log_q > -np.inf))

        if game.endless:
            moves, viable = free(EVERY_STEP), np.full(len(states), game.criterion != FIRST_EXIT)
            exits = np.isin(states[:, 0], game.exits)
            # Toward an exit the viable states grow from it; otherwise, dead ends drop out.
            while ((found := (moves & viable[targets]).any(axis=1) | exits) != viable).any():
                viable = found
            by_time = [moves & viable[targets]]
        else:
            by_time, viable = [], np.ones(len(states), np.bool_)
            for t in range(game.horizon, 0, -1):
                by_time.insert(0, free(t) & viable[targets])
                viable = np.asarray(by_time[0].any(axis=1))
        if not viable[game.starts[0]]:
            raise ZeroWeightError(NO_FEASIBLE_PATH)
        return np.array(by_time)

    def allowed(self, t: int, before: Ints, states: Ints) -> Bools | None:
        if not self.game.payoffs.forbids and self.game.criterion != FIRST_EXIT:
            return None
        return np.asarray(self._open[t if self.timed else 0, before[:, 0]])

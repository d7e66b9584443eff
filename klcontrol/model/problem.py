"""A KL control problem for several agents.

Conventions, here and in every module that follows: ``states`` is (batch, agent) state numbers;
``positions`` is the same as users see it (grid cells in a stag hunt); a path holds x_0 … x_T;
the step taken at time t = 0 … T-1 leads to x_{t+1}; a move is an entry of the passive row.
"""

import math
import uuid
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from inference.graph import MAX_LOG_WEIGHT
from inference.support.arrays import Bools, Floats, Ints, checked_count, is_whole, read_only
from inference.support.errors import TooLargeError
from inference.support.inputs import as_array, as_label, label_key, listed
from klcontrol.model import horizons
from klcontrol.model.dynamics import Dynamics, Passive, check_no_dead_end, stack
from klcontrol.model.payoffs import Payoffs
from klcontrol.model.rewards import Reward
from klcontrol.model.terms import Terms

CERTIFIED, UNCERTIFIED = "joint move", "joint move, not certified"
MAX_HORIZON = 10_000
MAX_AGENTS = 100_000
LAM_RANGE = (1e-6, 1e9)
NO_FEASIBLE_PATH = (
    "the problem has no feasible path: every path enters a forbidden state, makes a forbidden move "
    "or collides"
)
NO_SAFE_POLICY = (
    "the problem has no feasible policy: whatever is done, the uncontrolled agents' moves leave "
    "some chance of a forbidden state, a forbidden move or a collision"
)


@dataclass(frozen=True, eq=False)
class Regime:
    """A label, the rule that chose the moves, and the path of states (T+1, M) that they gave.

    ``rule`` says "not certified" where a move is only the most probable that was found.
    ``tie`` says that another way through tied moves gives another label.
    """

    label: str
    rule: str
    tie: bool
    path: Ints


def regime_text(label: str | None, rule: str | None, tie: bool | None) -> str:
    """Write a label with how it came about."""
    return f"{label} (rule: {rule}{', decided by a tie' if tie else ''})"


def checked_lam(lam: object) -> float:
    """Return the temperature λ as a float, or say what is wrong with it."""
    if isinstance(lam, np.ndarray) and lam.ndim == 0:
        lam = lam.item()
    if isinstance(lam, bool) or not isinstance(lam, Real) or not 0 < float(lam) < math.inf:
        raise ValueError(f"lam (λ) must be a positive, finite number, got {lam!r}")
    if not LAM_RANGE[0] <= float(lam) <= LAM_RANGE[1]:
        raise ValueError(
            f"lam (λ) must lie between {LAM_RANGE[0]:g} and {LAM_RANGE[1]:g}, where double "
            f"precision resolves the weights; got {lam!r}"
        )
    return float(lam)


def check_reward_scale(largest_reward: float, lam: float) -> None:
    """Refuse a λ at which a reward would swamp log q."""
    if largest_reward / lam > MAX_LOG_WEIGHT:
        raise ValueError(
            f"a reward of {largest_reward:g} is over {MAX_LOG_WEIGHT:g} times λ = {lam:g}, where "
            "double precision no longer resolves the moves; raise λ"
        )


def is_sweep(lam: object) -> bool:
    """Whether ``lam`` lists values of λ, rather than being one."""
    return np.iterable(lam) and not isinstance(lam, str)


def listed_lams(lam: Any) -> list[float]:
    """Return one λ or several as a checked list."""
    if not (lams := [checked_lam(value) for value in (lam if is_sweep(lam) else [lam])]):
        raise ValueError("lam (λ) is empty; give at least one value")
    return lams


class Problem:
    """Agents that move independently under passive dynamics q, and rewards on their states.

    Parameters
    ----------
    passive
        The dynamics of every agent, or a list with those of each. Dynamics are a matrix (scipy
        sparse or dense) whose rows sum to one, or a networkx graph, on which an agent follows an
        edge with probability in proportion to its ``weight``. Only a self-loop lets it stay.
        A DataFrame is a matrix whose labels name the states, as a graph's nodes do.
    starts
        Each agent's state at time 0: a number, or a node's name on a graph.
    horizon
        The number of steps, T, or ``math.inf``. An endless problem's cost is the total up to the
        ``exits``, the total under a ``discount``, or with neither the average of a step.
    rewards
        ``StateReward``, ``Forbidden``, ``QuorumReward``, ``TableReward``, ``MoveReward`` and
        ``NoCollisions`` terms, which add up.
    exits
        The states in which an agent stops, or ``{agent: states}``. It then stays and earns nothing
        more, and the episode ends when every agent that has exits has reached one.
    discount
        The factor γ, between 0 and 1, by which each step counts less than the one before.
    uncontrolled
        The agents that follow q whatever is done. The others, ``controlled``, do not see their
        moves before making their own.
    name
        A label for tables and reports.

    Attributes
    ----------
    criterion
        ``"finite horizon"``, ``"first exit"``, ``"discounted"`` or ``"average"``.
    """

    # What a kind of problem may change, beside the methods from ``end_events`` on.
    agent_noun = "agent"
    position_names: tuple[str, ...] = ("state",)  # the numbers that make up one agent's position
    blocked_move_lands: int | None = None  # the move that a blocked one counts as; None refuses it
    reports_catches = False  # whether a quorum met at the horizon is a ``stag_probability``
    interchangeable = False  # whether agents that swap states leave the problem as it was
    _how_to_change = "make a new one with other {}"

    def __init__(
        self,
        passive: Any,
        starts: Sequence[Hashable] | Ints,
        horizon: float,
        rewards: Iterable[Reward] = (),
        *,
        exits: Iterable[Hashable] | Mapping[int, Iterable[Hashable]] | None = None,
        discount: float | None = None,
        uncontrolled: Iterable[int] = (),
        name: str = "problem",
    ) -> None:
        self.name, self._identity = name, uuid.uuid4()
        self.criterion = horizons.checked_criterion(horizon, exits, discount)
        self.endless = self.criterion != horizons.FINITE
        self.discount = None if discount is None else float(discount)
        # Code that has not asked ``checked_problem`` for endless problems sees only whole numbers.
        self.horizon: int = math.inf if self.endless else int(horizon)  # type: ignore[assignment]
        self.n_agents = checked_count(
            "the number of starts", len(starts := listed("starts", starts))
        )
        if MAX_HORIZON < self.horizon < math.inf or self.n_agents > MAX_AGENTS:
            raise TooLargeError(
                f"the limits are a horizon of {MAX_HORIZON:,} and {MAX_AGENTS:,} agents; "
                f"got {self.horizon:,} and {self.n_agents:,}"
            )
        ready = isinstance(passive, Dynamics)
        stacked = (passive, None) if ready else stack(passive, self.n_agents, exits is not None)
        self.dynamics: Dynamics = stacked[0]
        self.nodes: list[Hashable] | None = stacked[1]
        numbers = [self.state_index(agent, start, "starts") for agent, start in enumerate(starts)]
        self.starts = read_only(np.array(numbers))
        self.uncontrolled = horizons.agent_numbers("uncontrolled", uncontrolled, self.n_agents)
        self.exits = (
            () if exits is None else horizons.exit_states(exits, self.n_agents, self.state_index)
        )
        if self.exits:
            self.__dict__["dynamics"] = horizons.absorbing(self.dynamics, self.exits)
            check_no_dead_end(self.dynamics, self.nodes)
        self.passive = Passive(self.dynamics, self.starts)
        self.rewards = tuple(listed("rewards", rewards, ordered=False))
        layout = horizons.EndlessTerms if self.endless else Terms
        steps = horizons.EVERY_STEP if self.endless else self.horizon
        terms = layout(steps, self.dynamics.n_states, self.state_index, self.nodes)
        for reward in self.rewards:
            if not isinstance(reward, Reward):
                kinds = ", ".join(kind.__name__ for kind in Reward.__subclasses__())
                raise ValueError(f"a reward must be one of {kinds}; got {type(reward).__name__}")
            reward.lay_out(terms)
        self.payoffs = Payoffs(terms)

    def __setattr__(self, name: str, value: Any) -> None:
        # Its tables are laid out once, and solutions and policies keep referring to it.
        if name in self.__dict__ and name != "name":
            raise AttributeError(f"a problem does not change; {self._how_to_change.format(name)}")
        super().__setattr__(name, value)

    @property
    def n_moves(self) -> int:
        """The most moves that any state has."""
        return self.passive.n_moves

    @cached_property
    def controlled(self) -> tuple[int, ...]:
        """The agents that a policy moves."""
        return tuple(np.delete(np.arange(self.n_agents), self.uncontrolled).tolist())

    @property
    def state_shape(self) -> tuple[int, ...]:
        """The shape of a dense array over one agent's states."""
        return (int(self.dynamics.n_states.max()),)

    @cached_property
    def _node_index(self) -> dict[Hashable, int]:
        return {node: index for index, node in enumerate(self.nodes or ())}

    def state_index(self, agent: int, state: Hashable, name: str = "state") -> int:
        """Return the number of an agent's state, given by node name on a graph.

        ``name`` is what an error calls the argument.
        """
        if self.nodes is not None:
            node = as_label(state)
            with suppress(KeyError, TypeError):
                if label_key(self.nodes[index := self._node_index[node]]) == label_key(node):
                    return index
            raise ValueError(f"{name}: the graph has no node {node!r}")
        count = self.dynamics.n_states[agent]
        if not is_whole(state) or not 0 <= state < count:
            raise ValueError(
                f"{name}: agent {agent} has the states 0 to {count - 1}, got {state!r}"
            )
        return int(state)

    def to_positions(self, states: Ints) -> Ints:
        """Turn state numbers (..., agent) into what users see."""
        return np.array(states, np.int64)

    def to_states(self, positions: ArrayLike) -> Ints:
        """Check users' positions and turn them into state numbers (..., agent)."""
        states = self._whole_numbers(positions, [range(self.n_agents)])
        if (outside := np.argwhere((states < 0) | (states >= self.dynamics.n_states))).size:
            self.state_index(outside[0, -1], int(states[tuple(outside[0])]), "positions")
        return states

    @staticmethod
    def _whole_numbers(positions: ArrayLike, axes: list[Sequence[Hashable]]) -> Ints:
        given, last_axes = as_array("positions", positions, axes), tuple(map(len, axes))
        if given.shape[-len(last_axes) :] != last_axes:
            wanted = ", ".join(map(str, last_axes))
            raise ValueError(f"positions must have shape (..., {wanted}), got {given.shape}")
        whole = given.dtype.kind in "iu" or (
            given.dtype.kind == "f" and (np.isfinite(given) & (given == np.rint(given))).all()
        )
        if not whole:
            raise ValueError("positions must be whole numbers")
        return given.astype(np.int64, order="C")

    def _state_numbers(self, states: ArrayLike) -> Ints:
        """Check a user's batch of state numbers, which must not pass for anything else."""
        given = np.asarray(states)
        if given.ndim != 2 or given.shape[1] != self.n_agents or given.dtype.kind not in "iu":
            raise ValueError(
                f"states must be state numbers in shape (batch, {self.n_agents}); got "
                f"{given.dtype} in shape {given.shape}. Convert positions with to_states()"
            )
        return Problem.to_states(self, given)

    def step(self, states: ArrayLike, moves: ArrayLike) -> Ints:
        """Return the state numbers that ``moves`` lead to. Both are (batch, agent)."""
        given = self._state_numbers(states)
        return self.passive.step(given, self.checked_moves(given, moves, given.shape[:1]))

    def checked_moves(self, states: Ints, moves: ArrayLike, batch: tuple[int, ...]) -> Ints:
        """Check a user's moves (*batch, agent), and return them in the shape of ``states``."""
        chosen, rows = as_array("moves", moves), states + self.dynamics.first_row
        counts = self.dynamics.row_start[rows + 1] - self.dynamics.row_start[rows]
        if chosen.shape == (*batch, self.n_agents) and chosen.dtype.kind in "iuf":
            chosen = chosen.reshape(states.shape)
            if ((chosen >= 0) & (chosen < counts) & (chosen == np.rint(chosen))).all():
                return chosen.astype(np.int64)
        raise ValueError(
            f"moves must be numbers of moves that exist, from 0 to {self.n_moves - 1}, in shape "
            f"{(*batch, self.n_agents)}; got shape {np.shape(moves)}"
        )

    def reward(self, t: int, states: ArrayLike, before: ArrayLike | None = None) -> Floats:
        """Return the reward of each row of state numbers (batch, agent) at time ``t``.

        A problem with a ``MoveReward``, or that forbids swaps, needs the states ``before`` the
        step too. Without them, an agent on an exit is taken to have just arrived.
        """
        if checked_count("t", t, 0) > self.horizon:
            raise ValueError(f"t runs from 0 to {self.horizon}, got {t}")
        given = self._state_numbers(states)
        earlier = None if before is None else self._state_numbers(before)
        if earlier is not None and earlier.shape != given.shape:
            raise ValueError(f"before must have the shape {given.shape}, got {earlier.shape}")
        t = min(t, horizons.EVERY_STEP) if self.endless else t
        return self.step_rewards(t, given, earlier)

    def step_rewards(self, t: int, states: Ints, before: Ints | None) -> Floats:
        """``Payoffs.total``, less what agents that have exited no longer earn. Unchecked."""
        paid = self.payoffs.total(t, states, before)
        if before is None or not self.exits or not t:
            return paid
        forfeit = horizons.forfeited(self.payoffs, self.exits, before)
        return np.where(horizons.ended(self.exits, before), 0.0, paid - forfeit)

    def end_events(self, states: Ints) -> dict[str, Bools]:
        """By name, what a log reports the chance of, in final states (batch, agent)."""
        return {}

    def regime(self, policy: Any, *, ties: bool = True) -> Regime | None:
        """Label a ``TrajectoryDistribution``, if this kind of problem has regimes."""
        return None

    def observations(self, paths: Ints, kind: str | None, grid: Sequence[int] | None) -> Any:
        """What a learner is shown of paths of states (batch, time, agent) that begin at t = 0."""
        if kind is not None or grid is not None:
            raise ValueError("observation and grid are for stag hunts; a Problem shows its states")
        return self.to_positions(paths)

    def move_name(self, move: int) -> str:
        """Name a move for messages and tables."""
        return f"move {move}"

    def describe_uncontrolled(self) -> str:
        """Name the uncontrolled agents for messages."""
        return str(list(self.uncontrolled))

    def describe(self, states: Ints) -> str:
        """Write one joint state (agent,) for messages and tables."""
        return str(self.to_positions(states).tolist())

    def stored_form(self) -> Any:
        """Return plain values that tell this problem from any other, for a run folder."""
        import joblib

        parts = (self.dynamics, *self.payoffs.terms)
        arrays = [np.array(array) for part in parts for array in part]
        rules = [self._rules] if any(self._rules) else []
        return f"problem {joblib.hash([self.horizon, self.starts.tolist(), arrays, *rules])}"

    @property
    def _rules(self) -> tuple[Any, ...]:
        return [own.tolist() for own in self.exits], self.discount, self.uncontrolled

    def same_dynamics(self, other: "Problem") -> bool:
        """Whether both have the same starts, horizon, exits, discount, dynamics and control."""
        return other is self or (
            self.horizon == other.horizon
            and self._rules == other._rules
            and self.state_shape == other.state_shape
            and np.array_equal(self.starts, other.starts)
            and all(map(np.array_equal, self.dynamics, other.dynamics))
        )

    def __eq__(self, other: object) -> bool:
        """A problem equals its copies, so a worker knows it again from one task to the next."""
        return isinstance(other, Problem) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        ending = self.criterion if self.endless else f"horizon {self.horizon}"
        chance = f", uncontrolled {list(self.uncontrolled)}" if self.uncontrolled else ""
        return (
            f"Problem({self.name!r}, {self.n_agents} agents, {self.state_shape[0]} states, "
            f"{ending}, {len(self.rewards)} rewards{chance})"
        )


def checked_problem(
    problem: object, what: str = "this", *, endless: bool = False, uncontrolled: bool = False
) -> Problem:
    """Return ``problem``, or say why the caller cannot take it.

    ``what`` names the caller, and the flags say what it can treat beyond the plain finite horizon.
    """
    if not isinstance(problem, Problem):
        hint = f"; use StagHunt.load({problem!r})" if isinstance(problem, str) else ""
        raise ValueError(f"expected a StagHunt or a Problem, got {type(problem).__name__}{hint}")
    if problem.endless and not endless:
        raise ValueError(
            f"{what} needs a finite horizon, and {problem.name!r} has none; "
            "solve() with method 'exact', evaluate() and compare() take endless problems"
        )
    if problem.uncontrolled and not uncontrolled:
        raise ValueError(
            f"{what} cannot treat uncontrolled agents, and {problem.name!r} has "
            f"{problem.describe_uncontrolled()}: it would steer them like the others; solve() with "
            "method 'exact' treats them"
        )
    return problem

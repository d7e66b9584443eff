"""Users' own policies: callables and tables, checked and turned into log-probabilities."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, log_of
from inference.support.compiled import kernel
from inference.support.inputs import as_array, as_floats, is_labelled
from inference.support.limits import Limits
from inference.support.logspace import log_softmax, log_sum
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem, checked_problem
from klcontrol.policies.chains import as_chains
from klcontrol.policies.protocol import (
    MAX_JOINT_MOVES,
    Policy,
    TrajectoryDistribution,
    of_moves,
    own_moves,
)
from klcontrol.policies.repeatability import EPISODES, Answer, Repeater
from klcontrol.policies.rollout import Decision, roll_out

# Wide enough for rounding in half precision, and far too narrow for logits.
SUM_TOLERANCE = 0.01
_WIDE = 16  # moves
_SPOT_CHECKED_BATCH = 8  # smaller ones are no wider a test than the episodes were


def move_names(problem: Problem) -> list[str]:
    """The labels that a table's moves may have, in order."""
    return [problem.move_name(move) for move in range(problem.n_moves)]


class UserPolicy(Policy):
    """Checks what ``_ask`` returns. Rows are renormalised; no probability is clipped."""

    _log: bool

    @abstractmethod
    def _ask(self, t: int, states: Ints) -> Floats:
        """The user's numbers, shaped as ``log_moves``. Logarithms must be a copy."""

    def _refuse(self, t: int, state: Ints, what: str) -> NoReturn:
        raise ValueError(
            f"at time step t={t}, state {self.problem.describe(state)}, the policy {what}"
        )

    def _check(self, t: int, states: Ints, wrong: Bools, values: Floats, what: str) -> None:
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0])
            whose = f" for {self.problem.agent_noun} {first[1]}" if self.independent else ""
            self._refuse(t, states[first[0]], what.format(value=values[first], whose=whose))

    def log_moves(self, t: int, states: Ints) -> Floats:
        if not len(states):
            own = (self.problem.n_agents, self.problem.n_moves)
            return np.empty((0, *own) if self.independent else (0, self.table_width))
        return self._checked(t, states, self._ask(t, states))

    def _checked(self, t: int, states: Ints, table: Floats) -> Floats:
        """One full row of q widens every answer, so columns that hold nothing are not worked on."""
        if self.independent and table.shape[-1] > _WIDE:
            width = int(self.problem.passive.widths(states).max())
            if (table[..., width:] == (-np.inf if self._log else 0.0)).all():
                found = np.full(table.shape, -np.inf)
                found[..., :width] = self._normalised(t, states, table[..., :width].copy())
                return found
        return self._normalised(t, states, table)

    def _normalised(self, t: int, states: Ints, table: Floats) -> Floats:
        self._check(t, states, np.isnan(table), table, "returned NaN{whose}")
        if self._log:
            self._check(t, states, table == np.inf, table, "returned +inf{whose}")
            with np.errstate(over="ignore"):
                sums = np.exp(log_sum(table))
            hint = "; log=True takes normalised log-probabilities, not logits"
        else:
            hint = "; normalise logits with a softmax, and pass log=True for log-probabilities"
            negative = "returned the negative probability {value:.6g}{whose}"
            self._check(t, states, table < 0, table, negative + hint)
            sums, table = table @ np.ones(table.shape[-1]), log_of(table)
        unnormalised = "returned probabilities that sum to {value:.6g}{whose}, not to one"
        self._check(t, states, abs(sums - 1) > SUM_TOLERANCE, sums, unnormalised + hint)

        width = table.shape[-1] if self.independent else None
        log_passive = self.problem.passive.log_moves(states, width)
        if (lands := self.problem.blocked_move_lands) is not None:
            merge_blocked(table, log_passive == -np.inf, lands)
        elif (missing := log_passive == -np.inf).any():
            ruled_out = missing if self.independent else joint_sums(missing)
            if (used := np.argwhere(ruled_out & (table > -np.inf))).size:
                row, move = used[0, [0, -1]]
                if not self.independent:
                    moves = own_moves(self.problem, move)
                    move = moves[of_moves(missing[row], moves).argmax()]
                what = f"gives probability to move {move}, which does not exist there"
                self._refuse(t, states[row], what)
        return log_softmax(table)


class CallablePolicy(UserPolicy):
    """Wraps ``function(t, positions)``, and refuses one whose answers do not repeat."""

    def __init__(
        self, function: Callable[[int, Ints], Any], problem: Problem, log: bool, vet: bool = True
    ) -> None:
        self.problem, self._function, self._log = problem, function, log
        n_agents, n_moves = problem.n_agents, problem.n_moves
        joint = n_moves ** min(n_agents, 64)
        self._shapes = [(n_agents, n_moves), *([(joint,)] if joint <= MAX_JOINT_MOVES else [])]
        self._move_names = move_names(problem)
        if vet:
            Repeater(self._ask, problem, log).check_episodes(self._play())
        else:
            self._ask(0, problem.starts[None])

    def _play(self) -> list[Answer]:
        """Play a few episodes that part ways wherever the policy lets them, however rarely."""
        problem, rng = self.problem, np.random.default_rng(0)
        apart = np.arange(EPISODES)[:, None] / EPISODES

        def act(t: int, states: Ints, memory: None) -> Decision[Answer]:
            table = self._ask(t, states)
            answer = Answer.of(t, states, table)
            possible = self._checked(t, states, table) > -np.inf
            counts = possible.reshape(EPISODES, -1, table.shape[-1]).cumsum(axis=-1, dtype=np.int32)
            shares = (rng.random(counts.shape[1]) + apart) % 1
            picks = (counts > (shares * counts[..., -1]).astype(np.int32)[..., None]).argmax(-1)
            return Decision(picks if self.independent else own_moves(problem, picks[:, 0]), answer)

        return [step.details for step in roll_out(problem, EPISODES, act)]

    def _ask(self, t: int, states: Ints) -> Floats:
        answer = self._function(t, self.problem.to_positions(states))
        try:
            table = plain_numbers(answer, "its answer", self._move_names)
        except (TypeError, ValueError, RuntimeError) as error:
            self._refuse(t, states[0], f"returned something that is no array of numbers ({error})")
        if table.shape[1:] not in self._shapes or len(table) != len(states):
            wanted = " or ".join(str((len(states), *shape)) for shape in self._shapes)
            what = f"returned shape {table.shape} for a batch of {len(states)}; expected {wanted}"
            self._refuse(t, states[0], what)
        self.independent, self._shapes = table.ndim == 3, [table.shape[1:]]
        return table.astype(np.float64, order="C", copy=self._log)

    def log_moves(self, t: int, states: Ints) -> Floats:
        if len(states) < _SPOT_CHECKED_BATCH:
            return super().log_moves(t, states)
        table = self._ask(t, states)
        some = Answer.spot(t, states, table)
        table = self._checked(t, states, table)
        Repeater(self._ask, self.problem, self._log).check_rows(some)
        return table


class TablePolicy(UserPolicy):
    """Looks moves up in (time or 1, ...), by the joint state or by each agent's own."""

    def __init__(self, table: np.ndarray, problem: Problem, log: bool, joint_states: bool) -> None:
        self.problem, self._table, self._log, self._joint_states = problem, table, log, joint_states
        state_axes = len(problem.state_shape) * problem.n_agents
        self.independent = not joint_states or table.ndim == state_axes + 3

    def _ask(self, t: int, states: Ints) -> Floats:
        cells = self.problem.to_positions(states).reshape(*states.shape, -1)
        if self._joint_states:
            index = tuple(cells.reshape(len(states), -1).T)
        else:
            index = (np.arange(states.shape[1]), *np.moveaxis(cells, -1, 0))
        return np.ascontiguousarray(self._table[t % len(self._table)][index], np.float64)


def _tabulated(table: np.ndarray, problem: Problem, log: bool) -> Policy:
    """Wrap a table of move probabilities."""
    horizon, n_agents, n_moves = problem.horizon, problem.n_agents, problem.n_moves
    cells = problem.state_shape
    own = (n_agents, *cells, n_moves)
    joint_states = cells * min(n_agents, 64)
    # Each layout, less its leading time axis, and whether its states are joint.
    layouts = {own: False, (*joint_states, n_agents, n_moves): True}
    layouts.setdefault((*joint_states, n_moves ** min(n_agents, 64)), True)
    matches = [
        (layout, timed)
        for layout in layouts
        for timed in (True, False)
        if table.shape == ((horizon, *layout) if timed else layout)
    ]
    if len(matches) != 1:
        shown = "; ".join(str(layout) for layout in layouts if len(layout) <= 12)
        trouble = "fits more than one layout, so pass a callable" if matches else "fits no layout"
        raise ValueError(
            f"a policy table of shape {table.shape} {trouble}. The layouts, each with or without "
            f"a leading axis of {horizon} time steps, are {shown}"
        )
    layout, timed = matches[0]
    policy = TablePolicy(table if timed else table[None], problem, log, layouts[layout])
    return policy if layouts[layout] else as_chains(policy, timed=timed)


def as_policy(policy: Any, problem: Problem, log: bool = False) -> TrajectoryDistribution:
    """Return anything that stands for a policy as a distribution over the problem's trajectories.

    Parameters
    ----------
    policy
        A built-in policy; a solution or a fit, for its ``policy``; a callable
        ``policy(t, positions)``; or an array. With ``cell`` for the axes of one agent's state, an
        array is (M, cell, move), (cell × M, M, move) or (cell × M, move ** M), with or without
        a leading time axis. It may be empty in states that the policy never reaches. A callable
        is refused if its answer depends on chance, on earlier calls or on the rest of the batch.
    log
        Whether a callable or an array gives log-probabilities.
    """
    return adapted(policy, checked_problem(problem), log, vet=True)


def adapted(policy: Any, problem: Problem, log: bool, *, vet: bool) -> TrajectoryDistribution:
    """``as_policy``. Without ``vet``, a callable is taken to repeat itself, as it did before."""
    inner = getattr(policy, "policy", None)
    policy = inner if isinstance(inner, TrajectoryDistribution) else policy
    if isinstance(policy, TrajectoryDistribution):
        return policy.for_problem(problem)
    if callable(policy):
        return CallablePolicy(policy, problem, log, vet)
    is_table = np.iterable(policy) or hasattr(policy, "shape") or hasattr(policy, "__array__")
    if not is_table or isinstance(policy, str | Mapping):
        raise ValueError(
            f"a policy is a callable, a table of numbers or a built-in policy, got {policy!r:.80}"
        )
    states = problem.nodes or range(problem.state_shape[-1])
    table = plain_numbers(policy, "the policy table", move_names(problem), states)
    return _tabulated(table, problem, log)


def plain_numbers(
    given: Any,
    name: str,
    columns: Sequence[str] | None = None,
    rows: Sequence[Hashable] | None = None,
) -> np.ndarray:
    """Return real numbers as an array. One that is already so is not copied, however large.

    In pandas objects, the last axis is labelled by ``columns`` or by numbers from 0, and the one
    before it by ``rows``. Where either is None, the order counts.
    """
    if type(given) is np.ndarray and given.dtype.kind in "fiub":
        return given
    if hasattr(given, "toarray"):
        Limits().check(8.0 * math.prod(given.shape), f"{name}, made dense,", "pass a smaller one")
    numbered = columns and is_labelled(given) and given.axes[-1].dtype.kind in "iu"
    array = as_array(name, given, (rows, range(given.shape[-1]) if numbered else columns))
    return array if array.dtype.kind in "fiub" else as_floats(name, array)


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

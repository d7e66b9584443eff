"""Functions of the environments' observations as policies. Nothing here needs PettingZoo."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Ints, batches, checked_count
from klcontrol.environment.games import checked_game, split_moves
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.policies.adapters import Unbound, adapted
from klcontrol.policies.history import history_policy
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.policies.users.outputs import Logits, Scale, plain_output, stacked
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.grid import MOVES
from klcontrol.stag_hunt.views import Observation, View, check_kind, joined, mapped, rows_of

Function: TypeAlias = Callable[[Any], Any]
_Output: TypeAlias = np.ndarray | Logits


def observation_policy(
    function: Function | Sequence[Function],
    game: StagHunt | None = None,
    *,
    observation: str = "dict",
    grid: Sequence[int] | None = None,
    batched: bool = False,
    logits: bool = False,
    masked: bool = False,
    history: bool = False,
    central: bool = False,
) -> "ObservationPolicy":
    """Turn a function of an environment's observation into a policy for any stag hunt.

    Parameters
    ----------
    function
        Takes one hunter's observation, and returns its five move probabilities, a distribution
        such as a ``Categorical``, or its move. Give a list for one function per hunter.
    game
        Needed only to call the result yourself, as ``policy(t, positions)``. When it is graded,
        it observes the game that it is graded on.
    observation, grid
        As in ``StagHuntEnv``. Give ``grid=env.grid`` if the network takes planes of one size.
    batched
        Call it with a leading batch axis, which is much faster.
    logits
        Whether it returns logits.
    masked
        Rule out the blocked moves among its logits, as a masking learner did in training.
    history
        Give it all observations so far, along a time axis after any batch axis. It answers for
        the last, so a recurrent network runs through them from its initial state.
    central
        It is the controller of a ``CentralStagHunt``. It returns probabilities of shape (M, 5),
        (5 M,) or (5**M,), a distribution for each hunter, or an action.
    """
    check_kind(observation, grid)
    functions = function if callable(function) or not np.iterable(function) else tuple(function)
    if not all(map(callable, functions if isinstance(functions, tuple) else [functions])):
        raise ValueError("expected a function, or a list with one for each hunter")
    if central and not callable(functions):
        raise ValueError("a central controller is one function, not a list")
    policy = ObservationPolicy(
        functions, observation, grid, bool(batched), logits, masked, bool(history), central
    )
    return policy if game is None else policy.playing(game)


@dataclass(frozen=True, eq=False, repr=False)
class ObservationPolicy(Unbound):
    """What ``observation_policy`` returns."""

    functions: Function | tuple[Function, ...]
    observation: str
    grid: Sequence[int] | None
    batched: bool
    logits: bool
    masked: bool
    history: bool
    central: bool
    game: StagHunt | None = None

    needs_horizon = (
        "observation_policy needs a finite horizon, since observations show the time; give the "
        "moves as a function of (t, positions) that ignores t"
    )

    def playing(self, game: object) -> "ObservationPolicy":
        """Return the policy as it observes this game."""
        game = checked_game(game)
        if isinstance(self.functions, tuple) and len(self.functions) != game.n_hunters:
            raise ValueError(
                f"expected a function, or a list of {game.n_hunters}: one for each hunter"
            )
        return replace(self, game=game)

    def bind(self, problem: Problem, scale: Scale, vet: bool) -> TrajectoryDistribution:
        logits = self.logits or scale == "logits" or (self.masked and scale == "log")
        answer = replace(self, logits=logits).playing(problem).__call__
        function = history_policy(answer) if self.history else answer
        return adapted(function, problem, scale == "log", vet=vet)

    @property
    def _game(self) -> StagHunt:
        if self.game is None:
            raise ValueError("this policy has no game yet; use klcontrol.as_policy(policy, game)")
        return self.game

    @cached_property
    def _view(self) -> View:
        return View([self._game], self.observation, self.grid)

    def __call__(self, t: int, positions: ArrayLike) -> Any:
        """Return the functions' answers for all hunters. With ``history``, give paths."""
        given, n_hunters = self._game.to_states(positions), self._game.n_hunters
        if checked_count("t", t, 0) > self._game.horizon:
            raise ValueError(f"t runs from 0 to {self._game.horizon}, got {t}")
        steps = t + 1 if self.history else 1
        if self.history and given.shape[-2:-1] != (steps,):
            raise ValueError(f"a history at t={t} has {steps} steps; got {np.shape(positions)}")
        paths, parts = given.reshape(-1, steps, self._game.n_agents), []
        for rows in batches(len(paths), steps * self._view.size):
            seen = self._view.of_paths(paths[rows], t + 1 - steps)
            seen = seen if self.history else mapped(seen, itemgetter(np.s_[:, 0]))
            parts.append(self._answers(t, seen, paths[rows, -1]))
        numbers = np.concatenate([*map(_numbers, parts)] or [np.empty((0, n_hunters, len(MOVES)))])
        numbers = numbers.reshape(*given.shape[: -1 - self.history], *numbers.shape[1:])
        return Logits(numbers) if parts and isinstance(parts[0], Logits) else numbers

    def _answers(self, t: int, seen: Observation, states: Ints) -> _Output:
        """For each row of states: moves (M,), or a table (M, 5) or (5**M,)."""
        game, axis = self._game, 1 + self.history  # the hunters' axis
        if self.central:
            together = mapped(seen, partial(joined, axis=axis))
            output = self._ask(self.functions, None, together, t, states)
        else:
            shared = callable(self.functions)
            functions: Any = [self.functions] * game.n_hunters if shared else self.functions
            by_hunter = rows_of(mapped(seen, lambda array: np.rollaxis(array, axis)))
            pairs = enumerate(zip(functions, by_hunter, strict=True))
            outputs = [self._ask(function, k, own, t, states) for k, (function, own) in pairs]
            output = stacked(outputs, f"the answer at t={t}", 1)
        numbers, hunters = _numbers(output), states[:, : game.n_hunters]
        if numbers.shape == hunters.shape:
            return numbers
        if numbers.ndim == 1:
            return split_moves(game, numbers)
        if numbers[0].size == game.n_hunters * len(MOVES):
            numbers = numbers.reshape(*hunters.shape, len(MOVES))
        if not (self.logits or isinstance(output, Logits)):
            if self.masked:
                raise ValueError("masked=True needs logits=True, or a distribution for an answer")
            return numbers
        if self.masked:
            blocked = game.passive.log_moves(hunters) == -np.inf
            blocked = blocked if numbers.ndim == 3 else joint_sums(blocked)
            numbers = np.where(blocked, -np.inf, numbers)
        return Logits(numbers)

    def _ask(
        self, function: Any, hunter: int | None, seen: Observation, t: int, states: Ints
    ) -> _Output:
        """One function's answers for all rows: a hunter's, or with None the whole team's."""
        who = "the team" if hunter is None else f"hunter {hunter}"
        name, n_hunters, n_moves = f"the answer of {who} at t={t}", self._game.n_hunters, len(MOVES)
        batch = states.shape[: self.batched]
        tables, moves = [(*batch, n_moves)], [batch]
        if hunter is None:
            rows = [(n_hunters, n_moves), (n_hunters * n_moves,), (n_moves**n_hunters,)]
            tables, moves = [(*batch, *row) for row in rows], [batch, (*batch, n_hunters)]
        calls: Any = [(slice(None), seen)] if self.batched else enumerate(rows_of(seen))
        answers, form = np.empty(0), None
        for place, own in calls:
            numbers = _numbers(output := plain_output(function(own), name, MOVES))
            is_move = numbers.shape in moves and numbers.dtype.kind in "iu"
            if form is None and (is_move or numbers.shape in tables):
                form, shape = (type(output), numbers.shape, is_move), numbers.shape[len(batch) :]
                answers = np.empty((len(states), *shape), np.int64 if is_move else np.float64)
            if form != (type(output), numbers.shape, is_move):
                state = self._game.describe(states[place].reshape(-1, states.shape[1])[0])
                raise ValueError(
                    f"at t={t} in {state}, the function for {who} must return move probabilities "
                    f"of shape {' or '.join(map(str, tables))} or integer moves, in one form "
                    f"throughout; got shape {numbers.shape}"
                )
            answers[place] = numbers
        return Logits(answers) if isinstance(output, Logits) else answers

    def __repr__(self) -> str:
        return f"observation_policy({self.functions!r:.80}, observation={self.observation!r})"


def _numbers(output: _Output) -> np.ndarray:
    return output.logits if isinstance(output, Logits) else output

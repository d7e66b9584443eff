"""Functions of the environments' observations as policies. Nothing here needs PettingZoo."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Ints, batches
from klcontrol.environment.games import checked_game, split_moves
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.policies.adapters import Unbound, adapted
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.policies.users.outputs import Logits, Scale, plain_output, stacked
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.grid import MOVES
from klcontrol.stag_hunt.views import Observation, View, check_kind, joined, mapped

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
        functions, observation, grid, batched, logits, masked, history, central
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

    def playing(self, game: object) -> "ObservationPolicy":
        """Return the policy as it observes this game."""
        game = checked_game(game)
        if isinstance(self.functions, tuple) and len(self.functions) != game.n_agents:
            raise ValueError(
                f"expected a function, or a list of {game.n_agents}: one for each hunter"
            )
        return replace(self, game=game)

    def bind(self, problem: Problem, scale: Scale, vet: bool) -> TrajectoryDistribution:
        logits = self.logits or scale == "logits" or (self.masked and scale == "log")
        answer = replace(self, logits=logits).playing(problem).__call__
        function = answer
        return adapted(function, problem, scale == "log", vet=vet)

    @cached_property
    def _view(self) -> View:
        return View([checked_game(self.game)], self.observation, self.grid)

    def __call__(self, t: int, positions: ArrayLike) -> Any:
        """Return the functions' answers for all hunters. With ``history``, give paths."""
        if self.game is None:
            raise ValueError("this policy has no game yet; use klcontrol.as_policy(policy, game)")
        given, n_hunters = self.game.to_states(positions), self.game.n_agents
        steps = t + 1 if self.history else 1
        if self.history and given.shape[-2:-1] != (steps,):
            raise ValueError(f"a history at t={t} has {steps} steps; got {np.shape(positions)}")
        paths, parts = given.reshape(-1, steps, n_hunters), []
        for rows in batches(len(paths), steps * self._view.size):
            seen = self._view.of_paths(paths[rows], t + 1 - steps)
            seen = seen if self.history else mapped(seen, itemgetter(np.s_[:, 0]))
            parts.append(self._answers(t, seen, paths[rows, -1]))
        numbers = np.concatenate([*map(_numbers, parts)] or [np.empty((0, n_hunters, len(MOVES)))])
        numbers = numbers.reshape(*given.shape[: -1 - self.history], *numbers.shape[1:])
        return Logits(numbers) if parts and isinstance(parts[0], Logits) else numbers

    def _answers(self, t: int, seen: Observation, states: Ints) -> _Output:
        """For each row of states: moves (M,), or a table (M, 5) or (5**M,)."""
        game, n_moves, axis = checked_game(self.game), len(MOVES), 1 + self.history
        n_hunters, functions = game.n_agents, self.functions

        def ask(function: Any, who: str, arrange: Any, shapes: list[tuple[int, ...]]) -> _Output:
            name, own = f"the answer of {who} at t={t}", mapped(seen, arrange)
            if self.batched:
                output = plain_output(function(own), name, MOVES)
            else:
                rows = (mapped(own, itemgetter(row)) for row in range(len(states)))
                output = stacked(
                    [plain_output(function(row), name, MOVES) for row in rows], name, 0
                )
            shape, is_move = _numbers(output).shape, _numbers(output).dtype.kind in "iu"
            moves = [(), (n_hunters,)][: 1 + self.central] if is_move else []
            if shape[:1] != (len(states),) or shape[1:] not in shapes + moves:
                wanted = " or ".join(str((len(states),) * self.batched + s) for s in shapes)
                raise ValueError(
                    f"at t={t} in {game.describe(states[0])}, the function for {who} must return "
                    f"move probabilities of shape {wanted}, or moves of an integer type; got "
                    f"shape {shape[not self.batched :]}"
                )
            return output

        if self.central:
            tables = [(n_hunters, n_moves), (n_hunters * n_moves,), (n_moves**n_hunters,)]
            output = ask(functions, "the team", partial(joined, axis=axis), tables)
            numbers = _numbers(output)
            if numbers.ndim == 1:
                numbers = split_moves(game, numbers)
            elif numbers.shape[1:] == tables[1]:
                numbers = numbers.reshape(-1, *tables[0])
        else:
            each = functions if isinstance(functions, tuple) else [functions] * n_hunters
            outputs = [
                ask(own, f"hunter {k}", itemgetter((*[slice(None)] * axis, k)), [(n_moves,)])
                for k, own in enumerate(each)
            ]
            numbers = _numbers(output := stacked(outputs, f"the answer at t={t}", 1))
        if numbers.shape == states.shape:
            return numbers
        if not (self.logits or isinstance(output, Logits)):
            if self.masked:
                raise ValueError("masked=True needs logits=True, or a distribution for an answer")
            return numbers.astype(np.float64)
        if self.masked:
            blocked = game.passive.log_moves(states) == -np.inf
            numbers = np.where(
                blocked if numbers.ndim == 3 else joint_sums(blocked), -np.inf, numbers
            )
        return Logits(numbers)

    def __repr__(self) -> str:
        return f"observation_policy({self.functions!r:.80}, observation={self.observation!r})"


def _numbers(output: _Output) -> np.ndarray:
    return output.logits if isinstance(output, Logits) else output

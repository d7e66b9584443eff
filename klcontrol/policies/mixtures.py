"""Policies that share a coin: one member is drawn, and plays the whole episode.

    p(path) = Σ_k w_k p_k(path)
    p(move | all before it) = Σ_k P(k | all before it) p_k(move | all before it)

The posterior P(k | …) takes in the earlier steps, and this step's moves of the earlier agents.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, batches
from inference.support.inputs import as_floats, listed
from inference.support.logspace import log_softmax, log_sum
from klcontrol.model.problem import Problem
from klcontrol.policies.adapters import Unbound, adapted, declared
from klcontrol.policies.endless import NOT_BY_STATE
from klcontrol.policies.greedy import GreedyPaths, follow_turns, greedy_paths
from klcontrol.policies.history import extended
from klcontrol.policies.protocol import MEMORY_NEEDED, Policy, TrajectoryDistribution, is_markov
from klcontrol.policies.rollout import Decision
from klcontrol.policies.turns import Choose, Turn, take_turns
from klcontrol.policies.users.outputs import Scale, plain_numbers

_MOST_SLOW_AGENTS = 12  # of a search in which each agent's turn takes a member a whole step


def mixture(
    policies: Iterable[Any],
    weights: ArrayLike | None = None,
    *,
    log: bool = False,
    logits: bool = False,
) -> Unbound:
    """Make a policy that draws one of ``policies`` at the start, for all agents and all steps.

    Parameters
    ----------
    policies
        Anything that ``as_policy`` takes, solutions and other mixtures too.
    weights
        The chance of each is in proportion to these. By default they are equal.
    log, logits
        As in ``as_policy``, for the members that are plain callables or tables.
    """
    if not (members := listed("policies", policies)):
        raise ValueError("a mixture needs at least one policy")
    given = np.ones(len(members)) if weights is None else plain_numbers(weights, "weights")
    shares = as_floats("weights", given)
    if shares.shape != (len(members),):
        raise ValueError(f"{len(members)} policies need as many weights, got shape {shares.shape}")
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.any()):
        raise ValueError(f"weights must be finite, at least 0 and not all 0; got {shares}")
    return _UnboundMixture(members, shares, declared(log, logits))


class _UnboundMixture(Unbound):
    def __init__(self, members: list[Any], weights: Floats, scale: Scale | None) -> None:
        self._members, self._weights, self._scale = members, weights, scale
        self.__name__, self.needs_horizon = "mixture", NOT_BY_STATE

    def bind(self, problem: Problem, scale: Scale, vet: bool) -> TrajectoryDistribution:
        log, logits = ((self._scale or scale) == name for name in ("log", "logits"))
        members, log_weights = list[TrajectoryDistribution](), list[float]()
        for k in np.flatnonzero(self._weights):
            try:
                member = adapted(self._members[k], problem, log, logits=logits, vet=vet)
            except ValueError as error:
                raise type(error)(f"member {k} of the mixture: {error}") from error
            inner = member if isinstance(member, Mixture) else Mixture(problem, [member], [0.0])
            members += inner.members
            log_weights += list(inner.log_weights + np.log(self._weights[k]))
        if len(members) == 1:
            return members[0]
        stepwise = all(isinstance(member, Policy) for member in members)
        return (MixturePolicy if stepwise else Mixture)(problem, members, log_weights)

    def __repr__(self) -> str:
        return f"mixture({len(self._members)} policies, weights {self._weights.tolist()})"


class Mixture(TrajectoryDistribution):
    """A mixture of whole trajectories, which is all that some members have."""

    heeds_chance = True  # as each of its members must

    def __init__(
        self, problem: Problem, members: Sequence[TrajectoryDistribution], log_weights: ArrayLike
    ) -> None:
        self.problem, self.members = problem, members
        self.log_weights = log_softmax(np.asarray(log_weights, np.float64))
        self.affordable_samples = min(member.affordable_samples for member in members)

    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        coins = rng.choice(len(self.members), n, p=np.exp(self.log_weights))
        paths = np.empty((n, self.problem.horizon + 1, self.problem.n_agents), np.int64)
        for k, count in zip(*np.unique(coins, return_counts=True), strict=True):
            paths[coins == k] = self.members[k].sample_states(int(count), rng)
        return paths

    def log_prob_states(self, paths: Ints) -> Floats:
        own = np.column_stack([member.log_prob_states(paths) for member in self.members])
        return log_sum(own + self.log_weights)


class _Belief(NamedTuple):
    """A mixture's memory: the paths, as far as members need them, and (episode, member)."""

    paths: Ints | None
    log_posterior: Floats


class MixturePolicy(Mixture, Policy):
    """A mixture of policies that have steps. A member is asked only where it can have gone."""

    independent = False
    members: Sequence[Policy]

    @property
    def quick_turns(self) -> bool:
        return all(member.quick_turns for member in self.members)

    @property
    def step_width(self) -> int:
        return sum(member.step_width for member in self.members)

    def log_moves(self, t: int, states: Ints) -> Floats:
        raise ValueError(MEMORY_NEEDED)

    def _belief(self, count: int, memory: _Belief | None) -> _Belief:
        return memory or _Belief(None, np.tile(self.log_weights, (count, 1)))

    def turn(
        self, t: int, paths: Ints, carried: Floats | None = None, guess: Ints | None = None
    ) -> Turn:
        if carried is None:
            carried = self._belief(len(paths), self.memory_after(paths)).log_posterior
        turns = {}
        for k, member in enumerate(self.members):
            if (live := carried[:, k] > -np.inf).any():
                turns[k] = member.turn(t, paths[live], None, None if guess is None else guess[live])
        return _MixedTurn(carried, turns, self.problem.n_moves)

    def advance(self, t: int, states: Ints, choose: Choose, memory: Any) -> Decision[Floats]:
        past, before = self._belief(len(states), memory)
        paths, after = extended(past, states), np.empty(before.shape)
        moves = np.empty(states.shape, np.int64)
        log_probs = np.empty((*states.shape, self.problem.n_moves))
        for rows in batches(len(states), self.step_width):
            guess = None
            if not self.quick_turns:  # given moves are guessed right, so no member decides twice
                guess = choose(self.problem.passive.log_moves(states[rows]), rows, slice(None))
            turn = self.turn(t, paths[rows], before[rows], guess)
            last = take_turns(turn, choose, rows, moves, log_probs)
            after[rows] = last.carried(np.arange(len(last.log_probs)), moves[rows, -1])
        kept = None if all(map(is_markov, self.members)) else paths
        return Decision(moves, log_probs, _Belief(kept, after))

    def greedy_paths(self, ranks: Ints) -> GreedyPaths:
        """Searched for. Where that would take too long, those of the heaviest member."""
        if self.quick_turns or self.problem.n_agents <= _MOST_SLOW_AGENTS:
            return follow_turns(self, ranks)
        heaviest = self.members[int(self.log_weights.argmax())]
        return GreedyPaths(greedy_paths(heaviest, ranks).paths, False)


class _MixedTurn(Turn):
    """Each member's own turn holds only the rows in which its posterior is not 0."""

    def __init__(self, log_posterior: Floats, turns: dict[int, Turn], n_moves: int) -> None:
        self._turns, self._live = turns, log_posterior > -np.inf
        self._joint = np.full((len(log_posterior), n_moves, log_posterior.shape[1]), -np.inf)
        for k, turn in turns.items():
            live = self._live[:, k]
            self._joint[live, :, k] = log_posterior[live, k, None] + turn.log_probs
        self.log_probs = log_sum(self._joint)

    def carried(self, rows: Ints, moves: Ints) -> Floats:
        """The log of the posterior, (row, member)."""
        return log_softmax(self._joint[rows, moves])

    def then(self, rows: Ints, moves: Ints) -> Turn:
        after, turns = self.carried(rows, moves), {}
        for k, turn in self._turns.items():
            if (live := after[:, k] > -np.inf).any():
                own_rows = self._live[:, k].cumsum() - 1
                turns[k] = turn.then(own_rows[rows[live]], moves[live])
        return _MixedTurn(after, turns, self._joint.shape[1])

    def ceilings(self) -> Floats:
        """Each member lets the later agents take the moves that it likes best."""
        best = log_softmax(self._joint)
        for k, turn in self._turns.items():
            best[self._live[:, k], :, k] += turn.ceilings()
        return log_sum(best)

"""Episodes of p*, with all that imitation needs.

Values take no lookahead of their own. Since p*(x′|x) = q(x′|x) exp((r + V(x′) - V(x)) / λ), every
episode has V(x_t) = r_{t+1} - λ log(p*/q) + V(x_{t+1}), exactly, with V(x_T) = 0. With
uncontrolled agents that holds only in the mean, so then the values are looked up.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inference.support.arrays import Floats, Ints, Rng, checked_count
from inference.support.progress import progress
from klcontrol.policies.protocol import Policy, drawn, of_moves
from klcontrol.policies.rollout import paths_of


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """Episodes of p*. Entry t of an array is about the move from x_t to x_{t+1}.

    M counts the controlled agents, except in ``paths`` and in a general problem's states.

    Attributes
    ----------
    observations
        (episode, T, M, ...): what the environments show each hunter, or in general the states.
    moves
        (episode, T, M). None is blocked.
    probabilities, log_probabilities
        (episode, T, M, move): what each move was drawn from, which is p* given the moves of the
        earlier agents. Over those, they average to the agent's own marginal.
    log_prob
        (episode, T): the log-probability of the joint move.
    rewards
        (episode, T): the team's reward on arrival.
    values
        (episode, T): ``solution.value`` of x_t.
    paths
        x_0 … x_T, as ``solution.sample`` returns them.
    """

    observations: Any
    moves: Ints
    probabilities: Floats
    log_probabilities: Floats
    log_prob: Floats
    rewards: Floats
    values: Floats
    paths: Ints

    def __len__(self) -> int:
        return len(self.moves)

    def __repr__(self) -> str:
        return "Demonstrations({:,} episodes, {} steps, {} agents)".format(*self.moves.shape)


def demonstrate(
    best: Policy,
    lam: float,
    value: Callable[[int, Ints], Floats],
    n: int,
    observation: str | None,
    grid: Sequence[int] | None,
    rng: Rng,
) -> Demonstrations:
    """Play ``n`` episodes of the optimal policy."""
    problem, generator = best.problem, np.random.default_rng(rng)
    shape = (checked_count("n", n), problem.horizon, problem.n_agents)
    start = problem.observations(problem.starts[None, None], observation, grid)
    seen = sum(array.nbytes for array in (start.values() if isinstance(start, dict) else [start]))
    size = n * problem.horizon * 2 * seen + 8.0 * math.prod(shape) * (3 * problem.n_moves + 8)
    best.limits.check(size, f"{n:,} demonstrations", "draw fewer at once")
    steps = []
    with progress("Demonstrating", problem.horizon) as advance:
        for step in best.play(n, lambda t: drawn(generator.random((n, problem.n_agents)))):
            steps.append(step)
            advance(1)
    moves = np.stack([step.moves for step in steps], axis=1)
    log_probabilities = np.stack([step.details for step in steps], axis=1)
    rewards = np.stack([problem.payoffs.total(s.t + 1, s.next_states, s.states) for s in steps], 1)
    log_passive = [of_moves(problem.passive.log_moves(s.states), s.moves).sum(1) for s in steps]
    log_prob = of_moves(log_probabilities, moves).sum(axis=-1)
    gains = rewards - lam * (log_prob - np.stack(log_passive, axis=1))
    values = gains[:, ::-1].cumsum(axis=1)[:, ::-1].copy()  # torch takes no reversed view
    paths = paths_of(steps)
    if problem.uncontrolled:
        values = np.stack([value(s.t, problem.to_positions(s.states)) for s in steps], axis=1)
        moves = moves.take(problem.controlled, axis=2)
        log_probabilities = log_probabilities.take(problem.controlled, axis=2)
        log_prob = of_moves(log_probabilities, moves).sum(axis=-1)
    return Demonstrations(
        observations=problem.observations(paths[:, :-1], observation, grid),
        moves=moves,
        probabilities=np.exp(log_probabilities),
        log_probabilities=log_probabilities,
        log_prob=log_prob,
        rewards=rewards,
        values=values,
        paths=problem.to_positions(paths),
    )

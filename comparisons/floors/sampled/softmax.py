"""Softmax classes from samples: a fit to paths of p*, and a search for the least cost.

The search takes natural-gradient steps, θ += η F⁻¹ g. With s_t for the slope of log p(a_t|x_t) and
R_t for the sum of r/λ − log p/q from step t on, g is the mean of Σ_t s_t (R_t − mean R_t), and F
that of s sᵀ. η keeps a step within a KL that shrinks, and the last half of the steps is averaged.
"""

from typing import NamedTuple

import numpy as np

from comparisons.floors.feature_classes import SoftmaxClass
from comparisons.floors.sampled.estimates import forward_terms, mean_kl
from comparisons.floors.softmax_fit import differences
from comparisons.floors.visits import MAX_FEATURE_ENTRIES, check_size
from comparisons.grading.methods.estimates import Mean
from inference.support.arrays import Floats, Ints
from inference.support.errors import TooLargeError
from inference.support.logspace import log_softmax
from inference.support.progress import progress
from klcontrol.policies.protocol import draw, of_moves, own_moves
from klcontrol.policies.rollout import Decision, roll_out
from klcontrol.solvers.exact.policy import OptimalPolicy

_FIT_ENTRIES = 2e7  # of the features along the paths that are fitted, by default
_FEWEST_PATHS = 30
_SEARCH_ENTRIES, _BATCH = 4e6, (32, 1000)  # of one step; its least and most rollouts
_HEAT, _FINAL = 20, 100  # steps for each start, and for the best
_FIRST_KL, _LAST_KL = 2.0, 0.01  # nats between the trajectories before and after a step
_RATE, _RIDGE, _MEMORY = 0.5, 1e-4, 0.7  # the greatest η; of F, relative; of F, from step to step


def fit_to_samples(
    family: SoftmaxClass, optimum: OptimalPolicy, samples: int | None, rng: np.random.Generator
) -> tuple[Floats, Mean]:
    """Fit paths of p*. Returns θ, and its forward KL on those same paths."""
    problem = family.problem
    room = MAX_FEATURE_ENTRIES / _FEWEST_PATHS / problem.horizon
    if family.n_actions > room or family.entries > room:  # the first spares the user's function
        joint = f"{problem.n_moves}^{problem.n_agents} joint"
        raise TooLargeError(
            f"a sampled fit lists the features of all {'own' if family.independent else joint} "
            f"moves in every state of {_FEWEST_PATHS} trajectories or more, which is over its "
            f"limit of {MAX_FEATURE_ENTRIES:.0g} numbers; use fewer features, or another class"
        )
    each = family.entries * problem.horizon
    wanted = samples or np.clip(_FIT_ENTRIES / each, _FEWEST_PATHS, 10_000)
    count = int(min(wanted, MAX_FEATURE_ENTRIES / each))
    check_size(optimum, count * each)
    paths = optimum.sample_states(count, rng)
    # One choice in the whole sample is spread evenly, lest a move that it lacks get no chance.
    theta = family.imitate(paths, 1 / paths[:, 1:].size)
    return theta, mean_kl(forward_terms(family.policy(theta), optimum, paths), optimum)


def search_by_samples(
    family: SoftmaxClass, lam: float, starts: list[Floats], rng: np.random.Generator
) -> Floats:
    """Climb from each start for a while, and on from the best. Nothing is forbidden."""
    count = int(np.clip(_SEARCH_ENTRIES / family.entries / family.problem.horizon, *_BATCH))
    with progress("Searching", _HEAT * len(starts) + _FINAL) as advance:

        def climb(theta: Floats, steps: int, first_kl: float) -> tuple[float, Floats]:
            fisher, trail = np.zeros((family.size, family.size)), list[tuple[float, Floats]]()
            for most in np.geomspace(first_kl, _LAST_KL * _FINAL / steps, steps):
                batch = _sample(family, lam, theta, count, rng)
                fisher = _MEMORY * fisher + (1 - _MEMORY) * batch.fisher if trail else batch.fisher
                trail.append((batch.value, theta))
                theta = theta + _step(batch.gradient, fisher, most)
                advance(1)
            values, thetas = zip(*trail[steps // 2 :], strict=True)
            return float(np.mean(values)), np.mean(thetas, axis=0)

        best = max((climb(start, _HEAT, _FIRST_KL) for start in starts), key=lambda end: end[0])
        return climb(best[1], _FINAL, _FIRST_KL / 2)[1]


class _Batch(NamedTuple):
    value: float
    gradient: Floats
    fisher: Floats


def _sample(
    family: SoftmaxClass, lam: float, theta: Floats, count: int, rng: np.random.Generator
) -> _Batch:
    problem = family.problem

    def act(t: int, states: Ints, memory: None) -> Decision[tuple[Floats, Floats]]:
        table, legal = family.actions(t, states)
        logits = (table.reshape(-1, family.size) @ theta).reshape(legal.shape)
        log_p = log_softmax(np.where(legal, logits, -np.inf))
        chosen = draw(log_p, rng.random(legal.shape[:2]))
        taken = table[np.arange(count)[:, None], np.arange(legal.shape[1]), chosen]
        slopes = differences(taken, (np.exp(log_p)[:, :, None] @ table)[:, :, 0])
        moves = chosen if family.independent else own_moves(problem, chosen[:, 0])
        log_q = of_moves(problem.passive.log_moves(states), moves).sum(axis=1)
        return Decision(moves, (slopes, log_q - of_moves(log_p, chosen).sum(axis=1)))

    fisher, gains, scores = np.zeros((family.size, family.size)), [], []
    for t, states, _, after, (slopes, gain) in roll_out(problem, count, act):
        gains.append(gain + problem.payoffs.total(t + 1, after, states) / lam)
        scores.append(slopes.sum(axis=1))
        fisher += (flat := slopes.reshape(-1, family.size)).T @ flat
    returns = np.cumsum(gains[::-1], axis=0)[::-1]
    gradient = np.tensordot(returns - returns.mean(axis=1, keepdims=True), np.array(scores), 2)
    return _Batch(float(returns[0].mean()), gradient / count, fisher / count)


def _step(gradient: Floats, fisher: Floats, most: float) -> Floats:
    scale = np.sqrt(np.where(fisher.diagonal() > 0, fisher.diagonal(), 1.0))
    scaled = fisher / scale / scale[:, None] + _RIDGE * np.eye(len(scale))
    step = np.linalg.solve(scaled, gradient / scale) / scale
    kl = _RATE**2 * (step @ gradient) / 2
    return np.asarray(step * _RATE * (np.sqrt(most / kl) if kl > most else 1.0))

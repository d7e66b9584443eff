"""Batches of rollouts of any learned policy on any game, and how their returns weigh them.

Rollouts that share a joint state share its softmax.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from inference.support.logspace import exp_in_place, normalise_blocks
from klcontrol.model.payoffs import Earnings
from klcontrol.policies.rollout import Decision, Transition, roll_out
from policy_gradient.features.actions import Actions, actions_in, distinct_rows
from policy_gradient.features.base import N_MOVES, FeatureSet, Terms

# Given the policy's log-probability of each action, returns log weights to draw from instead.
BehaviourPolicy: TypeAlias = Callable[[Floats, Actions], Floats]

_NO_ACTIONS: dict[str, Any] = {"terms": None, "probabilities": None}


class BatchMeans(NamedTuple):
    """Means over a batch of rollouts."""

    log_ratio: float  # log p/q of what was drawn from, which may be a behaviour policy
    reward: float  # the team's
    hare_share: float  # of all moves, those that end on a hare
    stag_share: float  # and on a stag that is caught


class Choices(NamedTuple):
    """What was drawn at one time step, among the actions of all its distinct states."""

    taken: Ints  # (controller, rollout): the action's row of ``terms``
    gains: Floats  # (controller, rollout): r/λ − log p/q, which is the step's part of the return
    drawn_log_ratio: float  # the total log p/q, with p the behaviour policy if there is one
    log_totals: Floats  # log Σ q exp(θ·φ), for each row of ``probabilities``
    terms: Terms
    probabilities: Floats  # (distinct state × controller, action), or the behaviour's weights


def _keeps_actions(features: FeatureSet) -> bool:
    """Actions not taken hold most of the memory, and the centralized natural learner needs none."""
    return features.independent or not features.timed


class Rollouts:
    """A batch of ``n`` rollouts of the policy θ: their ``steps`` and their ``means``.

    With ``split``, distributed hunters gain their shares of the team's reward, and not their own.
    """

    def __init__(
        self,
        features: FeatureSet,
        theta: Floats,
        lam: float,
        n: int,
        rng: np.random.Generator,
        behaviour: BehaviourPolicy | None = None,
        split: bool = False,
    ) -> None:
        game, tables = features.game, features.tables(theta)

        def act(t: int, states: Ints, _: Any) -> Decision[Choices]:
            return _decide(features, tables[t], states, rng, behaviour)

        self.features, self.steps = features, list[Transition[Choices]]()
        log_ratio = reward = on_hares = on_stags = 0.0
        for step in roll_out(game, n, act):
            t, _, _, next_states, choices = step
            if not _keeps_actions(features):
                step = step._replace(details=choices._replace(**_NO_ACTIONS))
            self.steps.append(step)
            # Catches count at every step, and a scored step pays as the last one does.
            paid = game.payoffs.earnings(game.horizon, next_states)
            if game.payoffs.scores(t + 1):
                choices.gains[:] += controller_rewards(paid, features.independent, split) / lam
                reward += paid.team.sum()
            log_ratio += choices.drawn_log_ratio
            on_hares += np.count_nonzero(game.has_hare.take(next_states))
            on_stags += np.count_nonzero(paid.in_quorum)
        moves = n * game.horizon * game.n_agents
        self.means = BatchMeans(log_ratio / n, reward / n, on_hares / moves, on_stags / moves)


def rollout_bytes(features: FeatureSet, n: int) -> float:
    """A generous estimate of the memory that ``Rollouts`` takes."""
    game = features.game
    hunters, total = game.n_agents, 0.0
    terms = actions_in(features, game.starts[None].copy()).terms
    actions = len(terms.start) - 1
    for t in range(game.horizon):
        n_states = min(n, min(2 * t * (t + 1) + 1, game.is_open.size) ** min(hunters, 64))
        size = n_states * 8 * (3 * actions + len(terms.ids))
        total += size * _keeps_actions(features) + 100 * n * (hunters + 1)
    return total + size + n_states * actions * 72


def _decide(
    features: FeatureSet,
    table: Floats,
    states: Ints,
    rng: np.random.Generator,
    behaviour: BehaviourPolicy | None,
) -> Decision[Choices]:
    """Draw every rollout's action. Its gain still lacks the reward on arrival."""
    first, which = distinct_rows(states)
    actions = actions_in(features, states.take(first, axis=0))
    _, n_controllers, width = actions.log_q.shape
    row_starts = np.arange(0, actions.log_q.size + 1, width)
    log_p, log_totals = normalise_blocks(actions.logits(table), row_starts)
    probabilities = np.exp(behaviour(log_p, actions) if behaviour else log_p).reshape(-1, width)
    taken, moves = np.empty((n_controllers, len(states)), np.int64), np.empty_like(states)
    _draw_actions(probabilities, which, rng.random(taken.shape), taken, moves)
    log_q = actions.log_q.take(taken)
    gains = drawn = log_q - log_p.take(taken)
    if behaviour:
        totals = np.einsum("sa->s", probabilities).take(taken // width)
        drawn = log_q - np.log(probabilities.take(taken) / totals)
    choices = Choices(taken, gains, -drawn.sum(), log_totals, actions.terms, probabilities)
    return Decision(moves, choices)


@kernel
def _draw_actions(
    probabilities: Floats, which: Ints, uniforms: Floats, taken: Ints, moves: Ints
) -> None:
    n_controllers, width = len(taken), probabilities.shape[1]
    cumulative = np.empty(probabilities.size)
    for row in range(len(probabilities)):
        total = 0.0
        for action in range(width):
            total += probabilities[row, action]
            cumulative[row * width + action] = total
    for controller in range(n_controllers):
        for rollout in range(len(which)):
            action = (which[rollout] * n_controllers + controller) * width
            level = uniforms[controller, rollout] * cumulative[action + width - 1]
            # A search by fifths, without branches. Each fifth is a move of the next hunter.
            block, hunter = width, np.uint64(controller)
            while block > 1:
                block //= N_MOVES
                move = 0
                for k in range(1, N_MOVES):
                    move += cumulative[np.uint64(action + k * block - 1)] <= level
                action += move * block
                moves[rollout, hunter], hunter = move, hunter + np.uint64(1)
            taken[controller, rollout] = action


class Weighting(NamedTuple):
    """A rollout weighs exp(return), or else return + ``baseline``, before normalising."""

    exponential: bool
    baseline: float = 0.0


def controller_rewards(paid: Earnings, independent: bool, split: bool = False) -> Floats:
    """(controller, state): the team's reward, or a hunter's own, or if ``split`` its share."""
    return (paid.shares if split else paid.own).T if independent else paid.team[None]


# These see finite numbers only, and may combine them in any order, so they are vectorised.
_reduction: Callable[[Callable[[Floats], float]], Callable[[Floats], float]] = numba.njit(
    no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath={"reassoc", "nnan", "nsz"}
)


@_reduction
def largest(values: Floats) -> float:
    """The maximum of finite numbers."""
    peak: float = values[0]
    for i in range(len(values)):
        peak = values[i] if values[i] > peak else peak
    return peak


@_reduction
def summed(values: Floats) -> float:
    """The sum of finite numbers."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@_reduction
def absolute_sum(values: Floats) -> float:
    """The sum of the magnitudes of finite numbers."""
    total = 0.0
    for i in range(len(values)):
        total += abs(values[i])
    return total


@kernel
def weigh(returns: Floats, exponential: bool, baseline: float) -> None:
    """Turn returns (controller, rollout) into weights whose magnitudes sum to 1 in each row."""
    for controller in range(len(returns)):
        row = returns[controller]
        shift = -largest(row) if exponential else baseline
        for i in range(len(row)):
            row[i] += shift
        if exponential:
            exp_in_place(row, len(row))
        total = absolute_sum(row)
        scale = 1 / total if total > 1e-300 else 0.0
        for i in range(len(row)):
            row[i] *= scale

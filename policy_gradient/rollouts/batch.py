"""Batches of rollouts of any Markov learned policy on any problem.

Rollouts that share a joint state share its softmax.
"""

from typing import Any, NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from inference.support.logspace import normalise_blocks
from klcontrol.model.payoffs import Earnings
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import own_moves
from klcontrol.policies.rollout import Decision, Transition, roll_out
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.actions import actions_in, distinct_rows, move_strides
from policy_gradient.features.base import FeatureSet, Terms

_NO_ACTIONS: dict[str, Any] = {"terms": None, "probabilities": None}


class BatchMeans(NamedTuple):
    """Means over a batch of rollouts."""

    log_ratio: float  # log p/q of what was drawn from, which may be a flattened policy
    reward: float  # the team's
    hare_share: float  # of all moves, those that end on a hare
    stag_share: float  # and on a stag that is caught


class Choices(NamedTuple):
    """What was drawn at one time step, among the actions of all its distinct states."""

    taken: Ints  # (controller, rollout): the action's row of ``terms``
    gains: Floats  # (controller, rollout): r/λ − log p/q, which is the step's part of the return
    drawn_log_ratio: float  # the total log p/q of the unguided, with p what they were drawn from
    log_totals: Floats  # log Σ q exp(θ·φ), for each row of ``probabilities``
    terms: Terms
    probabilities: (
        Floats  # (distinct state × controller, action), or the weights that were drawn from
    )


def _keeps_actions(features: FeatureSet) -> bool:
    """Actions not taken hold most of the memory, and the centralized natural learner needs none."""
    return features.independent or not features.timed


class Rollouts:
    """A batch of ``n`` rollouts of the policy θ: their ``steps`` and their ``means``.

    Moves are drawn from the policy to the ``power``. The first rollouts make the joint moves of
    ``guide`` (time, rollout) instead, where those are allowed, and are left out of the means.
    With ``split``, distributed hunters gain their shares of the team's reward, and not their own.
    """

    def __init__(
        self,
        features: FeatureSet,
        theta: Floats,
        lam: float,
        n: int,
        rng: np.random.Generator,
        power: float = 1.0,
        guide: Ints | None = None,
        split: bool = False,
    ) -> None:
        game, table = features.game, features.expand(theta)
        guided = np.zeros((game.horizon, 0), np.int64) if guide is None else guide

        def act(t: int, states: Ints, _: Any) -> Decision[Choices]:
            weights = table[features.row(theta, t)] if features.timed else table
            return _decide(features, t, weights, states, rng, power, guided[t])

        self.features, self.steps = features, list[Transition[Choices]]()
        log_ratio = reward = on_hares = on_stags = 0.0
        free = slice(guided.shape[1], n)
        for step in roll_out(game, n, act):
            t, states, _, next_states, choices = step
            if not _keeps_actions(features):
                step = step._replace(details=choices._replace(**_NO_ACTIONS))
            self.steps.append(step)
            paid = step_earnings(game, t + 1, states, next_states)
            if game.payoffs.scores(t + 1):
                choices.gains[:] += controller_rewards(paid, features.independent, split) / lam
                reward += paid.team[free].sum()
            log_ratio += choices.drawn_log_ratio
            on_hares += count_on_hares(game, next_states[free])
            on_stags += np.count_nonzero(paid.in_quorum[free])
        n -= free.start
        moves = n * game.horizon * game.n_agents
        self.means = BatchMeans(log_ratio / n, reward / n, on_hares / moves, on_stags / moves)


def step_earnings(game: Problem, t: int, before: Ints, states: Ints) -> Earnings:
    """What step ``t`` pays; if it is not scored, what the last would, as catches always count."""
    return game.payoffs.earnings(t if game.payoffs.scores(t) else game.horizon, states, before)


def count_on_hares(game: Problem, states: Ints) -> int:
    """How many of ``states`` hold a hare."""
    return int(np.count_nonzero(game.has_hare.take(states))) if isinstance(game, StagHunt) else 0


def rollout_bytes(features: FeatureSet, n: int) -> float:
    """A generous estimate of the memory that ``Rollouts`` takes."""
    game = features.game
    n_agents, total = game.n_agents, 0.0
    terms = actions_in(features, 0, game.starts[None].copy()).terms
    actions = len(terms.start) - 1
    for t in range(game.horizon):
        n_states = min(
            n,
            min(game.n_moves ** min(t, 64), game.dynamics.n_states.max().item())
            ** min(n_agents, 64),
        )
        size = n_states * 8 * (3 * actions + len(terms.ids))
        total += size * _keeps_actions(features) + 100 * n * (n_agents + 1)
    return total + size + n_states * actions * 72


def _decide(
    features: FeatureSet,
    t: int,
    table: Floats,
    states: Ints,
    rng: np.random.Generator,
    power: float,
    guided: Ints,
) -> Decision[Choices]:
    """Draw every rollout's action. Its gain still lacks the reward on arrival."""
    first, which = distinct_rows(states)
    actions = actions_in(features, t, states.take(first, axis=0))
    _, n_controllers, width = actions.log_q.shape
    row_starts = np.arange(0, actions.log_q.size + 1, width)
    log_p, log_totals = normalise_blocks(actions.logits(table), row_starts)
    probabilities = np.exp(log_p if power == 1 else power * log_p).reshape(-1, width)
    taken, moves = np.empty((n_controllers, len(states)), np.int64), np.empty_like(states)
    n_moves = features.game.n_moves
    blocks = move_strides(states.shape[1] // n_controllers, n_moves)
    _draw_actions(probabilities, which, rng.random(taken.shape), n_moves, blocks, taken, moves)
    if len(guided):
        wanted = which[: len(guided)] * width + guided
        rows = np.flatnonzero(actions.log_q.take(wanted) > -np.inf)
        taken[0, rows], moves[rows] = wanted[rows], own_moves(features.game, guided[rows])
    log_p = log_p.take(taken)
    gains, free = actions.log_q.take(taken) - log_p, slice(len(guided), None)
    log_ratio = -gains[:, free].sum()
    if power != 1:
        totals = np.log(np.einsum("sa->s", probabilities)).take(which[free])
        log_ratio += (power - 1) * log_p[:, free].sum() - totals.sum()
    return Decision(
        moves, Choices(taken, gains, log_ratio, log_totals, actions.terms, probabilities)
    )


@kernel
def _draw_actions(
    probabilities: Floats,
    which: Ints,
    uniforms: Floats,
    n_moves: int,
    blocks: Ints,
    taken: Ints,
    moves: Ints,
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
            # A search without branches. Each block of actions is a move of the next agent.
            for agent in range(len(blocks)):
                move, block, end = 0, blocks[agent], action + (n_moves - 1) * blocks[agent]
                last = action + block - 1
                while last < end:
                    move, last = move + (cumulative[np.uint64(last)] <= level), last + block
                action += move * block
                moves[rollout, np.uint64(controller + agent)] = move
            taken[controller, rollout] = action


def controller_rewards(paid: Earnings, independent: bool, split: bool = False) -> Floats:
    """(controller, state): the team's reward, or a hunter's own, or if ``split`` its share."""
    return (paid.shares if split else paid.own).T if independent else paid.team[None]

"""``train``: the one entry to all learners."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from inference.arrays import Floats, Rng
from inference.logspace import log_softmax
from klcontrol.policy import draw
from klcontrol.problem import checked_lam
from klcontrol.stag_hunt import StagHunt
from policy_gradient.features import (
    GridFeatures,
    Vision,
    WindowFeatures,
    checked_game,
    checked_vision,
)
from policy_gradient.policy import LearnedPolicy, options

METHODS = ("reinforce", "ce", "natural")
CONTROLS = ("centralized", "distributed")
COLUMNS = ("step_norm", "mean_reward", "mean_cost", "hare_share", "stag_share")


@dataclass(frozen=True)
class Fit:
    policy: LearnedPolicy
    _records: Floats

    @cached_property
    def history(self) -> Any:
        import pandas as pd

        frame = pd.DataFrame(self._records, columns=list(COLUMNS))
        frame.insert(0, "iteration", np.arange(1, len(frame) + 1))
        return frame


def train(
    game: StagHunt | Sequence[StagHunt],
    lam: float,
    method: str = "ce",
    control: str = "centralized",
    iterations: int = 100,
    rollouts: int = 2000,
    learning_rate: float | None = None,
    vision: Vision = 2,
    *,
    rng: Rng = None,
) -> Fit:
    games = [checked_game(g) for g in (game if isinstance(game, Sequence) else [game])]
    lam, generator = checked_lam(lam), np.random.default_rng(rng)
    if method not in METHODS[:2]:
        raise ValueError(f"method {method!r} is not available yet")
    kind = GridFeatures if control == "centralized" else WindowFeatures
    sets = [kind(g, checked_vision(vision)) for g in games]
    theta, records = generator.normal(0, 2, sets[0].size), []
    for iteration in range(iterations):
        features = sets[iteration % len(sets)]
        g, table = features.game, features.expand(theta)
        states, steps = np.tile(g.starts, (rollouts, 1)), []
        cost, stats = np.zeros((rollouts, g.n_agents if kind.independent else 1)), np.zeros(4)
        for t in range(1, g.horizon + 1):
            if g.is_open.size**g.n_agents < 2**62:
                keys = states @ g.is_open.size ** np.arange(g.n_agents)
                _, first, at = np.unique(keys, return_index=True, return_inverse=True)
            else:
                first = at = np.arange(rollouts)
            terms, log_q, following = options(features, states[first])
            log_q = log_q.reshape(len(first), cost.shape[1], -1)
            log_p = log_softmax(log_q + terms.sums(table).reshape(log_q.shape))
            moves = draw(log_p[at], generator.random(cost.shape))
            slots = (at[:, None] * cost.shape[1] + np.arange(cost.shape[1])) * log_q.shape[
                2
            ] + moves
            states = following.reshape(log_q.size, -1)[slots].reshape(rollouts, -1)
            effort = lam * (log_p.ravel()[slots] - log_q.ravel()[slots])
            hare, team = g.has_hare.ravel()[states], g.reward(t, states)
            heads = (states[:, :, None] == states[:, None]).sum(axis=2)
            stag = g.has_stag.ravel()[states] & (heads >= g.quorum)
            own = (hare * g.hare_reward + stag * g.stag_reward) * (
                g.cost == "path" or t == g.horizon
            )
            cost += effort - (own if kind.independent else team[:, None])
            stats += (
                team.mean(),
                effort.sum(axis=1).mean() - team.mean(),
                hare.mean() / g.horizon,
                stag.mean() / g.horizon,
            )
            steps.append((terms, np.exp(log_p), slots))
        if method == "ce":
            weights = np.exp(log_softmax(-cost.T / lam)).T
        else:
            weights = lam * g.horizon * np.log(log_q.shape[2]) - cost
            weights /= abs(weights).sum(axis=0)
        amounts = np.zeros(features.n_terms)
        for terms, p, slots in steps:
            taken = np.bincount(slots.ravel(), weights.ravel(), p.size).reshape(p.shape)
            terms.spread((taken - p * taken.sum(axis=-1, keepdims=True)).ravel(), amounts)
        step = (learning_rate or 1.0) * features.contract(amounts)
        theta = theta + step
        records.append([np.linalg.norm(step), *stats])
    return Fit(LearnedPolicy(sets[0], theta), np.array(records))

"""The thesis's learners in JAX, as the peer of ``benchmarks/learners.py``.

All of training is one jitted scan, vmapped over seeds, in single precision. The policy is tabulated
over the joint states once per iteration, so a step of a rollout costs one row and one uniform
number; scores are summed per table entry and pulled back by autodiff.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from klcontrol import StagHunt
from policy_gradient import DEFAULT_RATES, centralized_features, distributed_features


def make_learner(
    game: StagHunt, lam: float, method: str, control: str, iterations: int, rollouts: int
) -> Callable[[Any], Any]:
    """Return a function from a random key to the trained θ and each iteration's mean return."""
    n_cells, n_hunters = game.is_open.size, game.n_agents
    rate = DEFAULT_RATES[method, control]
    states = np.indices((n_cells,) * n_hunters).reshape(n_hunters, -1).T
    strides = n_cells ** np.arange(n_hunters)[::-1]
    targets, log_q = game.passive.moves(states)
    # Tables are (state, chooser, option). The next state is the sum of the choosers' `parts`.
    if control == "centralized":
        moves = np.indices((5,) * n_hunters).reshape(n_hunters, -1).T
        parts = (targets[:, np.arange(n_hunters), moves] @ strides)[:, None]
        log_q = log_q[:, np.arange(n_hunters), moves].sum(axis=-1)[:, None]
        features = centralized_features(game, states)
        rewards = game.payoffs.total(game.horizon, states)[:, None]
    else:
        parts = targets * strides[:, None]
        features = distributed_features(game, states)
        heads = (states[:, :, None] == states[:, None]).sum(axis=2)
        on_stag = game.has_stag.ravel()[states] & (heads >= game.quorum)
        rewards = game.has_hare.ravel()[states] * game.hare_reward + on_stag * game.stag_reward
    _, n_choosers, width = parts.shape
    legal = log_q > -np.inf
    log_q, rewards = jnp.asarray(np.where(legal, log_q, 0.0)), jnp.asarray(rewards / lam)
    features, parts = jnp.asarray(features), jnp.asarray(parts)

    def log_policy(theta: Any) -> Any:
        logits = features @ theta
        logits = logits[parts] if control == "centralized" else logits
        return jax.nn.log_softmax(jnp.where(legal, logits, -1e30))

    def iterate(theta: Any, key: Any) -> tuple[Any, Any]:
        log_p, pull_back = jax.vjp(log_policy, theta)
        levels = jnp.exp(log_p).cumsum(axis=-1)
        levels = levels[..., :-1] / levels[..., -1:]
        log_ratios = (log_p - log_q).ravel()
        uniforms = jax.random.uniform(key, (game.horizon, rollouts, n_choosers, 1))
        state, returns, taken = jnp.full(rollouts, game.starts @ strides), 0.0, []
        for t in range(game.horizon):
            option = (levels[state] <= uniforms[t]).sum(axis=-1)
            slot = (state[:, None] * n_choosers + jnp.arange(n_choosers)) * width + option
            state = parts.ravel()[slot].sum(axis=1)
            returns -= log_ratios[slot]
            if game.cost == "path" or t == game.horizon - 1:
                returns += rewards[state]
            taken.append(slot)
        if method == "ce":
            weights = jax.nn.softmax(returns, axis=0)
        else:
            weights = returns + game.horizon * np.log(width)
            weights /= jnp.abs(weights).sum(axis=0) + 1e-30
        per_slot = jnp.zeros(log_p.size).at[jnp.stack(taken)].add(weights)
        return theta + rate * pull_back(per_slot.reshape(log_p.shape))[0], returns.mean()

    def learn(key: Any) -> Any:
        keys = jax.random.split(key, iterations + 1)
        theta = 2.0 * jax.random.normal(keys[0], features.shape[-1:])
        return jax.lax.scan(iterate, theta, keys[1:])

    return learn

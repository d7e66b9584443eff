"""The least KL of a class by a general optimiser, over every trajectory and from many starts."""

import itertools

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from policy_gradient.features.thesis import centralized_features, distributed_features

FINE = 300.0  # nats, in place of an infinite cost


def some_features(t, positions, arrivals):
    """Three that fit a game and a problem alike."""
    after = arrivals.reshape(len(arrivals), -1)
    moved = (positions != arrivals).reshape(after.shape).sum(axis=1)
    return np.stack([after.sum(axis=1) * (t + 1), np.ptp(after, axis=1), moved], axis=1)


def choices(problem, everything, policy_class):
    """Each choice on each path as a row and an action; the legal actions; any features."""
    states, moves = problem.to_states(everything.paths)[:, :-1], everything.moves
    agents = problem.n_agents
    time, agent = np.indices(states.shape)[1:]
    seen = [np.broadcast_to(states[..., k, None], states.shape) for k in range(agents)]
    keys = {"own-state": [time, agent, states], "independent": [time, agent, *seen]}
    if apart := (keys | {"distributed": [agent, *seen]}).get(policy_class):
        keys, width = np.stack(apart, axis=-1), problem.n_moves
    else:
        keys = np.stack([time * callable(policy_class), *seen], axis=-1)[:, :, :1]
        moves = (moves @ problem.n_moves ** np.arange(agents)[::-1])[..., None]
        width = problem.n_moves**agents
    keys, rows = np.unique(keys.reshape(-1, keys.shape[-1]), axis=0, return_inverse=True)
    legal, features = np.zeros((len(keys), width), bool), None
    legal[rows.ravel(), moves.ravel()] = True
    if policy_class == "distributed":
        features = distributed_features(problem, keys[:, 1:])[np.arange(len(keys)), keys[:, 0]]
    elif policy_class == "centralized" or callable(policy_class):
        every = np.array(list(itertools.product(range(problem.n_moves), repeat=agents)))
        features = []
        for (t, *state), allowed in zip(keys, legal, strict=True):
            before = np.tile(state, (width, 1))
            after = problem.step(before, every[np.where(allowed, range(width), allowed.argmax())])
            shown = problem.to_positions(before), problem.to_positions(after)
            thesis = policy_class == "centralized"
            features.append(
                centralized_features(problem, after) if thesis else policy_class(t, *shown)
            )
        features = np.array(features)
    shape = len(states), -1
    return rows.reshape(shape), moves.reshape(shape), legal, features


def least_kl(problem, everything, lam, policy_class, direction="reverse", starts=4):
    rows, moves, legal, features = choices(problem, everything, policy_class)
    log_best, rng = everything.log_optimal(lam), np.random.default_rng(0)
    log_best = np.where(log_best > -np.inf, log_best, log_best[log_best > -np.inf].min() - FINE)
    taken = rows * legal.shape[1] + moves

    def kl(theta):
        logits = theta.reshape(legal.shape) if features is None else features @ theta
        log_moves = log_softmax(np.where(legal, logits, -np.inf), axis=1)
        gaps = log_moves.ravel()[taken].sum(axis=1) - log_best
        weights = np.exp(gaps + log_best) * gaps if direction == "reverse" else -np.exp(log_best)
        slopes = np.bincount(taken.ravel(), weights.repeat(taken.shape[1]), legal.size)
        slopes = slopes.reshape(legal.shape)
        slopes -= np.exp(log_moves) * slopes.sum(axis=1, keepdims=True)
        value = weights.sum() if direction == "reverse" else weights @ gaps
        return value, slopes.ravel() if features is None else np.tensordot(slopes, features, 2)

    size, options = legal.size if features is None else features.shape[-1], {"maxiter": 300}
    thetas = [rng.normal(size=size) * (k % 3) for k in range(starts)]
    return min(minimize(kl, at, jac=True, method="L-BFGS-B", options=options).fun for at in thetas)

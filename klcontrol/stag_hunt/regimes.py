"""The regime of a policy in a stag hunt: what its most probable moves lead to.

Follow the most probable joint move at each step, and take the earliest best-rewarded state among
x_1 … x_T: ``payoff`` if a stag is caught there, else ``risk`` if a hunter is on a hare, else
``none``. Of joint moves that tie, the first in move order wins.

Other ways through the ties are followed alongside, to see whether one ends in another label: all
of them while they are few, and a fixed sample of them beyond that.
"""

import numpy as np

from inference.support.arrays import Floats, Ints, read_only
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.model.regime import CERTIFIED, UNCERTIFIED, Regime
from klcontrol.policies.greedy import greedy_paths
from klcontrol.policies.move_search import tied
from klcontrol.policies.protocol import Policy, TrajectoryDistribution

LABELS = ("none", "risk", "payoff")
MAX_JOINT_HUNTERS = 4  # up to here, tied paths are read off the table of joint moves
_FOLLOWED_MOVES = 2**15  # tied paths followed × joint moves
_CHEAP_PROBES, _DEAR_PROBES = 64, 3  # otherwise, the ways of breaking ties that are tried


def find_regime(
    policy: TrajectoryDistribution, game: Problem | None = None, *, ties: bool = True
) -> Regime:
    """Label a policy on ``game``, by default its own. Without ``ties``, ``tie`` is not sought."""
    if regime := (policy.problem if game is None else game).regime(policy, ties=ties):
        return regime
    raise ValueError("regimes are labels of the stag hunt; this is a general Problem")


def hunt_regime(policy: TrajectoryDistribution, problem: Problem, ties: bool) -> Regime:
    """``StagHunt.regime``."""
    rng = np.random.default_rng(0)
    if isinstance(policy, Policy) and problem.n_agents <= MAX_JOINT_HUNTERS:
        most = _FOLLOWED_MOVES // problem.n_moves**problem.n_agents if ties else 1
        certified, (path, labels) = True, _follow_joint_moves(policy, problem, most, rng)
    else:
        cheap = isinstance(policy, Policy) and policy.independent
        probes = (_CHEAP_PROBES if cheap else _DEAR_PROBES) if ties else 1
        ranks = np.tile(np.arange(problem.n_moves), (probes, problem.n_agents, 1))
        ranks[1:] = rng.permuted(ranks[1:], axis=-1)
        paths, certified = greedy_paths(policy, ranks)
        best, labels = np.full(len(paths), -np.inf), np.zeros(len(paths), np.int64)
        for t in range(1, problem.horizon + 1):
            best, labels = _update(problem, paths[:, t], best, labels)
        path = paths[0]
    rule = CERTIFIED if certified else UNCERTIFIED
    return Regime(LABELS[labels[0]], rule, bool((labels != labels[0]).any()), read_only(path))


def _update(game: Problem, states: Ints, best: Floats, labels: Ints) -> tuple[Floats, Ints]:
    """Take in one more state of each path: its best reward so far, and the label there."""
    reward = game.payoffs.total(game.horizon, states)
    events = game.end_events(states)
    here = np.where(events["stag"], 2, events["hare"])
    better = reward * (1 - 1e-12) > best  # equal rewards may be summed in different orders
    return np.where(better, reward, best), np.where(better, here, labels)


def _follow_joint_moves(
    policy: Policy, game: Problem, most: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Return the path on which the first move wins ties, and labels: its own, then the others'."""
    states, best, labels = game.starts[None], np.full(1, -np.inf), np.zeros(1, np.int64)
    path = [game.starts]
    for t in range(game.horizon):
        table = policy.log_moves(t, states)
        rows, joint_moves = np.nonzero(tied(joint_sums(table) if policy.independent else table))
        moves = np.stack(np.unravel_index(joint_moves, (game.n_moves,) * game.n_agents), axis=1)
        states = game.passive.step(states[rows], moves)
        best, labels = _update(game, states, best[rows], labels[rows])
        if len(states) > 1:
            keys = np.column_stack([states, best, labels])
            order = np.lexsort(keys.T)
            distinct = np.sort(order[np.diff(keys[order], axis=0, prepend=-1).any(axis=1)])
            if len(distinct) > most:
                distinct = np.append(0, rng.choice(distinct[1:], most - 1, replace=False))
            states, best, labels = states[distinct], best[distinct], labels[distinct]
        path.append(states[0])
    return np.array(path), labels

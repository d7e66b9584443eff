"""The regime of a policy in a stag hunt: what its most probable moves lead to.

Follow the most probable joint move at each step, and take the earliest best-rewarded state among
x_1 … x_T: ``payoff`` if a stag is caught there, else ``risk`` if a hunter is on a hare, else
``none``. Of joint moves that tie, the first in move order wins.

Other ways through the ties are followed alongside, to see whether one ends in another label: all
of them while they are few, and a fixed sample of them beyond that.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from inference.arrays import Floats, Ints, read_only
from klcontrol.greedy import follow_states, greedy_paths
from klcontrol.joint import joint_sums
from klcontrol.move_search import tied
from klcontrol.optimal import OptimalPolicy
from klcontrol.optimal_moves import likeliest_optimal_moves
from klcontrol.policy import Policy, TrajectoryDistribution
from klcontrol.stag_hunt import StagHunt

LABELS = ("none", "risk", "payoff")
CERTIFIED, UNCERTIFIED = "joint move", "joint move, not certified"
MAX_JOINT_HUNTERS = 4  # up to here, tied paths are read off the table of joint moves
_FOLLOWED_MOVES = 2**15  # tied paths followed × joint moves
_CHEAP_PROBES, _DEAR_PROBES = 64, 3  # otherwise, the ways of breaking ties that are tried


@dataclass(frozen=True, eq=False)
class Regime:
    """A label, the rule that chose the moves, and the path of states (T+1, M) that they gave.

    ``rule`` says "not certified" where a move is only the most probable that was found.
    ``tie`` says that another way through tied moves gives another label.
    """

    label: str
    rule: str
    tie: bool
    path: Ints


def regime_text(label: str | None, rule: str | None, tie: bool | None) -> str:
    """Write a label with how it came about."""
    return f"{label} (rule: {rule}{', decided by a tie' if tie else ''})"


def find_regime(
    policy: TrajectoryDistribution, game: StagHunt | None = None, *, ties: bool = True
) -> Regime:
    """Label a policy on ``game``, by default its own. Without ``ties``, ``tie`` is not sought."""
    problem = policy.problem if game is None else game
    if not isinstance(problem, StagHunt):
        raise ValueError("regimes are labels of the stag hunt; this is a general Problem")
    rng = np.random.default_rng(0)
    if isinstance(policy, Policy) and problem.n_agents <= MAX_JOINT_HUNTERS:
        most = _FOLLOWED_MOVES // problem.n_moves**problem.n_agents if ties else 1
        certified, (path, labels) = True, _follow_joint_moves(policy, problem, most, rng)
    else:
        cheap = isinstance(policy, Policy) and policy.independent
        probes = (_CHEAP_PROBES if cheap else _DEAR_PROBES) if ties else 1
        ranks = np.tile(np.arange(problem.n_moves), (probes, problem.n_agents, 1))
        ranks[1:] = rng.permuted(ranks[1:], axis=-1)
        if isinstance(policy, OptimalPolicy) and isinstance(policy.problem, StagHunt):
            search = partial(likeliest_optimal_moves, policy)
            paths, certified = follow_states(problem, search, ranks)
        else:
            paths, certified = greedy_paths(policy, ranks)
        best, labels = np.full(len(paths), -np.inf), np.zeros(len(paths), np.int64)
        for t in range(1, problem.horizon + 1):
            best, labels = _update(problem, paths[:, t], best, labels)
        path = paths[0]
    rule = CERTIFIED if certified else UNCERTIFIED
    return Regime(LABELS[labels[0]], rule, bool((labels != labels[0]).any()), read_only(path))


def _update(game: StagHunt, states: Ints, best: Floats, labels: Ints) -> tuple[Floats, Ints]:
    """Take in one more state of each path: its best reward so far, and the label there."""
    reward = game.reward(game.horizon, states)
    on_hare = game.has_hare.ravel()[states].any(axis=1)
    here = np.where(game.caught(states).any(axis=1), 2, on_hare)
    better = reward * (1 - 1e-12) > best  # equal rewards may be summed in different orders
    return np.where(better, reward, best), np.where(better, here, labels)


def _follow_joint_moves(
    policy: Policy, game: StagHunt, most: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Return the path on which the first move wins ties, and labels: its own, then the others'."""
    states, best, labels = game.starts[None], np.full(1, -np.inf), np.zeros(1, np.int64)
    path = [game.starts]
    for t in range(game.horizon):
        table = policy.log_moves(t, states)
        rows, joint_moves = np.nonzero(tied(joint_sums(table) if policy.independent else table))
        moves = np.stack(np.unravel_index(joint_moves, (game.n_moves,) * game.n_agents), axis=1)
        states = game.step(states[rows], moves)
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

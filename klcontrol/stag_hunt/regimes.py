"""The regime of a policy in a stag hunt: what its most probable moves lead to.

Follow the most probable joint move at each step, and take the earliest best-rewarded state among
x_1 … x_T: ``payoff`` if a stag is caught there, else ``risk`` if a hunter is on a hare, else
``none``. Of joint moves that tie, the first in move order wins.

Other ways through the ties are followed alongside, to see whether one ends in another label: all
of them while they are few, and a fixed sample of them beyond that.
"""

from functools import partial
from typing import Any

import numpy as np

from inference.support.arrays import Floats, Ints, read_only
from klcontrol.model.problem import CERTIFIED, UNCERTIFIED, Problem, Regime, checked_problem
from klcontrol.policies.adapters import as_policy
from klcontrol.policies.greedy import follow_ties, greedy_paths
from klcontrol.policies.protocol import Policy, TrajectoryDistribution, is_markov

LABELS = ("none", "risk", "payoff")
MAX_JOINT_HUNTERS = 4  # up to here, tied paths are read off the table of joint moves
_FOLLOWED_MOVES = 2**15  # tied paths followed × joint moves
_ROUNDING = 1e-12  # equal rewards may be summed in different orders
_CHEAP_PROBES, _DEAR_PROBES = 64, 3  # otherwise, the ways of breaking ties that are tried


def checked_for_regimes(game: Problem, what: str) -> Problem:
    """Return ``game``, or say why ``what`` has no path of most probable moves to go by."""
    if checked_problem(game, what, uncontrolled=True).uncontrolled:
        raise ValueError(
            f"{what} follows the one path of most probable moves, and with uncontrolled agents "
            f"({game.describe_uncontrolled()}) chance picks the path; use stag_probability"
        )
    return game


def find_regime(policy: Any, game: Problem | None = None, *, ties: bool = True) -> Regime:
    """Label a policy as it plays ``game``, by default its own.

    ``policy`` is anything that ``as_policy`` takes. Without ``ties``, ``tie`` is not sought.
    """
    if game is None and not (game := getattr(getattr(policy, "policy", policy), "problem", None)):
        raise ValueError(f"find_regime needs the game that {policy!r:.80} plays")
    game = checked_for_regimes(game, "a regime")
    if regime := game.regime(as_policy(policy, game), ties=ties):
        return regime
    raise ValueError("regimes are labels of the stag hunt; this is a general Problem")


def hunt_regime(policy: TrajectoryDistribution, problem: Problem, ties: bool) -> Regime:
    """``StagHunt.regime``."""
    update, nothing = partial(_update, problem), np.array([[-np.inf, LABELS.index("none")]])
    if is_markov(policy) and problem.n_agents <= MAX_JOINT_HUNTERS:
        most = _FOLLOWED_MOVES // problem.n_moves**problem.n_agents if ties else 1
        certified, (path, best) = True, follow_ties(policy, most, update, nothing)
    else:
        cheap = isinstance(policy, Policy) and policy.independent
        probes = (_CHEAP_PROBES if cheap else _DEAR_PROBES) if ties else 1
        ranks = np.tile(np.arange(problem.n_moves), (probes, problem.n_agents, 1))
        ranks[1:] = np.random.default_rng(0).permuted(ranks[1:], axis=-1)
        paths, certified = greedy_paths(policy, ranks)
        path, best = paths[0], nothing
        for t in range(1, problem.horizon + 1):
            best = update(paths[:, t], best)
    _, labels = best.T
    rule, tie = CERTIFIED if certified else UNCERTIFIED, bool((labels != labels[0]).any())
    return Regime(LABELS[int(labels[0])], rule, tie, read_only(path))


def _update(game: Problem, states: Ints, best: Floats) -> Floats:
    """Take in one more state of each path. A row of ``best`` is its best reward, and that label."""
    reward, events = game.payoffs.total(game.horizon, states), game.end_events(states)
    here = np.column_stack(
        [reward, np.where(events["stag"], LABELS.index("payoff"), events["hare"])]
    )
    return np.where(here[:, :1] * (1 - _ROUNDING) > best[:, :1], here, best)

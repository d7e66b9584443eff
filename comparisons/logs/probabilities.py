"""The probabilities that come with a log: each episode's, or those of every move at each step."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, log_of
from inference.support.limits import Limits
from klcontrol.model.chance import with_chance
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import of_moves
from klcontrol.policies.users.checks import SUM_TOLERANCE, merge_blocked
from klcontrol.policies.users.outputs import move_names, plain_numbers

_ROUNDING = 1e-4  # by which a sum of single-precision logarithms may pass 0


def in_episode_order(values: Any, name: str, episodes: Sequence[str] | None) -> Any:
    """Match an argument with the log's episodes: by label, or by position where that is plain."""
    if values is None:
        return None
    if hasattr(values, "iloc"):
        place = {str(label).strip(): k for k, label in enumerate(values.index)}
        if episodes and len(values) == len(episodes) and set(place) == set(episodes):
            return values.to_numpy()[[place[episode] for episode in episodes]]
        unlabelled = list(values.index) == list(range(len(values)))
        if not unlabelled and (episodes or not values.index.is_monotonic_increasing):
            raise ValueError(
                f"the labels of {name}, {list(place)!r:.60}, are not the log's episodes in a known "
                "order; use .to_numpy() to have it read by position"
            )
        values = values.to_numpy()
    if episodes and _numbered_out_of_order(episodes):
        raise ValueError(
            f"the log's episodes are not in the order of their numbers, so {name} could be in "
            "either order; give it in the log's columns, or as a Series indexed by episode"
        )
    return values


def _numbered_out_of_order(episodes: Sequence[str]) -> bool:
    try:
        return any(before > after for before, after in pairwise(list(map(float, episodes))))
    except ValueError:
        return False


def checked_log_prob(given: Any, labels: Sequence[Any]) -> Floats:
    """Return one log-probability for each episode."""
    log_prob = plain_numbers(given, "log_prob").astype(np.float64)
    if log_prob.shape != (len(labels),):
        raise ValueError(
            f"log_prob needs one number for each of the {len(labels)} episodes, summed over steps "
            f"and agents; got shape {log_prob.shape}"
        )
    if (wrong := np.flatnonzero(~np.isfinite(log_prob) | (log_prob > _ROUNDING))).size:
        value = log_prob[wrong[0]]
        raise ValueError(
            f"episode {labels[wrong[0]]!r}: log_prob must be a finite logarithm, at most 0; "
            f"got {'nothing' if np.isnan(value) else value}"
        )
    return log_prob


def merged_log_prob(
    given: Any, paths: Ints, labels: Sequence[Any], problem: Problem, limits: Limits
) -> tuple[Floats, Floats]:
    """Return the log-probabilities of paths of states, and the checked table that gives them.

    A step's probability is that of all the moves that lead where the agent went.
    """
    table = plain_numbers(given, "probabilities", move_names(problem), range(problem.n_agents))
    shape = (len(paths), problem.horizon, len(problem.controlled), problem.n_moves)
    if table.shape not in (shape, (*shape[:2], problem.n_agents, shape[3])):
        raise ValueError(
            f"probabilities must have shape {shape}: episode, step, {problem.agent_noun} and move; "
            f"got {table.shape}"
        )
    limits.check(8.0 * table.size, "checking the probabilities", "log fewer episodes")
    table, log_prob = table.astype(np.float64), np.zeros(len(paths))
    if problem.uncontrolled:
        steps = (with_chance(problem, paths[:, t], table[:, t], False) for t in range(shape[1]))
        table = np.stack([*steps], axis=1)

    def check(t: int, wrong: Bools, what: str) -> None:
        if wrong.any():
            episode, agent = np.argwhere(wrong)[0, :2]
            raise ValueError(
                f"episode {labels[episode]!r}, t={t}: the probabilities of {problem.agent_noun} "
                f"{agent}'s next move {what}; got {table[episode, t, agent].tolist()!r:.120}"
            )

    for t in range(problem.horizon):
        chances, blocked = table[:, t], problem.passive.log_moves(paths[:, t]) == -np.inf
        check(t, np.isnan(chances), "are missing")
        check(t, chances < 0, "must be at least 0, and no logits or logarithms")
        check(t, abs((totals := chances.sum(axis=-1)) - 1) > SUM_TOLERANCE, "must sum to one")
        log_chances = np.ascontiguousarray(log_of(chances))
        if problem.blocked_move_lands is None:
            check(t, (chances > 0) & blocked, "include one that does not exist")
        else:
            merge_blocked(log_chances, blocked, problem.blocked_move_lands)
        taken = of_moves(
            log_chances, problem.passive.moves_between(paths[:, t], paths[:, t + 1])[0]
        )
        check(t, taken == -np.inf, "rule out the one that it made")
        log_prob += (taken - np.log(totals)).sum(axis=1)
    return log_prob, table

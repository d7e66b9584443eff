"""Every trajectory that a distribution can take, with its probability, where they are few.

A policy with quick turns is followed down the tree of its own moves. So it is asked once about each
path so far, and one that makes few different moves is listed in a game of any size.
"""

import math
from typing import NamedTuple

import numpy as np

from comparisons.grading.methods.answers import legal_moves
from comparisons.grading.methods.estimates import ROUNDING, FromRuns
from comparisons.grading.methods.notes import MERGE_BLOCKED
from inference.support.arrays import Floats, Ints, batches
from inference.support.logspace import log_softmax, log_sum
from klcontrol.model.problem import Problem
from klcontrol.policies.greedy import MAX_LISTED_MOVES, joint_paths, own_paths
from klcontrol.policies.protocol import Policy, TrajectoryDistribution
from klcontrol.policies.turns import possible_moves
from klcontrol.policies.users.callables import STATE_ENTRIES

MAX_PATHS = 400_000  # two hunters for four steps, which takes under a second
_FEW_PATHS = 5_000  # finding that a policy has more costs little beside a sample


class Listing(NamedTuple):
    """Paths (path, T+1, agent), their log-probabilities, and whether they are all of q's."""

    problem: Problem
    paths: Ints
    log_p: Floats
    complete: bool

    def marginals_after(self, path: Ints) -> Floats:
        """Each agent's move probabilities (agent, move), given the first states."""
        rows = (self.paths[:, : len(path)] == path).all(axis=(1, 2))
        steps = self.paths[rows, len(path) - 1], self.paths[rows, len(path)]
        moves, chances = (
            self.problem.passive.moves_between(*steps)[0],
            log_softmax(self.log_p[rows]),
        )
        return np.array(
            [np.bincount(own, np.exp(chances), self.problem.n_moves) for own in moves.T]
        )


def _most_paths(problem: Problem, insist: bool) -> int:
    held = MAX_LISTED_MOVES // (problem.horizon * problem.n_agents)
    return held if insist else min(held, MAX_PATHS)


def _path_count(problem: Problem, most: int) -> float:
    """How many joint trajectories q has; infinite past ``most``."""
    agents, states, ways = (
        np.arange(problem.n_agents),
        problem.starts,
        np.ones(problem.n_agents, int),
    )
    size, count = int(problem.dynamics.n_states.max()), 1.0
    for _ in range(problem.horizon):
        moves = legal_moves(problem, agents, states)
        keys, which = np.unique(agents[moves.source] * size + moves.target, return_inverse=True)
        (agents, states), ways = np.divmod(keys, size), np.bincount(which, ways[moves.source])
        if (count := math.prod(np.bincount(agents, ways).tolist())) > most:
            return math.inf
    return count


def path_allowance(policy: Policy, insist: bool) -> int:
    """How many of a policy's paths are worth following before giving up."""
    most = _most_paths(policy.problem, insist)
    if _path_count(policy.problem, most) <= most:
        return most
    return min(most, most if insist else _FEW_PATHS) if policy.quick_turns else 0


def possible_paths(policy: Policy, start: Ints, most: int) -> tuple[Ints, Floats] | None:
    """The paths from ``start`` that have a chance, and their log p; None past ``most``."""
    if not most:
        return None
    problem, paths, log_p = policy.problem, start[None, None], np.zeros(1)
    carried: Floats | None = None
    for t in range(problem.horizon):
        parts, room = [], most
        for rows in batches(len(paths), max(policy.step_width, STATE_ENTRIES)):
            turn = policy.turn(t, paths[rows], None if carried is None else carried[rows])
            if (found := possible_moves(turn, problem.n_agents, room)) is None:
                return None
            parts.append(found._replace(origins=found.origins + rows.start))
            room -= len(found.moves)
        *columns, kept = zip(*parts, strict=True)
        origins, moves, log_probs = map(np.concatenate, columns)
        arrivals = problem.passive.step(paths[origins, -1], moves)
        paths = np.concatenate([paths[origins], arrivals[:, None]], axis=1)
        log_p, carried = (
            log_p[origins] + log_probs,
            None if kept[0] is None else np.concatenate(kept),
        )
    return paths, log_p


def trajectories_of(policy: TrajectoryDistribution, insist: bool = False) -> Listing | None:
    """List those that it can take, and perhaps others. None if they are too many."""
    problem = policy.problem
    if not (isinstance(policy, Policy) and policy.quick_turns):
        return _asked_about_all(policy, insist)
    if (found := possible_paths(policy, problem.starts, path_allowance(policy, insist))) is None:
        return None
    return Listing(problem, *found, _path_count(problem, len(found[0])) == len(found[0]))


def all_trajectories(policy: TrajectoryDistribution, insist: bool = False) -> Listing | None:
    """List all of q's. None if they are too many."""
    if _path_count(policy.problem, _most_paths(policy.problem, insist)) == math.inf:
        return None
    found = trajectories_of(policy, insist)
    return found if found and found.complete else _asked_about_all(policy, insist)


def _asked_about_all(policy: TrajectoryDistribution, insist: bool) -> Listing | None:
    problem = policy.problem
    # A Monte Carlo p*'s formula would add up to the true p*, whatever it samples.
    if (
        isinstance(policy, FromRuns)
        or _path_count(problem, _most_paths(problem, insist)) == math.inf
    ):
        return None
    paths = joint_paths(own_paths(problem))
    log_p = np.asarray(policy.log_prob_states(paths), np.float64)
    if not abs(log_total := float(log_sum(log_p[None])[0])) <= ROUNDING:
        raise ValueError(
            f"the probabilities that {type(policy).__name__}.log_prob_states gives all "
            f"trajectories add up to {np.exp(log_total):.6g}, not to one. {MERGE_BLOCKED}"
        )
    return Listing(problem, paths, log_p - log_total, True)

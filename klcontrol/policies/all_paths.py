"""Every trajectory that q can take, for distributions that can only be asked about whole ones."""

import math

import numpy as np

from inference.support.arrays import Ints
from klcontrol.model.problem import Problem

_MAX_LISTED_MOVES = 2**25  # paths × steps × agents; some seconds of log_prob


def own_paths(problem: Problem) -> list[Ints]:
    """Each agent's paths, (path, T+1). The list is empty if their combinations are too many."""
    paths = [np.array([[start]]) for start in problem.starts]
    for _ in range(problem.horizon):
        for agent, own in enumerate(paths):
            states = np.tile(problem.starts, (len(own), 1))
            states[:, agent] = own[:, -1]
            targets, log_passive = problem.passive.moves(states)
            rows, moves = np.nonzero(log_passive[:, agent] > -np.inf)
            paths[agent] = np.column_stack([own[rows], targets[rows, agent, moves]])
            if math.prod(map(len, paths)) * problem.horizon * len(paths) > _MAX_LISTED_MOVES:
                return []
    return paths


def joint_paths(paths: list[Ints], rows: slice = slice(None)) -> Ints:
    """These ``rows`` of all combinations of ``own_paths``, agent 0 slowest: (path, T+1, agent)."""
    sizes = np.array([len(own) for own in paths])
    numbers, strides = np.arange(*rows.indices(sizes.prod())), sizes.prod() // sizes.cumprod()
    picks = numbers // strides[:, None] % sizes[:, None]
    return np.stack([own[pick] for own, pick in zip(paths, picks, strict=True)], axis=2)

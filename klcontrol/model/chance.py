"""Uncontrolled agents, whose moves are left to chance: they follow q whatever is done.

All agents move at once, so nobody sees such a move before making their own. ``log_passive`` is
(batch, agent, move), and a table over joint moves has agent 0 slowest.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, batches, weighted
from inference.support.inputs import as_array
from klcontrol.model.problem import Problem


def chance_means(problem: Problem, log_passive: Floats, values: Floats) -> Floats:
    """Replace ``values`` (batch, joint move) by their means over the uncontrolled agents' moves.

    A mean is -inf if any of its terms can be, however rarely.
    """
    batch, n_agents, width = log_passive.shape
    for agent in problem.uncontrolled:
        by_move = values.reshape(batch, width**agent, width, width ** (n_agents - agent - 1))
        means = weighted(np.exp(log_passive[:, agent, None, :, None]), by_move).sum(axis=2)
        values = means[:, :, None].repeat(width, axis=2).reshape(values.shape)
    return values


def with_chance(problem: Problem, states: Ints, table: Floats, log: bool) -> Floats:
    """Make a policy's table, of probabilities or their logarithms, follow q where it has no say.

    It is (batch, agent, move) or (batch, joint move), of all agents or of the controlled alone.
    """
    passive, steered = problem.passive.log_moves(states), list(problem.controlled)
    (batch, n_agents, width), passive = passive.shape, passive if log else np.exp(passive)
    if table.ndim == 3:
        passive[:, steered] = table[:, steered] if table.shape[1] == n_agents else table
        return passive
    add, multiply = (np.logaddexp, np.add) if log else (np.add, np.multiply)
    axes = tuple(agent + 1 for agent in problem.uncontrolled)
    with np.errstate(invalid="ignore"):  # a NaN is refused later, by name
        if table.shape[1] == width**n_agents:
            table = add.reduce(table.reshape(batch, *[width] * n_agents), axis=axes)
        table = np.expand_dims(table.reshape(batch, *[width] * len(steered)), axes)
        for axis in axes:
            others = tuple(other for other in range(1, n_agents + 1) if other != axis)
            table = multiply(table, np.expand_dims(passive[:, axis - 1], others))
    return table.reshape(batch, width**n_agents)


def value_of_moves(
    problem: Problem,
    states: Ints,
    moves: ArrayLike,
    batch: tuple[int, ...],
    worth: Callable[[Ints, Ints], Floats],
) -> Floats:
    """``worth(states, arrivals)`` of a user's moves (*batch, agent).

    If they are of the controlled agents alone, it is the mean over the moves of the others.
    """
    given, steered = as_array("moves", moves), list(problem.controlled)
    if not problem.uncontrolled or given.shape != (*batch, len(steered)):
        return worth(
            states, problem.passive.step(states, problem.checked_moves(states, given, batch))
        )
    every = np.zeros((*batch, problem.n_agents), given.dtype)
    every[..., steered] = given
    chosen, means = problem.checked_moves(states, every, batch), np.empty(len(states))
    for part in batches(
        len(states), problem.n_agents * problem.n_moves ** len(problem.uncontrolled)
    ):
        here, made, log_passive = (
            states[part],
            chosen[part],
            problem.passive.log_moves(states[part]),
        )
        rows, chances = np.arange(len(here)), np.ones(len(here))
        for agent in problem.uncontrolled:
            kept, own = np.nonzero(log_passive[rows, agent] > -np.inf)
            rows, made = rows[kept], made[kept]
            made[:, agent], chances = own, chances[kept] * np.exp(log_passive[rows, agent, own])
        found = worth(here[rows], problem.passive.step(here[rows], made))
        means[part] = np.bincount(rows, np.where(np.isinf(found), 1.0, chances) * found)
    return means

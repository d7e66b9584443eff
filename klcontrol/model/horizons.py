"""How an episode ends: at a horizon, at an exit, or never."""

import math
from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from inference.support.arrays import (
    Bools,
    Floats,
    Ints,
    checked_count,
    is_whole,
    offsets,
    read_only,
)
from inference.support.inputs import listed
from klcontrol.model.dynamics import Dynamics
from klcontrol.model.payoffs import Payoffs
from klcontrol.model.terms import Numbers, Terms

FINITE, FIRST_EXIT, DISCOUNTED, AVERAGE = "finite horizon", "first exit", "discounted", "average"
EVERY_STEP = 1  # without a horizon all steps pay alike, and ``Payoffs`` holds them as this time


def checked_criterion(horizon: Any, exits: object, discount: Any) -> str:
    """Say what kind of cost these arguments ask for, or what is wrong with them."""
    if not (isinstance(horizon, Real) and horizon == math.inf):
        checked_count("horizon", horizon)
        if exits is not None or discount is not None:
            given = "exits need" if discount is None else "a discount needs"
            raise ValueError(f"{given} horizon=math.inf, got a horizon of {horizon}")
        return FINITE
    if discount is None:
        return AVERAGE if exits is None else FIRST_EXIT
    if not (isinstance(discount, Real) and 0 < float(discount) < 1):
        raise ValueError(
            f"discount must lie strictly between 0 and 1, got {discount!r}; leave it out for the "
            "total cost up to an exit, or the average cost of a step"
        )
    return DISCOUNTED


def agent_numbers(name: str, agents: Any, n_agents: int) -> tuple[int, ...]:
    """Check a list of agents, and return it in order."""
    given = listed(name, agents, ordered=False)
    if not all(is_whole(k) and 0 <= k < n_agents for k in given) or len(set(given)) < len(given):
        raise ValueError(f"{name} must be distinct agents from 0 to {n_agents - 1}, got {given}")
    return tuple(sorted(map(int, given)))


def exit_states(
    exits: Any, n_agents: int, state_index: Callable[[int, Hashable, str], int]
) -> tuple[Ints, ...]:
    """Each agent's exits as state numbers, from one list for all or ``{agent: list}``."""
    if not isinstance(exits, Mapping) or hasattr(exits, "isdisjoint"):  # a graph's nodes are both
        exits = dict.fromkeys(range(n_agents), listed("exits", exits, ordered=False))
    agent_numbers("the keys of exits", list(exits), n_agents)
    own = [listed("exits", exits.get(agent, ()), ordered=False) for agent in range(n_agents)]
    if not any(own):
        raise ValueError("exits is empty; give at least one state, or leave it out")
    return tuple(
        read_only(np.unique(np.array([state_index(agent, s, "exits") for s in states], np.int64)))
        for agent, states in enumerate(own)
    )


def absorbing(dynamics: Dynamics, exits: tuple[Ints, ...]) -> Dynamics:
    """Block every move at an exit but one, which stays: its own self-loop, or else move 0."""
    kinds: dict[tuple[int, bytes], int] = {}
    which: list[int] = []
    blocks: list[tuple[Ints, Ints, Floats]] = []
    for first, size, states in zip(dynamics.first_row, dynamics.n_states, exits, strict=True):
        which.append(kinds.setdefault((first, states.tobytes()), len(kinds)))
        if which[-1] < len(blocks):
            continue
        bounds = dynamics.row_start[first : first + size + 1]
        entries, bounds = slice(bounds[0], bounds[-1]), bounds - bounds[0]
        targets, log_passive = (
            dynamics.targets[entries].copy(),
            dynamics.log_passive[entries].copy(),
        )
        for state in states.tolist():
            row = slice(bounds[state], bounds[state + 1])
            stay = row.start + np.argmax(targets[row] == state)
            targets[row], log_passive[row], log_passive[stay] = state, -np.inf, 0.0
        blocks.append((np.diff(bounds), targets, log_passive))
    widths, targets, log_passive = map(np.concatenate, zip(*blocks, strict=True))
    first_row = offsets([len(block[0]) for block in blocks])[which]
    return Dynamics(first_row, dynamics.n_states, offsets(widths), targets, log_passive)


def exited(exits: tuple[Ints, ...], states: Ints) -> Bools:
    """Which agents are on an exit, in states (..., agent)."""
    there = np.zeros(states.shape, np.bool_)
    for agent, own in enumerate(exits):
        there[..., agent] = np.isin(states[..., agent], own)
    return there


def ended(exits: tuple[Ints, ...], states: Ints) -> Bools:
    """Whether the episode is over, in states (..., agent). Without exits it never is."""
    awaited = [agent for agent, own in enumerate(exits) if len(own)]
    return np.asarray(exited(exits, states)[..., awaited].all(axis=-1) & bool(awaited))


def forfeited(payoffs: Payoffs, exits: tuple[Ints, ...], states: Ints) -> Floats:
    """What the agents on exits would earn among themselves in a step from states (batch, agent)."""
    lost, out = np.zeros(len(states)), exited(exits, states)
    if not len(rows := np.flatnonzero(out.any(axis=1))):
        return lost
    states, out, agents = states[rows], out[rows], np.arange(states.shape[1])
    own = payoffs.by_states.own_rewards(EVERY_STEP, agents, states)
    own += payoffs.move_rewards(EVERY_STEP, agents, states, states)
    paid = np.where(out, own, 0.0).sum(axis=1)
    for table in payoffs.tables:
        entries = table.values[0][tuple(states[:, table.agents].T)]
        paid += np.where(out[:, table.agents].all(axis=1), entries, 0.0)
    quorums = payoffs.quorums
    for k in np.flatnonzero(np.isin(quorums.state, np.concatenate(exits))):
        heads = (out & (states == quorums.state[k]))[:, quorums.members[quorums.team[k]]].sum(1)
        times = (heads >= quorums.size[k]) * (heads if quorums.each[k] else 1)
        paid += times * quorums.reward[EVERY_STEP, k]
    lost[rows] = np.where(paid > -np.inf, paid, 0.0)  # what is forbidden stays so
    return lost


class EndlessTerms(Terms):
    """Terms that pay alike at every step."""

    def _times(self, times: Numbers, ordered: bool = False) -> Ints:
        if times is not None:
            raise ValueError(
                f"a reward has times={times!r:.60}, but without a horizon every step pays alike"
            )
        return super()._times(None)

    def _over_time(
        self, name: str, values: Any, shape: tuple[int, ...], times: Numbers
    ) -> tuple[Ints, Floats]:
        steps, table = super()._over_time(name, values, shape, times)
        if table.shape != shape:
            raise ValueError(
                f"{name} must have shape {shape}, since without a horizon nothing varies in time; "
                f"got {table.shape}"
            )
        return steps, table

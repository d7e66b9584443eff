"""A search for a path on which a policy enters a forbidden state, however unlikely that path is.

Each of a few episodes has a forbidden state as its goal. Among the moves that the policy can make,
every agent prefers those from which q can still get it there. A policy that rules out no move is
always caught; one that does may have a way in that the search misses.
"""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Ints
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol.model.problem import Problem
from klcontrol.model.reach import Reach, explore
from klcontrol.policies.chains import PassivePolicy
from klcontrol.policies.protocol import Choose, Policy, TrajectoryDistribution

_GOALS = 64  # one for each bit of a word
_EPISODES_PER_GOAL = 4  # each takes other ways, in case the policy rules one out


class Goals(NamedTuple):
    """Forbidden states, each as the nodes of ``reach`` that its agents must be on together."""

    reach: Reach | None  # None, with no nodes, if the problem is too large to explore
    nodes: list[Ints]


def forbids_states(problem: Problem) -> bool:
    payoffs = problem.payoffs
    return any(np.isinf(table.values).any() for table in (*payoffs.own, *payoffs.tables))


def forbidden_goals(problem: Problem, limits: Limits) -> Goals | None:
    """Pick some of the forbidden states that q can reach. None if there are none."""
    payoffs, rng = problem.payoffs, np.random.default_rng(0)
    if not forbids_states(problem):
        return None
    try:
        reach = explore(problem, limits)
    except TooLargeError:
        return Goals(None, [])
    agents, times = reach.agent_and_time(reach.node_layer)
    barred = np.flatnonzero(payoffs.own_rewards(times, agents, reach.state) == -np.inf)
    goals = list(rng.permutation(barred)[:_GOALS, None])
    for table in payoffs.tables:
        for t in np.flatnonzero(table.row >= 0).tolist():
            layers = [reach.nodes(agent, t) for agent in table.agents]
            values = table.values[table.row[t]][np.ix_(*(reach.state[own] for own in layers))]
            places = rng.permutation(np.argwhere(values == -np.inf))[:_GOALS]
            goals += list(places + [own.start for own in layers])
    return Goals(reach, [goals[k] for k in rng.permutation(len(goals))[:_GOALS]]) if goals else None


def forbidden_path(policy: TrajectoryDistribution, problem: Problem, goals: Goals) -> Ints | None:
    """Return a path (time, agent) that the policy can take, up to its first forbidden state."""
    if (reach := goals.reach) is None:
        return None
    leads_to, rng = _leading_to(reach, goals.nodes), np.random.default_rng(0)
    goal_bits = np.uint64(1) << np.arange(len(goals.nodes), dtype=np.uint64)
    goal_bits = goal_bits.repeat(_EPISODES_PER_GOAL)[:, None, None]
    # A distribution over whole paths cannot be steered, so it is asked about those of q.
    mover = policy if isinstance(policy, Policy) else PassivePolicy(problem)
    paths = np.tile(problem.starts, (len(goal_bits), problem.horizon + 1, 1))

    def toward_goals(t: int) -> Choose:
        targets = problem.passive.moves(paths[:, t])[0]
        nodes = reach.find(t + 1, targets, np.arange(problem.n_agents)[:, None])
        appeal = (leads_to[nodes] & goal_bits > 0) + rng.random(targets.shape)
        return lambda log_probs, rows, agents: np.asarray(
            np.where(log_probs > -np.inf, appeal[rows, agents], -1).argmax(axis=-1)
        )

    entered = np.zeros(paths.shape[:2], np.bool_)
    for step in mover.play(len(paths), toward_goals):
        paths[:, step.t + 1] = step.next_states
        reward = problem.payoffs.total(step.t + 1, step.next_states, step.states)
        entered[:, step.t + 1] = reward == -np.inf
        if mover is policy and entered[:, step.t + 1].any():
            break  # the policy need not be defined from there on
    if mover is not policy:
        entered[policy.log_prob_states(paths) == -np.inf] = False
    if not entered.any():
        return None
    t, episode = np.argwhere(entered.T)[0]
    return np.asarray(paths[episode, : t + 1])


def _leading_to(reach: Reach, goals: list[Ints]) -> np.ndarray:
    """For each node, a bit for every goal whose node q can reach from it."""
    bits = np.zeros(len(reach.state), np.uint64)
    for k, nodes in enumerate(goals):
        bits[nodes] |= np.uint64(1 << k)
    for agent in np.unique(reach.node_layer[np.concatenate(goals)] // reach.steps).tolist():
        for t in range(reach.steps, 1, -1):
            edges = reach.edges(agent, t)
            np.bitwise_or.at(bits, reach.source[edges], bits[reach.target[edges]])
    return bits

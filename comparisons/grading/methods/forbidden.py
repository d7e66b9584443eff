"""A search for a path on which a policy takes a forbidden step, however unlikely that path is.

Each of a few episodes has a forbidden state or move, or a collision, as its goal. Among the moves
that the policy can make, every agent prefers those from which q can still get it there. A policy
that rules out no move is always caught; one that does may have a way in that the search misses.
"""

from typing import Any, NamedTuple

import numpy as np

from comparisons.grading.methods.notes import forbidden_step
from inference.support.arrays import Bools, Ints
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol.encoding.collisions import Claimants, Contests
from klcontrol.model.move_terms import crossings
from klcontrol.model.problem import Problem
from klcontrol.model.reach import Reach, explore
from klcontrol.policies.chains import PassivePolicy
from klcontrol.policies.protocol import Choose, Policy, TrajectoryDistribution

_GOALS = 64  # one for each bit of a word
_EPISODES_PER_GOAL = 4  # each takes other ways, in case the policy rules one out


class Goals(NamedTuple):
    """Forbidden steps, each as nodes of ``reach``: (agent, 2), where it leaves and arrives.

    An agent that may come from anywhere leaves from -1.
    """

    reach: Reach | None  # None, with no nodes, if the problem is too large to explore
    nodes: list[Ints]


def first_forbidden(problem: Problem, path: Ints) -> str:
    """The note on the first forbidden step of a path (time, agent) that has one."""
    paid = (problem.payoffs.total(t, path[None, t], path[None, t - 1]) for t in range(1, len(path)))
    t = next(t for t, reward in enumerate(paid) if reward == -np.inf)
    return forbidden_step(problem, t, path[t], path[t + 1])


def can_collide(
    problem: Problem, t: int, origin: Ints, possible: Any, sources: Ints, targets: Ints
) -> Bools:
    """Whether agents that move independently can collide on the way to time ``t``, in each row.

    The sparse ``possible[origin[row, agent]]`` marks that agent's moves, of those in a list.
    """
    from scipy.sparse import csr_array

    found = np.zeros(len(origin), np.bool_)
    for members, scored, swaps in problem.payoffs.separations:
        for spots in [targets, crossings(sources, targets)][: scored[t] * (1 + swaps)]:
            claims = possible @ one_in_each_row(np.unique(spots, return_inverse=True)[1])
            claims.data[:] = 1.0
            starts = np.arange(len(origin) + 1) * len(members)
            team = np.ones(starts[-1]), origin[:, members].ravel(), starts
            heads = csr_array(team, (len(origin), claims.shape[0])) @ claims
            found[(heads > 1).nonzero()[0]] = True
    return found


def one_in_each_row(columns: Ints) -> Any:
    """A sparse matrix with a one in each row, in these columns."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)))


def forbidden_goals(problem: Problem, limits: Limits) -> Goals | None:
    """Pick some of the forbidden steps that q can reach. None if there are none."""
    payoffs, rng = problem.payoffs, np.random.default_rng(0)
    if not payoffs.forbids:
        return None
    try:
        reach = explore(problem, limits)
        contests = Contests(reach) if payoffs.separations else None
    except TooLargeError:
        return Goals(None, [])
    agents, times = reach.agent_and_time(reach.node_layer)
    barred = np.flatnonzero(payoffs.by_states.own_rewards(times, agents, reach.state) == -np.inf)
    goals = list(rng.permutation(barred)[:_GOALS, None])
    for table in payoffs.tables:
        for t in np.flatnonzero(table.row >= 0).tolist():
            layers = [reach.nodes(agent, t) for agent in table.agents]
            values = table.values[table.row[t]][np.ix_(*(reach.state[own] for own in layers))]
            places = rng.permutation(np.argwhere(values == -np.inf))[:_GOALS]
            goals += list(places + [own.start for own in layers])
    moves = []
    if payoffs.moves:
        moves = list(
            rng.permutation(np.flatnonzero(reach.move_rewards() == -np.inf))[:_GOALS, None]
        )
    if contests:
        goals += _rivals(reach, contests.on_nodes, rng)
        moves += _rivals(reach, contests.on_edges, rng)
    goals = [np.column_stack([np.full(len(nodes), -1), nodes]) for nodes in goals]
    for edges in moves:
        leaves = np.where(reach.source[edges] < len(reach.state), reach.source[edges], -1)
        goals.append(np.column_stack([leaves, reach.target[edges]]))
    return Goals(reach, [goals[k] for k in rng.permutation(len(goals))[:_GOALS]]) if goals else None


def _rivals(reach: Reach, claimants: Claimants, rng: np.random.Generator) -> list[Ints]:
    """For some of the contested spots, the claims of two agents."""
    found, agents = [], claimants.layer // reach.steps
    for spot in rng.permutation(claimants.spot.max(initial=-1) + 1)[:_GOALS]:
        claims = rng.permutation(np.flatnonzero(claimants.spot == spot))
        found.append(claimants.item[[claims[0], claims[agents[claims] != agents[claims[0]]][0]]])
    return found


def forbidden_path(policy: TrajectoryDistribution, problem: Problem, goals: Goals) -> Ints | None:
    """Return a path (time, agent) that the policy can take, up to its first forbidden step."""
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
    for k, (leaves, arrives) in enumerate(goal.T for goal in goals):
        bits[np.where(leaves < 0, arrives, leaves)] |= np.uint64(1 << k)
    for agent in np.unique(reach.node_layer[np.concatenate(goals)[:, 1]] // reach.steps).tolist():
        for t in range(reach.steps, 1, -1):
            edges = reach.edges(agent, t)
            np.bitwise_or.at(bits, reach.source[edges], bits[reach.target[edges]])
    for k, goal in enumerate(goals):  # only now, since other ways to arrive there do not count
        bits[goal[:, 1]] |= np.uint64(1 << k)
    return bits

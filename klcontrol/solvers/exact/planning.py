"""Price the junction tree beside the joint recursion, and take the cheaper."""

import math
from itertools import combinations

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol.model.problem import Problem
from klcontrol.model.reach import explore
from klcontrol.solvers.exact.joint.plan import ChancePlan, JointPlan
from klcontrol.solvers.exact.plan import Plan
from klcontrol.solvers.exact.tree.plan import plan_tree

_FEW_AGENTS = 8  # with more, the joint states are looked at only if the tree is dear
_DEAR_TREE = 1e7
# What building and planning the smallest tree takes, in units of work.
_TREE_SETUP, _TREE_PER_MOVE, _TREE_PER_LAYER = 4e5, 12, 1000
_TREE_PER_PAIR = 30  # for each weight of a table against collisions
_TREE_PER_STATE = 8  # for each joint state that it carries, against the recursion
_CROSSINGS = 2  # for each state, about


def choose_plan(problem: Problem, limits: Limits, now: int = 0, starts: Ints | None = None) -> Plan:
    """Plan from ``starts`` (batch, agent) at time ``now``; by default, from the start."""
    if problem.uncontrolled:  # a tree takes sums alone, and cannot put means between them
        return ChancePlan(problem, limits, now, starts)
    joint = JointPlan(problem, limits, now, starts) if problem.n_agents <= _FEW_AGENTS else None
    if joint and joint.fits and _no_tree_can_win(joint):
        return joint
    try:
        rival = joint.work if joint and joint.fits else math.inf
        tree: Plan = plan_tree(explore(problem, limits, now, starts), rival=rival)
    except TooLargeError as error:  # the graph alone is past the memory limit
        tree = Plan(problem, limits, str(error).split(";")[0])
    if tree.fits and tree.work < _DEAR_TREE and not joint:
        return tree
    joint = joint or JointPlan(problem, limits, now, starts)
    return min(tree, joint, key=lambda plan: (not plan.fits, plan.work))


def _collisions_tie_all(joint: JointPlan) -> bool:
    """Whether a tree's tables against collisions, or its cliques, would outweigh the recursion."""
    space, separations = joint.space, joint.problem.payoffs.separations
    times = len(space.shapes)
    agents_places = zip(space.shapes.T, space.place_of, strict=True)
    arrival = np.array([np.searchsorted(counts, own, "right") for counts, own in agents_places])

    def shared(agents: Ints, scored: Bools) -> Floats:
        """How many states all these agents can have reached, at each later step that is scored."""
        counts = np.bincount(arrival[agents].max(axis=0), minlength=times).cumsum()[:times]
        return np.asarray((counts * scored)[space.now + 1 :], float)

    weights = 0.0
    for agents, scored, swaps in separations:
        if len(agents) == len(arrival):
            # From a second step at which all can meet, a tree must carry their joint state.
            cliques = np.sort(shared(agents, scored) ** len(agents))
            if _TREE_PER_STATE * cliques[:-1].sum() >= space.counts[space.now + 1 :].sum():
                return True
        for pair in combinations(agents, 2):
            weights += (shared(np.array(pair), scored) ** 2).sum() * (1 + swaps * _CROSSINGS**2)
    return joint.work <= _TREE_PER_PAIR * weights


def _no_tree_can_win(joint: JointPlan) -> bool:
    """Whether the graph is not worth unrolling, which for a long horizon is the dearest part."""
    space, problem = joint.space, joint.problem
    layers, quorums = space.shapes[space.now + 1 :], problem.payoffs.quorums
    moves = float(layers.sum(axis=0) @ joint.degrees)
    if joint.work <= _TREE_SETUP + _TREE_PER_MOVE * moves + _TREE_PER_LAYER * layers.size:
        return True
    if problem.payoffs.separations and _collisions_tie_all(joint):
        return True
    # A tree carries either the joint state from step to step, or every head count from agent to
    # agent. If all can meet at many steps, the counts have more states than the agents do.
    places = space.places(quorums.state[:, None].repeat(problem.n_agents, axis=1))
    for_all = np.asarray(quorums.members.all(axis=1))[quorums.team] & (quorums.size > 1)
    for_all &= quorums.size <= problem.n_agents
    meetings = quorums.scored[space.now + 1 :] & for_all
    for agent in range(problem.n_agents):
        meetings &= places[:, agent] < layers[:, agent, None]
    steps = np.count_nonzero(meetings.any(axis=1))
    return bool(2 * steps >= len(layers) and meetings.sum() >= math.log(space.counts[-1], 3) + 2)

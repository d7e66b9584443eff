"""The chance that some quorum is met at the horizon: in a stag hunt, that a stag is caught."""

import math

import numpy as np

from inference.support.arrays import batches, log_of, offsets
from inference.support.limits import Limits
from klcontrol.model.dynamics import Dynamics
from klcontrol.model.problem import Problem
from klcontrol.model.reach import explore
from klcontrol.model.rewards import QuorumReward
from klcontrol.policies.chains import ChainPolicy
from klcontrol.solvers.exact.tree.plan import plan_tree

_CERTAIN = 1e-17  # a smaller chance of no catch is lost in rounding
_MAX_LISTED = 2**15  # joint landings × (agents + quorums); up to here, a list beats a tree
_MAX_WORK = 2e8
_SAMPLES = 10_000


def chain_catch_chance(policy: ChainPolicy, problem: Problem) -> tuple[float, float]:
    """For independent agents. Returns the chance and its standard error, which is 0 if exact."""
    reach, n_agents, quorums = policy.reach, problem.n_agents, problem.payoffs.quorums
    agent, time = reach.agent_and_time(reach.node_layer)
    final = np.flatnonzero((time == problem.horizon) & (policy.node_probabilities > 0))
    # All that matters is one step, to the state of some first quorum or to one state for the rest.
    n_states = len(quorums.state) + 1
    landed = quorums.first_at[reach.state[final]].astype(np.int64) % n_states
    pairs, pair = np.unique(agent[final] * n_states + landed, return_inverse=True)
    landing = Dynamics(
        first_row=np.arange(n_agents),
        n_states=np.full(n_agents, n_states),
        row_start=offsets(np.bincount(pairs // n_states)),
        targets=(pairs % n_states).astype(np.int32),
        log_passive=log_of(np.bincount(pair, policy.node_probabilities[final])),
    )
    teams = [None, *(np.flatnonzero(members).tolist() for members in quorums.members[1:])]
    rewards = [
        QuorumReward(
            int(quorums.first_at[quorums.state[q]]),
            0.0,
            quorum=quorums.size[q],
            agents=teams[quorums.team[q]],
        )
        for q in np.flatnonzero(quorums.scored[-1])
    ]
    step = Problem(landing, [0] * n_agents, 1, rewards)
    if math.prod(np.diff(landing.row_start).tolist()) * (n_agents + len(rewards)) <= _MAX_LISTED:
        return _listed_chance(step), 0.0
    plan = plan_tree(explore(step, Limits(reach.limits.memory_limit, _MAX_WORK)), quick=True)
    if plan.fits:
        return plan.catch_chance(1.0), 0.0

    # Head counts on different states are negatively associated, so this product bounds a miss.
    chain = ChainPolicy(plan.encoding.reach, plan.encoding.reach.log_passive)
    each = plan.encoding.catch_probabilities(chain.weight_probabilities(plan.encoding)[0])
    if np.prod(1 - each) < _CERTAIN and (quorums.next_at < 0).all():
        return 1.0, 0.0
    rng, caught = np.random.default_rng(0), 0
    for rows in batches(_SAMPLES, n_agents * step.n_moves):
        ends = chain.sample_states(rows.stop - rows.start, rng)[:, 1]
        caught += step.payoffs.met(ends).any(axis=1).sum()
    return share_with_error(caught, _SAMPLES)


def _listed_chance(step: Problem) -> float:
    """Go through every way in which the agents can land. Each has one row of moves."""
    landing = step.dynamics
    counts = np.diff(landing.row_start)
    ways = np.arange(counts.prod())[:, None] // (counts.cumprod() // counts) % counts
    entries = landing.row_start[:-1] + ways
    chances = np.exp(landing.log_passive[entries].sum(axis=1))
    caught = np.ravel(step.payoffs.met(landing.targets[entries]).any(axis=1))
    return float((chances * caught).sum() / chances.sum())


def share_with_error(hits: int, trials: int) -> tuple[float, float]:
    """A sampled share, and a standard error (Agresti and Coull's) that is not 0 at 0 or 1."""
    centre = (hits + 2) / (trials + 4)
    return float(hits / trials), math.sqrt(centre * (1 - centre) / (trials + 4))

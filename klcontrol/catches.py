"""The chance that some quorum is met at the horizon: in a stag hunt, that a stag is caught."""

import math

import numpy as np

from inference.arrays import log_of, offsets
from inference.planning import Limits
from klcontrol.chains import ChainPolicy
from klcontrol.dynamics import Dynamics
from klcontrol.optimal import SharedPlan
from klcontrol.planning import plan_reach
from klcontrol.policy import batches
from klcontrol.problem import Problem
from klcontrol.reach import explore
from klcontrol.rewards import QuorumReward
from klcontrol.stag_hunt import StagHunt

_CERTAIN = 1e-17  # a smaller chance of no catch is lost in rounding
_MAX_WORK = 2e8
_SAMPLES = 10_000


def optimal_catch_chance(shared: SharedPlan, lam: float, log_z: float) -> float:
    """Under p*: one minus the share of Z that is left when every catch is ruled out."""
    weights = shared.encoding.log_weights(lam)
    catches = shared.encoding.final_catches()[0]
    if not len(catches):
        return 0.0
    weights[catches] = -np.inf
    return max(0.0, -math.expm1(shared.scratch_tree(weights).log_z() - log_z))


def chain_catch_chance(policy: ChainPolicy, game: StagHunt) -> tuple[float, float]:
    """For independent hunters. Returns the chance and its standard error, which is 0 if exact."""
    reach, n_hunters, n_stags = policy.reach, game.n_agents, len(game.stags)
    hunter, time = reach.agent_and_time(reach.node_layer)
    final = np.flatnonzero((time == game.horizon) & (policy.node_probabilities > 0))
    stag = game.payoffs.quorums.first_at[reach.state[final]].astype(np.int64) % (n_stags + 1)
    pairs, pair = np.unique(hunter[final] * (n_stags + 1) + stag, return_inverse=True)
    chances = np.bincount(pair, policy.node_probabilities[final])

    # All that matters is one step, in which each hunter lands on a stag or in the last state.
    landing = Dynamics(
        first_row=np.arange(n_hunters),
        n_states=np.full(n_hunters, n_stags + 1),
        row_start=offsets(np.bincount(pairs // (n_stags + 1))),
        targets=(pairs % (n_stags + 1)).astype(np.int32),
        log_passive=log_of(chances),
    )
    quorums = [QuorumReward(k, 0.0, quorum=game.quorum) for k in range(n_stags)]
    step = Problem(landing, [0] * n_hunters, 1, quorums)
    plan = plan_reach(explore(step), Limits(work=_MAX_WORK), restarts=False)
    if plan.fits:
        shared = SharedPlan(plan)
        return optimal_catch_chance(shared, 1.0, shared.tree(1.0).log_z()), 0.0

    # Head counts on different stags are negatively associated, so this product is an upper bound.
    chain = ChainPolicy(plan.encoding.reach, plan.encoding.reach.log_passive)
    each = plan.encoding.catch_probabilities(chain.weight_probabilities(plan.encoding)[0])
    if np.prod(1 - each) < _CERTAIN:
        return 1.0, 0.0
    rng, caught = np.random.default_rng(0), 0
    for rows in batches(_SAMPLES, n_hunters * step.n_moves):
        ends = chain.sample_states(rows.stop - rows.start, rng)[:, 1]
        caught += step.payoffs.met(ends).any(axis=1).sum()
    return share_with_error(caught, _SAMPLES)


def share_with_error(hits: int, trials: int) -> tuple[float, float]:
    """A sampled share, and a standard error (Agresti and Coull's) that is not 0 at 0 or 1."""
    centre = (hits + 2) / (trials + 4)
    return float(hits / trials), math.sqrt(centre * (1 - centre) / (trials + 4))

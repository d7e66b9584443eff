"""Exact scores for a distribution that offers only ``log_prob``, by listing every trajectory."""

import numpy as np

from comparisons.grading.methods.estimates import ROUNDING
from comparisons.grading.methods.notes import MERGE_BLOCKED, never_made
from comparisons.grading.score import MISSING, Measure, Measures, exact_measures
from inference.support.arrays import Floats, weighted
from inference.support.logspace import log_sum
from klcontrol.model.problem import Problem
from klcontrol.policies.greedy import joint_paths, own_paths
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.solvers.solution import Solution

MAX_PATHS = 400_000  # two hunters for four steps, which takes under a second


def paths_fit(problem: Problem) -> bool:
    """Whether the joint trajectories are few enough to list."""
    choices = problem.n_agents * problem.horizon
    return choices <= 64 and bool(problem.n_moves**choices <= MAX_PATHS)


def _divergence(log_p: Floats, log_other: Floats) -> float:
    possible = log_p > -np.inf
    gaps = log_p[possible] - log_other[possible]
    return np.inf if np.isinf(gaps).any() else float((np.exp(log_p[possible]) * gaps).sum())


def score_by_paths(policy: TrajectoryDistribution, optimum: Solution) -> Measures:
    """Score a distribution exactly."""
    problem, lam = optimum.problem, optimum.lam
    paths, notes = joint_paths(own_paths(problem)), []
    log_p = np.asarray(policy.log_prob_states(paths), np.float64)
    if not abs(log_total := float(log_sum(log_p[None])[0])) <= ROUNDING:
        raise ValueError(
            f"the probabilities that {type(policy).__name__}.log_prob_states gives all "
            f"trajectories add up to {np.exp(log_total):.6g}, not to one. {MERGE_BLOCKED}"
        )
    log_p, log_q = log_p - log_total, problem.passive.log_prob(paths)
    rewards, chances = problem.payoffs.of_paths(paths), np.exp(log_p)
    log_best = log_q + rewards / lam - optimum.log_z
    kls = _divergence(log_p, log_best), _divergence(log_best, log_p)
    reward = -np.inf if kls[0] == np.inf else weighted(chances, rewards).sum()
    if kls[0] == np.inf:
        path = problem.describe(paths[np.where(rewards == -np.inf, log_p, -np.inf).argmax()])
        notes.append(f"The reverse KL is infinite: the policy takes the forbidden path {path}.")
    if kls[1] == np.inf:
        missed = np.where(log_p == -np.inf, log_best, -np.inf).argmax()
        notes.append(never_made(f"the path {problem.describe(paths[missed])}", log_best[missed]))
    stag = MISSING
    if problem.reports_catches:
        caught = problem.payoffs.met(paths[:, -1]).any(axis=1)
        stag = Measure(min(1.0, float(chances[caught].sum())))
    return exact_measures(lam, kls, reward, _divergence(log_p, log_q), stag, notes)

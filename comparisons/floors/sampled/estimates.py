"""A policy's divergences from p*, as means over trajectories, against the exact log Z."""

import numpy as np

from comparisons.grading.methods.estimates import Mean, log_ratio_at_stake, mean_of
from inference.support.arrays import Floats, Ints, batches
from inference.support.errors import TooLargeError
from inference.support.progress import progress
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.solvers.exact.policy import OptimalPolicy

SAMPLES, FEWEST_SAMPLES = 10_000, 100
_TERMS = 3e8  # of p*'s moves, in each direction: a few seconds
_PILOT_ROWS = 64


def affordable_samples(optimum: OptimalPolicy, questions: float) -> int:
    """How many trajectories to score by default, if each asks p* about so many states."""
    t = (optimum.problem.horizon - 1) // 2
    pilot = optimum.sample_states(_PILOT_ROWS, np.random.default_rng(0))[:, t]
    return int(min(SAMPLES, _TERMS / (questions * optimum.decision_terms(t, pilot))))


def required_samples(optimum: OptimalPolicy, questions: float, samples: int | None) -> int:
    """The user's number of samples, or the affordable one; unless that is too few."""
    if samples is not None:
        return samples
    if (affordable := affordable_samples(optimum, questions)) < FEWEST_SAMPLES:
        raise TooLargeError(
            "this floor needs p*'s moves in every sampled state, and here they are so dear that "
            f"fewer than {FEWEST_SAMPLES} trajectories take seconds; give samples= to wait for "
            "them, or use the class 'own-state'"
        )
    return affordable


def forward_terms(policy: TrajectoryDistribution, optimum: OptimalPolicy, paths: Ints) -> Floats:
    """log p*/p of paths of p*."""
    return optimum.log_prob_states(paths) - policy.log_prob_states(paths)


def mean_kl(terms: Floats, optimum: OptimalPolicy) -> Mean:
    """Average log ratios. The error allows for events that the sample missed."""
    return mean_of(terms, log_ratio_at_stake(optimum.problem, optimum.lam))


def sampled_kl(
    policy: TrajectoryDistribution,
    optimum: OptimalPolicy,
    direction: str,
    samples: int,
    rng: np.random.Generator,
) -> Mean:
    """One direction's KL, from fresh trajectories."""
    problem, terms = optimum.problem, []
    with progress("Sampling", samples) as advance:
        for rows in batches(samples, problem.horizon * problem.n_agents * problem.n_moves):
            count = rows.stop - rows.start
            if direction == "forward":
                terms.append(forward_terms(policy, optimum, optimum.sample_states(count, rng)))
            else:
                paths, log_p = policy.sample_with_log_prob(count, rng)
                terms.append(log_p - optimum.log_prob_states(paths))
            advance(count)
    return mean_kl(np.concatenate(terms), optimum)

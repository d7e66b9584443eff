"""Where a policy's agents are over time, beside where p*'s are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from comparisons.grading.methods.by_states import joint_states_fit, joint_terms, score_by_states
from comparisons.grading.methods.trajectories import trajectories_of
from comparisons.grading.reference import Given, reference_for, solution_of
from comparisons.grading.score import Visits
from comparisons.grading.scoring import checked_inputs
from inference.support.arrays import Floats, Ints, Rng, batches, read_only
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from inference.support.progress import progress
from klcontrol.model.problem import Problem, checked_problem
from klcontrol.policies.chains import ChainPolicy
from klcontrol.policies.protocol import Policy, is_markov
from klcontrol.solvers.exact.policy import OptimalPolicy

_WHAT = "each step's occupancy"
_QUICK_TERMS = 2e7  # past this many joint moves in all, a picture is not worth the wait


@dataclass(frozen=True, eq=False)
class Occupancy:
    """Each agent's distribution over states, shaped as ``Solution.marginals``.

    Attributes
    ----------
    samples
        The trajectories behind ``policy``, or 0 if it is exact.
    reference
        Whether ``optimal`` is ``"exact"``, or from ``"monte-carlo"``.
    """

    policy: Floats
    optimal: Floats
    samples: int
    reference: str

    def __repr__(self) -> str:
        return f"Occupancy(shape {self.policy.shape}, {self.kind}; p*: {self.reference})"

    @property
    def kind(self) -> str:
        return f"{self.samples:,} samples" if self.samples else "exact"


def occupancy_of(
    policy: Any,
    problem: Problem,
    lam: float,
    *,
    log: bool = False,
    logits: bool = False,
    samples: int | None = None,
    reference: Given = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> Occupancy:
    """Return the marginals of a policy and of p*. The arguments are those of ``evaluate``.

    The policy's are exact where that is quick, and are otherwise sampled.
    """
    check_has_steps(problem)
    generator, played = checked_inputs(policy, problem, log, logits, samples, rng)
    found = reference_for(problem, lam, Limits(memory_limit, work_limit), reference, generator)
    if found.doubt:
        raise TooLargeError(f"{_WHAT} needs p*. {found.doubt}")
    best, exact = found.estimate or found.required(_WHAT), found.solution and found.solution.policy
    optimal = best.marginals
    best.limits.check(3.0 * optimal.nbytes, "the occupancy maps", "use a smaller game")
    if isinstance(played, OptimalPolicy):
        return Occupancy(solution_of(played, played.lam).marginals, optimal, 0, best.method)
    if is_markov(played) and isinstance(played, ChainPolicy):
        return Occupancy(played.reach.spread(played.node_probabilities), optimal, 0, best.method)
    marginals = np.zeros((*optimal.shape[:2], optimal[0, 0].size))
    if (
        exact
        and is_markov(played)
        and joint_terms(exact) <= _QUICK_TERMS
        and joint_states_fit(exact)
    ):
        count = 0
        _propagate(played, exact, marginals)
    elif listing := trajectories_of(played):
        count = 0
        for t, marginal in enumerate(marginals):
            _add(marginal, listing.paths[:, t], np.exp(listing.log_p)[:, None])
    else:
        count = samples or played.affordable_samples
        with progress("Sampling", count) as advance:
            for rows in batches(count, problem.horizon * problem.n_agents):
                paths = played.sample_states(rows.stop - rows.start, generator)
                for t, marginal in enumerate(marginals):
                    _add(marginal, paths[:, t], np.array(1 / count))
                advance(len(paths))
    return Occupancy(read_only(marginals.reshape(optimal.shape)), optimal, count, best.method)


def check_has_steps(problem: Problem) -> None:
    """Refuse a problem whose times have no end."""
    if checked_problem(problem, endless=True, uncontrolled=True).endless:
        raise ValueError(
            f"{_WHAT} needs a finite horizon, and {problem.name!r} has none; for where p* spends "
            "its time, use solve(problem, lam).occupancy"
        )


def _add(marginals: Floats, states: Ints, chances: Floats) -> None:
    """Add the chances of states (..., agent) to marginals (agent, state)."""
    np.add.at(marginals, (np.arange(len(marginals)), states), chances)


def _propagate(policy: Policy, optimum: OptimalPolicy, marginals: Floats) -> None:
    problem = optimum.problem

    def observe(visits: Visits) -> None:
        if visits.direction != "reverse":
            return
        _add(marginals[visits.t], visits.states, visits.shares[:, None])
        if visits.t == problem.horizon - 1:  # the last states are never visited, only arrived at
            moves = np.exp(policy.move_marginals(visits.t, visits.states))
            chances = moves * visits.shares[:, None, None]
            targets = problem.passive.moves(visits.states)[0]
            _add(marginals[-1], targets.swapaxes(1, 2), chances.swapaxes(1, 2))

    score_by_states(policy, optimum, observe)

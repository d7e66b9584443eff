"""``evaluate``: grade a policy against p*, exactly wherever that can be done."""

from typing import Any

import numpy as np

from comparisons.grading.by_chains import score_by_chains
from comparisons.grading.by_paths import paths_fit, score_by_paths
from comparisons.grading.by_samples import SampledScoring
from comparisons.grading.by_states import joint_states_fit, score_by_states
from comparisons.grading.estimates import within_bounds
from comparisons.grading.reference import Reference, reference_for
from comparisons.grading.score import ESTIMATE, LOWER_BOUND, Measure, Measures, Score
from comparisons.grading.shared import Observer, exact_measures
from comparisons.policy_sources import user_policy
from inference.support.arrays import Rng, checked_count
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_lam, checked_problem
from klcontrol.policies.chains import ChainPolicy
from klcontrol.policies.protocol import Policy, TrajectoryDistribution
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.solvers.exact.solution import ExactSolution
from klcontrol.solvers.solution import Solution

MAX_SAMPLES = 10**8
_FEWEST_SAMPLES = 10
_QUICK_TERMS = 2e6  # up to here, even p* itself is scored like any other policy


def evaluate(
    policy: Any,
    problem: Problem,
    lam: float,
    *,
    log: bool = False,
    samples: int | None = None,
    exact: bool | None = None,
    reference: Solution | Reference | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> Score:
    """Grade a policy against the optimum p* at temperature λ.

    Parameters
    ----------
    policy
        A callable ``policy(t, positions)``, a table, a ``TrajectoryDistribution``, a solution or
        a fit (see ``klcontrol.as_policy``); or a file: ``FILE.py:NAME``, a ``.npy`` table or a
        saved policy.
    log
        Whether a callable or a table gives log-probabilities.
    samples
        The trajectories to draw in each direction if the score is sampled; 10,000 by default, and
        fewer for ``bp-coordinated``.
    exact
        By default a score is exact where that is affordable. True insists on it however long it
        takes, and False always samples.
    reference
        ``solve(problem, lam)``, if you have it. In a loop it saves solving for p* on every call.
    memory_limit, work_limit
        For p*, as in ``klcontrol.plan``. Past them the KLs are left empty, with the reason.
    """
    lam = checked_lam(lam)
    generator, distribution = checked_inputs(policy, problem, log, samples, rng)
    reference = reference_for(problem, lam, Limits(memory_limit, work_limit), reference)
    optimum = reference.solution
    measures = (
        None
        if exact is not None and not exact
        else _exactly(distribution, problem, lam, optimum, exact)
    )
    if measures is None and exact:
        raise TooLargeError(
            "an exact score needs the joint states to fit in memory, or each "
            f"{problem.agent_noun} to follow a chain of its own; leave out exact=True to sample"
        )
    if measures is None:
        measures = sample_measures(distribution, problem, lam, optimum, samples, generator)
    if reference.refusal:
        reason = (
            f"No KL: {reference.reason}. The expected cost ranks policies as the reverse KL does."
        )
        measures = measures._replace(notes=(reason, *measures.notes))
    if getattr(policy, "converged", None) is False:
        warning = "BP had not converged; this is the score of the policy that it stopped at."
        measures = measures._replace(notes=(warning, *measures.notes))
    return as_score(measures, distribution, problem, optimum)


def checked_inputs(
    policy: Any, problem: Problem, log: bool, samples: int | None, rng: Rng
) -> tuple[np.random.Generator, TrajectoryDistribution]:
    """Check what scoring is given, before any long work."""
    if samples is not None and checked_count("samples", samples, _FEWEST_SAMPLES) > MAX_SAMPLES:
        raise TooLargeError(f"samples may be at most {MAX_SAMPLES:,}, got {samples:,}")
    return np.random.default_rng(rng), user_policy(policy, checked_problem(problem), log)


def _exactly(
    policy: TrajectoryDistribution,
    problem: Problem,
    lam: float,
    optimum: ExactSolution | None,
    insist: bool | None,
) -> Measures | None:
    if isinstance(policy, ChainPolicy):
        return score_by_chains(policy, problem, lam, optimum)
    if optimum is None:
        return None
    best = optimum.policy
    if not isinstance(policy, Policy):
        return score_by_paths(policy, best) if paths_fit(problem) else None
    is_best = isinstance(policy, OptimalPolicy) and (policy.problem, policy.lam) == (problem, lam)
    if is_best and best.shared.joint.step_terms.sum() > _QUICK_TERMS:
        stag = Measure(optimum.stag_probability, optimum.stag_probability_se)
        return exact_measures(lam, (0, 0), optimum.expected_reward, optimum.control_cost, stag, [])
    fits = joint_states_fit(best, at_any_price=bool(insist))
    return score_by_states(policy, best) if fits else None


def sample_measures(
    policy: TrajectoryDistribution,
    problem: Problem,
    lam: float,
    optimum: ExactSolution | None,
    samples: int | None,
    rng: np.random.Generator,
    observe: Observer | None = None,
) -> Measures:
    scoring = SampledScoring(
        policy, problem, lam, optimum.policy if optimum else None, rng, observe
    )
    return scoring.measures(samples or policy.affordable_samples)


def as_score(
    measures: Measures,
    policy: TrajectoryDistribution,
    problem: Problem,
    optimum: ExactSolution | None,
) -> Score:
    """Add the regime, if the policy has one, and lay the measures out as a ``Score``."""
    control, cost, notes = within_bounds(
        measures.control_cost, measures.expected_cost, optimum.cost if optimum else None
    )
    measures = measures._replace(control_cost=control, expected_cost=cost)
    fields: dict[str, Any] = {}
    for name, measure in zip(Measures._fields[:6], measures[:6], strict=True):
        fields |= {name: measure.value, f"{name}_se": measure.se}
    regime = problem.regime(policy)
    return Score(
        **fields,
        reverse_kl_kind=measures.reverse_kl.kind,
        forward_kl_kind=measures.forward_kl.kind,
        regime=regime.label if regime else None,
        regime_rule=regime.rule if regime else None,
        regime_tie=regime.tie if regime else None,
        exact=not any(measure.kind in (ESTIMATE, LOWER_BOUND) for measure in measures[:6]),
        samples=measures.samples,
        note=" ".join([*measures.notes, *notes]),
    )

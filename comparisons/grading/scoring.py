"""``evaluate``: grade a policy against p*, exactly wherever that can be done."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, overload

import numpy as np

from comparisons.grading.methods.by_chains import score_by_chains
from comparisons.grading.methods.by_own_moves import (
    PUSH_PRICE,
    own_moves_suffice,
    score_by_own_moves,
)
from comparisons.grading.methods.by_paths import score_by_paths
from comparisons.grading.methods.by_samples import SampledScoring
from comparisons.grading.methods.by_states import (
    beats_sampling,
    joint_states_fit,
    joint_terms,
    score_by_states,
)
from comparisons.grading.methods.chain_flow import follows_chains
from comparisons.grading.methods.estimated.scoring import EstimatedScoring
from comparisons.grading.methods.estimates import beside_optimum
from comparisons.grading.reference import Given, Reference, reference_for
from comparisons.grading.score import (
    ESTIMATE,
    LOWER_BOUND,
    NATS,
    Measure,
    Measures,
    Score,
    exact_measures,
)
from comparisons.policy_sources import load_source, user_policy
from inference.support.arrays import Rng, checked_count
from inference.support.errors import TooLargeError
from inference.support.inputs import listed
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_problem
from klcontrol.policies.protocol import TrajectoryDistribution, is_markov
from klcontrol.solvers.exact.policy import OptimalPolicy

MAX_SAMPLES = 10**8  # a few numbers are kept for each, which then take gigabytes
_FEWEST_SAMPLES = 10  # fewer give no usable standard error
_QUICK_TERMS = 2e6  # up to here, even p* itself is scored like any other policy


@overload
def evaluate(policy: Any, problem: Problem, lam: float, **options: Any) -> Score: ...
@overload
def evaluate(
    policy: Any, problem: Iterable[Problem], lam: float, **options: Any
) -> list[Score]: ...
def evaluate(  # type: ignore[misc]
    policy: Any,
    problem: Problem | Iterable[Problem],
    lam: float,
    *,
    log: bool = False,
    logits: bool = False,
    samples: int | None = None,
    exact: bool | None = None,
    reference: Given | Iterable[Given] = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> Score | list[Score]:
    """Grade a policy against the optimum p* at temperature λ.

    Parameters
    ----------
    policy
        A callable ``policy(t, positions)``, a table, a ``TrajectoryDistribution``, a solution or
        a fit (see ``klcontrol.as_policy``); or a file: ``FILE.py:NAME``, a ``.npy`` table or a
        saved policy.
    problem
        A game, or a list of games, which gives a list of scores in that order.
    log, logits
        Whether a callable or a table gives log-probabilities, or logits.
    samples
        The trajectories to draw in each direction if the score is sampled; 10,000 by default, and
        fewer for ``bp-coordinated`` and for an autoregressive policy of over ten agents.
    exact
        By default a score is exact where that is affordable. True insists on it however long it
        takes, and never uses Monte Carlo. False always samples.
    reference
        How to get p*. By default exactly if a plan fits, and else by Monte Carlo, which can take a
        minute. ``"exact"`` and ``"monte-carlo"`` ask for that kind alone, and ``"none"`` for the
        cost without the KLs. Or what ``solve`` returned by either method, which in a loop saves
        solving on every call; for a list of games, a list with one for each.
    memory_limit, work_limit
        For p*, as in ``klcontrol.solve``. Without p* the KLs are left empty, with the reason.
    rng
        The seed, of the samples and of a Monte Carlo reference.
    """
    limits, generator = Limits(memory_limit, work_limit), np.random.default_rng(rng)
    loaded = load_source(policy) if isinstance(policy, str | Path) else policy
    drawing = None if exact else generator

    def score(game: Any, given: Any) -> Score:
        if isinstance(game, Problem) and game.endless:
            from comparisons.grading.stationary.scoring import endless_score

            return endless_score(loaded, game, lam, limits, given, log=log, logits=logits)
        distribution = checked_inputs(loaded, game, log, logits, samples, generator)[1]
        best = reference_for(game, lam, limits, given, drawing)
        return _scored(loaded, distribution, best, samples, exact, generator)

    if isinstance(problem, str) or not np.iterable(problem):
        return score(problem, reference)
    scores: list[Score] = []
    for game, given in _paired(problem, reference, lam, limits, drawing):
        try:
            scores.append(score(game, given))
        except ValueError as error:
            raise type(error)(f"game {len(scores)} of the list: {error}") from error
    return scores


def _paired(
    problems: Any, references: Any, lam: float, limits: Limits, rng: np.random.Generator | None
) -> list[tuple[Any, Any]]:
    """Check a list of games and their references, before the first is scored."""
    games = [
        checked_problem(game, endless=True, uncontrolled=True)
        for game in listed("the games", problems)
    ]
    if not games:
        raise ValueError("the list of games is empty")
    given = [references] * len(games) if isinstance(references, str | None) else references
    if not np.iterable(given) or len(given := listed("reference", given)) != len(games):
        raise ValueError(f"{len(games)} games need a list of as many references, in their order")
    pairs = list(zip(games, given, strict=True))
    for k, (game, own) in enumerate(pairs):
        if not (game.endless or isinstance(own, str | None)):
            pairs[k] = game, reference_for(game, lam, limits, own, rng)
    return pairs


def _scored(
    policy: Any,
    distribution: TrajectoryDistribution,
    reference: Reference,
    samples: int | None,
    exact: bool | None,
    generator: np.random.Generator,
) -> Score:
    measures = _exactly(distribution, reference, bool(exact)) if exact or exact is None else None
    if measures is None and exact:
        raise TooLargeError(
            "an exact score needs the joint states to fit in memory, few enough trajectories, or "
            f"each {reference.problem.agent_noun} to follow a chain of its own; leave out "
            "exact=True to sample"
        )
    if reference.estimate:
        scoring = EstimatedScoring(distribution, reference, generator)
        measures, reference = scoring.completed(measures, samples), scoring.reference
    elif measures is None:
        measures = SampledScoring(distribution, reference, generator).measures(samples)
    notes = []
    if getattr(policy, "converged", None) is False:
        notes.append(
            "The solver had not converged; this is the score of the policy that it stopped at."
        )
    return as_score(measures, distribution, reference, *notes)


def checked_inputs(
    policy: Any, problem: Problem, log: bool, logits: bool, samples: int | None, rng: Rng
) -> tuple[np.random.Generator, TrajectoryDistribution]:
    """Check what scoring is given, before any long work."""
    if samples is not None and checked_count("samples", samples, _FEWEST_SAMPLES) > MAX_SAMPLES:
        raise TooLargeError(f"samples may be at most {MAX_SAMPLES:,}, got {samples:,}")
    problem = checked_problem(problem, uncontrolled=True)
    return np.random.default_rng(rng), user_policy(policy, problem, log, logits)


def _exactly(policy: TrajectoryDistribution, reference: Reference, insist: bool) -> Measures | None:
    if follows_chains(policy):
        return score_by_chains(policy, reference)
    problem, lam, optimum = reference.problem, reference.lam, reference.solution
    if optimum is None or not is_markov(policy):
        return score_by_paths(policy, reference, insist)
    is_best = isinstance(policy, OptimalPolicy) and (policy.problem, policy.lam) == (problem, lam)
    if is_best and joint_terms(optimum.policy) > _QUICK_TERMS:
        stag = Measure(optimum.stag_probability, optimum.stag_probability_se)
        return exact_measures(lam, (0, 0), optimum.expected_reward, optimum.control_cost, stag, [])
    fits = insist and joint_states_fit(optimum.policy, at_any_price=True)
    if own_moves_suffice(policy, optimum.policy):
        if fits or beats_sampling(policy, optimum.policy, PUSH_PRICE):
            return score_by_own_moves(policy, optimum)
    elif fits or beats_sampling(policy, optimum.policy):
        return score_by_states(policy, optimum.policy)
    return score_by_paths(policy, reference, insist)


def as_score(
    measures: Measures, policy: TrajectoryDistribution, reference: Reference, *notes: str
) -> Score:
    """Add the regime, if the problem has regimes, and lay the measures out as a ``Score``."""
    named = {name: m for name, m in measures._asdict().items() if isinstance(m, Measure)}
    if reference.refusal:
        ranking = "The expected cost ranks policies as the reverse KL does."
        notes += (f"No KL: {reference.reason}. {ranking}",)
    fields, remarks = beside_optimum(named, reference)
    sampled = any(measure.kind in (ESTIMATE, LOWER_BOUND) for measure in named.values())
    regime = reference.problem.regime(policy)
    return Score(
        **fields,
        kl_unit=NATS,
        regime=regime.label if regime else None,
        regime_rule=regime.rule if regime else None,
        regime_tie=regime.tie if regime else None,
        exact=not (sampled or reference.estimate),
        samples=measures.samples,
        note=" ".join([*notes, *measures.notes, *remarks]),
    )

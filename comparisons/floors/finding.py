"""How each class's floor is found: over the joint states where they fit, and else from samples."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from comparisons.floors.feature_classes import SoftmaxClass
from comparisons.floors.projections import MarginalPolicy, fit_own_state, fit_stationary
from comparisons.floors.result import BEST_FOUND, BIASED_HIGH, LOOSE
from comparisons.floors.reverse.independent import search_independent
from comparisons.floors.reverse.own_state import Basin, own_state_optima
from comparisons.floors.reverse.softmax import MAX_WORK, imitations, search_softmax, search_work
from comparisons.floors.reverse.stationary import search_stationary
from comparisons.floors.sampled.blends import best_blend
from comparisons.floors.sampled.estimates import (
    SAMPLES,
    affordable_samples,
    required_samples,
    sampled_kl,
)
from comparisons.floors.sampled.softmax import fit_to_samples, search_by_samples
from comparisons.floors.sampled.stationary import TimeAveraged
from comparisons.grading.methods.by_chains import score_by_chains
from comparisons.grading.methods.by_states import joint_states_fit, joint_terms, score_by_states
from comparisons.grading.methods.estimates import Mean
from comparisons.grading.reference import Reference
from comparisons.grading.score import ESTIMATE, EXACT, LOWER_BOUND, Measure
from inference.support.errors import TooLargeError
from klcontrol.policies.chains import ChainPolicy, PassivePolicy
from klcontrol.policies.protocol import Policy, TrajectoryDistribution

# Pairs of a joint state and a joint move, over all steps, that a reverse search goes through.
MAX_INDEPENDENT_TERMS, MAX_STATIONARY_TERMS = 3e8, 2e7
_ZERO = 1e-9  # nats; no policy has less than 0, so a floor this low is certain
_TEACHERS = 4  # own-state optima that start the other searches
_SCORED_MOVES = 4e7  # actions weighed for a softmax's sampled score, by default
_CUT_SHORT = "The search had spent its work before it came to rest."
_NO_SOFTMAX = "A softmax makes every legal move, so each one enters what is forbidden."
_FEW_BLENDS = (
    "The joint states are too many to search, so this is the best of the own-state floor and a few "
    "blends of its optima with p*'s marginals."
)
_BY_SAMPLES = "The search followed sampled gradients, so it ends near a local optimum at best."


class Found(NamedTuple):
    """A policy with its two KLs, and what they are to its class."""

    policy: TrajectoryDistribution
    forward_kl: Measure
    reverse_kl: Measure
    samples: int = 0
    kind: str = EXACT
    note: str = ""
    in_sample: Mean | None = None

    @property
    def reverse(self) -> float:
        return self.reverse_kl.value or 0.0


class Finder:
    """One call's search. ``samples`` and ``exact`` are those of ``floor``."""

    def __init__(
        self,
        reference: Reference,
        reverse: bool,
        samples: int | None,
        exact: bool | None,
        rng: np.random.Generator,
    ) -> None:
        self._reference, self._best = reference, reference.required()
        self._optimum, self.problem = self._best.policy, reference.problem
        self._reverse, self._samples, self._exact, self._rng = reverse, samples, exact, rng

    def own_state(self) -> Found:
        """Each agent sees only its own state and the time. No size makes this sampled."""
        fitted = self._scored(fit_own_state(self._best))
        if self._is_final(fitted):
            return fitted
        return _after_search(self._best_chains, fitted, self._own_state_search[1])

    def independent(self) -> Found:
        """Agents choose independently, given the time and the joint state."""
        optimum, horizon = self._optimum, self.problem.horizon
        if self._lists_states(lambda: joint_terms(optimum) <= MAX_INDEPENDENT_TERMS):
            if self._is_final(fitted := self._scored(MarginalPolicy(optimum))):
                return fitted
            found = self._scored(search_independent(optimum, self._basins[0].policy))
            return _least(found, fitted, self._best_chains)
        if not self._reverse:
            samples = required_samples(optimum, horizon, self._samples)
            return self._sampled(MarginalPolicy(optimum, listed=False), samples)
        rivals = [self.own_state()]
        # A blend may enter what is forbidden, and a sample would not show it.
        if rivals[0].kind != EXACT and not self._forbids:
            affordable = self._samples or affordable_samples(optimum, horizon)
            blend, kl = best_blend(optimum, self._basins, affordable, self._rng)
            if kl < rivals[0].reverse:
                rivals.append(self._sampled(blend, affordable if blend.share else None))
        return _least(*rivals, kind=LOOSE, note=_FEW_BLENDS)

    def stationary(self) -> Found:
        """The policy ignores the time."""
        optimum = self._optimum
        if self._lists_states(lambda: joint_terms(optimum) <= MAX_STATIONARY_TERMS):
            if self._is_final(fitted := self._scored(policy := fit_stationary(optimum))):
                return fitted
            policy, rested = search_stationary(optimum, [policy, *self._teachers])
            return _after_search(self._scored(policy), fitted, rested)
        if self._reverse:
            raise TooLargeError(
                "the reverse floor of stationary policies needs a search over all joint states "
                f"and moves, at most {MAX_STATIONARY_TERMS:.0g} over all steps, and no sample can "
                "stand in for it; use a smaller game, or another class"
            )
        averaged = TimeAveraged(optimum)
        return self._sampled(
            averaged, required_samples(optimum, self.problem.horizon**2 / 2, self._samples)
        )

    def softmax(self, family: SoftmaxClass) -> Found:
        """The softmax of θ · features."""
        optimum, theta = self._optimum, None
        if self._lists_states(lambda: search_work(family, optimum) <= MAX_WORK):
            try:
                theta = family.fit(optimum)
            except TooLargeError:
                if self._exact:
                    raise
        if theta is None:
            return self._sampled_softmax(family)
        if self._is_final(fitted := self._scored(family.policy(theta))):
            return fitted
        if self._forbids:
            return fitted._replace(note=_NO_SOFTMAX)
        policy, rested = search_softmax(family, optimum, theta, self._teachers)
        return _after_search(self._scored(policy), fitted, rested)

    def _sampled_softmax(self, family: SoftmaxClass) -> Found:
        theta, in_sample = fit_to_samples(family, self._optimum, self._samples, self._rng)
        weighed = family.n_actions * self.problem.horizon
        samples = self._samples or int(min(SAMPLES, _SCORED_MOVES / weighed))
        fitted = self._sampled(family.policy(theta), samples)
        if self._forbids:
            fitted = fitted._replace(reverse_kl=Measure(math.inf), kind=EXACT, note=_NO_SOFTMAX)
        if not self._reverse:
            return fitted._replace(kind=BIASED_HIGH, in_sample=in_sample)
        if self._forbids:
            return fitted
        starts = [theta, 0 * theta, *imitations(family, self._teachers[:2])]
        theta = search_by_samples(family, self._best.lam, starts, self._rng)
        found = self._sampled(family.policy(theta), samples)
        return _least(found, fitted, kind=LOOSE, note=_BY_SAMPLES)

    def _lists_states(self, can_search: Callable[[], bool]) -> bool:
        """Whether to sum over the joint states. A reverse search has a limit of its own."""
        if self._exact is not None and not self._exact:
            return False
        fits = joint_states_fit(self._optimum) and (not self._reverse or can_search())
        if self._exact and not fits:
            raise TooLargeError(
                "an exact floor of this class sums over all joint states, and this problem has too "
                "many; leave out exact=True to sample, or use the class 'own-state'"
            )
        return fits

    def _is_final(self, fitted: Found) -> bool:
        """Whether the forward fit leaves nothing to search for."""
        return not self._reverse or fitted.reverse <= _ZERO

    @cached_property
    def _own_state_search(self) -> tuple[list[Basin], bool]:
        return own_state_optima(self._best)

    @property
    def _basins(self) -> list[Basin]:
        return self._own_state_search[0]

    @property
    def _best_chains(self) -> Found:
        return self._scored(self._basins[0].policy)

    @property
    def _teachers(self) -> list[Policy]:
        return [basin.policy for basin in self._basins[:_TEACHERS]]

    @cached_property
    def _forbids(self) -> bool:
        """Whether q can get to anything that is forbidden."""
        problem = self.problem
        return problem.payoffs.forbids and self._scored(PassivePolicy(problem)).reverse == math.inf

    def _scored(self, policy: Policy) -> Found:
        if isinstance(policy, ChainPolicy):
            measures = score_by_chains(policy, self._reference)
        else:
            measures = score_by_states(policy, self._optimum)
        return Found(policy, measures.forward_kl, measures.reverse_kl)

    def _sampled(self, policy: TrajectoryDistribution, samples: int | None) -> Found:
        samples = samples or self._samples or SAMPLES
        forward, reverse = (
            sampled_kl(policy, self._optimum, direction, samples, self._rng)
            for direction in ("forward", "reverse")
        )
        forward, reverse = (own._replace(value=max(own.value, 0.0)) for own in (forward, reverse))
        backward = reverse.measure()
        if self._forbids and reverse.value < math.inf:
            backward = backward._replace(kind=LOWER_BOUND)  # a sample can miss a forbidden step
        return Found(policy, forward.measure(), backward, samples, ESTIMATE)


def _least(*rivals: Found, kind: str = BEST_FOUND, note: str = "") -> Found:
    """The one with the least reverse KL, which is certain only if that is exactly 0."""
    best = min(rivals, key=lambda found: found.reverse)
    if not best.samples and best.reverse <= _ZERO:
        return best._replace(kind=EXACT)
    return best._replace(kind=kind, note=note)


def _after_search(found: Found, fitted: Found, rested: bool) -> Found:
    return _least(found, fitted) if rested else _least(found, fitted, kind=LOOSE, note=_CUT_SHORT)

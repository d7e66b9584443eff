"""Sampled scores, against the exact log Z. ``estimated`` builds on them.

A trajectory's *plain* term is its log ratio. Its *summed* term replaces each agent's sampled move
by the sum over all its moves, given the state and the moves of the agents before it:

    Σ_t Σ_i KL(p(move_i | x_t, moves before i) ‖ p*(move_i | the same))

Both have the KL as their mean, but the summed term sees a rare, costly move without drawing it.
It needs p*'s conditionals, so it is taken on as many trajectories as a fixed amount of work for
each sample allows. The plain terms of the others are pooled with it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from comparisons.grading.methods.estimates import (
    SURPRISE,
    FromRuns,
    Mean,
    log_ratio_at_stake,
    mean_of,
    pooled,
    reward_at_stake,
    too_low,
)
from comparisons.grading.methods.forbidden import first_forbidden, forbidden_goals, forbidden_path
from comparisons.grading.methods.notes import (
    MERGE_BLOCKED,
    OWN_LOG_Z,
    UNSEEN_ENTRY,
    forbidden_step,
    never_allowed,
    never_made,
    own_move_text,
)
from comparisons.grading.reference import Reference
from comparisons.grading.score import (
    ESTIMATE,
    LOWER_BOUND,
    MISSING,
    Measure,
    Measures,
    Observer,
    Visits,
)
from inference.support.arrays import Bools, Floats, Ints, batches, weighted
from inference.support.progress import progress
from klcontrol.policies.mixtures import MixturePolicy
from klcontrol.policies.protocol import (
    Choose,
    Policy,
    TrajectoryDistribution,
    drawn,
    given,
    is_markov,
    of_moves,
)
from klcontrol.policies.rollout import Transition
from klcontrol.policies.users.callables import STATE_ENTRIES
from klcontrol.solvers.exact.catches import share_with_error
from klcontrol.solvers.exact.policy import OptimalPolicy

_TERMS_PER_SAMPLE = 20_000  # of p*'s conditionals, in each direction
_FEWEST_SUMMED = 30  # the variance of fewer terms is too uncertain to pool by
_PILOT_ROWS = 64  # states on which the price of p*'s conditionals is taken
_CHECKED_ZEROS = 16  # states a step in which p* is asked about moves that the policy rules out


class _Sample(NamedTuple):
    """A number for each trajectory; ``summed`` covers only the first of them."""

    log_ratios: Floats  # log p/q
    rewards: Floats
    caught: Bools
    summed: Floats


def plays_whole_paths(policy: TrajectoryDistribution) -> bool:
    """Whether it has no steps, or steps that are far dearer than its whole paths."""
    slow = isinstance(policy, MixturePolicy) and not policy.quick_turns
    return slow or not isinstance(policy, Policy)


class SampledScoring:
    """One policy's scoring. With ``observe``, every step's summed terms are reported to it."""

    def __init__(
        self,
        policy: TrajectoryDistribution,
        reference: Reference,
        rng: np.random.Generator,
        observe: Observer | None = None,
    ) -> None:
        self.policy, self.reference, self.rng, self.observe = policy, reference, rng, observe
        self.problem = reference.problem
        self._notes: dict[str, str] = {}
        self._advance: Callable[[float], None] = lambda steps: None
        self._has_zeros = False  # it rules out legal moves, so perhaps an unseen one that p* makes
        self.n_summed = 0
        best = reference.solution or reference.estimate
        self._sources = {"reverse": policy, "forward": best and best.policy}
        self._runs: dict[str, list[Ints]] = {"reverse": [], "forward": []}
        own = (policy.problem, policy.lam) if isinstance(policy, FromRuns) else None
        self._is_optimum = own == (self.problem, reference.lam)

    def measures(self, samples: int | None) -> Measures:
        samples = samples or self.policy.affordable_samples
        directions = 2 if self.reference.solution else 1
        with progress("Sampling", directions * samples * self.problem.horizon) as self._advance:
            return self._measures(samples)

    def missed_move(self) -> str | None:
        """The note on a move that the policy never makes, if a few of p*'s paths show one."""
        self._draw("forward", _PILOT_ROWS, np.zeros(0))
        return self._notes.get("forward")

    def _measures(self, samples: int) -> Measures:
        problem, lam, optimum = self.problem, self.reference.lam, self.reference.solution
        self.n_summed = self._affordable(samples)
        log_ratios, rewards, caught, summed = self._sample("reverse", samples)
        scale, reverse, forward = log_ratio_at_stake(problem, lam), MISSING, MISSING
        self._check_log_probs(log_ratios)
        if "reverse" not in self._notes:
            self._seek_forbidden()
        if optimum:
            plain = log_ratios - rewards / lam + optimum.policy.start_value
            self._check_log_probs(plain)
            reverse = self._divergence("reverse", plain, summed, scale)
            optimal = self._sample("forward", samples)
            plain = optimal.rewards / lam - optimum.policy.start_value - optimal.log_ratios
            forward = self._divergence("forward", plain, optimal.summed, scale)
        if "reverse" in self._notes:
            rewards = np.full(1, -np.inf)
        share, error = share_with_error(int(caught.sum()), samples)
        if self._runs["reverse"]:
            error = max(error, self._mean("reverse", caught.astype(float), 0.0).error)
        stag, costs = Measure(share, error, ESTIMATE), lam * log_ratios - rewards
        self.cost = self._mean("reverse", costs, 0.0 if self._is_optimum else lam * scale, -lam)
        return Measures(
            reverse,
            forward,
            expected_cost=self.cost.measure(),
            expected_reward=self._mean("reverse", rewards, reward_at_stake(problem)).measure(),
            control_cost=self._mean("reverse", log_ratios, SURPRISE, -1.0).measure(),
            stag_probability=stag if problem.reports_catches else MISSING,
            samples=samples,
            notes=tuple(self._notes.values()),
        )

    def _mean(self, direction: str, terms: Floats, scale: float, log_z: float = 0.0) -> Mean:
        """``log_z`` is the coefficient in the terms of the log Z of the side that drew them."""
        mean, source = mean_of(terms, scale), self._sources[direction]
        if not isinstance(source, FromRuns) or math.isinf(mean.value):
            return mean
        runs = np.concatenate(self._runs[direction])
        return mean._replace(error=source.mean_with_error(terms, runs, log_z)[1])

    def _by_construction(self, kl: Measure) -> Measure:
        """A Monte Carlo p* has the same term on every path, so no rare one can dominate."""
        self._notes["own"] = OWN_LOG_Z
        return Measure(kl.value, kl.se, ESTIMATE) if kl.kind == LOWER_BOUND else kl

    def _check_log_probs(self, log_ratios: Floats) -> None:
        """A policy's moves are checked one by one; a distribution's log_prob only here."""
        if isinstance(self.policy, Policy | FromRuns):
            return
        if np.isnan(log_ratios).any() or too_low(log_ratios):
            raise ValueError(
                f"{type(self.policy).__name__}.log_prob_states gives NaN, or too little "
                f"probability to the trajectories that it draws. {MERGE_BLOCKED}"
            )

    def _seek_forbidden(self) -> None:
        """Any chance of a forbidden state makes the reverse KL infinite, drawn or not."""
        policy, problem = self.policy, self.problem
        if isinstance(policy, OptimalPolicy | FromRuns) and policy.problem == problem:
            return
        if (goals := forbidden_goals(problem, self.reference.limits)) is None:
            return
        if (path := forbidden_path(policy, problem, goals)) is None:
            self._notes["unseen"] = UNSEEN_ENTRY
            return
        t = len(path) - 2
        self._notes["reverse"] = forbidden_step(problem, t, *path[-2:])
        entry = Visits("reverse", t, path[-2:-1], np.zeros(1), np.full(1, np.inf))
        self._report(entry, path[None, :-1])

    def _affordable(self, samples: int) -> int:
        """How many trajectories get summed terms."""
        if (optimum := self.reference.solution) is None or not isinstance(self.policy, Policy):
            return 0
        t = (self.problem.horizon - 1) // 2
        pilot = optimum.policy.sample_states(_PILOT_ROWS, np.random.default_rng(0))[:, t]
        price = self.problem.horizon * optimum.policy.decision_terms(t, pilot)
        count = int(samples * _TERMS_PER_SAMPLE / price)
        if count < _FEWEST_SUMMED and not self.observe:
            return 0
        count = max(count, _FEWEST_SUMMED)
        return samples if count > samples - _FEWEST_SUMMED else count

    def _divergence(self, direction: str, plain: Floats, summed: Floats, scale: float) -> Measure:
        if direction in self._notes:
            return Measure(math.inf)
        if np.isinf(plain).any():
            self._notes[direction] = f"The {direction} KL is infinite on a sampled trajectory."
            return Measure(math.inf)
        parts, scale = (summed, plain[len(summed) :]), 0.0 if self._is_optimum else scale
        mean = pooled([self._mean(direction, terms, scale, -1.0) for terms in parts if len(terms)])
        if direction == "forward" and self._runs["reverse"]:  # log p holds an estimate too
            own = self._mean("reverse", np.zeros(len(plain)), 0.0, 1.0)
            mean = mean._replace(error=math.hypot(mean.error, own.error))
        open_ended = self._has_zeros if direction == "forward" else "unseen" in self._notes
        found = mean.divergence(open_ended)
        return self._by_construction(found) if self._is_optimum else found

    def _sample(self, direction: str, samples: int) -> _Sample:
        """Draw from the policy for the reverse KL, and from p* for the forward one."""
        problem, parts = self.problem, []
        entries = problem.n_agents * max(problem.horizon // 2, problem.n_moves)
        for rows in batches(samples, max(entries, STATE_ENTRIES)):
            count = rows.stop - rows.start
            summed = np.zeros(min(count, max(0, self.n_summed - rows.start)))
            paths, log_p = self._draw(direction, count, summed)
            caught = np.asarray(problem.payoffs.met(paths[:, -1]).any(axis=1))
            log_ratios = log_p - problem.passive.log_prob(paths)
            rewards, optimum = problem.payoffs.of_paths(paths), self.reference.solution
            steady = optimum.policy.without_luck(paths, rewards) if optimum else rewards
            parts.append(_Sample(log_ratios, steady, caught, summed))
            if direction == "reverse" and rewards.min() == -np.inf:
                self._notes.setdefault(direction, first_forbidden(problem, paths[rewards.argmin()]))
        return _Sample(*map(np.concatenate, zip(*parts, strict=True)))

    def _draw(self, direction: str, count: int, summed: Floats) -> tuple[Ints, Floats]:
        """Return paths and their log p, and add the first ones' terms to ``summed``."""
        policy, problem, whole = self.policy, self.problem, plays_whole_paths(self.policy)
        if isinstance(source := self._sources[direction], FromRuns):
            paths, runs = source.sample_by_run(count, self.rng)
            self._runs[direction].append(runs)
            log_p = policy.log_prob_states(paths) if whole else None
        elif source and direction == "forward":
            paths = source.sample_states(count, self.rng)
            log_p = policy.log_prob_states(paths) if whole else None
        elif whole:
            paths, log_p = policy.sample_with_log_prob(count, self.rng)
        else:
            paths, log_p = np.tile(problem.starts, (count, problem.horizon + 1, 1)), None
        if log_p is None:
            return paths, self._play(direction, paths, summed, direction == "forward")
        if len(summed):
            self._play(direction, paths[: len(summed)], summed, True)
        self._advance((count - len(summed)) * problem.horizon)
        return paths, log_p

    def _play(self, direction: str, paths: Ints, summed: Floats, follow: bool) -> Floats:
        """``follow`` the paths step by step, or else draw them in place. Returns their log p."""
        policy, problem = self.policy, self.problem
        forward, count = direction == "forward", len(paths)
        assert isinstance(policy, Policy)

        def chooser(t: int) -> Choose:
            if follow:
                return given(problem.passive.moves_between(paths[:, t], paths[:, t + 1])[0])
            return drawn(self.rng.random((count, problem.n_agents)))

        steps, log_p = policy.play(count, chooser), np.zeros(count)
        # An infinite forward KL is settled, and the policy need not be defined where it never goes.
        while not (forward and direction in self._notes) and (step := next(steps, None)):
            t, states, moves, paths[:, step.t + 1], log_probs = step
            log_p += of_moves(log_probs, moves).sum(axis=1)
            never = (log_probs == -np.inf) & (problem.passive.log_moves(states) > -np.inf)
            self._has_zeros |= bool(never.any())
            if forward and never.any():
                self._check_zeros(step, never, paths)
            if len(summed) and direction not in self._notes:
                summed += (sums := self._compare(direction, step, slice(len(summed))))
                if self.observe:
                    shares = np.full(len(sums), 1 / self.n_summed)
                    seen = Visits(direction, t, states[: len(sums)], shares, sums * shares)
                    self._report(seen, paths[: len(sums), : t + 1])
            self._advance(count)
        return log_p

    def _report(self, visits: Visits, paths: Ints) -> None:
        if self.observe:
            self.observe(visits if is_markov(self.policy) else visits._replace(paths=paths))

    def _check_zeros(self, step: Transition[Floats], never: Bools, paths: Ints) -> None:
        """See whether p* makes a move that the policy rules out: those drawn first, then others."""
        urgency = of_moves(never, step.moves).any(axis=1).astype(int) + never.any(axis=(1, 2))
        for row in np.argsort(-urgency)[:_CHECKED_ZEROS]:
            if urgency[row] and "forward" not in self._notes:
                self._compare("forward", step, slice(row, row + 1))

    def _compare(self, direction: str, step: Transition[Floats], rows: slice) -> Floats:
        """The summed terms of these episodes' step. An infinite one is noted with its move."""
        t, states, log_probs = step.t, step.states[rows], step.details[rows]
        _, log_best = self.reference.required().policy.decide(t, states, given(step.moves[rows]))
        ours, theirs = (log_probs, log_best) if direction == "reverse" else (log_best, log_probs)
        impossible = (ours > -np.inf) & (theirs == -np.inf)
        if impossible.any():
            row, agent, move = np.argwhere(impossible)[0]
            where = f"in state {self.problem.describe(states[row])}"
            text = own_move_text(self.problem, t, agent, move, where)
            there = " there, given the moves before it"
            note = never_made(text, log_best[row, agent, move], there)
            self._notes[direction] = never_allowed(text) if direction == "reverse" else note
        with np.errstate(invalid="ignore"):
            sums = weighted(np.exp(ours), ours - theirs).sum(axis=(1, 2))
        return np.where(impossible.any(axis=(1, 2)), np.inf, sums)

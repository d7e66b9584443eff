"""Sampled scores, against the exact log Z.

A trajectory's *plain* term is its log ratio. Its *summed* term replaces each agent's sampled move
by the sum over all its moves, given the state and the moves of the agents before it:

    Σ_t Σ_i KL(p(move_i | x_t, moves before i) ‖ p*(move_i | the same))

Both have the KL as their mean, but the summed term sees a rare, costly move without drawing it.
It needs p*'s conditionals, so it is taken on as many trajectories as a fixed amount of work for
each sample allows. The plain terms of the others are pooled with it.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from comparisons.grading.estimates import (
    SURPRISE,
    Mean,
    log_ratio_at_stake,
    mean_of,
    pooled,
    reward_at_stake,
    too_low,
)
from comparisons.grading.forbidden import UNSEEN_ENTRY, forbidden_goals, forbidden_path
from comparisons.grading.score import ESTIMATE, MISSING, Measure, Measures
from comparisons.grading.shared import (
    MERGE_BLOCKED,
    Observer,
    Visits,
    never_allowed,
    never_made,
    own_move_text,
)
from inference.support.arrays import Bools, Floats, Ints, batches, weighted
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import Policy, TrajectoryDistribution, drawn, given, of_moves
from klcontrol.solvers.catches import share_with_error
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.stag_hunt.game import StagHunt

_TERMS_PER_SAMPLE = 20_000  # of p*'s conditionals, in each direction
_FEWEST_SUMMED = 30
_PILOT_ROWS = 64
_CHECKED_ZEROS = 16


@dataclass
class _Terms:
    """What a batch of trajectories gives. ``summed`` covers the first of them."""

    paths: Ints
    log_p: Floats
    summed: Floats


@dataclass
class SampledScoring:
    """One policy's scoring. With ``observe``, every step's summed terms are reported to it."""

    policy: TrajectoryDistribution
    problem: Problem
    lam: float
    optimum: OptimalPolicy | None
    rng: np.random.Generator
    observe: Observer | None = None
    _notes: dict[str, str] = field(default_factory=dict)
    _has_zeros: bool = False  # it rules out legal moves, so perhaps an unseen one that p* makes

    def measures(self, samples: int) -> Measures:
        problem, lam, optimum = self.problem, self.lam, self.optimum
        self._n_summed = self._affordable(samples)
        log_ratios, rewards, caught, summed = self._collect("reverse", samples)
        stake, scale = reward_at_stake(problem), log_ratio_at_stake(problem, lam)
        reverse = forward = MISSING
        self._check_log_probs(log_ratios)
        if "reverse" not in self._notes and rewards.min() > -np.inf:
            self._seek_forbidden()
        if optimum:
            plain = log_ratios - rewards / lam + optimum.log_z
            self._check_log_probs(plain)
            reverse = self._divergence("reverse", plain, summed, scale)
            log_ratios_there, rewards_there, _, summed = self._collect("forward", samples)
            plain = rewards_there / lam - optimum.log_z - log_ratios_there
            forward = self._divergence("forward", plain, summed, scale)
        if "reverse" in self._notes:
            rewards = np.full(1, -np.inf)
        stag = MISSING
        if isinstance(problem, StagHunt):
            stag = Measure(*share_with_error(int(caught.sum()), samples), ESTIMATE)
        return Measures(
            reverse,
            forward,
            expected_cost=mean_of(lam * log_ratios - rewards, lam * scale).measure(),
            expected_reward=mean_of(rewards, stake).measure(),
            control_cost=mean_of(log_ratios, SURPRISE).measure(),
            stag_probability=stag,
            samples=samples,
            notes=tuple(self._notes.values()),
        )

    def _check_log_probs(self, log_ratios: Floats) -> None:
        """A policy's moves are checked one by one; a distribution's log_prob only here."""
        if isinstance(self.policy, Policy):
            return
        if np.isnan(log_ratios).any() or too_low(log_ratios):
            raise ValueError(
                f"{type(self.policy).__name__}.log_prob_states gives NaN, or too little "
                f"probability to the trajectories that it draws. {MERGE_BLOCKED}"
            )

    def _seek_forbidden(self) -> None:
        """Any chance of a forbidden state makes the reverse KL infinite, drawn or not."""
        policy, problem = self.policy, self.problem
        if isinstance(policy, OptimalPolicy) and policy.problem == problem:
            return
        reach = self.optimum.shared.encoding.reach if self.optimum else None
        if (goals := forbidden_goals(problem, reach)) is None:
            return
        if (path := forbidden_path(policy, problem, goals)) is None:
            self._notes["unseen"] = UNSEEN_ENTRY
            return
        t = len(path) - 2
        self._notes["reverse"] = (
            f"The reverse KL is infinite: the policy can go from {problem.describe(path[-2])} at "
            f"t={t} to {problem.describe(path[-1])}, which is forbidden."
        )
        if self.observe:
            self.observe(Visits("reverse", t, path[-2:-1], np.zeros(1), np.full(1, np.inf)))

    def _affordable(self, samples: int) -> int:
        """How many trajectories get summed terms."""
        if self.optimum is None or not isinstance(self.policy, Policy):
            return 0
        t = (self.problem.horizon - 1) // 2
        pilot = self.optimum.sample_states(_PILOT_ROWS, np.random.default_rng(0))[:, t]
        price = self.problem.horizon * self.optimum.decision_terms(t, pilot)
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
        means: list[Mean] = [mean_of(t, scale) for t in (summed, plain[len(summed) :]) if len(t)]
        open_ended = self._has_zeros if direction == "forward" else "unseen" in self._notes
        return pooled(means).divergence(open_ended)

    def _collect(self, direction: str, samples: int) -> tuple[Floats, Floats, Bools, Floats]:
        """Per trajectory: log p/q, the reward, whether a stag is caught, and the summed term."""
        problem, columns = self.problem, []
        for rows in batches(samples, problem.n_agents * max(problem.horizon // 2, problem.n_moves)):
            count = rows.stop - rows.start
            terms = self._draw(direction, count, min(count, max(0, self._n_summed - rows.start)))
            paths = terms.paths
            caught = problem.payoffs.met(paths[:, -1])
            log_ratios = terms.log_p - problem.passive.log_prob(paths)
            columns.append(
                (log_ratios, problem.payoffs.of_paths(paths), caught.any(axis=1), terms.summed)
            )
        log_ratios, rewards, caught, summed = (
            np.concatenate(c) for c in zip(*columns, strict=True)
        )
        return log_ratios, rewards, caught, summed

    def _draw(self, direction: str, count: int, n_summed: int) -> _Terms:
        policy, problem = self.policy, self.problem
        if direction == "forward":
            assert self.optimum is not None
            paths = self.optimum.sample_states(count, self.rng)
        else:
            paths = np.tile(problem.starts, (count, problem.horizon + 1, 1))
        if not isinstance(policy, Policy):
            if direction == "forward":
                return _Terms(paths, policy.log_prob_states(paths), np.empty(0))
            return _Terms(*policy.sample_with_log_prob(count, self.rng), np.empty(0))

        terms = _Terms(paths, np.zeros(count), np.zeros(n_summed))
        for t in range(problem.horizon):
            if direction == "forward" and direction in self._notes:
                break  # settled; and the policy need not be defined where it never goes
            states = paths[:, t].copy()
            if direction == "forward":
                choose = given(problem.passive.moves_between(states, paths[:, t + 1])[0])
            else:
                choose = drawn(self.rng.random(states.shape))
            moves, log_probs = policy.decide(t, states, choose)
            paths[:, t + 1] = problem.passive.step(states, moves)
            terms.log_p += of_moves(log_probs, moves).sum(axis=1)
            never = (log_probs == -np.inf) & (problem.passive.log_moves(states) > -np.inf)
            self._has_zeros |= bool(never.any())
            if direction == "forward":
                self._check_zeros(t, states, moves, log_probs, never)
            if n_summed and direction not in self._notes:
                first = slice(n_summed)
                terms.summed += self._summed(
                    direction, t, states[first], moves[first], log_probs[first]
                )
        return terms

    def _check_zeros(
        self, t: int, states: Ints, moves: Ints, log_probs: Floats, never: Bools
    ) -> None:
        """See whether p* makes a move that the policy rules out: those drawn first, then others."""
        if never.any():
            urgency = of_moves(never, moves).any(axis=1).astype(int) + never.any(axis=(1, 2))
            for row in np.argsort(-urgency)[:_CHECKED_ZEROS, None]:
                if urgency[row[0]] and "forward" not in self._notes:
                    self._compare("forward", t, states[row], moves[row], log_probs[row])

    def _compare(
        self, direction: str, t: int, states: Ints, moves: Ints, log_probs: Floats
    ) -> Floats:
        """Each state's summed term. An infinite one is noted with its move."""
        assert self.optimum is not None
        log_best = self.optimum.decide(t, states, given(moves))[1]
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

    def _summed(
        self, direction: str, t: int, states: Ints, moves: Ints, log_probs: Floats
    ) -> Floats:
        sums = self._compare(direction, t, states, moves, log_probs)
        if self.observe:
            shares = np.full(len(states), 1 / self._n_summed)
            self.observe(Visits(direction, t, states, shares, sums * shares))
        return sums

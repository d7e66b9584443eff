"""Scores against a Monte Carlo reference, which gives log Z and paths of p*, but none of its moves.

KL(p‖p*) = C(p) / λ + log Z. The cost is exact wherever it is without p*, and then log Z's error is
the only one. KL(p*‖p) is a mean over the reference's paths, with its error from the independent
runs, where it takes in that of log Z.
"""

import math

import numpy as np

from comparisons.grading.methods.by_samples import SampledScoring
from comparisons.grading.methods.estimated.detours import (
    Move,
    forbids_jointly,
    missed_at,
    missed_by_chains,
)
from comparisons.grading.methods.estimates import Mean, log_ratio_at_stake, reverse_kl
from comparisons.grading.methods.notes import never_made, own_move_text
from comparisons.grading.score import MISSING, Measure, Measures
from inference.support.arrays import Bools, Floats, Ints
from inference.support.progress import progress
from klcontrol.policies.chains import ChainPolicy
from klcontrol.policies.protocol import is_markov, of_moves
from klcontrol.policies.rollout import Transition

_DETOUR_PATHS = 8  # of p*, from which each agent seeks a way to a move that its chain lacks
_DETOUR_AGENTS = 1024  # the same at each step, for other policies


class EstimatedScoring(SampledScoring):
    """One policy's scoring. ``reference`` may end up set aside, if the policy's cost refutes it."""

    def completed(self, exact: Measures | None, samples: int | None) -> Measures:
        """Add the KLs to the measures that are ``exact``, or else sample those too."""
        samples = samples or self.policy.affordable_samples
        own = exact or self.measures(samples)
        cost = Mean(own.expected_cost.value or 0.0, 0.0, 0.0, 0.0) if exact else self.cost
        reverse, self.reference = reverse_kl(cost, self.reference, "unseen" in self._notes)
        if self._is_optimum:
            reverse = self._by_construction(reverse)
        forward = own.forward_kl if own.forward_kl != MISSING else self._forward(samples)
        notes = tuple(dict.fromkeys([*own.notes, *self._notes.values()]))
        drawn = samples if forward.se else own.samples
        return own._replace(reverse_kl=reverse, forward_kl=forward, samples=drawn, notes=notes)

    def _forward(self, samples: int) -> Measure:
        """Even a reference in doubt has allowed paths, and so can show an infinite KL."""
        policy, problem, lam = self.policy, self.problem, self.reference.lam
        estimate = self.reference.estimate
        assert estimate is not None
        chains = policy if is_markov(policy) and isinstance(policy, ChainPolicy) else None
        if chains and (chains.log_steps == -np.inf).any():
            paths = estimate.policy.sample_states(_DETOUR_PATHS, self.rng)
            if missed := missed_by_chains(chains, problem, paths):
                self._note_missed(missed, f"from {problem.describe(np.array(missed.state))}")
        if "forward" in self._notes:
            return Measure(math.inf)
        with progress("Sampling", samples * problem.horizon) as self._advance:
            optimal = self._sample("forward", samples)
        if chains and not forbids_jointly(problem):
            self._has_zeros = False  # p* makes none of the moves that they rule out
        plain = optimal.rewards / lam - estimate.log_z - optimal.log_ratios
        found = self._divergence("forward", plain, optimal.summed, log_ratio_at_stake(problem, lam))
        return found if found.value == math.inf or self.reference.trusted else MISSING

    def _check_zeros(self, step: Transition[Floats], never: Bools, paths: Ints) -> None:
        urgency = of_moves(never, step.moves).any(axis=1).astype(int) + never.any(axis=(1, 2))
        rows = np.argsort(-urgency)[: max(1, _DETOUR_AGENTS // self.problem.n_agents)]
        if missed := missed_at(self.problem, paths[rows], step.t, never[rows]):
            state = self.problem.describe(step.states[rows[missed.row]])
            self._note_missed(missed, f"in state {state}")

    def _note_missed(self, missed: Move, where: str) -> None:
        text = own_move_text(self.problem, missed.t, missed.agent, missed.move, where)
        self._notes["forward"] = never_made(text)

"""Rollouts of any policy on any game. Those that share a joint state share its softmax."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from inference.support.logspace import normalise_blocks
from policy_gradient.features.terms import Terms
from policy_gradient.features.thesis import N_MOVES, FeatureSet
from policy_gradient.learners.options import Catches, Options, catches_in, distinct_rows, options_in
from policy_gradient.learners.weighting import Weighting, weigh

# Means over a batch: log p/q, the team's reward, and the shares of all moves that end on a hare
# and on a stag that is caught.
N_MEANS = 4

# Given the policy's log-probability of each slot, returns log weights to draw from instead.
Detour: TypeAlias = Callable[[Floats, Options], Floats]


class Step(NamedTuple):
    """One time step of all rollouts. A slot numbers an option of a chooser in a distinct state."""

    terms: Terms  # of each slot
    probabilities: Floats  # (distinct state × chooser, option); on a detour, its weights
    log_totals: Floats  # log Σ q exp(θ·φ), for each row of ``probabilities``
    slots: Ints  # (chooser, rollout): what was chosen
    log_ratios: Floats  # (chooser, rollout): its log p/q
    effort: float  # the mean log p/q of what was really drawn from
    began: Ints  # (rollout, hunter)
    states: Ints  # (rollout, hunter): where the step led
    catches: Catches
    scored: bool

    def without_options(self) -> "Step":
        """Let go of the options that were not taken, which hold most of the memory."""
        width = self.probabilities.shape[1]
        return self._replace(
            terms=self.terms.take(np.arange(0)), probabilities=np.empty((0, width))
        )


def _needs_options(features: FeatureSet) -> bool:
    """The centralized natural learner looks only at the states that were reached."""
    return features.independent or not features.timed


class Rollouts:
    """A batch of rollouts, drawn from the policy whose terms weigh ``tables[t]`` at time t."""

    def __init__(
        self,
        features: FeatureSet,
        tables: Sequence[Floats],
        lam: float,
        n: int,
        rng: np.random.Generator,
        detour: Detour | None = None,
    ) -> None:
        self.features, self.lam = features, lam
        self.steps: list[Step] = []
        states = np.tile(features.game.starts, (n, 1))
        for t in range(features.game.horizon):
            step = _advance(features, tables[t], t, states, rng, detour)
            self.steps.append(step if _needs_options(features) else step.without_options())
            states = step.states

    @property
    def means(self) -> Floats:
        """The ``N_MEANS`` diagnostics."""
        means = np.zeros(N_MEANS)
        share = 1 / (len(self.steps) * self.features.game.n_agents)
        for step in self.steps:
            means[0] += step.effort
            means[1:] += step.catches.totals.sum(axis=1) * (step.scored, share, share)
        means[1:] /= len(step.states)
        return means

    def gradient(self, weighting: Weighting) -> Floats:
        """Σ weight × ∇ log p(τ), where ∇ log p of a move is its features less the expected ones."""
        weights = np.zeros(self.steps[0].slots.shape)
        for step in self.steps:
            weights -= step.log_ratios
            if step.scored:
                weights += step.catches.rewards(self.features.independent) / self.lam
        weigh(weights, *weighting)
        amounts = np.zeros(self.features.n_terms)
        for step in self.steps:
            shares = step.probabilities
            taken = np.bincount(step.slots.ravel(), weights.ravel(), shares.size)
            expected = shares * np.einsum("so->s", taken.reshape(shares.shape))[:, None]
            step.terms.spread(taken - expected.ravel(), amounts)
        return self.features.contract(amounts)


def rollout_bytes(features: FeatureSet, n: int) -> float:
    """A generous estimate of the memory that ``Rollouts`` takes."""
    game = features.game
    hunters, total = game.n_agents, 0.0
    terms = options_in(features, game.starts[None].copy()).terms
    options = len(terms.start) - 1
    for t in range(game.horizon):
        cells = min(2 * t * (t + 1) + 1, game.is_open.size)
        n_states = min(n, cells ** min(hunters, 64))
        size = n_states * 8 * (3 * options + len(terms.ids))
        total += size * _needs_options(features) + 100 * n * (hunters + 1)
    return total + size + n_states * options * 72


def _advance(
    features: FeatureSet,
    table: Floats,
    t: int,
    states: Ints,
    rng: np.random.Generator,
    detour: Detour | None,
) -> Step:
    game = features.game
    first, which = distinct_rows(states)
    options = options_in(features, states.take(first, axis=0))
    _, n_choosers, width = options.log_q.shape
    row_starts = np.arange(0, options.log_q.size + 1, width)
    log_p, log_totals = normalise_blocks(options.logits(table), row_starts)
    probabilities = np.exp(detour(log_p, options) if detour else log_p).reshape(-1, width)
    slots = np.empty((n_choosers, len(states)), np.int64)
    _draw_slots(probabilities, which, rng.random(slots.shape), slots)
    log_q = options.log_q.take(slots)
    log_ratios = drawn = log_p.take(slots) - log_q
    if detour:
        totals = np.einsum("so->s", probabilities).take(slots // width)
        drawn = np.log(probabilities.take(slots) / totals) - log_q
    following = options.cells.take(slots.T, axis=0).reshape(states.shape)
    scored = game.cost == "path" or t == game.horizon - 1
    return Step(
        options.terms,
        probabilities,
        log_totals,
        slots,
        log_ratios,
        drawn.sum() / len(states),
        states,
        following,
        catches_in(game, following),
        scored,
    )


@kernel
def _draw_slots(probabilities: Floats, which: Ints, uniforms: Floats, slots: Ints) -> None:
    n_choosers, width = len(slots), probabilities.shape[1]
    cumulative = np.empty(probabilities.size)
    for row in range(len(probabilities)):
        total = 0.0
        for option in range(width):
            total += probabilities[row, option]
            cumulative[row * width + option] = total
    for chooser in range(n_choosers):
        for rollout in range(len(which)):
            slot = (which[rollout] * n_choosers + chooser) * width
            level = uniforms[chooser, rollout] * cumulative[slot + width - 1]
            # A search by fifths, without branches, for the first slot above the level.
            block = width
            while block > 1:
                block //= N_MOVES
                passed = 0
                for k in range(1, N_MOVES):
                    passed += cumulative[np.uint64(slot + k * block - 1)] <= level
                slot += passed * block
            slots[chooser, rollout] = slot

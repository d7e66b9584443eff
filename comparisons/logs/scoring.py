"""Grades for logged trajectories, with no policy at hand.

The distance of a log from p* is the total variation between the two distributions of one agent's
state, averaged over the agents and t = 1 … T. Even episodes drawn from p* have some distance: a
state of probability p is seen Binomial(n, p) times, whose mean absolute deviation is known.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from comparisons.grading.methods.estimates import (
    ROUNDING,
    SURPRISE,
    log_ratio_at_stake,
    mean_of,
    raise_to_bounds,
    reward_at_stake,
    too_low,
)
from comparisons.grading.methods.forbidden import can_collide, forbidden_goals, one_in_each_row
from comparisons.grading.methods.notes import UNSEEN_ENTRY, own_move_text
from comparisons.grading.reference import Reference, reference_for
from comparisons.grading.score import ESTIMATE, LOWER_BOUND, UNAVAILABLE, Measure, as_fields
from comparisons.logs.reading import read_log
from comparisons.text import number
from inference.support.arrays import Bools, Floats, Ints, Rng, row_keys
from inference.support.display import Summarised
from inference.support.limits import Limits
from inference.support.progress import progress
from klcontrol.model.problem import Problem, checked_lam, checked_problem
from klcontrol.solvers.exact.catches import share_with_error
from klcontrol.solvers.solution import Solution

# Logs drawn from p* to measure ``marginal_noise_sd``, which twenty give to about a sixth.
_NOISE_LOGS, _NOISE_EPISODES = 20, 250


@dataclass(frozen=True, repr=False)
class LogScore(Summarised):
    """Estimates from a log. Each has a standard error ``*_se``; what cannot be had is None.

    Attributes
    ----------
    mean_reward, optimal_reward
        The log's mean total reward, and p*'s expected one.
    stag_probability, hare_probability
        The share of episodes that end with some stag caught, or some hunter on a hare.
    catch_probabilities
        That share for each stag, or for each quorum reward of a general problem.
    mean_log_prob
        The mean of log p*(episode). It rewards a policy for repeating p*'s likeliest path, so it
        is no distance.
    marginal_distance, marginal_noise, marginal_noise_sd
        The log's distance from p*'s marginals, from 0 to 1; and the mean and the rough standard
        deviation of that distance for a log of this size from p* itself.
    reverse_kl, reverse_kl_kind, expected_cost, control_cost
        As in ``evaluate``. They need each step's probabilities, or each episode's log-probability.
    note
        Why something is missing or infinite, or deserves doubt.
    """

    name: str
    lam: float
    episodes: int
    mean_reward: float
    mean_reward_se: float | None
    catch_probabilities: tuple[float, ...]
    catch_probabilities_se: tuple[float, ...]
    optimal_reward: float | None = None
    stag_probability: float | None = None
    stag_probability_se: float | None = None
    hare_probability: float | None = None
    hare_probability_se: float | None = None
    mean_log_prob: float | None = None
    mean_log_prob_se: float | None = None
    marginal_distance: float | None = None
    marginal_distance_se: float | None = None
    marginal_noise: float | None = None
    marginal_noise_sd: float | None = None
    reverse_kl: float | None = None
    reverse_kl_se: float | None = None
    reverse_kl_kind: str = UNAVAILABLE
    expected_cost: float | None = None
    expected_cost_se: float | None = None
    control_cost: float | None = None
    control_cost_se: float | None = None
    note: str = ""

    def summary(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    def _title(self) -> str:
        return f"{self.episodes:,} logged episodes of {self.name!r} at λ = {self.lam:g} (estimates)"

    def _rows(self) -> dict[str, str]:
        fields = self.summary()
        rows = {
            name: f"{number(value, 4)} ± {number(fields[f'{name}_se'], 2)}"
            for name, value in fields.items()
            if f"{name}_se" in fields and isinstance(value, float)
        }
        if self.reverse_kl_kind == LOWER_BOUND:
            rows["reverse_kl"] = f"≥ {number(self.reverse_kl, 4)} (rare events may dominate)"
        if self.optimal_reward is not None:
            rows["mean_reward"] += f" (p*: {number(self.optimal_reward, 4)})"
            noise = f"{number(self.marginal_noise)} ± {number(self.marginal_noise_sd, 1)}"
            rows["marginal_distance"] += f" (sampling noise alone: {noise})"
        return rows | ({"note": self.note} if self.note else {})


def evaluate_log(
    log: Any,
    problem: Problem,
    lam: float,
    *,
    log_prob: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    reference: Solution | Reference | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> LogScore:
    """Grade independent episodes of one policy against p*.

    Parameters
    ----------
    log, log_prob, probabilities
        A CSV or NPZ file, a data frame or an array, and optionally what the policy that played
        it gave each episode, or each move at each step; see ``read_log``.
    reference, memory_limit, work_limit
        As in ``evaluate``. Where p* does not fit, what needs p* is left out with the reason.
    rng
        Only ``marginal_noise_sd`` is random.
    """
    problem, lam = checked_problem(problem), checked_lam(lam)
    limits = Limits(memory_limit, work_limit)
    episodes = read_log(log, problem, log_prob=log_prob, probabilities=probabilities)
    paths, logged = problem.to_states(episodes.paths), episodes.log_prob
    reference = reference_for(problem, lam, limits, reference)
    rewards = problem.payoffs.of_paths(paths)
    fields, notes = _catches(problem, paths[:, -1]), []
    fields |= as_fields({"mean_reward": _mean(rewards, reward_at_stake(problem))})
    if (forbidden := np.flatnonzero(rewards == -np.inf)).size:
        notes.append(f"Episode number {forbidden[0]}, counting from 0, takes a forbidden step.")
    elif risk := _forbidden_move(problem, paths, episodes.probabilities):
        notes.append(f"The reverse KL is infinite: {risk}.")
        rewards = np.full(len(paths), -np.inf)
    others = [log_passive := problem.passive.log_prob(paths)]
    if best := reference.solution:
        others.append(log_best := best.policy.log_prob_states(paths))
        fields |= as_fields({"mean_log_prob": _mean(log_best, log_ratio_at_stake(problem, lam))})
        fields |= _marginal_fields(best, paths, np.random.default_rng(rng))
        fields["optimal_reward"] = best.expected_reward
    if logged is None:
        notes.append(
            "Reverse KL and cost need each step's probabilities or each episode's log_prob."
        )
    elif fault := _inconsistency(paths, logged, others, episodes.probabilities is not None):
        notes.append(f"Reverse KL and cost are left out: {fault}.")
    else:
        costs, remarks = _costs(reference, logged - log_passive, rewards)
        fields, notes = fields | costs, notes + remarks
    if best is None:
        notes.append(f"Nothing is compared with p*: {reference.reason}.")
    return LogScore(problem.name, lam, len(paths), **fields, note=" ".join(notes))


def _costs(
    reference: Reference, log_ratios: Floats, rewards: Floats
) -> tuple[dict[str, Any], list[str]]:
    """The fields that need each episode's log p/q, and notes on them."""
    problem, lam, best = reference.problem, reference.lam, reference.solution
    scale, costs = log_ratio_at_stake(problem, lam), lam * log_ratios - rewards
    found = {
        "control_cost": _mean(log_ratios, SURPRISE),
        "expected_cost": _mean(costs, lam * scale),
    }
    notes, finite = raise_to_bounds(found, reference), bool(np.isfinite(costs).all())
    if unseen := finite and forbidden_goals(problem, reference.limits) is not None:
        notes.append(UNSEEN_ENTRY)
    if best and (len(costs) > 1 or not finite):  # one episode bounds nothing
        found["reverse_kl"] = mean_of(costs / lam + best.log_z, scale).divergence(unseen)
    return as_fields(found), notes


def _forbidden_move(problem: Problem, paths: Ints, probabilities: Floats | None) -> str:
    """Name a forbidden step that had a chance, though it was not drawn."""
    payoffs, agents = problem.payoffs, np.arange(problem.n_agents)[:, None]
    if probabilities is None or not payoffs.forbids:
        return ""
    for t in range(problem.horizon):
        targets = problem.passive.moves(paths[:, t])[0]
        earned = payoffs.move_rewards(t + 1, agents, paths[:, t, :, None], targets)
        barred = earned + payoffs.by_states.own_rewards(t + 1, agents, targets) == -np.inf
        if (risked := np.argwhere(barred & (probabilities[:, t] > 0))).size:
            episode, agent, move = risked[0]
            where = f"in episode number {episode}"
            return f"{own_move_text(problem, t, agent, move, where)} is forbidden, and had a chance"
        if payoffs.separations:
            made = probabilities[:, t] > 0
            origin = np.arange(paths[:, t].size).reshape(len(paths), -1)
            leaves = np.nonzero(made.reshape(origin.size, -1))[0]
            ends = paths[:, t].ravel()[leaves], targets[made]
            possible = one_in_each_row(leaves).T
            if (collides := can_collide(problem, t + 1, origin, possible, *ends)).any():
                return f"the moves at t={t} in episode number {collides.argmax()} can collide"
    return ""


def _mean(values: Floats, scale: float) -> Measure:
    known = len(values) > 1 and np.isfinite(values).all()
    return Measure(float(values.mean()), mean_of(values, scale).se if known else None, ESTIMATE)


def _catches(problem: Problem, ends: Ints) -> dict[str, Any]:
    def share(happened: Bools) -> Measure:
        return Measure(*share_with_error(int(happened.sum()), len(ends)))

    events = problem.end_events(ends)
    each = list(map(share, problem.payoffs.final_catches(ends).T))
    return as_fields({f"{name}_probability": share(events[name]) for name in events}) | {
        "catch_probabilities": tuple(catch.value for catch in each),
        "catch_probabilities_se": tuple(catch.se for catch in each),
    }


def _inconsistency(paths: Ints, logged: Floats, others: list[Floats], merged: bool) -> str:
    """Say why these cannot be one policy's log-probabilities of the episodes, if that shows.

    ``others`` holds their log-probabilities under other distributions, such as q and p*.
    """
    cause = (
        "The probabilities must be the ones that one policy drew each move from, in move order"
        if merged
        else "They must come from one policy, with blocked moves counted toward staying; log each "
        "step's probabilities to have them merged for you"
    )
    whole_rows = row_keys(paths.reshape(len(paths), -1))
    _, first, same = np.unique(whole_rows, return_index=True, return_inverse=True)
    if np.abs(logged - logged[first][same]).max() > ROUNDING:
        return f"equal episodes have different log_prob. {cause}"
    if (total := np.exp(logged[first]).sum()) > math.exp(ROUNDING):
        return (
            f"the distinct episodes' probabilities add up to {total:.3g}. log_prob must be summed "
            "over all steps and agents"
        )
    if any(too_low(logged - other) for other in others):
        return f"log_prob is so low that a KL would be negative. {cause}"
    return ""


def _marginal_fields(best: Solution, paths: Ints, rng: np.random.Generator) -> dict[str, Any]:
    optimal, size = _Marginals(best), min(len(paths), _NOISE_EPISODES)
    distance, influence = optimal.distance(paths)
    noise = optimal.expected_distance(len(paths))
    # The spread relative to the mean hardly depends on a log's size, so small logs measure it.
    trials = []
    with progress("Grading the log", _NOISE_LOGS) as advance:
        for _ in range(_NOISE_LOGS):
            trials.append(optimal.distance(best.policy.sample_states(size, rng))[0])
            advance(1)
    return {
        "marginal_distance": distance,
        "marginal_distance_se": _mean(influence, 0.0).se,
        "marginal_noise": noise,
        "marginal_noise_sd": noise
        and float(np.std(trials, ddof=1)) * noise / optimal.expected_distance(size),
    }


class _Marginals:
    """A solution's marginals at t = 1 … T, end to end, and how far logs are from them."""

    def __init__(self, solution: Solution) -> None:
        problem = solution.problem
        shape, n_states = (problem.horizon, problem.n_agents), math.prod(problem.state_shape)
        layers = [solution.state_marginal(t + 1, agent) for t, agent in np.ndindex(shape)]
        # A state's key is its number, counted on from those of the earlier times and agents.
        self._first_keys = n_states * np.arange(len(layers)).reshape(shape)
        keys = np.concatenate([x + np.int64(k * n_states) for k, (x, _) in enumerate(layers)])
        order = keys.argsort(kind="stable")
        self._keys, self._chances = keys[order], np.concatenate([p for _, p in layers])[order]

    def distance(self, paths: Ints) -> tuple[float, Floats]:
        """The distance, and each episode's first-order share in it (the delta method)."""
        keys = (self._first_keys + paths[:, 1:]).reshape(len(paths), -1)
        places = self._keys.searchsorted(keys.T)  # a layer at a time, which the cache holds
        excess = np.bincount(places.ravel(), minlength=len(self._keys)) / len(paths) - self._chances
        influence = np.sign(excess)[places].mean(axis=0) / 2
        return float(abs(excess).sum() / (2 * len(places))), influence

    def expected_distance(self, n: int) -> float:
        """By de Moivre: E|X - np| = 2k C(n, k) p^k (1 - p)^(n - k + 1), with k = ⌊np⌋ + 1."""
        from scipy.special import gammaln

        p = self._chances[(self._chances > 0) & (self._chances < 1)]
        k = np.minimum(np.floor(n * p) + 1, n)
        log_ways = gammaln(n + 1) - gammaln(k) - gammaln(n - k + 1)
        halves = np.exp(log_ways + k * np.log(p) + (n - k + 1) * np.log1p(-p))
        return float(halves.sum() / (n * self._first_keys.size))

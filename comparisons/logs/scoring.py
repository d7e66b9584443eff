"""Grades for logged trajectories, with no policy at hand."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from comparisons.grading.methods.estimates import (
    ROUNDING,
    SURPRISE,
    beside_optimum,
    log_ratio_at_stake,
    mean_of,
    reverse_kl,
    reward_at_stake,
    too_low,
)
from comparisons.grading.methods.forbidden import can_collide, forbidden_goals, one_in_each_row
from comparisons.grading.methods.notes import UNSEEN_ENTRY, own_move_text
from comparisons.grading.reference import Given, Reference, reference_for
from comparisons.grading.score import (
    BOUNDS,
    ESTIMATE,
    LOWER_BOUND,
    UNAVAILABLE,
    Measure,
    as_fields,
    kl_text,
)
from comparisons.logs.marginals import marginal_fields
from comparisons.logs.reading import read_log
from comparisons.text import number
from inference.support.arrays import Bools, Floats, Ints, Rng, row_keys
from inference.support.display import Summarised
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_lam, checked_problem
from klcontrol.solvers.exact.catches import share_with_error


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
    reverse_kl, reverse_kl_kind, reverse_kl_lower, reverse_kl_upper, expected_cost, control_cost
        As in ``evaluate``. They need each step's probabilities, or each episode's log-probability.
    reference, optimal_cost
        How p* was found, ``"exact"`` or ``"monte-carlo"``, and its cost.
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
    optimal_reward_se: float | None = None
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
    reverse_kl_lower: float | None = None
    reverse_kl_upper: float | None = None
    expected_cost: float | None = None
    expected_cost_se: float | None = None
    control_cost: float | None = None
    control_cost_se: float | None = None
    reference: str | None = None
    optimal_cost: float | None = None
    optimal_cost_se: float | None = None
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
            if f"{name}_se" in fields and isinstance(value, float) and "optimal" not in name
        }
        if self.reverse_kl_kind in (LOWER_BOUND, BOUNDS):
            rows["reverse_kl"] = kl_text(self, "reverse_kl", 4)
        if self.optimal_reward is not None:
            error = f" ± {number(self.optimal_reward_se, 2)}" if self.optimal_reward_se else ""
            rows["mean_reward"] += f" (p*: {number(self.optimal_reward, 4)}{error})"
            noise = f"{number(self.marginal_noise)} ± {number(self.marginal_noise_sd, 1)}"
            rows["marginal_distance"] += f" (sampling noise alone: {noise})"
        return rows | {name: fields[name] for name in ("reference", "note") if fields[name]}


def evaluate_log(
    log: Any,
    problem: Problem,
    lam: float,
    *,
    log_prob: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    reference: Given = None,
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
        As in ``evaluate``. Without p*, what needs it is left out with the reason.
    rng
        The seed of a Monte Carlo reference, and of ``marginal_noise_sd``.
    """
    problem, lam = checked_problem(problem, "a log", uncontrolled=True), checked_lam(lam)
    limits, generator = Limits(memory_limit, work_limit), np.random.default_rng(rng)
    episodes = read_log(log, problem, log_prob=log_prob, probabilities=probabilities)
    paths, logged = problem.to_states(episodes.paths), episodes.log_prob
    reference = reference_for(problem, lam, limits, reference, generator)
    rewards = problem.payoffs.of_paths(paths)
    fields, notes = _catches(problem, paths[:, -1]), []
    fields |= as_fields({"mean_reward": _mean(rewards, reward_at_stake(problem))})
    if (forbidden := np.flatnonzero(rewards == -np.inf)).size:
        notes.append(f"Episode number {forbidden[0]}, counting from 0, takes a forbidden step.")
    elif risk := _forbidden_move(problem, paths, episodes.probabilities):
        notes.append(f"The reverse KL is infinite: {risk}.")
        rewards = np.full(len(paths), -np.inf)
    others, found = [log_passive := problem.passive.log_prob(paths)], dict[str, Measure]()
    if best := reference.solution or reference.estimate:
        log_best = best.policy.log_prob_states(paths)
        others += [log_best] * best.exact  # only a true distribution can convict the log
    if logged is None:
        notes.append(
            "Reverse KL and cost need each step's probabilities or each episode's log_prob."
        )
    elif fault := _inconsistency(paths, logged, others, episodes.probabilities is not None):
        notes.append(f"Reverse KL and cost are left out: {fault}.")
    else:
        if reference.solution and rewards.min() > -np.inf:
            rewards = reference.solution.policy.without_luck(paths, rewards)
        found, reference = _costs(reference, logged - log_passive, rewards, notes)
    if best and reference.trusted:
        value, se, *_ = _mean(log_best, log_ratio_at_stake(problem, lam))
        found["mean_log_prob"] = Measure(value, se and math.hypot(se, best.log_z_se or 0.0))
        error = reference.estimate.expected_reward_se if reference.estimate else 0.0
        found["optimal_reward"] = Measure(best.expected_reward, error)
        fields |= marginal_fields(reference, paths, generator)
    elif reference.refusal:
        notes.append(f"Nothing is compared with p*: {reference.reason}.")
    costs, remarks = beside_optimum(found, reference)
    return LogScore(problem.name, lam, len(paths), **fields | costs, note=" ".join(notes + remarks))


def _costs(
    reference: Reference, log_ratios: Floats, rewards: Floats, notes: list[str]
) -> tuple[dict[str, Measure], Reference]:
    """What needs each episode's log p/q, and the reference as ``reverse_kl`` leaves it."""
    problem, lam = reference.problem, reference.lam
    scale, costs = lam * log_ratio_at_stake(problem, lam), lam * log_ratios - rewards
    found = {"control_cost": _mean(log_ratios, SURPRISE), "expected_cost": _mean(costs, scale)}
    finite = bool(np.isfinite(costs).all())
    if unseen := finite and forbidden_goals(problem, reference.limits) is not None:
        notes.append(UNSEEN_ENTRY)
    if len(costs) > 1 or not finite:  # one episode bounds nothing
        found["reverse_kl"], reference = reverse_kl(mean_of(costs, scale), reference, unseen)
    return found, reference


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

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

from comparisons.grading.estimates import SURPRISE, log_ratio_at_stake, mean_of, reward_at_stake
from comparisons.log_files import read_log, write_log
from comparisons.score import LOWER_BOUND, UNAVAILABLE
from comparisons.scoring import find_optimum
from comparisons.text import number
from inference.arrays import Floats, Ints, Rng, row_keys
from inference.display import Summarised
from inference.planning import Limits
from klcontrol import Problem, Solution, StagHunt
from klcontrol.catches import share_with_error
from klcontrol.problem import checked_lam, checked_problem

__all__ = ["LogScore", "evaluate_log", "read_log", "write_log"]

_NOISE_LOGS, _NOISE_EPISODES = 20, 250
_ROUNDING = 0.02  # nats by which a logged log-probability may be off
_Fields = dict[str, Any]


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
        As in ``evaluate``. They need each episode's log-probability.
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
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> LogScore:
    """Grade independent episodes of one policy against p*.

    Parameters
    ----------
    log, log_prob
        A CSV or NPZ file, a data frame or an array, and optionally each episode's
        log-probability under the policy that played it; see ``read_log``.
    memory_limit, work_limit
        For the exact solution. Where that does not fit, what needs p* is left out with the reason.
    rng
        Only ``marginal_noise_sd`` is random.
    """
    problem, lam = checked_problem(problem), checked_lam(lam)
    limits = Limits(memory_limit, work_limit).checked()
    episodes = read_log(log, problem, log_prob=log_prob)
    paths, logged = problem.to_states(episodes.paths), episodes.log_prob
    rewards, scale = problem.path_reward(paths), log_ratio_at_stake(problem, lam)
    fields = _mean("mean_reward", rewards, reward_at_stake(problem)) | _catches(
        problem, paths[:, -1]
    )
    notes = []
    if (forbidden := np.flatnonzero(rewards == -np.inf)).size:
        notes.append(f"Episode number {forbidden[0]}, counting from 0, enters a forbidden state.")
    if logged is None:
        notes.append("Reverse KL and cost need each episode's log_prob.")
    elif fault := _inconsistency(paths, logged):
        notes.append(f"Reverse KL and cost are left out: {fault}.")
        logged = None
    else:
        control = logged - problem.path_log_passive(paths)
        fields |= _mean("control_cost", control, SURPRISE)
        fields |= _mean("expected_cost", lam * control - rewards, lam * scale)
    best = find_optimum(problem, lam, limits)
    if isinstance(best, str):
        notes.append(f"Nothing is compared with p*: {best}.")
    else:
        optimal = best.policy.log_prob_states(paths)
        fields |= _mean("mean_log_prob", optimal, scale) | {"optimal_reward": best.expected_reward}
        fields |= _marginal_fields(best, paths, np.random.default_rng(rng))
        if logged is not None:
            fields |= _reverse_kl(logged - optimal, scale)
    return LogScore(problem.name, lam, len(paths), **fields, note=" ".join(notes))


def _mean(name: str, values: Floats, scale: float) -> _Fields:
    known = len(values) > 1 and np.isfinite(values).all()
    return {name: float(values.mean()), f"{name}_se": mean_of(values, scale).se if known else None}


def _reverse_kl(log_ratios: Floats, scale: float) -> _Fields:
    if len(log_ratios) == 1 and np.isfinite(log_ratios[0]):
        return {}  # one episode bounds nothing
    value, error, kind = mean_of(log_ratios, scale).divergence()
    return {"reverse_kl": value, "reverse_kl_se": error, "reverse_kl_kind": kind}


def _catches(problem: Problem, ends: Ints) -> _Fields:
    caught = problem.payoffs.final_catches(ends)
    shares = [share_with_error(hits, len(ends)) for hits in caught.sum(axis=0).tolist()]
    fields: _Fields = {
        "catch_probabilities": tuple(share for share, _ in shares),
        "catch_probabilities_se": tuple(error for _, error in shares),
    }
    if isinstance(problem, StagHunt):
        for prey, got in (("stag", caught), ("hare", problem.has_hare.ravel()[ends])):
            share, error = share_with_error(int(got.any(axis=1).sum()), len(ends))
            fields |= {f"{prey}_probability": share, f"{prey}_probability_se": error}
    return fields


def _inconsistency(paths: Ints, logged: Floats) -> str:
    """Say why these cannot be one policy's log-probabilities of the episodes, if that shows."""
    whole_rows = row_keys(paths.reshape(len(paths), -1))
    _, first, same = np.unique(whole_rows, return_index=True, return_inverse=True)
    if np.abs(logged - logged[first][same]).max() > _ROUNDING:
        return (
            "equal episodes have different log_prob. They must come from one policy, and a "
            "blocked move's probability counts toward staying"
        )
    if (total := np.exp(logged[first]).sum()) > math.exp(_ROUNDING):
        return (
            f"the distinct episodes' probabilities add up to {total:.3g}. log_prob must be summed "
            "over all steps and agents"
        )
    return ""


def _marginal_fields(best: Solution, paths: Ints, rng: np.random.Generator) -> _Fields:
    size = min(len(paths), _NOISE_EPISODES)
    distance, influence = _distance(best, paths)
    noise = _expected_distance(best, len(paths))
    # The spread relative to the mean hardly depends on a log's size, so small logs measure it.
    trials = [_distance(best, best.policy.sample_states(size, rng))[0] for _ in range(_NOISE_LOGS)]
    return {
        "marginal_distance": distance,
        "marginal_distance_se": _mean("", influence, 0.0)["_se"],
        "marginal_noise": noise,
        "marginal_noise_sd": noise
        and float(np.std(trials, ddof=1)) * noise / _expected_distance(best, size),
    }


def _distance(best: Solution, paths: Ints) -> tuple[float, Floats]:
    """The distance, and each episode's first-order share in it (the delta method)."""
    reach, optimal = best.encoding.reach, best.node_probabilities
    nodes = np.hstack([reach.find(t, paths[:, t]) for t in range(1, paths.shape[1])])
    excess = np.bincount(nodes.ravel(), minlength=len(optimal)) / len(paths) - optimal
    return float(abs(excess).sum() / (2 * reach.n_layers)), np.sign(excess)[nodes].mean(axis=1) / 2


def _expected_distance(best: Solution, n: int) -> float:
    """By de Moivre: E|X - np| = 2k C(n, k) p^k (1 - p)^(n - k + 1), with k = ⌊np⌋ + 1."""
    from scipy.special import gammaln

    p = best.node_probabilities
    p = p[(p > 0) & (p < 1)]
    k = np.minimum(np.floor(n * p) + 1, n)
    log_ways = gammaln(n + 1) - gammaln(k) - gammaln(n - k + 1)
    halves = np.exp(log_ways + k * np.log(p) + (n - k + 1) * np.log1p(-p))
    return float(halves.sum() / (n * best.encoding.reach.n_layers))

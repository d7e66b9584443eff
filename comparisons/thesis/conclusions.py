"""The thesis's six conclusions, each turned into checks and judged from a run.

Where the thesis gives a figure, that is the threshold. "Almost all" is read as nine in ten, "sharp"
and "consistently" as four policies in five, and a plain statement as more than half. Every check is
repeated at other multiples of the learning rates.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from comparisons.thesis.design import COSTS, NAMES, THESIS_METHODS, rounded
from comparisons.thesis.estimates import Estimate, mean, share, share_by_seed
from comparisons.thesis.results import Results, where
from policy_gradient import CONTROLS

ALMOST_ALL, CONSISTENT, MOST = 0.9, 0.8, 0.5
# Section 4.2.1: with path cost and at low λ, a hunter earns 1.5 to 2 in a tournament game.
TOURNAMENT_REWARD, LOW_LAM = 1.5, 0.3
NEAR_NATS = 0.05  # a looser bound would pass the random walk at most λ


class Check(NamedTuple):
    """A claim that a figure is above, or else below, a threshold."""

    what: str
    estimate: Estimate
    threshold: float
    above: bool = True

    @property
    def verdict(self) -> str:
        return self.estimate.verdict(self.threshold, self.above)


@dataclass(frozen=True)
class Conclusion:
    """One of the thesis's conclusions, with its checks at each multiple of the learning rates.

    ``learning_rate`` is the rate that all learners had, or None if each had its own.
    """

    number: int
    claim: str
    learning_rate: float | None
    checks: dict[float, list[Check]]

    def verdict_with(self, factor: float) -> str:
        """The checks' common verdict, or which way they are split."""
        found = {check.verdict for check in self.checks[factor]}
        if len(found) == 1:
            return found.pop()
        if "fails" in found:
            return "holds in part" if "holds" in found else "fails in part"
        return "undecided"

    @property
    def verdict(self) -> str:
        """The verdict at the run's own learning rates."""
        return self.verdict_with(1.0)

    @property
    def depends_on_rate(self) -> bool:
        """Whether some check holds at one learning rate and fails at another."""
        return any(
            {"holds", "fails"} <= {check.verdict for check in across_rates}
            for across_rates in zip(*self.checks.values(), strict=True)
        )

    def shared_rate(self, factor: float) -> float | None:
        """The rate that all learners had at this multiple, if there is one."""
        return self.learning_rate and rounded(factor * self.learning_rate)

    def summary(self) -> dict[str, Any]:
        """Return the verdicts as plain values."""
        verdicts = {factor: self.verdict_with(factor) for factor in self.checks}
        by_rate = {rate: v for f, v in verdicts.items() if (rate := self.shared_rate(f))}
        return {
            "number": self.number,
            "claim": self.claim,
            "verdict": self.verdict,
            "depends_on_rate": self.depends_on_rate,
            "verdict_by_rate": by_rate,
            "verdict_by_rate_factor": verdicts,
        }


def _in_regime(
    policies: pd.DataFrame, control: str, method: str, cost: str, regime: str = "payoff"
) -> tuple[str, Estimate]:
    """The share of a learner's policies in a regime, among the λ at which p* is, and its name."""
    runs = where(policies, control=control, method=method, cost=cost, optimal_regime=regime)
    what = f"{control} {NAMES[method]}, {cost} cost: share {regime} where p* is {regime}"
    return what, share(runs["regime"] == regime)


def _per_seed(table: pd.DataFrame, values: "pd.Series[Any]") -> "pd.Series[float]":
    return values.astype(float).groupby(table["seed"]).mean()


def _transition(policies: pd.DataFrame, _: pd.DataFrame) -> Iterator[Check]:
    for cost, regime in product(COSTS, ("payoff", "risk")):
        yield Check(*_in_regime(policies, "centralized", "ce", cost, regime), CONSISTENT)


def _cooperation(policies: pd.DataFrame, _: pd.DataFrame) -> Iterator[Check]:
    for cost in COSTS:
        yield Check(*_in_regime(policies, "distributed", "ce", cost), MOST)


def _stuck(policies: pd.DataFrame, _: pd.DataFrame) -> Iterator[Check]:
    for control, cost in product(CONTROLS, COSTS):
        found = _in_regime(policies, control, "reinforce", cost)
        yield Check(*found, round(1 - CONSISTENT, 9), above=False)


def _optimal(policies: pd.DataFrame, _: pd.DataFrame) -> Iterator[Check]:
    for control, cost in product(CONTROLS, COSTS):
        runs = where(policies, control=control, method="ce", cost=cost)
        right, near = runs["regime"] == runs["optimal_regime"], runs["reverse_kl"] <= NEAR_NATS
        rival = where(policies, control=control, method="reinforce", cost=cost)
        rival_right = rival["regime"] == rival["optimal_regime"]
        lead = _per_seed(runs, right) - _per_seed(rival, rival_right)
        name = f"{control} CE, {cost} cost: share"
        yield Check(f"{name} in p*'s regime", share(right), CONSISTENT)
        yield Check(f"{name} in p*'s regime, less REINFORCE's", mean(lead), 0.0)
        yield Check(f"{name} with reverse KL ≤ {NEAR_NATS:g}", share(near), CONSISTENT)


def _path_cost(policies: pd.DataFrame, matches: pd.DataFrame) -> Iterator[Check]:
    def gain(table: pd.DataFrame, column: str, **learner: str) -> Estimate:
        end, path = (where(table, cost=cost, **learner) for cost in COSTS)
        return mean(_per_seed(path, path[column]) - _per_seed(end, end[column]))

    for control, method, measure in product(CONTROLS, THESIS_METHODS, ("mean", "end")):
        what = f"{control} {NAMES[method]}: gain in {measure} reward from path cost"
        yield Check(what, gain(policies, f"{measure}_reward", control=control, method=method), 0.0)
    for method in THESIS_METHODS:
        what = f"distributed {NAMES[method]}: gain in the tournament's reward"
        yield Check(what, gain(matches, "reward", method=method), 0.0)


def _generalises(_: pd.DataFrame, matches: pd.DataFrame) -> Iterator[Check]:
    # The policies of a seed share their games, so the seed is the independent unit.
    for method, cost in product(THESIS_METHODS, COSTS):
        played, name = where(matches, method=method, cost=cost), f"{NAMES[method]}, {cost} cost"
        lead = _per_seed(played, played["reward"] - played["random_reward"])
        yield Check(f"{name}: reward above the random walk's", mean(lead), 0.0)
        won = share_by_seed(played["match_won"], played["seed"])
        yield Check(f"{name}: share of matches won", won, ALMOST_ALL)
        if cost == "path":
            peak = where(played, lam=min(played["lam"].min(), LOW_LAM))
            what = f"{name}: a hunter's reward at the least λ, if that is at most {LOW_LAM:g}"
            yield Check(what, mean(peak["reward"]), TOURNAMENT_REWARD)


_CLAIMS: dict[str, Callable[[pd.DataFrame, pd.DataFrame], Iterator[Check]]] = {
    "Learning from samples recovers the sharp change of regime": _transition,
    "Independent hunters come to cooperate where that is optimal": _cooperation,
    "REINFORCE consistently gets stuck short of the stag": _stuck,
    "Cross-entropy consistently finds the optimal solution": _optimal,
    "Path cost raises the rewards of every learner and control": _path_cost,
    "Distributed policies carry over to new and larger games": _generalises,
}


def judged(results: Results) -> list[Conclusion]:
    """Judge the six conclusions."""
    policies, matches = map(results.by_rate_factor, (results.policies, results.matches))
    rate = results.design.learning_rate
    return [
        Conclusion(number, claim, rate, {f: list(test(policies[f], matches[f])) for f in policies})
        for number, (claim, test) in enumerate(_CLAIMS.items(), start=1)
    ]


def checks_table(conclusions: Sequence[Conclusion]) -> pd.DataFrame:
    """Return a row for each conclusion, multiple of the learning rates and check."""
    return pd.DataFrame(
        {"conclusion": conclusion.number, "rate_factor": factor}
        | {"learning_rate": conclusion.shared_rate(factor), "check": check.what}
        | check.estimate._asdict()
        | {"claimed": "above" if check.above else "below", "threshold": check.threshold}
        | {"verdict": check.verdict}
        for conclusion in conclusions
        for factor, checks in conclusion.checks.items()
        for check in checks
    )

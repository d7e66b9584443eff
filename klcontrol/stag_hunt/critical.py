"""The critical temperatures of a stag hunt, by root finding on the exact solution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from inference.support.limits import Limits
from klcontrol.model.problem import CERTIFIED, LAM_RANGE, UNCERTIFIED, checked_lam
from klcontrol.solvers.exact.solving import plans_for, solution_at
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.regimes import checked_for_regimes, find_regime

_POINTS_PER_DECADE = 3
_PRECISION = 1e-6


@dataclass(frozen=True)
class CriticalLambda:
    """Where p* changes, between ``low`` and ``high``. None means that it does not.

    Attributes
    ----------
    label_flip, below, above
        The lowest λ at which the regime label changes, and the labels on either side. Without
        a flip, both are the one label of the whole range.
    half_probability
        The lowest λ at which the chance of catching a stag at T crosses ½.
    mostly_caught
        Whether that chance is above ½ at ``low``.
    regime_rule
        As on a solution: it says "not certified" if any label on the way was not.
    """

    label_flip: float | None
    below: str
    above: str
    half_probability: float | None
    mostly_caught: bool
    low: float
    high: float
    regime_rule: str = CERTIFIED

    def summary(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        span = f"from λ = {self.low:g} to {self.high:g}"
        label = f"p* is {self.below} {span}, with no change of regime."
        if self.label_flip is not None:
            label = f"p* changes from {self.below} to {self.above} at λ = {self.label_flip:.4g}."
        if self.regime_rule != CERTIFIED:
            label += " Its most probable moves are the best found, not certified."
        chance = f"stays {'above' if self.mostly_caught else 'below'} ½ {span}"
        if self.half_probability is not None:
            chance = f"crosses ½ at λ = {self.half_probability:.4g}"
        return f"{label} Its stag probability {chance}."


def critical_lambda(
    game: StagHunt,
    *,
    low: float | None = None,
    high: float | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
) -> CriticalLambda:
    """Find the λ at which p*'s label flips, and that at which its stag probability is ½.

    The range is scanned upward at three points a decade, and the first change is narrowed down to
    a relative 1e-6. By default it runs from 0.001 to 100 times the larger reward.
    """
    if not isinstance(game, StagHunt):
        raise ValueError(f"the critical λ is defined for a StagHunt, got {type(game).__name__}")
    checked_for_regimes(game, "critical_lambda")
    scale = max(game.hare_reward, game.stag_reward) or 1.0
    low = checked_lam(max(scale / 1000, LAM_RANGE[0]) if low is None else low)
    high = checked_lam(min(max(100 * scale, 10 * low), LAM_RANGE[1]) if high is None else high)
    if low >= high:
        raise ValueError(f"low must be below high, got {low:g} and {high:g}")
    plans = plans_for(game, Limits(memory_limit, work_limit))

    rules = set()

    @cache
    def label(lam: float) -> str:
        regime = find_regime(solution_at(plans, lam).policy, ties=False)
        rules.add(regime.rule)
        return regime.label

    @cache
    def excess(lam: float) -> float:
        return (solution_at(plans, lam).stag_probability or 0.0) - 0.5

    grid = np.geomspace(low, high, 2 + int(_POINTS_PER_DECADE * np.log10(high / low))).tolist()
    flip, above, half = None, label(low), None
    if bracket := _first_change(label, grid):
        left, right = bracket
        while right - left > _PRECISION * left:
            middle = (left + right) / 2
            left, right = (middle, right) if label(middle) == label(low) else (left, middle)
        flip, above = (left + right) / 2, label(right)
    if bracket := _first_change(lambda lam: excess(lam) > 0, grid):
        from scipy.optimize import brentq

        half = float(brentq(excess, *bracket, rtol=_PRECISION / 1000))
    rule = UNCERTIFIED if UNCERTIFIED in rules else CERTIFIED
    return CriticalLambda(flip, label(low), above, half, excess(low) > 0, low, high, rule)


def _first_change(
    value: Callable[[float], object], grid: list[float]
) -> tuple[float, float] | None:
    return next(((a, b) for a, b in pairwise(grid) if value(a) != value(b)), None)

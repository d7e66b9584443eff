"""What the ways of scoring have in common."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from comparisons.grading.score import MISSING, Measure, Measures
from inference.support.arrays import Floats, Ints
from klcontrol.model.problem import Problem

MERGE_BLOCKED = "A blocked move's probability counts toward staying"


class Visits(NamedTuple):
    """States at time ``t``, with their share of the visits and their part of one direction's KL."""

    direction: str  # "reverse", which p visits, or "forward", which p* does
    t: int
    states: Ints
    shares: Floats
    divergences: Floats


Observer: TypeAlias = Callable[[Visits], None]


def exact_measures(
    lam: float,
    kls: tuple[float, float] | None,
    reward: float,
    control: float,
    stag: Measure,
    notes: list[str],
) -> Measures:
    """Collect exact values. Rounding can leave a divergence of 0 just below it."""
    control = max(float(control), 0.0)
    reverse, forward = (Measure(max(float(kl), 0.0)) for kl in kls) if kls else (MISSING, MISSING)
    cost = Measure(float(lam * control - reward))
    return Measures(
        reverse, forward, cost, Measure(float(reward)), Measure(control), stag, notes=tuple(notes)
    )


def chance_text(log_probability: float) -> str:
    """Write a probability that may be too small for a double."""
    if log_probability > -700:
        return f"{math.exp(log_probability):.3g}"
    return f"e^{log_probability:.6g}"


def joint_move_text(problem: Problem, t: int, state: Ints, moves: Ints) -> str:
    names = ", ".join(problem.move_name(int(move)) for move in moves)
    return f"the joint move ({names}) at t={t} in state {problem.describe(state)}"


def own_move_text(problem: Problem, t: int, agent: int, move: int, where: str) -> str:
    return f"{problem.agent_noun} {agent}'s move {problem.move_name(move)!r} at t={t} {where}"


def never_made(move: str, log_mass: float, given: str = "") -> str:
    return (
        f"The forward KL is infinite: the policy never makes {move}, "
        f"on which p* has mass {chance_text(log_mass)}{given}."
    )


def never_allowed(move: str) -> str:
    return f"The reverse KL is infinite: the policy makes {move}, which forbidden states rule out."

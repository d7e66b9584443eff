"""The sentences with which a score explains an infinite KL or a bound."""

import math

from inference.support.arrays import Ints
from klcontrol.model.problem import Problem

_LOG_UNDERFLOW = -700  # a smaller probability may not be a double
MERGE_BLOCKED = "A blocked move's probability counts toward staying"
OWN_LOG_Z = (
    "A Monte Carlo solution's probabilities are p*'s with its own log Z, so its KLs show only how "
    "far that is from the reference's."
)
UNSEEN_ENTRY = (
    "The reverse KL and the cost are lower bounds: the policy was not seen to take a forbidden "
    "step, but any chance of that would make them infinite."
)


def joint_move_text(problem: Problem, t: int, state: Ints, joint_move: int, width: int) -> str:
    moves = (int(joint_move) // width**place % width for place in reversed(range(len(state))))
    names = ", ".join(map(problem.move_name, moves))
    return f"the joint move ({names}) at t={t} in state {problem.describe(state)}"


def own_move_text(problem: Problem, t: int, agent: int, move: int, where: str) -> str:
    return f"{problem.agent_noun} {agent}'s move {problem.move_name(move)!r} at t={t} {where}"


def never_made(move: str, log_mass: float | None = None, given: str = "") -> str:
    text = f"The forward KL is infinite: the policy never makes {move}, on which p* has"
    if log_mass is None:
        return f"{text} some mass."
    mass = f"{math.exp(log_mass):.3g}" if log_mass > _LOG_UNDERFLOW else f"e^{log_mass:.6g}"
    return f"{text} mass {mass}{given}."


def never_allowed(move: str, collision: str = "") -> str:
    why = collision or "which a forbidden state, move or collision rules out"
    return f"The reverse KL is infinite: the policy makes {move}, {why}."


def collision_text(problem: Problem, t: int, state: Ints, next_state: Ints) -> str:
    """Say who collides on the step that is taken at time ``t``, if anyone does."""
    agents = problem.payoffs.colliding(t + 1, next_state[None], state[None])[0].nonzero()[0]
    return f"where {problem.agent_noun}s {agents.tolist()} collide" if len(agents) else ""


def forbidden_step(problem: Problem, t: int, state: Ints, next_state: Ints) -> str:
    return (
        f"The reverse KL is infinite: the policy can go from {problem.describe(state)} at t={t} to "
        f"{problem.describe(next_state)}, "
        f"{collision_text(problem, t, state, next_state) or 'which is forbidden'}."
    )

"""The label that a kind of problem gives a policy, after its most probable moves."""

from dataclasses import dataclass

from inference.support.arrays import Ints

CERTIFIED, UNCERTIFIED = "joint move", "joint move, not certified"


@dataclass(frozen=True, eq=False)
class Regime:
    """A label, the rule that chose the moves, and the path of states (T+1, M) that they gave.

    ``rule`` says "not certified" where a move is only the most probable that was found.
    ``tie`` says that another way through tied moves gives another label.
    """

    label: str
    rule: str
    tie: bool
    path: Ints


def regime_text(label: str | None, rule: str | None, tie: bool | None) -> str:
    """Write a label with how it came about."""
    return f"{label} (rule: {rule}{', decided by a tie' if tie else ''})"

"""The keys under which a comparison's tasks are saved. Every release uses the same ones."""

from typing import Any

import numpy as np

from comparisons.comparing.methods import Budget, learner_of
from comparisons.floors.classes import CLASSES
from klcontrol.solvers.table import compared_solvers

TRANSITION = "transition"  # followed by #LOW:HIGH if only that range was searched
# The narrowest class with a floor that holds each learner's policies. The centralized natural
# learner has none: it depends on time and chooses jointly.
_LEARNERS_CLASSES = {
    "reinforce": "centralized",
    "ce": "centralized",
    "reinforce-distributed": "distributed",
    "ce-distributed": "distributed",
    "natural-distributed": "independent",
}


def row_key(method: str, lam: float, seed: int) -> str:
    """Name the task that gives a row. Only learners differ from seed to seed."""
    return f"{method}|{lam!r}|{seed if learner_of(method) else 0}"


def floor_key(policy_class: str, lam: float) -> str:
    """Name the task that finds a floor."""
    return f"floor|{policy_class}|{lam!r}"


def floor_class(method: str, vision: Any) -> str | None:
    """Return the class of policies whose floor stands beside a method, if there is one."""
    if solver := compared_solvers().get(method):
        return solver.policy_class
    name = _LEARNERS_CLASSES.get(method)
    if name == "distributed" and not np.all(np.equal(vision, Budget.vision)):
        return "independent"  # the thesis's features have the default vision
    return name


def task_name(key: str) -> str:
    """Put a key in words."""
    match key.rsplit("|", 2):
        case ["floor", policy_class, lam] if policy_class in CLASSES:
            return f"the {policy_class} floor at λ = {lam}"
        case [method, lam, seed]:
            return f"{method} at λ = {lam}" + f", seed {seed}" * bool(learner_of(method))
    return "the search for p*'s change of regime" if key.startswith(TRANSITION) else key

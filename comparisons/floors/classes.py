"""``floor``: the least KL that any policy of a class can reach, in either direction.

KL(p*‖p) is a constant minus the log-likelihood of p*'s moves, so a class reaches its forward floor
at its maximum-likelihood fit to them. KL(p‖p*) is a constant plus the cost over λ, which has local
minima, so a reverse floor is searched for.
"""

from collections.abc import Callable

from comparisons.floors.feature_classes import Centralized, Distributed, Features, OwnFeatures
from comparisons.floors.finding import Finder, Found
from comparisons.floors.result import Floor as Floor
from comparisons.grading.reference import Reference, reference_for
from comparisons.grading.scoring import checked_inputs
from inference.support.arrays import Rng
from inference.support.errors import unknown
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_problem
from klcontrol.policies.chains import PassivePolicy
from klcontrol.solvers.solution import Solution

DIRECTIONS = ("forward", "reverse")
CLASSES: dict[str, Callable[[Finder], Found]] = {
    "stationary": Finder.stationary,
    "independent": Finder.independent,
    "own-state": Finder.own_state,
    "centralized": lambda finder: finder.softmax(Centralized(finder.problem)),
    "distributed": lambda finder: finder.softmax(Distributed(finder.problem)),
}


def floor(
    problem: Problem,
    lam: float,
    policy_class: str | Features,
    *,
    direction: str = "forward",
    samples: int | None = None,
    exact: bool | None = None,
    reference: Solution | Reference | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> Floor:
    """Return the least KL in a class of policies, and the policy that reaches it.

    Parameters
    ----------
    policy_class
        ``"stationary"``: any policy that ignores the time. ``"independent"``: any in which the
        agents choose independently. ``"own-state"``, or ``"own-cell"``: any in which each agent
        sees only its own state and the time. ``"centralized"``, ``"distributed"``: the features of
        ``reinforce`` and ``ce``. Or ``features(t, positions, next_positions)`` of shape
        (batch, F), for the softmax of θ · features over the legal joint moves.
    direction
        ``"forward"`` for KL(p*‖p). ``"reverse"`` for KL(p‖p*), and so for the least cost; unless
        the result is ``certain``, that is only the best found.
    samples
        The trajectories to draw in each direction if the floor is sampled. By default as many as
        take a few seconds, up to 10,000.
    exact
        By default a floor is sampled only where the joint states are too many. True refuses
        there instead, and False always samples. ``"own-state"`` never needs samples.
    reference, memory_limit, work_limit
        As in ``evaluate``. A floor needs the exact p*.
    """
    name = "features" if callable(policy_class) else policy_class
    name = "own-state" if str(name) == "own-cell" else name
    if not callable(policy_class) and name not in list(CLASSES):
        raise ValueError(unknown("policy class", policy_class, CLASSES))
    if direction not in DIRECTIONS:
        raise ValueError(unknown("direction", direction, DIRECTIONS))
    problem = checked_problem(problem, "a floor")
    generator = checked_inputs(PassivePolicy(problem), problem, False, False, samples, rng)[0]
    reference = reference_for(problem, lam, Limits(memory_limit, work_limit), reference)
    finder = Finder(reference, direction == "reverse", samples, exact, generator)
    if callable(policy_class):
        found = finder.softmax(OwnFeatures(problem, policy_class))
    else:
        found = CLASSES[name](finder)
    in_sample, lam = found.in_sample, reference.lam
    return Floor(
        name,
        policy=found.policy,
        direction=direction,
        kind=found.kind,
        forward_kl=found.forward_kl.value or 0.0,
        forward_kl_se=found.forward_kl.se or 0.0,
        forward_kl_kind=found.forward_kl.kind,
        reverse_kl=found.reverse,
        reverse_kl_se=found.reverse_kl.se or 0.0,
        reverse_kl_kind=found.reverse_kl.kind,
        expected_cost=reference.required().cost + lam * found.reverse,
        expected_cost_se=lam * (found.reverse_kl.se or 0.0),
        in_sample_kl=max(in_sample.value, 0.0) if in_sample else None,
        in_sample_kl_se=in_sample.se if in_sample else None,
        samples=found.samples,
        note=found.note,
    )

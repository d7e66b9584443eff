"""Every learner, by method and control. ``train`` and ``compare`` offer what stands here.

It names each class and imports none, so that the command line's help comes at once.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from klcontrol.model.problem import Problem
    from policy_gradient.features.base import Parametrisation
    from policy_gradient.learners.base import Learner


class Method(NamedTuple):
    """A learner, the features that it learns weights for, and the problems that it treats."""

    learner_name: str  # "module:name"
    features_name: str
    rate: float  # its own; for the thesis's learners, chosen by benchmarks/learning_rates.py
    shares_rate: bool = False  # whether a comparison's one ``learning_rate`` is meant for it
    compared_by_default: bool = False
    any_problem: bool = False  # whether it treats more than stag hunts
    endless: bool = False  # whether it treats problems without a horizon
    one_agent: bool = False  # whether it treats no teams
    otherwise: "Method | None" = None  # for the problems that these features do not suit

    @property
    def learner(self) -> "type[Learner[Parametrisation]]":
        """Import the learner's class, and return it."""
        return cast("type[Learner[Parametrisation]]", resolve_name(self.learner_name))

    @property
    def features(self) -> "type[Parametrisation]":
        """Import the features' class, and return it."""
        return cast("type[Parametrisation]", resolve_name(self.features_name))

    def suited_to(self, problem: "Problem") -> "Method":
        """Return the form of this method that learns ``problem``."""
        if self.otherwise is None or self.features.suits(problem):
            return self
        return self.otherwise.suited_to(problem)

    def refusal(self, problem: "Problem") -> str | None:
        """Say why it cannot treat this kind of problem at any size, in words to follow its name."""
        from klcontrol.stag_hunt.game import StagHunt

        if problem.uncontrolled:
            return "cannot treat uncontrolled agents: it would steer them like the others"
        if self.one_agent and problem.n_agents > 1:
            return f"is for one agent, and {problem.name!r} has {problem.n_agents}"
        if problem.endless and not self.endless:
            return f"needs a finite horizon, and {problem.name!r} has none"
        if not self.any_problem and not isinstance(problem, StagHunt):
            return (
                "plays a StagHunt, whose grid and prey its features describe; got a general "
                "Problem, which centralized natural takes"
            )
        return None


_THESIS, _NATURAL = "policy_gradient.learners.thesis", "policy_gradient.learners.natural"
_GRID = "policy_gradient.features.thesis:GridFeatures"
_WINDOW = "policy_gradient.features.thesis:WindowFeatures"
_OCCUPANCY = "policy_gradient.features.indicators:OccupancyFeatures"
_SIGHT = "policy_gradient.features.indicators:SightFeatures"
_REINFORCE, _CE = f"{_THESIS}:Reinforce", f"{_THESIS}:CrossEntropy"
_IN_TURN = Method(
    "policy_gradient.learners.itineraries:ItineraryNatural",
    "policy_gradient.itineraries.features:ItineraryFeatures",
    1.0,
)
_BY_JOINT_STATES = Method(
    "policy_gradient.learners.joint:JointNatural",
    "policy_gradient.features.tabular:JointFeatures",
    1.0,
    otherwise=_IN_TURN,
)
LEARNERS = {
    ("reinforce", "centralized"): Method(
        _REINFORCE, _GRID, 10.0, shares_rate=True, compared_by_default=True
    ),
    ("reinforce", "distributed"): Method(_REINFORCE, _WINDOW, 1.0, shares_rate=True),
    ("ce", "centralized"): Method(_CE, _GRID, 1.0, shares_rate=True, compared_by_default=True),
    ("ce", "distributed"): Method(_CE, _WINDOW, 0.2, shares_rate=True),
    ("natural", "centralized"): Method(
        f"{_NATURAL}:CentralizedNatural",
        _OCCUPANCY,
        1.0,
        compared_by_default=True,
        any_problem=True,
        otherwise=_BY_JOINT_STATES,
    ),
    ("natural", "distributed"): Method(f"{_NATURAL}:DistributedNatural", _SIGHT, 1.0),
    ("z-learning", "centralized"): Method(
        "policy_gradient.learners.z_learning:ZLearning",
        "policy_gradient.features.tabular:DesirabilityFeatures",
        1.0,
        compared_by_default=True,
        any_problem=True,
        endless=True,
        one_agent=True,
    ),
}
METHODS = tuple(dict.fromkeys(method for method, _ in LEARNERS))
"""The names that ``train`` takes as ``method``."""
CONTROLS = ("centralized", "distributed")
"""One controller for all hunters, or one policy that each follows on what it sees."""
DEFAULT_RATES = {key: method.rate for key, method in LEARNERS.items()}
"""Each learner's own learning rate, by ``(method, control)``."""


def default_learners(problem: "Problem") -> list[str]:
    """Return the methods that a comparison on ``problem`` has by default. All are centralized."""
    usual = {name: method for (name, _), method in LEARNERS.items() if method.compared_by_default}
    return [name for name, method in usual.items() if not method.refusal(problem)]

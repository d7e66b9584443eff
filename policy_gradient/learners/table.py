"""Every learner, by method and control. ``train`` and ``compare`` offer what stands here.

It names each class and imports none, so that the command line's help comes at once.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from policy_gradient.features.base import FeatureSet
    from policy_gradient.learners.base import Learner


class Method(NamedTuple):
    """A learner, the features that it learns weights for, and its own learning rate."""

    learner_name: str  # "module:name"
    features_name: str
    rate: float  # for the thesis's learners, chosen by benchmarks/learning_rates.py

    @property
    def learner(self) -> "type[Learner]":
        """Import the learner's class, and return it."""
        return cast("type[Learner]", resolve_name(self.learner_name))

    @property
    def features(self) -> "type[FeatureSet]":
        """Import the features' class, and return it."""
        return cast("type[FeatureSet]", resolve_name(self.features_name))


_THESIS, _NATURAL = "policy_gradient.learners.thesis", "policy_gradient.learners.natural"
_GRID = "policy_gradient.features.thesis:GridFeatures"
_WINDOW = "policy_gradient.features.thesis:WindowFeatures"
_OCCUPANCY = "policy_gradient.features.indicators:OccupancyFeatures"
_SIGHT = "policy_gradient.features.indicators:SightFeatures"
LEARNERS = {
    ("reinforce", "centralized"): Method(f"{_THESIS}:Reinforce", _GRID, 10.0),
    ("reinforce", "distributed"): Method(f"{_THESIS}:Reinforce", _WINDOW, 1.0),
    ("ce", "centralized"): Method(f"{_THESIS}:CrossEntropy", _GRID, 1.0),
    ("ce", "distributed"): Method(f"{_THESIS}:CrossEntropy", _WINDOW, 0.2),
    ("natural", "centralized"): Method(f"{_NATURAL}:CentralizedNatural", _OCCUPANCY, 1.0),
    ("natural", "distributed"): Method(f"{_NATURAL}:DistributedNatural", _SIGHT, 1.0),
}
METHODS = tuple(dict.fromkeys(method for method, _ in LEARNERS))
"""The names that ``train`` takes as ``method``."""
CONTROLS = ("centralized", "distributed")
"""One controller for all hunters, or one policy that each follows on what it sees."""
DEFAULT_RATES = {key: method.rate for key, method in LEARNERS.items()}
"""Each learner's own learning rate, by ``(method, control)``."""

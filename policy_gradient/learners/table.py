"""Every learner, by method and control. ``train`` and ``compare`` offer what stands here."""

from typing import NamedTuple

from policy_gradient.features.base import FeatureSet
from policy_gradient.features.indicators import OccupancyFeatures, SightFeatures
from policy_gradient.features.thesis import GridFeatures, WindowFeatures
from policy_gradient.learners.base import Learner
from policy_gradient.learners.natural import CentralizedNatural, DistributedNatural
from policy_gradient.learners.thesis import CrossEntropy, Reinforce


class Method(NamedTuple):
    """A learner, the features that it learns weights for, and its own learning rate."""

    learner: type[Learner]
    features: type[FeatureSet]
    rate: float  # for the thesis's learners, chosen by benchmarks/learning_rates.py


LEARNERS = {
    ("reinforce", "centralized"): Method(Reinforce, GridFeatures, 10.0),
    ("reinforce", "distributed"): Method(Reinforce, WindowFeatures, 1.0),
    ("ce", "centralized"): Method(CrossEntropy, GridFeatures, 1.0),
    ("ce", "distributed"): Method(CrossEntropy, WindowFeatures, 0.2),
    ("natural", "centralized"): Method(CentralizedNatural, OccupancyFeatures, 1.0),
    ("natural", "distributed"): Method(DistributedNatural, SightFeatures, 1.0),
}
METHODS = tuple(dict.fromkeys(method for method, _ in LEARNERS))
"""The names that ``train`` takes as ``method``."""
CONTROLS = ("centralized", "distributed")
"""One controller for all hunters, or one policy that each follows on what it sees."""
DEFAULT_RATES = {key: method.rate for key, method in LEARNERS.items()}
"""Each learner's own learning rate, by ``(method, control)``."""

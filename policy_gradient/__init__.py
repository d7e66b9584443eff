"""Policies learned from rollouts: REINFORCE, cross-entropy and a natural-gradient learner."""

from _klcontrol_packages import check_not_hidden

check_not_hidden("inference", "klcontrol")

from policy_gradient.features.thesis import centralized_features, distributed_features
from policy_gradient.learners.table import CONTROLS, DEFAULT_RATES, METHODS
from policy_gradient.policy import LearnedPolicy, load_policy
from policy_gradient.training import Fit, train

__all__ = [
    "CONTROLS",
    "DEFAULT_RATES",
    "METHODS",
    "Fit",
    "LearnedPolicy",
    "centralized_features",
    "distributed_features",
    "load_policy",
    "train",
]

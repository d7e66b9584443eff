"""Policies learned from rollouts: REINFORCE, cross-entropy and a natural-gradient learner."""

from policy_gradient.policy import LearnedPolicy
from policy_gradient.training import CONTROLS, METHODS, Fit, train

__all__ = ["CONTROLS", "METHODS", "Fit", "LearnedPolicy", "train"]

"""Policies learned from rollouts: REINFORCE, cross-entropy, natural gradients and Z-learning.

Names load on first use, so that the command line reads the table of learners without numba.
"""

from typing import TYPE_CHECKING

from _klcontrol_packages import check_not_hidden, load_on_use

check_not_hidden("inference", "klcontrol")

if TYPE_CHECKING:
    from policy_gradient.features.thesis import centralized_features as centralized_features
    from policy_gradient.features.thesis import distributed_features as distributed_features
    from policy_gradient.learners.table import CONTROLS as CONTROLS
    from policy_gradient.learners.table import DEFAULT_RATES as DEFAULT_RATES
    from policy_gradient.learners.table import METHODS as METHODS
    from policy_gradient.loading import load_policy as load_policy
    from policy_gradient.policy import LearnedPolicy as LearnedPolicy
    from policy_gradient.training import Fit as Fit
    from policy_gradient.training import train as train
else:  # so that a type checker still catches a misspelt name
    __all__, __getattr__, __dir__ = load_on_use(globals())

"""KL control problems, the stag hunt, and their exact and approximate solutions."""

from _klcontrol_packages import check_not_hidden

check_not_hidden("inference")

from inference.errors import TooLargeError, ZeroWeightError
from klcontrol.chains import passive_policy
from klcontrol.critical import CriticalLambda, critical_lambda
from klcontrol.dynamics import MOVES
from klcontrol.encoding import factor_graph
from klcontrol.game_file import presets
from klcontrol.graph_layout import time_layout
from klcontrol.observations import control_penalty, observation_policy
from klcontrol.planning import Plan, plan
from klcontrol.policy import Policy, TrajectoryDistribution
from klcontrol.problem import Problem
from klcontrol.regime import Regime, find_regime
from klcontrol.rewards import Forbidden, QuorumReward, StateReward, TableReward
from klcontrol.solution import Solution
from klcontrol.solving import solve
from klcontrol.stag_hunt import StagHunt
from klcontrol.user_policy import as_policy

__all__ = [
    "MOVES",
    "CriticalLambda",
    "Forbidden",
    "Plan",
    "Policy",
    "Problem",
    "QuorumReward",
    "Regime",
    "Solution",
    "StagHunt",
    "StateReward",
    "TableReward",
    "TooLargeError",
    "TrajectoryDistribution",
    "ZeroWeightError",
    "as_policy",
    "control_penalty",
    "critical_lambda",
    "factor_graph",
    "find_regime",
    "observation_policy",
    "passive_policy",
    "plan",
    "presets",
    "solve",
    "time_layout",
]

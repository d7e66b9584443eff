"""KL control problems, the stag hunt, and their exact and approximate solutions.

Names load on first use, so that the command line reads the table of solvers without numba.
"""

from typing import TYPE_CHECKING

from _klcontrol_packages import check_not_hidden, load_on_use

check_not_hidden("inference")

if TYPE_CHECKING:
    from inference.support.errors import TooLargeError, ZeroWeightError
    from klcontrol.encoding.builder import factor_graph, time_layout
    from klcontrol.environment.observations import control_penalty, observation_policy
    from klcontrol.model.problem import Problem
    from klcontrol.model.regime import Regime
    from klcontrol.model.rewards import Forbidden, QuorumReward, StateReward, TableReward
    from klcontrol.policies.adapters import as_policy
    from klcontrol.policies.chains import passive_policy
    from klcontrol.policies.protocol import Policy, TrajectoryDistribution
    from klcontrol.solvers.exact.planning import Plan, plan
    from klcontrol.solvers.solution import Solution
    from klcontrol.solvers.solving import solve
    from klcontrol.stag_hunt.critical import CriticalLambda, critical_lambda
    from klcontrol.stag_hunt.files import presets
    from klcontrol.stag_hunt.game import StagHunt
    from klcontrol.stag_hunt.grid import MOVES
    from klcontrol.stag_hunt.regimes import find_regime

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

if not TYPE_CHECKING:  # so that a type checker still catches a misspelt name
    __getattr__, __dir__ = load_on_use(globals())

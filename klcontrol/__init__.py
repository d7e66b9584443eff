"""KL control problems, the stag hunt, and their exact and approximate solutions.

Names load on first use, so that the command line reads the table of solvers without numba.
"""

from typing import TYPE_CHECKING

from _klcontrol_packages import check_not_hidden, load_on_use

check_not_hidden("inference")

if TYPE_CHECKING:
    from inference.support.errors import TooLargeError as TooLargeError
    from inference.support.errors import ZeroWeightError as ZeroWeightError
    from klcontrol.encoding.builder import factor_graph as factor_graph
    from klcontrol.encoding.builder import time_layout as time_layout
    from klcontrol.environment.observations import observation_policy as observation_policy
    from klcontrol.environment.penalty import control_penalty as control_penalty
    from klcontrol.model.problem import Problem as Problem
    from klcontrol.model.problem import Regime as Regime
    from klcontrol.model.rewards import Forbidden as Forbidden
    from klcontrol.model.rewards import MoveReward as MoveReward
    from klcontrol.model.rewards import NoCollisions as NoCollisions
    from klcontrol.model.rewards import QuorumReward as QuorumReward
    from klcontrol.model.rewards import StateReward as StateReward
    from klcontrol.model.rewards import TableReward as TableReward
    from klcontrol.policies.adapters import as_policy as as_policy
    from klcontrol.policies.autoregressive import autoregressive_policy as autoregressive_policy
    from klcontrol.policies.chains import passive_policy as passive_policy
    from klcontrol.policies.distribution import TrajectoryDistribution as TrajectoryDistribution
    from klcontrol.policies.history import history_policy as history_policy
    from klcontrol.policies.mixtures import mixture as mixture
    from klcontrol.policies.protocol import Policy as Policy
    from klcontrol.solvers.bounds.bounding import bounds as bounds
    from klcontrol.solvers.exact.plan import Plan as Plan
    from klcontrol.solvers.solution import Solution as Solution
    from klcontrol.solvers.solving import plan as plan
    from klcontrol.solvers.solving import solve as solve
    from klcontrol.stag_hunt.critical import CriticalLambda as CriticalLambda
    from klcontrol.stag_hunt.critical import critical_lambda as critical_lambda
    from klcontrol.stag_hunt.files import presets as presets
    from klcontrol.stag_hunt.game import StagHunt as StagHunt
    from klcontrol.stag_hunt.grid import MOVES as MOVES
    from klcontrol.stag_hunt.regimes import find_regime as find_regime
else:  # so that a type checker still catches a misspelt name
    __all__, __getattr__, __dir__ = load_on_use(globals())

"""Factor graphs, exact inference by junction tree, and loopy belief propagation."""

from inference.approximate.anytime import LogZBounds
from inference.approximate.bounds import log_z_bounds
from inference.approximate.loopy import LoopyResult, loopy_bp
from inference.exact.junction_tree import JunctionTreeResult, junction_tree
from inference.exact.planning.plans import EliminationPlan, plan_elimination
from inference.exchange.pgmpy_models import from_pgmpy, to_pgmpy
from inference.exchange.uai import read_uai, write_uai
from inference.exchange.views import draw_factor_graph, to_networkx
from inference.graph import Factor, FactorGraph
from inference.support.errors import TooLargeError, ZeroWeightError

__all__ = [
    "EliminationPlan",
    "Factor",
    "FactorGraph",
    "JunctionTreeResult",
    "LogZBounds",
    "LoopyResult",
    "TooLargeError",
    "ZeroWeightError",
    "draw_factor_graph",
    "from_pgmpy",
    "junction_tree",
    "log_z_bounds",
    "loopy_bp",
    "plan_elimination",
    "read_uai",
    "to_networkx",
    "to_pgmpy",
    "write_uai",
]

"""Factor graphs, exact inference by junction tree, and loopy belief propagation."""

from inference.errors import TooLargeError, ZeroWeightError
from inference.exact import JunctionTreeResult, junction_tree
from inference.graph import Factor, FactorGraph
from inference.loopy import LoopyResult, loopy_bp
from inference.pgmpy_exchange import from_pgmpy, to_pgmpy
from inference.planning import EliminationPlan, plan_elimination
from inference.uai import read_uai, write_uai
from inference.views import draw_factor_graph, to_networkx

__all__ = [
    "EliminationPlan",
    "Factor",
    "FactorGraph",
    "JunctionTreeResult",
    "LoopyResult",
    "TooLargeError",
    "ZeroWeightError",
    "draw_factor_graph",
    "from_pgmpy",
    "junction_tree",
    "loopy_bp",
    "plan_elimination",
    "read_uai",
    "to_networkx",
    "to_pgmpy",
    "write_uai",
]

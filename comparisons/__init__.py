"""Scores against p*, comparisons across λ, plots and reports.

Names load on first use, so that the command line starts without pandas or matplotlib.
"""

from typing import TYPE_CHECKING

from _klcontrol_packages import check_not_hidden, load_on_use

check_not_hidden("inference", "klcontrol")

if TYPE_CHECKING:
    from comparisons.bp_study import reproduce_bp
    from comparisons.comparing.run import compare
    from comparisons.floors.classes import Floor, floor
    from comparisons.grading.diagnosis import Diagnosis, diagnose
    from comparisons.grading.occupancy import occupancy_of
    from comparisons.grading.score import Score
    from comparisons.grading.scoring import evaluate
    from comparisons.logs.reading import read_log, write_log
    from comparisons.logs.scoring import LogScore, evaluate_log
    from comparisons.plots.animation import animate_hunt
    from comparisons.plots.comparison import plot_comparison
    from comparisons.plots.grid import plot_game, plot_trajectories
    from comparisons.plots.occupancy import plot_occupancy
    from comparisons.stored_runs import load_results
    from comparisons.sweep import SweepOptions
    from comparisons.thesis import reproduce_thesis
    from comparisons.tournaments import tournament, tournament_game

__all__ = [
    "Diagnosis",
    "Floor",
    "LogScore",
    "Score",
    "SweepOptions",
    "animate_hunt",
    "compare",
    "diagnose",
    "evaluate",
    "evaluate_log",
    "floor",
    "load_results",
    "occupancy_of",
    "plot_comparison",
    "plot_game",
    "plot_occupancy",
    "plot_trajectories",
    "read_log",
    "reproduce_bp",
    "reproduce_thesis",
    "tournament",
    "tournament_game",
    "write_log",
]

if not TYPE_CHECKING:  # so that a type checker still catches a misspelt name
    __getattr__, __dir__ = load_on_use(globals())

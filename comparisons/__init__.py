"""Scores against p*, comparisons across λ, plots and reports.

Names load on first use, so that the command line starts without pandas or matplotlib.
"""

from typing import TYPE_CHECKING

from _klcontrol_packages import check_not_hidden, load_on_use

check_not_hidden("inference", "klcontrol")

if TYPE_CHECKING:
    from comparisons.bp_study import reproduce_bp as reproduce_bp
    from comparisons.comparing.run import compare as compare
    from comparisons.floors.classes import Floor as Floor
    from comparisons.floors.classes import floor as floor
    from comparisons.grading.diagnosis import Diagnosis as Diagnosis
    from comparisons.grading.diagnosis import diagnose as diagnose
    from comparisons.grading.occupancy import occupancy_of as occupancy_of
    from comparisons.grading.score import Score as Score
    from comparisons.grading.scoring import evaluate as evaluate
    from comparisons.grading.value_array import Values as Values
    from comparisons.grading.values.policy_values import policy_value as policy_value
    from comparisons.logs.reading import read_log as read_log
    from comparisons.logs.reading import write_log as write_log
    from comparisons.logs.scoring import LogScore as LogScore
    from comparisons.logs.scoring import evaluate_log as evaluate_log
    from comparisons.plots.animation import animate_hunt as animate_hunt
    from comparisons.plots.comparison import plot_comparison as plot_comparison
    from comparisons.plots.learning import plot_learning_curves as plot_learning_curves
    from comparisons.plots.occupancy import plot_occupancy as plot_occupancy
    from comparisons.plots.trajectories import plot_game as plot_game
    from comparisons.plots.trajectories import plot_trajectories as plot_trajectories
    from comparisons.stored_runs import load_results as load_results
    from comparisons.sweep import SweepOptions as SweepOptions
    from comparisons.thesis import reproduce_thesis as reproduce_thesis
    from comparisons.tournaments import tournament as tournament
    from comparisons.tournaments import tournament_game as tournament_game
else:  # so that a type checker still catches a misspelt name
    __all__, __getattr__, __dir__ = load_on_use(globals())

"""Draws the README's figure: python docs/overview.py"""

from pathlib import Path

from comparisons import compare, plot_comparison, plot_trajectories
from comparisons.plots.style import mark_transition, new_figure, paper_style, shared_legend
from klcontrol import StagHunt, critical_lambda, find_regime, solve

if __name__ == "__main__":
    field, duo = StagHunt.load("field"), StagHunt.load("duo")
    best, table = solve(field, 0.1), compare(duo)
    with paper_style():
        figure, ((hunt, grades),) = new_figure(1, 2, height=3.7)
        greedy = field.to_positions(find_regime(best.policy).path)
        plot_trajectories(field, best.sample(8, rng=0), highlight=greedy, ax=hunt)
        hunt.set_title("Ten hunters, solved exactly (field, λ = 0.1)")
        plot_comparison(table, ax=grades)
        mark_transition(grades, critical_lambda(duo).label_flip)
        grades.set_title("Methods graded against p* (duo)")
        shared_legend(figure, 5)
        figure.savefig(Path(__file__).with_suffix(".png"), dpi=170)

"""One line in the table of solvers is all that a new method needs."""

import base64
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from comparisons import compare, plot_comparison
from comparisons.cli import app
from comparisons.plots.style import new_figure
from klcontrol import Solution, StagHunt, TrajectoryDistribution, passive_policy, solve
from klcontrol.solvers.table import SOLVERS, Solver

# On two cells, each step of q is a fair coin. A step pays 2, 1, 1 or 3, by the joint state.
PAIR = StagHunt((1, 2), 2, [(0, 0), (0, 1)], hares=[(0, 0)], stags=[(0, 1)], cost="path")
MEAN_REWARD, LOG_Z = 2 * 7 / 4, 2 * np.log(np.exp([2, 1, 1, 3]).mean())
JENSEN = Solver(f"{__name__}:by_jensen", False, "#123456", True, "stationary")


class WholePaths(TrajectoryDistribution):
    """q, without step probabilities."""

    def __init__(self, problem):
        self.problem, self._passive = problem, passive_policy(problem)

    def sample_states(self, n, rng):
        return self._passive.sample_states(n, rng)

    def log_prob_states(self, paths):
        return self._passive.log_prob_states(paths)


class JensenSolution(Solution):
    """log Z ≥ E_q[r] / λ. It has no graph."""

    method, exact, log_z_kind, converged = "jensen", False, "Jensen's bound", False
    expected_reward, catch_probabilities = MEAN_REWARD, np.array([0.25])

    @property
    def policy(self):
        return WholePaths(self.problem)

    def state_marginal(self, t, agent):
        return np.arange(2), np.full(2, 0.5)

    def _catch_chance(self):
        return 0.25, 0.0


def by_jensen(problem, lams, options):
    return [JensenSolution(problem, lam, MEAN_REWARD / lam, options.limits) for lam in lams]


@pytest.fixture(autouse=True)
def _added(monkeypatch):
    monkeypatch.setitem(SOLVERS, "jensen", JENSEN)


def test_solve_takes_it():
    low, high = solve(PAIR, [1.0, 2.0], "jensen")
    assert (low.log_z, high.log_z, low.sample(3).shape) == (3.5, 1.75, (3, 3, 2, 2))
    assert "3.5 (Jensen's bound)" in str(low)


def test_compare_grades_it_by_default_and_the_plot_gives_it_its_colour():
    table = compare(PAIR, 1.0, seeds=1, iterations=1, rollouts=10, floors=True)
    row = table.set_index("method").loc["jensen"]
    assert row["reverse_kl"] == pytest.approx(LOG_Z - MEAN_REWARD)
    columns = ["log_z", "log_z_kind", "converged", "floor_class"]
    assert row[columns].tolist() == [3.5, "Jensen's bound", False, "stationary"]
    ax = plot_comparison(table, ax=new_figure()[1][0, 0])
    assert [line.get_color() for line in ax.lines if line.get_label() == "jensen"] == ["#123456"]


def test_the_command_line_and_the_report_take_it(tmp_path, monkeypatch):
    def run(line):
        result = CliRunner().invoke(app, line.split())
        assert result.exit_code == 0, result.stderr
        return result.stdout

    monkeypatch.chdir(tmp_path)
    PAIR.save("pair.toml")
    assert json.loads(run("solve pair.toml --lam 1 --method jensen --json"))["log_z"] == 3.5
    graded = json.loads(run("evaluate pair.toml --lam 1 --policy jensen --json"))
    assert graded["reverse_kl"] == pytest.approx(LOG_Z - MEAN_REWARD)
    printed = run("compare pair.toml --lam 1,2 --methods exact,jensen --seeds 1 --out run")
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    for text in (printed, page):
        assert "Approximate: jensen." in text
        assert "jensen †" in text
    assert "stationary for jensen" in page
    figures = re.findall(r'base64,([^"]+)"', page)
    assert len(figures) == 5
    assert b"#123456" in base64.b64decode(figures[0])


@pytest.mark.parametrize("command", ["solve", "compare"])
def test_the_help_names_it_without_loading_any_solver(command):
    program = f"""
import sys
from klcontrol.solvers.table import SOLVERS, Solver
SOLVERS["jensen"] = {JENSEN!r}
from comparisons.cli import app
app(["{command}", "--help"], standalone_mode=False)
assert not {{"numba", "numpy"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "jensen" in done.stdout

"""Problems and learners from a user's file."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from scratch import python
from typer.testing import CliRunner

from comparisons.cli import app
from policy_gradient import METHODS

MINE = """
import os
import numpy as np
from klcontrol import Problem, StagHunt, solve
from klcontrol.model.rewards import Reward

class Heads(Reward):
    def lay_out(self, terms):
        terms.add_table("Heads", np.array([0.0, 1.0]), (0,), times=None)

def coin():
    return Problem(np.full((2, 2), 0.5), [0], 1, [Heads()])

problem, hunt, size = coin(), StagHunt.load("duo"), 3

def sized(n):
    return coin()

def broken():
    return {}["graph"]

def logits(t, positions):
    return np.tile([4.0, 5.0], (len(positions), 1, 1))

def fit(game, lam, rng):
    return {os.getpid(): lambda t, x: logits(t, x) / lam}

def exact(game, lam, rng):
    return solve(game, lam)
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(MINE)


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def fields(line):
    result = run(f"{line} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_each_command_takes_a_problem_or_its_maker():
    for source in ("mine.py", "mine.py:problem", "mine.py:coin"):
        assert fields(f"solve {source} --lam 1")["log_z"] == pytest.approx(np.log((1 + np.e) / 2))
    assert fields("plan mine.py:coin")["fits"]
    graded = "evaluate mine.py:coin --lam 1 --policy mine.py:logits --logits"
    assert fields(graded)["reverse_kl"] == pytest.approx(0)
    assert fields("train mine.py:hunt --lam 1 --method ce --iterations 1")["regime"]
    shown = run("solve mine.py:coin --lam 1").stdout + run(graded).stdout
    assert "'coin'" in shown
    assert "regime" not in shown


def test_a_graph_of_the_files_own_nodes_reaches_workers():
    Path("rooms.py").write_text(
        "import enum, networkx, klcontrol\n"
        "Room = enum.Enum('Room', 'HALL CELLAR')\n"
        "problem = klcontrol.Problem(networkx.complete_graph(list(Room)), [Room.HALL], 1)\n"
    )
    line = "compare rooms.py --lam 1 --methods exact --seeds 2 --learner mine.py:exact --jobs 2"
    assert [row["reverse_kl"] for row in fields(line)["results"]] == [0] * 4


def test_a_problem_and_a_learner_reach_workers_and_resume_in_another_process(tmp_path):
    line = "compare mine.py:coin --lam 1,2 --seeds 1 --learner a=mine.py --logits --jobs 2"
    line += " --methods exact,bp,passive"
    first = fields(line)
    steps = {row["step"] for row in first["results"] if row["method"] == "a"}
    assert len(first["results"]) == 8
    assert steps
    assert os.getpid() not in steps
    assert [row["reverse_kl"] for row in first["results"][-2:]] == pytest.approx([0, 0])
    Path("mine.py").write_text(f"# a remark\n{MINE}")
    again = python(tmp_path, "-m", "comparisons", *line.split(), "--json")
    assert json.loads(again.stdout) == first
    Path("mine.py").write_text(MINE.replace("4.0", "4.5"))
    assert "learner 'a' from before" in run(f"{line} --out {first['out']}").stderr


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("plan absent.py:coin", "no Python file 'absent.py'"),
        ("plan mine.py:problm", "did you mean 'problem'"),
        ("plan mine.py:size", "is no Problem or StagHunt, but 3"),
        ("plan mine.py:sized", "without arguments"),
        ("plan mine.py:broken", "mine.py, line 20: KeyError"),
        ("solve mine.py:coin --critical", "defined for a StagHunt"),
        ("compare --learner mine.py:coin", "cannot be called as fit(game, lam, rng)"),
    ],
)
def test_a_wrong_name_gets_its_cause(line, complaint):
    result = run(line)
    assert result.exit_code == 1
    assert complaint in result.stderr


@pytest.mark.parametrize("command", ["compare", "train"])
def test_the_help_lists_the_learners(command):
    assert ", ".join(METHODS) in " ".join(run(f"{command} --help").stdout.split())

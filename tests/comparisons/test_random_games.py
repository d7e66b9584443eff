"""``klcontrol compare`` finishes, with possible numbers, on games that nobody chose."""

import runpy
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/random_games.py"))


@pytest.mark.parametrize("seed", [2, 3, 19, 28, 64])  # one to four hunters, and both costs
def test_a_default_comparison_finishes(seed, tmp_path):
    game, lams = SCRIPT["random_game"](seed)
    assert SCRIPT["faults"](game, lams[::3], tmp_path) == []

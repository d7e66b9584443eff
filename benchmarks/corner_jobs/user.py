"""What the themes share: a user's policies, files and commands."""

import pickle
import subprocess
import sys

import numpy as np
from matplotlib import pyplot

from klcontrol import StagHunt

LAM = 0.7
SOURCE = """
import pickle
from pathlib import Path

import numpy as np

problem = pickle.loads(Path(__file__).with_suffix(".pickle").read_bytes())


def policy(t, positions):
    return np.exp(problem.passive.log_moves(problem.to_states(positions)))


def fit(game, lam, rng):
    return {0: policy, 100: policy}
"""


def uniform(t, positions):
    return np.full((*positions.shape[:2], 5), 0.2)


def passive(problem):
    """The passive dynamics as a plain function, which gets none of a chain's shortcuts."""
    return lambda t, positions: np.exp(problem.passive.log_moves(problem.to_states(positions)))


def fit_passive(game, lam, rng):
    return passive(game)


def random_hunts(sizes, seed):
    return {
        name: StagHunt.random(shape, horizon, hunters, cost=cost, rng=seed)
        for name, (shape, horizon, hunters, cost) in sizes.items()
    }


def saved(problem, folder):
    """Write the problem and a user's file. Returns the names by which commands know the two."""
    source = folder / "mine.py"
    source.write_text(SOURCE)
    source.with_suffix(".pickle").write_bytes(pickle.dumps(problem))
    if not isinstance(problem, StagHunt):
        return f"{source}:problem", source
    problem.save(folder / "game.toml")
    return folder / "game.toml", source


def command(*words):
    def run():
        line = [sys.executable, "-m", "comparisons", *map(str, words)]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
        if done.returncode == 1 and "Traceback" not in done.stderr:
            raise ValueError(done.stderr.strip())
        if done.returncode:
            raise RuntimeError(f"exit status {done.returncode}: {done.stderr}")
        return done.stdout + done.stderr

    return run


def drawn(plot, *arguments, **keywords):
    def draw():
        try:
            plot(*arguments, **keywords)
            pyplot.gcf().canvas.draw()
        finally:
            pyplot.close("all")

    return draw


def brief(table):
    """The part of ``compare``'s table by which to see whether it is plausible."""
    return table.groupby(["method", "lam"])[["reverse_kl", "forward_kl", "expected_cost"]].mean()

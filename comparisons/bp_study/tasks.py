"""What the paper's experiments run. Every task returns a list of rows."""

from functools import partial
from itertools import product

import numpy as np

from comparisons.bp_study.design import Design, Row, paper_game
from comparisons.comparing.tasks import run_method
from comparisons.grading.scoring import evaluate
from comparisons.methods import Budget
from comparisons.sweep import task_seed
from comparisons.sweep.backends import Task
from inference.support.arrays import Floats
from klcontrol import Solution, StagHunt, solve

PAPER_SETTINGS = ((4, 10), (10, 15))  # hunters, and the side of their grid
PAPER_ROUNDS = 500
PICTURED_GAMES, PICTURED_LAMS = ("classic", "field"), (10.0, 0.1)
PICTURED_METHODS = ("exact", "bp", "bp-coordinated")
_LAM_STEP = 1e-4  # relative, of a central difference


def reward_curves(game: StagHunt, lams: tuple[float, ...]) -> tuple[Floats, Floats]:
    """At each λ, p*'s ∂(−log Z)/∂λ = E[r]/λ², and its Var(r)/λ² = −∂E[r]/∂λ."""
    at = np.array(lams)
    near = solve(game, np.outer([1 - _LAM_STEP, 1 + _LAM_STEP], at).ravel())
    below, above = np.reshape([best.expected_reward for best in near], (2, -1))
    return (below + above) / (2 * at**2), (below - above) / (2 * _LAM_STEP * at)


def _errors(solution: Solution, best: Solution) -> Row:
    """How far a solution's own numbers are from the truth."""
    gaps = abs(solution.marginals - best.marginals)[1:]
    distances = gaps.sum(axis=(2, 3)) / 2
    return {
        "exact_log_z": best.log_z,
        "log_z_error": solution.log_z - best.log_z,
        "marginal_error": distances.max(),
        "exact_regime": best.regime,
        "exact_regime_rule": best.regime_rule,
        "exact_stag_probability": best.stag_probability,
    }


def _picture(name: str, lam: float, method: str, seed: int) -> list[Row]:
    game = StagHunt.load(name)
    row = run_method(game, lam, method, seed, Budget(), pictured=True)
    errors = _errors(solve(game, lam, method), solve(game, lam))
    return [{"game": name, "lam": lam, "method": method} | row | errors]


def _layout(hunters: int, side: int, layout: int, lams: tuple[float, ...], seed: int) -> list[Row]:
    game, rows = paper_game(hunters, side, seed), []
    names = ("exact_slope", "exact_variance", "stagless_slope", "stagless_variance")
    curves = np.array([*reward_curves(game, lams), *reward_curves(game.replace(stags=[]), lams)])
    beliefs = solve(game, lams, "bp", max_iterations=PAPER_ROUNDS)
    for lam, best, bp, values in zip(lams, solve(game, lams), beliefs, curves.T, strict=True):
        where = {"hunters": hunters, "layout": layout, "layout_rng": seed, "lam": lam}
        run = {"bethe_log_z": bp.log_z, "converged": bp.converged, "iterations": bp.iterations}
        run |= {"bethe_slope": bp.expected_reward / lam**2}
        run |= dict(zip(names, values.tolist(), strict=True))
        score = evaluate(bp, game, lam, reference=best)
        rows.append(where | run | _errors(bp, best) | score.summary())
    return rows


def paper_tasks(design: Design, root: int) -> dict[str, Task]:
    """The tasks, under keys whose first word is the table that their rows go to."""
    tasks: dict[str, Task] = {}
    for name, lam, method in product(PICTURED_GAMES, PICTURED_LAMS, PICTURED_METHODS):
        seed = task_seed(root, name)
        tasks[f"pictures {name} {lam} {method}"] = partial(_picture, name, lam, method, seed)
    for (hunters, side), layout in product(PAPER_SETTINGS, range(design.layouts)):
        seed = task_seed(root, "paper", hunters, layout)
        job = partial(_layout, hunters, side, layout, design.lams, seed)
        tasks[f"layouts {hunters} {layout}"] = job
    return tasks

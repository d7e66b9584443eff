"""What the study runs. Every task returns a list of rows."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from comparisons.comparing.tasks import run_method
from comparisons.grading.scoring import evaluate
from comparisons.methods import Budget
from comparisons.sweep import stopwatch, task_seed
from comparisons.sweep.backends import Task
from inference.support.arrays import Floats
from inference.support.errors import TooLargeError
from klcontrol import Solution, StagHunt, plan, solve

COSTS = ("end", "path")
PAPER_SETTINGS = ((4, 10), (10, 15))  # hunters, and the side of their grid
PAPER_HORIZON = 9  # the paper's T = 10 counts states, so it is nine moves
PAPER_ROUNDS = 500
PICTURED_GAMES, PICTURED_LAMS = ("classic", "field"), (10.0, 0.1)
PICTURED_METHODS = ("exact", "bp", "bp-coordinated")
VERSUS_HORIZON = 5  # short enough for p* to be known with path cost too
VERSUS_CELLS = 12
LEARNERS = ("reinforce", "ce", "natural")
CLIQUE_HORIZONS = (VERSUS_HORIZON, 10)
VERSUS_METHODS = ("bp", "bp-coordinated", *(f"{name}-distributed" for name in LEARNERS))
CENTRALIZED_HUNTERS = 2
_LAM_STEP = 1e-4  # relative, of a central difference

Row = dict[str, Any]


@dataclass(frozen=True)
class Design:
    """The size of the study. The ``versus`` fields are those of BP against sampling."""

    layouts: int = 20
    lams: tuple[float, ...] = (0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0)
    versus_layouts: int = 3
    versus_hunters: tuple[int, ...] = (2, 4, 7, 10)
    versus_lams: tuple[float, ...] = (0.1, 1.0, 3.0)
    iterations: int = 100
    rollouts: int = 2000
    samples: int = 2000


QUICK = Design(
    layouts=4,
    versus_layouts=1,
    versus_hunters=(2, 5, 10),
    versus_lams=(0.1, 1.0),
    rollouts=200,
    samples=500,
)


def paper_game(hunters: int, side: int, seed: int) -> StagHunt:
    """A layout as Kappen, Gómez and Opper draw it: hunters and prey all on distinct cells."""
    rng = np.random.default_rng(seed)
    game = StagHunt.random((side, side), PAPER_HORIZON, hunters, rng=rng)
    free = np.argwhere(~game.has_hare & ~game.has_stag)
    return game.replace(hunters=rng.choice(free, hunters, replace=False).tolist())


def reward_curves(game: StagHunt, lams: tuple[float, ...]) -> tuple[Floats, Floats]:
    """At each λ, p*'s ∂(−log Z)/∂λ = E[r]/λ², and its Var(r)/λ² = −∂E[r]/∂λ."""
    at = np.array(lams)
    near = solve(game, np.outer([1 - _LAM_STEP, 1 + _LAM_STEP], at).ravel())
    below, above = np.reshape([best.expected_reward for best in near], (2, -1))
    return (below + above) / (2 * at**2), (below - above) / (2 * _LAM_STEP * at)


def versus_game(hunters: int, cost: str, seed: int) -> StagHunt:
    """A layout with about ``VERSUS_CELLS`` cells for each hunter."""
    side = round(math.sqrt(VERSUS_CELLS * hunters))
    return StagHunt.random((side, side), VERSUS_HORIZON, hunters, cost=cost, rng=seed)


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


def _versus(
    hunters: int, cost: str, layout: int, lam: float, design: Design, seed: int
) -> list[Row]:
    game = versus_game(hunters, cost, seed)
    budget = Budget(design.iterations, design.rollouts, samples=design.samples)
    where = {"hunters": hunters, "cost": cost, "layout": layout, "layout_rng": seed, "lam": lam}
    centralized = LEARNERS if hunters <= CENTRALIZED_HUNTERS else ()
    rows = [
        where | {"method": method} | run_method(game, lam, method, task_seed(seed, method), budget)
        for method in ("exact", "passive", *VERSUS_METHODS, *centralized)
    ]
    # Most of what bp-coordinated computes is computed while it plays, so one play counts.
    with stopwatch() as seconds:
        solve(game, lam, "bp-coordinated").sample(1, rng=seed)
    return [
        row | {"seconds": seconds()} if row["method"] == "bp-coordinated" else row for row in rows
    ]


def _cliques(hunters: int, layout: int, seed: int) -> list[Row]:
    rows = []
    for cost, horizon in product(COSTS, CLIQUE_HORIZONS):
        try:
            clique = plan(versus_game(hunters, cost, seed).replace(horizon=horizon)).largest_clique
        except TooLargeError:
            clique = math.inf
        where = {"hunters": hunters, "cost": cost, "horizon": horizon, "layout": layout}
        rows.append(where | {"largest_clique": clique})
    return rows


def all_tasks(design: Design, root: int) -> dict[str, Task]:
    """The tasks, under keys whose first word is the table that their rows go to."""
    tasks: dict[str, Task] = {}
    for name, lam, method in product(PICTURED_GAMES, PICTURED_LAMS, PICTURED_METHODS):
        seed = task_seed(root, name)
        tasks[f"pictures {name} {lam} {method}"] = partial(_picture, name, lam, method, seed)
    for (hunters, side), layout in product(PAPER_SETTINGS, range(design.layouts)):
        seed = task_seed(root, "paper", hunters, layout)
        job = partial(_layout, hunters, side, layout, design.lams, seed)
        tasks[f"layouts {hunters} {layout}"] = job
    for hunters, layout in product(design.versus_hunters, range(design.layouts)):
        seed = task_seed(root, "versus", hunters, layout)
        tasks[f"cliques {hunters} {layout}"] = partial(_cliques, hunters, layout, seed)
        lams = design.versus_lams if layout < design.versus_layouts else ()
        for cost, lam in product(COSTS, lams):
            job = partial(_versus, hunters, cost, layout, lam, design, seed)
            tasks[f"versus {hunters} {layout} {cost} {lam}"] = job
    return tasks


def warm_up() -> None:
    """Compile every kernel that the tasks use."""
    _versus(2, "path", 0, 1.0, Design(iterations=2, rollouts=50, samples=50), 0)

"""The Monte Carlo reference: how often its intervals hold the truth, and what large games take.

    python benchmarks/monte_carlo.py [--only coverage paper long many crowd] [--layouts 1]

Large games are solved twice, with other seeds and with the hunters renumbered.
"""

import argparse
import itertools
import time

import numpy as np
from timing import header, row

from klcontrol import StagHunt, plan, solve
from klcontrol.solvers.bounds.programme import best_reward

LAMS, COLDEST = [10, 5, 2, 1, 0.5, 0.2, 0.1], 0.003
FIRST_SEED = 2000  # the method was tuned on lower seeds, and on `crowd`
LARGE = {
    "paper": lambda seed: StagHunt.random((15, 15), 10, 10, cost="path", rng=seed),
    "long": lambda seed: StagHunt.random((20, 20), 20, 10, cost="path", rng=seed),
    "many": lambda seed: StagHunt.random((20, 20), 20, 50, cost="end", rng=seed),
    "crowd": lambda seed: StagHunt.load("crowd").replace(cost="path"),
}


def solvable_games():
    """Random games of many kinds, of which an exact plan is cheap."""
    for seed in itertools.count(FIRST_SEED):
        rng = np.random.default_rng(seed)
        side, hunters = int(rng.integers(6, 16)), int(rng.integers(3, 11))
        rules = {
            "cost": str(rng.choice(["path", "path", "end"])),
            "quorum": int(rng.choice([2, 2, 2, 3])),
            "stag_pays": str(rng.choice(["team", "team", "team", "each"])),
        }
        game = StagHunt.random((side, side), int(rng.integers(5, 13)), hunters, rng=rng, **rules)
        if plan(game, work_limit=5e7).fits:
            yield seed, game


def coverage(n_games=30):
    errors, found, games = [], [], solvable_games()
    while len(found) < n_games * len(LAMS):
        seed, game = next(games)
        sweep = solve(game, LAMS, "monte-carlo", rng=seed)
        if sweep[0].log_z_se:  # else no stag can be caught, and the answer is exact
            found += sweep
            errors += [a.log_z - b.log_z for a, b in zip(sweep, solve(game, LAMS), strict=True)]
    scores = abs(np.array(errors)) / [near.log_z_se for near in found]
    header("pairs", "within 1.96 se", "converged", "largest error", "largest error / se")
    converged, worst = sum(near.converged for near in found), max(map(abs, errors))
    row(len(found), (scores <= 1.96).sum(), converged, f"{worst:.2f}", f"{scores.max():.1f}")


def large(name, seed):
    game, lams, sweeps = LARGE[name](seed), LAMS + [COLDEST] * (name != "paper"), []
    renumbered = game.replace(hunters=np.random.default_rng(seed).permutation(game.hunters))
    wall, cpu = time.perf_counter(), time.process_time()
    for k, each in enumerate([game, renumbered]):
        sweeps.append(solve(each, lams, "monte-carlo", rng=k))
    wall, cpu = (time.perf_counter() - wall) / 2, (time.process_time() - cpu) / 2
    log_z, se = np.array([[(near.log_z, near.log_z_se) for near in s] for s in sweeps]).T
    gaps, errors = abs(log_z[:, 0] - log_z[:, 1]), " and ".join(f"{e:.2f}" for e in se.max(axis=0))
    doubted = sorted({near.lam for sweep in sweeps for near in sweep if not near.converged})
    rewards = f"{sweeps[0][-1].expected_reward:.1f} of {best_reward(game).reward:g}"
    cells = errors, f"{gaps.max():.2f}", doubted or "none", rewards
    row(f"{name}, layout {seed}", f"{wall:.0f} s", f"{cpu:.0f} s", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["coverage", *LARGE])
    parser.add_argument("--layouts", type=int, default=1)
    arguments = parser.parse_args()
    solve(StagHunt.load("duo-path"), 0.1, "monte-carlo", rng=0)  # compiles
    if "coverage" in arguments.only:
        coverage()
    if names := [name for name in LARGE if name in arguments.only]:
        titles = "largest se", "largest gap", "λ not converged", "coldest reward"
        header("game", "time", "CPU time", *titles)
    for name in names:
        for layout in range(1 if name == "crowd" else arguments.layouts):
            large(name, FIRST_SEED + layout)


if __name__ == "__main__":
    main()

"""Grade the natural learner against p*: ``python benchmarks/natural.py [PART] [LAYOUTS]``.

``teams`` is centralized control of 10 and 100 hunters, and ``small`` both controls of two or three.
By default both parts run. Times are CPU seconds.
"""

import sys
import time
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from comparisons import evaluate
from klcontrol import StagHunt, plan, solve
from policy_gradient import CONTROLS, train

LAMS = np.arange(1, 21) / 10
TEAM_LAMS = (0.1, 0.5, 2.0)
SEEDS = 10  # for each preset and λ
CLOSE = 0.05
EXACT_WORK = 1e9  # a layout that takes more to solve is passed over
FIRST_TEAM_LAYOUT = 1000  # the learner was designed on lower seeds

Case = tuple[str, StagHunt, float, str, int]  # a label, the game, λ, the control, a seed


def random_layout(seed: int) -> StagHunt:
    """Two hunters on up to 8×8 or three on up to 6×6, with walls and any of the rules."""
    rng = np.random.default_rng(seed)
    hunters = 2 + seed % 2
    rows, columns = rng.integers(4, 9 if hunters == 2 else 7, size=2).tolist()
    cells = np.column_stack(np.divmod(rng.permutation(rows * columns), columns))
    counts = hunters, rng.integers(1, 6), rng.integers(1, 3), rng.integers(0, 5)
    starts, hares, stags, walls, _ = np.split(cells, np.cumsum(counts))
    hare_reward, stag_reward = (2.0, 10.0) if rng.random() < 0.3 else (1.0, 3.0)
    return StagHunt(
        (rows, columns),
        int(rng.integers(3, 8)),
        starts,
        hares,
        stags,
        walls=walls,
        cost=str(rng.choice(["end", "path"])),
        hare_reward=hare_reward,
        stag_reward=stag_reward,
        quorum=int(rng.integers(2, hunters + 1)),
    )


def small_cases(layouts: int = 160) -> list[Case]:
    games = [
        (name, StagHunt.load(name), lam, seed)
        for name in ("duo", "duo-path")
        for lam in LAMS
        for seed in range(-(-SEEDS * layouts // 160))
    ]
    for seed in range(layouts):
        game, lam = random_layout(seed), (0.1, 0.2, 0.5, 1.0, 2.0)[seed % 5]
        games.append((f"random, {game.n_agents} hunters", game, lam, seed))
    return [(*game[:3], control, game[3]) for control in CONTROLS for game in games]


def team_cases(layouts: int = 7) -> list[Case]:
    """Layouts like ``field`` under both costs, and for every seven one of ten times its size."""
    kinds: list[tuple[str, int, dict[str, Any]]] = [
        ("10 hunters, end cost", layouts, {}),
        ("10 hunters, path cost", layouts, {"cost": "path"}),
        ("100 hunters, end cost", -(-layouts // 7), {"shape": (63, 63), "hunters": 100}),
    ]
    cases: list[Case] = []
    for label, wanted, keys in kinds:
        drawn = ((seed, StagHunt.random(rng=seed, **keys)) for seed in count(FIRST_TEAM_LAYOUT))
        solvable = (pair for pair in drawn if plan(pair[1], work_limit=EXACT_WORK).fits)
        for seed, game in islice(solvable, wanted):
            cases += [(f"{label}, λ = {lam}", game, lam, "centralized", seed) for lam in TEAM_LAMS]
    return cases


def graded(label: str, game: StagHunt, lam: float, control: str, seed: int) -> dict[str, Any]:
    train(game, lam, "natural", control, iterations=1, rollouts=2)  # so that nothing compiles
    start = time.process_time()
    policy = train(game, lam, "natural", control, rng=seed).policy
    seconds, best = time.process_time() - start, solve(game, lam)
    if game.n_agents <= 3:
        score = evaluate(policy, game, lam, reference=best, rng=seed)
        kl, error, same = score.reverse_kl, 0.0, score.regime == best.regime
    else:
        # ``evaluate`` would give so small a sampled KL as a lower bound, which flatters it.
        paths, log_p = policy.sample_with_log_prob(10_000, np.random.default_rng(seed))
        log_best = game.passive.log_prob(paths) + game.payoffs.of_paths(paths) / lam - best.log_z
        kl, error, same = (log_p - log_best).mean(), (log_p - log_best).std() / 100, np.nan
    row = {"kl": kl, "error": error, "close": kl <= CLOSE, "regime": same, "seconds": seconds}
    return {"control": control, "games": label, **row}


def report(cases: list[Case]) -> None:
    table = (
        pd.DataFrame(Parallel(-1)(delayed(graded)(*case) for case in cases))
        .groupby(["control", "games"])
        .agg(
            runs=("kl", "size"),
            median_kl=("kl", "median"),
            worst_kl=("kl", "max"),
            worst_error=("error", "max"),
            close=("close", "mean"),
            right_regime=("regime", "mean"),
            median_seconds=("seconds", "median"),
        )
    )
    print(table.to_string(float_format="{:.3g}".format), flush=True)


if __name__ == "__main__":
    parts = {"teams": team_cases, "small": small_cases}
    for part in sys.argv[1:2] or parts:
        report(parts[part](*map(int, sys.argv[2:])))

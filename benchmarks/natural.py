"""Grade the natural learner against p*: ``python benchmarks/natural.py [LAYOUTS] [SEEDS]``."""

import sys
import time
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from comparisons import evaluate
from klcontrol import StagHunt, solve
from policy_gradient import CONTROLS, train

LAMS = np.arange(1, 21) / 10
CLOSE = 0.05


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


def graded(label: str, game: StagHunt, lam: float, control: str, seed: int) -> dict[str, Any]:
    start = time.perf_counter()
    policy = train(game, lam, "natural", control, rng=seed).policy
    seconds, score = time.perf_counter() - start, evaluate(policy, game, lam, rng=seed)
    return {
        "control": control,
        "games": label,
        "kl": score.reverse_kl,
        "close": score.reverse_kl <= CLOSE,
        "regime": score.regime == solve(game, lam).regime,
        "seconds": seconds,
    }


def main(layouts: int = 160, seeds: int = 10) -> None:
    cases = [
        (name, StagHunt.load(name), lam, seed)
        for name in ("duo", "duo-path")
        for lam in LAMS
        for seed in range(seeds)
    ]
    for seed in range(layouts):
        game, lam = random_layout(seed), (0.1, 0.2, 0.5, 1.0, 2.0)[seed % 5]
        cases.append((f"random, {game.n_agents} hunters", game, lam, seed))
    jobs = [delayed(graded)(*case[:3], control, case[3]) for control in CONTROLS for case in cases]
    table = (
        pd.DataFrame(Parallel(-1)(jobs))
        .groupby(["control", "games"])
        .agg(
            runs=("kl", "size"),
            median_kl=("kl", "median"),
            worst_kl=("kl", "max"),
            close=("close", "mean"),
            right_regime=("regime", "mean"),
            median_seconds=("seconds", "median"),
        )
    )
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

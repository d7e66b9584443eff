"""Run ``klcontrol compare``, with its defaults and one seed, on small random games.

    python benchmarks/random_games.py [GAMES] [FIRST_SEED]

Each run must write its table and report, with floors, and the numbers must be possible ones.
Prints a line for each game, and exits with 1 if any has a fault.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from comparisons.cli import app
from comparisons.methods import Budget, default_methods, floor_class
from klcontrol import StagHunt
from klcontrol.solvers.table import is_exact

TOLERANCE = 1e-6


def random_game(seed):
    """A game, and four values of λ from 0.02 to 2."""
    rng = np.random.default_rng(seed)
    hunters = int(rng.choice([1, 2, 3, 4], p=[0.1, 0.7, 0.12, 0.08]))
    longest = 6 if hunters < 3 else 8 - hunters
    shape = rng.integers([2, 3], longest + 1).tolist()
    cells = rng.permutation(list(np.ndindex(*shape))).tolist()
    walls = [cells.pop() for _ in range(rng.integers(len(cells) // 4 + 1))]
    stags, hares = rng.integers(1, 3), rng.integers(1, 5)
    game = StagHunt(
        shape,
        int(rng.integers(2, longest + 1)),
        [cells[k] for k in rng.integers(len(cells), size=hunters)],
        hares=cells[stags : stags + hares],
        stags=cells[:stags],
        walls=walls,
        cost=str(rng.choice(["end", "path"])),
        hare_reward=float(rng.choice([1, 2])),
        stag_reward=float(rng.choice([3, 5, 10])),
        stag_pays=str(rng.choice(["team", "team", "each"])),
        quorum=int(rng.choice([2, 3], p=[0.5, 0.5] if hunters > 2 else [0.85, 0.15])),
    )
    return game, [0.02, *np.round(10 ** rng.uniform([-1.6, -0.7], [-0.7, 0.2]), 3).tolist(), 2.0]


def faults(game, lams, folder):
    """Compare on a game, in an empty folder, and return what is wrong."""
    game.save(folder / "game.toml")
    arguments = [folder / "game.toml", "--lam", ",".join(map(str, lams)), "--out", folder / "run"]
    arguments += ["--seeds", 1, "--jobs", 1, "--quiet"]
    result = CliRunner().invoke(app, ["compare", *map(str, arguments)])
    if result.exit_code:
        return [f"exit status {result.exit_code}: {result.stderr.strip()}"]
    table = pd.read_csv(folder / "run/results.csv")
    kls, costs = table[["reverse_kl", "forward_kl"]], table["expected_cost"]
    exact = table["method"].map(is_exact)
    least_cost = table["lam"].map(costs[exact].groupby(table["lam"]).first())
    floors = table.reindex(columns=["floor_forward_kl"]).iloc[:, 0]
    methods = default_methods(game)
    with_floors = [method for method in methods if floor_class(method, Budget.vision)]
    slack = TOLERANCE * (1 + kls["reverse_kl"])
    wrong_rows = {
        "a KL is missing or negative": ~(kls >= 0).all(axis=1),
        "a score is not exact": ~table["exact"].astype(bool),
        "exact has a KL": exact & (kls > TOLERANCE).any(axis=1),
        "cost and KL disagree": ~(
            abs((costs - least_cost) / table["lam"] - kls["reverse_kl"]) <= slack
        ),
        "no floor": table["method"].isin(with_floors) & ~(np.isfinite(floors) & (floors >= 0)),
        "below its floor": kls["forward_kl"] < floors - TOLERANCE,
    }
    found = [
        f"{fault}: {table.loc[rows, ['method', 'lam']].to_numpy().tolist()}"
        for fault, rows in wrong_rows.items()
        if rows.any()
    ]
    if set(table["method"]) != set(methods) or len(table) != len(methods) * len(set(lams)):
        found.append("rows are missing")
    if not (folder / "run/report.html").is_file():
        found.append("no report")
    return found


def main(count=100, first=0):
    failed = 0
    for seed in range(first, first + count):
        (game, lams), began = random_game(seed), time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            found = faults(game, lams, Path(folder))
        failed += bool(found)
        seconds = time.perf_counter() - began
        print(f"{seed}: {game!r}, {seconds:.1f} s: {'; '.join(found) or 'ok'}", flush=True)
    print(f"{count - failed} of {count} games are in order.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

"""How far apart the bounds on log Z are: ``python benchmarks/bounds.py [PART ...] [--uai FOLDER]``.

The parts are ``share`` (a thirtieth of the exact plan's work) and ``large`` (the default work, on
games that no exact plan fits). ``--uai`` adds the UAI models of a folder. Times are CPU seconds.
"""

import argparse
import time
from pathlib import Path

from inference import log_z_bounds, plan_elimination, read_uai
from klcontrol import StagHunt, bounds, plan

SHARE = 30
LAMS = [10, 1, 0.1]


def share():
    """Layouts of the paper's size with path cost, whose exact plans take over 1e7."""
    games = {"field-path": StagHunt.load("field-path")}
    games |= {f"seed {seed}": StagHunt.random(cost="path", rng=seed) for seed in range(100, 130)}
    for name, game in games.items():
        if 1e7 < (work := plan(game).work) < 1e11:
            found = bounds(game, 1.0, work / SHARE)
            print(f"{name}: exact work {work:.1e}, {found.lower:.2f} to {found.upper:.2f}")


def large():
    games = {
        "10 on 15×15, T = 10, path": StagHunt.random((15, 15), 10, 10, cost="path", rng=0),
        "10 on 20×20, T = 20, path": StagHunt.random((20, 20), 20, 10, cost="path", rng=0),
        "50 on 20×20, T = 20, end": StagHunt.random((20, 20), 20, 50, rng=0),
        "crowd, path": StagHunt.load("crowd").replace(cost="path"),
    }
    for name, game in games.items():
        start = time.process_time()
        pairs = [f"λ = {b.lam:g}: {b.lower:.1f} to {b.upper:.1f}" for b in bounds(game, LAMS)]
        print(f"{name}: {'; '.join(pairs)}; {time.process_time() - start:.0f} s", flush=True)


def uai(folder):
    for path in sorted(folder.glob("*.uai")):
        graph = read_uai(path, evidence=f"{path}.evid")
        work = plan_elimination(graph).work
        found = log_z_bounds(graph, work_limit=work / SHARE)
        print(
            f"{path.stem}: exact work {work:.1e}, {found.lower:.2f} to {found.upper:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["share", "large"])
    parser.add_argument("--uai", type=Path)
    arguments = parser.parse_args()
    for part in arguments.parts:
        {"share": share, "large": large}[part]()
    if arguments.uai:
        uai(arguments.uai)

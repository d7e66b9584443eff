"""Exact inference beside pyAgrum and opt_einsum.

    python benchmarks/exact.py [GAME ...] [--fresh N] [--uai FOLDER]

Our time runs from a game's keys to its marginals: the game, the graph, the plan and both passes.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
from peers import einsum_log_z, merged, plain_tables, pyagrum_marginals
from timing import capped, describe_machine, duration, header, ratio, row, seconds

from inference import junction_tree, read_uai
from klcontrol import StagHunt, factor_graph, plan, solve

GAMES = ["field", "plains", "marathon", "crowd", "herd"]
SWEEP = np.linspace(0.1, 2, 20)


def like(game, seed):
    """A fresh layout with the sizes and rules of `game`."""
    rules = {key: getattr(game, key) for key in ("cost", "hare_reward", "stag_reward")}
    counts = (len(cells) for cells in (game.hunters, game.hares, game.stags))
    fresh = StagHunt.random(game.shape, game.horizon, *counts, **rules, rng=seed)
    return fresh.replace(name=f"{game.name}, layout {seed}")


def time_pyagrum(graph, wanted, truth):
    sizes, tables, _ = plain_tables(graph)
    tables, wanted, found = merged(tables), [v for v in wanted if v in sizes], {}
    pyagrum_marginals({0: 2}, [([0], np.ones(2))], [0])
    time = seconds(lambda: found.update(pyagrum_marginals(sizes, tables, wanted)))
    agrees = all(np.allclose(found[v], truth[v], atol=1e-8) for v in wanted)
    return time if agrees else f"{duration(time)}, wrong"


def time_einsum(graph, truth):
    _, tables, constant = plain_tables(graph)
    found = [einsum_log_z([([0], np.ones(2))], 0.0)]
    time = seconds(lambda: found.append(einsum_log_z(tables, constant)))
    return time if np.isclose(found[-1], truth, rtol=1e-9) else f"{duration(time)}, wrong"


def time_game(game):
    keys = game.to_dict()
    ours = [seconds(lambda v=lam: solve(StagHunt(**keys), v).marginals) for lam in (1.0, 0.001)]
    log_z = seconds(lambda: solve(StagHunt(**keys), 1.0).log_z)
    best, graph = solve(game, 1.0), factor_graph(game, 1.0)
    positions = {k: name for k, name in enumerate(graph.variables) if name[0] == "x"}
    truth = {k: best.sparse_marginal(t, i)[1] for k, (_, i, t) in positions.items()}
    agrum, einsum = (
        capped(time_pyagrum, graph, truth, truth),
        capped(time_einsum, graph, best.log_z),
    )
    row(
        game.name,
        f"{plan(game).memory / 1e6:.0f} MB",
        *map(duration, (*ours, agrum)),
        ratio(agrum, ours[0]),
        *map(duration, (log_z, einsum)),
        ratio(einsum, log_z),
    )
    return agrum


def time_uai(folder):
    header("model", "klcontrol", "pyAgrum", "ratio")
    ratios = []
    for path in sorted(folder.glob("*.uai")):
        evidence = path.with_name(f"{path.name}.evid")
        graph = read_uai(path, evidence=evidence if evidence.exists() else None)
        ours = seconds(lambda graph=graph: junction_tree(graph).marginals)
        truth = junction_tree(graph).marginals
        theirs = capped(time_pyagrum, graph, truth, truth)
        row(path.stem, duration(ours), duration(theirs), ratio(theirs, ours))
        ratios += [] if isinstance(theirs, str) else [theirs / ours]
    row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.1f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=GAMES)
    parser.add_argument("--fresh", type=int, default=1, help="random layouts beside each game")
    parser.add_argument("--uai", type=Path, help="a folder of .uai models, with .uai.evid files")
    options = parser.parse_args()
    describe_machine()
    solve(StagHunt.load("herd"), 1.0).marginal(1, 0)

    header(
        "game",
        "planned memory",
        "marginals, λ = 1",
        "λ = 0.001",
        "pyAgrum",
        "ratio",
        "log Z",
        "opt_einsum",
        "ratio",
    )
    peer = {}
    for game in map(StagHunt.load, options.games):
        peer[game.name] = time_game(game)
        for seed in range(1, options.fresh + 1):
            time_game(like(game, seed))

    if isinstance(peer.get("field"), float):
        keys = StagHunt.load("field").to_dict()
        ours = seconds(lambda: [best.marginals for best in solve(StagHunt(**keys), SWEEP)])
        header("sweep", "klcontrol", "pyAgrum, 20 solves", "ratio")
        theirs = len(SWEEP) * peer["field"]
        row("field, 20 values of λ", duration(ours), duration(theirs), ratio(theirs, ours))
    if options.uai:
        time_uai(options.uai)


if __name__ == "__main__":
    main()

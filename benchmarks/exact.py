"""Exact inference beside pyAgrum, opt_einsum and a recursion in NumPy.

    python benchmarks/exact.py [GAME ...] [--fresh N] [--uai FOLDER] [--only PART]

Our time runs from a game's keys to its marginals: the game, the graph, the plan and both passes.
"""

import argparse
import statistics
import time
import tracemalloc
from pathlib import Path

import numpy as np
from peers import einsum_log_z, merged, numpy_log_z, plain_tables, pyagrum_marginals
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
    taken = seconds(lambda: found.update(pyagrum_marginals(sizes, tables, wanted)))
    agrees = all(np.allclose(found[v], truth[v], atol=1e-8) for v in wanted)
    return taken if agrees else f"{duration(taken)}, wrong"


def time_einsum(graph, truth):
    _, tables, constant = plain_tables(graph)
    found = [einsum_log_z([([0], np.ones(2))], 0.0)]
    taken = seconds(lambda: found.append(einsum_log_z(tables, constant)))
    return taken if np.isclose(found[-1], truth, rtol=1e-9) else f"{duration(taken)}, wrong"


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


def few_hunters():
    marathon = StagHunt.load("marathon")
    return [
        marathon.replace(horizon=200, name="4 hunters on 5×5, T = 200"),
        StagHunt.random((8, 8), 50, 3, cost="path", rng=0).replace(name="3 on 8×8, T = 50"),
        StagHunt.random((15, 15), 300, 2, cost="path", rng=0).replace(name="2 on 15×15, T = 300"),
        marathon.replace(hunters=[*marathon.hunters, (0, 0)], name="5 on 5×5, T = 20"),
        StagHunt.random((100, 100), 1000, 1, cost="path", rng=0).replace(
            name="1 on 100×100, T = 1000"
        ),
    ]


def peak_memory(job):
    tracemalloc.start()
    try:
        job()
        return f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
    finally:
        tracemalloc.stop()


def time_recursion(game):
    keys, found = game.to_dict(), {}

    def best(lam=1.0):
        return solve(StagHunt(**keys), lam, memory_limit="1 GB")

    def everything():
        solution = best()
        return solution.summary(), solution.sample(1000, rng=0)

    ours, cold = (seconds(lambda lam=lam: best(lam).log_z) for lam in (1.0, 0.001))
    theirs = seconds(lambda: found.update(log_z=numpy_log_z(game, 1.0)))
    time.sleep(0.5)  # BLAS's threads spin for a while
    assert np.isclose(found["log_z"], best().log_z, rtol=1e-9, atol=1e-9)
    everything()
    memory = peak_memory(best), peak_memory(everything), f"{best().plan.memory / 1e6:.0f} MB"
    row(game.name, *map(duration, (ours, theirs)), ratio(theirs, ours), duration(cold), *memory)


def time_large_trees(fresh):
    square = np.random.default_rng(0).random((2000, 2000))
    rate = len(square) ** 3 / seconds(lambda: square @ square)
    time.sleep(0.5)
    field_path = StagHunt.load("field-path")
    header("game", "log Z", "λ = 0.001", "marginals", "planned memory")
    for game in (field_path, *(like(field_path, seed) for seed in range(1, fresh + 1))):
        if not (chosen := plan(game)).fits:
            row(game.name, "refused", "", "", "")
            continue
        times = [seconds(lambda v=lam, g=game: solve(g, v).log_z) for lam in (1.0, 0.001)]
        times.append(seconds(lambda game=game: solve(game, 1.0).marginals))
        row(game.name, *map(duration, times), f"{chosen.memory / 1e6:.0f} MB")
    print(f"\nThe machine's matrix product does {rate:.2g} terms a second.")
    layouts = [StagHunt.random((15, 15), 10, 10, cost="path", rng=seed) for seed in range(500, 580)]
    fitting = sum(plan(game).fits for game in layouts)
    print(f"Ten hunters on 15×15 with path cost: {fitting} of {len(layouts)} layouts fit.")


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
    parser.add_argument("--only", choices=["recursion", "large", "libraries"])
    options = parser.parse_args()
    describe_machine()
    solve(StagHunt.load("herd"), 1.0).marginal(1, 0)
    if options.only in (None, "recursion"):
        memory = ("memory: log Z", "summary and samples", "planned")
        header("game, with path cost", "log Z, λ = 1", "NumPy", "ratio", "λ = 0.001", *memory)
        for game in few_hunters():
            for seed in range(1, options.fresh + 1):
                time_recursion(like(game, seed))
    if options.only in (None, "large"):
        time_large_trees(options.fresh)
    if options.only in (None, "libraries"):
        time_libraries(options)


def time_libraries(options):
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

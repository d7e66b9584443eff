"""Loopy BP beside PGMax and pyAgrum, and how often it converges.

    python benchmarks/bp.py [GAME ...] [--skip-rates]

PGMax is given the fewest rounds that bring every position marginal within 1e-4 of the fixed point
at λ = 1, and is timed already compiled, without building its model. pyAgrum stops by a rule of its
own, which is tightened as far as it goes; its error is shown.
Our time runs from a game's keys to the marginals at the default, tighter tolerance. All three
give marginals over the reachable cells.
"""

import argparse
import resource
import time

import numpy as np
from peers import pgmax_runner, plain_tables, pyagrum_loopy
from timing import capped, describe_machine, duration, header, ratio, row, seconds

from comparisons import evaluate
from inference import FactorGraph, loopy_bp
from klcontrol import StagHunt, factor_graph, solve

GAMES = ["field", "field-path", "plains"]
TOLERANCE = 1e-4
MOST_ROUNDS = 512
LAYOUTS = 100


def error(found, truth):
    return max(abs(found[v][: len(true)] - true).max() for v, true in truth.items())


def fewest_rounds(job_for, truth):
    """Double the rounds until the marginals are right, then bisect to within an eighth."""

    def enough(rounds):
        return error(job_for(rounds)(), truth) <= TOLERANCE

    high = 8
    while not enough(high):
        if (high := 2 * high) > MOST_ROUNDS:
            return None
    low = high // 2
    for _ in range(3):
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def time_pgmax(graph, truth):
    compiled = pgmax_runner(graph)
    for damping in (0.0, 0.5):
        if rounds := fewest_rounds(lambda n, d=damping: compiled(n, d), truth):
            job = compiled(rounds, damping)
            job()
            return seconds(job), f"{rounds} rounds, damping {damping}"
    return "another fixed point, or none"


def time_pyagrum(graph, truth):
    sizes, tables, _ = plain_tables(graph)
    found = {}
    time = seconds(lambda: found.update(pyagrum_loopy(sizes, tables, truth)))
    return time, f"off by {error(found, truth):.0e}"


def time_game(game):
    keys, graph = game.to_dict(), factor_graph(game, 1.0)
    ours = seconds(lambda: solve(StagHunt(**keys), 1.0, "bp").node_probabilities)
    fixed = solve(game, 1.0, "bp", tolerance=1e-10)
    names = enumerate(graph.variables)
    truth = {k: fixed.sparse_marginal(name[2], name[1])[1] for k, name in names if name[0] == "x"}
    peers = [capped(peer, graph, truth) for peer in (time_pgmax, time_pyagrum)]
    fastest = min((peer[0] for peer in peers if not isinstance(peer, str)), default="")
    shown = [
        peer if isinstance(peer, str) else f"{duration(peer[0])} ({peer[1]})" for peer in peers
    ]
    rounds = solve(game, 1.0, "bp").iterations
    row(game.name, f"{duration(ours)} ({rounds} rounds)", *shown, ratio(fastest, ours))


def distance_from_pgmax():
    """The largest gap between the two fixed points, on random grids with three-state variables."""
    rng, side, gaps = np.random.default_rng(0), 4, []
    for _ in range(5):
        graph = FactorGraph(dict.fromkeys(range(side * side), 3))
        for v in range(side * side):
            for other in [v + 1] * (v % side < side - 1) + [v + side] * (v + side < side * side):
                graph.add_factor([v, other], 0.7 * rng.normal(size=(3, 3)), log=True)
        gaps.append(error(pgmax_runner(graph)(300, 0.5)(), loopy_bp(graph).marginals))
    return max(gaps)


def thousand_hunters():
    solve(StagHunt.load("duo"), 1.0, "bp")
    start = time.perf_counter()
    found = solve(StagHunt.random((300, 300), 10, 1000, cost="path", rng=0), 1.0, "bp")
    found.sparse_marginal(10, 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return (
        duration(time.perf_counter() - start),
        found.iterations,
        found.converged,
        f"{peak / 1e9:.1f} GB",
    )


def convergence_rates():
    lams = [10, 1, 0.3, 0.1, 0.01, 0.001]
    header(f"converged of {LAYOUTS} (median rounds)", *(f"λ = {lam:g}" for lam in lams))
    for cost in ("end", "path"):
        games = [StagHunt.random(cost=cost, rng=1000 + seed) for seed in range(LAYOUTS)]
        runs = np.array(
            [[(s.converged, s.iterations) for s in solve(g, lams, "bp")] for g in games]
        )
        cells = zip(runs[..., 0].sum(axis=0), np.median(runs[..., 1], axis=0), strict=True)
        row(f"{cost} cost", *(f"{count} ({rounds:.0f})" for count, rounds in cells))


def coordination_gain():
    games = [StagHunt.random(rng=1000 + seed) for seed in range(LAYOUTS)]
    header("mean reverse KL at λ = 0.1", "nats", "standard error over layouts")
    for method in ("bp", "bp-coordinated"):
        # From the cost, since a sampled KL near 0 is reported as a lower bound.
        costs = [evaluate(solve(g, 0.1, method), g, 0.1, rng=0).expected_cost for g in games]
        kls = np.divide(costs, 0.1) + [solve(g, 0.1).log_z for g in games]
        row(method, f"{np.mean(kls):.1f}", f"{np.std(kls, ddof=1) / len(kls) ** 0.5:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=GAMES)
    parser.add_argument("--skip-rates", action="store_true", help="only the timings")
    options = parser.parse_args()
    describe_machine()
    header("game", "klcontrol", "PGMax", "pyAgrum", "ratio to the faster")
    for name in options.games:
        time_game(StagHunt.load(name))
    print(f"\nLargest gap to PGMax on random grids: {capped(distance_from_pgmax):.0e}")
    header("1,000 hunters on 300×300, path cost", "rounds", "converged", "peak memory")
    row(*capped(thousand_hunters))
    if not options.skip_rates:
        convergence_rates()
        coordination_gain()


if __name__ == "__main__":
    main()

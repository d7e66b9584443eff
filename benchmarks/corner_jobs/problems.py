"""Problems with a horizon that are no plain stag hunt."""

from functools import partial

import networkx as nx
import numpy as np

from comparisons import diagnose, evaluate, floor, plot_occupancy, plot_trajectories, policy_value
from corner_jobs.user import LAM, command, drawn, passive, saved
from klcontrol import (
    MoveReward,
    NoCollisions,
    Problem,
    QuorumReward,
    StagHunt,
    StateReward,
    bounds,
    solve,
)
from klcontrol.examples import blocks_world
from policy_gradient import train


def roads(n, rng):
    """A connected map with named places, at which one can wait, and a toll on some roads."""
    graph = nx.connected_watts_strogatz_graph(n, 4, 0.05, seed=int(rng.integers(2**31)))
    graph = nx.relabel_nodes(graph, "place {}".format)
    tolls = MoveReward({road: -rng.random() for road in list(graph.edges)[::3]})
    graph.add_edges_from((place, place) for place in list(graph))
    return graph, list(graph), tolls


def inputs(seed):
    rng = np.random.default_rng(seed)
    country, towns, tolls = roads(3000, rng)
    tour = Problem(country, towns[:1], 30, [tolls, StateReward(rng.normal(size=3000))])
    depot, bays, tolls = roads(24, rng)
    goals = [StateReward({bays[8 * k + 7]: 4.0}, agents=[k], times=[-1]) for k in range(3)]
    city, places, fares = roads(200, rng)
    meetings = [QuorumReward(place, 6.0, times=[-1]) for place in places[5::20]]
    return {
        "1 on 3,000 nodes, T=30": tour,
        "3 robots on 24 nodes, T=8": Problem(depot, bays[::8], 8, [tolls, *goals, NoCollisions()]),
        "20 on 200 nodes, T=6": Problem(city, places[::10], 6, [fares, *meetings]),
        "2 and a wandering stag on 6×6, T=8": StagHunt.random(
            (6, 6), 8, 2, cost="path", stags_wander=True, rng=rng
        ),
        "10 blocks on 5 sites, T=15": blocks_world((2,) * 5, 15),
    }


def jobs(problem, folder):
    best, (file, source), mine = solve(problem, LAM), saved(problem, folder), passive(problem)
    paths, known = best.sample(100, rng=0), {"reference": best, "rng": 0}
    least = partial(floor, problem, LAM, **known)

    def learned(method):
        return evaluate(train(problem, LAM, method, rng=0).policy, problem, LAM, **known)

    report = ("--lam", LAM, "--methods", "exact,passive", "--jobs", 1, "--out", folder / "run")
    return {
        "solve, with the summary": lambda: str(solve(problem, LAM)),
        "1,000 demonstrations": lambda: best.demonstrations(1000, rng=0).rewards.sum(1).mean(),
        "Monte Carlo, with the summary": lambda: str(solve(problem, LAM, "monte-carlo", rng=0)),
        "bounds": lambda: bounds(problem, LAM),
        "evaluate a callable": lambda: evaluate(mine, problem, LAM, **known),
        "diagnose a callable": lambda: diagnose(mine, problem, LAM, **known).by_time.sum(),
        "a callable's values of 10 states": lambda: policy_value(
            mine, problem, LAM, 2, paths[:10, 2], rng=0
        ),
        "forward floor: independent": lambda: least("independent"),
        "reverse floor: own-state": lambda: least("own-state", direction="reverse"),
        "train and grade `natural`": lambda: learned("natural"),
        "train and grade `z-learning`": lambda: learned("z-learning"),
        "plot 20 trajectories": drawn(plot_trajectories, problem, paths[:20]),
        "plot occupancy": drawn(plot_occupancy, mine, problem, LAM, reference=best),
        "`klcontrol compare --policy`": command(
            "compare", file, *report, "--policy", source, "--overwrite"
        ),
    }

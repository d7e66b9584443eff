"""Problems without a horizon: up to an exit, with a discount, and on average."""

import math

import numpy as np

from comparisons import compare, evaluate, plot_occupancy, policy_value
from corner_jobs.problems import roads
from corner_jobs.user import LAM, brief, command, drawn, passive, saved
from klcontrol import NoCollisions, Problem, StagHunt, StateReward, solve
from policy_gradient import train


def inputs(seed):
    rng = np.random.default_rng(seed)
    country, towns, tolls = roads(3000, rng)
    fares = [tolls, StateReward(-rng.random(3000))]
    depot, bays, tolls = roads(100, rng)
    gains = [tolls, StateReward(rng.normal(size=100)), NoCollisions()]
    return {
        "exit, 3,000 nodes": Problem(country, towns[:1], math.inf, fares, exits=towns[900::1000]),
        "discount, 2 robots on 100 nodes": Problem(
            depot, bays[::50], math.inf, gains, discount=0.98
        ),
        "3 hunters on 6×5": StagHunt.random((6, 5), math.inf, 3, rng=rng),
        "2 and a wandering stag on 4×4": StagHunt.random(
            (4, 4), math.inf, 2, stags_wander=True, rng=rng
        ),
    }


def jobs(problem, folder):
    best, (file, _), mine = solve(problem, LAM), saved(problem, folder), passive(problem)
    positions = best.sample(1000, 3, rng=0)[:, -1]
    return {
        "solve": lambda: solve(problem, LAM),
        "solve, with the summary": lambda: str(solve(problem, LAM)),
        "the same at λ = 0.01": lambda: str(solve(problem, 0.01)),
        "sample 100": lambda: best.sample(100, rng=0).shape,
        "p*'s values of 1,000 states": lambda: best.value(0, positions).mean(),
        "evaluate a callable": lambda: evaluate(mine, problem, LAM, reference=best),
        "a callable's values of 10 states": lambda: policy_value(
            mine, problem, LAM, 0, positions[:10]
        ),
        "train and grade `z-learning`": lambda: evaluate(
            train(problem, LAM, "z-learning", rng=0).policy, problem, LAM, reference=best
        ),
        "compare, exact and passive": lambda: brief(compare(problem, LAM, "exact,passive", jobs=1)),
        "plot occupancy": drawn(plot_occupancy, best, problem, LAM, reference=best),
        "`klcontrol solve`": command("solve", file, "--lam", LAM),
    }

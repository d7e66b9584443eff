"""Endless problems beside SciPy, in CPU seconds: python benchmarks/stationary.py [SIDE] [KIND ...]

The kinds are exit, average, discounted and hunt. SciPy is given its matrix ready made, and our time
includes the plan. At the default side of 1000 all four take about two minutes.
"""

import math
import sys
import time
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigs, spsolve

from klcontrol import Problem, StagHunt, StateReward, solve


def walk(side):
    line = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[-1, 1])
    links = sparse.kronsum(line, line) + sparse.eye_array(side**2)
    return (sparse.diags_array(1 / links.sum(axis=1)) @ links).tocsr()


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def report(name, problem, lam, rival, rival_name):
    (best, ours), (cost, theirs) = timed(solve, problem, lam), timed(rival)
    print(
        f"{name}, λ = {lam:g}: {best.cost:.10g} ± {best.cost_error:.0e} in {ours:.1f} s;", end=" "
    )
    print(f"{rival_name} {cost:.10g} in {theirs:.1f} s", flush=True)
    return best


def first_exit(side):
    q, lams = walk(side), [1000, 100, 30, 1, 0.001]
    problem = Problem(q, [0], math.inf, [StateReward(-np.ones(side**2))], exits=[side**2 - 1])
    weights = q * math.exp(-1 / lams[0])
    matrix = (sparse.eye_array(side**2 - 1) - weights[:-1, :-1]).tocsc()
    to_exit = weights[:-1, [-1]].toarray().ravel()
    report(
        "exit", problem, lams[0], lambda: -lams[0] * np.log(spsolve(matrix, to_exit)[0]), "spsolve"
    )
    print(f"exit, {len(lams)} values of λ: {timed(solve, problem, lams)[1] / len(lams):.1f} s each")


def two_rewards(side):
    rewards = np.zeros(side**2)
    rewards[[side // 2 * (side + 1), 7]] = 1.0, 0.9
    return rewards


def average(side, lam=0.5):
    q, rewards = walk(side), two_rewards(side)
    matrix = (q * np.exp(rewards / lam)).tocsc()

    def shifted():
        root = eigs(matrix, 1, sigma=matrix.sum(axis=1).max(), return_eigenvectors=False)[0]
        return -lam * np.log(root.real)

    report("average", Problem(q, [0], math.inf, [StateReward(rewards)]), lam, shifted, "eigs")


def discounted(side, lam=0.5, discount=0.95):
    q, rewards = walk(side), two_rewards(side)

    def iterated():
        values, change = np.zeros(side**2), math.inf
        while change > 1e-12:
            after = np.log(q @ np.exp(rewards / lam + discount * values))
            values, change = after, abs(after - values).max()
        return -lam * values[0]

    problem = Problem(q, [0], math.inf, [StateReward(rewards)], discount=discount)
    report("discounted", problem, lam, iterated, "iteration on a CSR matrix")


def hunt(side, lam=1.0):
    side = max(round(side ** (1 / 3)), 3)
    game, q = StagHunt.random((side, side), math.inf, 3, 3, 1, rng=0), walk(side)
    shape = (side**2,) * 3
    gains = np.exp(game.reward(1, np.indices(shape).reshape(3, -1).T) / lam)

    def step(z):
        return reduce(lambda table, _: (q @ table.reshape(side**2, -1)).T, shape, gains * z).ravel()

    def arnoldi():
        operator = LinearOperator((len(gains),) * 2, step, dtype=float)
        return -lam * np.log(eigs(operator, 1, return_eigenvectors=False)[0].real)

    best = report("three hunters", game, lam, arnoldi, "eigs, factored")
    print(f"three hunters, the summary: {timed(best.summary)[1]:.1f} s more")
    cold, seconds = timed(solve, game, 0.001)
    print(f"three hunters, λ = 0.001: {cold.cost:.10g} ± {cold.cost_error:.0e} in {seconds:.1f} s")


if __name__ == "__main__":
    kinds = {"exit": first_exit, "average": average, "discounted": discounted, "hunt": hunt}
    for side in (5, 30):  # compile both ways of solving
        solve(Problem(walk(side), [0, 1][: 1 + (side > 5)], math.inf, discount=0.5), 1.0)
    solve(StagHunt.load("duo-path").replace(horizon=math.inf), 0.1).summary()
    for kind in sys.argv[2:] or kinds:
        kinds[kind](int(sys.argv[1]) if sys.argv[1:] else 1000)

"""Steps a second of the environments, and the time that demonstrations take.

A step is one joint move of one game. Resets are timed but not counted, and neither is the step on
which the vector environment restarts. Times are CPU seconds: the best of several short runs.
Run it with ``--loop`` to time the PettingZoo loop alone, as is needed on an older checkout.
"""

import sys
import time

import numpy as np
from timing import describe_machine, header, row

from klcontrol import StagHunt, environment, solve

GAMES, N = ("duo", "maze", "field", "field-path"), 1024


def rate(episode, steps, runs=15, seconds=0.02):
    """Steps a second, where ``episode()`` makes so many."""
    episode()
    best = 0.0
    for _ in range(runs):
        start, count = time.process_time(), 0
        while (spent := time.process_time() - start) < seconds:
            episode()
            count += steps
        best = max(best, count / spent)
    return best


def loop_rate(game, **options):
    env = environment.StagHuntEnv(game, **options)
    moves = np.random.default_rng(0).integers(5, size=(game.horizon, game.n_agents))
    actions = [dict(zip(env.possible_agents, step, strict=True)) for step in moves.tolist()]

    def episode():
        env.reset()
        for step in actions:
            env.step(step)

    return rate(episode, game.horizon)


def vector_rate(games, **options):
    env = environment.VectorStagHunt(games, N, **options)
    horizon, n_hunters = env.games[0].horizon, env.games[0].n_agents
    actions = np.random.default_rng(0).integers(5, size=(horizon + 1, N, n_hunters))
    env.reset(seed=0)

    def episode():
        for step in actions:
            env.step(step)

    return rate(episode, N * horizon)


def compare_rates(name, games, **options):
    loop, vector = loop_rate(games[0], **options), vector_rate(games, **options)
    shown = ", ".join(f"{key}={value}" for key, value in options.items())
    row(name, shown, f"{loop:,.0f}", f"{vector:,.0f}", f"{vector / loop:.0f}×")


def main():
    describe_machine()
    games = {name: StagHunt.load(name) for name in GAMES}
    if "--loop" in sys.argv:
        header("game", "loop")
        for name, game in games.items():
            row(name, f"{loop_rate(game):,.0f}")
        return
    header("game", "options", "loop", f"vector, n = {N:,}", "ratio")
    for name, game in games.items():
        compare_rates(name, [game])
        compare_rates(name, [game], observation="flat", lam=0.5)
    for name in ("duo", "field"):
        compare_rates(name, [games[name]], observation="planes")
    layouts = [StagHunt.random((5, 5), 4, 2, rng=seed) for seed in range(1000)]
    compare_rates("1,000 layouts like duo", layouts)

    header("game", "demonstrations", "CPU seconds")
    for name, n in (("duo", 100_000), ("field", 1000), ("field", 10_000)):
        best = solve(games[name], 0.5)
        best.demonstrations(10, rng=0)
        start = time.process_time()
        best.demonstrations(n, rng=0)
        row(name, f"{n:,}", f"{time.process_time() - start:.2f}")


if __name__ == "__main__":
    main()

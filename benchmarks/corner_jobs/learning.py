"""What a learner's author uses on stag hunts: adapters, environments, floors and run folders."""

from functools import partial

import numpy as np

from comparisons import compare, evaluate, evaluate_log, floor, load_results
from corner_jobs.user import LAM, brief, command, fit_passive, random_hunts, saved, uniform
from klcontrol import autoregressive_policy, history_policy, mixture, observation_policy, solve
from klcontrol.environment import CentralStagHunt, VectorStagHunt
from policy_gradient import train

SIZES = {
    "2 on 6×6, T=5": ((6, 6), 5, 2, "end"),
    "3 on 6×6, T=9, path": ((6, 6), 9, 3, "path"),
    "30 on 36×36, T=8": ((36, 36), 8, 30, "end"),
}
STEPS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
FORWARD = ("stationary", "independent", "own-state", "centralized", "distributed")


def inputs(seed):
    return random_hunts(SIZES, seed)


def habit(t, paths):
    last_step = paths[:, -1] - paths[:, max(t - 1, 0)]
    return (last_step[:, :, None] == STEPS).all(axis=-1) * 1.0


def imitate(t, positions, earlier):
    return np.eye(5)[earlier[:, -1:]].sum(axis=1)


def episodes(env):
    """Play each of a vector's games once at random, and return it with its log."""
    env.reset(seed=0)
    for _ in range(env.games[0].horizon):
        env.record_probabilities(np.full((*env.action_space.shape, 5), 0.2))
        env.step(env.action_space.sample())
    return env


def central_episodes(game, n):
    env = CentralStagHunt(game, observation="flat", lam=LAM)
    for episode in range(n):
        env.reset(seed=episode)
        for _ in range(game.horizon):
            env.step(env.action_space.sample())


def jobs(game, folder):
    best, (file, source), run = solve(game, LAM), saved(game, folder), folder / "run"
    positions = best.sample(1000, rng=0)[:, 2]
    moves = best.policy.act(2, positions, rng=0)
    games = [game.replace(hunters=cells) for cells in positions[:3]]
    grade = partial(evaluate, problem=game, lam=LAM, reference=best, rng=0)
    least = partial(floor, game, LAM, reference=best, rng=0)
    observing = observation_policy(
        lambda seen: seen[:, :5], observation="flat", batched=True, logits=True
    )
    mine = {"learners": {"mine": fit_passive}, "jobs": 1}
    report = ("--lam", LAM, "--methods", "exact", "--seeds", 1, "--jobs", 1, "--out", run)
    return {
        "p*'s Q-values of 1,000 moves": lambda: best.q_values(2, positions, moves).mean(),
        "1,000 demonstrations": lambda: best.demonstrations(1000, rng=0).rewards.sum(1).mean(),
        "evaluate a history policy": lambda: grade(history_policy(habit, logits=True)),
        "evaluate an autoregressive one": lambda: grade(
            autoregressive_policy(imitate, logits=True)
        ),
        "evaluate a mixture with p*": lambda: grade(mixture([best, uniform])),
        "evaluate observations on 3 games": lambda: evaluate(observing, games, LAM, rng=0),
        "record and grade 1,000 episodes": lambda: evaluate_log(
            episodes(VectorStagHunt(game, 1000, record=True)), game, LAM, reference=best
        ),
        "64 episodes of planes on 3 games": lambda: episodes(
            VectorStagHunt(games, 64, observation="planes", lam=LAM, record=True)
        ),
        "100 central episodes": lambda: central_episodes(game, 100),
        **{f"forward floor: {name}": partial(least, name) for name in FORWARD},
        **{f"reverse floor: {name}": partial(least, name, direction="reverse") for name in FORWARD},
        "train and grade `natural`": lambda: grade(train(game, LAM, "natural", rng=0).policy),
        "compare an own learner": lambda: brief(compare(game, LAM, ["exact"], 1, **mine)),
        "`klcontrol compare --learner`": command(
            "compare", file, *report, "--learner", source, "--overwrite"
        ),
        "`load_results`": lambda: brief(load_results(run)),
        "`klcontrol report`": command("report", run),
    }

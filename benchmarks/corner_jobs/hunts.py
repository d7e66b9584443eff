"""Solving, sampling and grading stag hunts."""

import comparisons
from corner_jobs.user import LAM, command, drawn, random_hunts, saved, uniform
from inference import junction_tree, read_uai, write_uai
from klcontrol import StagHunt, critical_lambda, factor_graph, plan, solve
from klcontrol.environment import StagHuntEnv
from policy_gradient import train

SIZES = {
    "2 on 6×6, T=5": ((6, 6), 5, 2, "end"),
    "3 on 6×6, T=30, path": ((6, 6), 30, 3, "path"),
    "12 on 22×22, T=10": ((22, 22), 10, 12, "end"),
    "200 on 150×150, T=10": ((150, 150), 10, 200, "end"),
}


def inputs(seed):
    return random_hunts(SIZES, seed)


def play(game, steps):
    env = StagHuntEnv(game)
    for step in range(steps):
        if step % game.horizon == 0:
            env.reset(seed=step)
        env.step(dict.fromkeys(env.agents, step % 5))


def jobs(game, folder):
    best, bp = solve(game, LAM), solve(game, LAM, "bp")
    paths, t = best.sample(1000, rng=0), game.horizon // 2
    (file, source), log, model = saved(game, folder), folder / "log.csv", folder / "model.uai"
    comparisons.write_log(log, paths, game)
    write_uai(factor_graph(game.replace(hunters=game.hunters[:12]), LAM), model)
    short = {"iterations": 10, "rollouts": 200, "rng": 0}
    report = ("--lam", "0.3,1", "--methods", "exact,bp", "--out", folder / "run", "--overwrite")
    return {
        "load the game file": lambda: StagHunt.load(file),
        "plan": lambda: plan(game),
        "solve, with marginals": lambda: solve(game, LAM).marginals,
        "solve, with the regime": lambda: solve(game, LAM).regime,
        "solve, with the whole summary": lambda: solve(game, LAM).summary(),
        "solve by BP, with the summary": lambda: solve(game, LAM, "bp").summary(),
        "most probable path": best.most_probable_path,
        "critical λ": lambda: critical_lambda(game),
        "sample 1,000": lambda: best.sample(1000, rng=0),
        "log_prob of 1,000": lambda: best.log_prob(paths),
        "p* acts in 1 state": lambda: best.policy.act(t, paths[:1, t], rng=0),
        "p* acts in 1,000 states": lambda: best.policy.act(t, paths[:, t], rng=0),
        "p*'s values of 1,000 states": lambda: best.value(t, paths[:, t]),
        "BP samples 1,000": lambda: bp.sample(1000, rng=0),
        "bp-coordinated samples 30": lambda: solve(game, LAM, "bp-coordinated").sample(30, rng=0),
        "evaluate BP": lambda: comparisons.evaluate(bp, game, LAM, reference=best),
        "evaluate a callable": lambda: comparisons.evaluate(
            uniform, game, LAM, rng=0, reference=best
        ),
        "diagnose a callable": lambda: comparisons.diagnose(
            uniform, game, LAM, rng=0, reference=best
        ),
        "a callable's values of 10 states": lambda: comparisons.policy_value(
            uniform, game, LAM, t, paths[:10, t], rng=0
        ),
        "grade a CSV log of 1,000": lambda: comparisons.evaluate_log(
            log, game, LAM, reference=best
        ),
        "read and solve a UAI file (≤ 12 hunters)": lambda: (
            junction_tree(read_uai(model)).marginals
        ),
        "train distributed CE, 10 × 200": lambda: train(game, LAM, "ce", "distributed", **short),
        "1,000 environment steps": lambda: play(game, 1000),
        "plot 20 trajectories": drawn(comparisons.plot_trajectories, game, paths[:20]),
        "plot occupancy": drawn(comparisons.plot_occupancy, bp, game, LAM),
        "`klcontrol plan`": command("plan", file),
        "`klcontrol solve`": command("solve", file, "--lam", LAM),
        "`klcontrol evaluate`": command(
            "evaluate", file, "--lam", LAM, "--policy", f"{source}:policy"
        ),
        "`klcontrol compare`, exact and BP at 2 λ": command("compare", file, *report),
    }

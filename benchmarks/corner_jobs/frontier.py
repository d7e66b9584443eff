"""Monte Carlo and bounds, on hunts with an exact plan and without."""

from comparisons import evaluate
from corner_jobs.user import LAM, command, random_hunts, saved
from klcontrol import bounds, plan, solve

SIZES = {
    "3 on 6×6, T=9, path": ((6, 6), 9, 3, "path"),
    "30 on 36×36, T=8": ((36, 36), 8, 30, "end"),
    "8 on 9×9, T=12, path": ((9, 9), 12, 8, "path"),
}


def inputs(seed):
    return random_hunts(SIZES, seed)


def jobs(game, folder):
    bp, (file, _) = solve(game, LAM, "bp"), saved(game, folder)
    return {
        "solve exactly": lambda: solve(game, LAM).log_z,
        "Monte Carlo, with the summary": lambda: str(solve(game, LAM, "monte-carlo", rng=0)),
        "bounds": lambda: bounds(game, LAM),
        "evaluate BP, by the default reference": lambda: evaluate(bp, game, LAM, rng=0),
        "`klcontrol solve --method monte-carlo`": (
            command("solve", file, "--lam", LAM, "--method", "monte-carlo")
            if plan(game).fits
            else None
        ),
        "`klcontrol bounds`": command("bounds", file, "--lam", LAM) if plan(game).fits else None,
    }

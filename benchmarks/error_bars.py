"""How often sampled scores are right, on games and policies whose exact score is known.

    python benchmarks/error_bars.py

An estimate is right if the truth is within 1.96 standard errors, a lower bound if it is below it.
"""

from functools import partial

from timing import header, row

from comparisons import evaluate
from klcontrol import StagHunt, solve
from policy_gradient import train

RUNS, SAMPLES = 100, 1000
LAMS = (0.05, 0.1, 1.0)


def tally(scores, truth, name):
    right = bounds = 0
    for score in scores:
        is_bound = getattr(score, f"{name}_kind") == "lower bound"
        gap = getattr(score, name + "_lower" * is_bound) - getattr(truth, name)
        right += gap <= 1e-9 if is_bound else abs(gap) <= 1.96 * getattr(score, f"{name}_se")
        bounds += is_bound
    return f"{right} ({bounds})"


def main():
    titles = (f"{direction}, λ = {lam:g}" for lam in LAMS for direction in ("reverse", "forward"))
    header(f"right of {RUNS} (lower bounds)", *titles)
    for name, method in [("duo", "bp"), ("duo-path", "bp"), ("duo", "ce"), ("field", "bp")]:
        game, cells = StagHunt.load(name), []
        for lam in LAMS:
            policy = solve(game, lam, "bp") if method == "bp" else train(game, lam, method, rng=0)
            grade = partial(evaluate, policy, game, lam, reference=solve(game, lam))
            truth, scores = (
                grade(),
                [grade(exact=False, samples=SAMPLES, rng=k) for k in range(RUNS)],
            )
            cells += [tally(scores, truth, kl) for kl in ("reverse_kl", "forward_kl")]
        row(f"{method} on {name}", *cells)


if __name__ == "__main__":
    main()

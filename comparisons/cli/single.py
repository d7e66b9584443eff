"""The commands for one game and one policy: solve, bounds, plan, evaluate and train."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import comparisons
import klcontrol
from comparisons.cli import options as takes
from comparisons.cli.running import show, working
from klcontrol.solvers.table import SOLVERS
from policy_gradient.learners.table import METHODS


def solve(
    game: takes.Game,
    lam: takes.Lams = None,
    method: Annotated[str, Option(help=f"One of {', '.join(SOLVERS)}.")] = "exact",
    critical: Annotated[
        bool, Option("--critical", help="Find the λ at which p* changes regime.")
    ] = False,
    warm_start: Annotated[
        bool, Option("--warm-start", help="Iterate at each λ from where the last one ended.")
    ] = False,
    precision: Annotated[
        float | None, Option(metavar="NATS", help="The standard error that monte-carlo aims for.")
    ] = None,
    memory_limit: takes.MemoryLimit = None,
    work_limit: takes.WorkLimit = None,
    rng: takes.Seed = 0,
    as_json: takes.Json = False,
) -> None:
    """Find the optimal control of a game: log Z, cost and regime."""
    with working():
        problem, lams = takes.loaded_game(game), takes.parsed_lams(lam)
        if lams is None and not critical:
            raise ValueError("give --lam, as in --lam 0.5, or ask for --critical")
        method = method.strip().lower()
        limits: dict[str, Any] = {"memory_limit": memory_limit, "work_limit": work_limit}
        options: dict[str, Any] = {"warm_start": warm_start, "precision": precision, "rng": rng}
        solutions = klcontrol.solve(problem, lams, method, **options, **limits) if lams else []
        fields = [solution.summary() for solution in solutions]
        texts = [str(solution) for solution in solutions]
        if critical:
            found = klcontrol.critical_lambda(problem, **limits)
            fields = [own | {"critical_lambda": found.summary()} for own in fields or [{}]]
            texts.append(str(found))
    show(as_json, fields if len(fields) > 1 else fields[0], *texts)


def bounds(
    game: takes.Game,
    lam: takes.Lams = None,
    memory_limit: takes.MemoryLimit = None,
    work_limit: Annotated[
        float | None, Option(metavar="TERMS", help="The work for each λ; more tightens the bounds.")
    ] = None,
    as_json: takes.Json = False,
) -> None:
    """Bound log Z from below and above, for certain, where no exact plan fits."""
    with working():
        problem, lams = takes.loaded_game(game), takes.parsed_lams(lam)
        if lams is None:
            raise ValueError("give --lam, as in --lam 0.5")
        found = klcontrol.bounds(problem, lams, work_limit=work_limit, memory_limit=memory_limit)
    fields = [pair.summary() for pair in found]
    show(as_json, fields if len(fields) > 1 else fields[0], *found)


def plan(
    game: takes.Game,
    memory_limit: takes.MemoryLimit = None,
    work_limit: takes.WorkLimit = None,
    as_json: takes.Json = False,
) -> None:
    """Show what an exact solution would take, without computing it."""
    with working():
        chosen = klcontrol.plan(
            takes.loaded_game(game), memory_limit=memory_limit, work_limit=work_limit
        )
    show(as_json, chosen.summary(), chosen)


def evaluate(
    game: takes.Game,
    lam: takes.Lam,
    policy: Annotated[
        str | None,
        Option(metavar="SOURCE", help="FILE.py:NAME, a saved policy, a .npy table or a method."),
    ] = None,
    trajectories: Annotated[
        Path | None, Option(metavar="FILE", help="Grade a CSV or NPZ log, and no policy.")
    ] = None,
    log: takes.Log = False,
    logits: takes.Logits = False,
    diagnose: Annotated[
        bool, Option("--diagnose", help="Also show where the policy departs from p*.")
    ] = False,
    samples: takes.Samples = None,
    reference: takes.Reference = None,
    memory_limit: takes.MemoryLimit = None,
    work_limit: takes.WorkLimit = None,
    rng: takes.Seed = 0,
    as_json: takes.Json = False,
) -> None:
    """Grade a policy, or logged trajectories, against p*."""
    with working():
        from comparisons.sweep import root_seed
        from klcontrol.model.problem import checked_lam

        problem, lam, rng = takes.loaded_game(game), checked_lam(lam), root_seed(rng)
        limits: dict[str, Any] = {"memory_limit": memory_limit, "work_limit": work_limit}
        result: Any
        if trajectories is not None and policy is None:
            if log or logits or diagnose or samples is not None:
                raise ValueError("--log, --logits, --diagnose and --samples go with --policy")
            result = comparisons.evaluate_log(
                trajectories, problem, lam, reference=reference, rng=rng, **limits
            )
        elif policy is not None and trajectories is None:
            from comparisons.methods import Budget, method_names, policy_maker
            from comparisons.policy_sources import user_policy
            from inference.support.limits import Limits

            if policy in method_names() and not Path(policy).is_file():
                graded, _ = policy_maker(policy, Budget(limits=Limits(**limits)), problem.endless)(
                    problem, lam, rng
                )
            else:
                graded = user_policy(policy, problem, log, logits)
            grade = comparisons.diagnose if diagnose else comparisons.evaluate
            result = grade(
                graded, problem, lam, samples=samples, reference=reference, rng=rng, **limits
            )
        else:
            raise ValueError("give either --policy FILE.py:NAME or --trajectories FILE")
    show(as_json, result.summary(), result)


def train(
    game: takes.Game,
    lam: takes.Lam,
    save: Annotated[Path | None, Option(metavar="FILE", help="Save the policy here.")] = None,
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = "natural",
    control: takes.Control = "centralized",
    iterations: takes.Iterations = 100,
    rollouts: takes.Rollouts = 2000,
    learning_rate: Annotated[float | None, Option(help="Default: the learner's own.")] = None,
    vision: takes.Vision = 2,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace that file.")] = False,
    rng: takes.Seed = 0,
    as_json: takes.Json = False,
) -> None:
    """Train one policy, grade it, and save it if asked."""
    with working():
        import policy_gradient
        from comparisons.sweep import root_seed

        problem = takes.loaded_game(game)
        if save and save.exists() and (save.is_dir() or not overwrite):
            raise ValueError(f"{str(save)!r} exists; choose another file, or add --overwrite")
        if save:
            save.parent.mkdir(parents=True, exist_ok=True)
        choices = method.strip().lower(), control.strip().lower()
        fit = policy_gradient.train(
            problem, lam, *choices, iterations, rollouts, learning_rate, vision, rng=root_seed(rng)
        )
        if save:
            fit.policy.save(save)
        score = comparisons.evaluate(fit.policy, problem, lam, rng=rng)
    show(as_json, score.summary() | {"saved": save}, score, save and f"Saved to {save}")

"""What the comparison runs. Every task returns a list of rows."""

import math
from functools import partial
from itertools import product

from comparisons.bp_study.design import Design, Row, paper_game
from comparisons.grading.reference import BY_EXACT, Reference, estimated_references, reference_for
from comparisons.grading.score import BOUNDS
from comparisons.grading.scoring import evaluate
from comparisons.methods import Budget, policy_maker
from comparisons.sweep import stopwatch, task_seed
from comparisons.sweep.backends import Task
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol import StagHunt, TrajectoryDistribution, plan

COSTS = ("end", "path")
LEARNERS = ("reinforce-distributed", "ce-distributed", "natural-distributed", "natural")
METHODS = ("passive", "bp", "bp-coordinated", *LEARNERS)
_EXACT_PASSES = 20  # about as many as solving and scoring take; a work limit is for one
_MORE_SAMPLES = {"bp-coordinated": 8, "natural": 8}  # their KL may be small beside a catch


def versus_tasks(design: Design, root: int) -> dict[str, Task]:
    """The tasks, under keys whose first word is the table that their rows go to."""
    tasks: dict[str, Task] = {}
    layouts = [(games, layout) for games in design.versus_games for layout in range(games.layouts)]
    layouts.sort(key=lambda pair: pair[1] / pair[0].layouts)  # an unfinished run has every size
    for ((hunters, side, horizon, _), layout), cost in product(layouts, COSTS):
        seed = task_seed(root, "versus", hunters, side, horizon, layout)
        where = {"hunters": hunters, "side": side, "horizon": horizon, "layout": layout}
        key = " ".join(map(str, [*where.values(), cost]))
        where |= {"layout_rng": seed}
        game = paper_game(hunters, side, seed).replace(horizon=horizon, cost=cost)
        tasks[f"cliques {key}"] = partial(_clique, game, where)
        tasks[f"versus {key}"] = partial(_versus, game, where, design, seed)
    return tasks


def warm_up() -> None:
    """Compile the kernels that the tasks use. ``natural`` has its own from five hunters on."""
    game = paper_game(5, 5, 0).replace(horizon=2, cost="path")
    for work in (1.0, Design.reference_work):  # too little for the exact solution, and enough
        brief = Design(versus_lams=(1.0,), iterations=2, samples=10, reference_work=work)
        _versus(game, {}, brief, 0)


def _clique(game: StagHunt, where: Row) -> list[Row]:
    try:
        found = plan(game)
        sizes = {"largest_clique": found.largest_clique, "work": found.work}
    except TooLargeError:
        sizes = {"largest_clique": math.inf, "work": math.inf}
    return [where | {"cost": game.cost} | sizes]


def _versus(game: StagHunt, where: Row, design: Design, seed: int) -> list[Row]:
    """At each λ, a row for the reference and one for each method."""
    with stopwatch() as seconds:
        references = _references(game, design, task_seed(seed, "reference", game.cost))
    rows = []
    for reference in references:
        made = [_made(game, reference.lam, method, design, seed) for method in METHODS]
        graded = [_graded(*pair, reference, design) for pair in made]
        if reference.trusted and any(row["reverse_kl_kind"] == BOUNDS for row in graded):
            reference = reference.bracketed()  # a policy has beaten it, so none may rely on it
            graded = [_graded(*pair, reference, design) for pair in made]
        own = _reference_row(reference) | {"seconds": seconds() / len(references)}
        rows += [where | {"cost": game.cost, "lam": reference.lam} | row for row in [own, *graded]]
    return rows


def _references(game: StagHunt, design: Design, seed: int) -> list[Reference]:
    lams, work = design.versus_lams, design.reference_work
    exact = reference_for(game, lams[0], Limits(work_limit=work / _EXACT_PASSES), BY_EXACT)
    if exact.solution:
        return [exact.at(lam) for lam in lams]
    return estimated_references(game, lams, Limits(work_limit=work), seed)


def _reference_row(reference: Reference) -> Row:
    best = reference.solution or reference.estimate or reference.required()
    lower, upper = reference.bracket or (None, None)
    row = {"method": reference.kind, "log_z": best.log_z, "log_z_se": best.log_z_se or 0.0}
    row |= {"log_z_kind": best.log_z_kind, "log_z_lower": lower, "log_z_upper": upper}
    return row | {"converged": bool(reference.trusted), "note": reference.doubt or ""}


def _made(
    game: StagHunt, lam: float, method: str, design: Design, root: int
) -> tuple[TrajectoryDistribution, Row]:
    make = policy_maker(method, Budget(design.iterations, design.rollouts))
    seed = task_seed(root, method)
    with stopwatch() as seconds:
        policy, facts = make(game, lam, seed)
        if method == "bp-coordinated":  # most of what it computes is computed while it plays
            policy.sample(1, rng=seed)
    row = {"method": method, "seconds": seconds(), "score_rng": task_seed(seed, "score")}
    return policy, row | facts


def _graded(policy: TrajectoryDistribution, row: Row, best: Reference, design: Design) -> Row:
    samples = min(design.samples * _MORE_SAMPLES.get(row["method"], 1), policy.affordable_samples)
    score = evaluate(
        policy, best.problem, best.lam, samples=samples, reference=best, rng=row["score_rng"]
    )
    return row | score.summary()

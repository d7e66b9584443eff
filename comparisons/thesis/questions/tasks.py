"""The experiments on the open questions, as tasks. A row's ``study`` names its table.

The learners of one seed meet the same layouts and games, so their differences are paired.
"""

import math
from functools import lru_cache, partial
from itertools import count, islice, product

import numpy as np

from comparisons.grading.scoring import evaluate
from comparisons.methods import Budget
from comparisons.sweep import task_seed
from comparisons.sweep.backends import Task
from comparisons.thesis.design import THESIS_METHODS, Arm, Design, thesis_game
from comparisons.thesis.tasks import GAMES, VISION, Row, match_seed, training_seed, training_set
from comparisons.tournaments import GAMES_PER_MATCH, play_match, tournament_game
from klcontrol import StagHunt, TrajectoryDistribution, passive_policy, solve
from klcontrol.solvers.solution import Solution
from policy_gradient import CONTROLS

_Policies = dict[tuple[str, str], TrajectoryDistribution]  # by method and control

LAM = 0.1
TEAM_SIZES = (2, 6, 10, 16)
TEAM_LEARNERS = (
    ("reinforce", "distributed"),
    ("ce", "distributed"),
    ("natural", "distributed"),
    ("natural", "centralized"),
)
LEAST_STAGS = 0.5  # that p* catches on a layout, on average
VISIONS = (1, 2, 4)
SET_SIZES = (1, 4, 100)  # the set of one is the thesis's game
GENERALISING = ("ce", "natural")
GRADED_GAMES = 10
ENDLESS_LAMS = (0.1, 0.5, 2.0)
_RATES = ("reverse_kl", "forward_kl", "expected_cost", "stag_probability")
_SEEDS_FOR_ALL = 20  # a smaller reproduction has only the first two of each size


def question_tasks(design: Design, root: int) -> dict[str, Task]:
    """Every task returns a list of rows. Their λ are their own, whatever the design's are."""
    most = None if design.seeds >= _SEEDS_FOR_ALL else 2
    tasks: dict[str, Task] = {}
    for seed in range(design.side_seeds):
        for hunters in TEAM_SIZES[:most]:
            tasks[f"teams|{hunters}|{seed}"] = partial(_team, design, hunters, seed, root)
        for games, vision in product(SET_SIZES[:most], VISIONS[:most]):
            key = f"generalisation|{games}|{vision}|{seed}"
            tasks[key] = partial(_generalisation, design, games, vision, seed, root)
        for lam in ENDLESS_LAMS:
            tasks[f"endless|{lam}|{seed}"] = partial(_endless, design, lam, seed, root)
    return tasks


def warm_up_questions() -> None:
    """Run briefly what the thesis's own tasks have not compiled."""
    design = Design(seeds=1, iterations=2, rollouts=64)
    _team(design, TEAM_SIZES[1], 0, 0)
    _endless(design, LAM, 0, 0)


def team_layout(hunters: int, rng: int) -> tuple[StagHunt, Solution]:
    """The thesis's game grown to a team, with its p*: as many cells and prey for each hunter.

    Layouts are drawn until p* hunts stags in one.
    """
    duo, generator = thesis_game("path"), np.random.default_rng(rng)
    shape = [round(side * math.sqrt(hunters / duo.n_agents)) for side in duo.shape]
    hares, stags = (len(prey) * hunters // duo.n_agents for prey in (duo.hares, duo.stags))
    rules: Row = {"cost": duo.cost, "hare_reward": duo.hare_reward, "stag_reward": duo.stag_reward}
    while True:
        game = StagHunt.random(shape, duo.horizon, hunters, hares, stags, rng=generator, **rules)
        if (best := solve(game, LAM)).catch_probabilities.sum() >= LEAST_STAGS:
            return game, best


def _team(design: Design, hunters: int, seed: int, root: int) -> list[Row]:
    game, best = team_layout(hunters, task_seed(root, "layout", hunters, seed))
    policies: _Policies = {("passive", "distributed"): passive_policy(game)}
    for method, control in TEAM_LEARNERS:
        # The hunters' steps add up, so a team's step is kept as long as that of the thesis's two.
        rate = design.rate(method, control) * 2 / hunters
        budget = Budget(design.iterations, design.rollouts, rate, VISION)
        rng = task_seed(root, "teams", method, control, hunters, seed)
        policies[method, control] = budget.train(game, LAM, method, control, rng, None).policy
    rows, optimal = [], best.catch_probabilities.sum()
    for (method, control), policy in policies.items():
        generator = np.random.default_rng(task_seed(root, "team games", hunters, seed))
        stags = game.payoffs.final_catches(policy.sample_states(GAMES, generator)[:, -1]).sum(1)
        # The reverse KL follows from the cost, which spares the dear samples of p*.
        score = evaluate(policy, game, LAM, reference="none", samples=GAMES, rng=generator)
        rows.append(
            {"study": "teams", "hunters": hunters, "control": control, "method": method}
            | {"lam": LAM, "seed": seed, "stags": stags.mean(), "optimal_stags": optimal}
            | {"stag_share": stags.mean() / optimal}
            | {"reverse_kl": (score.expected_cost - best.cost) / LAM}
            | {"reverse_kl_se": score.expected_cost_se / LAM}
        )
    return rows


@lru_cache(1)
def _unseen(root: int, seed: int) -> tuple[list[StagHunt], list[Solution]]:
    """Random games of two hunters, on which a KL is exact and quick, and their p*."""
    generator = np.random.default_rng(task_seed(root, "graded games", seed))
    drawn = (tournament_game(rng=generator) for _ in count())
    games = list(islice((game for game in drawn if game.n_agents == 2), GRADED_GAMES))
    return games, [solve(game, LAM) for game in games]


def _generalisation(design: Design, games: int, vision: int, seed: int, root: int) -> list[Row]:
    played = thesis_game("path") if games == 1 else training_set(root, seed, games)
    budget = Budget(design.iterations, design.rollouts, design.rate("ce", "distributed"), vision)
    policies = []
    for method in GENERALISING:
        # From the thesis's random θ, a wider vision would also bring more untrained noise.
        spread = 0.0 if method in THESIS_METHODS else None
        rng = task_seed(root, "generalisation", method, games, vision, seed)
        policies.append(budget.train(played, LAM, method, "distributed", rng, spread).policy)
    outcomes = play_match(policies, GAMES_PER_MATCH, match_seed(root, seed))
    unseen, optima = _unseen(root, seed)
    rows = []
    for method, policy, outcome in zip(GENERALISING, policies, outcomes, strict=True):
        scores = evaluate(policy, unseen, LAM, reference=optima, exact=True)
        kls = np.array([score.reverse_kl for score in scores])
        rows.append(
            {"study": "generalisation", "method": method, "games": games, "vision": vision}
            | {"lam": LAM, "seed": seed, "reverse_kl": kls.mean()}
            | outcome
        )
    return rows


def _endless(design: Design, lam: float, seed: int, root: int) -> list[Row]:
    """The very policies of the thesis's experiments with path cost, on that game without end."""
    game = thesis_game("path")
    hunt, rows = game.replace(horizon=math.inf), []
    policies: _Policies = {("passive", "distributed"): passive_policy(hunt)}
    for control, method in product(CONTROLS, THESIS_METHODS):
        rate = design.rate(method, control)
        budget = Budget(design.iterations, design.rollouts, rate, VISION)
        rng = training_seed(root, Arm("thesis", control, method, "path", rate), lam, seed)
        policies[method, control] = budget.train(game, lam, method, control, rng, None).policy
    best = solve(hunt, lam)
    for (method, control), policy in policies.items():
        score = evaluate(policy, hunt, lam, reference=best)
        rows.append(
            {"study": "endless", "control": control, "method": method, "lam": lam, "seed": seed}
            | {name: getattr(score, name) for name in _RATES}
            | {"optimal_stag_probability": best.stag_probability}
        )
    return rows

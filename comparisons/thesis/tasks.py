"""The reproduction's work, as the tasks of two sweeps: training, then the tournament."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np

from comparisons.comparing.tasks import find_transition, floor_row, task_reference
from comparisons.grading.scoring import evaluate
from comparisons.methods import Budget
from comparisons.sweep import task_seed
from comparisons.sweep.backends import Task
from comparisons.thesis.design import COSTS, TRAINING_SET_SIZE, Arm, Design, thesis_game
from comparisons.tournaments import GAMES_PER_MATCH, play_match, tournament_game
from inference.support.arrays import Floats
from inference.support.limits import Limits
from klcontrol import StagHunt, solve
from klcontrol.policies.protocol import Policy, drawn, given, of_moves
from klcontrol.policies.rollout import Transition
from klcontrol.stag_hunt.regimes import find_regime
from policy_gradient import CONTROLS, LearnedPolicy
from policy_gradient.features.thesis import WindowFeatures

Row = dict[str, Any]

VISION = (2, 2)
GAMES = 1000  # that a policy is measured over
LABELS = (*Arm._fields, "lam", "seed")
_SEEDS_PER_TASK = 10
_CURVE_SEEDS = 3
_CURVES = ["step_norm", "hare_share", "stag_share"]
_SCORES = ("regime", "reverse_kl", "forward_kl", "expected_cost", "stag_probability", "exact")
_GAMES_OF_OPTIMUM = 10 * GAMES


def training_tasks(design: Design, root: int) -> dict[str, Task]:
    """Every task returns a list of rows, whose ``study`` says what they are."""
    tasks: dict[str, Task] = {}
    for lam in design.lams:
        for arm, seeds in design.arms(lam):
            for first in range(0, seeds, _SEEDS_PER_TASK):
                some = range(first, min(first + _SEEDS_PER_TASK, seeds))
                curves = arm.study == "thesis" and lam in design.curve_lams and first == 0
                key = "|".join(map(str, (*arm, lam, first))) + f"#{len(some)}" + "+curves" * curves
                tasks[key] = partial(_train_seeds, design, arm, lam, some, root)
        for cost in COSTS:
            tasks[f"optimum|{cost}|{lam}"] = partial(_optimum, cost, lam, root)
    return tasks | {f"transition|{cost}": partial(_transition, cost) for cost in COSTS}


def warm_up() -> None:
    """Run one task of each kind briefly, which compiles their kernels."""
    design = Design(seeds=1, lams=(1.0,), iterations=2, rollouts=64)
    for arm, _ in design.arms(1.0):
        if arm.study not in ("rate", "zero") and arm.cost == "path":
            _train_seeds(design, arm, 1.0, [0], 0, games=1)
    _optimum("end", 1.0, 0)


def training_seed(root: int, arm: Arm, lam: float, seed: int) -> int:
    """The ``rng`` that an arm trains with, which is the same at every learning rate."""
    return task_seed(root, arm.study, arm.control, arm.method, arm.cost, lam, seed)


def _train_seeds(
    design: Design,
    arm: Arm,
    lam: float,
    seeds: Iterable[int],
    root: int,
    games: int = GAMES_PER_MATCH,
) -> list[Row]:
    game, rows = thesis_game(arm.cost), []
    reference = task_reference(game, lam, Limits())
    budget = Budget(design.iterations, design.rollouts, arm.learning_rate, VISION)
    spread = 0.0 if arm.study == "zero" else None
    for seed in seeds:
        rng = training_seed(root, arm, lam, seed)
        played = training_set(root, seed) if arm.study == "set" else game
        fit = budget.train(played, lam, arm.method, arm.control, rng, spread)
        policy = fit.policy.for_problem(game) if arm.study == "set" else fit.policy
        assert isinstance(policy, LearnedPolicy)  # two hunters learn no itineraries
        score = evaluate(policy, game, lam, reference=reference, rng=task_seed(rng, "score"))
        row = arm._asdict() | {"lam": lam, "seed": seed, "train_rng": rng}
        row |= thesis_measures(policy, game, arm.control, task_seed(rng, "games"))
        row |= {name: getattr(score, name) for name in _SCORES}
        if arm.method != "natural":
            row["theta"] = policy.theta
        elif arm.control == "distributed":  # its θ is large, so it plays its match here
            row["match"] = play_match([policy], games, match_seed(root, seed))[0]
        if arm.study == "thesis" and lam in design.curve_lams and seed < _CURVE_SEEDS:
            row["history"] = fit.history[_CURVES].to_dict("list")
        rows.append(row)
    return rows


@lru_cache(16)
def training_set(root: int, seed: int, size: int = TRAINING_SET_SIZE) -> tuple[StagHunt, ...]:
    """Games from the tournament's generator, drawn apart from those of any match."""
    generator = np.random.default_rng(task_seed(root, "training set", seed))
    return tuple(tournament_game(rng=generator) for _ in range(size))


def _optimum(cost: str, lam: float, root: int) -> list[Row]:
    """p* measured as each control's policies are, with the floor of that control's features."""
    game = thesis_game(cost)
    best, seed = solve(game, lam), task_seed(root, "optimum", cost)
    return [
        {"study": "optimum", "control": control, "method": "exact", "cost": cost, "lam": lam}
        | {"regime": best.regime, "expected_cost": best.cost}
        | {"stag_probability": best.stag_probability}
        | thesis_measures(cast(Policy, best.policy), game, control, seed, _GAMES_OF_OPTIMUM)
        | floor_row(game, lam, control, Budget())
        for control in CONTROLS
    ]


def thesis_measures(
    policy: Policy, game: StagHunt, control: str, seed: int, games: int = GAMES
) -> dict[str, float]:
    """Measure a policy over sampled games, and along its greedy (the thesis's MAP) trajectory.

    Under centralized control an action is a joint move, and rewards are the team's. Under
    distributed control both are one hunter's, averaged over the hunters. Every step's reward
    counts toward ``mean_reward``, whichever cost the policy was trained with.
    """
    greedy = find_regime(policy, ties=False).path
    moves, _ = game.passive.moves_between(greedy[:-1], greedy[1:])
    rng, shape = np.random.default_rng(seed), (games, game.n_agents)
    sampled = _measured(game, control, policy.play(games, lambda t: drawn(rng.random(shape))))
    along_greedy = _measured(game, control, policy.play(1, lambda t: given(moves[None, t])))
    return {
        "action_probability": sampled["probability"].mean(),
        "end_reward": sampled["reward"][-games:].mean(),
        "mean_reward": sampled["reward"].mean(),
        "map_reward": along_greedy["reward"].max(),
        "map_action_probability": along_greedy["probability"].mean(),
        "hare_share": sampled["on_hare"].mean(),
        "stag_share": sampled["on_stag"].mean(),
    }


def _measured(
    game: StagHunt, control: str, rollout: Iterable[Transition[Floats]]
) -> dict[str, Any]:
    """By name, arrays with a row for each step and episode, step by step."""
    steps = list(rollout)
    states = np.concatenate([step.next_states for step in steps])
    log_probs = np.concatenate([of_moves(step.details, step.moves) for step in steps])
    paid, central = game.payoffs.earnings(game.horizon, states), control == "centralized"
    return {
        "probability": np.exp(log_probs.sum(axis=1) if central else log_probs),
        "reward": paid.team if central else paid.own.mean(axis=1),
        "on_hare": game.has_hare.take(states),
        "on_stag": paid.in_quorum,
    }


def _transition(cost: str) -> list[Row]:
    return [{"study": "transition", "cost": cost} | find_transition(thesis_game(cost), Budget())]


def match_seed(root: int, seed: int) -> int:
    """All policies of one seed play the same games, which sharpens comparisons between them."""
    return task_seed(root, "match", seed)


def tournament_tasks(design: Design, rows: Iterable[Row], root: int) -> dict[str, Task]:
    """Every task returns the outcomes of a match, each under its entrant's ``match_labels``."""
    by_seed: dict[int, list[Row]] = {}
    for row in rows:
        if "theta" in row and row["control"] == "distributed":
            by_seed.setdefault(row["seed"], []).append(row)
    tasks: dict[str, Task] = {}
    for seed, entrants in by_seed.items():
        labels = list(map(match_labels, entrants))
        thetas = np.array([row["theta"] for row in entrants])
        key = f"match|{seed}#{task_seed(root, *map(str, labels))}"  # other entrants, another task
        tasks[key] = partial(_match, labels, thetas, match_seed(root, seed))
    for seed in range(max(design.side_seeds // 2, 1)):
        for lam in design.sparse_lams:
            tasks[f"optimal match|{lam}|{seed}"] = partial(_optimal_match, lam, seed, root)
    return tasks


def match_labels(row: Row) -> Row:
    """The columns that name an entrant."""
    return {name: row[name] for name in LABELS}


def _match(labels: list[Row], thetas: Any, seed: int) -> list[Row]:
    features = WindowFeatures(thesis_game("path"), VISION)
    outcomes = play_match([LearnedPolicy(features, t) for t in thetas], GAMES_PER_MATCH, seed)
    return [label | outcome for label, outcome in zip(labels, outcomes, strict=True)]


def _optimal_match(lam: float, seed: int, root: int) -> list[Row]:
    """The match of a team that solves each game exactly, for end and for path cost."""
    teams = [partial(_optimal_policy, cost, lam) for cost in COSTS]
    outcomes = play_match(teams, GAMES_PER_MATCH, match_seed(root, seed))
    return [
        {"study": "optimum", "method": "exact", "cost": cost, "lam": lam, "seed": seed} | outcome
        for cost, outcome in zip(COSTS, outcomes, strict=True)
    ]


def _optimal_policy(cost: str, lam: float, game: StagHunt) -> Any:
    return solve(game.replace(cost=cost), lam).policy

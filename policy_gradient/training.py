"""``train``: the one entry to all learners."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from inference.support.arrays import Floats, Rng, checked_count, read_only
from inference.support.compiled import kernel
from inference.support.errors import check_limit, unknown
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_lam, checked_problem
from policy_gradient.features.base import (
    MAX_WEIGHTS,
    HuntFeatures,
    Parametrisation,
    Vision,
    checked_vision,
)
from policy_gradient.learners.base import Learner, Settings
from policy_gradient.learners.table import CONTROLS, LEARNERS, METHODS
from policy_gradient.loading import learned_policy
from policy_gradient.policy import Learned
from policy_gradient.rollouts.batch import BatchMeans

if TYPE_CHECKING:
    import pandas as pd

MAX_ITERATIONS = 10**7
MAX_ROLLOUTS = 10**8
_MAX_SPREAD = 1e6


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A trained ``policy``, and the ``history`` of its training.

    ``checkpoints`` holds policies by the rollouts spent on them, in order; the last is ``policy``.
    """

    policy: Learned
    checkpoints: Mapping[int, Learned]
    _step_norms: Floats
    _means: Floats

    @cached_property
    def history(self) -> "pd.DataFrame":
        """One row for each iteration, from 1: ‖Δθ‖, and sample means over its rollouts.

        ``mean_reward`` and ``mean_cost`` (λ log p/q − reward) are the team's. ``hare_share`` and
        ``stag_share`` are the shares of all moves that end on a hare, and on a stag that is caught.
        Only a stag hunt has those two. A learner that explores falls short of its policy here.
        """
        import pandas as pd

        means = BatchMeans(*self._means.T)
        shares = {"hare_share": means.hare_share, "stag_share": means.stag_share}
        return pd.DataFrame(
            {
                "iteration": np.arange(1, len(self._means) + 1),
                "step_norm": self._step_norms,
                "mean_reward": means.reward,
                "mean_cost": self.policy.trained_with["lam"] * means.log_ratio - means.reward,
                **(shares if self.policy.problem.reports_catches else {}),
            }
        )

    def __repr__(self) -> str:
        return f"Fit({self.policy!r}, {len(self._means)} iterations)"


def train(
    game: Problem | Iterable[Problem],
    lam: float,
    method: str = "ce",
    control: str = "centralized",
    iterations: int = 100,
    rollouts: int = 2000,
    learning_rate: float | None = None,
    vision: Vision = 2,
    *,
    initial_spread: float | None = None,
    checkpoints: int = 1,
    memory_limit: float | str | None = None,
    rng: Rng = None,
) -> Fit:
    """Learn a policy from rollouts.

    Parameters
    ----------
    game
        A stag hunt, or several, which then share the rollouts; the policy comes set to the first.
        Centralized ``"natural"`` also takes any ``Problem`` with a finite horizon, and
        ``"z-learning"`` any with one agent.
    lam
        The temperature λ.
    method
        ``"reinforce"`` or ``"ce"``, the thesis's learners; ``"natural"``; or ``"z-learning"``.
    control
        ``"centralized"``: one controller moves all agents; up to four for the thesis's learners.
        ``"distributed"``: every hunter follows the same policy on what it sees.
    iterations, rollouts
        How many steps θ takes, and how many episodes each is based on.
    learning_rate
        By default the learner's own: 10 for ``"reinforce"`` and 1 for ``"ce"``, or under
        distributed control 1 and 0.2. The others have 1, which is also the most that they take.
    vision
        How far a distributed hunter sees: a radius, or one each for rows and columns.
    initial_spread
        The standard deviation of the first θ of the thesis's learners; 2 by default, as there.
        From 0, a distributed policy carries over to other games better.
    checkpoints
        How many policies ``fit.checkpoints`` keeps, evenly spaced over the iterations and at most
        one for each. They do not change the training.
    memory_limit
        Bytes, or a text such as ``"4 GB"``; half of the free memory by default.
    rng
        A seed or generator. It alone decides the result.

    Raises
    ------
    ValueError
        If the learner does not treat this kind of problem.
    TooLargeError
        Before any training, if the learner cannot fit the game.
    """
    for what, given, choices in (("method", method, METHODS), ("control", control, CONTROLS)):
        if not isinstance(given, str) or given not in choices:
            raise ValueError(unknown(what, given, choices))
    if (method, control) not in LEARNERS:
        raise ValueError(f"the {method} learner has no {control} control")
    first, *others = _checked_games(game)
    limits, chosen = Limits(memory_limit), LEARNERS[method, control]
    for problem in (first, *others):
        if reason := chosen.refusal(problem):
            raise ValueError(f"{control} {method} {reason}")
    chosen = chosen.suited_to(first)
    kind, features = chosen.learner, chosen.features(first, checked_vision(vision), limits)
    rate = chosen.rate if learning_rate is None else learning_rate
    spread = kind.default_spread if initial_spread is None else initial_spread
    if initial_spread is not None and not kind.default_spread:
        raise ValueError(f"initial_spread is for reinforce and ce; {method} has no random start")
    settings = Settings(
        games=_on_each(features, others),
        lam=checked_lam(lam),
        iterations=checked_count("iterations", iterations),
        rollouts=checked_count("rollouts", rollouts),
        rate=_checked_number(f"learning_rate for {method}", rate, kind.max_rate, positive=True),
        spread=_checked_number("initial_spread", spread, _MAX_SPREAD),
    )
    generator, learner = _checked_generator(rng), kind(settings)
    n_kept = min(checked_count("checkpoints", checkpoints), settings.iterations)
    _check_size(learner, method, n_kept, limits)
    trained_with = {
        "method": method,
        "lam": settings.lam,
        "iterations": settings.iterations,
        "rollouts": settings.rollouts,
        "learning_rate": settings.rate,
        "games": len(settings.games),
    }
    if initial_spread is not None:
        trained_with["initial_spread"] = settings.spread

    theta, kept = learner.initial(generator), {}
    squares = np.empty(settings.iterations)
    means = np.empty((settings.iterations, len(BatchMeans._fields)))
    for iteration in range(settings.iterations):
        before = theta
        theta, means[iteration] = learner.step(generator, before, iteration)
        squares[iteration] = _squared_distance(theta.ravel(), before.ravel())
        if (iteration + 1) * n_kept % settings.iterations < n_kept:
            spent = (iteration + 1) * settings.games_at_once * settings.rollouts_each
            so_far = trained_with | {"iterations": iteration + 1}
            kept[spent] = learned_policy(features, theta, so_far)
    return Fit(kept[spent], kept, np.sqrt(squares), read_only(means))


@kernel
def _squared_distance(first: Floats, second: Floats) -> float:
    total = 0.0
    for k in range(len(first)):
        total += (first[k] - second[k]) ** 2
    return total


def _on_each(features: Parametrisation, others: list[Problem]) -> list[Parametrisation]:
    if isinstance(features, HuntFeatures):
        return [features, *map(features.on, others)]
    if any(other != features.game for other in others):
        raise ValueError(
            "a centralized policy is tied to its game; train it on one, or use distributed control"
        )
    return [features]


def _checked_games(game: object) -> list[Problem]:
    given = game if isinstance(game, Iterable) and not isinstance(game, str | dict) else [game]
    games = [checked_problem(one, endless=True, uncontrolled=True) for one in given]
    if not games:
        raise ValueError("there is no game to train on: the list is empty")
    return games


def _checked_number(name: str, value: object, most: float, *, positive: bool = False) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else -1.0
    if not 0 <= number <= most or (positive and not number):
        least = "above 0" if positive else "at least 0"
        raise ValueError(f"{name} must be {least} and at most {most:g}, got {value!r}")
    return number


def _checked_generator(rng: Rng) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ValueError(f"rng must be a seed of at least 0, or a generator; got {rng!r}") from None


def _check_size(
    learner: Learner[Parametrisation], method: str, n_kept: int, limits: Limits
) -> None:
    settings, games = learner.settings, learner.settings.games
    iterations, rollouts = settings.iterations, settings.rollouts
    check_limit("iterations", iterations, MAX_ITERATIONS)
    check_limit("rollouts", rollouts, MAX_ROLLOUTS, "use fewer rollouts")
    if not settings.rollouts_each:
        raise ValueError(
            f"{iterations} iterations of {rollouts} rollouts cannot play each of {len(games)} games"
        )
    timed = games[0].timed
    n_weights = games[0].size * (max(features.game.horizon for features in games) if timed else 1)
    advice = "lower the vision" if games[0].independent else "shorten the horizon"
    check_limit(f"weights of {method}", n_weights, MAX_WEIGHTS, advice)
    size = 40.0 * n_weights + learner.bytes_needed()
    limits.check(size, f"{rollouts:,} rollouts", "use fewer rollouts")
    limits.check(size + 8.0 * n_kept * n_weights, f"{n_kept:,} checkpoints", "keep fewer")

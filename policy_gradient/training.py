"""``train``: the one entry to all learners."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from inference.support.arrays import Floats, Rng, checked_count, read_only
from inference.support.compiled import kernel
from inference.support.errors import TooLargeError, unknown
from inference.support.limits import Limits
from klcontrol.model.problem import checked_lam
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.indicators import MAX_WEIGHTS, OccupancyFeatures, SightFeatures
from policy_gradient.features.thesis import (
    FeatureSet,
    GridFeatures,
    Vision,
    WindowFeatures,
    checked_game,
    checked_vision,
)
from policy_gradient.learners.natural import CentralizedNatural, DistributedNatural
from policy_gradient.learners.rollouts import N_MEANS, rollout_bytes
from policy_gradient.learners.thesis import (
    INITIAL_SPREAD,
    Course,
    CrossEntropy,
    Learner,
    Reinforce,
    is_tabulated,
)
from policy_gradient.policy import LearnedPolicy
from policy_gradient.tabulated.arena import slot_bound
from policy_gradient.tabulated.gradient import BYTES_PER_SLOT

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("reinforce", "ce", "natural")
CONTROLS = ("centralized", "distributed")
MAX_ITERATIONS = 10**7
MAX_ROLLOUTS = 10**8
_MAX_SPREAD = 1e6
_MAX_RATE = {"reinforce": 1e6, "ce": 1e6, "natural": 1.0}
# Those of the thesis's learners are chosen by benchmarks/learning_rates.py.
DEFAULT_RATES = {
    ("reinforce", "centralized"): 10.0,
    ("reinforce", "distributed"): 1.0,
    ("ce", "centralized"): 1.0,
    ("ce", "distributed"): 0.2,
    ("natural", "centralized"): 1.0,
    ("natural", "distributed"): 1.0,
}
_LEARNERS: dict[tuple[str, str], tuple[type[Learner], type[FeatureSet]]] = {
    ("reinforce", "centralized"): (Reinforce, GridFeatures),
    ("reinforce", "distributed"): (Reinforce, WindowFeatures),
    ("ce", "centralized"): (CrossEntropy, GridFeatures),
    ("ce", "distributed"): (CrossEntropy, WindowFeatures),
    ("natural", "centralized"): (CentralizedNatural, OccupancyFeatures),
    ("natural", "distributed"): (DistributedNatural, SightFeatures),
}


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A trained ``policy``, and the ``history`` of its training."""

    policy: LearnedPolicy
    _step_norms: Floats
    _means: Floats

    @cached_property
    def history(self) -> "pd.DataFrame":
        """One row for each iteration, from 1: ‖Δθ‖, and sample means over its rollouts.

        ``mean_reward`` and ``mean_cost`` (λ log p/q − reward) are the team's. ``hare_share`` and
        ``stag_share`` are the shares of all moves that end on a hare, and on a stag that is caught.
        The ``natural`` learner explores at first, so its early rows fall short of its policy.
        """
        import pandas as pd

        log_ratios, rewards, hares, stags = self._means.T
        return pd.DataFrame(
            {
                "iteration": np.arange(1, len(rewards) + 1),
                "step_norm": self._step_norms,
                "mean_reward": rewards,
                "mean_cost": self.policy.trained_with["lam"] * log_ratios - rewards,
                "hare_share": hares,
                "stag_share": stags,
            }
        )

    def __repr__(self) -> str:
        return f"Fit({self.policy!r}, {len(self._means)} iterations)"


def train(
    game: StagHunt | Iterable[StagHunt],
    lam: float,
    method: str = "ce",
    control: str = "centralized",
    iterations: int = 100,
    rollouts: int = 2000,
    learning_rate: float | None = None,
    vision: Vision = 2,
    *,
    initial_spread: float | None = None,
    memory_limit: float | str | None = None,
    rng: Rng = None,
) -> Fit:
    """Learn a policy from rollouts.

    Parameters
    ----------
    game
        A stag hunt, or several, which then share the rollouts. The policy comes set to the first.
    lam
        The temperature λ.
    method
        ``"reinforce"`` or ``"ce"``, the thesis's learners, or ``"natural"``.
    control
        ``"centralized"``: one controller moves up to four hunters. ``"distributed"``: every hunter
        follows the same policy on what it sees.
    iterations, rollouts
        How many steps θ takes, and how many episodes each is based on.
    learning_rate
        By default the learner's own: 10 for ``"reinforce"`` and 1 for ``"ce"``, or under
        distributed control 1 and 0.2. ``"natural"`` has 1, which is also the most that it takes.
    vision
        How far a distributed hunter sees: a radius, or one each for rows and columns.
    initial_spread
        The standard deviation of the first θ of the thesis's learners; 2 by default, as there.
        From 0, a distributed policy carries over to other games better.
    memory_limit
        Bytes, or a text such as ``"4 GB"``; half of the free memory by default.
    rng
        A seed or generator. It alone decides the result.

    Raises
    ------
    TooLargeError
        Before any training, if the learner cannot fit the game.
    """
    for kind, given, choices in (("method", method, METHODS), ("control", control, CONTROLS)):
        if not isinstance(given, str) or given not in choices:
            raise ValueError(unknown(kind, given, choices))
    learner_type, feature_type = _LEARNERS[method, control]
    first, *others = _checked_games(game)
    features = feature_type(first, checked_vision(vision))
    if learning_rate is None:
        learning_rate = DEFAULT_RATES[method, control]
    course = Course(
        games=[features, *map(features.on, others)],
        lam=checked_lam(lam),
        iterations=checked_count("iterations", iterations),
        rollouts=checked_count("rollouts", rollouts),
        rate=_checked_rate(learning_rate, method),
        spread=_checked_spread(initial_spread, method),
    )
    generator = _checked_generator(rng)
    _check_size(course, memory_limit)

    learner = learner_type(course)
    theta = learner.initial(generator)
    squares, means = np.empty(course.iterations), np.empty((course.iterations, N_MEANS))
    for iteration in range(course.iterations):
        before = theta
        theta, means[iteration] = learner.step(generator, before, iteration)
        squares[iteration] = _squared_distance(theta.ravel(), before.ravel())
    settings = {
        "method": method,
        "lam": course.lam,
        "iterations": course.iterations,
        "rollouts": course.rollouts,
        "learning_rate": course.rate,
        "games": len(course.games),
    }
    if initial_spread is not None:
        settings["initial_spread"] = course.spread
    return Fit(LearnedPolicy(features, theta, settings), np.sqrt(squares), read_only(means))


@kernel
def _squared_distance(first: Floats, second: Floats) -> float:
    total = 0.0
    for k in range(len(first)):
        total += (first[k] - second[k]) ** 2
    return total


def _checked_games(game: object) -> list[StagHunt]:
    given = game if isinstance(game, Iterable) and not isinstance(game, str | dict) else [game]
    games = [checked_game(one) for one in given]
    if not games:
        raise ValueError("there is no game to train on: the list is empty")
    return games


def _checked_rate(rate: object, method: str) -> float:
    if not _is_number(rate) or not 0 < float(rate) <= _MAX_RATE[method]:
        raise ValueError(
            f"learning_rate for {method} must be above 0 and at most {_MAX_RATE[method]:g}, "
            f"got {rate!r}"
        )
    return float(rate)


def _checked_spread(spread: object, method: str) -> float:
    if spread is None:
        return INITIAL_SPREAD
    if method == "natural":
        raise ValueError("initial_spread is for reinforce and ce; natural has no random start")
    if not _is_number(spread) or not 0 <= float(spread) <= _MAX_SPREAD:
        raise ValueError(f"initial_spread must be from 0 to {_MAX_SPREAD:g}, got {spread!r}")
    return float(spread)


def _is_number(value: object) -> TypeGuard[Real]:
    return isinstance(value, Real) and not isinstance(value, bool)


def _checked_generator(rng: Rng) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ValueError(f"rng must be a seed of at least 0, or a generator; got {rng!r}") from None


def _check_size(course: Course, memory_limit: float | str | None) -> None:
    games, n = course.games, course.rollouts_each
    if course.iterations > MAX_ITERATIONS:
        raise TooLargeError(f"iterations is at most {MAX_ITERATIONS:,}, got {course.iterations:,}")
    if course.rollouts > MAX_ROLLOUTS:
        raise TooLargeError(f"an iteration takes {MAX_ROLLOUTS:,} at most; use fewer rollouts")
    if not n:
        raise ValueError(
            f"{course.iterations} iterations of {course.rollouts} rollouts cannot play each of "
            f"{len(games)} games"
        )
    timed = games[0].timed
    n_weights = games[0].size * (max(features.game.horizon for features in games) if timed else 1)
    if n_weights > MAX_WEIGHTS:
        advice = "lower the vision" if games[0].independent else "use distributed control"
        raise TooLargeError(
            f"the natural learner would need {n_weights:,} weights on this game, and takes "
            f"{MAX_WEIGHTS:,} at most; {advice}, or the method ce"
        )
    kept, passing = 32.0 * (n_weights + games[0].n_terms), [0.0]
    for features in games:
        game = features.game
        if not timed and is_tabulated(course, features):
            kept += BYTES_PER_SLOT * slot_bound(game) + 4 * n * (game.horizon + 10) * game.n_agents
        else:
            passing.append(rollout_bytes(features, n))
    # The distributed natural learner also holds the regressions of all the games of an iteration.
    size = kept + max(passing) * (1 + course.games_at_once * (timed and games[0].independent))
    Limits(memory_limit).check(size, f"{course.rollouts:,} rollouts", "use fewer rollouts")

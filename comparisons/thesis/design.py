"""What the reproduction trains: its arms, and how many seeds each of them gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

from comparisons.comparing.request import DEFAULT_LAMS, MAX_ROWS, checked_lams
from comparisons.methods import Budget
from inference.support.arrays import checked_count
from inference.support.errors import check_limit
from klcontrol import StagHunt
from policy_gradient import CONTROLS, DEFAULT_RATES

THESIS_METHODS = ("reinforce", "ce")
COSTS = ("end", "path")
NAMES = {"reinforce": "REINFORCE", "ce": "CE", "natural": "natural", "exact": "p*"}
QUESTIONS = ("teams", "generalisation", "endless")  # the studies of what the thesis leaves open
QUICK_SEEDS = 5
RATE_FACTORS = (0.1, 0.3, 3.0)
TRAINING_SET_SIZE = 20
_CURVE_LAMS = (0.3, 1.2)
_SPARSE_LAMS = (0.1, 0.3, 0.6, 1.0, 2.0)


@cache
def thesis_game(cost: str) -> StagHunt:
    """Return the thesis's two-hunter game with end or path cost."""
    return StagHunt.load("duo").replace(cost=cost)


def rounded(rate: float) -> float:
    """A product or ratio of rates as one would write it: 0.1 × 3 is 0.3."""
    return float(f"{rate:.12g}")


class Arm(NamedTuple):
    """One way to train.

    ``study`` is "thesis" for the thesis's own, "rate" for the same at another learning rate,
    "zero" for the same from θ = 0, "natural" for that learner, and "set" for training on a set of
    random games.
    """

    study: str
    control: str
    method: str
    cost: str
    learning_rate: float | None


@dataclass(frozen=True)
class Design:
    """The size of a reproduction. The defaults are the thesis's.

    It gives no learning rate. ``learning_rate`` is one for REINFORCE and CE under both controls, or
    None for each learner's own.
    """

    seeds: int = 100
    lams: tuple[float, ...] = DEFAULT_LAMS
    iterations: int = 100
    rollouts: int = 2000
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "lams", tuple(sorted(checked_lams(self.lams))))
        Budget(self.iterations, self.rollouts, self.learning_rate)
        check_limit("policies", 8 * len(self.lams) * checked_count("seeds", self.seeds), MAX_ROWS)

    @property
    def side_seeds(self) -> int:
        """Seeds for the arms beyond the thesis: a tenth as many, but two to have a spread."""
        return min(self.seeds, max(self.seeds // 10, 2))

    @property
    def curve_lams(self) -> list[float]:
        """Where learning curves are kept."""
        return self._nearest(_CURVE_LAMS)

    @property
    def sparse_lams(self) -> list[float]:
        """Where the costlier arms are run."""
        return self._nearest(_SPARSE_LAMS)

    def _nearest(self, wanted: tuple[float, ...]) -> list[float]:
        return sorted({min((abs(lam - goal), lam) for lam in self.lams)[1] for goal in wanted})

    def rate(self, method: str, control: str) -> float:
        """The learning rate of one of the thesis's learners."""
        return self.learning_rate or DEFAULT_RATES[method, control]

    def arms(self, lam: float) -> Iterator[tuple[Arm, int]]:
        """Yield the arms that are trained at λ, each with its number of seeds."""
        for cost in COSTS:
            for control, method in product(CONTROLS, THESIS_METHODS):
                own = self.rate(method, control)
                yield Arm("thesis", control, method, cost, own), self.seeds
                for factor in RATE_FACTORS:
                    rate = rounded(factor * own)
                    yield Arm("rate", control, method, cost, rate), self.side_seeds
            for control in CONTROLS:
                yield Arm("natural", control, "natural", cost, None), self.side_seeds
        if lam in self.sparse_lams:
            for method in THESIS_METHODS:
                own = self.rate(method, "distributed")
                yield Arm("zero", "distributed", method, "path", own), self.seeds
            own = self.rate("ce", "distributed")
            yield Arm("set", "distributed", "ce", "path", own), self.side_seeds
            yield Arm("set", "distributed", "natural", "path", None), self.side_seeds

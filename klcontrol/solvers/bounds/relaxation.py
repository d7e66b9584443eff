"""Both bounds on log Z for one grouping of the agents, at one λ.

Let each group earn a price θ for each label ℓ that it shows, in place of the ties. The groups are
then independent, with total weight Z(θ), and show the labels with chances μ.

    upper:  log Z ≤ log Z(θ)                        if no tie ever pays more than its labels' prices
    lower:  log Z ≥ log Z(θ) − θ·μ + E[ties] / λ    for any θ, by Jensen's inequality

The first is convex in θ once each tie's largest excess is added, and is lowered by L-BFGS with
those maxima softened. The second is raised by giving one group after another the mean worth of its
labels. How well either search does affects how tight a bound is, and never whether it holds.
"""

import numpy as np

from inference.approximate.anytime import Bracket, descend, finite_size
from inference.support.arrays import Floats
from klcontrol.solvers.bounds.groups import Groups
from klcontrol.solvers.bounds.tallies import means, soft_maximum, squeezed, worths

_SWEEPS, _LEAST_GAIN = 6, 0.01  # nats
_FORBIDDEN = (
    1e100  # stands for infinity in a mean; a chance that it lets pass is below any rounding
)
_PENALTIES = (1.0, 4.0, 30.0, 1e3, 1e6)  # so that groups first share out the room between them
_SECOND_ORDER = 2.0**-8  # a chance is as precise as the logarithms behind it, and multiplies them


class Relaxation:
    """``legs`` are the legs' log weights at λ."""

    def __init__(self, groups: Groups, legs: Floats, lam: float) -> None:
        self.groups, self._branches, self._legs = groups, groups.branches, legs
        self._paid = groups.reward / lam
        self.scale = finite_size(self._paid)

    def improved(self, prices: Floats, softness: float, heat: float, calls: int) -> Floats:
        """Lower the upper bound, with the ties at one temperature and the groups at another."""
        groups, unit = self.groups, (softness * heat) ** 0.5

        def softened(point: Floats) -> tuple[float, Floats]:
            prices = unit * point
            tree = groups.solve(self._legs, prices, heat)
            excess, wanted = soft_maximum(self._branches, self._paid, prices, softness)
            value = groups.log_z(tree, prices, heat) + excess
            return value / unit, groups.chances(tree) - wanted

        return np.asarray(unit * descend(softened, prices / unit, calls))

    def bound_above(self, prices: Floats, bracket: Bracket) -> Floats:
        """Take in the upper bound that lies nearest to ``prices``, and return its own prices."""
        groups, covering = self.groups, squeezed(self._branches, self._paid, prices)
        sizes = np.where(covering > -np.inf, abs(covering), 0.0)
        size = float(np.maximum.reduceat(sizes, groups.blocks.first[:-1]).sum())
        bracket.at_most(groups.log_z(groups.solve(self._legs, covering), covering), size)
        return covering

    def chances(self, prices: Floats) -> Floats:
        """The chance of each label at these prices."""
        return self.groups.chances(self.groups.solve(self._legs, prices))

    def slack(self, prices: Floats, chances: Floats) -> Floats:
        """For each bundle, how much more its labels earn by ``prices`` than it pays on average."""
        bundle = self.groups.blocks.bundle[self.groups.of_label]
        earned = np.bincount(bundle, chances * np.where(prices > -np.inf, prices, 0.0))
        return np.asarray(earned - means(self._branches, self._penalised(_PENALTIES[1]), chances))

    def _penalised(self, penalty: float) -> Floats:
        return np.where(self._paid > -np.inf, self._paid, -penalty * max(self.scale, 1.0))

    def bound_below(self, chances: Floats, bracket: Bracket, *, feasible: bool = False) -> None:
        """Climb from these chances of the labels, which may be known to be ``feasible``."""
        groups, branches, chances = self.groups, self._branches, chances.copy()
        prices, last = np.zeros(len(chances)), -np.inf
        tree = groups.solve(self._legs, prices)
        soft = _PENALTIES if np.isinf(self._paid).any() and not feasible else ()
        for sweep in range(_SWEEPS):
            penalty = soft[sweep] if sweep < len(soft) else _FORBIDDEN
            paid = self._penalised(penalty)
            for group, worth in enumerate(worths(branches, paid, chances, groups.first_block)):
                if len(worth):
                    groups.reprice(tree, group, worth, prices, chances)
            if penalty < _FORBIDDEN:
                continue
            log_z, mean = tree.log_z(), means(branches, paid, chances).sum()
            value = log_z - prices @ chances + mean
            size = bracket.size + abs(log_z) + abs(prices) @ chances + abs(mean)
            if size < _FORBIDDEN**0.25:  # else a forbidden label is shown
                bracket.at_least(value, size + _SECOND_ORDER * size**2)
            if value < last + _LEAST_GAIN:
                return
            last = value

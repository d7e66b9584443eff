"""Solve an endless problem on its graph, by Newton's method on the logarithms.

With v = V / λ and T one step without a discount, all three criteria ask for

    T v - v = g + ε v.

Up to an exit g = ε = 0. Under a discount ε = 1 / γ - 1, and v stands for γ V / λ. On average g is
the gain and ε = 0. The slope of T is the chain P of the policy that v gives, so a step is one of
policy iteration, and solves with a matrix of probabilities that no λ takes out of range.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from klcontrol.solvers.stationary.direct.elimination import Elimination
from klcontrol.solvers.stationary.direct.graph import EPSILON, Backup, Graph
from klcontrol.solvers.stationary.direct.sweep import from_exits, swept
from klcontrol.solvers.stationary.outcomes import (
    GAIN_WITHOUT_END,
    WORST_ERROR,
    Found,
    NotConvergedError,
)

_MOST_STEPS, _MOST_SCALINGS = 200, 4
_NEAR = 1e-2  # after a step this short, the last elimination may serve again
_RANGE = 650.0  # of the logarithms that a scaled solve is trusted with
_PLAIN_STEPS = 10  # between Newton's, where chance rules out a sweep; and before them on average
_VANISHING, _LEAST_LEAK = 1e-9, 1e-21  # ε on average, at first and at last
_LARGE_SHIFT = 100.0  # of all values alike; its rounding would show in the residual
_TIE = 1e-12  # relative; gains as close as this are equal
_Solve = Callable[[Floats], Floats]


class Newton:
    """The solver of one graph, for any λ."""

    def __init__(self, graph: Graph, elimination: Elimination) -> None:
        self.graph, self.elimination = graph, elimination

    def _on(self, graph: Graph) -> "Newton":
        if graph is self.graph:
            return self
        elimination = Elimination.within(np.inf, graph.source, graph.target, graph.n)
        assert elimination
        return Newton(graph, elimination)

    def _unit(self, lam: float) -> float:
        """The size below which values need no more digits. It is under 1 where λ is large."""
        return float(min(1.0, max(abs(self.graph.reward).max() / lam, self.graph.lost.max())) or 1)

    def _solver(self, backup: Backup, leak: float) -> _Solve:
        return self.elimination.factor(
            backup.chances, np.where(self.graph.ended, 1.0, 0.0) + leak
        ).solve

    def _improved(
        self, lam: float, old: Floats, new: Floats, offset: Floats, leak: float
    ) -> Floats:
        """Follow a long step with plain ones, toward (1 + ε) v = T v + offset."""
        if abs(new - old).max() < 1:
            return new
        if not self.graph.has_chance:
            return swept(self.graph, lam, old, new, offset, 1 / (1 + leak))
        for _ in range(_PLAIN_STEPS):
            new = (self.graph.advance(new, lam) + offset) / (1 + leak)
        return new

    def discounted(self, lam: float, discount: float) -> Found:
        found = self._total(lam, np.zeros(self.graph.n), (1 - discount) / discount)
        return found._replace(values=found.values / discount, error=found.error / discount)

    def first_exit(self, lam: float) -> Found:
        graph = self.graph
        if graph.has_chance:  # start from what the safe part of q earns
            passive = graph.backup(np.zeros(graph.n), np.inf)
            earned = np.bincount(graph.source, passive.chances * graph.reward) / lam
            return self._total(lam, self._solver(passive, 0.0)(passive.residual + earned), 0.0)
        guess = from_exits(graph, lam, hopeful=True)
        for _ in range(_MOST_SCALINGS):
            if not (scaled := self._scaled(lam, guess)):
                break
            guess, solve = scaled
            if solve:
                return self._total(lam, guess, 0.0, solve)
        if not abs(graph.backup(guess, lam).residual).max() < 1e-13:
            guess = from_exits(graph, lam, hopeful=False)
        return self._total(lam, guess, 0.0)

    def _scaled(self, lam: float, guess: Floats) -> tuple[Floats, _Solve | None] | None:
        """Solve the linear equation for exp(v - guess), which one elimination does.

        Returns better values, and if they were in range, the solver of their chain.
        """
        graph, gains = self.graph, (self.graph.reward > 0).any()
        rises = guess[graph.target] - guess[graph.source] + graph.reward / lam
        weights = np.where(graph.ended[graph.source], 0.0, np.exp(graph.log_passive + rises))
        factors = self.elimination.factor(weights, None)
        first_doubt = factors.pivots[np.argmin(factors.pivots > 1e-9)]
        if gains and -np.inf < first_doubt < -1e-9:
            raise ValueError(GAIN_WITHOUT_END)
        ratios = factors.solve(graph.ended.astype(np.float64))
        if not (first_doubt > 1e-9 and np.isfinite(ratios).all()):
            return None
        logs = np.log(ratios).clip(-_RANGE)
        # Rounding in a slow chain, or entries that underflowed, can leave a wrong answer in range.
        right = abs(graph.backup(guess + logs, lam).residual).max() < _NEAR**2
        in_range = right and abs(logs).max() < _RANGE
        return guess + logs, (lambda b: factors.solve(ratios * b) / ratios) if in_range else None

    def _total(self, lam: float, values: Floats, leak: float, solve: _Solve | None = None) -> Found:
        """Newton's method with g = 0. Its last step and the summed rounding bound the error."""
        graph, unit, longest = self.graph, self._unit(lam), np.inf
        for iteration in range(1, _MOST_STEPS + 1):
            backup = graph.backup(values, lam)
            excess = backup.residual - leak * values
            step = solve(excess) if solve else None
            if not solve or step is None or not abs(step).max() <= min(longest / 10, _NEAR):
                del solve  # it is large
                solve = self._solver(backup, leak)
                step = solve(excess)
            if not (longest := abs(step).max()) < 1e100:
                break
            size = unit + abs(values)
            if (abs(step) <= WORST_ERROR * size).all():
                rounding = solve(backup.rounding + EPSILON * leak * abs(values))
                if (abs(step) <= 4 * rounding + 1e-13 * size).all():
                    if not (rounding <= WORST_ERROR * size).all():
                        break
                    error = (abs(step) + 4 * rounding + EPSILON * abs(values)).max()
                    return Found(values + step, 0.0, error, abs(excess).max(), iteration)
            values = self._improved(lam, values, values + step, 0 * values, leak)
            solve = solve if longest < _NEAR else None
        if not leak and (graph.reward > 0).any():
            raise ValueError(f"to double precision, {GAIN_WITHOUT_END}")
        raise NotConvergedError(
            "double precision cannot resolve the values: the "
            + ("discount is too near 1" if leak else "exits are reached too rarely")
        )

    @cached_property
    def _classes(self) -> tuple["Newton", Bools, Ints] | None:
        """If several classes can hold the chain for ever: them alone, their states, and labels."""
        graph, classes = self.graph, self.graph.classes()
        inside = classes[graph.source] == classes[graph.target]
        kept = np.bincount(graph.source[inside], minlength=graph.n) > 0
        labels = np.unique(classes[kept], return_inverse=True)[1]
        if graph.has_chance or not labels.any():
            return None
        return self._on(graph.within(kept, inside)), kept, labels

    def average(self, lam: float) -> tuple["Newton", Found]:
        """Solve on the states that lead to a class of the greatest gain, with their own solver."""
        graph, solver = self.graph, self
        if self._classes:
            apart, kept, labels = self._classes
            gains, classes = np.full(graph.n, -np.inf), np.full(graph.n, -1)
            gains[kept], classes[kept] = apart._relative(lam, labels)[1][labels], labels
            best = gains >= gains.max() - _TIE / 4 * (self._unit(lam) + abs(gains.max()))
            # To leave one best class for another would cost control, and gain nothing.
            leaves = best[graph.source] & (classes[graph.source] != classes[graph.target])
            best &= ~graph.reached_from(graph.target[leaves])
            solver = self._on(graph.within(graph.leading_to(best)))
        return solver, solver._relative(lam, np.zeros(solver.graph.n, np.int64))[0]

    def _toward_the_best(self, lam: float) -> Floats:
        """First values on average: those of heading for the places that look best from near by."""
        graph, zeros = self.graph, np.zeros(self.graph.n)
        if graph.has_chance or _PLAIN_STEPS * np.ptp(graph.reward) < lam:
            return zeros
        values = zeros
        for _ in range(_PLAIN_STEPS):
            before, values = values, graph.advance(values, lam)
        if values.max() - values.mean() < 1:  # no place stands out, so q is the better start
            return zeros
        best = values >= values.max() - _NEAR
        offset = np.full(graph.n, -(values - before)[best].max())
        values = swept(graph, lam, zeros, np.where(best, 0.0, -np.inf), offset, 1.0)
        return values - values.max() if np.isfinite(values).all() else zeros

    def _relative(self, lam: float, labels: Ints) -> tuple[Found, Floats]:
        """Find values and a gain for each label, to where T v - v is that gain in every state.

        At low λ the chain all but falls apart, so ε stays above 0. At first it draws v toward 0,
        as a vanishing discount does, which sets parts that tie level. Then it only damps the steps.
        """
        graph, unit, leak = self.graph, self._unit(lam), _VANISHING
        values, gains = self._toward_the_best(lam), np.zeros(labels.max() + 1)
        drawn, was_level, worst, solve = True, False, np.inf, None
        for iteration in range(1, _MOST_STEPS + 1):
            backup = graph.backup(values, lam)
            excess = backup.residual - gains[labels]
            rounding = 8 * (backup.rounding + EPSILON * abs(values))
            allowed = rounding + _TIE * (unit + abs(gains[labels]))
            before, worst = worst, (abs(excess) / allowed).max()
            if worst <= 1 and was_level:
                error = (abs(excess) + backup.rounding).max()
                return Found(values, float(gains[0]), error, abs(excess).max(), iteration), gains
            was_level = worst <= 1
            if not drawn and worst > max(before / 10, 1):
                # Damping holds back a part that has to sink, unless the elimination was stale.
                leak, solve = leak if solve else max(leak / 100, _LEAST_LEAK), None
            fresh, solve = not solve, solve or self._solver(backup, leak)
            step = solve(excess - leak * values * drawn)
            shift = np.full(len(gains), -np.inf)
            np.maximum.at(shift, labels, values + step)
            gains, step = gains + leak * shift, step - shift[labels]
            if not drawn and abs(shift).max() > _LARGE_SHIFT:
                # The gain's rounding, over a tiny ε, is a constant that took the step's digits.
                step = solve(excess - leak * shift[labels])
            offset = leak * values * (not drawn) - gains[labels]
            values = self._improved(lam, values, values + step, offset, leak)
            near = (abs(step) < _NEAR + 1e-9 * abs(values)).all()
            solve = solve if near and (drawn or not fresh or worst <= before / 10) else None
            if drawn and near:
                drawn, worst = False, np.inf
        raise NotConvergedError(
            "no single gain was found: chance decides which closed set the agents end in, "
            "or one of a lower gain can be reached; give a discount"
        )

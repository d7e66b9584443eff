"""The Monte Carlo method's line in the table: rounds of growing runs, and the checks on them.

A first, small round finds how much work the precision takes. Later rounds are pooled, until every
λ has that precision or the work is spent. Work is counted, never timed, so the seed alone decides.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Real

import numpy as np

from inference.support.errors import TooLargeError, ZeroWeightError, check_log_z
from inference.support.progress import progress
from klcontrol.model.problem import NO_FEASIBLE_PATH, Problem, check_reward_scale
from klcontrol.model.reach import explore
from klcontrol.solvers.bounds.programme import Programme
from klcontrol.solvers.monte_carlo.annealing import RUNS, Populations, Rung, climb
from klcontrol.solvers.monte_carlo.distribution import SampledOptimum, Setting
from klcontrol.solvers.monte_carlo.estimates import Estimate, jackknife
from klcontrol.solvers.monte_carlo.network import Network
from klcontrol.solvers.monte_carlo.solution import MonteCarloSolution, UntiedSolution
from klcontrol.solvers.solution import Options

DEFAULT_PRECISION, ACCEPTED_BY_DEFAULT = 0.1, 0.5  # nats
LEAST_WORK = 1e9  # is granted whatever the limit: some seconds
_FIRST_WORK, _FIRST_SIZES = 5e7, (4, 128)
_USUAL_LEVELS = 60
_GROWTH = 8  # the most that a round outgrows those before
_MARGIN = 0.85  # rounds aim below the precision, as the error that sizes them is itself uncertain
_FEWEST_EFFECTIVE_RUNS = 4.0


def solve_by_monte_carlo(
    problem: Problem, lams: Sequence[float], options: Options
) -> list[MonteCarloSolution]:
    """Estimate p* at each λ, from the same runs."""
    precision, rng = _checked_precision(options.precision), np.random.default_rng(options.rng)
    check_reward_scale(problem.payoffs.largest, min(lams))
    network, betas = Network(explore(problem, options.limits)), sorted({1 / lam for lam in lams})
    if network.alone_log_z(network.level(0.0, 0.0)[0]) == -math.inf:
        raise ZeroWeightError(NO_FEASIBLE_PATH)
    if not len(network.graph.foci):
        runs, setting = Populations(network, 1, rng), Setting(network, math.inf)
        found = {beta: Estimate.of(runs.move_to(Rung(beta, math.inf))) for beta in betas}
        policies = [SampledOptimum(setting, lam, found[1 / lam]) for lam in lams]
        return [UntiedSolution(policy, 0.0, None) for policy in policies]

    budget = max(options.limits.work, LEAST_WORK)
    with progress("Monte Carlo", budget) as advance:
        rounds = _Rounds(network, betas, rng, advance)
        found = rounds.until(precision or DEFAULT_PRECISION, budget)
    best, solutions = Programme(network.ties).solve(), list[MonteCarloSolution]()
    setting = Setting(network, rounds.sweep_work)
    log_q = -math.inf if best.path is None else float(problem.passive.log_prob(best.path[None])[0])
    for lam in lams:
        estimate, error = found[1 / lam], rounds.error(1 / lam, found[1 / lam])
        check_log_z(estimate.log_z)
        bounds = log_q + best.reward / lam, best.bound / lam
        doubt = _doubt(estimate, error, precision or ACCEPTED_BY_DEFAULT, *bounds)
        solutions.append(MonteCarloSolution(SampledOptimum(setting, lam, estimate), error, doubt))
    return solutions


def _checked_precision(precision: object) -> float | None:
    if precision is None:
        return None
    if isinstance(precision, bool) or not isinstance(precision, Real) or not float(precision) > 0:
        raise ValueError(f"precision must be a positive number of nats, got {precision!r}")
    return float(precision)


def _doubt(
    estimate: Estimate, error: float, precision: float, lower: float, upper: float
) -> str | None:
    slack = 4 * error + 1e-9 * abs(estimate.log_z)
    if estimate.log_z < lower - slack:
        return f"the runs have missed better paths: log Z is certainly at least {lower:.6g}"
    if estimate.log_z > upper + slack:
        return f"log Z is certainly at most {upper:.6g}"
    if estimate.effective_runs < _FEWEST_EFFECTIVE_RUNS:
        return "the runs disagree, so log Z may be too low by more than its error; raise work_limit"
    if error > precision:
        return f"the work ran out before the error was down to {precision:g}; raise work_limit"
    return None


class _Rounds:
    """Anneals rounds of ``RUNS`` populations, and keeps count of the work."""

    def __init__(
        self,
        network: Network,
        betas: list[float],
        rng: np.random.Generator,
        advance: Callable[[float], None],
    ) -> None:
        self._network, self._betas, self._rng, self._advance = network, betas, rng, advance
        self._spent = self._per_particle = self._per_round = 0.0
        trial = Populations(network, 1, rng)
        self.sweep_work = trial.move_to(trial.rung).work / RUNS

    def error(self, beta: float, estimate: Estimate) -> float:
        """The standard error of log Z, with room for what is too rare for any particle to show."""
        unseen = min(1.0, beta * self._network.largest) / (RUNS * estimate.size)
        return math.hypot(jackknife(estimate.log_z_left_out), unseen)

    def until(self, precision: float, budget: float) -> dict[float, Estimate]:
        size = int(np.clip(_FIRST_WORK / (RUNS * _USUAL_LEVELS * self.sweep_work), *_FIRST_SIZES))
        found, pooled = self._anneal(size), 0
        while True:
            worst = max(self.error(*item) for item in found.items()) / precision
            # A small first round that looks precise may only have been lucky.
            if worst <= (1.0 if pooled else 0.5 * (size >= 32)):
                return found
            needed = (pooled or size) * min((worst / _MARGIN) ** 2, 1 + _GROWTH) - pooled
            wanted = max(needed, pooled / 4 if pooled else 2 * size)
            affordable = (budget - self._spent - self._per_round) / self._per_particle
            # Rather one large round than two, if a further one would be needed.
            size = int(affordable if 2 * wanted > affordable and worst > 2 else wanted)
            size = min(size, int(affordable), self._room())
            if size < max(_FIRST_SIZES[0], next(iter(found.values())).size / 4):
                return found
            more = self._anneal(size)
            found = {b: found[b].joined(e, self._rng) for b, e in more.items()} if pooled else more
            pooled += size

    def _room(self) -> int:
        """The most particles that a run may have within the memory limit."""
        each = 4 * math.prod(self._network.shape) * (RUNS + 8) + 40 * RUNS
        return int(self._network.reach.limits.memory / 2 / each)

    def _anneal(self, size: int) -> dict[float, Estimate]:
        runs, found, done = Populations(self._network, size, self._rng), {}, 0.0
        for rung in climb(runs, self._betas):
            runs.move_to(rung)
            if rung.beta in self._betas:
                found[rung.beta] = Estimate.of(runs)
            self._advance(runs.work - done)
            done = runs.work
        if not found:
            if Programme(self._network.ties).solve().bound == -math.inf:
                raise ZeroWeightError(NO_FEASIBLE_PATH)
            raise TooLargeError("Monte Carlo found no path that keeps all constraints")
        self._per_particle, self._per_round = runs.work / size, runs.ladder_work
        self._spent += runs.work + runs.ladder_work
        return found

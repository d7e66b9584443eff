"""The Monte Carlo method's line in the table, and the checks that an estimate must pass."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np

from inference.support.errors import TooLargeError, ZeroWeightError, check_log_z
from inference.support.limits import Limits
from inference.support.progress import progress
from klcontrol.model.problem import NO_FEASIBLE_PATH, Problem, check_reward_scale
from klcontrol.model.reach import explore
from klcontrol.solvers.bounds.bounding import bounds_without_exact
from klcontrol.solvers.bounds.programme import Programme
from klcontrol.solvers.monte_carlo.annealing import Populations, Rung
from klcontrol.solvers.monte_carlo.distribution import SampledOptimum, Setting
from klcontrol.solvers.monte_carlo.estimates import Estimate
from klcontrol.solvers.monte_carlo.guides import MELTED, Guides
from klcontrol.solvers.monte_carlo.network import Network
from klcontrol.solvers.monte_carlo.rounds import Rounds
from klcontrol.solvers.monte_carlo.solution import MonteCarloSolution, UntiedSolution
from klcontrol.solvers.solution import Options

DEFAULT_PRECISION, ACCEPTED_BY_DEFAULT = 0.1, 0.5  # nats
LEAST_WORK = 1e9  # is granted whatever the limit: some seconds
_FEWEST_EFFECTIVE_RUNS, _FEWEST_PARTICLES = 4.0, 16
_WORK_OF_BOUNDS = 1e7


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
        return _solve_untied(network, lams, rng)

    budget, programme = max(options.limits.work, LEAST_WORK), Programme(network.ties)
    with progress("Monte Carlo", budget) as advance:
        guides = Guides(network, programme, betas[-1])
        may_be_infeasible = network.has_constraints and not len(guides.paths)
        if may_be_infeasible and programme.solve().bound == -math.inf:
            raise ZeroWeightError(NO_FEASIBLE_PATH)
        rounds = Rounds(network, guides, betas, rng, advance)
        found = rounds.until(precision or DEFAULT_PRECISION, budget)
    if len(found) < len(betas):
        raise TooLargeError(
            "Monte Carlo found no path that keeps all the hard constraints, nor that there is none"
        )
    setting, solutions = Setting(network, rounds.sweep_work), list[MonteCarloSolution]()
    for lam, (lower, upper) in zip(lams, _bounds(network, guides, lams), strict=True):
        estimate, error = found[1 / lam], rounds.error(1 / lam, found[1 / lam])
        check_log_z(estimate.log_z)
        doubt = _doubt(estimate, error, precision or ACCEPTED_BY_DEFAULT, lower, upper)
        if doubt is None and rounds.skips_a_phase(estimate):
            doubt = (
                "a phase between those that the runs found may have been missed; raise work_limit"
            )
        solutions.append(MonteCarloSolution(SampledOptimum(setting, lam, estimate), error, doubt))
    return solutions


def _solve_untied(
    network: Network, lams: Sequence[float], rng: np.random.Generator
) -> list[MonteCarloSolution]:
    """There is only one particle, so its weight is Z."""
    setting, guides = Setting(network, math.inf), Guides(network, None, 0.0)
    solutions = list[MonteCarloSolution]()
    for lam in lams:
        runs = Populations(network, 1, rng, lambda *work: None).move_to(Rung(1 / lam))
        policy = SampledOptimum(setting, lam, Estimate.of(runs, guides, rng))
        solutions.append(UntiedSolution(policy, 0.0, None))
    return solutions


def _bounds(network: Network, guides: Guides, lams: Sequence[float]) -> list[tuple[float, float]]:
    """Certain bounds on log Z: by the guides, or by a short search if it is cold and has none."""
    if len(guides.paths) or network.largest / min(lams) < MELTED:
        return [(guides.lower_bound(1 / lam), math.inf) for lam in lams]
    limits = Limits(network.reach.limits.memory_limit, _WORK_OF_BOUNDS)
    return [(b.lower, b.upper) for b in bounds_without_exact(network.problem, lams, limits)]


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
    if estimate.size < _FEWEST_PARTICLES:
        return "the runs are too small for their error to be trusted; raise work_limit"
    if error > precision:
        return f"the work ran out before the error was down to {precision:g}; raise work_limit"
    return None

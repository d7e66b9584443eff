"""The plan for solving a problem exactly: an encoding and its cheapest elimination order."""

import math
from typing import Any

import numpy as np

from inference.exact.joining import Joined, join
from inference.exact.messages import Messages
from inference.exact.planning import plan_packed
from inference.support.arrays import Floats, Ints
from inference.support.display import Summarised
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol.encoding.builder import Encoding
from klcontrol.model.problem import Problem, checked_problem
from klcontrol.model.reach import Reach, explore
from klcontrol.solvers.exact.orders import joinable_links, proposed_orders, sweeping_rank

_TERMS_PER_FACTOR = 30_000  # below this much work for each factor, another encoding cannot pay
_WORTH_RESTARTS = 5e8
_CLEAR_GAIN = 1.5  # chains in the agents' own order are quicker to condition on, so they are kept
_MAX_JOINED_LINKS = 3000
_HOPELESS = 1e13  # joins and restarts save a modest factor only
_BYTES_PER_WEIGHT = 96  # the encoding, and the arrays that results are made from
_ADVICE = "use method 'bp' for an approximate answer, or raise the limit"


class Plan(Summarised):
    """How a problem would be solved exactly, and at what price.

    Attributes
    ----------
    order_name
        The kind of elimination order that was cheapest; ``order`` lists its variables.
    largest_clique
        The most terms in one step of the junction tree.
    work
        The terms in one pass. log Z takes one pass, the marginals one or two more.
    memory, memory_limit, fits
        The bytes that solving takes at most, those it may take, and whether both memory and
        work are within their limits.
    """

    def __init__(
        self,
        encoding: Encoding,
        joined: Joined | None,
        *,
        restarts: bool,
    ) -> None:
        self.problem, self.encoding, self._joined = encoding.problem, encoding, joined
        self.limits = encoding.reach.limits
        self.elimination = plan_packed(
            joined.graph if joined else encoding.graph,
            proposed_orders(encoding),
            self.limits,
            kept=encoding.batch_variable,
            extra_bytes=_BYTES_PER_WEIGHT * len(joined.old if joined else encoding.reward),
            restarts=restarts,
        )
        self.order_name, self.largest_clique = (
            self.elimination.order_name,
            self.elimination.largest_clique,
        )
        self.work, self.memory = self.elimination.work, self.elimination.memory

    @property
    def fits(self) -> bool:
        return self.elimination.fits

    @property
    def memory_limit(self) -> float:
        return self.elimination.memory_limit

    @property
    def order(self) -> list[tuple[Any, ...]]:
        """The variables in the order of elimination, named as in ``factor_graph``."""
        names = self.encoding.names()
        return [names[variable] for variable in self.elimination.order]

    def check_fits(self) -> None:
        """Raise ``TooLargeError`` unless the plan fits."""
        self.elimination.check_fits(_ADVICE)

    def messages(self, log_weights: Floats, *, maximise: bool = False) -> Messages:
        """Start the junction tree on these weights of the encoding."""
        self.check_fits()
        weights = self._joined.log_weights(log_weights) if self._joined else log_weights
        return Messages(self.elimination, weights, maximise=maximise)

    def weight_probabilities(self, messages: Messages) -> Floats:
        """The marginal probability of each weight of the encoding."""
        found = np.exp(messages.log_factor_marginals(0, self.elimination.graph.n_factors))
        return self._joined.original_marginals(found) if self._joined else found

    def paths(self, assignments: Ints) -> Ints:
        """Turn assignments (variable, sample) into paths of states (sample, time, agent)."""
        reach, problem = self.encoding.reach, self.problem
        paths = np.empty((assignments.shape[1], problem.horizon + 1, problem.n_agents), np.int64)
        paths[:, 0] = problem.starts
        for t in range(reach.steps):
            layers = slice(t, reach.n_layers, reach.steps)
            paths[:, t + 1] = reach.state[assignments[layers].T + reach.node_start[layers]]
        return paths

    def summary(self) -> dict[str, Any]:
        return self.elimination.summary() | {"advice": "" if self.fits else _ADVICE}

    def _title(self) -> str:
        return f"Plan for {self.problem!r}"

    def _rows(self) -> dict[str, str]:
        return self.elimination._rows() | ({} if self.fits else {"instead": _ADVICE})


def plan_reach(reach: Reach, restarts: bool = True) -> Plan:
    """Plan for what ``reach`` covers. Other encodings are tried only while solving is dear."""
    encoding = Encoding(reach)
    best = Plan(encoding, None, restarts=False)
    cheap = _TERMS_PER_FACTOR * encoding.graph.n_factors
    if best.work <= cheap:
        return best
    swept = Encoding(reach, sweeping_rank(encoding))
    for candidate, joins in ((encoding, True), (swept, False), (swept, True)):
        small = len(candidate.counting.site) <= _MAX_JOINED_LINKS and best.work < _HOPELESS
        groups = joinable_links(candidate) if joins and small else []
        if joins and not groups:
            continue
        joined = join(candidate.graph, groups) if joins else None
        other = Plan(candidate, joined, restarts=False)
        handicap = _CLEAR_GAIN if candidate is not best.encoding and best.fits else 1.0
        if other.work * handicap < best.work:
            best = other
        if best.work <= cheap:
            return best
    if restarts and _WORTH_RESTARTS < best.work < _HOPELESS:
        best = min(best, Plan(swept, None, restarts=True), key=lambda p: p.work)
    return best


class UnbuiltPlan(Plan):
    """The plan for a problem whose factor graph alone is past the memory limit."""

    order_name, fits = "none found", False
    largest_clique = work = memory = math.inf

    def __init__(self, problem: Problem, limits: Limits, reason: str) -> None:
        self.problem, self.limits, self._reason = problem, limits, reason

    @property
    def memory_limit(self) -> float:
        return self.limits.memory

    @property
    def order(self) -> list[tuple[Any, ...]]:
        return []

    def check_fits(self) -> None:
        raise TooLargeError(self._reason)

    def summary(self) -> dict[str, Any]:
        names = ("order_name", "largest_clique", "work", "memory", "memory_limit", "fits")
        given = {"work_limit": self.limits.work, "advice": self._reason}
        return {name: getattr(self, name) for name in names} | given

    def _rows(self) -> dict[str, str]:
        return {"fits": "no", "why": self._reason}


def plan(
    problem: Problem, *, memory_limit: float | str | None = None, work_limit: float | None = None
) -> Plan:
    """Return the plan for the exact solution, without solving, also when it does not fit.

    ``memory_limit`` is in bytes, or a text such as ``"4 GB"``; by default, half the free memory.
    ``work_limit`` is the most terms in one pass, 5e9 by default.
    """
    problem, limits = checked_problem(problem), Limits(memory_limit, work_limit)
    try:
        return plan_reach(explore(problem, limits))
    except TooLargeError as error:
        return UnbuiltPlan(problem, limits, str(error))

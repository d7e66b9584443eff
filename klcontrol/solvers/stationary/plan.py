"""How an endless problem is solved: by elimination where that is cheap, and else by iteration.

Elimination does not mind how slowly a chain mixes, but its work grows fast with the dimension of
the joint states. So a few agents are iterated on, and only a slow iteration makes way for it.
"""

import math
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.limits import Limits
from klcontrol.model.horizons import AVERAGE
from klcontrol.model.problem import Problem, check_reward_scale
from klcontrol.solvers.exact.plan import Plan
from klcontrol.solvers.stationary import factored
from klcontrol.solvers.stationary.chains import ListedChain
from klcontrol.solvers.stationary.direct.elimination import FLOPS_PER_TERM, Elimination
from klcontrol.solvers.stationary.direct.graph import BYTES_PER_EDGE, Graph, graph_of
from klcontrol.solvers.stationary.direct.newton import Newton
from klcontrol.solvers.stationary.iteration import MEMORY, Budget, ValueIteration
from klcontrol.solvers.stationary.optimum import Optimum
from klcontrol.solvers.stationary.outcomes import NOTHING, Found, NotConvergedError
from klcontrol.solvers.stationary.steps import StateSpace

ELIMINATION = "nested dissection"
_BYTES_PER_STATE = 16 * MEMORY + 160  # of an iteration
_FEW_EDGES = 3e5  # of several agents, which are listed to see what elimination would cost
_CHEAP_FLOPS, _FLOPS_PER_MOVE = 3e8, 1e4  # an elimination within these is taken at once
_STEEP_DISCOUNT = 0.97  # up to which iteration is the quicker on any large problem
_USUAL_STEPS, _PATIENT_STEPS, _MOST_STEPS = 250, 5000, 10**6
_WORK_PER_MOVE, _WORK_PER_EDGE, _WORK_PER_STEP = 0.5, 10, 2e4


class StationaryPlan(Plan):
    """The plan from ``starts`` (batch, agent); by default, from the start.

    ``work`` is that of one elimination, or of some hundreds of steps of value iteration. Those go
    on for as long as the work limit allows.
    """

    advice = "use fewer agents or states, or raise the limit"

    def __init__(self, problem: Problem, limits: Limits, starts: Ints | None = None) -> None:
        super().__init__(problem, limits, "the agents have over 2^31 joint states")
        self.space = space = StateSpace(problem, problem.starts[None] if starts is None else starts)
        if space.size == math.inf:
            return
        listed = bool(problem.uncontrolled)  # the factored step knows no chance
        terms = _WORK_PER_EDGE * space.edges if listed else _WORK_PER_MOVE * space.moves
        self.most_steps = min(limits.work / (terms + _WORK_PER_STEP), _MOST_STEPS)
        self.order_name, self.largest_clique = factored.METHOD, space.size
        self.work = _USUAL_STEPS * (terms + _WORK_PER_STEP)
        self.memory = _BYTES_PER_STATE * space.size + listed * BYTES_PER_EDGE * space.edges
        steep = (problem.discount or 1.0) <= _STEEP_DISCOUNT
        alone = problem.n_agents == 1 and not steep
        if (listed or alone or space.edges <= _FEW_EDGES) and self._newton:
            elimination = self._newton.elimination
            if elimination.flops <= _CHEAP_FLOPS + _FLOPS_PER_MOVE * space.moves or not self.fits:
                self.order_name, self.largest_clique = ELIMINATION, elimination.widest**2
                self.work = elimination.flops / FLOPS_PER_TERM
                self.memory = BYTES_PER_EDGE * space.edges + elimination.memory

    @cached_property
    def graph(self) -> Graph:
        size = BYTES_PER_EDGE * self.space.edges
        self.limits.check(size, "a list of all joint moves", self.advice)
        return graph_of(self.space)

    @cached_property
    def _newton(self) -> Newton | None:
        """The solver by elimination, if that is within the limits."""
        size = BYTES_PER_EDGE * self.space.edges
        if not self.limits.fits(size) or not (graph := self.graph).n:
            return None
        order = Elimination.within(self.limits.work, graph.source, graph.target, graph.n)
        return Newton(graph, order) if order and self.limits.fits(size + order.memory) else None

    @cached_property
    def _factored(self) -> factored.Factored:
        return factored.Factored(self.space)

    def optimum(self, lam: float) -> Optimum:
        """Solve at one λ."""
        self.check_fits()
        check_reward_scale(self.problem.payoffs.largest, lam)
        if self.order_name != ELIMINATION and self.most_steps > _PATIENT_STEPS:
            with suppress(NotConvergedError):
                return self._iterated(lam, _PATIENT_STEPS)
        elif self.order_name != ELIMINATION:
            try:
                return self._iterated(lam, self.most_steps)
            except NotConvergedError:
                if not self._newton:
                    raise
        return self.eliminated(lam) or self._iterated(lam, self.most_steps)

    def eliminated(self, lam: float) -> Optimum | None:
        """Solve by elimination, if that is within the limits."""
        if not (newton := self._newton):
            return None
        with np.errstate(all="ignore"):  # what leaves the range is found, and done another way
            if self.problem.criterion == AVERAGE:
                newton, found = newton.average(lam)
            elif self.problem.discount:
                found = newton.discounted(lam, self.problem.discount)
            else:
                found = newton.first_exit(lam)
        chain = partial(self._chain, newton.graph, newton.elimination, found.values, lam)
        return Optimum(self.space, newton.graph.numbers, found, ELIMINATION, chain)

    def _iterated(self, lam: float, most_steps: float) -> Optimum:
        if not self.problem.uncontrolled:
            return self._factored.solve(lam, most_steps, self.most_steps)
        graph, budget, found = self.graph, Budget(most_steps), NOTHING

        def advance(values: Floats, steps: int) -> Floats:
            for _ in range(steps):
                values = graph.advance(values, lam, self.problem.discount or 1.0)
            return values

        if graph.n:
            rounds = ValueIteration(self.problem, advance, np.zeros(graph.n), graph.ended, budget)
            found = Found(*rounds.finished(), rounds.residual, budget.spent)
        chain = partial(self._chain, graph, None, found.values, lam)
        return Optimum(self.space, graph.numbers[: graph.n], found, factored.METHOD, chain)

    def _chain(
        self, graph: Graph, elimination: Elimination | None, values: Floats, lam: float
    ) -> ListedChain:
        chances = graph.backup((self.problem.discount or 1.0) * values, lam).chances
        edges = graph.source, graph.target, chances
        return ListedChain(self.problem, edges, graph.ended, elimination, self.most_steps)

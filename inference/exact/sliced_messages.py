"""The answers of a junction tree that is run slice by slice, because it would not fit whole."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from inference.exact.kernels.jobs import Advance
from inference.exact.messages import TITLE, Messages
from inference.exact.planning.plans import EliminationPlan
from inference.exact.planning.slicing import without
from inference.exact.segments import SegmentedMessages
from inference.packed import restrict
from inference.support.arrays import Floats, Ints, offsets, ranges
from inference.support.logspace import log_softmax, normalise_blocks
from inference.support.progress import progress


def start_messages(
    plan: EliminationPlan, log_weights: Floats | None = None, *, maximise: bool = False
) -> Messages:
    """Return the ``Messages`` that run ``plan``, whole or in slices."""
    kind = Messages if plan.slicings is None else SlicedMessages
    return kind(plan, log_weights, maximise=maximise)


class _Slice(NamedTuple):
    number: int
    messages: Messages
    states: Ints  # what each variable's state 0 stands for
    origins: Ints  # of its weights, among the whole graph's


class SlicedMessages(Messages):
    """Keeps answers but no messages, so each new kind of question runs every slice again."""

    def __init__(
        self, plan: EliminationPlan, log_weights: Floats | None = None, *, maximise: bool = False
    ) -> None:
        plan.check_fits()
        assert plan.slicings is not None
        weights = np.array(plan.graph.log_weights if log_weights is None else log_weights)
        self.plan, self._graph = plan, plan.graph._replace(log_weights=weights)
        self._for_total, self._for_marginals = (slicing.variables for slicing in plan.slicings)
        self._maximise, self._add = maximise, np.maximum if maximise else np.logaddexp
        self._cuts = plan.slicings[1].cuts
        self._known: dict[str, Floats] = {}

    @property
    def log_weights(self) -> Floats:
        return self._graph.log_weights

    def reweigh(self, factor: int, log_weights: Floats) -> None:
        self.log_weights[self._graph.weights_of(factor)] = log_weights
        self._known = {}

    def _count(self, variables: Ints) -> int:
        return math.prod(self._graph.cardinalities[variables].tolist())

    def _slice(self, variables: Ints, number: int, advance: Advance) -> _Slice:
        tables, states = self.plan.tables, self._graph.cardinalities
        assert tables is not None
        fixed, rest = np.full(len(states), -1), number
        for variable in variables.tolist():
            rest, fixed[variable] = divmod(rest, int(states[variable]))
            tables = without(tables, variable, states[variable])
        graph, origins = restrict(self._graph, fixed)
        size = np.concatenate([np.diff(graph.weight_start), tables.size[graph.n_factors :]])
        tables = tables._replace(size=size)
        plan = replace(self.plan, graph=graph, tables=tables, slicings=None, is_slice=True)
        plan = replace(plan, work=0, memory=0)  # the whole plan has been checked
        messages = SegmentedMessages(plan, self._cuts, advance, self._maximise)
        return _Slice(number, messages, np.maximum(fixed, 0), origins)

    def _each(
        self, variables: Ints, use: Callable[[_Slice], None], numbers: Sequence[int] | None = None
    ) -> None:
        """Hand ``use`` the slices, one at a time."""
        numbers = range(self._count(variables)) if numbers is None else numbers
        with progress(TITLE, len(numbers)) as advance:
            for number in numbers:
                use(self._slice(variables, number, advance))

    def _totals(self, variables: Ints) -> Floats:
        """Find the totals. On the slicing that samples use, note each slice's too."""
        totals, by_slice = np.array([-np.inf]), np.empty(self._count(variables))

        def add(one: _Slice) -> None:
            nonlocal totals
            found = one.messages.log_totals()
            totals, by_slice[one.number] = self._add(totals, found), found[0]

        self._each(variables, add)
        if np.array_equal(variables, self._for_marginals):
            self._known["by slice"] = by_slice
        return totals

    def log_totals(self) -> Floats:
        if "totals" not in self._known:
            self._known["totals"] = self._totals(self._for_total)
        return self._known["totals"].copy()

    def unchecked_log_marginals(self, count: int | None = None) -> Floats:
        if "marginals" not in self._known:
            starts = offsets(self._graph.cardinalities)
            sums = np.full(starts[-1], -np.inf)

            def add(one: _Slice) -> None:
                found = one.messages.unchecked_log_marginals() + one.messages.log_z()
                at = ranges(starts[:-1] + one.states, one.messages.plan.graph.cardinalities)
                sums[at] = self._add(sums[at], found)

            self._each(self._for_marginals, add)
            self._known["marginals"] = normalise_blocks(sums, starts)[0]
        return self._known["marginals"][: self._graph.cardinalities[:count].sum()].copy()

    def log_beliefs(self, first: int, end: int) -> Floats:
        if "beliefs" not in self._known:
            sums = np.full(len(self.log_weights), -np.inf)

            # A belief leaves out the totals of other roots. Slicing their variables only repeats
            # it, which scales the whole factor alike.
            def add(one: _Slice) -> None:
                found = one.messages.log_beliefs(0, self._graph.n_factors)
                sums[one.origins] = self._add(sums[one.origins], found)

            self._each(self._for_marginals, add)
            self._known["beliefs"] = sums
        starts = self._graph.weight_start
        return self._known["beliefs"][starts[first] : starts[end]].copy()

    def unchecked_draw(self, n: int, rng: np.random.Generator) -> Ints:
        if "by slice" not in self._known:
            self._totals(self._for_marginals)
        totals = self._known["by slice"]
        if self._maximise:
            picks = np.full(n, totals.argmax())
        else:
            picks = rng.choice(len(totals), n, p=np.exp(log_softmax(totals)))
        states = np.empty((len(self._graph.cardinalities), n), np.int32)

        def draw(one: _Slice) -> None:
            samples = np.flatnonzero(picks == one.number)
            found = one.messages.unchecked_draw(len(samples), rng)
            found += one.states[:, None]
            states[:, samples] = found

        self._each(self._for_marginals, draw, np.unique(picks).tolist())
        return states

"""The messages of one junction tree, each computed when it is first needed."""

from collections.abc import Iterator
from functools import partial
from itertools import repeat
from threading import Lock

import numpy as np

from inference.exact.kernels.contraction import compute
from inference.exact.kernels.decoding import assign
from inference.exact.kernels.jobs import Advance
from inference.exact.planning.plans import EliminationPlan
from inference.exact.schedule import Freed, Schedule
from inference.support.arrays import Bools, Floats, Ints, offsets
from inference.support.compiled import in_threads, kernel, thread_count
from inference.support.errors import check_log_z
from inference.support.logspace import normalise_blocks
from inference.support.progress import progress

TITLE = "exact inference"
_SHARED_TERMS = 150_000  # from here on, a message is worth waking the other threads for
_KEPT_ENTRIES = 2**22  # a tree of up to this many keeps what log Z took, for later questions


class Messages:
    """Runs a plan on one set of weights.

    ``reweigh`` changes a factor and outdates only the messages that depend on it, so a walk that
    conditions on one variable after another costs about one pass in all.

    ``start_messages`` gives the kind that a plan needs: this one runs those without slices.
    """

    def __init__(
        self, plan: EliminationPlan, log_weights: Floats | None = None, *, maximise: bool = False
    ) -> None:
        self.plan, self._net, self._maximise = plan, plan.network, maximise
        assert plan.tables is not None
        self._tables, graph = plan.tables, plan.graph
        self._n, self._unit = len(plan.tables.size), graph.n_factors
        self._values = np.empty(self._net.offset[-1])
        self._values[: len(graph.log_weights)] = (
            graph.log_weights if log_weights is None else log_weights
        )
        self._values[len(graph.log_weights)] = 0.0
        self._ready = np.arange(len(self._net.terms)) <= self._unit
        self._lock = Lock()
        self._queues = np.empty((2, len(self._ready)), np.int64)
        self._roots = self._unit + 1 + np.flatnonzero(plan.tables.parent[self._unit + 1 :] < 0)
        self._schedule = None
        if plan.is_large:
            self._schedule = Schedule(self._net, plan.tables, self._values)

    @property
    def log_weights(self) -> Floats:
        """The factors' current weights."""
        return self._values[: self._net.offset[self._unit]]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=Lock())

    def _ensure(self, wanted: Ints, freed: Freed) -> None:
        """Compute what is missing. ``freed`` are unlikely to be asked for again."""
        with self._lock:  # messages are marked as ready before they are
            if self._schedule is None:
                self._compute_missing(wanted)
                return
            with progress(TITLE, 1) as advance:
                is_heavy = self._tables.size.sum() > _KEPT_ENTRIES
                self._schedule_missing(wanted, freed if is_heavy else "none", advance)

    def _schedule_missing(
        self, wanted: Ints, freed: Freed, advance: Advance, spared: Ints | None = None
    ) -> None:
        assert self._schedule is not None
        at_hand = self._schedule.at_hand(self._ready)
        count = _missing(self._net.inputs, at_hand, wanted, self._queues[0], self._queues[1])
        if count:
            todo = self._queues[1, :count]
            self._schedule.run(todo, self._maximise, freed, spared, advance)
            self._ready[todo] = True

    def _compute_missing(self, wanted: Ints) -> None:
        count = _missing(self._net.inputs, self._ready, wanted, self._queues[0], self._queues[1])
        todo, done = self._queues[1, :count], 0
        run = partial(compute, self._net, self._values, self._values, self._values)
        try:
            for large in np.flatnonzero(self._net.terms[todo] > _SHARED_TERMS).tolist():
                run(todo[done:large], self._maximise, 0, 1)
                share = partial(run, todo[large : large + 1], self._maximise, parts=thread_count())
                in_threads(share, range(thread_count()))
                done = large + 1
            run(todo[done:], self._maximise, 0, 1)
        except BaseException:  # after Ctrl-C in a notebook, half-made messages must not be read
            self._ready[todo] = False
            raise

    def _of(self, first: int, end: int) -> Floats:
        return self._values[self._net.offset[first] : self._net.offset[end]]

    def _unheld(self) -> Ints:
        """The variables that are in no factor."""
        unheld = np.ones(len(self._net.cardinalities), np.bool_)
        unheld[self.plan.graph.scopes] = False
        return np.flatnonzero(unheld)

    def log_totals(self) -> Floats:
        """log Z for each state of the plan's kept variable; one number if there is none."""
        self._ensure(self._roots, "all")
        net, kept = self._net, self.plan.kept
        states = np.arange(net.cardinalities[kept] if kept >= 0 else 1)
        first = net.offset[self._roots, None]
        varies = net.offset[self._roots + 1, None] - first > 1
        totals: Floats = self._values[first + varies * states].sum(axis=0)
        return totals + float(np.log(net.cardinalities[self._unheld()]).sum())

    def log_z(self) -> float:
        """The log of the total weight; -inf if there is none."""
        return float(self.log_totals()[0])

    def check_weight(self) -> None:
        """Raise an error if there is no distribution to report."""
        check_log_z(self.log_z())

    def log_marginals(self, count: int | None = None) -> Floats:
        """Log marginals of all variables or of the first ``count``, one after another."""
        self.check_weight()
        return self.unchecked_log_marginals(count)

    def unchecked_log_marginals(self, count: int | None = None) -> Floats:
        sizes = self._net.cardinalities[:count]
        first, end = 2 * self._n, 2 * self._n + len(sizes)
        self._ensure(np.concatenate([self._roots, np.arange(first, end)]), "downward")
        return normalise_blocks(self._of(first, end), offsets(sizes))[0]

    def log_beliefs(self, first: int, end: int) -> Floats:
        """Log marginals over the weights of factors ``first:end``, not yet normalised."""
        freed: Freed = "downward" if end - first == self._unit else "none"
        self._ensure(np.arange(self._n + first, self._n + end), freed)
        return self._of(first, end) + self._of(self._n + first, self._n + end)

    def log_factor_marginals(self, first: int, end: int) -> Floats:
        """Log marginals over the weights of factors ``first:end``."""
        self.check_weight()
        starts = self.plan.graph.weight_start[first : end + 1]
        return normalise_blocks(self.log_beliefs(first, end), starts - starts[0], in_place=True)[0]

    def reweigh(self, factor: int, log_weights: Floats) -> None:
        """Give a factor new weights."""
        self._of(factor, factor + 1)[:] = log_weights
        self._ready[2 * self._n :] = False
        _outdate(self._tables.parent, self._tables.children, self._ready, factor, self._queues[0])

    def draw(self, n: int, rng: np.random.Generator) -> Ints:
        """Draw assignments, as (variable, sample). When maximising, each is a MAP assignment."""
        self.check_weight()
        return self.unchecked_draw(n, rng)

    def unchecked_draw(self, n: int, rng: np.random.Generator) -> Ints:
        net, tables = self._net, self._tables
        states = np.zeros((len(net.cardinalities), n), np.int32)
        if not self._maximise:
            unheld = self._unheld()
            states[unheld] = rng.integers(net.cardinalities[unheld, None], size=(len(unheld), n))
        heads = np.zeros(int(tables.size[self._unit :].max()), np.int32)
        uniforms = (np.full(n, -1.0) if self._maximise else rng.random(n) for _ in repeat(None))
        if n:
            self._decode(uniforms, states, heads)
        return states

    def _decode(self, uniforms: Iterator[Floats], states: Ints, heads: Ints) -> None:
        steps, values = range(self._n - 1, self._unit, -1), self._values
        if self._schedule is None:
            for step in steps:
                assign(self._net, values, values, values, step, next(uniforms), states, heads)
        else:
            self._ensure(np.array(steps, np.int64), "none")
            self._schedule.decode(steps, uniforms, states, heads)


@kernel
def _missing(inputs: Ints, ready: Bools, wanted: Ints, stack: Ints, todo: Ints) -> int:
    """List what must be computed for ``wanted``, inputs first, and mark it as ready."""
    count = 0
    for message in wanted:
        stack[0], depth = message, int(not ready[message])
        while depth:
            top = stack[depth - 1]
            needed = inputs[top, 1] if ready[inputs[top, 0]] else inputs[top, 0]
            if ready[needed]:
                ready[top], todo[count] = True, top
                count, depth = count + 1, depth - 1
            else:
                stack[depth], depth = needed, depth + 1
    return count


@kernel
def _outdate(parent: Ints, children: Ints, ready: Bools, factor: int, stack: Ints) -> None:
    """Unmark the up and down messages that were computed from a factor."""
    n = len(parent)
    stack[0], depth = factor, 1
    while depth:
        depth -= 1
        message = stack[depth]
        if message >= n:
            users = (n + children[message - n, 0], n + children[message - n, 1])
            if children[message - n, 0] < 0:
                continue
        elif parent[message] >= 0:
            above = parent[message]
            users = (above, n + children[above, 0] + children[above, 1] - message)
        else:
            continue
        for user in users:
            if ready[user]:
                ready[user], stack[depth], depth = False, user, depth + 1

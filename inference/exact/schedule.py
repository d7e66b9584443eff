"""Run the messages of a large tree: in short jobs, each on its best kernel, freeing the spent."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np

from inference.exact.kernels import jobs
from inference.exact.kernels.contraction import compute
from inference.exact.kernels.decoding import assign
from inference.exact.kernels.jobs import Advance
from inference.exact.planning import pricing
from inference.exact.planning.elimination import Tables
from inference.exact.planning.network import Network
from inference.support.arrays import Bools, Floats, Ints, offsets
from inference.support.compiled import share_jobs, thread_count
from inference.support.progress import progress

LONG_SUM = 64  # terms; from here on, decoding walks a sum instead of listing it
Freed = Literal["none", "downward", "all"]  # which large messages go after their last use


class Schedule:
    """Holds the large messages, each in its own array. The others lie in ``values``."""

    def __init__(self, net: Network, tables: Tables, values: Floats) -> None:
        self._net, self._values, n = net, values, len(tables.size)
        self._n = n
        self._own: dict[int, Floats] = {}
        self._size = np.concatenate([tables.size, tables.size, net.cardinalities.astype(float)])
        self._is_own = np.diff(net.offset) < self._size
        self._work, self._in_vectors = _price_messages(net, self._size)
        # Up in the order of the steps, and down in reverse: the order that memory was planned for.
        down_turn = n + 2 * (n - np.where(tables.parent < 0, n, tables.parent))
        self._turn = np.concatenate([np.arange(n), down_turn, down_turn[net.table[2 * n :]] + 1])

    def array(self, message: int) -> Floats:
        """The array in which ``message`` lies, from ``net.start[message]`` on."""
        return self._own[message] if self._is_own[message] else self._values

    def table(self, message: int) -> Floats:
        """The values of ``message``."""
        start = self._net.start[message]
        return self.array(message)[start : start + int(self._size[message])]

    def at_hand(self, ready: Bools) -> Bools:
        """Which of the messages that are up to date have not been freed."""
        held = ~self._is_own
        held[list(self._own)] = True
        return ready & held

    def run(
        self, todo: Ints, maximise: bool, freed: Freed, spared: Ints | None, advance: Advance
    ) -> None:
        """Compute ``todo``, and report shares of it. The ``spared`` are not freed."""
        net, own = self._net, self._is_own
        todo = todo[np.argsort(self._turn[todo], kind="stable")]
        inputs, work = net.inputs[todo], self._work[todo]
        last_use = np.full(len(own), -1)
        np.maximum.at(last_use, inputs, np.arange(len(todo))[:, None])
        first_freed = {"all": 0, "downward": self._n, "none": len(own)}[freed]
        last_use[:first_freed] = -1
        if spared is not None:
            last_use[spared] = -1
        lasting, total = self._block(todo[own[todo] & (todo < first_freed)]), work.sum()

        # Runs of small messages take one call each.
        alone = (
            own[todo] | own[inputs].any(axis=1) | self._in_vectors[todo] | (work > jobs.SHARED_WORK)
        )
        cuts = alone[1:] | alone[:-1] | (np.diff(np.cumsum(work) // jobs.JOB_WORK) > 0)
        starts = [0, *(np.flatnonzero(cuts) + 1).tolist()]
        for first, end in zip(starts, [*starts[1:], len(todo)], strict=True):
            if not alone[first]:
                values = self._values
                compute(net, values, values, values, todo[first:end], maximise, 0, 1)
                advance(work[first:end].sum() / total)
                continue
            message = int(todo[first])
            try:
                if own[message] and message not in self._own:
                    size = int(self._size[message])
                    self._own[message] = lasting[message] if message in lasting else np.empty(size)
                self._compute(message, maximise, scaled(advance, 1 / total))
            except BaseException:  # after Ctrl-C, a half-made message must not pass for one at hand
                self._own.pop(message, None)
                raise
            self.free(inputs[first][last_use[inputs[first]] == first])

    def free(self, messages: Ints) -> None:
        """Drop those of ``messages`` that are large."""
        for message in messages.tolist():
            self._own.pop(message, None)

    def _block(self, messages: Ints) -> dict[int, Floats]:
        """Room for those that have none, in one piece, which the system maps in larger pages."""
        new = [message for message in messages.tolist() if message not in self._own]
        starts = offsets(self._size[new].astype(np.int64))
        return dict(zip(new, np.split(np.empty(starts[-1]), starts[1:]), strict=False))

    def decode(self, steps: range, uniforms: Iterator[Floats], states: Ints, heads: Ints) -> None:
        """Undo ``steps``, whose upward messages are at hand, as ``decoding.assign`` does one."""
        net, n = self._net, states.shape[1]
        depth = net.terms[steps] / self._size[steps]
        work = n + depth * np.minimum(n, self._size[steps])
        with progress("sampling", work.sum()) as advance:
            for step, terms, share in zip(steps, depth.tolist(), work.tolist(), strict=True):
                messages = [*net.inputs[step].tolist(), step]
                if terms < LONG_SUM or share < jobs.SHARED_WORK or net.sparse[messages].any():
                    a, b, result = map(self.array, messages)
                    assign(net, a, b, result, step, next(uniforms), states, heads)
                    advance(share)
                else:
                    from inference.exact.kernels.scanning import scan

                    a, b, result = map(self.table, messages)
                    report = scaled(advance, share)
                    scan(net, a, b, result, step, next(uniforms), states, report)

    def _compute(self, message: int, maximise: bool, advance: Advance) -> None:
        net, work = self._net, float(self._work[message])
        a, b = net.inputs[message].tolist()
        if self._in_vectors[message]:
            from inference.exact.kernels.large_steps import (
                run_step,  # here, so that no small job waits for it
            )
            from inference.exact.kernels.shapes import shape_of

            shape, inputs = shape_of(net, message), (self.table(a), self.table(b))
            return run_step(shape, inputs, self.table(message), maximise, work, advance)
        parts = max(int(work / jobs.JOB_WORK), thread_count() if work > jobs.SHARED_WORK else 1)
        arrays = self.array(a), self.array(b), self.array(message)
        run = partial(compute, net, *arrays, np.array([message]), maximise)

        def do(part: int) -> None:
            run(part, parts)
            advance(work / parts)

        return share_jobs(do, range(parts))


def scaled(advance: Advance, factor: float) -> Advance:
    return lambda amount: advance(amount * factor)


def _price_messages(net: Network, size: Floats) -> tuple[Floats, Bools]:
    """The work of each message, and whether it takes the vector kernels."""
    (a, b), result = net.inputs.T, np.arange(len(size))
    a, b = np.where(net.sparse[a], [b, a], [a, b])
    # A sparse result is priced like the step that it reverses, which has it as an input.
    b, result = np.where(net.sparse, [result, b], [b, result])
    work, in_vectors = pricing.price_step(
        size[a], size[b], size[result], net.terms, net.sparse[b] * 1.0
    )
    in_vectors &= ~net.sparse | (net.terms >= pricing.MIN_DEPTH * size)
    long = net.terms > jobs.SHARED_WORK + pricing.MAX_LOG_DEPTH * size
    return work + 1, (in_vectors | long) & ~net.sparse[a]

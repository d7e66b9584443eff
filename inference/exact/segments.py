"""One run of a tree in little memory: no large message outlives its last use.

The way down needs the upward messages again. Where they do not all fit, the steps are cut into
*segments*. The way up keeps only the *checkpoints*, which pass from one segment to a later one, and
the way down computes each segment's other messages anew from those.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from inference.exact.kernels.jobs import Advance
from inference.exact.messages import Messages
from inference.exact.planning.plans import EliminationPlan
from inference.exact.planning.pricing import checkpoints
from inference.exact.schedule import Freed, scaled
from inference.support.arrays import Floats, Ints


class SegmentedMessages(Messages):
    """Answers one question. A segment starts at each of ``cuts``; ``advance`` gets 1 in all."""

    def __init__(self, plan: EliminationPlan, cuts: Ints, advance: Advance, maximise: bool) -> None:
        super().__init__(plan, maximise=maximise)
        self._cuts, self._advance = cuts, advance

    def _ensure(self, wanted: Ints, freed: Freed) -> None:
        user = self._tables.parent[self._net.table[wanted]]
        if not len(self._cuts) or (user < 0).all():
            self._schedule_missing(wanted, "all", self._advance)
            return
        for steps, advance in self._descend(wanted[user < 0]):
            inputs = self._tables.children[steps].ravel()
            onward = self._n + inputs[(inputs > self._unit) & (inputs < steps.start)]
            here = wanted[(user >= steps.start) & (user < steps.stop)]
            self._schedule_missing(np.concatenate([onward, here]), "all", advance)

    def _decode(self, uniforms: Iterator[Floats], states: Ints, heads: Ints) -> None:
        assert self._schedule is not None
        for steps, advance in self._descend(self._roots):
            self._schedule_missing(np.array(steps, np.int64), "none", advance)
            self._schedule.decode(steps[::-1], uniforms, states, heads)

    def _descend(self, at_roots: Ints) -> Iterator[tuple[range, Advance]]:
        """Go up, and then yield the segments from the last, freeing each afterwards."""
        assert self._schedule is not None
        count, share = len(self._cuts) + 1, 1.0
        if count > 1:
            spared, share = np.flatnonzero(checkpoints(self._tables, self._cuts)), 0.75
            wanted = np.concatenate([self._roots, at_roots])
            self._schedule_missing(wanted, "all", scaled(self._advance, 1 - share), spared)
        for first, end in reversed(list(pairwise([self._unit + 1, *self._cuts.tolist(), self._n]))):
            yield range(first, end), scaled(self._advance, share / count)
            steps = np.arange(first, end)
            self._schedule.free(np.r_[steps, self._n + steps, self._tables.children[steps].ravel()])

"""Tables over joint states, and steps between them, in plain doubles wherever those are safe.

Sums and products of non-negative doubles only fail by leaving the range. So a table carries bounds
on the logarithms of its positive entries, and a step says how far it can move them. When they near
the ends of the range, the table is measured and centred; if a step could still leave the range, it
is taken in logarithms, at about ten times the price.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints, log_of
from inference.support.compiled import kernel, share_jobs, thread_count
from klcontrol.solvers.exact.joint.collisions import Apart, Swaps
from klcontrol.solvers.exact.joint.stencil import Stencil, find_bands
from klcontrol.solvers.exact.joint.step import Gains, Step, apply_step
from klcontrol.solvers.exact.joint.swaps import step_without_swaps

RANGE = 700.0  # the logarithms of normal doubles run to ±708
_SHARED_EFFORT = 400_000  # entries × agents, from which a step is worth waking other threads for
_ENTRIES_AT_ONCE = 2 * 10**6  # of one call of the kernel, so that Ctrl-C is heard
_NO_MASSES = np.empty((2, 0))


class Table(NamedTuple):
    """The log weights ``shift + values`` if ``in_logs``, else ``shift + log(values)``."""

    values: Floats
    shift: float = 0.0
    in_logs: bool = False
    low: float = 0.0  # bounds on the logarithms of the positive ``values``
    high: float = 0.0

    def logs(self, numbers: Ints | slice = slice(None)) -> Floats:
        """The log weights of all entries, or of some."""
        values = self.values[numbers]
        return (values if self.in_logs else log_of(values)) + self.shift

    def logarithmic(self) -> "Table":
        if self.in_logs:
            return self
        return self._replace(values=log_of(self.values), in_logs=True)

    def room(self, fall: float, rise: float) -> float:
        """How many steps that widen the bounds by so much can be taken in plain doubles."""
        if self.in_logs:
            return 0.0
        return min((RANGE + self.low) / max(fall, 1e-9), (RANGE - self.high) / max(rise, 1e-9))

    def ready_for(self, fall: float, rise: float) -> "Table":
        """The same weights: plain if they have room for one such step, else logarithmic."""
        if self.room(fall, rise) >= 1:
            return self
        # Measuring pays only if the step's own weights are doubles, and the bounds are loose.
        if max(fall, rise) > RANGE:
            return self.logarithmic()
        low, high = _extremes(self.values, -math.inf if self.in_logs else 0.0)
        if low > high:  # nothing has weight
            return Table(np.zeros(len(self.values)))
        low, high = (low, high) if self.in_logs else (math.log(low), math.log(high))
        # Leaving the logarithms takes a margin, so that a table does not go back and forth.
        if high - low + (fall + rise) * (3 if self.in_logs else 1) > 2 * RANGE - 2:
            return self.logarithmic()
        centre = (high + rise + low - fall) / 2
        if self.in_logs:
            values = np.exp(self.values - centre)
        else:
            power = round(centre / math.log(2))
            values, centre = np.ldexp(self.values, -power), power * math.log(2)
        return Table(values, self.shift + centre, False, low - centre, high - centre)


class Matrices:
    """A stencil in both forms, and how far one step of all agents can move a table's bounds.

    A step leaves out the joint moves that hold ``swaps``.
    """

    def __init__(self, stencil: Stencil, swaps: Swaps | None = None) -> None:
        self.logarithmic, self.swaps = stencil, swaps
        own = np.split(stencil.weight, stencil.start[stencil.first_row[1:-1]])
        self.fall = -float(sum(w.min(initial=0.0, where=w > -np.inf) for w in own))
        with np.errstate(over="ignore"):  # then the rise is inf, and steps are taken in logarithms
            totals = np.add.reduceat(self.plain.weight, stencil.start[:-1]).clip(1.0)
        self.rise = float(np.log(np.maximum.reduceat(totals, stencil.first_row[:-1])).sum())

    @cached_property
    def plain(self) -> Stencil:
        stencil = self.logarithmic
        plain = stencil._replace(weight=np.exp(stencil.weight), band=stencil.band.copy())
        find_bands(plain)
        return plain


class Earned(NamedTuple):
    """The rewards of a step: how far they can move a table's bounds, and ``gains(in_logs)``."""

    fall: float
    rise: float
    gains: Callable[[bool], Gains]
    apart: Apart | None = None  # the joint states that lose all weight


def take_steps(
    table: Table,
    matrices: Matrices,
    step: Step,
    earned: Earned,
    most: int = 1,
    *,
    maximise: bool = False,
    spare: Floats | None = None,
) -> tuple[Table, int]:
    """Take a step, or up to ``most`` equal ones. Returns the new table, and how many it took.

    ``spare`` is an array that may be overwritten; the pages of a new one are slow to get.
    """
    fall, rise = matrices.fall + earned.fall, matrices.rise + earned.rise
    table = table.logarithmic() if maximise else table.ready_for(fall, rise)
    size, places, in_logs = int(step.after.prod()), int(step.after[0]), table.in_logs
    out = spare if spare is not None and len(spare) == size else np.empty(size)
    stencil = matrices.logarithmic if in_logs else matrices.plain
    gains = earned.gains(in_logs)
    effort, repeats = len(step.after) * (10 if in_logs else 1), 1
    walk, apart = None, earned.apart
    if matrices.swaps and step.moving.any():
        if not step.moving.all():
            raise ValueError("where swaps are forbidden, the agents cannot be moved one at a time")
        walk = matrices.swaps.walk(step.before, step.after, apart, np.arange(len(step.after)))
    if size * effort <= _SHARED_EFFORT and not (walk or apart):
        repeats = int(
            min(most, _ENTRIES_AT_ONCE // size, 16 if in_logs else table.room(fall, rise))
        )
        repeats = max(repeats, 1)

    def fill(first: int, end: int) -> None:
        how = in_logs, maximise
        if walk:
            step_without_swaps(stencil, walk, table.values, out, first, end, _NO_MASSES, *how)
            if len(gains.of_row):
                still = Step(step.after, step.after, ~step.moving)
                apply_step(stencil, gains, still, out, out, first, end, 1, *how)
        else:
            apply_step(stencil, gains, step, table.values, out, first, end, repeats, *how)
            if apart:
                apart.fill(out, step.after, -np.inf if in_logs else 0.0, first, end)

    in_parts(fill, places, size, effort)
    low, high = table.low - repeats * fall, table.high + repeats * rise
    return Table(out, table.shift, in_logs, low, high), repeats


def in_parts(fill: Callable[[int, int], None], places: int, size: int, effort: int) -> None:
    """Cover a table's ``places`` by ``fill(first, end)``. ``effort`` is that of one entry."""
    if size * effort <= _SHARED_EFFORT:
        return fill(0, places)
    threads = thread_count()
    parts = min(places, threads * -(-size // (_ENTRIES_AT_ONCE * threads)))
    share_jobs(lambda k: fill(places * k // parts, places * (k + 1) // parts), range(parts))


@kernel
def _extremes(values: Floats, zero: float) -> tuple[float, float]:
    """The least and the greatest of the entries above ``zero``."""
    low, high = np.inf, -np.inf
    for value in values:
        if value > zero:
            low, high = value if value < low else low, value if value > high else high
    return low, high

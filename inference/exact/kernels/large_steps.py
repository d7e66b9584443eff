"""Cut one large step into short jobs, which the threads share and Ctrl-C can come between."""

import math

import numpy as np

from inference.exact.kernels import jobs
from inference.exact.kernels.products import Blocks, Job, dot, multiply
from inference.exact.kernels.shapes import Shape
from inference.exact.kernels.vectors import LANES
from inference.support.arrays import Floats
from inference.support.compiled import share_jobs, thread_count
from inference.support.logspace import log_sum

_MOST = Blocks(rows=384, columns=256, depth=128)  # of a dense product, to suit the caches
_PANEL_ENTRIES = 8192  # of thin blocks, which are read once and should stay near the core
_FEW_BLOCKS = 8  # with fewer, the depth is shared out too
_WORK_PER_COPY = 32  # for each entry; adding up copies of the result must cost next to nothing


def run_step(
    shape: Shape,
    inputs: tuple[Floats, Floats],
    result: Floats,
    maximise: bool,
    work: float,
    advance: jobs.Advance,
) -> None:
    """Compute ``result``. The order of additions does not depend on the number of threads."""
    w, x = inputs[::-1] if shape.is_swapped else inputs
    blocks, n_blocks = _blocks(shape), shape.batch.size
    if not shape.is_dot:
        n_blocks *= -(-shape.rows.size // blocks.rows) * -(-shape.columns.size // blocks.columns)
    layers = -(-shape.depth.size // blocks.depth)
    affordable = int(work / (_WORK_PER_COPY * len(result) + 1))
    copies = max(1, min(_FEW_BLOCKS // n_blocks, layers, affordable))
    rounds = min(math.ceil(work / (n_blocks * copies * jobs.JOB_WORK)), layers // copies)
    shares = rounds * copies
    threads = thread_count() if work > jobs.SHARED_WORK else 1
    parts = min(n_blocks, max(-(-threads // copies), int(work / shares / jobs.JOB_WORK)))
    targets = np.empty((copies, len(result))) if copies > 1 else result[None]
    run = dot if shape.is_dot else multiply

    def do(number: int) -> None:
        share, part = divmod(number, parts)
        first, end = (layers * k // shares * blocks.depth for k in (share, share + 1))
        some_blocks = n_blocks * part // parts, n_blocks * (part + 1) // parts
        job = Job(*some_blocks, first, min(end, shape.depth.size), share >= copies, maximise)
        run(shape, blocks, w, x, targets[share % copies], job)
        advance(work / (shares * parts))

    for first in range(0, shares * parts, copies * parts):
        share_jobs(do, range(first, first + copies * parts))
    if copies > 1:
        result[:] = targets.max(axis=0) if maximise else log_sum(targets.T)


def _blocks(shape: Shape) -> Blocks:
    rows, columns, depth = shape.rows.size, shape.columns.size, shape.depth.size
    if shape.is_dot:
        return Blocks(rows, columns, _even(depth, max(_PANEL_ENTRIES // (rows + columns), LANES)))
    if shape.is_sparse:
        lanes = max(_PANEL_ENTRIES // (rows + shape.x_lines), LANES)
        return Blocks(rows, _even(columns, lanes), shape.x_lines)
    rows, depth = _even(rows, _MOST.rows), _even(depth, _MOST.depth)
    return Blocks(rows, _even(columns, max(_PANEL_ENTRIES // (rows + depth), _MOST.columns)), depth)


def _even(size: int, most: int) -> int:
    """A block length near ``most``, in whole vectors, that leaves no short block at the end."""
    length = -(-size // -(-size // most))
    return min(size, -(-length // LANES) * LANES)

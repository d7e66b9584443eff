"""Sampling and MAP for a dense step with long sums.

A sum's total is known, so its terms are walked once, in order, and each sample takes the term at
which the running share passes its uniform number. No term is stored, and a walk can pause anywhere.
"""

from typing import NamedTuple

import numpy as np

from inference.exact.kernels import jobs
from inference.exact.kernels.shapes import Group, axis_table, group, list_offsets
from inference.exact.kernels.tiles import RESULT, STATES, VARIABLE, A, B
from inference.exact.planning.network import Network
from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, share_jobs, thread_count
from inference.support.logspace import exp_in_place

_BLOCK = 512


class _Walks(NamedTuple):
    """One walk for each sum that some sample needs. Samples are sorted by sum, then by number."""

    offsets: Ints  # (table, walk)
    waiting: Ints  # the first of its samples that has no term yet
    end: Ints
    reached: Floats
    last: Ints  # the last term with any weight, for samples that rounding leaves over


def scan(
    net: Network,
    a: Floats,
    b: Floats,
    result: Floats,
    step: int,
    uniforms: Floats,
    states: Ints,
    advance: jobs.Advance,
) -> None:
    """Do what ``decoding.assign`` does, given the three tables, and report shares of it."""
    axes = axis_table(net, step)[0]
    summed = sorted((v for v in axes.tolist() if not v[RESULT]), key=lambda v: v[A] + v[B])
    known, depth = axes[axes[:, RESULT] > 0], group(summed)
    offsets = known[:, : B + 1].T @ states[known[:, VARIABLE]]
    order = np.lexsort((uniforms, offsets[RESULT]))
    firsts = np.flatnonzero(np.diff(offsets[RESULT, order], prepend=-1))
    count, ends = len(firsts), np.append(firsts[1:], len(order))
    at = np.ascontiguousarray(offsets[:, order[firsts]])
    walks = _Walks(at, firsts, ends, np.zeros(count), np.zeros(count, np.int64))
    uniforms, chosen = uniforms[order], np.full(len(order), -1)

    stretch = min(depth.size, int(jobs.JOB_WORK))
    parts = min(count, max(thread_count(), int(count * stretch / jobs.JOB_WORK)))
    for first in range(0, depth.size, stretch):

        def do(part: int, first: int = first) -> None:
            some = count * part // parts, count * (part + 1) // parts
            end = min(first + stretch, depth.size)
            _walk(depth, a, b, result, walks, uniforms, chosen, *some, first, end)
            advance((end - first) / depth.size / parts)

        share_jobs(do, range(parts))
    chosen = np.where(chosen < 0, np.repeat(walks.last, np.diff(ends, prepend=0)), chosen)
    for v in summed:
        chosen, states[v[VARIABLE], order] = np.divmod(chosen, v[STATES])


@kernel
def _walk(
    depth: Group,
    a: Floats,
    b: Floats,
    result: Floats,
    walks: _Walks,
    uniforms: Floats,
    chosen: Ints,
    first_walk: int,
    end_walk: int,
    first_term: int,
    end_term: int,
) -> None:
    listed, shares = np.empty((3, _BLOCK), np.int64), np.empty(_BLOCK)
    for first in range(first_term, end_term, _BLOCK):
        count = min(_BLOCK, end_term - first)
        list_offsets(depth, first, count, listed)
        for walk in range(first_walk, end_walk):
            sample, end, reached = walks.waiting[walk], walks.end[walk], walks.reached[walk]
            if sample == end:
                continue
            total, last = result[walks.offsets[RESULT, walk]], walks.last[walk]
            in_a, in_b = walks.offsets[A, walk], walks.offsets[B, walk]
            for k in range(count):
                term = a[np.uint64(in_a + listed[A, k])] + b[np.uint64(in_b + listed[B, k])]
                shares[k] = term - total
            if uniforms[sample] < 0:  # the largest term equals the total exactly
                for k in range(count):
                    shares[k] = 0.0 if shares[k] >= 0 else -np.inf
            exp_in_place(shares, count)
            for k in range(count):
                reached, last = reached + shares[k], first + k if shares[k] > 0 else last
                while sample < end and reached > max(uniforms[sample], 0.0):
                    chosen[sample], sample = first + k, sample + 1
            walks.waiting[walk], walks.reached[walk], walks.last[walk] = sample, reached, last

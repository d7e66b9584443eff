"""Sampling and MAP: undo a step of the tree, choosing one of the terms that it summed."""

import numpy as np

from inference.exact.kernels.tiles import (
    MEMBER,
    RESULT,
    STATES,
    VARIABLE,
    A,
    B,
    list_entries,
    place,
    step_axes,
)
from inference.exact.planning.network import Network
from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, plain_int
from inference.support.logspace import exp_in_place


@kernel
def assign(
    net: Network,
    of_a: Floats,
    of_b: Floats,
    values: Floats,
    result: int,
    uniforms: Floats,
    states: Ints,
    heads: Ints,
) -> None:
    """Choose the variables that step ``result`` sums out, given those it keeps.

    ``states`` is (variable, sample). A negative uniform number takes the largest term. ``heads``
    is scratch as long as the result; it comes and goes as zeros.
    """
    axes, count, sparse = step_axes(net, result)
    entries = net.offset[sparse + 1] - net.offset[sparse] if sparse >= 0 else 1
    samples = states.shape[1]
    listed = np.empty((3, entries + 1), np.uint32)
    for role in range(3):
        message = net.inputs[result, role - 1] if role else result
        list_entries(net, axes, count, sparse, role, message, listed[role])

    summed, n_summed, choices = np.empty(count + 1, np.int64), plain_int(0), 1
    keys = np.zeros((4, samples), np.int64)  # offsets: result, a, b, and the sparse part of result
    for row in range(count):
        if axes[row, RESULT]:
            dense = axes[row, MEMBER] < 0
            strides = (
                axes[row, RESULT],
                axes[row, A] * dense,
                axes[row, B] * dense,
                axes[row, RESULT] * (not dense),
            )
            for key in range(4):
                for sample in range(samples if strides[key] else 0):
                    keys[key, sample] += strides[key] * states[axes[row, VARIABLE], sample]
        elif axes[row, MEMBER] < 0:
            summed[n_summed], n_summed, choices = row, n_summed + 1, choices * axes[row, STATES]

    # Linked lists, numbered from 1: entries that agree on the result's variables, then samples.
    next_entry, first_entry = np.empty(entries + 1, np.int64), np.empty(samples, np.int64)
    for entry in range(entries, 0, -1):
        next_entry[entry], heads[listed[0, entry - 1]] = heads[listed[0, entry - 1]], entry
    for sample in range(samples):
        first_entry[sample] = heads[keys[3, sample]]
    for entry in range(entries):
        heads[listed[0, entry]] = 0
    next_sample = np.empty(samples + 1, np.int64)
    for sample in range(samples):
        next_sample[sample + 1], heads[keys[0, sample]] = heads[keys[0, sample]], sample + 1

    matching, weights = np.empty(entries + 1, np.int64), np.empty(0)
    for leader in range(samples):
        sample, heads[keys[0, leader]] = heads[keys[0, leader]], 0
        if not sample:
            continue
        n_matching, entry = 0, first_entry[leader]
        while entry:
            matching[n_matching], n_matching, entry = entry - 1, n_matching + 1, next_entry[entry]
        length, best = n_matching * choices, 0
        if len(weights) < length:
            weights = np.empty(length)
        total = values[net.start[result] + keys[0, leader]]
        for choice in range(choices):
            _, a, b = place(axes, summed, n_summed, choice)
            a += net.start[net.inputs[result, 0]] + keys[1, leader]
            b += net.start[net.inputs[result, 1]] + keys[2, leader]
            for k in range(n_matching):
                i, entry = choice * n_matching + k, matching[k]
                weights[i] = of_a[a + listed[1, entry]] + of_b[b + listed[2, entry]] - total
                best = i if weights[i] > weights[best] else best
        exp_in_place(weights, length)
        for i in range(1, length):
            weights[i] += weights[i - 1]
        while sample:
            low, high = (best, best) if uniforms[sample - 1] < 0 else (0, length - 1)
            while low < high:
                middle = (low + high) // 2
                if weights[middle] > uniforms[sample - 1] * weights[length - 1]:
                    high = middle
                else:
                    low = middle + 1
            choice, entry = low // n_matching, matching[low % n_matching]
            for k in range(n_summed):
                row = summed[k]
                choice, states[axes[row, VARIABLE], sample - 1] = divmod(choice, axes[row, STATES])
            for row in range(count):
                if axes[row, MEMBER] >= 0:
                    arity = net.scope_end[sparse] - net.scope_first[sparse]
                    at = net.entry_start[net.table[sparse]] + entry * arity + axes[row, MEMBER]
                    states[axes[row, VARIABLE], sample - 1] = net.entry_states[at]
            sample = next_sample[sample]

"""Make a dear tree cheaper by simulated annealing on its shape.

An elimination order knows nothing of what steps cost: it often takes a huge table through many thin
steps, where one matrix product would do. A *rotation* turns (a ⊗ b) ⊗ c into (a ⊗ c) ⊗ b. It
changes one table and the price of two steps, and is accepted with chance (old / new price)^β.
"""

import math
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from inference.exact.planning.elimination import Tables
from inference.exact.planning.ordering import MAX_WIDTH
from inference.exact.planning.pricing import price_step, step_prices
from inference.packed import Packed
from inference.support.arrays import Floats, Ints, offsets
from inference.support.compiled import kernel, subkernel

_DEAR = 1e8  # below this much work, annealing cannot repay loading its kernel
# The sweeps of each round, and the work from which it could not bring a tree within reach.
_ROUNDS = ((500, 1e15), (2000, 1e13), (8000, 1e12), (16000, 1e11))
_WORK_PER_ROTATION = 300  # six times what one costs
_MAX_ROTATIONS = 6e6  # in a round, which keeps a refusal quick
_BETAS = (1.0, 10.0)
_FLOOR = 1e-5  # of the whole price, added to both sides: steps that cheap change freely
_SWEEPS_PER_CALL = 25
_price: Any = subkernel(price_step)  # on numbers here
_u = np.uint64


class _Tree(NamedTuple):
    """One row for each table. Scopes leave out the variables that have one state."""

    scopes: Ints  # (table, MAX_WIDTH)
    width: Ints
    size: Floats
    sparse: Floats
    children: Ints
    terms: Floats
    price: Floats


def annealed(graph: Packed, tables: Tables) -> Tables:
    """Anneal in ever longer rounds, while they cost little beside what they may save."""
    for seed, (sweeps, hopeless) in enumerate(_ROUNDS):
        work = step_prices(tables, graph.n_factors).sum()
        rotations = sweeps * (len(tables.size) - graph.n_factors)
        if (
            rotations > _MAX_ROTATIONS
            or not max(_WORK_PER_ROTATION * rotations, _DEAR) < work < hopeless
        ):
            break
        tables = anneal(graph, tables, sweeps, seed)
    return tables


def anneal(graph: Packed, tables: Tables, sweeps: int, seed: int) -> Tables:
    """Try ``sweeps`` rotations at every step, and return the cheapest tree on the way."""
    unit, n = graph.n_factors, len(tables.size)
    holder = np.repeat(np.arange(n), np.diff(tables.scope_start))
    counted = graph.cardinalities[tables.scopes] > 1
    width = np.bincount(holder[counted], minlength=n)
    if width.max() > MAX_WIDTH:
        return tables
    scopes = np.zeros((n, MAX_WIDTH), np.int32)
    scopes[np.arange(MAX_WIDTH) < width[:, None]] = tables.scopes[counted]
    price = np.concatenate([np.zeros(unit + 1), step_prices(tables, unit)])
    size, children, terms = tables.size.copy(), tables.children.copy(), tables.terms.copy()
    tree = _Tree(scopes, width, size, tables.sparse.astype(float), children, terms, price)
    best, rng = deepcopy(tree), np.random.default_rng(seed)
    states, marks = graph.cardinalities.astype(float), np.zeros(len(graph.cardinalities), np.int32)
    for beta in np.linspace(*_BETAS, -(-sweeps // _SWEEPS_PER_CALL)):
        uniforms = rng.random((_SWEEPS_PER_CALL, n - unit - 1))
        _sweep(tree, states, marks, beta, _FLOOR * price.sum(), uniforms)
        if price.sum() < best.price.sum():
            best = deepcopy(tree)
    return _as_tables(graph, tables, best)


@kernel
def _sweep(
    tree: _Tree, states: Floats, marks: Ints, beta: float, floor: float, uniforms: Floats
) -> None:
    scopes, width, size, sparse, children, terms, price = tree
    first_step, merged = len(size) - uniforms.shape[1], np.empty(2 * MAX_WIDTH, np.int32)
    for sweep in range(len(uniforms)):
        for top in range(first_step, len(size)):
            choice = int(4 * uniforms[sweep, top - first_step])
            uniform = 4 * uniforms[sweep, top - first_step] - choice
            side = choice & 1 if children[top, choice & 1] >= first_step else 1 - (choice & 1)
            inner, c = children[top, side], children[top, 1 - side]
            a, b = children[inner, choice >> 1], children[inner, 1 - (choice >> 1)]
            if inner < first_step or (sparse[a] and sparse[c]):
                continue
            a, c = (c, a) if sparse[a] else (a, c)

            # Marks: 1 for what a holds, 2 for b, 4 for the top table.
            for table, mark in ((a, 1), (b, 2), (top, 4)):
                for k in range(width[table]):
                    marks[_u(scopes[table, k])] |= mark
            count, new_size, inner_terms, top_terms = 0, 1.0, size[c], size[b]
            for table in (c, a):
                for k in range(width[table]):
                    variable = _u(scopes[table, k])
                    mark, factor = marks[variable], states[variable]
                    marks[variable] = mark | 8  # seen
                    stays = 1 < mark < 8
                    merged[count], count = variable, count + stays
                    new_size *= factor if stays else 1.0
                    top_terms *= factor if stays and not mark & 2 else 1.0
                    inner_terms *= factor if table == a and mark < 8 else 1.0
            for table in (a, b, c, top):
                for k in range(width[table]):
                    marks[_u(scopes[table, k])] = 0

            below = _price(size[a], size[c], new_size, inner_terms, sparse[c])[0]
            above = _price(new_size, size[b], size[top], top_terms, sparse[b])[0]
            ratio = (price[inner] + price[top] + floor) / (below + above + floor)
            if count <= MAX_WIDTH and (ratio >= 1 or uniform < math.exp(beta * math.log(ratio))):
                for k in range(count):
                    scopes[inner, k] = merged[k]
                children[inner, 0], children[inner, 1] = a, c
                children[top, 0], children[top, 1] = inner, b
                width[inner], size[inner] = count, new_size
                terms[inner], terms[top] = inner_terms, top_terms
                price[inner], price[top] = below, above


def _as_tables(graph: Packed, old: Tables, tree: _Tree) -> Tables:
    """Number the steps in the order that holds least at once, and sort their scopes."""
    unit, n = graph.n_factors, len(tree.size)
    children, size = tree.children.tolist(), tree.size.tolist()
    roots = (unit + 1 + np.flatnonzero(old.parent[unit + 1 :] < 0)).tolist()
    downward, peak = list(roots), [0.0] * n
    for step in downward:
        downward += [child for child in children[step] if child > unit]
    for step in reversed(downward):
        children[step].sort(key=lambda child: size[child] - peak[child])
        a, b = children[step]
        peak[step] = max(peak[a], size[a] + peak[b], size[a] + size[b] + size[step])
    steps, waiting = [], roots
    while waiting:
        steps.append(waiting.pop())
        waiting += [child for child in children[steps[-1]] if child > unit]
    was = np.array([*range(unit + 1), *reversed(steps)])
    number = np.append(np.argsort(was), -1)
    inputs, parent = number[tree.children[was]], np.full(n, -1)
    parent[inputs[unit + 1 :]] = np.arange(unit + 1, n)[:, None]
    parent[unit] = -1

    width = tree.width[was[unit + 1 :]]
    held = tree.scopes[was[unit + 1 :]][np.arange(MAX_WIDTH) < width[:, None]]
    scope_start = offsets(np.concatenate([np.diff(graph.scope_start), [0], width]))
    tables = Tables(
        scope_start=scope_start,
        scopes=np.concatenate([graph.scopes, held]),
        size=tree.size[was],
        sparse=old.sparse,
        children=inputs,
        parent=parent,
        terms=tree.terms[was],
    )
    rank = np.argsort(elimination_order(graph, tables))
    in_order = np.lexsort((rank[held], np.repeat(np.arange(len(width)), width)))
    tables.scopes[len(graph.scopes) :] = held[in_order]
    return tables


def elimination_order(graph: Packed, tables: Tables) -> Ints:
    """All variables, in the order in which the steps sum them out."""
    user = np.where(tables.parent < 0, len(tables.size), tables.parent)
    last = np.zeros(len(graph.cardinalities), np.int64)
    np.maximum.at(last, tables.scopes, np.repeat(user, np.diff(tables.scope_start)))
    return np.argsort(last, kind="stable")

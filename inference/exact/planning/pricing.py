"""What a tree costs, in time and in memory.

The unit of work is one term of the log-sum-exp kernel: about 4 ns of one core. A small tree runs on
that kernel alone, and its work is its terms plus the entries that it writes.
"""

import numpy as np

from inference.exact.planning.elimination import Tables
from inference.packed import Packed
from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import thread_count

LARGE_TREE = 3e7  # terms and entries in a pass; below it, loading the vector kernels does not pay
LARGE_TABLE = 2**15  # entries; in a large tree such a table has its own array, and can be freed
FRUGAL_TABLE = 2**11  # the same where memory is short, at the price of more calls from Python
MIN_COLUMNS = 8  # to fill a vector; with fewer, vectors run along the sums
TERM_PRICE = 1 / 25  # plain doubles take under half of this; where they fail, it takes 2.5 times

_WIDE_TERM_PRICE = 1 / 10
_ENTRY_PRICE = 0.7  # of reading or writing one entry of a table
_SPARSE_ENTRY_PRICE = 5.0
_STEP_PRICE, _BATCH_PRICE = 4e4, 100.0  # of starting a step, and each product of its batch
MIN_DEPTH = 32  # for vectors along the sums
MAX_LOG_DEPTH = 4096  # the log-sum-exp kernel can neither share one sum nor pause in it
_BYTES_PER_TABLE = 400
_THIN_BLOCK_BYTES, _BYTES_PER_LINE, _BLOCK_BYTES = 5e5, 1.5e4, 4e6  # of one thread's dense panels


def price_step(
    a: Floats, b: Floats, result: Floats, terms: Floats, sparse: Floats
) -> tuple[Floats, Bools]:
    """The work of steps in a large tree, and whether they take the vector kernels.

    The first three are sizes of tables, and ``sparse`` is 1 where ``b`` is sparse. There is no
    branch, so that it takes arrays in Python and numbers in a kernel.
    """
    dense, is_sum = 1 - sparse, (terms > result) | (sparse > 0)
    in_logs = is_sum * (terms + result) + (1 - is_sum) * _ENTRY_PRICE * result
    has_columns = terms >= MIN_COLUMNS * (sparse * b + dense * np.minimum(a, b))
    batch = a * b * result / (terms * terms + 1)
    in_vectors = (
        _STEP_PRICE
        + _ENTRY_PRICE * (a + b + result)
        + dense * (TERM_PRICE * terms + _BATCH_PRICE * batch)
        + sparse * (_WIDE_TERM_PRICE * terms + _SPARSE_ENTRY_PRICE * b)
    )
    pays = (in_vectors < in_logs) & (has_columns | (terms >= MIN_DEPTH * result))
    takes_vectors = pays | ((terms > MAX_LOG_DEPTH * result) & (terms > _STEP_PRICE))
    return takes_vectors * in_vectors + (1 - takes_vectors) * in_logs, takes_vectors


def plain_work(tables: Tables, unit: int) -> float:
    """The work of one pass on the log-sum-exp kernel. Table ``unit`` follows the factors."""
    return float(tables.terms.sum() + tables.size[unit:].sum())


def step_prices(tables: Tables, unit: int) -> Floats:
    """The work of each step of a large tree."""
    size, (a, b) = tables.size, tables.children[unit + 1 :].T
    steps = slice(unit + 1, None)
    return price_step(size[a], size[b], size[steps], tables.terms[steps], 1.0 * tables.sparse[b])[0]


def freeable(tables: Tables, unit: int, *, frugal: bool) -> Bools:
    """Mark the tables whose messages have arrays of their own in a large tree."""
    is_step = np.arange(len(tables.size)) > unit
    return (
        is_step & (tables.parent >= 0) & (tables.size >= (FRUGAL_TABLE if frugal else LARGE_TABLE))
    )


def checkpoints(tables: Tables, cuts: Ints) -> Bools:
    """Mark the tables that a later segment uses, when one starts at each of ``cuts``."""
    made, used = np.searchsorted(cuts, [np.arange(len(tables.size)), tables.parent], side="right")
    return np.asarray(used > made)


def small_tree_memory(graph: Packed, tables: Tables) -> float:
    # Both directions of every table; beliefs and marginals, and a copy of each; one step's scratch.
    entries = (
        2 * tables.size.sum()
        + 3 * len(graph.log_weights)
        + 3 * graph.cardinalities.sum(dtype=float)
    )
    scratch = 4 * tables.size[graph.n_factors :].max()
    return float(graph.nbytes + 8 * entries + _BYTES_PER_TABLE * len(tables.size) + scratch)


def large_tree_memory(graph: Packed, tables: Tables) -> float:
    return small_tree_memory(graph, tables) + _scratch(tables, graph.n_factors)


class FrugalMemory:
    """The most bytes that a large tree holds at once, when it frees each message once used."""

    def __init__(self, graph: Packed, tables: Tables) -> None:
        self._tables, unit = tables, graph.n_factors
        self._own = 8 * tables.size * freeable(tables, unit, frugal=True)
        shared = small_tree_memory(graph, tables._replace(size=tables.size - self._own / 8))
        self._shared = shared + _scratch(tables, unit)
        inputs = self._own[tables.children[unit + 1 :]].sum(axis=1)
        live = np.cumsum(self._own[unit + 1 :] - inputs) + inputs
        self.for_total = float(self._shared + live.max(initial=0))
        # A step's two downward messages come before its inputs go; decoding has its scratch.
        self._passing = max(inputs.max(initial=0), 4 * tables.size[unit:].max())

    def for_marginals(self, segments: int) -> tuple[float, Ints]:
        """Bytes for marginals, samples or MAP with about this many segments, and their cuts."""
        made = np.cumsum(self._own)
        cuts = np.unique(np.searchsorted(made, made[-1] * np.arange(1, segments) / segments) + 1)
        cuts = cuts[(cuts < len(made)) & (made[-1] > 0)]
        waiting = np.cumsum(self._own * checkpoints(self._tables, cuts))
        held = np.diff(np.r_[0, made[cuts - 1], made[-1]]) + np.r_[0, waiting[cuts - 1]]
        return float(self._shared + held.max() + self._passing), cuts


def _scratch(tables: Tables, unit: int) -> float:
    """Bytes for the panels of all threads, and for the copies of a result that they share."""
    size, terms = tables.size[unit + 1 :], tables.terms[unit + 1 :]
    a, b = tables.children[unit + 1 :].T
    entries, lanes = tables.size[b], terms / np.maximum(tables.size[b], 1)
    sparse = 300 * entries + 200 * (tables.size[a] + size) / np.maximum(lanes, 1)
    sparse *= tables.sparse[b] & (lanes >= MIN_COLUMNS)
    sides = terms / np.maximum([tables.size[a], entries, size], 1)  # of each matrix product
    short_sides = sides.sum(axis=0) - sides.max(axis=0)
    dense = np.minimum(_THIN_BLOCK_BYTES + _BYTES_PER_LINE * short_sides, _BLOCK_BYTES)
    dense = np.minimum(dense, 24 * (tables.size[a] + entries + size))
    return float((thread_count() + 2) * (dense + sparse).max(initial=0))

"""Passive dynamics: where each agent can move from each state, and how likely that is under q."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, log_of, offsets
from inference.support.compiled import kernel
from inference.support.inputs import as_floats, is_labelled

ROW_SUM_TOLERANCE = 1e-6


class Dynamics(NamedTuple):
    """All agents' passive matrices, stacked in compressed rows. Agents may share rows.

    Agent ``i`` in state ``s`` uses row ``first_row[i] + s``, whose moves are the entries
    ``row_start[row]:row_start[row + 1]``. An entry of log-probability -inf is a blocked move.
    """

    first_row: Ints
    n_states: Ints
    row_start: Ints
    targets: Ints  # int32
    log_passive: Floats


class Passive:
    """Where moves lead, and how likely q makes them. Move k is the k-th entry of a state's row.

    States are batches of state numbers (..., agent). Nothing here is checked.
    """

    def __init__(self, dynamics: Dynamics, starts: Ints) -> None:
        self._dynamics, self._starts = dynamics, starts
        self._shared = not dynamics.first_row.any()

    @cached_property
    def n_moves(self) -> int:
        return int(np.diff(self._dynamics.row_start).max())

    def _rows(self, states: Ints) -> Ints:
        return states if self._shared else states + self._dynamics.first_row

    def widths(self, states: Ints) -> Ints:
        """How many moves each state has."""
        rows, row_start = self._rows(states), self._dynamics.row_start
        return np.asarray(row_start[rows + 1] - row_start[rows])

    def _by_move(
        self, of_entries: np.ndarray, rows: Ints, missing: float | None, width: int | None = None
    ) -> np.ndarray:
        """Gather (..., agent, move). A short row is filled with ``missing``, or its first entry."""
        row_start = self._dynamics.row_start
        if len(of_entries) == self.n_moves * (len(row_start) - 1):
            return of_entries.reshape(-1, self.n_moves).take(rows, axis=0)
        first = row_start[rows][..., None]
        entries = first + np.arange(width or self.n_moves)
        exists = entries < row_start[rows + 1][..., None]
        found = of_entries[np.where(exists, entries, first)]
        return found if missing is None else np.where(exists, found, missing)

    def log_moves(self, states: Ints, width: int | None = None) -> Floats:
        """Log q (..., agent, move), -inf if blocked or missing. No row may exceed ``width``."""
        return self._by_move(self._dynamics.log_passive, self._rows(states), -np.inf, width)

    def moves(self, states: Ints) -> tuple[Ints, Floats]:
        """The next state of every move, and ``log_moves``. One of -inf leads nowhere new."""
        targets = self._by_move(self._dynamics.targets, self._rows(states), None)
        return targets.astype(np.int64), self.log_moves(states)

    def step(self, states: Ints, moves: Ints) -> Ints:
        """The states that existing ``moves`` lead to."""
        entries = self._dynamics.row_start.take(self._rows(states)) + moves
        return self._dynamics.targets.take(entries).astype(np.int64)

    def _entries_between(self, states: Ints, next_states: Ints) -> tuple[Ints, Ints]:
        """Each state's row, and the entry of it that leads to the next state, or -1."""
        rows = np.array(self._rows(states), np.int64, order="C")
        entries = np.array(np.broadcast_to(next_states, rows.shape), np.int64, order="C")
        _find_entries(self._dynamics, rows.reshape(-1), entries.reshape(-1))
        return rows, entries

    def moves_between(self, states: Ints, next_states: Ints) -> tuple[Ints, Bools]:
        """The move that takes each agent to its next state, and whether there is one."""
        rows, entries = self._entries_between(states, next_states)
        return np.maximum(entries - self._dynamics.row_start.take(rows), 0), entries >= 0

    def log_prob(self, paths: Ints) -> Floats:
        """Log q of each path (batch, time, agent); -inf if it cannot happen."""
        entries = self._entries_between(paths[:, :-1], paths[:, 1:])[1]
        legal = (paths[:, 0] == self._starts).all(axis=1) & (entries >= 0).all(axis=(1, 2))
        return np.where(legal, self._dynamics.log_passive.take(entries).sum(axis=(1, 2)), -np.inf)


@kernel
def _find_entries(dynamics: Dynamics, rows: Ints, targets: Ints) -> None:
    """Replace each of ``targets`` by the open entry of its row that leads there, or by -1."""
    row_start, leads_to, log_passive = dynamics.row_start, dynamics.targets, dynamics.log_passive
    for k in range(len(rows)):
        found = -1
        for entry in range(row_start[rows[k]], row_start[rows[k] + 1]):
            at = np.uint64(entry)
            found = entry if (leads_to[at] == targets[k]) & (log_passive[at] > -np.inf) else found
        targets[k] = found


def stack(
    given: Any, n_agents: int, may_end: bool = False
) -> tuple[Dynamics, list[Hashable] | None]:
    """Check and stack a matrix or graph, or one per agent. Also returns the nodes, if named.

    Graphs and DataFrames share one numbering, so a node is the same state to everyone. Nodes
    0 … n-1 keep their numbers; any others are numbered by first appearance. If episodes
    ``may_end``, a state with no way on gets one blocked move.
    """
    import networkx as nx

    passives = _per_agent(given, n_agents)
    first_user: dict[int, int] = {}
    for agent, passive in enumerate(passives):
        first_user.setdefault(id(passive), agent)
    distinct = [passives[agent] for agent in first_user.values()]
    names = [list(p) if isinstance(p, nx.Graph) else _frame_states(p) for p in distinct]
    nodes = None
    if any(
        isinstance(p, nx.Graph) or not _numbered(n or [])
        for p, n in zip(distinct, names, strict=True)
    ):
        if None in names:
            raise ValueError(
                "the passive dynamics must be all graphs (or DataFrames) or all matrices, not a mix"
            )
        nodes = list(dict.fromkeys(node for own in names for node in own or ()))
        nodes = list(range(len(nodes))) if _numbered(nodes) else nodes
    rows = [
        _transition_matrix(
            f"the passive dynamics of agent {agent}", passives[agent], own, nodes, may_end
        )
        for agent, own in zip(first_user.values(), names, strict=True)
    ]
    position = {key: k for k, key in enumerate(first_user)}
    which = [position[id(passive)] for passive in passives]
    sizes = np.array([matrix.shape[0] for matrix in rows], np.int64)
    dynamics = Dynamics(
        first_row=offsets(sizes)[which],
        n_states=sizes[which],
        row_start=offsets(np.concatenate([np.diff(matrix.indptr) for matrix in rows])),
        targets=np.concatenate([matrix.indices for matrix in rows], dtype=np.int32),
        log_passive=log_of(np.concatenate([matrix.data for matrix in rows])),
    )
    return dynamics, nodes


def check_no_dead_end(dynamics: Dynamics, nodes: list[Hashable] | None) -> None:
    """Refuse a state all of whose moves are blocked."""
    likeliest = np.maximum.reduceat(dynamics.log_passive, dynamics.row_start[:-1])
    if (stuck := np.flatnonzero(likeliest == -np.inf)).size:
        state = int(stuck[0] - dynamics.first_row[dynamics.first_row <= stuck[0]].max())
        raise ValueError(
            f"no move leaves state {nodes[state] if nodes else state!r}, which is not an exit; "
            "give it a self-loop"
        )


def _is_row(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return not item or isinstance(item[0], str) or not np.iterable(item[0])
    return getattr(item, "ndim", None) == 1


def _per_agent(passive: Any, n_agents: int) -> Sequence[Any]:
    if isinstance(passive, np.ndarray) and passive.ndim == 3:
        passive = list(passive)
    # A list of rows is one matrix; a list of anything else has an item per agent.
    if not isinstance(passive, list | tuple) or (passive and _is_row(passive[0])):
        return [passive] * n_agents
    if len(passive) != n_agents:
        raise ValueError(f"{n_agents} agents need as many passive dynamics, got {len(passive)}")
    return passive


def _frame_states(passive: Any) -> list[Hashable] | None:
    """The states that a DataFrame's rows are labelled with."""
    if not is_labelled(passive):
        return None
    states = list(passive.index)
    return list(range(len(states))) if _numbered(states) else states


def _numbered(nodes: list[Hashable]) -> bool:
    return set(nodes) == set(range(len(nodes))) and bool not in map(type, nodes)


def _weights(what: str, passive: Any, own: list[Hashable] | None) -> Any:
    """Return a sparse matrix over an agent's ``own`` states. Parallel edges are still apart."""
    import networkx as nx
    from scipy.sparse import coo_array, issparse

    if isinstance(passive, nx.Graph):
        if not own:
            raise ValueError(f"{what}: the graph has no nodes")
        number = {node: k for k, node in enumerate(own)}
        edges = [*passive.edges(data="weight", default=1)]
        if not passive.is_directed():
            edges += [(v, u, weight) for u, v, weight in edges if u != v]
        weights = as_floats(f"the edge weights of {what}", [edge[2] for edge in edges])
        if weights.ndim != 1:
            raise ValueError(f"{what}: an edge's weight must be one number")
        ends = [np.array([number[edge[end]] for edge in edges], np.int64) for end in (0, 1)]
        return coo_array((weights, tuple(ends)), shape=(len(own), len(own)))
    if not issparse(passive):
        if isinstance(passive, list | tuple):  # its rows may be Series
            own = list(range(len(passive)))
        passive = as_floats(what, passive, [own, own])
    if passive.ndim != 2 or passive.shape[0] != passive.shape[1] or not passive.shape[0]:
        raise ValueError(f"{what} must be a square matrix, got shape {passive.shape}")
    matrix = coo_array(passive)
    return coo_array((as_floats(what, matrix.data), matrix.coords), shape=matrix.shape)


def _transition_matrix(
    what: str, passive: Any, own: list[Hashable] | None, nodes: list[Hashable] | None, may_end: bool
) -> Any:
    import networkx as nx
    from scipy.sparse import coo_array, diags_array

    matrix = _weights(what, passive, own)
    if not (np.isfinite(matrix.data) & (matrix.data >= 0)).all():
        raise ValueError(f"{what} hold a negative, infinite or missing (NaN) weight")
    if nodes and own and own != nodes:
        number = {node: k for k, node in enumerate(nodes)}
        shared = np.array([number[node] for node in own])
        # Other agents' nodes are out of this agent's reach, but they need a row.
        others = np.setdiff1d(np.arange(len(nodes)), shared)
        ends = tuple(np.append(shared[end], others) for end in matrix.coords)
        weights = np.append(matrix.data, np.ones(len(others)))
        matrix = coo_array((weights, ends), shape=(len(nodes), len(nodes)))
    matrix = matrix.tocsr()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    sums, states = matrix.sum(axis=1), nodes or range(matrix.shape[0])
    if (ends_here := (sums == 0) & may_end).any():
        matrix, sums = (matrix + diags_array(1.0 * ends_here)).tocsr(), sums + ends_here
        matrix.data[matrix.indptr[:-1][ends_here]] = 0.0
    if isinstance(passive, nx.Graph):
        if not sums.all():
            stuck = states[sums.argmin()]
            raise ValueError(f"{what}: no edge leaves node {stuck!r}; give it a self-loop")
    elif (wrong := np.flatnonzero(abs(sums - 1) > ROW_SUM_TOLERANCE)).size:
        row = wrong[0]
        raise ValueError(f"{what}: row {states[row]!r} must sum to one, got {sums[row]:.9g}")
    matrix.data /= np.repeat(sums, np.diff(matrix.indptr))
    return matrix

"""Passive dynamics: where each agent can move from each state, and how likely that is under q."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from inference.arrays import Bools, Floats, Ints, log_of, offsets
from inference.compiled import kernel

ROW_SUM_TOLERANCE = 1e-6


class Dynamics(NamedTuple):
    """All agents' passive matrices, stacked in compressed rows. Agents may share rows.

    Agent ``i`` in state ``s`` uses row ``first_row[i] + s``, whose moves are the slots
    ``row_start[row]:row_start[row + 1]``. A slot of log-probability -inf is a blocked move.
    """

    first_row: Ints
    n_states: Ints
    row_start: Ints
    targets: Ints  # int32
    log_passive: Floats


def stack(passives: Sequence[Any]) -> tuple[Dynamics, list[Hashable] | None]:
    """Check and stack one matrix or networkx graph per agent. Also returns the graphs' nodes.

    All graphs share one numbering, so a node is the same state to everyone. Nodes 0 … n-1 keep
    their numbers; any others are numbered by first appearance.
    """
    import networkx as nx

    first_user: dict[int, int] = {}
    for agent, passive in enumerate(passives):
        first_user.setdefault(id(passive), agent)
    graphs = [passives[a] for a in first_user.values() if isinstance(passives[a], nx.Graph)]
    if 0 < len(graphs) < len(first_user):
        raise ValueError("the passive dynamics must be all graphs or all matrices, not a mix")
    nodes = list(dict.fromkeys(node for graph in graphs for node in graph)) if graphs else None
    if nodes and set(nodes) == set(range(len(nodes))):
        nodes = list(range(len(nodes)))
    rows = [_transition_matrix(passives[agent], nodes, agent) for agent in first_user.values()]
    position = {key: k for k, key in enumerate(first_user)}
    which = [position[id(passive)] for passive in passives]
    sizes = np.array([matrix.shape[0] for matrix in rows], np.int64)
    dynamics = Dynamics(
        first_row=offsets(sizes)[which],
        n_states=sizes[which],
        row_start=offsets(np.concatenate([np.diff(matrix.indptr) for matrix in rows])),
        targets=np.concatenate([matrix.indices for matrix in rows]).astype(np.int32),
        log_passive=log_of(np.concatenate([matrix.data for matrix in rows])),
    )
    return dynamics, nodes


def _transition_matrix(passive: Any, nodes: list[Hashable] | None, agent: int) -> Any:
    import networkx as nx
    from scipy.sparse import csr_array

    if nodes is not None:
        if not len(passive):
            raise ValueError(f"the graph of agent {agent} has no nodes")
        graph = passive.copy()
        # Other agents' nodes are out of this agent's reach, but they need a row.
        graph.add_edges_from((node, node) for node in nodes if node not in passive)
        passive = nx.to_scipy_sparse_array(graph, nodes)
    matrix = csr_array(passive, dtype=np.float64, copy=True)
    what = f"the passive dynamics of agent {agent}"
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"{what} must be a square matrix, got shape {matrix.shape}")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not (np.isfinite(matrix.data) & (matrix.data > 0)).all():
        raise ValueError(f"{what} hold a negative, infinite or NaN weight")
    sums = matrix.sum(axis=1)
    if nodes and not sums.all():
        raise ValueError(
            f"{what}: no edge leaves node {nodes[sums.argmin()]!r}; give it a self-loop"
        )
    if not nodes and (wrong := np.flatnonzero(abs(sums - 1) > ROW_SUM_TOLERANCE)).size:
        raise ValueError(f"{what}: row {wrong[0]} must sum to one, got {sums[wrong[0]]:.9g}")
    matrix.data /= np.repeat(sums, np.diff(matrix.indptr))
    return matrix


@kernel
def find_slots(dynamics: Dynamics, rows: Ints, targets: Ints) -> None:
    """Replace each of ``targets`` by the open slot of its row that leads there, or by -1."""
    row_start, leads_to, log_passive = dynamics.row_start, dynamics.targets, dynamics.log_passive
    for k in range(len(rows)):
        found = -1
        for slot in range(row_start[rows[k]], row_start[rows[k] + 1]):
            at = np.uint64(slot)
            found = slot if (leads_to[at] == targets[k]) & (log_passive[at] > -np.inf) else found
        targets[k] = found


MOVES = ("stay", "up", "down", "left", "right")
STEPS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))


def grid_walk(is_open: Bools, n_agents: int) -> Dynamics:
    """The uniform walk on a grid's open cells. Every row has the five ``MOVES``, in order."""
    rows, columns = is_open.shape
    fenced = np.zeros((rows + 2, columns + 2), np.bool_)
    fenced[1:-1, 1:-1] = is_open
    cells = np.arange(is_open.size, dtype=np.int32).reshape(rows, columns)
    legal = np.empty((len(STEPS), rows, columns), np.bool_)
    targets = np.empty((rows, columns, len(STEPS)), np.int32)
    for move, (down, right) in enumerate(STEPS):
        legal[move] = fenced[1 + down : rows + 1 + down, 1 + right : columns + 1 + right]
        targets[..., move] = cells + legal[move] * np.int32(down * columns + right)
    legal[0] = True
    log_share = -np.log(np.arange(1, len(STEPS) + 1))[legal.sum(axis=0, dtype=np.int8) - 1]
    return Dynamics(
        first_row=np.zeros(n_agents, np.int64),
        n_states=np.full(n_agents, is_open.size),
        row_start=np.arange(0, targets.size + 1, len(STEPS)),
        targets=targets.ravel(),
        log_passive=np.where(legal, log_share, -np.inf).transpose(1, 2, 0).ravel(),
    )

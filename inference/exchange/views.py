"""A factor graph as a networkx graph, and as a picture."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from inference.graph import FactorGraph
from inference.support.arrays import Floats
from inference.support.errors import check_limit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LAID_OUT = 2000
_MAX_LABELLED = 60


@dataclass(frozen=True)
class FactorNode:
    """The node of ``graph.factors[index]``. It equals no variable's name."""

    index: int

    def __str__(self) -> str:
        return f"f{self.index}"


def to_networkx(graph: FactorGraph) -> Any:
    """Return the bipartite ``networkx.Graph`` of variables and factors.

    A variable's node is its name, with ``kind="variable"``, ``bipartite=0`` and ``states``.
    A factor's is a ``FactorNode``, with ``kind="factor"``, ``bipartite=1`` and ``factor``.
    """
    import networkx as nx

    view = nx.Graph()
    for variable in graph.variables:
        view.add_node(variable, kind="variable", bipartite=0, states=graph.states(variable))
    for index, factor in enumerate(graph.factors):
        view.add_node(FactorNode(index), kind="factor", bipartite=1, factor=factor)
        view.add_edges_from((FactorNode(index), variable) for variable in factor.scope)
    return view


def draw_factor_graph(
    graph: FactorGraph,
    *,
    ax: "Axes | None" = None,
    positions: Mapping[Any, Sequence[float]] | None = None,
    labels: bool | None = None,
) -> "Axes":
    """Draw variables as circles, shaded if observed, and factors as squares. Returns the axes.

    Parameters
    ----------
    positions
        Every variable's (x, y). Each factor then sits among its variables. Without them, a graph
        of up to 2,000 variables and factors is laid out by networkx.
    labels
        Whether to write the variables' names; by default, up to 60 variables.
    """
    import matplotlib.pyplot as plt
    from matplotlib.collections import LineCollection

    variables, packed = graph.variables, graph.packed
    circles, squares = _spring_layout(graph) if positions is None else _among(graph, positions)
    if ax is None:
        ax = plt.subplots(figsize=(9, 5.5), layout="constrained")[1]
    labelled = len(variables) <= _MAX_LABELLED if labels is None else labels
    area = 750 if labelled else min(200, 8000 / max(len(variables), 1))
    edges = np.stack([squares[packed.edge_factors], circles[packed.scopes]], axis=1)
    ax.add_collection(LineCollection(list(edges), colors="0.6", linewidths=0.8, zorder=1))
    fills = ["0.8" if state >= 0 else "white" for state in graph.observed()]
    x, y = circles.T
    ax.scatter(x, y, s=area, c=fills, edgecolors="#1f5f99", linewidths=1.0, zorder=2)
    x, y = squares.T
    ax.scatter(x, y, s=min(40, area / 4), c="0.15", marker="s", linewidths=0, zorder=3)
    if labelled:
        for variable, (x, y) in zip(variables, circles, strict=True):
            ax.text(x, y, _label(variable), size=7, ha="center", va="center", parse_math=False)
    ax.margins(0.07)
    ax.set_axis_off()
    return ax


def _label(variable: Hashable) -> str:
    if isinstance(variable, tuple) and variable:
        return f"{variable[0]}\n{','.join(map(str, variable[1:]))}".strip()
    return str(variable)


def _spring_layout(graph: FactorGraph) -> tuple[Floats, Floats]:
    import networkx as nx

    count = len(graph.variables) + graph.packed.n_factors
    check_limit("variables and factors to lay out", count, MAX_LAID_OUT, "give positions=")
    layout = nx.spring_layout(to_networkx(graph), seed=0)
    points = np.array(list(layout.values())).reshape(-1, 2)
    return points[: len(graph.variables)], points[len(graph.variables) :]


def _among(graph: FactorGraph, positions: Mapping[Any, Sequence[float]]) -> tuple[Floats, Floats]:
    """Return the variables' points, and the factors': the middle of their scope."""
    if missing := [variable for variable in graph.variables if variable not in positions]:
        raise ValueError(f"positions has no entry for the variable {missing[0]!r}")
    circles = np.array([positions[v] for v in graph.variables], np.float64).reshape(-1, 2)
    gaps = [np.diff(np.unique(axis)) for axis in circles.T]
    spacing = np.array([np.median(gap) if gap.size else 1.0 for gap in gaps])
    squares = np.empty((graph.packed.n_factors, 2))
    taken = set(map(tuple, circles.tolist()))
    for f in range(len(squares)):
        scope = graph.packed.scope(f)
        squares[f] = circles[scope].mean(axis=0) if len(scope) else 0.0
        # Unary and repeated factors would hide under another node.
        while tuple(squares[f]) in taken:
            squares[f] += 0.3 * spacing
        taken.add(tuple(squares[f]))
    return circles, squares

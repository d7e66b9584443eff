"""Any problem's states as nodes, joined where some agent can move between them."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike
from scipy.sparse import csgraph, csr_array, triu
from scipy.spatial import KDTree

from comparisons.plots.boards.base import WALL, Board
from comparisons.plots.style import BLUE, GREEN, GREY, ORANGE, label_text
from inference.support.arrays import Bools, Floats, Ints
from inference.support.errors import TooLargeError
from inference.support.inputs import as_floats
from klcontrol import Problem

Layout: TypeAlias = Mapping[Hashable, ArrayLike] | ArrayLike

MOST_STATES = 100_000
_MOST_EDGES, _MOST_LABELS = 20_000, 40  # more would hide the rest
_MOST_RELAXED = 250  # states; Kamada and Kawai's layout of more takes seconds
_PIVOTS = 30


class GraphBoard(Board):
    """``layout`` gives each state's (x, y), by node or in an array, with y upward."""

    def __init__(self, problem: Problem, layout: Layout | None) -> None:
        self.problem, self._n_states = problem, int(problem.dynamics.n_states.max())
        if self._n_states > MOST_STATES:
            raise TooLargeError(
                f"a plot shows up to {MOST_STATES:,} states, and this has {self._n_states:,}"
            )
        self._names: list[Any] = problem.nodes or list(range(self._n_states))
        links = _links(problem)
        self._edges = np.transpose(triu(links, 1).nonzero())
        points = self._own_layout(links) if layout is None else self._given(layout) * [1, -1]
        gaps = KDTree(points).query(points, k=[2])[0]
        gaps = gaps[np.isfinite(gaps) & (gaps > 1e-6 * np.ptp(points))]
        self._points: Floats = (points - points.min(axis=0)) / (np.median(gaps) if gaps.size else 1)
        width, height = self._points.max(axis=0) + 1.4
        self.size = height, width

    def _own_layout(self, links: Any) -> Floats:
        if all(_is_cell(name) for name in self._names):
            return np.array(self._names, np.float64)[:, ::-1]
        points = _by_distance(links)
        if self._n_states > _MOST_RELAXED:
            return points
        # States that are alike start on one point, from which nothing would part them.
        points += np.random.default_rng(0).normal(0, 1e-3 * np.ptp(points), points.shape)
        graph, start = nx.Graph(links), dict(enumerate(points))
        if nx.is_connected(graph):
            return np.array([*nx.kamada_kawai_layout(graph, pos=start).values()])
        return np.array([*nx.spring_layout(graph, pos=start, seed=0).values()])

    def _given(self, layout: Any) -> Floats:
        if isinstance(layout, Mapping):
            if missing := [name for name in self._names if name not in layout]:
                raise ValueError(f"layout has no point for the state {missing[0]!r}")
            layout = [layout[name] for name in self._names]
        points = as_floats("layout", layout, [self._names, None])
        if points.shape != (self._n_states, 2) or not np.isfinite(points).all():
            raise ValueError(
                f"layout must give each of {self._n_states} states a finite x and y; "
                f"got shape {points.shape}"
            )
        return points

    def points(self, states: Ints) -> Floats:
        return self._points[states]

    def _marks(self) -> list[tuple[Bools, str, str]]:
        """The states that stand out, with a colour and a label."""
        problem = self.problem
        walls, pays, shared, exits = np.zeros((4, self._n_states), np.bool_)
        for agents, row, values in problem.payoffs.by_states.own:
            pays[: values.shape[1]] |= (values > 0).any(axis=0)
            if len(agents) == problem.n_agents and (row[1:] >= 0).all():
                walls[: values.shape[1]] |= (values == -np.inf).all(axis=0)
        quorums = problem.payoffs.quorums
        shared[quorums.state[(quorums.reward > 0).any(axis=0)]] = True
        for states in problem.exits:
            exits[states] = True
        pays &= pays.mean() < 0.5  # where most states pay, a mark says nothing
        marks = [(walls, WALL, "forbidden"), (pays, ORANGE, "reward"), (shared, BLUE, "quorum")]
        return [mark for mark in (*marks, (exits, GREEN, "exit")) if mark[0].any()]

    def _draw_nodes(self, ax: Axes, **look: Any) -> ScalarMappable:
        height, width = self.size
        ax.set(xlim=(-0.7, width - 0.7), ylim=(height - 0.7, -0.7), xticks=[], yticks=[], aspect=1)
        ax.spines[:].set(visible=True, color=GREY)
        if len(self._edges) <= _MOST_EDGES:
            lines: Any = {"color": "#d4d8dc", "linewidths": 0.6, "zorder": 1}
            ax.add_collection(LineCollection(list(self._points[self._edges]), **lines), False)
        side = min(ax.bbox.width / width, ax.bbox.height / height) * 72 / ax.figure.dpi
        node = np.clip(0.62 * side, 1.5, 20)
        rim: Any = {"edgecolors": "#c3c9cf", "linewidths": 0.5 * (node > 4)}
        nodes = ax.scatter(self._points[:, 0], self._points[:, 1], node**2, zorder=2, **rim, **look)
        for k, (states, color, label) in enumerate(self._marks()):
            face = color if color == WALL else "none"
            ring: Any = {"facecolors": face, "edgecolors": color, "linewidths": 1.1}
            x, y = self._points[states].T
            ax.scatter(x, y, (max(node, 3) + 2 * k) ** 2, zorder=3, **ring)
            ax.plot([], [], "o", color=color, markerfacecolor=face, markersize=5, label=label)
        return nodes

    def draw(self, ax: Axes) -> None:
        self._draw_nodes(ax, c="white" if len(self._edges) <= _MOST_EDGES else "#e1e5e9")
        if self._n_states <= _MOST_LABELS and not all(map(_is_cell, self._names)):
            look: Any = {"fontsize": 7, "color": WALL, "ha": "center", "va": "bottom", "zorder": 6}
            above = (0, 0.35 * self.unit_points(ax) + 2)
            for name, point in zip(self._names, self._points, strict=True):
                ax.annotate(label_text(name), point, above, textcoords="offset points", **look)

    def shade(self, ax: Axes, values: Floats, **colors: Any) -> ScalarMappable:
        return self._draw_nodes(ax, c=values, **colors)


def _is_cell(name: Any) -> bool:
    return isinstance(name, tuple) and len(name) == 2 and all(isinstance(x, Real) for x in name)


def _links(problem: Problem) -> Any:
    """A symmetric matrix that is 1 where some agent has a move."""
    first_row, n_states, row_start, targets, log_passive = problem.dynamics
    firsts = np.unique(first_row)
    rows = np.repeat(np.arange(len(row_start) - 1), np.diff(row_start))
    sources = rows - firsts[firsts.searchsorted(rows, side="right") - 1]
    kept, size = (log_passive > -np.inf) & (sources != targets), n_states.max()
    links = csr_array((np.ones(kept.sum()), (sources[kept], targets[kept])), shape=(size, size))
    return (links + links.T).sign()


def _by_distance(links: Any) -> Floats:
    """Brandes and Pich's pivot scaling: points whose distances are like those in the graph."""
    distances, pivot = [], 0
    for _ in range(_PIVOTS):
        distances.append(csgraph.dijkstra(links, indices=pivot, unweighted=True))
        pivot = np.min(distances, axis=0).argmax()
    squares = np.square(distances).T
    squares = np.minimum(squares, 2 * squares.max(where=squares < np.inf, initial=1))
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()
    return np.asarray(centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1])

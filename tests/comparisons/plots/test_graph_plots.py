"""Paths and occupancy of problems that are not stag hunts."""

import networkx as nx
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from scipy import sparse

from comparisons import plot_game, plot_occupancy, plot_trajectories
from comparisons.plots.boards import board_of
from klcontrol import (
    NoCollisions,
    Problem,
    QuorumReward,
    StagHunt,
    TooLargeError,
    passive_policy,
    solve,
)

RING = nx.cycle_graph(["a", "$b", "c$", "_d", "e"])
MEETING = Problem(RING, ["a", "c$"], 3, [QuorumReward("$b", 2.0), NoCollisions(times=[1])])
LAYOUT = {node: (k, k % 2) for k, node in enumerate(RING)}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def test_a_path_runs_through_the_points_of_its_states():
    path = solve(MEETING, 0.5).most_probable_path()
    ax = plot_trajectories(MEETING, highlight=path, layout=LAYOUT)
    ax.figure.canvas.draw()
    lines = [c for c in ax.collections if isinstance(c, LineCollection)][-1].get_segments()
    wanted = np.array([LAYOUT[node] for node in RING])[path.T] * [1, -1] + [0, 1]
    assert np.allclose(lines, wanted / np.sqrt(2), atol=0.12)


def test_nodes_are_shaded_by_their_occupancy():
    figure = plot_occupancy(passive_policy(MEETING), MEETING, 0.5, times=[2])
    walk = nx.to_numpy_array(RING) / 2
    wanted = [(walk @ walk)[[0, 2]].sum(axis=0), solve(MEETING, 0.5).marginals[2].sum(axis=0)]
    assert np.allclose([ax.collections[1].get_array() for ax in figure.axes[:2]], wanted)


def test_nodes_named_by_row_and_column_make_a_grid():
    problem = Problem(nx.grid_2d_graph(2, 3), [(0, 0)], 1)
    assert board_of(problem).points(np.arange(6)).tolist() == [[c, r] for r, c in problem.nodes]


@pytest.mark.parametrize(
    "passive",
    [np.eye(1), np.eye(4), [np.full((2, 2), 0.5), np.eye(5)], nx.cycle_graph(300)],
    ids=["one state", "no edges", "unequal agents", "large"],
)
def test_every_state_gets_a_point_of_its_own(passive):
    problem = Problem(passive, [0, 0], 2)
    points = board_of(problem).points(np.arange(problem.state_shape[0]))
    assert len(np.unique(points.round(3), axis=0)) == len(points)
    assert np.isfinite(points).all()


def test_bad_layouts_are_named():
    with pytest.raises(ValueError, match=r"no point for the state '\$b'"):
        plot_game(MEETING, layout={"a": (0, 0)})
    with pytest.raises(ValueError, match="finite x and y"):
        plot_game(MEETING, layout=np.zeros((5, 3)))
    with pytest.raises(ValueError, match="drawn on its grid"):
        plot_game(StagHunt.load("duo"), layout=LAYOUT)
    with pytest.raises(TooLargeError, match="up to 100,000 states"):
        plot_game(Problem(sparse.eye_array(100_001), [0], 1))

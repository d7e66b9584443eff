import networkx as nx
import numpy as np
import pytest
from matplotlib.figure import Figure

from inference.exchange.views import FactorNode, draw_factor_graph, to_networkx
from inference.graph import FactorGraph
from inference.support.errors import TooLargeError
from klcontrol import StagHunt
from klcontrol.encoding.builder import factor_graph, time_layout


@pytest.fixture
def graph():
    graph = FactorGraph({0: 2, "$x^$": ["no", "yes"], "alone": 3})
    graph.add_factor([0, "$x^$"], [1, 2, 3, 4])
    graph.add_factor([0], [1, 3])
    graph.add_factor([0], [1, 3])
    return graph


def test_the_view_keeps_equal_factors_and_lone_variables(graph):
    view = to_networkx(graph)
    assert (len(view), nx.number_of_edges(view)) == (6, 4)
    assert set(view["$x^$"]) == {FactorNode(0)}
    assert set(view[0]) == {FactorNode(0), FactorNode(1), FactorNode(2)}
    assert view.degree("alone") == 0
    assert view.nodes["$x^$"]["states"] == ("no", "yes")


@pytest.mark.parametrize("positions", [None, {0: (0, 0), "$x^$": (1, 0), "alone": (2, 0)}])
def test_every_node_is_drawn_in_a_place_of_its_own(graph, positions, tmp_path):
    ax = Figure().subplots()
    assert draw_factor_graph(graph, ax=ax, positions=positions) is ax
    edges, circles, squares = ax.collections
    assert len(edges.get_segments()) == 4
    assert len(np.unique(np.vstack([circles.get_offsets(), squares.get_offsets()]), axis=0)) == 6
    ax.figure.savefig(tmp_path / "graph.png")  # the name is not valid mathtext


def test_a_hunt_is_laid_out_by_time_and_hunter():
    positions = time_layout(factor_graph(StagHunt.load("maze"), 1))
    assert len(set(positions.values())) == len(positions)
    x, y = np.transpose([[positions["x", m, t] for t in range(1, 7)] for m in range(3)], (2, 0, 1))
    assert (np.diff(x) > 0).all()
    assert y.tolist() == [[0] * 6, [-1] * 6, [-2] * 6]


def test_refusals(graph):
    with pytest.raises(ValueError, match="no entry for the variable 0"):
        draw_factor_graph(graph, positions={})
    with pytest.raises(TooLargeError, match="give positions="):
        draw_factor_graph(FactorGraph(dict.fromkeys(range(3000), 2)))

import networkx as nx
import numpy as np
import pytest
from matplotlib.figure import Figure

from inference.errors import TooLargeError
from inference.graph import FactorGraph
from inference.views import FactorNode, draw_factor_graph, to_networkx


@pytest.fixture
def graph():
    graph = FactorGraph({0: 2, "$x^$": ["no", "yes"], "alone": 3})
    graph.add_factor([0, "$x^$"], [1, 2, 3, 4])
    graph.add_factor([0], [1, 3])
    graph.add_factor([0], [1, 3])
    return graph


def test_the_view_keeps_equal_factors_and_lone_variables(graph):
    view = to_networkx(graph)
    assert nx.is_bipartite(view)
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


def test_refusals(graph):
    with pytest.raises(ValueError, match="no entry for the variable 0"):
        draw_factor_graph(graph, positions={})
    with pytest.raises(TooLargeError, match="give positions="):
        draw_factor_graph(FactorGraph(dict.fromkeys(range(3000), 2)))

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pgmpy import models
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from scipy.special import logsumexp

from inference.exchange.pgmpy_models import from_pgmpy, to_pgmpy
from inference.graph import FactorGraph
from inference.pgmpy_check import pgmpy_log_z, pgmpy_marginals
from inference.support.errors import TooLargeError, ZeroWeightError


def log_joint(graph):
    """The log weight of every assignment, by enumeration, with the evidence applied."""
    joint = np.zeros([len(graph.states(v)) for v in graph.variables])
    for x in np.ndindex(joint.shape):
        joint[x] = sum(f.dense()[tuple(x[graph.index(v)] for v in f.scope)] for f in graph.factors)
        if any(graph.states(v)[x[graph.index(v)]] != s for v, s in graph.evidence.items()):
            joint[x] = -np.inf
    return joint


def random_graph(seed, spread=1.0):
    rng = np.random.default_rng(seed)
    graph = FactorGraph({"a": ["no", "yes"], ("x", 0): 3, 0: 1, "d": [False, True], 7: 2})
    for _ in range(rng.integers(8)):
        scope = [graph.variables[v] for v in rng.permutation(5)[: rng.integers(4)]]
        table = rng.normal(size=[len(graph.states(v)) for v in scope])
        for _ in range(rng.integers(1, 3)):
            graph.add_factor(scope, np.where(table < -1.3, -np.inf, spread * table), log=True)
    graph.evidence = {"a": "yes"} if rng.random() < 0.5 else {}
    return graph


@given(st.integers(0, 10**6))
def test_a_round_trip_keeps_names_and_every_weight(seed):
    graph = random_graph(seed)
    model = to_pgmpy(graph)
    assert model.check_model()
    back = from_pgmpy(model)
    assert back.variables == graph.variables
    assert [repr(back.states(v)) for v in back.variables] == [
        repr(graph.states(v)) for v in graph.variables
    ]
    np.testing.assert_allclose(log_joint(back), log_joint(graph), atol=1e-12)


def test_equal_factors_both_count():
    model = models.DiscreteMarkovNetwork()
    model.add_node("a")
    factor = DiscreteFactor(["a"], [2], [1, 3])
    model.add_factors(factor, factor)
    graph = from_pgmpy(model)
    np.testing.assert_allclose(np.exp(log_joint(graph)), [1, 9])
    np.testing.assert_allclose(to_pgmpy(graph).factors[0].values, [1, 9])


def test_a_bayesian_network_whose_tables_order_states_differently():
    model = models.DiscreteBayesianNetwork([("rain", "wet")])
    names = {"wet": ["dry", "soaked"], "rain": ["yes", "no"]}
    model.add_cpds(TabularCPD("rain", 2, [[0.8], [0.2]], state_names={"rain": ["no", "yes"]}))
    with pytest.raises(ValueError, match="'wet' has no CPD"):
        from_pgmpy(model)
    model.add_cpds(TabularCPD("wet", 2, [[0.1, 0.7], [0.9, 0.3]], ["rain"], [2], names))
    graph = from_pgmpy(model)
    assert graph.states("rain") == ("no", "yes")
    np.testing.assert_allclose(np.exp(log_joint(graph)), [[0.56, 0.24], [0.02, 0.18]])


def test_a_pgmpy_factor_graph():
    model = models.FactorGraph()
    factor = DiscreteFactor(["b", "a"], [3, 2], [1, 2, 3, 4, 5, 6])
    model.add_nodes_from(["a", "b"])
    model.add_factors(factor)
    model.add_edges_from([("a", factor), ("b", factor)])
    np.testing.assert_allclose(np.exp(log_joint(from_pgmpy(model))), [[1, 3, 5], [2, 4, 6]])


def test_models_that_cannot_be_converted():
    with pytest.raises(ValueError, match="got LinearGaussianBayesianNetwork"):
        from_pgmpy(models.LinearGaussianBayesianNetwork())
    model = models.DiscreteMarkovNetwork([("a", "b")])
    model.add_factors(DiscreteFactor(["a"], [2], [1, 3], {"a": ["x", "y"]}))
    with pytest.raises(ValueError, match="'b' is in no factor"):
        from_pgmpy(model)
    model.add_factors(DiscreteFactor(["a", "b"], [2, 1], [1, 3], {"a": ["x", "z"], "b": [0]}))
    with pytest.raises(ValueError, match="'a' has the states"):
        from_pgmpy(model)


@pytest.mark.parametrize("log_weight", [-800, 800])
def test_a_weight_beyond_doubles_is_not_exported(log_weight):
    graph = FactorGraph({"a": 2})
    graph.add_factor("a", [0, log_weight], log=True)
    with pytest.raises(ValueError, match="a double cannot hold"):
        to_pgmpy(graph)


@pytest.mark.parametrize("spread", [1, 100, 400, 3000])
def test_elimination_is_right_or_refuses(spread):
    answered, refusals = 0, set()
    for seed in range(40):
        graph = random_graph(seed, spread)
        joint = log_joint(graph)
        try:
            log_z = pgmpy_log_z(graph)
        except ValueError as error:
            refusals.add("plain doubles" in str(error))
            continue
        answered += 1
        assert log_z == pytest.approx(logsumexp(joint), rel=1e-12, abs=1e-12)
        if log_z == -math.inf:
            with pytest.raises(ZeroWeightError):
                pgmpy_marginals(graph)
            continue
        for axis, marginal in enumerate(pgmpy_marginals(graph).values()):
            expected = np.exp(joint - log_z).sum(axis=tuple(set(range(5)) - {axis}))
            np.testing.assert_allclose(marginal, expected, atol=1e-10)
    assert refusals <= {True}
    assert answered >= (40 if spread == 1 else 20)


def test_a_long_chain_does_not_overflow():
    graph = FactorGraph(dict.fromkeys(range(400), 2))
    for v in range(399):
        graph.add_factor([v, v + 1], [1000, 1, 1, 1000])
    assert pgmpy_log_z(graph) == pytest.approx(math.log(2) + 399 * math.log(1001))


def test_frustration_beyond_doubles_is_refused():
    graph = FactorGraph(dict.fromkeys("abc", 2))
    for pair in ("ab", "bc", "ca"):
        graph.add_factor(pair, [-730, 0, 0, -730], log=True)
    with pytest.raises(ValueError, match="plain doubles"):
        pgmpy_log_z(graph)


def test_a_dense_graph_is_refused_before_allocation():
    graph = FactorGraph(dict.fromkeys(range(40), 2))
    for pair in itertools.combinations(range(40), 2):
        graph.add_factor(pair, [2, 1, 1, 2])
    with pytest.raises(TooLargeError, match="elimination order would need"):
        pgmpy_log_z(graph)


def test_pgmpy_prints_nothing():
    code = (
        "from inference.graph import FactorGraph; from inference.pgmpy_check import pgmpy_log_z;"
        "pgmpy_log_z(FactorGraph({'a': 2}))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout + run.stderr == ""


@pytest.mark.parametrize("names", [["yes", "no"], [True, False], [np.True_, np.False_]])
@pytest.mark.parametrize("order", [1, -1])
def test_a_factor_without_names_follows_the_named_order(names, order):
    model = models.DiscreteMarkovNetwork()
    model.add_node("a")
    factors = [DiscreteFactor(["a"], [2], [1, 3]), DiscreteFactor(["a"], [2], [5, 7], {"a": names})]
    model.add_factors(*factors[::order])
    graph = from_pgmpy(model)
    assert graph.states("a") == tuple(names)
    np.testing.assert_allclose(np.exp(log_joint(graph)), [5, 21])

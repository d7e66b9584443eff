"""The junction tree against enumeration."""

import itertools

import numpy as np
import pytest
from enumeration import random_graph, seeds
from graph_checks import assert_matches, with_evidence
from hypothesis import given, settings
from scipy.special import logsumexp

from inference import (
    FactorGraph,
    TooLargeError,
    junction_tree,
    plan_elimination,
)
from inference.support.compiled import in_threads


@settings(max_examples=300)
@given(seeds)
def test_junction_tree_agrees_with_enumeration(seed):
    graph, joint = random_graph(seed)
    evidence, joint = with_evidence(seed, joint)
    result = junction_tree(graph, evidence)
    assert_matches(result, graph, joint)
    if result.log_z > -np.inf:
        assert joint[tuple(result.map().values())] == pytest.approx(joint.max(), abs=1e-9)


@given(seeds)
def test_samples_follow_the_joint_distribution(seed):
    graph, joint = random_graph(seed)
    evidence, joint = with_evidence(seed, joint)
    if logsumexp(joint) > -np.inf:
        n, chances = 20_000, np.exp(joint - logsumexp(joint))
        counts = np.zeros(joint.shape)
        np.add.at(counts, tuple(junction_tree(graph, evidence).sample(n, rng=0).T), 1)
        assert not counts[joint == -np.inf].any()
        assert (abs(counts - n * chances) <= 5 * np.sqrt(n * chances) + 3).all()


def test_cliques_that_are_split_among_threads(monkeypatch):
    shares = []

    def counted(function, items):
        shares.append(len(items))
        return in_threads(function, items)

    monkeypatch.setattr("inference.exact.messages.thread_count", lambda: 3)  # on any machine
    monkeypatch.setattr("inference.exact.messages.in_threads", counted)
    rng, n = np.random.default_rng(0), 19
    graph, joint = FactorGraph(dict.fromkeys(range(n), 2)), np.zeros([2] * n)
    for pair in itertools.combinations(range(n), 2):
        table = rng.normal(size=(2, 2))
        graph.add_factor(pair, table, log=True)
        joint += table.reshape([2 if v in pair else 1 for v in range(n)])
    result, chances = junction_tree(graph), np.exp(joint - logsumexp(joint))
    assert result.log_z == pytest.approx(logsumexp(joint), rel=1e-12)
    for v in range(n):
        np.testing.assert_allclose(result.marginals[v], np.einsum(chances, range(n), [v]))
    assert joint[tuple(result.map().values())] == pytest.approx(joint.max())
    assert 3 in shares


def test_named_states_and_later_changes():
    graph = FactorGraph({"rain": ["no", "yes"], "grass": ["dry", "wet"]})
    graph.add_factor(["rain", "grass"], [[9, 1], [1, 4]])
    result = junction_tree(graph, {"grass": "wet"})
    graph.add_factor(["rain"], [100, 1])
    assert result.map() == {"rain": "yes", "grass": "wet"}
    np.testing.assert_allclose(result.marginals["rain"], [0.2, 0.8])
    assert junction_tree(graph).log_z == pytest.approx(np.log(1005))


def test_a_proposed_order_is_priced():
    graph = FactorGraph(dict.fromkeys("abc", 3))
    for scope in ("ab", "bc"):
        graph.add_factor(scope, np.ones((3, 3)))
    found = plan_elimination(graph, orders={"from the end": "cba"})
    assert (found.order_name, found.largest_clique, found.fits) == ("from the end", 9, True)
    with pytest.raises(TooLargeError, match="work limit is 5 terms"):
        junction_tree(graph, work_limit=5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.add_factor("a", [1, -1]), "at least 0"),
        (lambda g: g.add_factor("a", [1, np.nan], log=True), "NaN"),
        (lambda g: g.add_factor("a", [1e17, 1e17], log=True), "up to 1e"),
        (
            lambda g: (g.add_factor("a", [-1e17] * 2, log=True), junction_tree(g).marginals),
            "resolves",
        ),
        (lambda g: junction_tree(g).sample(10**12), "draw fewer"),
        (lambda g: g.add_factor("a", [1, 2, 3]), r"shape \(2,\)"),
        (lambda g: g.add_factor("aa", np.ones(4)), "twice"),
        (lambda g: g.add_factor("z", [1]), "no variable 'z'"),
        (lambda g: g.add_factor("a", [1], entries=[[2]]), "outside"),
        (lambda g: g.add_factor("a", [1, 1], entries=[[0], [0]]), "entry twice"),
        (lambda g: g.add_variable("a", 2), "already"),
        (lambda g: junction_tree(g, {"a": 2}), "no state 2"),
        (lambda g: junction_tree(g, memory_limit="lots"), "memory limit"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(FactorGraph({"a": 2}))

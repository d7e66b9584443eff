"""Kinds of fault that inference libraries have shipped, each with its right answer."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from inference import (
    FactorGraph,
    TooLargeError,
    ZeroWeightError,
    from_pgmpy,
    junction_tree,
    loopy_bp,
    read_uai,
    to_pgmpy,
    write_uai,
)

both_solvers = pytest.mark.parametrize("solver", [junction_tree, loopy_bp])


def graph_of(factors, **sizes):
    graph = FactorGraph({v: 2 for scope, _ in factors for v in scope} | sizes)
    for scope, weights in factors:
        graph.add_factor(scope, weights)
    return graph


def chain(length, link):
    return [((v, v + 1), link) for v in range(length - 1)]


@both_solvers
def test_equal_factors_are_both_kept(solver, tmp_path):
    graph = graph_of([("a", np.array([1, 3]))] * 2)
    write_uai(graph, tmp_path / "twice.uai")
    for version in (graph, read_uai(tmp_path / "twice.uai"), from_pgmpy(to_pgmpy(graph))):
        result = solver(version)
        assert result.log_z == pytest.approx(np.log(10))
        np.testing.assert_allclose(result.marginals[version.variables[0]], [0.1, 0.9])


@both_solvers
def test_disconnected_graph(solver):
    result = solver(graph_of([("ab", [1, 2, 3, 4]), ("c", [1, 4])], d=3))
    assert result.log_z == pytest.approx(np.log(150))
    np.testing.assert_allclose(result.marginals["d"], np.full(3, 1 / 3))


def test_impossible_evidence():
    graph = graph_of([("a", [1, 0]), ("ab", [1, 0, 0.5, 0.5])])
    exact, loopy = junction_tree(graph, {"b": 1}), loopy_bp(graph, {"b": 1})
    assert exact.log_z == loopy.log_z == -np.inf
    for ask in (
        lambda: exact.marginals,
        exact.map,
        lambda: exact.sample(1),
        lambda: loopy.marginals,
    ):
        with pytest.raises(ZeroWeightError, match="evidence is impossible"):
            ask()


def test_map_is_not_the_argmax_of_the_marginals():
    assert junction_tree(graph_of([("ab", [0, 0, 5, 4, 3, 0])], b=3)).map() == {"a": 0, "b": 2}


@both_solvers
def test_no_overflow(solver):
    log_z = solver(graph_of(chain(400, [1000, 1, 1, 1000]))).log_z
    assert log_z == pytest.approx(np.log(2) + 399 * np.log(1001), rel=1e-12)


@pytest.mark.parametrize("damping", [None, 0.0, 0.5])
def test_bp_keeps_hard_zeros(damping):
    equal = [1, 0, 0, 1]
    graph = graph_of([("ab", equal), ("bc", equal), ("c", [0, 1]), ("a", [1000, 1])])
    assert [m.tolist() for m in loopy_bp(graph, damping=damping).marginals.values()] == [[0, 1]] * 3


@pytest.mark.parametrize(
    "options", [{}, {"schedule": "parallel", "damping": 0}, {"schedule": "parallel"}]
)
def test_bp_does_not_stop_early(options):
    result = loopy_bp(
        graph_of([*chain(300, [1, 0, 0, 1]), ((299,), [1, 3])]), max_iterations=2000, **options
    )
    assert result.converged
    np.testing.assert_allclose([*result.marginals.values()], [[0.25, 0.75]] * 300, atol=1e-6)


def test_oscillation_is_reported():
    pairs = [(pair, [1, 20, 20, 1]) for pair in itertools.combinations(range(4), 2)]
    result = loopy_bp(graph_of([*pairs, ((0,), [2, 1])]), damping=0, schedule="parallel")
    assert (result.converged, result.iterations) == (False, 500)
    assert "NOT CONVERGED" in str(result)


def test_a_hub_needs_no_joint_table():
    result = junction_tree(graph_of([((0, leaf), [1, 2, 3, 4]) for leaf in range(1, 81)]))
    assert result.log_z == pytest.approx(np.log(3.0**80 + 7.0**80), rel=1e-12)
    assert result.plan.largest_clique == 4
    assert result.plan.memory < 200_000


def test_a_huge_clique_is_refused_with_its_size():
    graph = graph_of([(pair, [2, 1, 1, 2]) for pair in itertools.combinations(range(40), 2)])
    with pytest.raises(TooLargeError, match=r"would need [\d.]+ TB"):
        junction_tree(graph)


def test_unsorted_uai_scope(tmp_path):
    (tmp_path / "m.uai").write_text("MARKOV 2 2 3 1 2 1 0 6 1 2 3 4 5 6")
    result = junction_tree(read_uai(tmp_path / "m.uai"))
    assert result.log_z == pytest.approx(np.log(21))
    np.testing.assert_allclose(result.marginals[0], [9 / 21, 12 / 21])


def test_samples_do_not_depend_on_the_hash_seed():
    program = """
from inference import FactorGraph, junction_tree
graph = FactorGraph(dict.fromkeys(["ant", "bee", "cat", "dog"], 2))
for scope in (["ant", "bee"], ["bee", "cat"], ["cat", "dog"], ["dog", "ant"]):
    graph.add_factor(scope, [1, 2, 3, 4])
print(junction_tree(graph).sample(20, rng=0).tolist())
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
    assert b"[1, 1, 1, 1]" in first

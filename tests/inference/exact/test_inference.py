"""The junction tree and loopy BP against enumeration."""

import itertools

import numpy as np
import pytest
from enumeration import random_graph, seeds
from hypothesis import given, settings
from scipy.special import logsumexp

from inference import (
    FactorGraph,
    TooLargeError,
    ZeroWeightError,
    junction_tree,
    loopy_bp,
    plan_elimination,
)
from inference.support.compiled import in_threads
from inference.support.limits import Limits
from inference.support.logspace import log_softmax, log_sum


def with_evidence(seed, joint):
    rng = np.random.default_rng(seed)
    evidence = {v: int(rng.integers(n)) for v, n in enumerate(joint.shape) if rng.random() < 0.2}
    for variable, state in evidence.items():
        joint = np.where(np.indices(joint.shape)[variable] == state, joint, -np.inf)
    return evidence, joint


def assert_matches(result, graph, joint):
    assert result.log_z == pytest.approx(logsumexp(joint), rel=1e-11, abs=1e-10)
    if result.log_z == -np.inf:
        with pytest.raises(ZeroWeightError):
            _ = result.marginals
        return
    chances, axes = np.exp(joint - logsumexp(joint)), list(range(joint.ndim))
    for v in axes:
        np.testing.assert_allclose(result.marginals[v], np.einsum(chances, axes, [v]), atol=1e-10)
    for number, factor in enumerate(graph.factors):
        expected = np.einsum(chances, axes, list(factor.scope))
        np.testing.assert_allclose(result.factor_marginal(number), expected, atol=1e-10)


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


@settings(max_examples=100)
@given(seeds)
def test_bp_is_exact_on_trees(seed):
    graph, joint = random_graph(seed, tree=True)
    evidence, joint = with_evidence(seed, joint)
    result = loopy_bp(graph, evidence)
    assert result.converged
    assert not result.exact
    assert_matches(result, graph, joint)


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


def textbook_bp(sizes, tables):
    """Marginals and the Bethe log Z of a pairwise model, by damped parallel updates."""
    tables = tables | {(b, a): table.T for (a, b), table in tables.items()}
    messages = {(a, b): np.ones(sizes[b]) for a, b in tables}

    def into(v, but=None):
        return np.prod([m for (a, b), m in messages.items() if b == v and a != but], axis=0)

    for _ in range(300):
        new = {(a, b): into(a, b) @ table for (a, b), table in tables.items()}
        messages = {edge: (messages[edge] + m / m.sum()) / 2 for edge, m in new.items()}
    beliefs, log_z = [into(v) / into(v).sum() for v in range(len(sizes))], 0.0
    for (a, b), table in tables.items():
        pair = table * np.outer(into(a, b), into(b, a))
        pair /= pair.sum()
        log_z += (pair * np.log(table / pair)).sum() / 2 + beliefs[a] @ np.log(beliefs[a])
    return beliefs, log_z - sum(belief @ np.log(belief) for belief in beliefs)


@pytest.mark.parametrize("options", [{}, {"damping": 0.4}, {"schedule": "parallel"}])
def test_bp_reaches_the_textbook_fixed_point_on_loops(options):
    rng, sizes = np.random.default_rng(1), [2, 3, 4, 2, 3]
    tables = {
        (a, b): np.exp(0.6 * rng.normal(size=(sizes[a], sizes[b])))
        for a, b in itertools.combinations(range(5), 2)
    }
    graph = FactorGraph(dict(enumerate(sizes)))
    for scope, table in tables.items():
        graph.add_factor(scope, table)
    result, (beliefs, log_z) = loopy_bp(graph, **options), textbook_bp(sizes, tables)
    assert result.converged
    assert result.log_z == pytest.approx(log_z, abs=1e-7)
    np.testing.assert_allclose(
        np.concatenate([*result.marginals.values()]), np.concatenate(beliefs), atol=1e-7
    )


def test_vector_exp_and_log_keep_double_precision():
    rows = np.random.default_rng(0).normal(size=(5000, 7)) * np.geomspace(1e-3, 1e3, 5000)[:, None]
    np.testing.assert_allclose(log_sum(rows), logsumexp(rows, axis=1), rtol=1e-14, atol=1e-15)
    assert (log_softmax(np.full((2, 3), -np.inf)) == -np.inf).all()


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
        (lambda g: loopy_bp(g, damping=1), "damping"),
        (lambda g: loopy_bp(g, schedule="paralel"), "did you mean 'parallel'"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(FactorGraph({"a": 2}))


def test_memory_limits_as_people_write_them():
    assert [Limits(text).memory for text in ("4 GB", "1.5m", "2KiB", "1e6")] == [
        4e9,
        1.5e6,
        2048,
        1e6,
    ]

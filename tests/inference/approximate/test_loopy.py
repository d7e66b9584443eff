"""Loopy BP against enumeration on trees, and against the textbook's updates on loops."""

import itertools

import numpy as np
import pytest
from enumeration import random_graph, seeds
from graph_checks import assert_matches, with_evidence
from hypothesis import given, settings

from inference import (
    FactorGraph,
    loopy_bp,
)


@settings(max_examples=100)
@given(seeds)
def test_bp_is_exact_on_trees(seed):
    graph, joint = random_graph(seed, tree=True)
    evidence, joint = with_evidence(seed, joint)
    result = loopy_bp(graph, evidence)
    assert result.converged
    assert not result.exact
    assert_matches(result, graph, joint)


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


@pytest.mark.parametrize(
    ("options", "message"),
    [({"damping": 1}, "damping"), ({"schedule": "paralel"}, "did you mean 'parallel'")],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        loopy_bp(FactorGraph({"a": 2}), **options)

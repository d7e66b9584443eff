import itertools

import numpy as np
import pytest
from enumeration import random_graph
from scipy.special import logsumexp

from inference import FactorGraph, junction_tree, log_z_bounds, plan_elimination
from inference.approximate.mini_buckets import MiniBuckets, partition


def assert_nested(found, log_z):
    lower, upper = np.array([[each.lower, each.upper] for each in found]).T
    assert (lower <= log_z).all()
    assert (upper >= log_z).all()
    assert lower.tolist() == sorted(lower)
    assert upper.tolist() == sorted(upper, reverse=True)


def lattice(side, seed, strength=1.0, zeros=0.0, states=2):
    rng = np.random.default_rng(seed)
    graph = FactorGraph(dict.fromkeys(itertools.product(range(side), repeat=2), states))
    for a, b in itertools.product(range(side), range(side - 1)):
        for pair in [(a, b), (a, b + 1)], [(b, a), (b + 1, a)]:
            table = strength * rng.normal(size=(states, states))
            graph.add_factor(
                pair, np.where(rng.random(table.shape) < zeros, -np.inf, table), log=True
            )
    return graph


@pytest.mark.parametrize("seed", range(150))
def test_bounds_hold_on_random_graphs_and_meet(seed):
    graph, joint = random_graph(seed)
    evidence, log_z = ({0: 0}, logsumexp(joint[0])) if seed % 3 == 0 else (None, logsumexp(joint))
    found = [log_z_bounds(graph, evidence, work_limit=work) for work in (0.5, 100, None)]
    assert_nested(found, log_z)
    assert found[-1].exact
    assert found[-1].gap < 1e-6


@pytest.mark.parametrize(("strength", "zeros", "states"), [(1, 0, 2), (1e3, 0, 2), (1, 0.15, 3)])
def test_bounds_tighten_with_the_work(strength, zeros, states):
    graph = lattice(14 if states == 2 else 9, 0, strength, zeros, states)
    work = plan_elimination(graph).work
    found = [log_z_bounds(graph, work_limit=work * share) for share in (1e-3, 0.3, 0.9, 1)]
    assert_nested(found, junction_tree(graph).log_z)
    assert [each.exact for each in found] == [False, False, False, True]
    assert found[2].gap < found[0].gap


def test_any_shifts_and_weights_give_a_bound_with_that_slope():
    graph, rng = lattice(4, 1, zeros=0.1, states=3), np.random.default_rng(0)
    buckets = MiniBuckets(graph.packed, partition(graph.packed, np.arange(16), 27)[0])
    point, way = rng.normal(size=(2, len(buckets.start)))
    bound, slope = buckets.bound_and_slope(point)
    ahead, behind = (buckets.bound(point + step * way)[0] for step in (1e-5, -1e-5))
    assert bound > junction_tree(graph).log_z > -np.inf
    assert slope @ way == pytest.approx((ahead - behind) / 2e-5, rel=1e-5)


def test_a_graph_too_wide_for_any_order_gets_finite_bounds():
    spins, coupling = 132, 0.01
    graph = FactorGraph(dict.fromkeys(range(spins), 2))
    for pair in itertools.combinations(range(spins), 2):
        graph.add_factor(pair, coupling * np.eye(2), log=True)
    ups = np.arange(spins + 1)
    ways = np.append(0, np.log((spins - ups[:-1]) / ups[1:]).cumsum())
    agreeing = (ups * (ups - 1) + (spins - ups) * (spins - ups - 1)) / 2
    found = log_z_bounds(graph, work_limit=1)
    assert_nested([found], logsumexp(ways + coupling * agreeing))
    assert found.gap < spins


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="expected a FactorGraph"):
        log_z_bounds("model.uai")
    with pytest.raises(ValueError, match="work limit"):
        log_z_bounds(lattice(2, 0), work_limit=0)

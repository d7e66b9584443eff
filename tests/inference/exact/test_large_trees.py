"""Vector kernels, annealing, freeing and slicing, on graphs that are small enough to list."""

import itertools
import pickle
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import pytest
from enumeration import random_graph, seeds
from hypothesis import given, settings
from scipy.special import log_softmax, logsumexp

from inference import FactorGraph, TooLargeError, junction_tree, plan_elimination
from inference.exact import messages, schedule
from inference.exact.kernels import jobs, large_steps, shapes
from inference.exact.kernels.products import Blocks
from inference.exact.messages import Messages
from inference.exact.planning import annealing, pricing
from inference.exact.planning.annealing import anneal
from inference.exact.planning.plans import plan_packed
from inference.exact.planning.slicing import Slicing
from inference.exact.sliced_messages import start_messages
from inference.support.limits import Limits
from klcontrol import StagHunt, plan, solve
from klcontrol.solvers.exact.joint.plan import JointPlan


@contextmanager
def everything_large(seed):
    """Lower the thresholds, so that tiny steps take the paths of huge ones."""
    choose = np.random.default_rng(seed).choice
    price_messages = schedule._price_messages

    # The prices themselves stay: a kernel would compile the lowered ones into its cache.
    def mostly_in_vectors(net, size):
        possible = net.sparse[net.inputs].sum(axis=1) + net.sparse < 2
        return 30 * price_messages(net, size)[0], possible & (choose(5, len(size)) > 0)

    lowered = {
        (pricing, "LARGE_TREE"): 0,
        (pricing, "LARGE_TABLE"): choose([1, 8]),
        (pricing, "FRUGAL_TABLE"): choose([1, 8]),
        (shapes, "MIN_COLUMNS"): choose([1, 2, 8]),
        (schedule, "_price_messages"): mostly_in_vectors,
        (jobs, "SHARED_WORK"): 0,
        (jobs, "JOB_WORK"): choose([1e4, 1e7]),
        (schedule, "LONG_SUM"): 2,
        (large_steps, "_MOST"): Blocks(8, 8, 8),
        (large_steps, "_PANEL_ENTRIES"): choose([1, 8192]),
        (messages, "_KEPT_ENTRIES"): 0,
    }
    with pytest.MonkeyPatch.context() as patch:
        for (module, name), value in lowered.items():
            patch.setattr(module, name, value)
        yield


def wide_graph(seed):
    """A graph with long axes, weights of any spread, hard zeros and sparse factors."""
    rng = np.random.default_rng(seed)
    if seed % 3 == 0:
        return random_graph(seed)
    sizes = rng.choice([1, 2, 3, 5, 9, 19], rng.integers(3, 7)).tolist()
    while np.prod(sizes) > 30_000:
        sizes.pop()
    graph, joint = FactorGraph(dict(enumerate(sizes))), np.zeros(sizes)
    spread, zeros = rng.choice([1e-3, 1, 100, 300, 1e4]), rng.choice([0, 0.1, 0.5])
    for _ in range(rng.integers(2, 8)):
        scope = rng.permutation(len(sizes))[: rng.integers(1, 5)].tolist()
        shape = [sizes[v] for v in scope]
        if rng.random() < 0.3:
            entries = rng.integers(shape, size=(1 + np.prod(shape), len(shape)))
            entries = rng.permutation(np.unique(entries, axis=0))
            weights, table = spread * rng.normal(size=len(entries)), np.full(shape, -np.inf)
            table[tuple(entries.T)] = weights
            graph.add_factor(scope, weights, entries=entries, log=True)
        else:
            table = np.where(rng.random(shape) < zeros, -np.inf, spread * rng.normal(size=shape))
            graph.add_factor(scope, table, log=True)
        joint += table[tuple(np.indices(sizes)[scope])]
    return graph, joint


def varied_plan(graph, seed, kept=-1):
    """A plan whose tree is annealed, or sliced on any of its variables, or both."""
    rng, packed = np.random.default_rng(seed), graph.packed
    found = plan_packed(packed, {}, Limits(), kept=kept)
    if rng.random() < 0.5:
        found = replace(found, tables=anneal(packed, found.tables, 25, seed))
    if rng.random() < 0.5:
        held = np.setdiff1d(packed.scopes, [kept])
        held = held[packed.cardinalities[held] < 9]
        steps = np.arange(packed.n_factors + 2, len(found.tables.size))
        cuts = steps[rng.random(len(steps)) < rng.choice([0, 0.3])]
        slicings = (Slicing(rng.permutation(held)[: rng.integers(3)], cuts, 0, 0) for _ in range(2))
        found = replace(found, slicings=tuple(slicings))
    return found


def log_marginal(joint, scope):
    others = tuple(v for v in range(joint.ndim) if v not in scope)
    return np.transpose(logsumexp(joint, others), np.argsort(np.argsort(scope)))


def assert_logs_agree(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-9)


@settings(max_examples=250)
@given(seeds)
def test_large_trees_agree_with_enumeration_and_the_log_kernel(seed):
    graph, joint = wide_graph(seed)
    log_z, plain = logsumexp(joint), Messages(plan_elimination(graph))
    with everything_large(seed):
        found = varied_plan(graph, seed)
        tree = start_messages(found)
        assert_logs_agree(tree.log_z(), log_z)
        if log_z == -np.inf:
            return
        # In logarithms, so that the least likely state must be right too.
        expected = np.concatenate([log_marginal(joint, [v]) for v in range(joint.ndim)])
        assert_logs_agree(tree.log_marginals(), expected - log_z)
        every = 0, len(graph.factors)
        assert_logs_agree(tree.log_factor_marginals(*every), plain.log_factor_marginals(*every))
        best = start_messages(found, maximise=True).draw(1, np.random.default_rng(0))
    greatest = Messages(plan_elimination(graph), maximise=True).draw(1, np.random.default_rng(0))
    assert_logs_agree(joint[tuple(best)], joint[tuple(greatest)])


@settings(max_examples=60)
@given(seeds)
def test_samples_of_large_trees_follow_the_joint_distribution(seed):
    graph, joint = wide_graph(seed)
    if logsumexp(joint) > -np.inf:
        n, chances, counts = 20_000, np.exp(joint - logsumexp(joint)), np.zeros(joint.shape)
        with everything_large(seed):
            drawn = start_messages(varied_plan(graph, seed)).draw(n, np.random.default_rng(0))
        np.add.at(counts, tuple(drawn), 1)
        assert not counts[joint == -np.inf].any()
        for pair in itertools.combinations(range(joint.ndim), min(2, joint.ndim)):
            seen, due = (np.einsum(x, range(joint.ndim), pair) for x in (counts, n * chances))
            assert (abs(seen - due) <= 5 * np.sqrt(due) + 3).all()


@settings(max_examples=100)
@given(seeds)
def test_a_kept_variable_indexes_totals_through_new_weights(seed):
    graph, joint = wide_graph(seed)
    rng, dense = np.random.default_rng(seed), []
    for v in range(joint.ndim):  # each of these holds the kept variable, and ties all to it
        scope = sorted({0, v})
        dense.append((graph.add_factor(scope, np.ones([joint.shape[u] for u in scope])), scope))
    with everything_large(seed):
        tree = start_messages(varied_plan(graph, seed, kept=0))
        for factor, scope in dense[::-1]:
            assert_logs_agree(tree.log_totals(), log_marginal(joint, [0]))
            if logsumexp(joint) == -np.inf:
                return
            found = tree.log_beliefs(factor, factor + 1).reshape(len(joint), -1)
            expected = log_marginal(joint, scope).reshape(len(joint), -1)
            rows = expected.max(axis=1) > -np.inf
            assert_logs_agree(log_softmax(found[rows], axis=1), log_softmax(expected[rows], axis=1))
            table = 30 * rng.normal(size=[joint.shape[v] for v in scope])
            tree.reweigh(factor, table.ravel())
            joint = joint + table[tuple(np.indices(joint.shape)[scope])]
            tree = pickle.loads(pickle.dumps(tree))


@pytest.mark.parametrize("shift", [0.0, 1e4, -1e18, -1e300])
@pytest.mark.parametrize("gap", [0, 290, 300, 345, 350, 700, 750, 1e6, 1e30])
def test_products_whose_largest_entries_never_meet(gap, shift):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, 20, 20))
    left[:, :10] -= gap
    right[10:] -= gap
    graph = FactorGraph(dict.fromkeys("ijk", 20))
    for scope, table in (("ik", left + shift), ("kj", right), ("ij", np.zeros((20, 20)))):
        graph.add_factor(list(scope), table, log=True)
    for seed in range(4):
        with everything_large(seed):
            found = junction_tree(graph, orders={"product": list("kij")}).log_z
        assert_logs_agree(found, logsumexp((left + shift)[:, :, None] + right))


def lattice(rows, columns, states):
    rng, cells = np.random.default_rng(0), list(np.ndindex(rows, columns))
    graph = FactorGraph(dict.fromkeys(cells, states))
    for a, b in itertools.combinations(cells, 2):
        if abs(a[0] - b[0]) + abs(a[1] - b[1]) == 1:
            graph.add_factor([a, b], 3 * rng.normal(size=(states, states)), log=True)
    return graph


def answers_and_peaks(graph, limit):
    tracemalloc.start()
    try:
        result = junction_tree(graph, memory_limit=limit)
        for_log_z = tracemalloc.get_traced_memory()[1]
        answers = result.log_z, result.marginals[3, 3], result.factor_marginal(5), result.map()
        result.sample(3, rng=0)
        return result.plan, answers, for_log_z, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_stays_within_the_plan_whole_and_in_slices(monkeypatch):
    monkeypatch.setattr(annealing, "_DEAR", np.inf)
    graph = lattice(7, 9, 6)
    answers_and_peaks(graph, None)  # loads the kernels
    whole, expected, for_log_z, peak = answers_and_peaks(graph, None)
    assert for_log_z < whole.memory / 2
    assert peak <= whole.memory
    sliced, found, _, peak = answers_and_peaks(graph, whole.memory / 4)
    assert sliced.slices > 1
    assert peak <= sliced.memory <= whole.memory / 4
    for ours, theirs in zip(found[:3], expected[:3], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10)
    assert found[3] == expected[3]
    with pytest.raises(TooLargeError, match="memory_limit"):
        junction_tree(graph, memory_limit=whole.memory / 100, work_limit=whole.work)


def test_a_long_chain_is_cut_into_segments_at_the_same_work(monkeypatch):
    monkeypatch.setattr(JointPlan, "fits", False)
    game = StagHunt.load("marathon")
    whole = solve(game, 1.0)
    expected, limit = (whole.marginals, whole.most_probable_path()), whole.plan.memory / 4
    tracemalloc.start()
    cut = solve(game, 1.0, memory_limit=limit)
    marginals, path, _ = cut.marginals, cut.most_probable_path(), cut.sample(3, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cut.plan.elimination.slicings[1].work < 1.1 * whole.plan.work
    assert peak <= cut.plan.memory <= limit
    np.testing.assert_allclose(marginals, expected[0], atol=1e-12)
    assert_logs_agree(whole.log_prob(path), whole.log_prob(expected[1]))


def test_annealing_keeps_the_answer_and_lowers_the_price():
    game = StagHunt.random((15, 15), 10, 10, cost="path", rng=5)
    found = plan(game)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(annealing, "_DEAR", np.inf)
        expected = solve(game, 1.0)
    assert found.work < expected.plan.work / 2
    assert sorted(found.order) == sorted(set(found.order) | set(expected.plan.order))
    assert_logs_agree(solve(game, 1.0).log_z, expected.log_z)


@pytest.mark.parametrize("lam", [0.001, 0.1, 1000])
def test_a_game_gives_the_same_answers_on_either_kernel_and_in_slices(lam, monkeypatch):
    game = StagHunt.random((15, 15), 10, 10, cost="path", rng=17)
    monkeypatch.setattr(pricing, "LARGE_TREE", np.inf)
    monkeypatch.setattr(annealing, "_DEAR", np.inf)
    expected = solve(game, lam)
    monkeypatch.setattr(pricing, "LARGE_TREE", 0)
    limit = plan(game).memory / 2
    assert plan(game, memory_limit=limit).elimination.slicings
    for found in solve(game, lam), solve(game, lam, memory_limit=limit):
        assert_logs_agree(found.log_z, expected.log_z)
        np.testing.assert_allclose(found.marginals, expected.marginals, atol=1e-9)
        assert found.expected_reward == pytest.approx(expected.expected_reward, rel=1e-9)


@given(seeds)
def test_answers_are_right_after_an_interrupt_at_any_job(seed):
    graph, joint = wide_graph(seed)
    calls, stop = itertools.count(), seed % 20

    def advance(amount):
        if next(calls) == stop:
            raise KeyboardInterrupt

    with everything_large(seed), pytest.MonkeyPatch.context() as patch:
        patch.setattr(messages, "progress", lambda title, total: nullcontext(advance))
        tree = Messages(plan_elimination(graph))
        for _ in range(2):
            try:
                log_z, found = tree.log_z(), tree.unchecked_log_marginals()
            except KeyboardInterrupt:
                continue
    assert_logs_agree(log_z, logsumexp(joint))
    if log_z > -np.inf:
        assert_logs_agree(found, Messages(plan_elimination(graph)).log_marginals())


def test_small_games_never_load_the_vector_kernels():
    program = (
        "import sys, klcontrol\n"
        "klcontrol.solve(klcontrol.StagHunt.load('field'), 1.0).marginals\n"
        "assert not {'inference.exact.kernels.products', 'tqdm'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0

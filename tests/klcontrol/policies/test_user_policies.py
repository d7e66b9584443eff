"""Users' callables, tables and distributions are refused, or score like their plain form."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from enumeration import random_game, random_policy, seeds
from hypothesis import given
from scipy.sparse import coo_array, csr_array, csr_matrix
from scipy.special import softmax

from comparisons import compare, diagnose, evaluate, occupancy_of, tournament
from klcontrol import (
    Forbidden,
    Problem,
    StagHunt,
    StateReward,
    TableReward,
    TrajectoryDistribution,
    as_policy,
    solve,
)
from klcontrol.environment.observations import observation_policy

DUO = StagHunt.load("duo")
WEIGHTS = np.random.default_rng(0).normal(size=(2, 16))
OUTPUT = np.random.default_rng(1).normal(size=(16, 5)) / 4
NUMBERS = ("reverse_kl", "forward_kl", "expected_cost", "control_cost", "expected_reward")


def network(flaw=None, gain=1.0):
    """A small network on each hunter's cell, with one flaw."""
    rng, kept = np.random.default_rng(0), {}

    def policy(t, positions):
        hidden = np.tanh(positions @ WEIGHTS / 4)
        if flaw == "dropout":
            hidden = hidden * (rng.random(hidden.shape) > 0.1)
        elif flaw == "batch normalisation":
            hidden = (hidden - hidden.mean(axis=0)) / (hidden.std(axis=0) + 1e-5)
        elif flaw == "recurrent state":
            hidden = kept["state"] = hidden + (kept["state"] / 2 if t else 0)
        elif flaw == "coin":
            kept["coin"] = kept["coin"] if t else rng.choice([-1, 1])
            hidden = hidden * (kept["coin"] if t == 3 else 1)
        chances = softmax(gain * hidden @ OUTPUT, axis=-1)
        if flaw == "one-hot":
            return np.eye(5)[(chances / rng.exponential(size=chances.shape)).argmax(axis=-1)]
        return chances

    return policy


def seen_by_hunters(policy):
    def hunter(seen):
        return policy(seen["observation"][0, 0], seen["observation"][:, 2:4])

    return observation_policy(hunter, DUO, batched=True)


DOORS = {
    "exact": lambda policy: evaluate(policy, DUO, 1),
    "sampled": lambda policy: evaluate(policy, DUO, 1, exact=False),
    "diagnose": lambda policy: diagnose(policy, DUO, 1),
    "occupancy": lambda policy: occupancy_of(policy, DUO, 1),
    "compare": lambda policy: compare(DUO, 1, methods=[], policies={"mine": policy}),
    "tournament": lambda policy: tournament(policy, [DUO]),
    "observations": lambda policy: evaluate(seen_by_hunters(policy), DUO, 1),
}


def assert_same_score(score, truth, rel=1e-9):
    for name in NUMBERS:
        assert getattr(score, name) == pytest.approx(getattr(truth, name), rel=rel, abs=1e-9), name


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize(
    "flaw", ["dropout", "batch normalisation", "recurrent state", "coin", "one-hot"]
)
def test_a_callable_that_is_no_function_of_the_state_is_refused(flaw, door):
    with pytest.raises(ValueError, match=flaw):
        DOORS[door](network(flaw))


@pytest.mark.parametrize("gain", [0.02, 50])
@pytest.mark.parametrize("flaw", ["dropout", "batch normalisation", "recurrent state", "coin"])
def test_so_is_a_nearly_uniform_or_nearly_certain_one(flaw, gain):
    with pytest.raises(ValueError, match=flaw):
        as_policy(network(flaw, gain), DUO)


def test_so_is_one_that_draws_its_move_in_a_few_states():
    rng = np.random.default_rng(0)

    def policy(t, positions):
        chances, tied = network()(t, positions), (positions[:, 0] == (3, 1)).all(axis=1)
        chances[tied] = np.eye(5)[rng.integers(5, size=(tied.sum(), 2))]
        return chances

    with pytest.raises(ValueError, match="asked again"):
        evaluate(policy, DUO, 1)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("dtype", "rel"), [(np.float32, 1e-5), (np.float16, 1e-2)])
def test_rounding_that_differs_between_calls_passes(dtype, rel, log):
    rng, clean = np.random.default_rng(0), network(gain=3)

    def rounded(t, positions):
        logits = np.log(clean(t, positions))
        logits *= 1 + np.finfo(dtype).eps * rng.uniform(-2, 2, logits.shape)
        chances = softmax(logits, axis=-1)
        return (np.log(chances) if log else chances).astype(dtype)

    score = evaluate(rounded, DUO, 1, log=log)
    assert score.exact
    assert_same_score(score, evaluate(clean, DUO, 1), rel)


@given(seeds)
def test_a_policy_is_asked_only_where_it_goes(seed):
    game = random_game(seed)
    policy, asked = random_policy(seed, game, seed % 2, "deterministic"), set()
    path = as_policy(policy, game).sample(1)[0]

    def watched(t, positions):
        asked.update((t, state.tobytes()) for state in positions)
        return policy(t, positions)

    for exact in (True, False):
        evaluate(watched, game, 1, exact=exact, samples=20, rng=0)
    assert asked == {(t, path[t].tobytes()) for t in range(game.horizon)}


@pytest.mark.parametrize("empty", [0, np.nan])
@given(seed=seeds)
def test_a_table_may_be_empty_where_its_policy_never_goes(empty, seed):
    game, rng = random_game(seed), np.random.default_rng(seed)
    table = rng.random((game.horizon, game.n_agents, *game.shape, 5))
    table *= table >= np.sort(table)[..., -2:-1]
    table /= table.sum(axis=-1, keepdims=True)

    def function(t, positions):
        return table[t, np.arange(game.n_agents), positions[..., 0], positions[..., 1]]

    truth = evaluate(function, game, 1)
    table[occupancy_of(function, game, 1).policy[:-1] == 0] = empty
    for score in (evaluate(table, game, 1), diagnose(table, game, 1).score):
        assert_same_score(score, truth)
        assert score.regime == truth.regime
    table[0, 0] = empty
    with pytest.raises(ValueError, match="t=0"):
        evaluate(table, game, 1)


def test_a_table_in_any_container():
    problem = Problem(nx.complete_graph("abcd"), ["a"], 3, [StateReward({"c": 1})])
    table = np.random.default_rng(0).dirichlet(np.ones(3), 4)
    frame, truth = pd.DataFrame(table), evaluate(table, problem, 1)
    for form in (
        frame.iloc[:, ::-1],
        frame.set_axis(list("abcd")).iloc[[2, 0, 3, 1]].convert_dtypes(),
        [frame.set_axis(list("abcd")).iloc[::-1]],
        csr_array(table),
        csr_matrix(table),
        coo_array(table[None]),
        tuple(map(tuple, table)),
        table.astype(object),
        table.astype(">f8"),
        pickle.loads(pickle.dumps(as_policy(table[None], problem))),
        lambda t, states: frame.iloc[states[:, 0], ::-1],
    ):
        assert_same_score(evaluate(form, problem, 1), truth)
    for form in (frame.set_axis(list("wxyz")), table + 0j, [[1, 0], [1]], frame[0]):
        with pytest.raises(ValueError, match="policy table"):
            evaluate(form, problem, 1)
    with pytest.raises(ValueError, match="masked entries in the policy table"):
        evaluate(np.ma.masked_less(table, 0.2), problem, 1)


def test_a_hunters_moves_are_read_by_name():
    chances = pd.Series({"up": 0.4, "right": 0.1, "stay": 0.2, "left": 0.25, "down": 0.05})
    answers = observation_policy(lambda seen: chances, DUO)(0, [DUO.hunters])
    assert answers[0, 0].tolist() == [0.2, 0.4, 0.05, 0.25, 0.1]


def test_files_are_loaded_as_on_the_command_line(tmp_path):
    table = np.random.default_rng(0).dirichlet(np.ones(5), (2, 5, 5))
    np.save(tmp_path / "table.npy", table)
    (tmp_path / "mine.py").write_text(f"moves = {table.tolist()}")
    for source in (tmp_path / "table.npy", f"{tmp_path / 'mine.py'}:moves"):
        assert_same_score(evaluate(source, DUO, 1), evaluate(table, DUO, 1))


class WholePaths(TrajectoryDistribution):
    """A policy with its steps hidden."""

    def __init__(self, policy, error=0.0):
        self.problem, self.policy_inside, self.error = policy.problem, policy, error

    def sample_states(self, n, rng):
        return self.policy_inside.sample_states(n, rng)

    def log_prob_states(self, paths):
        return self.policy_inside.log_prob_states(paths) + self.error


def test_a_distribution_without_steps_is_scored_and_labelled_like_its_policy():
    policy = solve(DUO, 2).policy
    score = evaluate(WholePaths(policy), DUO, 1)
    assert_same_score(score, evaluate(policy, DUO, 1))
    assert (score.exact, score.regime) == (True, "risk")
    for exact in (True, False):
        with pytest.raises(ValueError, match="log_prob_states"):
            evaluate(WholePaths(policy, -1.0), DUO, 1, exact=exact, rng=0)


def ring(starts, rewards):
    steps = sum(np.roll(np.eye(30), shift, axis=1) for shift in (-1, 0, 1))
    return Problem(steps / 3, starts, 12, rewards)


def drifting(problem, never=None):
    """A softmax that drifts to state 3, and may rule out one state."""

    def policy(t, states):
        targets = problem.passive.moves(states)[0]
        distance = np.minimum((targets - 3) % 30, (3 - targets) % 30)
        return softmax(np.where(targets == never, -np.inf, -2.0 * distance), axis=-1)

    return policy


@pytest.mark.parametrize(
    "barred",
    [Forbidden([11]), TableReward([0, 5], np.where(np.outer(*np.eye(30)[[11, 20]]), -np.inf, 0))],
    ids=["own", "joint"],
)
def test_a_forbidden_state_too_rare_to_be_drawn_is_found(barred):
    problem = ring([0] * 8, [barred])
    policy, options = drifting(problem), {"samples": 100, "rng": 0}
    found = diagnose(policy, problem, 1, **options)
    for score in (
        found.score,
        evaluate(policy, problem, 1, **options),
        evaluate(WholePaths(as_policy(policy, problem)), problem, 1, **options),
    ):
        assert score.reverse_kl == score.expected_cost == np.inf
        assert "forbidden" in score.note
    assert found.by_time.reverse_kl.max() == np.inf


def test_a_policy_that_is_not_seen_to_enter_one_gets_a_lower_bound():
    problem = ring([0, 0], [Forbidden([11])])
    policy = drifting(problem, never=11)
    score, truth = (evaluate(policy, problem, 1, exact=exact, rng=0) for exact in (False, True))
    assert score.reverse_kl_kind == "lower bound"
    assert 0.9 * truth.reverse_kl < score.reverse_kl_lower <= truth.reverse_kl
    assert "forbidden" in score.note


def test_a_tournament_checks_a_callable_on_the_first_game_only():
    calls = []

    def counted(t, positions):
        calls.append(t)
        return network()(t, positions)

    tournament(counted, [DUO], rng=0)
    one_game = len(calls)
    tournament(counted, [DUO] * 3, rng=0)
    assert len(calls) - 2 * one_game == 2 * (DUO.horizon + 1)

"""Reverse floors and the own-state class, against enumeration and a general optimiser."""

import pickle

import networkx as nx
import numpy as np
import pytest
from brute_force import least_kl, some_features
from enumeration import divergence, enumerate_game, random_game, random_problem

from comparisons import evaluate, floor
from comparisons.floors.classes import CLASSES
from klcontrol import NoCollisions, Problem, StagHunt, StateReward, solve

DUO = StagHunt.load("duo")
GENERAL = ["own-state", "independent", "stationary", some_features]


def small(make, count):
    """The first few feasible cases with several agents and few paths, each with a λ."""
    found, seed = [], 0
    while len(found) < count:
        problem, everything = make(seed := seed + 1)
        if (
            problem.n_agents > 1
            and 8 < len(everything.paths) < 400
            and everything.log_z(1) > -np.inf
        ):
            found.append((problem, everything, (0.3, 1.0, 0.02)[len(found) % 3]))
    return found


def assert_no_worse_than_brute_force(problem, everything, lam, policy_class, direction="reverse"):
    found = floor(problem, lam, policy_class, direction=direction)
    log_p, log_best = found.policy.log_prob(everything.paths), everything.log_optimal(lam)
    assert np.exp(log_p).sum() == pytest.approx(1)
    assert found.reverse_kl == pytest.approx(divergence(log_p, log_best), abs=1e-7)
    assert found.forward_kl == pytest.approx(divergence(log_best, log_p), abs=1e-7)
    if callable(policy_class) and (log_best == -np.inf).any():
        assert found.certain
        assert found.kl == np.inf
        assert "forbidden" in found.note
    else:
        assert found.kl <= least_kl(problem, everything, lam, policy_class, direction, 3) + 1e-4
    return found


@pytest.mark.parametrize("policy_class", [*GENERAL, "centralized", "distributed"])
def test_random_games(policy_class):
    for case in small(lambda seed: (game := random_game(seed), enumerate_game(game)), 4):
        found = assert_no_worse_than_brute_force(*case, policy_class)
        assert found.kl <= floor(case[0], case[2], policy_class).reverse_kl


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("policy_class", GENERAL)
def test_random_problems(policy_class, moves):
    for case in small(lambda seed: random_problem(seed, moves=moves), 6):
        assert_no_worse_than_brute_force(*case, policy_class)


@pytest.mark.parametrize("policy_class", ["own-state", "independent", "stationary"])
def test_forward_floors_with_rewards_on_moves(policy_class):
    for case in small(lambda seed: random_problem(seed, moves=True), 5):
        assert assert_no_worse_than_brute_force(*case, policy_class, "forward").certain


@pytest.mark.parametrize("lam", [0.02, 0.4, 0.6, 0.7, 0.8, 1.5])
def test_the_better_of_the_hare_and_the_stag_is_found(lam):
    """After one step each hunter is on the stag with some chance, and a grid covers both."""
    game = StagHunt((1, 2), 1, [(0, 0)] * 2, [(0, 0)], [(0, 1)], hare_reward=2, stag_reward=4.2)
    near = StagHunt((2, 2), 1, [(0, 1), (1, 0)], [(0, 1), (1, 0)], [(0, 0)], stag_reward=2.05)
    a, b = np.meshgrid(*[np.linspace(1e-9, 1 - 1e-9, 801)] * 2)
    control = sum(p * np.log(2 * p) for p in (a, 1 - a, b, 1 - b))
    costs = lam * control - 4.2 * a * b - 2 * (2 - a - b)
    for policy_class in ("own-state", "independent"):
        found = floor(game, lam, policy_class, direction="reverse")
        assert found.expected_cost == pytest.approx(costs.min(), abs=2e-4)
        assert_no_worse_than_brute_force(near, enumerate_game(near), lam, policy_class)


@pytest.mark.parametrize("policy_class", ["centralized", "distributed"])
def test_hunters_that_come_to_a_formation_in_either_order(policy_class):
    game = StagHunt((2, 2), 3, [(0, 0), (1, 0)], [(1, 1)], [(1, 0), (0, 1)], quorum=1)
    assert_no_worse_than_brute_force(game, enumerate_game(game), 0.3, policy_class)


def test_a_wider_class_has_a_lower_floor():
    least = {name: floor(DUO, 0.5, name, direction="reverse").kl for name in CLASSES}
    assert least["independent"] <= min(least["own-state"], least["distributed"])
    assert least["stationary"] <= min(least["centralized"], least["distributed"])


def test_robots_that_see_each_other_share_a_floor_better():
    ring = nx.cycle_graph(6)
    ring.add_edges_from((node, node) for node in list(ring))
    goals = [
        StateReward(3 * np.eye(6)[goal], agents=[k], times=[4]) for k, goal in enumerate([3, 0])
    ]
    problem = Problem(ring, [0, 3], 4, [*goals, NoCollisions(swaps=True)])
    assert floor(problem, 1, "own-state").reverse_kl == np.inf
    blind, seeing = (floor(problem, 1, name, direction="reverse") for name in GENERAL[:2])
    assert 0 < seeing.kl < blind.kl < np.inf
    assert evaluate(blind.policy, problem, 1).reverse_kl == pytest.approx(blind.kl)


def test_only_a_floor_of_zero_is_certain():
    found = floor(DUO, 0.5, "independent", direction="reverse")
    assert not found.certain
    assert found.kl == found.reverse_kl
    assert found.kl_se == 0
    assert found.summary()["kind"] == "best found"
    assert "best found" in repr(found)
    alone = DUO.replace(hunters=DUO.hunters[:1])
    for name in ("own-state", "independent"):
        found = floor(alone, 0.5, name, direction="reverse")
        assert found.certain
        assert found.kl < 1e-9
        assert "best found" not in repr(found)
    assert not floor(alone, 0.5, "stationary", direction="reverse").certain


def test_own_state_floors_are_exact_with_ten_hunters():
    game = StagHunt.load("field")
    best = solve(game, 0.5)
    forward, reverse = (
        floor(game, 0.5, "own-cell", direction=way, reference=best)
        for way in ("forward", "reverse")
    )
    assert forward.certain
    assert forward.policy_class == "own-state"
    assert not reverse.samples
    assert forward.kl < reverse.forward_kl
    assert reverse.kl < forward.reverse_kl / 10
    bp = evaluate(solve(game, 0.5, "bp"), game, 0.5, reference=best)
    assert forward.kl <= bp.forward_kl
    assert reverse.kl <= bp.reverse_kl
    score = evaluate(reverse.policy, game, 0.5, reference=best)
    assert (score.reverse_kl, score.expected_cost) == pytest.approx(
        (reverse.kl, reverse.expected_cost)
    )


@pytest.mark.parametrize("policy_class", GENERAL)
def test_a_reverse_floor_is_repeatable_and_survives_pickling(policy_class):
    found, again = (floor(DUO, 0.3, policy_class, direction="reverse") for _ in range(2))
    assert found.summary() == again.summary()
    copy = pickle.loads(pickle.dumps(found.policy))
    assert evaluate(copy, DUO, 0.3).reverse_kl == pytest.approx(found.kl)


def test_refusals_name_the_cause():
    with pytest.raises(ValueError, match="own-state"):
        floor(DUO, 1, "blind")
    with pytest.raises(ValueError, match=r"direction.*reverse"):
        floor(DUO, 1, "independent", direction="backward")
    with pytest.raises(ValueError, match="samples"):
        floor(DUO, 1, "independent", samples=0)
    with pytest.raises(ValueError, match="a floor needs a finite horizon"):
        floor(DUO.replace(horizon=np.inf, cost="path"), 1, "own-state")
    with pytest.raises(ValueError, match="a floor cannot treat uncontrolled"):
        floor(Problem(np.full((2, 2), 0.5), [0, 1], 2, uncontrolled=[1]), 1, "own-state")

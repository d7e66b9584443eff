import math

import networkx as nx
import numpy as np
import pytest
from enumeration import REFERENCE, enumerate_game, random_game, random_problem

from inference.support.limits import Limits
from klcontrol import (
    Forbidden,
    NoCollisions,
    Problem,
    QuorumReward,
    StagHunt,
    StateReward,
    bounds,
    plan,
    solve,
)
from klcontrol.solvers.bounds.bounding import bounds_without_exact


def assert_nested(found, log_z):
    lower, upper = [each.lower for each in found], [each.upper for each in found]
    assert [*lower, log_z, *upper[::-1]] == sorted([*lower, log_z, *upper])


@pytest.mark.parametrize("seed", range(48))
def test_bounds_hold_and_close_with_every_kind_of_reward(seed):
    if seed % 3:
        problem, everything = random_problem(seed, moves=seed % 3 == 2)
    else:
        problem, everything = (game := random_game(seed)), enumerate_game(game)
    lam = [1e-3, 0.1, 1.0, 1e3][seed % 4]
    found = [bounds_without_exact(problem, [lam], Limits(None, work))[0] for work in (1, 1e4, 1e9)]
    assert_nested([*found, exact := bounds(problem, lam)], everything.log_z(lam))
    assert found[-1].gap < 1e-3
    assert exact.exact
    assert exact.gap < 1e-6


def test_a_thirtieth_of_the_work_brackets_the_field():
    game = StagHunt.load("field-path")
    found = [bounds_without_exact(game, [1.0], Limits(None, work))[0] for work in (1, 1e6, 3.5e6)]
    assert_nested(found, 129.530)  # by the junction tree, to three places
    assert found[-1].gap < 8


def test_a_sweep_gives_what_each_lam_gets_alone():
    game, lams = StagHunt.load("field"), [10, 1, 0.1, 0.001]
    sweep = bounds(game, lams, work_limit=1e3)
    assert sweep[2] == bounds(game, 0.1, work_limit=1e3)
    for lam, found in zip(lams, sweep, strict=True):
        assert (found.lam, found.exact) == (lam, False)
        assert_nested([found], REFERENCE["field"]["log_z"][str(lam)])
        assert found.gap < 10


def test_agents_that_must_pass_each_other_get_finite_bounds():
    grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 3))
    grid.add_edges_from((node, node) for node in range(9))
    goals = [StateReward({goal: 2.0}, agents=[k]) for k, goal in enumerate([8, 0, 4])]
    problem = Problem(grid, [0, 8, 2], 5, [*goals, NoCollisions(swaps=True)])
    work = plan(problem).work
    found = [bounds(problem, 1.0, limit) for limit in (1, work / 2, work)]
    assert_nested(found, solve(problem, 1.0).log_z)
    assert found[0].gap < 10
    assert found[-1].exact


def test_a_problem_without_a_path_has_no_weight():
    problem = Problem(np.full((2, 2), 0.5), [0, 1], 2, [Forbidden([0, 1], times=[1])])
    assert bounds(problem, 1.0, 1).upper == bounds(problem, 1.0).upper == -math.inf


def test_bad_input_is_named():
    game = StagHunt.load("duo")
    with pytest.raises(ValueError, match="bounds needs a finite horizon"):
        bounds(Problem(np.eye(2), [0], math.inf), 1.0)
    with pytest.raises(ValueError, match="positive"):
        bounds(game, [1.0, 0.0])
    with pytest.raises(ValueError, match="work limit"):
        bounds(game, 1.0, work_limit=-1)


@pytest.mark.parametrize("seed", range(4))
def test_bounds_hold_where_many_quorums_compete(seed):
    rng = np.random.default_rng(seed)
    passive = rng.dirichlet(np.ones(5), 5)
    quorums = [
        QuorumReward(
            rng.integers(4),
            rng.normal(2, 3, 3),
            quorum=rng.integers(1, 4),
            each=rng.random() < 0.3,
            agents=rng.permutation(5)[: rng.integers(3, 6)].tolist(),
        )
        for _ in range(6)
    ]
    problem = Problem(passive, rng.integers(5, size=5), 3, quorums)
    lam = [1e-3, 0.3, 1.0, 1e3][seed % 4]
    found = [bounds_without_exact(problem, [lam], Limits(None, work))[0] for work in (1, 1e6, 1e8)]
    assert_nested(found, solve(problem, lam).log_z)
    assert found[-1].gap < 0.01

import json
import math
import pickle

import networkx as nx
import numpy as np
import pytest

import comparisons
import klcontrol
from klcontrol import Problem, QuorumReward, StagHunt, StateReward, solve

COIN = np.full((2, 2), 0.5)


@pytest.mark.parametrize(
    ("horizon", "rewards", "keys", "cause"),
    [
        (3, [], {"exits": [1]}, "exits need horizon=math.inf"),
        (3, [], {"discount": 0.9}, "a discount needs horizon=math.inf"),
        (-math.inf, [], {}, "horizon"),
        *[(math.inf, [], {"discount": x}, "between 0 and 1") for x in (0, 1, True, math.nan, "1")],
        (math.inf, [], {"exits": []}, "exits is empty"),
        (math.inf, [], {"exits": 1}, "exits must be a list"),
        (math.inf, [], {"exits": [2]}, "exits: agent 0 has the states 0 to 1"),
        (math.inf, [], {"exits": {2: [1]}}, "keys of exits"),
        (math.inf, [StateReward([0, 1], times=[-1])], {}, "every step pays alike"),
        (math.inf, [StateReward(np.ones((3, 2)))], {}, "nothing varies in time"),
        (math.inf, [QuorumReward(0, [1, 2])], {}, "nothing varies in time"),
        (3, [], {"uncontrolled": [2]}, "uncontrolled must be distinct agents"),
        (3, [], {"uncontrolled": [False, True]}, "uncontrolled must be distinct agents"),
    ],
)
def test_bad_combinations_name_their_cause(horizon, rewards, keys, cause):
    with pytest.raises(ValueError, match=cause):
        Problem(COIN, [0, 0], horizon, rewards, **keys)


def test_an_exit_holds_only_its_own_agent_and_needs_no_way_on():
    problem = Problem(COIN, [0, 0], math.inf, exits={1: [1]})
    assert np.exp(problem.passive.log_moves(np.array([[1, 1]]))).tolist() == [[[0.5, 0.5], [0, 1]]]
    road = nx.DiGraph([("a", "b"), ("b", "c")])
    assert Problem(road, ["a"], math.inf, exits=["c"]).step([[2]], [[0]]).tolist() == [[2]]
    with pytest.raises(ValueError, match="no move leaves state 'c', which is not an exit"):
        Problem(road, ["a"], math.inf, exits=["b"])


def test_the_new_arguments_tell_problems_apart():
    keys = [{}, {"exits": [1]}, {"discount": 0.5}, {"discount": 0.6}, {"uncontrolled": [1]}]
    problems = [Problem(np.eye(2), [0, 0], math.inf, **own) for own in keys]
    assert len({problem.stored_form() for problem in problems}) == len(keys)
    assert sum(a.same_dynamics(b) for a in problems for b in problems) == len(keys)


@pytest.mark.parametrize("name", ["hunt.toml", "hunt.json"])
def test_an_endless_hunt_is_saved_in_valid_files(tmp_path, name):
    game = StagHunt(map="HS\nHh", horizon=math.inf)
    assert (game.cost, game.criterion, game.horizon) == ("path", "average", math.inf)
    game.save(tmp_path / name)
    assert StagHunt.load(tmp_path / name) == game == pickle.loads(pickle.dumps(game))
    assert StagHunt(**json.loads(json.dumps(game.to_dict(), allow_nan=False))) == game
    with pytest.raises(ValueError, match="no last step"):
        game.replace(cost="end")


@pytest.mark.parametrize(
    "call",
    [
        lambda problem: solve(problem, 1.0, "bp"),
        lambda problem: solve(problem, 1.0, "pgmpy"),
        lambda problem: klcontrol.critical_lambda(problem),
        lambda problem: comparisons.floor(problem, 1.0, "independent"),
    ],
)
def test_what_needs_a_horizon_refuses(call):
    with pytest.raises(ValueError, match="needs a finite horizon"):
        call(StagHunt(map="HS\nHh", horizon=math.inf))


def test_bp_does_not_steer_uncontrolled_agents():
    with pytest.raises(ValueError, match="method 'bp' cannot treat uncontrolled agents"):
        solve(Problem(COIN, [0, 0], 2, uncontrolled=[1]), 1.0, "bp")


def test_a_mixture_is_refused_without_a_horizon_for_its_coin():
    game = StagHunt(map="HS\nHh", horizon=math.inf)
    with pytest.raises(ValueError, match="as a mixture has of its coin"):
        klcontrol.as_policy(klcontrol.mixture([klcontrol.passive_policy(game)] * 2), game)

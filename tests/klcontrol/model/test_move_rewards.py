"""The reward rule on steps, and the forms that a MoveReward is read from."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from enumeration import random_problem, seeds
from hypothesis import given, settings
from scipy import sparse

from klcontrol import MoveReward, NoCollisions, Problem

UNIFORM = np.full((3, 3), 1 / 3)
MATRIX = np.array([[0, 2, 0], [-1, 0, -np.inf], [0, 0, 0.5]])
NAMES = ["c", "a", "b"]
FRAME = pd.DataFrame(MATRIX, NAMES, NAMES)


@settings(max_examples=60)
@given(seeds)
def test_paths_earn_what_the_definitions_say(seed):
    problem, everything = random_problem(seed, moves=True)
    paths, payoffs = everything.paths[::7], problem.payoffs
    np.testing.assert_allclose(payoffs.of_paths(paths), everything.reward[::7], atol=1e-12)
    team, _, shares, _ = payoffs.earnings(1, paths[:, 1], paths[:, 0])
    np.testing.assert_allclose(team, payoffs.total(1, paths[:, 1], paths[:, 0]), atol=1e-12)
    np.testing.assert_allclose(team, shares.sum(axis=1), atol=1e-12)


@pytest.mark.parametrize(
    "matrix",
    [
        MATRIX.tolist(),
        MATRIX[None],
        sparse.csr_matrix(MATRIX),
        sparse.dok_array(MATRIX),
        sparse.coo_array(([1, 1, -1, -np.inf, 0.5], ([0, 0, 1, 1, 2], [1, 1, 0, 2, 2]))),
        FRAME.sort_index().iloc[:, ::-1],
        FRAME.stack(),
        {("c", "a"): 2, ("a", "c"): -1, ("a", "b"): -np.inf, ("b", "b"): 0.5},
    ],
)
def test_every_form_of_a_matrix_pays_alike(matrix):
    payoffs = Problem(nx.complete_graph(NAMES), ["a"], 1, [MoveReward(matrix)]).payoffs
    before, states = np.indices((3, 3)).reshape(2, -1, 1)
    assert payoffs.total(1, states, before).tolist() == MATRIX.ravel().tolist()


@pytest.mark.parametrize("matrix", [{}, np.zeros((3, 3)), sparse.csr_array((3, 3))])
def test_an_empty_matrix_pays_nothing(matrix):
    payoffs = Problem(UNIFORM, [0], 1, [MoveReward(matrix)]).payoffs
    assert payoffs.of_paths(np.array([[[0], [2]]])).tolist() == [0]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (MoveReward(np.zeros(3)), r"shape \(3, 3\)"),
        (MoveReward(sparse.eye_array(4)), r"shape \(3, 3\)"),
        (MoveReward(sparse.eye_array(3) * np.nan), "NaN"),
        (MoveReward({0: 1.0}), r"keys \(state, next state\)"),
        (MoveReward({(0, 3): 1.0}), "states 0 to 2"),
        (MoveReward({(0, 1): [1, 2]}), "each move one number"),
        (NoCollisions([0, 1]), "swaps must be True or False"),
        (NoCollisions(agents=[0, 2]), "agents must be"),
    ],
)
def test_bad_input_is_named(reward, message):
    with pytest.raises(ValueError, match=message):
        Problem(UNIFORM, [0, 1], 2, [reward])


@pytest.mark.parametrize("reward", [MoveReward(MATRIX), NoCollisions()])
def test_states_alone_are_not_enough(reward):
    problem = Problem(UNIFORM, [0, 1], 2, [reward])
    with pytest.raises(ValueError, match="states before the step"):
        problem.reward(1, [[0, 1]])
    with pytest.raises(ValueError, match="does not treat MoveReward or NoCollisions"):
        problem.payoffs.own_rewards(1, np.arange(2), problem.starts)

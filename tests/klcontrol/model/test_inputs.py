"""Whatever NumPy, SciPy, pandas or networkx hand over gives the plain answer, or a named error."""

from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from inference import FactorGraph
from klcontrol import Forbidden, Problem, QuorumReward, StagHunt, StateReward, TableReward

Q = np.array([[0.25, 0.75, 0], [0.5, 0.125, 0.375], [0, 1, 0]])
MIX = [2, 0, 1]
FORMS = {
    "tuples": lambda a: tuple(map(tuple, a)),
    "rows": list,
    "matrix": lambda a: sparse.csr_matrix(a).todense(),
    "unmasked": np.ma.masked_invalid,
    "fortran": np.asfortranarray,
    "frame": pd.DataFrame,
    "nullable frame": lambda a: pd.DataFrame(a).convert_dtypes(),
    "sparse frame": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 0)),
    "mixed columns": lambda a: pd.DataFrame(a)[MIX],
    "series rows": lambda a: [pd.Series(row)[MIX] for row in a],
    **{kind: lambda a, kind=kind: a.astype(kind) for kind in ("f2", "f4", ">f8", "g", "O", "U9")},
    **{
        kind: getattr(sparse, kind)
        for kind in ("csr_matrix", "csc_array", "coo_array", "dok_array", "lil_matrix", "dia_array")
    },
}
BAD_FORMS = {
    "masked": lambda a: np.ma.masked_equal(a, 0.75),
    "masked rows": lambda a: list(np.ma.masked_equal(a, 0.75)),
    "complex": lambda a: a + 1j,
    "sparse complex": lambda a: sparse.csr_array(a + 1j),
    "durations": lambda a: np.eye(3, dtype=int).astype("m8[s]"),
    "words": lambda a: np.full((3, 3), "high"),
    "missing": lambda a: pd.DataFrame(a).convert_dtypes().mask(a == 0.75),
    "ragged": lambda a: [[1, 0, 0], [1], [1, 0, 0]],
    "other labels": lambda a: pd.DataFrame(a, columns=[1, 2, 3]),
    "repeated labels": lambda a: pd.DataFrame(a, columns=[0, 1, 1]),
    "sets": lambda a: [set(row) for row in a],
    "nested dicts": lambda a: pd.DataFrame(a).to_dict(),
}


def matrix_of(problem, agent=0):
    n = problem.state_shape[0]
    targets, log_q = problem.passive.moves(np.tile(np.arange(n)[:, None], problem.n_agents))
    matrix = np.zeros((n, n))
    np.add.at(matrix, (np.arange(n)[:, None], targets[:, agent]), np.exp(log_q[:, agent]))
    return matrix


def by_time_and_state(reward, passive=Q, start=0):
    problem = Problem(passive, [start], 3, [reward])
    return np.array([problem.reward(t, np.arange(3)[:, None]) for t in (1, 2, 3)])


def by_pair(reward, passive=Q, start=0):
    pairs = np.argwhere(np.ones((3, 3)))
    return Problem(passive, [start] * 2, 1, [reward]).reward(1, pairs).reshape(3, 3)


def factor(weights, states=3, **options):
    graph = FactorGraph({"a": states, "b": states})
    return np.exp(graph.factor(graph.add_factor(["a", "b"], weights, **options)).dense())


DOORS = {
    "passive": lambda table: matrix_of(Problem(table, [0], 1)),
    "values": lambda table: by_time_and_state(StateReward(table)),
    "table": lambda table: by_pair(TableReward([0, 1], table)),
    "weights": factor,
}


@pytest.mark.parametrize("door", DOORS)
def test_every_form_of_a_table_gives_the_plain_answer(door):
    for name, form in FORMS.items():
        np.testing.assert_allclose(DOORS[door](form(Q)), Q, err_msg=name)


@pytest.mark.parametrize("form", BAD_FORMS)
def test_what_is_no_table_names_the_argument(form):
    for argument, door in DOORS.items():
        with pytest.raises(ValueError, match=argument):
            door(BAD_FORMS[form](Q))


def test_labels_are_states_and_steps():
    swapped = pd.DataFrame([[0.1, 0.9], [0.6, 0.4]], columns=[1, 0])
    np.testing.assert_allclose(matrix_of(Problem(swapped, [0], 1)), [[0.9, 0.1], [0.4, 0.6]])
    np.testing.assert_allclose(matrix_of(Problem([pd.DataFrame(Q).iloc[MIX], Q], [0, 0], 1)), Q)
    names = list("xyz")
    named = pd.DataFrame(Q, names, names)
    mixed = named.iloc[MIX, ::-1]
    both = Problem([named, mixed], ["y", "z"], 1)
    assert (both.nodes, both.starts.tolist()) == (names, [1, 2])
    np.testing.assert_allclose(matrix_of(both, 1), Q)
    np.testing.assert_allclose(by_pair(TableReward([0, 1], mixed), named, "x"), Q)
    np.testing.assert_allclose(factor(mixed, names), Q)
    np.testing.assert_allclose(factor(mixed.rename_axis(index="a", columns="b").T, names), Q)
    timed = mixed.set_axis([3, 1, 2])
    np.testing.assert_allclose(by_time_and_state(StateReward(timed), named, "x"), Q)
    quorum = QuorumReward(0, pd.Series({3: 7.0, 1: 5.0}), quorum=1, times=[1, -1])
    assert by_time_and_state(quorum)[:, 0].tolist() == [5, 0, 7]


def test_truth_values_are_labels_of_their_own():
    graph = FactorGraph({"a": [True, False]})
    for weights in (pd.Series([1, 3]), pd.Series({False: 3, True: 1})):
        table = graph.factor(graph.add_factor(["a"], weights)).dense()
        np.testing.assert_allclose(np.exp(table), [1, 3])
    with pytest.raises(ValueError, match=r"states: the graph has no node .*False"):
        Problem(nx.path_graph(2), [0], 1, [Forbidden(np.array([False, True]))])


def test_edge_weights():
    edges = [(0, 0, {"weight": "0.5"}), (0, 1, {}), (1, 0, {"weight": np.uint8(200)})]
    edges += [(0, 1, {"weight": np.uint8(200)})]
    both_ways = [[0.5 / 401.5, 401 / 401.5], [1, 0]]
    np.testing.assert_allclose(matrix_of(Problem(nx.MultiGraph(edges), [0], 1)), both_ways)
    one_way = [[0.5 / 201.5, 201 / 201.5], [1, 0]]
    np.testing.assert_allclose(matrix_of(Problem(nx.MultiDiGraph(edges), [0], 1)), one_way)
    for weight in (None, np.nan, pd.NA, "heavy", -1, [1, 2], 1j):
        with pytest.raises(ValueError, match=r"passive dynamics of agent 0"):
            Problem(nx.MultiGraph([*edges, (0, 1, {"weight": weight})]), [0], 1)


@pytest.mark.parametrize(
    "container",
    [
        np.array,
        pd.Series,
        pd.Index,
        iter,
        lambda x: [*map(list, x)],
        lambda x: nx.path_graph(x).nodes,
    ],
)
def test_nodes_in_any_container(container):
    nodes = [(0, 2), (0, 1)]
    forbidden = Forbidden(container(nodes))
    for _ in range(2):
        problem = Problem(nx.grid_2d_graph(1, 3), container(nodes), 1, [forbidden])
        assert problem.starts.tolist() == [2, 1]
        assert problem.reward(1, np.array([[0, 0], [0, 1]])).tolist() == [0, -np.inf]
    assert StagHunt((1, 3), 1, container(nodes)).hunters == tuple(nodes)
    assert FactorGraph({"a": container(nodes)}).states("a") == tuple(nodes)


def test_a_set_will_do_where_order_means_nothing():
    reward = StateReward([1, 2, 3], agents={0}, times={3, 1})
    assert by_time_and_state(reward)[:, 1].tolist() == [2, 0, 2]
    assert by_time_and_state(Forbidden({2, 0}))[0].tolist() == [-np.inf, 0, -np.inf]
    assert set(StagHunt((2, 2), 1, [(0, 0)], walls={(0, 1), (1, 1)}).walls) == {(0, 1), (1, 1)}


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("starts", lambda: Problem(Q, {2, 0}, 1)),
        ("starts", lambda: Problem(Q, {0: 2, 1: 2}, 1)),
        ("starts", lambda: Problem(Q, pd.Series({1: 2, 0: 1}), 1)),
        ("starts", lambda: Problem(Q, pd.DataFrame([[2, 2]]), 1)),
        ("starts", lambda: Problem(nx.path_graph(2), [{0}], 1)),
        ("passive", lambda: Problem({0: Q}, [0], 1)),
        ("agents", lambda: by_pair(TableReward({1, 0}, Q))),
        ("times", lambda: by_time_and_state(StateReward(Q, times={3, 1, 2}))),
        ("times", lambda: by_time_and_state(QuorumReward(0, [1, 2], times={3, 1}))),
        ("values", lambda: by_time_and_state(StateReward(pd.Series([1, 2], [0, 0])))),
        ("states", lambda: by_time_and_state(Forbidden({0: False, 1: True}))),
        ("each", lambda: by_time_and_state(QuorumReward(0, 1, each="no"))),
        ("hunters", lambda: StagHunt((3, 3), 1, {(0, 1), (2, 2)})),
        ("hunters", lambda: StagHunt((3, 3), 1, [{2, 1}])),
        ("hunters", lambda: StagHunt((3, 3), 1, pd.DataFrame({"x": [1], "y": [2]}))),
        ("hunters", lambda: StagHunt((3, 3), 1, np.ma.masked_equal([[1, 2]], 2))),
        ("walls", lambda: StagHunt((2, 2), 1, [(0, 0)], walls=np.eye(2, dtype=bool))),
        ("shape", lambda: StagHunt({5, 3}, 1, [(0, 0)])),
        ("horizon", lambda: StagHunt((3, 3), np.True_, [(0, 0)])),
        ("states", lambda: FactorGraph({"a": {"no", "yes"}})),
        ("states", lambda: FactorGraph({"a": "2"})),
        ("variables", lambda: FactorGraph(["a"])),
        ("scope", lambda: FactorGraph({"a": 2, "b": 2}).add_factor({"a", "b"}, np.eye(2))),
        ("weights", lambda: factor(sparse.csr_array(Q), log=True)),
        ("entries", lambda: factor([1], entries=np.ma.masked_equal([[0, 1]], 1))),
        ("evidence", lambda: FactorGraph({"a": ["no", "yes"]}).observed({"a": pd.NA})),
    ],
)
def test_what_has_no_one_meaning_names_the_argument(argument, call):
    with pytest.raises(ValueError, match=argument):
        call()


def test_cells_entries_and_evidence_by_label():
    cells = pd.DataFrame({"column": [2, 0], "row": [0, 1]}, dtype=np.uint8)
    for hunters in (cells, [row for _, row in cells.iterrows()]):
        game = StagHunt(np.array([2, 3]), np.int8(1), hunters)
        assert game.hunters == ((0, 2), (1, 0))
        assert game.to_states(hunters).tolist() == [2, 3]
    rows = pd.DataFrame({"b": [1, 0], "a": [0, 0], "weight": [2.0, 5.0]}, index=[7, 4])
    table = factor(rows.weight.sort_index(), 2, entries=rows[["b", "a"]])
    np.testing.assert_allclose(table, [[5, 2], [0, 0]])
    graph = FactorGraph(pd.Series({"a": 2, "b": 3}))
    graph.evidence = pd.Series({"b": 2})
    assert graph.observed(pd.Series({"a": 1})).tolist() == [1, 2]


@pytest.mark.parametrize("form", [np.array, pd.Series, list, lambda x: dict(enumerate(x))])
def test_a_refilled_buffer_changes_nothing(form):
    buffer, times, passive = form([1.0, 2.0, 3.0]), [1], sparse.csr_array(Q)
    reward, problem = StateReward(buffer, times=times), Problem(passive, [0], 1)
    buffer[0], times[0], passive.data[:] = 9.0, 2, 0
    assert by_time_and_state(reward)[0].tolist() == [1, 2, 3]
    np.testing.assert_allclose(matrix_of(problem), Q)


def test_a_graph_keeps_its_own_weights():
    graph, weights = FactorGraph({"a": 2}), np.array([1.0, 2.0])
    graph.add_factor(["a"], weights, log=True)
    weights[:] = 0
    assert graph.factor(0).dense().tolist() == [1, 2]


@pytest.mark.parametrize("hunters", [1, 2, 3])
def test_cells_are_not_taken_for_state_numbers(hunters):
    game = StagHunt.random((4, 4), 3, hunters, rng=0)
    cells, stay = np.array(game.hunters), np.zeros(hunters, int)
    batch = np.stack([cells] * 3)
    for given in (cells, game.hunters, batch):
        for call in (partial(game.step, moves=stay[None]), partial(game.reward, 3), game.caught):
            with pytest.raises(ValueError, match=r"state numbers.*to_states"):
                call(given)
    assert (game.to_positions(game.step(game.to_states([cells]), [stay])) == cells).all()
    with pytest.raises(ValueError, match="moves that exist"):
        game.step(game.to_states([cells]), [stay + 5])

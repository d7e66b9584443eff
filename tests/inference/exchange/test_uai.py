import itertools
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import UAIWriter

from inference.exchange.uai import read_uai, write_uai
from inference.graph import FactorGraph
from inference.support.errors import TooLargeError

MODEL = "MARKOV\n3\n2 3 1\n3\n2 1 0\n1 2\n0\n\n6\n1 2 3 4 5 6\n1\n0.5\n1\n4\n"


@pytest.fixture
def read(tmp_path):
    def read_text(model, evidence=None):
        (tmp_path / "m.uai").write_bytes(model.encode())
        (tmp_path / "m.evid").write_bytes((evidence or "").encode())
        return read_uai(tmp_path / "m.uai", None if evidence is None else tmp_path / "m.evid")

    return read_text


def log_joint(graph):
    sizes = [len(graph.states(v)) for v in graph.variables]
    tables = [(f.dense(), [graph.index(v) for v in f.scope]) for f in graph.factors]
    values = [
        sum(table[tuple(x[v] for v in scope)] for table, scope in tables)
        for x in itertools.product(*map(range, sizes))
    ]
    return np.reshape(values, sizes)


def test_an_unsorted_scope_runs_as_written(read):
    joint = np.exp(log_joint(read("MARKOV 2 2 3 1 2 1 0 6 1 2 3 4 5 6")))
    np.testing.assert_allclose(joint.sum(axis=1), [9, 12])


@pytest.mark.parametrize(
    "text",
    [
        MODEL,
        "\ufeff" + MODEL.replace("\n", "\r\n"),
        MODEL.replace("\n", "\r"),
        MODEL.replace(" ", "\t").replace("MARKOV", "bayes").rstrip(),
        "# façade 12\n" + MODEL.replace("\n", " # 7 e\n"),
        MODEL.replace("0.5", "5.0E-001"),
    ],
)
def test_files_as_people_save_them(read, text):
    np.testing.assert_allclose(np.exp(log_joint(read(text)))[..., 0], [[2, 6, 10], [4, 8, 12]])


@pytest.mark.parametrize(
    ("word", "log_weight"),
    [
        ("1e-07", -7 * math.log(10)),
        ("1e-400", -400 * math.log(10)),
        ("2.5E+400", math.log(2.5) + 400 * math.log(10)),
        ("3e-323", math.log(3) - 323 * math.log(10)),
        ("0." + "0" * 499 + "1", -500 * math.log(10)),
        ("1" + "0" * 400, 400 * math.log(10)),
        ("0.000e+00", -math.inf),
        ("0e-400", -math.inf),
        ("-0", -math.inf),
    ],
    ids=lambda value: str(value)[:12],
)
def test_weights_beyond_doubles_keep_their_value(read, word, log_weight):
    (factor,) = read(f"MARKOV 1 2 1 1 0 2 0 {word}").factors
    assert factor.log_weights.tolist() == pytest.approx([-math.inf, log_weight], rel=1e-14)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MARKOV", "MARKOW", "expected MARKOV or BAYES"),
        ("0.5", "0,5", "line 12: expected a number, got '0,5'"),
        ("0.5", "0.5.5", "line 12: expected a number"),
        ("0.5", "-0.5", "line 12: .*at least 0"),
        ("0.5", "-1e-400", "line 12: .*at least 0"),
        ("0.5", "nan", "line 12: .*at least 0"),
        ("0.5", "inf", "line 12: .*finite"),
        ("0.5", "1e" + "9" * 30, "line 12: .*finite"),
        ("2 3 1", "2 0 1", "line 3: .*at least 1"),
        ("2 1 0", "2 1 3", "line 5: expected a variable.*0 to 2"),
        ("2 1 0", "2 1 1", "line 5: a scope names each variable once"),
        ("\n6\n", "\n5\n", "line 9: .*factor 0's table, 6"),
        ("1\n4\n", "1\n", "1 weights for factor 2, but the file ends"),
        ("1\n4\n", "1\n4 4\n", "line 14: expected the file to end"),
        (MODEL, "", "an empty file"),
    ],
)
def test_errors_name_the_line_and_the_cause(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(MODEL.replace(old, new))


@pytest.mark.parametrize(
    "header", ["MARKOV 2 1000000 1000000 1 2 0 1 1000000000000 1", "MARKOV 1 1000000000000 0"]
)
def test_a_huge_promise_is_refused(read, header):
    with pytest.raises(TooLargeError, match="1,000,000,000,000 is past the limit"):
        read(header)


@pytest.mark.parametrize("header", ["MARKOV 1000000000000 2", "MARKOV 1 2 1000000000000 1 0"])
def test_a_huge_count_needs_the_numbers_behind_it(read, header):
    with pytest.raises(ValueError, match="the file ends"):
        read(header)


@pytest.mark.parametrize(
    ("text", "evidence"),
    [
        ("", {}),
        ("0", {}),
        ("1\n0\n", {}),
        ("1 1 2", {1: 2}),
        ("1\n1 1 2", {1: 2}),
        ("2\n1 2\r\n0 1", {1: 2, 0: 1}),
        ("1 2 1 2 0 1", {1: 2, 0: 1}),
        ("2 0 1 1 0", {0: 1, 1: 0}),
        ("2\n0 1\n1 0", {0: 1, 1: 0}),
    ],
)
def test_evidence_in_both_dialects(read, text, evidence):
    assert read(MODEL, text).evidence == evidence


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 3 0", "a variable"),
        ("1 0 2", "states 0 to 1"),
        ("2 0 0 0 1", "already observed"),
        ("2 0 0", "not the count"),
        ("2\n1 0 0\n1 0 1", "one sample only"),
        ("2\n1 0 1\n0", "several samples"),
        ("2 1 0 1 0", "several samples"),
        ("2\r\n0\r\n1 1 0\r\n", "several samples"),
    ],
)
def test_bad_evidence(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(MODEL, text)


def test_a_damaged_file_parses_or_gets_the_readers_own_error(read):
    rng = random.Random(0)
    junk = ["", "-1", "0", "1", "2", "1.5", "1e400", "1e-400", "9" * 25, "nan", "inf", "#", "é"]
    junk += ["\0", "\x1c", "\xa0", "1e", "0x1", "1_0", "+", ".", "1 1", "MARKOV", "nan(1)", "1e18"]
    outcomes = []
    for _ in range(1500):
        texts = [MODEL.split(), ["2", "1", "2", "0", "1"]]
        for _ in range(rng.randint(1, 2)):
            words = rng.choices(texts, [4, 1])[0]
            words[rng.randrange(len(words))] = rng.choice(junk)
        try:
            graph = read(*(" ".join(words) for words in texts))
        except ValueError as error:
            outcomes.append("named" if "m.uai" in str(error) or "m.evid" in str(error) else error)
        else:
            graph.observed()
            outcomes.append("read" if all((f.dense() < np.inf).all() for f in graph.factors) else 0)
    assert set(outcomes) == {"named", "read"}


@given(st.integers(0, 10**6), st.sampled_from([1, 5000]))
def test_round_trip(tmp_path_factory, seed, spread):
    rng = np.random.default_rng(seed)
    graph = FactorGraph({name: int(rng.integers(1, 4)) for name in "abcd"})
    for _ in range(rng.integers(5)):
        scope = rng.permutation(list("abc"))[: rng.integers(4)].tolist()
        table = spread * rng.normal(size=[len(graph.states(v)) for v in scope])
        for _ in range(rng.integers(1, 3)):
            graph.add_factor(scope, np.where(table < -spread, -np.inf, table), log=True)
    graph.add_factor("ba", [2.0], entries=[[0, 0]])
    path = tmp_path_factory.mktemp("uai") / "m.uai"
    write_uai(graph, path, wide=spread > 1)
    back = read_uai(path)
    assert len(back.factors) == len(graph.factors)
    for ours, theirs in zip(graph.factors, back.factors, strict=True):
        assert theirs.scope == tuple(map(graph.index, ours.scope))
        np.testing.assert_allclose(theirs.dense(), ours.dense(), rtol=1e-14, atol=1e-14)
    assert len(back.states(3)) == len(graph.states("d"))


def test_evidence_is_written_beside_the_model(tmp_path):
    graph = FactorGraph({"rain": ["no", "yes"], "wet": 2})
    graph.add_factor(["rain"], [1, 3])
    graph.evidence = {"rain": "yes"}
    write_uai(graph, tmp_path / "m.uai")
    assert (tmp_path / "m.uai").read_text() == "MARKOV\n2\n2 2\n1\n1 0\n\n2\n1 3\n"
    assert read_uai(tmp_path / "m.uai", tmp_path / "m.uai.evid").evidence == {0: 1}


@pytest.mark.parametrize("log_weight", [-800, -720, 720])
def test_a_weight_beyond_doubles_is_not_written_unasked(tmp_path, log_weight):
    graph = FactorGraph({"a": 2})
    graph.add_factor("a", [0, log_weight], log=True)
    (tmp_path / "m.uai").write_text("kept")
    with pytest.raises(ValueError, match="a double cannot hold"):
        write_uai(graph, tmp_path / "m.uai")
    assert (tmp_path / "m.uai").read_text() == "kept"


def test_older_evidence_does_not_outlive_its_model(tmp_path):
    (tmp_path / "m.uai.evid").write_text("1 0 1\n")
    write_uai(FactorGraph({"a": 2}), tmp_path / "m.uai")
    assert [path.name for path in tmp_path.iterdir()] == ["m.uai"]


@pytest.mark.parametrize(
    ("text", "chance"),
    [
        ("BAYES 2 2 2 2 1 0 2 0 1 2 .9 .1 4 .2 .6 .8 .4", 0.24),  # the child slowest
        ("BAYES 2 2 2 2 1 0 2 0 1 2 .9 .1 4 .2 .8 .6 .4", 0.24),
        ("BAYES 2 2 2 2 1 0 2 1 0 2 .9 .1 4 .2 .6 .8 .4", 0.24),  # the child first in its scope
        ("BAYES 2 2 2 2 1 0 2 0 1 2 .9 .1 4 2 6 8 5", 2.6),
        ("MARKOV 2 2 2 2 1 0 2 0 1 2 .9 .1 4 .2 .6 .8 .4", 0.26),
    ],
)
def test_the_order_of_a_bayes_table(read, text, chance):
    assert np.exp(log_joint(read(text)))[:, 0].sum() == pytest.approx(chance)


def test_tables_of_which_only_some_have_the_child_slowest_are_refused(read):
    with pytest.raises(ValueError, match=r"factor 1's .* child changing slowest.* factor 0's"):
        read("BAYES 2 2 2 2 1 0 2 0 1 2 9 1 4 .2 .6 .8 .4")


@pytest.mark.parametrize("decimals", [None, 2])
def test_bayesian_networks_saved_by_pgmpy(read, decimals):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        sizes = dict(zip("abcd", sorted(rng.integers(2, 5, 4).tolist()), strict=True))
        model, order, operands = (
            DiscreteBayesianNetwork(),
            rng.permutation(list(sizes)).tolist(),
            [],
        )
        model.add_nodes_from(order)
        for k, child in enumerate(order):
            parents = [parent for parent in order[:k] if rng.random() < 0.7]
            shape = [sizes[parent] for parent in parents]
            table = rng.dirichlet(np.ones(sizes[child]), math.prod(shape)).T
            model.add_edges_from((parent, child) for parent in parents)
            model.add_cpds(TabularCPD(child, sizes[child], table, parents or None, shape or None))
            saved = table if decimals is None else table.round(decimals)
            operands += [saved.reshape(-1, *shape), [*map("abcd".index, [child, *parents])]]
        graph = read(str(UAIWriter(model, round_values=decimals)))
        np.testing.assert_allclose(np.exp(log_joint(graph)), np.einsum(*operands, range(4)))

"""Users' learners in ``compare``: their rows, their curves, their folders and their workers."""

import importlib
import os
import sys
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest

from comparisons import compare, load_results, plot_comparison, plot_learning_curves
from comparisons.plots.style import new_figure
from comparisons.stored_runs import rebuild_report
from klcontrol import StagHunt, solve
from policy_gradient import train

# One step on two cells: q is a fair coin, and the move to the hare pays 1.
COIN = StagHunt((1, 2), 1, [(0, 0)], hares=[(0, 1)], hare_reward=1)
BRIEF = {"iterations": 4, "rollouts": 50, "jobs": 1}


def going(chance):
    return lambda t, x: np.tile([1 - chance, 0, 0, 0, chance], (len(x), 1, 1))


def kl(chance, lam):
    best = 1 / (1 + np.exp(-1 / lam))
    return chance * np.log(chance / best) + (1 - chance) * np.log((1 - chance) / (1 - best))


def drawn(game, lam, rng):
    return going(np.random.default_rng(rng).uniform(0.1, 0.9))


def improving(game, lam, rng):
    return {np.int64(10): going(0.3), 1e3: going(0.7), 0: going(0.1)}


def axes():
    return new_figure()[1][0, 0]


def line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label() == label)
    return np.array(found.get_data(), float)


@pytest.fixture
def _no_report(monkeypatch):
    monkeypatch.setattr("comparisons.comparing.report.write_report", lambda *_: None)


def test_a_learner_is_trained_for_each_lam_and_seed():
    learners = {"drawn": drawn, "best": lambda game, lam, seed, /: solve(game, lam)}
    table = compare(COIN, [0.5, 2], [], 3, learners=learners)
    assert "step" not in table
    assert table.query("method == 'best'")["reverse_kl"].tolist() == pytest.approx([0] * 6)
    assert table["train_rng"].nunique() == 12
    for row in table.query("method == 'drawn'").itertuples():
        assert 0 <= row.train_rng < 2**31
        chance = np.random.default_rng(row.train_rng).uniform(0.1, 0.9)
        assert row.reverse_kl == pytest.approx(kl(chance, row.lam))


def test_logits_apply_to_what_a_learner_returns():
    def fit(game, lam, rng):
        return lambda t, x: np.tile([3, -np.inf, -np.inf, -np.inf, 3 + 1 / lam], (len(x), 1, 1))

    table = compare(COIN, 0.5, [], 1, learners={"mine": fit}, logits=True)
    assert table["reverse_kl"].tolist() == pytest.approx([0])


def test_checkpoints_are_rows_and_only_the_last_is_plotted_against_lam():
    table = compare(COIN, [0.5, 2], "passive", 2, learners={"mine": improving})
    run = table.query("method == 'mine' and lam == 2 and seed == 1")
    assert (run["step"].tolist(), run["final"].tolist()) == ([0, 10, 1000], [False, False, True])
    assert run["seconds"].notna().tolist() == [False, False, True]
    curve = [[0, 10, 1000], kl(np.array([0.1, 0.3, 0.7]), 2)]
    ax = plot_learning_curves(table, lam=2, ax=axes())
    np.testing.assert_allclose(line(ax, "mine"), curve)
    np.testing.assert_allclose(line(ax, "passive"), [[0, 1000], [kl(0.5, 2)] * 2])
    last = line(plot_comparison(table, ax=axes()), "mine")
    np.testing.assert_allclose(last, [[0.5, 2], kl(0.7, np.array([0.5, 2]))])
    with pytest.raises(ValueError, match=r"values of λ \(0.5, 2\)"):
        plot_learning_curves(table, ax=axes())


def test_seeds_with_different_steps_count_by_their_latest_checkpoint():
    rows = {"seed": [0, 0, 1, 1], "step": [1, 4, 2, 6], "reverse_kl": [8.0, 2.0, 6.0, 1.0]}
    table = pd.DataFrame(rows).assign(method="mine", lam=1.0)
    assert line(plot_learning_curves(table, ax=axes()), "mine").tolist() == [[2, 4, 6], [7, 4, 1.5]]


@pytest.mark.usefixtures("_no_report")
def test_our_curves_are_on_the_same_axis_and_a_folder_gains_them(tmp_path):
    game = COIN.replace(horizon=3)
    plain = compare(game, 1.0, "ce", 1, out=tmp_path, **BRIEF)
    curve = compare(game, 1.0, "ce", 1, out=tmp_path, checkpoints=2, **BRIEF)
    assert curve["step"].tolist() == [2 * 50 * 3, 4 * 50 * 3]
    halfway = partial(train, iterations=2, rollouts=50)
    again = halfway(game, 1.0, rng=int(plain["train_rng"][0]))
    expected = compare(game, 1.0, [again], 1)["reverse_kl"][0], plain["reverse_kl"][0]
    assert curve["reverse_kl"].tolist() == pytest.approx(expected)
    assert "step" not in compare(game, 1.0, "ce", 1, out=tmp_path, **BRIEF)
    assert len(load_results(tmp_path)) == 2
    assert len(compare(game, 1.0, [], 2, learners={"ours": halfway})) == 2  # rng goes by name


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda: {}["weights"], "KeyError: 'weights'"),
        (lambda: sys.exit("enough"), "enough"),
        (lambda: None, "returned None"),
        (lambda: 3.5, "a policy is"),
        (dict, "no checkpoints"),
        (lambda: {"best": going(0.5)}, "whole number from 0, got 'best'"),
        (lambda: {0.5: going(0.5)}, "got 0.5"),
        (lambda: {1: going(0.5), 7: going(np.nan)}, "at step 7: .*NaN"),
    ],
)
def test_a_learner_that_fails_costs_only_its_own_rows(result, cause):
    learners = {"a#1": lambda game, lam, rng: result() if lam == 2 else going(0.5), "b": drawn}
    with pytest.warns(UserWarning, match=cause):
        table = compare(COIN, [1, 2], "exact", 2, learners=learners)
    assert table.groupby("method").size().to_dict() == {"exact": 4, "a#1": 2, "b": 4}
    assert list(table.attrs["failed"]) == [f"a#1 at λ = 2.0, seed {seed}" for seed in (0, 1)]


@pytest.mark.parametrize(
    ("learners", "complaint"),
    [
        ([drawn], "learners={name: fit}"),
        ({"ce": drawn}, "name of its own"),
        ({"mine": going(0.5)}, "learner mine: it cannot be called as fit"),
        ({"mine": 3}, "a learner is a function"),
    ],
)
def test_what_is_no_learner_is_refused_at_once(learners, complaint):
    with pytest.raises(ValueError, match=complaint):
        compare(COIN, 1.0, learners=learners)


def test_checkpoints_that_share_their_weights_are_pointed_out():
    def fit(game, lam, rng):
        return dict.fromkeys([1, 2], drawn(game, lam, rng))

    with pytest.warns(UserWarning, match="All checkpoints of mine score the same"):
        compare(COIN, 1.0, [], 2, learners={"mine": fit})


@pytest.mark.usefixtures("_no_report")
def test_a_folder_resumes_the_same_learner_and_refuses_a_changed_one(tmp_path):
    calls, settings = [], {"chance": None}

    def fit(game, lam, rng):
        calls.append(lam)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return going(settings["chance"])

    run = partial(compare, COIN, 1.0, "exact", 2, out=tmp_path)
    with pytest.warns(UserWarning, match="mine at λ = 1.0, seed 0"):
        run(learners={"mine": fit})
    settings["chance"] = 0.6  # a repair, which no saved row stands against
    with pytest.raises(KeyboardInterrupt):
        run(learners={"mine": fit})
    assert load_results(tmp_path).attrs["unfinished"] == {"mine": 1}
    first = run(learners={"mine": fit})
    pd.testing.assert_frame_equal(run(learners={"mine": fit}), first)
    assert len(calls) == 5

    with pytest.raises(ValueError, match="another log or logits"):
        run(learners={"mine": fit}, logits=True)
    with pytest.raises(ValueError, match="rows of a learner named 'mine'"):
        run(policies={"mine": going(0.5)})
    settings["chance"] = 0.7
    with pytest.raises(ValueError, match=r"learner 'mine' from before .* changed") as refusal:
        run(learners={"mine": fit})
    run(learners={"new": fit})
    means = load_results(tmp_path).groupby("method")["reverse_kl"].mean().to_dict()
    assert means == pytest.approx({"exact": 0, "mine": kl(0.6, 1), "new": kl(0.7, 1)})
    fit.fingerprint = str(refusal.value).split("'")[-2]
    pd.testing.assert_frame_equal(run(learners={"mine": fit}), first)


def test_a_folder_with_curves_opens_and_names_stay_text(tmp_path):
    name = "=<b>$\\x$|#"
    table = compare(COIN, 1.0, "passive", 2, learners={name: improving}, out=tmp_path)
    pd.testing.assert_frame_equal(load_results(tmp_path), table)
    assert pd.read_csv(tmp_path / "results.csv")["method"].iloc[-1] == f"'{name}"
    (tmp_path / "finished.jsonl").unlink()
    pd.testing.assert_frame_equal(load_results(tmp_path), table)
    assert rebuild_report(tmp_path) == {}
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Learning curves" in page
    assert f">{kl(0.7, 1):.3g}<" in page
    assert "<b>$" not in page


def test_workers_run_each_learner_as_it_is_here(tmp_path, monkeypatch):
    source = """
import os, threading
import numpy as np
CHANCE, LOCK = {}, threading.Lock()
def fit(game, lam, rng):
    with LOCK:
        return {{os.getpid(): lambda t, x: np.tile([1 - CHANCE, 0, 0, 0, CHANCE], (len(x), 1, 1))}}
"""

    def trained(**learners):
        table = compare(COIN, 1.0, [], 2, learners=learners, jobs=2)
        here = (table["step"] == os.getpid()).groupby(table["method"]).all()
        return table.groupby("method")["reverse_kl"].mean().to_dict(), set(here.index[here])

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (file := tmp_path / "hunter.py").write_text(source.format(0.2))
    module, lock = importlib.import_module("hunter"), threading.Lock()
    chance, policy = 0.4, going(0.4)
    with pytest.warns(UserWarning, match="locked is trained in this process.*pickle"):
        found, here = trained(
            module=module.fit,
            file=f"{file}:fit",
            closure=lambda game, lam, rng: {os.getpid(): policy},
            locked=lambda game, lam, rng: lock and {os.getpid(): policy},
        )
    expected = {"module": 0.2, "file": 0.2, "closure": chance, "locked": chance}
    assert found == pytest.approx({name: kl(value, 1) for name, value in expected.items()})
    assert here == {"locked"}

    file.write_text(source.format(0.35))  # the workers still hold the old module
    assert trained(a=importlib.reload(module).fit) == (pytest.approx({"a": kl(0.35, 1)}), set())
    module.CHANCE = 0.8
    with pytest.warns(UserWarning, match="imported afresh"):
        assert trained(a=module.fit) == (pytest.approx({"a": kl(0.8, 1)}), {"a"})

"""Comparisons on problems without a horizon, and with reverse floors."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from comparisons import compare, evaluate, floor, load_results, plot_comparison
from klcontrol import Problem, StagHunt, StateReward, passive_policy, solve
from policy_gradient import train

BRIEF = {"iterations": 4, "rollouts": 50, "jobs": 1}
WALK = (np.eye(4) + np.roll(np.eye(4), 1, axis=1) + np.roll(np.eye(4), -1, axis=1)) / 3


@pytest.mark.parametrize(
    ("rule", "unit"),
    [({"exits": [2]}, "nats"), ({"discount": 0.9}, "discounted nats"), ({}, "nats a step")],
)
def test_each_endless_kind_is_compared_and_resumed(rule, unit, tmp_path, monkeypatch):
    monkeypatch.setattr("comparisons.comparing.report.write_report", lambda *given: None)
    problem = Problem(WALK, [0], math.inf, [StateReward([-1, -2, 0, -0.5])], **rule)
    mine = {"mine": solve(problem, 3).policy}
    table = compare(problem, [0.5, 1], seeds=1, policies=mine, checkpoints=2, out=tmp_path, **BRIEF)
    assert [*table["method"].unique()] == ["exact", "passive", "z-learning", "mine"]
    assert not table.attrs["failed"]
    assert set(table["kl_unit"]) == {unit}
    assert plot_comparison(table).get_ylabel().endswith(f", {unit}")
    best = table["lam"].map(lambda lam: solve(problem, lam).cost)
    excess = (table["expected_cost"] - best) / table["lam"]
    np.testing.assert_allclose(table["reverse_kl"], excess, atol=1e-8)
    assert unit == "nats" or unit in str(evaluate(passive_policy(problem), problem, 1))
    json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail)
    again = compare(problem, [0.5, 1], seeds=1, policies=mine, checkpoints=2, out=tmp_path, **BRIEF)
    for same in (again, load_results(tmp_path)):
        pd.testing.assert_frame_equal(same, table)


def test_the_thesis_s_learners_train_on_a_horizon_and_are_graded_without(tmp_path):
    game = StagHunt.load("duo-path")
    endless = game.replace(horizon=math.inf)
    table = compare(endless, 0.5, seeds=1, train_horizon=game.horizon, out=tmp_path, **BRIEF)
    assert table["method"].tolist() == ["exact", "passive", "reinforce", "ce"]
    assert not table.attrs["failed"]
    row = table.iloc[-1]
    fit = train(game, 0.5, "ce", iterations=4, rollouts=50, rng=int(row["train_rng"]))
    assert row["reverse_kl"] == pytest.approx(evaluate(fit.policy, endless, 0.5).reverse_kl)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "nats a step" in page
    assert f"trained on {game.horizon} steps" in page
    with pytest.warns(UserWarning, match="is left out"):
        assert len(compare(endless, 0.5, ["exact", "bp", "monte-carlo", "natural"], 1)) == 1
    with pytest.raises(ValueError, match="can only be exact"):
        compare(endless, 0.5, reference="monte-carlo")


def test_reverse_floors_stand_beside_the_forward_ones():
    game = StagHunt.load("duo").replace(horizon=3)
    table = compare(game, 0.5, "bp", 1, reverse_floors=True)
    least = floor(game, 0.5, "independent", direction="reverse", rng=0)
    row = table.iloc[0]
    assert row["floor_least_reverse_kl"] == pytest.approx(least.kl, abs=1e-6)
    assert row["floor_least_reverse_kl"] <= min(row["floor_reverse_kl"], row["reverse_kl"]) + 1e-6
    labels = plot_comparison(table).get_legend_handles_labels()[1]
    assert "least reverse KL found: independent agents" in labels


def test_only_what_treats_chance_is_compared_on_a_wandering_stag():
    game = StagHunt.load("duo").replace(horizon=2, stags_wander=True)
    table = compare(game, 0.5, seeds=1, floors=True)
    assert table["method"].tolist() == ["exact", "passive"]
    assert not table.attrs["failed"]
    excess = (table["expected_cost"] - solve(game, 0.5).cost) / 0.5
    np.testing.assert_allclose(table["reverse_kl"], excess, atol=1e-9)
    with pytest.raises(ValueError, match="can only be exact"):
        compare(game, 0.5, reference="monte-carlo")

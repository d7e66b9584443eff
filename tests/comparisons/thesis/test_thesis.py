import json
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from comparisons.cli import app
from comparisons.thesis import Design
from comparisons.thesis.conclusions import Check, Conclusion
from comparisons.thesis.estimates import Estimate, last_crossing, mean, share, share_by_seed
from comparisons.thesis.tasks import thesis_measures
from klcontrol import StagHunt, as_policy, passive_policy
from policy_gradient import train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("reproduction")
    line = "reproduce --part thesis --seeds 2 --lam 0.3,1.2 --iterations 3 --rollouts 100 --json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("comparisons.thesis.tasks.GAMES_PER_MATCH", 5)
        result = CliRunner().invoke(app, [*line.split(), "--jobs", "1", "--out", str(out)])
    assert result.exit_code == 0, result.stderr
    return out, json.loads(result.stdout)


def test_the_full_design_has_the_thesis_policies():
    design = Design()
    arms = [pair for lam in design.lams for pair in design.arms(lam)]
    assert sum(seeds for arm, seeds in arms if arm.study == "thesis") == 2 * 2 * 2 * 20 * 100


@pytest.mark.parametrize("rate", [None, 0.3])
def test_the_design_trains_at_the_rate_that_train_would(rate):
    game = StagHunt.load("duo")
    for arm, _ in Design(learning_rate=rate).arms(0.1):
        if arm.study in ("thesis", "zero"):
            fit = train(game, 0.1, arm.method, arm.control, 1, 10, rate)
            assert arm.learning_rate == fit.policy.trained_with["learning_rate"]


def test_generalisation_is_judged_by_the_thesis_figures(run):
    checks = pd.read_csv(run[0] / "thesis/conclusions.csv")
    checks = checks.query("conclusion == 6 and rate_factor == 1")
    assert set(checks[checks["check"].str.contains("matches won")]["threshold"]) == {0.9}
    matches = pd.read_csv(run[0] / "thesis/tournament.csv")
    low = matches.query("study == 'thesis' and cost == 'path' and lam == 0.3")
    rewards = low.groupby("method")["reward"].mean()[["reinforce", "ce"]]
    np.testing.assert_allclose(checks.query("threshold == 1.5")["value"], rewards)


def test_a_rate_for_all_learners_names_the_verdicts():
    checks = {1.0: [Check("", Estimate(2, 1, 3), 0)], 3.0: [Check("", Estimate(2, 1, 3), 4)]}
    assert Conclusion(1, "", 0.1, checks).summary()["verdict_by_rate"] == {
        0.1: "holds",
        0.3: "fails",
    }
    assert Conclusion(1, "", None, checks).summary()["verdict_by_rate"] == {}


def test_a_small_reproduction_writes_every_figure_and_row(run):
    out, printed = run
    page = (out / "report.html").read_text(encoding="utf-8")
    assert re.findall(r"<b>Figure (\d+)", page) == [str(count) for count in range(1, 19)]
    assert [conclusion["number"] for conclusion in printed["conclusions"]] == [1, 2, 3, 4, 5, 6]
    policies = pd.read_csv(out / "thesis/results.csv")
    assert not policies.duplicated(["control", "method", "cost", "lam", "seed"]).any()
    assert len(policies) == 2 * 2 * 2 * 2 * 2
    assert policies.notna().all(axis=None)
    assert (policies["optimal_regime"] == np.where(policies["lam"] < 0.5, "payoff", "risk")).all()
    matches = pd.read_csv(out / "thesis/tournament.csv").query("study == 'thesis'")
    assert len(matches) == len(policies) / 2
    np.testing.assert_allclose(matches[["win_rate", "tie_rate", "loss_rate"]].sum(axis=1), 1)


def test_the_verdicts_come_from_the_runs_own_rows(run):
    policies = pd.read_csv(run[0] / "thesis/results.csv")
    checks = pd.read_csv(run[0] / "thesis/conclusions.csv").query("rate_factor == 1")
    rewards = policies.groupby(["control", "method", "cost"])["mean_reward"].mean()
    gain = rewards["centralized", "reinforce", "path"] - rewards["centralized", "reinforce", "end"]
    assert checks.query("conclusion == 5")["value"].iloc[0] == pytest.approx(gain)
    low = policies.query("control == 'distributed' and method == 'ce' and lam == 0.3")
    cooperating = (low["regime"] == "payoff").groupby(low["cost"]).mean()
    assert checks.query("conclusion == 2")["value"].tolist() == cooperating.tolist()


@pytest.mark.parametrize(
    ("control", "pays", "paid"),
    [
        ("centralized", "team", 3),
        ("centralized", "each", 6),
        ("distributed", "team", 3),
        ("distributed", "each", 3),
    ],
)
def test_measures_of_a_policy_that_walks_to_the_stag(control, pays, paid):
    game = StagHunt((1, 3), 4, [(0, 0), (0, 0)], stags=[(0, 2)], stag_pays=pays)
    right = as_policy(lambda t, x: np.tile(np.eye(5)[4], (len(x), 2, 1)), game)
    found = thesis_measures(right, game, control, 0)
    assert (found["end_reward"], found["mean_reward"]) == (paid, paid * 3 / 4)
    assert found["map_reward"] == paid
    assert (found["action_probability"], found["stag_share"]) == (1, 0.75)


@pytest.mark.parametrize(("control", "hunters"), [("centralized", 2), ("distributed", 1)])
def test_measures_are_the_teams_or_one_hunters(control, hunters):
    game = StagHunt((1, 2), 1, [(0, 0), (0, 0)], hares=[(0, 1)])
    found = thesis_measures(passive_policy(game), game, control, 0, games=2500)
    assert found["action_probability"] == pytest.approx(0.5**hunters)
    error = hunters * np.sqrt(0.25 / (2 * 2500))
    assert found["end_reward"] == pytest.approx(0.5 * hunters, abs=4 * error)


def test_intervals_cover_the_truth():
    generator, trials = np.random.default_rng(0), 300
    shares = [share(pd.Series(generator.random(40) < 0.3)) for _ in range(trials)]
    means = [mean(pd.Series(generator.normal(0.3, 1, 3))) for _ in range(trials)]
    for estimates in (shares, means):
        covered = np.mean([low < 0.3 < high for _, low, high in estimates])
        assert abs(covered - 0.95) < 3 * np.sqrt(0.95 * 0.05 / trials)


def test_seeds_that_agree_by_chance_give_no_certainty():
    won = share_by_seed(pd.Series([True, False, False] * 2), pd.Series([0, 0, 0, 1, 1, 1]))
    assert won.verdict(0.5, above=True) == "undecided"


def test_a_crossing_is_interpolated_and_can_be_absent():
    trials = pd.DataFrame({0.1: [0] * 4, 0.2: [1] * 4, 0.5: [1, 0, 0, 0]})
    assert last_crossing(trials).value == pytest.approx(0.4)
    assert np.isnan(last_crossing(trials * 0).value)


def test_verdicts_need_the_whole_interval():
    holds, fails = Check("", Estimate(2, 1, 3), 0), Check("", Estimate(2, 1, 3), 0, above=False)
    wide, empty = Check("", Estimate(2, -1, 3), 0), Check("", Estimate(), 0)
    for checks, verdict in [
        ([holds, holds], "holds"),
        ([holds, wide], "undecided"),
        ([empty, empty], "undecided"),
        ([holds, fails], "holds in part"),
        ([wide, fails], "fails in part"),
        ([fails, fails], "fails"),
    ]:
        conclusion = Conclusion(1, "", 1.0, {1.0: checks, 3.0: [holds, holds]})
        assert (conclusion.verdict, conclusion.depends_on_rate) == (verdict, fails in checks)

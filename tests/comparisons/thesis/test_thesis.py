import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from comparisons import evaluate, load_results
from comparisons.cli import app
from comparisons.reports.page import Bullets
from comparisons.sweep import task_seed
from comparisons.thesis import Design
from comparisons.thesis.conclusions import Check, Conclusion
from comparisons.thesis.estimates import Estimate, last_crossing, mean, share, share_by_seed
from comparisons.thesis.questions.report import gain, question_sections
from comparisons.thesis.questions.tasks import LAM, question_tasks, team_layout
from comparisons.thesis.tasks import thesis_measures
from klcontrol import StagHunt, as_policy, passive_policy
from policy_gradient import train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("reproduction")
    line = "reproduce --part thesis --seeds 2 --lam 0.3,1.2 --iterations 3 --rollouts 100 --json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("comparisons.thesis.tasks.GAMES_PER_MATCH", 5)
        patch.setattr("comparisons.thesis.questions.tasks.GAMES_PER_MATCH", 5)
        patch.setattr("comparisons.thesis.questions.tasks.GRADED_GAMES", 2)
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
    assert re.findall(r"<b>Figure (\d+)", page) == [str(count) for count in range(1, 22)]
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


def test_each_open_question_has_a_table_of_its_own(run):
    for name, count in {"teams": 2 * 5, "generalisation": 2 * 2 * 2, "endless": 3 * 5}.items():
        saved = pd.read_csv(run[0] / f"thesis/{name}.csv")
        assert len(saved) == 2 * count
        assert saved.notna().all(axis=None)
        pd.testing.assert_frame_equal(load_results(run[0], name).drop(columns="version"), saved)
    assert "generalisation" not in set(pd.read_csv(run[0] / "thesis/tournament.csv")["study"])


def test_a_small_run_asks_some_of_the_full_runs_questions():
    assert question_tasks(Design(seeds=5), 0).keys() < question_tasks(Design(), 0).keys()


def test_a_teams_estimates_agree_with_the_exact_score(run):
    walks = pd.read_csv(run[0] / "thesis/teams.csv").query("method == 'passive'")
    for row in walks.itertuples():
        game, best = team_layout(row.hunters, task_seed(0, "layout", row.hunters, row.seed))
        assert (len(game.hares), len(game.stags)) == (2 * row.hunters, row.hunters // 2)
        assert row.optimal_stags >= max(0.5, best.stag_probability - 1e-9)
        exact = evaluate(passive_policy(game), game, LAM, reference=best, exact=True)
        assert row.reverse_kl == pytest.approx(exact.reverse_kl, abs=4 * row.reverse_kl_se + 1e-9)
        if row.hunters == 2:
            error = math.sqrt(exact.stag_probability / 1000)
            assert row.stags == pytest.approx(exact.stag_probability, abs=4 * error)


def test_the_endless_hunt_is_played_by_the_thesis_policies(run):
    row = pd.read_csv(run[0] / "thesis/endless.csv").query("method == 'ce' and lam == 0.5").iloc[-1]
    game, rng = StagHunt.load("duo-path"), task_seed(0, "thesis", row.control, "ce", "path", 0.5, 1)
    policy = train(game, 0.5, "ce", row.control, 3, 100, rng=rng).policy
    score = evaluate(policy, game.replace(horizon=math.inf), 0.5)
    assert row.reverse_kl == pytest.approx(score.reverse_kl)


def test_what_is_said_of_vision_and_games_follows_the_rows():
    table = pd.DataFrame(
        {"method": "ce", "games": games, "vision": vision, "seed": seed}
        | {"reward": 10 * seed + (vision if games > 1 else -vision) + 0.01 * seed * vision}
        | {"stag_rate": 0.0, "reverse_kl": 1.0}
        for games in (1, 4)
        for vision in (1, 2)
        for seed in range(3)
    )
    (section,) = question_sections({"generalisation": table})
    (said,) = (block.items for block in section.blocks if isinstance(block, Bullets))
    assert "the thesis's game, vision 2 in place of 1 harms: -0.99 (" in said[0]
    assert "4 random games, vision 2 in place of 1 helps: 1.01 (" in said[1]
    assert "vision 2, 4 random games in place of the thesis's game helps: 4 (4 to 4)" in said[3]
    unfinished = table.query("games == 4 and vision == 1 and seed > 0")
    assert gain(unfinished, table.query("games == 1 and vision == 1"), "reward").value == 2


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

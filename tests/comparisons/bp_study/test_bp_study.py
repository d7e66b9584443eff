import numpy as np
import pandas as pd
import pytest
from enumeration import enumerate_game

from comparisons import evaluate
from comparisons.bp_study import Design, reproduce_bp
from comparisons.bp_study.design import Games, paper_game
from comparisons.bp_study.report import bend_checks, write_report
from comparisons.bp_study.tasks import reward_curves
from comparisons.bp_study.versus import figures
from comparisons.run_folder import open_run
from comparisons.sweep import SweepOptions
from klcontrol import StagHunt, solve

SMALL = Design(2, (0.2, 2.0), (Games(2, 4, 3, 2),), (1.0,), iterations=3, rollouts=100, samples=20)


def test_rows_can_be_recomputed_from_their_seeds(tmp_path, monkeypatch):
    tables = reproduce_bp(tmp_path, SMALL, options=SweepOptions(jobs=1))
    row = pd.read_csv(tmp_path / "layouts.csv").query("hunters == 10 and lam == 0.2").iloc[1]
    game = paper_game(10, 15, int(row.layout_rng))
    assert (game.horizon, len({*game.hunters, *game.hares, *game.stags})) == (9, 35)
    best, bp = solve(game, 0.2), solve(game, 0.2, "bp", max_iterations=500)
    assert row.log_z_error == pytest.approx(bp.log_z - best.log_z)
    assert row.marginal_error == pytest.approx(
        abs(bp.marginals - best.marginals).sum(axis=(2, 3)).max() / 2
    )
    assert row.reverse_kl == pytest.approx(evaluate(bp, game, 0.2).reverse_kl)
    row = tables["versus"].query("method == 'bp' and cost == 'path'").iloc[1]
    game = paper_game(2, 4, int(row.layout_rng)).replace(horizon=3, cost="path")
    assert row.reverse_kl == pytest.approx(evaluate(solve(game, 1.0, "bp"), game, 1.0).reverse_kl)
    assert (tmp_path / "report.html").read_text().count("<img") == 8

    # The rows of version 0.1 have no reward curves.
    added = tables["layouts"].filter(regex="_slope|_variance|exact_regime_rule").columns
    with open_run(tmp_path / "older", {}, overwrite=False) as folder:
        write_report(tables | {"layouts": tables["layouts"].drop(columns=added)}, SMALL, folder)
    assert (tmp_path / "older" / "report.html").read_text().count("<img") == 7

    # A figure that fails costs only itself.
    monkeypatch.setattr(figures, "kl_against_time", lambda table: 1 / 0)
    with (
        open_run(tmp_path / "broken", {}, overwrite=False) as folder,
        pytest.warns(match="bp-versus-sampling"),
    ):
        write_report(tables, SMALL, folder)
    assert (tmp_path / "broken" / "report.html").read_text().count("<img") == 7


def test_reward_curves_match_enumeration():
    game, lams = StagHunt.load("duo"), (0.2, 0.5, 3.0)
    everything = enumerate_game(game)
    for lam, slope, variance in zip(lams, *reward_curves(game, lams), strict=True):
        chances = np.exp(everything.log_optimal(lam))
        rise = everything.log_z(lam - 1e-6) - everything.log_z(lam + 1e-6)
        assert slope == pytest.approx(rise / 2e-6, rel=1e-5)
        spread = chances @ (everything.reward - chances @ everything.reward) ** 2
        assert variance == pytest.approx(spread / lam**2, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [({}, "holds"), ({"stags": []}, "fails"), ({"stag_reward": 30}, "fails")],
)
def test_the_change_near_one_needs_the_papers_stags(change, verdict):
    lams, tables = (0.1, 0.2, 0.35, 0.7, 1.0, 1.4, 3.0, 5.0, 10.0), []
    for seed in range(8):
        game = paper_game(4, 10, seed).replace(**change)
        curves = {
            "exact_variance": reward_curves(game, lams)[1],
            "stagless_variance": reward_curves(game.replace(stags=[]), lams)[1],
        }
        tables.append(pd.DataFrame({"hunters": 4, "lam": lams} | curves))
    assert bend_checks(pd.concat(tables)).verdict.tolist() == [verdict]

import numpy as np
import pandas as pd
import pytest

from comparisons import evaluate
from comparisons.bp_study import Design, reproduce_bp
from comparisons.bp_study.report import path_cost_checks
from comparisons.sweep import SweepOptions
from klcontrol import StagHunt, solve

SMALL = Design(2, (0.2, 2.0), 1, (2, 3), (1.0,), iterations=3, rollouts=100, samples=100)


def test_rows_can_be_recomputed_from_their_seeds(tmp_path):
    tables = reproduce_bp(tmp_path, SMALL, options=SweepOptions(jobs=1))
    row = pd.read_csv(tmp_path / "layouts.csv").query("hunters == 10 and lam == 0.2").iloc[1]
    game = StagHunt.random((15, 15), 10, 10, rng=int(row.layout_rng))
    best, bp = solve(game, 0.2), solve(game, 0.2, "bp")
    assert row.log_z_error == pytest.approx(bp.log_z - best.log_z)
    assert row.marginal_error == pytest.approx(
        abs(bp.marginals - best.marginals).sum(axis=(2, 3)).max() / 2
    )
    assert row.reverse_kl == pytest.approx(evaluate(bp, game, 0.2).reverse_kl)
    assert tables["versus"].query("method == 'exact'").reverse_kl.max() < 1e-9
    assert (tmp_path / "report.html").read_text().count("<img") == 6


def test_the_path_cost_claim_is_judged_from_paired_layouts():
    runs = pd.MultiIndex.from_product(
        [[2], range(4), ["end", "path"], [1.0]], names=["hunters", "layout", "cost", "lam"]
    ).to_frame(index=False)
    on_path, noise = runs.cost == "path", runs.layout * 0.01
    scored = pd.concat(
        [
            runs.assign(method="passive", reverse_kl=np.where(on_path, 100.0, 10.0)),
            runs.assign(method="ce-distributed", reverse_kl=np.where(on_path, 20, 5) + noise),
            runs.assign(method="natural-distributed", reverse_kl=np.where(on_path, 50, 1) + noise),
        ]
    )
    cliques = runs.assign(horizon=5, largest_clique=np.where(on_path, 64.0, 8.0))
    checks = path_cost_checks(scored, cliques)
    assert checks.verdict.tolist() == [
        "holds",
        "undecided",
        "undecided",
        "holds",
        "fails",
        "fails",
        "fails",
    ]
    expected = [3, np.nan, np.nan, 0.3, -15, -0.4, -49]
    assert checks["path − end"].tolist() == pytest.approx(expected, abs=0.01, nan_ok=True)

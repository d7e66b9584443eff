"""A comparison against the Monte Carlo reference."""

import json

import numpy as np
import pandas as pd
import pytest

from comparisons import compare, load_results
from comparisons.comparing import references
from comparisons.reports.summaries import approximations, legend, summary_table
from comparisons.run_folder import FolderError
from inference.support.limits import Limits
from klcontrol import StagHunt, plan
from klcontrol.solvers.monte_carlo import solving

GAME = StagHunt.load("duo").replace(horizon=3)
BRIEF = {"iterations": 3, "rollouts": 50, "samples": 200, "jobs": 1, "floors": False}


@pytest.fixture
def runs(monkeypatch):
    """The λ of each Monte Carlo run. No report is drawn."""
    made, solve = [], solving.solve_by_monte_carlo

    def counted(problem, lams, options):
        made.append(list(lams))
        return solve(problem, lams, options)

    monkeypatch.setattr(solving, "solve_by_monte_carlo", counted)
    monkeypatch.setattr("comparisons.comparing.report.write_report", lambda *given: None)
    return made


def numbers(table):
    return table.drop(columns="seconds").sort_values(["method", "lam", "seed"], ignore_index=True)


def test_one_run_serves_the_sweep_and_stands_in_for_exact(runs):
    table = compare(GAME, [0.5, 2], seeds=1, work_limit=1, **BRIEF)
    assert runs == [[0.5, 2]]
    assert [*table["method"].unique()][:3] == ["monte-carlo", "bp", "passive"]
    assert set(table["reference"]) == {"monte-carlo"}
    assert "Monte Carlo" in approximations(table)[0]
    walk = summary_table(table, [2]).set_index("method").loc["passive"]
    assert ("~" in walk["reverse KL"], "~" in walk["cost"]) == (True, False)
    found, truth = table.query("method == 'bp'"), compare(GAME, [0.5, 2], "bp", 1)
    for kl in ("reverse_kl", "forward_kl"):
        assert (abs(found[kl].to_numpy() - truth[kl]) < 4 * found[f"{kl}_se"].to_numpy()).all()


def test_a_sweep_that_is_too_dear_is_sampled_unless_it_is_solved_anyway(runs, monkeypatch):
    monkeypatch.setattr(references, "DEFAULT_WORK_LIMIT", 1)
    limit = {"work_limit": 1.5 * plan(GAME).work}
    for lams, method, kind in [
        (1, "bp", "exact"),
        ([1, 2], "bp", "monte-carlo"),
        ([1, 2], "exact", "exact"),
    ]:
        assert set(compare(GAME, lams, method, 1, **limit, **BRIEF)["reference"]) == {kind}


def test_a_folder_keeps_its_reference_as_it_grows(runs, tmp_path):
    def run(lams, seeds, **options):
        return compare(GAME, lams, ["passive", "ce"], seeds, **BRIEF, **options)

    run([0.5, 2], 1, out=tmp_path, reference="monte-carlo")
    run([0.5, 2], 1, out=tmp_path)
    assert runs == [[0.5, 2]]
    grown = run([0.5, 1], 2, out=tmp_path, work_limit=1e12)
    assert runs[1:] == [[0.5, 2], [1]]
    whole = run([0.5, 2], 2, reference="monte-carlo")
    pd.testing.assert_frame_equal(*(numbers(t[t["lam"] == 0.5]) for t in (grown, whole)))
    stored = load_results(tmp_path)
    assert set(stored["reference"]) == {"monte-carlo"}
    assert (stored.groupby("lam")["optimal_cost"].nunique() == 1).all()
    with pytest.raises(FolderError, match="against the monte-carlo reference"):
        run(3, 1, out=tmp_path, reference="exact")

    journal = tmp_path / "finished.jsonl"
    key, saved = json.loads(journal.read_text().splitlines()[1])
    with journal.open("a") as file:
        file.write("\n" + json.dumps([key, saved | {"log_z": [0.0, 0.0]}]))
    with pytest.raises(FolderError, match="comes out differently"):
        run(0.5, 3, out=tmp_path)


def test_rows_without_a_reference_gain_one(runs, tmp_path):
    first = compare(GAME, 1, "passive", 1, reference="none", out=tmp_path, **BRIEF)
    assert first["reverse_kl"].isna().all()
    assert not runs
    again = compare(GAME, 1, "passive", 1, work_limit=1, out=tmp_path, **BRIEF)
    assert again["reference"].tolist() == ["monte-carlo"]


def test_an_unconverged_reference_shows_as_bounds(monkeypatch, tmp_path):
    (found,) = references.estimated_references(GAME, [1.0], Limits(), 0)
    monkeypatch.setattr(references, "estimated_references", lambda *given: [found.bracketed()])
    with pytest.warns(UserWarning, match="has not converged at λ = 1"):
        table = compare(GAME, 1, "passive", 1, reference="monte-carlo", out=tmp_path, **BRIEF)
    assert np.isnan(table["reverse_kl"][0])
    assert "did not converge" in "".join(legend(summary_table(table, [1.0])))
    assert "has not converged" in (tmp_path / "report.html").read_text()

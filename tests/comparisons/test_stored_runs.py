"""Run folders grow, outlive failures, and open in later versions.

``released_runs`` was written by version 0.1.0. Its reports, figures and some tables are left out.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from comparisons import compare, load_results, methods
from comparisons.cli import app
from comparisons.comparing import report as comparison_report
from comparisons.comparing import request, tasks
from comparisons.run_folder import cpu, versions
from klcontrol import StagHunt
from policy_gradient import LearnedPolicy

RELEASED = Path(__file__).parent / "released_runs"
POND = StagHunt((2, 3), 2, [(0, 0), (1, 2)], hares=[(1, 0)], stags=[(0, 1)])
BRIEF = {"iterations": 2, "rollouts": 50, "jobs": 1}
LABELS = ["method", "lam", "seed"]


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def tasks_run(folder):
    return [json.loads(line)[0] for line in (folder / "finished.jsonl").read_text().split("\n")[1:]]


def page_of(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def ordered(table):
    return table.drop(columns=["seconds", "log_z_kind"]).sort_values(LABELS, ignore_index=True)


def restless(t, positions):
    return np.tile([0.04, 0.24, 0.24, 0.24, 0.24], (len(positions), 2, 1))


def boom(*_, **__):
    raise ArithmeticError("boom")


def assert_same_as_csv(table, file):
    saved = pd.read_csv(file, dtype={"method": str})
    assert list(table.columns[: saved.shape[1]]) == list(saved.columns)
    for column in saved.select_dtypes("number").dropna(axis=1, how="all"):
        np.testing.assert_allclose(table[column].astype(float), saved[column], rtol=1e-12)
    assert table["method"].tolist() == saved["method"].str.removeprefix("'").tolist()


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("comparisons.reports.page._saved", lambda *_: b"")


def test_a_folder_runs_only_what_is_missing_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(comparison_report, "write_report", lambda *_: None)

    def new_tasks(*asked, **more):
        before = tasks_run(tmp_path) if (tmp_path / "run.json").exists() else []
        with monkeypatch.context() as patch:
            if more.pop("nothing", False):
                patch.setattr(request, "run_method", boom)
            table = compare(POND, *asked, out=tmp_path, **BRIEF, **more)
        assert (table.attrs["failed"], set(table["lam"])) == ({}, set(asked[0]))
        return set(tasks_run(tmp_path)[len(before) :])

    new_tasks([0.3, 1], ["exact", "ce"], 1)
    assert new_tasks([0.3, 1], ["exact", "ce"], 2) == {"ce|0.3|1", "ce|1.0|1"}
    assert new_tasks([1, 0.3], ["ce", "exact"], 2, memory_limit="1GB", nothing=True) == set()
    assert new_tasks([2], ["exact"], 2) == {"exact|2.0|0"}
    assert new_tasks([1], ["passive"], 1, policies={"mine": restless}) == {
        "passive|1.0|0",
        "mine|1.0|0",
    }
    assert new_tasks([1], ["ce"], 1, floors=False, nothing=True) == set()

    held = load_results(tmp_path)
    assert_same_as_csv(held, tmp_path / "results.csv")
    sizes = {"exact": 6, "ce": 4, "passive": 1, "mine": 1}
    assert (held.groupby("method").size().to_dict(), held.attrs["unfinished"]) == (sizes, {})
    assert set(zip(held["version"], held["cpu"], strict=True)) == {(versions()["klcontrol"], cpu())}
    fresh = compare(POND, [0.3, 1], "ce", 2, floors=True, **BRIEF)
    grown = held.query("method == 'ce'")
    pd.testing.assert_frame_equal(ordered(grown), ordered(fresh), check_dtype=False)


@pytest.mark.usefixtures("no_figures")
def test_what_a_limit_kept_out_is_run_once_it_fits(tmp_path):
    asked = ("duo", 1.0, ["exact", "bp", "passive"], 1)
    with pytest.warns(UserWarning, match="left out"):
        tight = compare(*asked, out=tmp_path, memory_limit="10kB", reference="exact")
    assert "exact" in tight.attrs["left_out"]
    assert tight["reverse_kl"].isna().all()
    roomy = compare(*asked, out=tmp_path)
    pd.testing.assert_frame_equal(ordered(roomy), ordered(compare(*asked, floors=True)))
    assert "left out" not in page_of(tmp_path)
    assert "changes from payoff to risk" in page_of(tmp_path)
    again = compare(*asked, out=tmp_path, memory_limit="10kB")
    pd.testing.assert_frame_equal(again, roomy)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("module", "name", "what", "rows"),
    [
        (tasks, "floor", "the centralized floor at λ = 0.3", 4),
        (tasks, "critical_lambda", "the search for p*'s change of regime", 4),
        (request.Request, "warm_up", "the warm-up", 4),
        (LearnedPolicy, "sample", "the trajectories of ce at λ = 1", 4),
        (methods, "train", "ce at λ = 0.3, seed 0", 2),
        (comparison_report, "plot_regimes", "the figure regimes under “Regimes”", 4),
        (comparison_report, "regime_shares", "the rest of “Summary”", 4),
    ],
)
def test_what_raises_costs_only_itself_and_is_tried_again(tmp_path, module, name, what, rows):
    POND.save(game := tmp_path / "pond.toml")
    out, brief = tmp_path / "run", "--iterations 2 --rollouts 50 --jobs 1 --seeds 1 --json"
    words = ["compare", game, "--out", out, "--lam", "0.3,1", "--methods", "exact,ce"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, boom)
        result = run(*words, *brief.split())
    assert result.exit_code == 3
    assert "boom" in json.loads(result.stdout)["failed"][what]
    assert "failed: ArithmeticError: boom" in result.stderr
    assert "failed: ArithmeticError: boom" in page_of(out)
    assert "<img" in page_of(out)
    assert len(pd.read_csv(out / "results.csv")) == rows

    assert run(*words, *brief.split()).exit_code == 0
    assert "boom" not in page_of(out)
    table = load_results(out)
    assert (len(table), table["floor_class"].count(), table.attrs["failed"]) == (4, 2, {})


def test_a_users_policy_that_raises_at_one_lam_costs_only_that_row(monkeypatch):
    def evaluate(policy, problem, lam, real=tasks.evaluate, **options):
        return (boom if lam == 1 else real)(policy, problem, lam, **options)

    monkeypatch.setattr(tasks, "evaluate", evaluate)
    with pytest.warns(UserWarning, match="boom"):
        table = compare(POND, [0.3, 1, 2], [restless], 1)
    assert table["lam"].tolist() == [0.3, 2]
    assert "boom" in table.attrs["failed"]["restless at λ = 1.0"]


@pytest.mark.parametrize("name", ["hunt", "problem"])
def test_a_released_comparison_opens_whole(released, name, monkeypatch):
    monkeypatch.setattr(tasks, "evaluate", boom)
    folder = released / name
    saved = {file: file.read_bytes() for file in folder.iterdir()}
    table = load_results(folder)
    assert {file: file.read_bytes() for file in folder.iterdir()} == saved
    assert_same_as_csv(table, folder / "results.csv")
    assert set(table["version"]) == {"0.1.0"}
    assert list(table.attrs["left_out"]) == ["ce"] * (name == "problem")

    (folder / "report.html").write_text(earlier := "<h1>KL control on a &amp; b</h1>")
    assert run("report", folder).exit_code == 0
    assert "KL control on a &amp; b" in page_of(folder)
    assert "computed by klcontrol 0.1.0" in page_of(folder)
    assert page_of(folder).count("<img") == (5 if name == "hunt" else 2)
    assert (folder / "report-0.1.0.html").read_text() == earlier
    for kept in (folder / "results.csv", folder / "finished.jsonl"):
        assert kept.read_bytes() == saved[kept]


def test_a_folder_that_lost_its_journal_opens_from_its_table(released):
    (released / "hunt" / "finished.jsonl").unlink()
    pd.testing.assert_frame_equal(load_results(released / "hunt"), load_results(RELEASED / "hunt"))


def test_rows_are_not_added_to_another_versions(released):
    with pytest.raises(ValueError, match=r"made by klcontrol 0\.1\.0"):
        compare(POND, [0.3, 1], "ce", 3, out=released / "hunt", iterations=3, rollouts=50)


@pytest.mark.usefixtures("no_figures")
def test_an_unfinished_run_opens_with_what_it_has(released):
    folder = released / "hunt"
    (folder / "results.csv").unlink()
    lines = (folder / "finished.jsonl").read_text().split("\n")
    (folder / "finished.jsonl").write_text("\n".join([*lines[:5], lines[5][:40]]))
    table = load_results(folder)
    assert table["method"].tolist() == ["exact", "exact", "bp", "bp", "ce"]
    assert sum(table.attrs["unfinished"].values()) == 6 * 2 * 2 - 5
    assert run("report", folder).exit_code == 0
    assert "unfinished" in page_of(folder)
    assert load_results(folder).equals(table)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda text: "\ufeffMy run\n\n" + text.replace("True", "TRUE").replace("'", ""), None),
        (lambda text: text.replace(",", "\t").replace(".", ","), None),
        (lambda text: text.replace("15275429639572", "1.52754E+13").replace("-", "−"), None),
        (lambda text: text.replace("\n007,", "\n7,"), "no row for the policy '007'"),
        (lambda text: text.replace(",inf,", ",#NUM!,"), "line 18: forward_kl cannot be '#NUM!'"),
    ],
)
def test_a_table_saved_by_a_spreadsheet_is_read_or_refused(released, edit, complaint):
    file = released / "hunt" / "results.csv"
    file.write_text(edit(file.read_text(encoding="utf-8")), encoding="utf-8")
    if complaint:
        with pytest.raises(ValueError, match=complaint):
            load_results(file.parent)
    else:
        found, clean = (load_results(path) for path in (file.parent, RELEASED / "hunt"))
        assert found.drop(columns="note").equals(clean.drop(columns="note"))


@pytest.mark.usefixtures("no_figures")
def test_a_released_reproduction_opens_whole(released):
    folder = released / "reproduce"
    assert_same_as_csv(load_results(folder), folder / "thesis/results.csv")
    assert_same_as_csv(load_results(folder, "tournament"), folder / "thesis/tournament.csv")
    assert_same_as_csv(load_results(folder / "bp", "versus"), folder / "bp/versus.csv")
    result = run("report", folder)
    assert result.exit_code == 0, result.stderr
    assert page_of(folder).count("computed by klcontrol 0.1.0") == 2
    assert page_of(folder).count("<img") >= 24

    journal = folder / "thesis/finished.jsonl"
    journal.write_text("\n".join(journal.read_text().split("\n")[:2]))
    assert len(load_results(folder)) == 1
    assert run("report", folder / "thesis").exit_code == 3
    assert "reinforce" in page_of(folder / "thesis")


@pytest.mark.usefixtures("no_figures")
def test_a_figure_that_raises_costs_a_reproduction_only_that_figure(released, monkeypatch):
    monkeypatch.setattr("comparisons.thesis.figures.tournament_figure", boom)
    result = run("report", folder := released / "reproduce" / "thesis")
    assert result.exit_code == 3
    assert "the figure 12-tournament under “The tournament” failed: Arithmetic" in result.stderr
    assert all(f"<b>Figure {count}." in page_of(folder) for count in (1, 11, 13, 18))


def test_a_reproduction_grows_and_outlives_a_failure(tmp_path, monkeypatch):
    from comparisons.thesis import tasks as thesis_tasks

    def train(*given, real=methods.train, **options):
        broken = (options["method"], options["control"], given[1]) == ("ce", "distributed", 0.3)
        return (boom if broken else real)(*given, **options)

    def reproduce(out, seeds, lams):
        brief = f"--part thesis --iterations 2 --rollouts 50 --jobs 1 --seeds {seeds} --lam {lams}"
        return run("reproduce", "--out", tmp_path / out, *brief.split())

    monkeypatch.setattr(thesis_tasks, "GAMES_PER_MATCH", 2)
    monkeypatch.setattr("comparisons.thesis.write_report", lambda *_: None)
    monkeypatch.setattr("comparisons.thesis.question_tasks", lambda *_: {})
    with monkeypatch.context() as patch:
        patch.setattr(methods, "train", train)
        failed = reproduce("grown", 1, 0.3)
    assert failed.exit_code == 3
    assert "boom" in failed.stderr
    assert len(pd.read_csv(tmp_path / "grown/thesis/results.csv")) == 6
    assert reproduce("grown", 2, 0.3).exit_code == 0
    done = len(tasks_run(tmp_path / "grown/thesis"))
    assert reproduce("grown", 1, 1.2).exit_code == 0
    assert not [key for key in tasks_run(tmp_path / "grown/thesis")[done:] if "|0.3|0#" in key]
    assert reproduce("fresh", 2, "0.3,1.2").exit_code == 0
    for name in ("results", "tournament"):
        grown, fresh = (tmp_path / out / f"thesis/{name}.csv" for out in ("grown", "fresh"))
        assert grown.read_text() == fresh.read_text()
        assert_same_as_csv(load_results(tmp_path / "grown", name), fresh)

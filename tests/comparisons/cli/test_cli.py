import json
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from comparisons import evaluate
from comparisons.cli import app
from comparisons.cli.options import parsed_lams
from comparisons.terminal import compilation_announced
from klcontrol import StagHunt, solve

POLICIES = """
import numpy as np
print("loading")

def uniform(t, positions):
    print("called")
    return np.full((*positions.shape[:2], 5), 0.2)

def logs(t, positions):
    return np.log(uniform(t, positions))

def stay(t, positions):
    return uniform(t, positions) * [5, 0, 0, 0, 0]

def broken(t, positions):
    return {}["weights"]
"""
DUO = StagHunt.load("duo")


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(POLICIES)


def run(line, *more):
    return CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)


def fields(line, *more):
    result = run(line, *more, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "comparisons", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "compare" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"matplotlib", "seaborn", "pandas", "pgmpy", "numba", "scipy"}


def test_what_a_policy_prints_stays_out_of_the_json():
    Path("loud.py").write_text(POLICIES + "import os; os.write(1, b'from below Python')")
    line = "-m comparisons evaluate duo --lam 1 --policy loud.py:uniform --json"
    done = subprocess.run([sys.executable, *line.split()], capture_output=True, check=True)
    assert json.loads(done.stdout)["exact"]
    assert b"from below Python" in done.stderr


def test_compilation_is_announced_once(capsys):
    with compilation_announced():
        numba.njit(lambda: 1)()
        numba.njit(lambda: 2)()
    out, err = capsys.readouterr()
    assert (out, err.count("Compiling")) == ("", 1)


def test_lams_are_read_as_lists_and_ranges():
    assert parsed_lams(["0.1:0.3:0.1, 2", "1e-3"]) == [0.1, 0.2, 0.3, 2.0, 0.001]


def test_solve_and_plan():
    assert fields("solve duo --lam 0.5")["log_z"] == solve(DUO, 0.5).log_z
    low, high = fields("solve duo --lam 0.1,2 --critical --method BP")
    assert (low["regime"], high["regime"], low["exact"]) == ("payoff", "risk", False)
    flip = low["critical_lambda"]["label_flip"]
    assert [solve(DUO, flip + step).regime for step in (-0.01, 0.01)] == ["payoff", "risk"]
    assert fields("plan field")["fits"]
    assert not fields("plan field --work-limit 10")["fits"]
    assert "payoff" in run("solve duo --lam 0.1").stdout


def test_monte_carlo_takes_its_precision_and_seed():
    found = fields("solve duo --lam 1 --method monte-carlo --precision 0.3 --seed 5")
    assert found["log_z"] == solve(DUO, 1.0, "monte-carlo", precision=0.3, rng=5).log_z
    assert "precision" in run("solve duo --lam 1 --method monte-carlo --precision 0").stderr


def test_bounds_hold_log_z_between_them():
    for pair in fields("bounds duo --lam 0.5,2 --work-limit 100"):
        assert pair["lower"] < solve(DUO, pair["lam"]).log_z < pair["upper"]
    assert "upper" in run("bounds duo --lam 1").stdout


def test_evaluate_takes_every_kind_of_policy():
    uniform = evaluate(lambda t, x: np.full((len(x), 2, 5), 0.2), DUO, 1.0).reverse_kl
    np.save("table.npy", np.full((4, 2, 5, 5, 5), 0.2))
    for source in ("mine.py:uniform", "mine.py:logs --log", "table.npy"):
        assert fields(f"evaluate duo --lam 1 --policy {source}")["reverse_kl"] == pytest.approx(
            uniform
        )
    assert fields("evaluate duo --lam 1 --policy mine.py:stay")["forward_kl"] == "inf"
    diagnosed = fields("evaluate duo --lam 1 --policy passive --diagnose")
    assert len(diagnosed["by_time"]) == DUO.horizon


def test_a_trained_policy_is_saved_graded_and_entered_in_a_tournament():
    training = "train duo --lam 1 --method ce --control distributed --iterations 3 --save p.npz"
    trained = fields(training)
    assert fields("evaluate duo --lam 1 --policy p.npz")["reverse_kl"] == trained["reverse_kl"]
    assert "exists" in run(training).stderr
    rows = fields("tournament hunter=p.npz --games 5 --matches 2")
    assert [(row["policy"], row["match"]) for row in rows] == [("hunter", 0), ("hunter", 1)]


def test_evaluate_takes_a_log():
    paths = solve(DUO, 1.0).sample(50, rng=0)
    np.savez("log.npz", paths=paths)
    graded = fields("evaluate duo --lam 1 --trajectories log.npz")
    assert graded["mean_reward"] == pytest.approx(DUO.payoffs.of_paths(DUO.to_states(paths)).mean())


def test_a_log_is_graded_within_the_work_limit():
    np.savez("log.npz", paths=solve(DUO, 1.0).sample(50, rng=0))
    graded = fields("evaluate duo --lam 1 --trajectories log.npz --work-limit 10 --reference exact")
    assert graded["mean_log_prob"] is None
    assert "work limit is 10 terms" in graded["note"]


def test_compare_writes_its_folder_and_runs_again_without_new_work(monkeypatch):
    name = "<b>$\\x$[red]\x1b[2J"
    Path("game.json").write_text(json.dumps(DUO.to_dict() | {"name": name}))
    line = "compare game.json --lam 0.3,1 --methods exact,ce --seeds 2 --iterations 3 --policy"
    first = fields(line, f"={name}=mine.py:stay")
    out = Path(first["out"])
    table = pd.read_csv(out / "results.csv")
    assert out.parent == Path("results")
    assert len(table) == len(first["results"]) == 12
    assert table["method"].iloc[-1] == "'=<b>$\\x$[red]\\x1b[2J"
    assert table["forward_kl"].iloc[-1] == np.inf
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 5
    assert "<b>$" not in page

    monkeypatch.setattr("comparisons.comparing.report.write_report", lambda *_: None)
    before = (out / "results.csv").read_bytes()
    again = run(line, f"={name}=mine.py:stay")
    assert (out / "results.csv").read_bytes() == before  # the timings too
    assert "[red]\\x1b[2J" in again.stdout
    flip = float(re.search(r"p\* changes from payoff to risk at λ = ([\d.]+)\.", again.stdout)[1])
    assert [solve(DUO, flip + step).regime for step in (-1e-3, 1e-3)] == ["payoff", "risk"]

    other = "compare game.json --lam 1 --methods passive --seeds 1 --iterations 3"
    assert fields(other, "--rng", "1")["out"] != first["out"]
    assert "different run" in run(other, "--rng", "1", "--out", str(out)).stderr
    assert (out / "results.csv").read_bytes() == before
    assert fields(other)["out"] == first["out"]
    assert len(pd.read_csv(out / "results.csv")) == 13


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("solve duo --lam 0", "positive"),
        ("solve duo --lam -1", "positive"),
        ("solve duo --lam nan", "positive"),
        ("solve duo --lam one", "must be a number"),
        ("solve duo --lam 1:1e9:1", "at most"),
        ("solve duo", "give --lam"),
        ("solve dou --lam 1", "did you mean 'duo'"),
        ("solve absent.toml --lam 1", "no game file"),
        ("solve duo --lam 1 --method magic", "unknown method"),
        ("solve field-path --lam 1 --work-limit 1e6", "monte-carlo"),
        ("solve field --lam 1 --memory-limit 1kB", "memory limit"),
        ("plan duo --memory-limit lots", "memory limit"),
        ("compare --methods exact,magic", "unknown method 'magic'"),
        ("compare --out mine.py", "is a file"),
        ("evaluate duo --lam 1", "either --policy"),
        ("evaluate duo --lam 1 --policy absent.py:f", "no policy file"),
        ("evaluate duo --lam 1 --policy mine.py:unifrom", "did you mean 'uniform'"),
        ("evaluate duo --lam 1 --policy mine.py:broken", "mine.py, line 16: KeyError"),
        ("report absent", "no folder of that name"),
        ("report .", "has no run.json"),
        ("reproduce --part paper", "unknown part"),
    ],
)
def test_bad_input_gets_one_short_line(line, complaint):
    result = run(line, "--json")
    message = result.stderr.splitlines()[-1]
    assert (result.exit_code, result.stdout) == (1, "")
    assert message.startswith("error: ")
    assert complaint in message
    assert not Path("results").exists()

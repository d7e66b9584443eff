import itertools
import pickle
import threading
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest

from comparisons import compare, evaluate, methods, sweep
from comparisons.comparing import tasks
from comparisons.grading import reference
from comparisons.plots.comparison import plot_comparison
from comparisons.plots.style import new_figure
from comparisons.reports.summaries import legend, summary_table
from inference.support.errors import TooLargeError
from inference.support.limits import Limits
from klcontrol import Problem, StagHunt, passive_policy
from klcontrol.model.rewards import StateReward
from policy_gradient import train

BRIEF = {"iterations": 4, "rollouts": 100}
# On two cells, every path of two hunters is equally likely under the passive dynamics.
PAIR = StagHunt((1, 2), 2, [(0, 0), (0, 1)], hares=[(0, 0)], stags=[(0, 1)], cost="path")


def uniform(t, positions):
    return np.full((*positions.shape[:2], 5), 0.2)


def untimed(table):
    return table.drop(columns="seconds").reset_index(drop=True)


def test_rows_agree_with_enumeration():
    state_rewards = [2, 1, 1, 3]
    rewards = np.array([sum(path) for path in itertools.product(state_rewards, repeat=2)])
    table = compare(PAIR, [0.5, 2], ["exact", "passive", "bp"], seeds=2)
    keys = itertools.product(["exact", "passive", "bp"], [0.5, 2], [0, 1])
    assert list(table[["method", "lam", "seed"]].itertuples(index=False)) == list(keys)
    for row in table.itertuples():
        log_z = np.log(np.exp(rewards / row.lam).mean())
        best = np.exp(rewards / row.lam - log_z) / len(rewards)
        assert row.reverse_kl == pytest.approx(row.expected_cost / row.lam + log_z, abs=1e-9)
        if row.method == "exact":
            assert (row.log_z, row.log_z_kind) == (pytest.approx(log_z), "exact")
            assert row.expected_reward == pytest.approx(best @ rewards)
            assert row.control_cost == pytest.approx(best @ np.log(best * len(rewards)))
        elif row.method == "passive":
            assert row.expected_cost == pytest.approx(-rewards.mean())
            assert row.forward_kl == pytest.approx(best @ np.log(best * len(rewards)))
        else:
            assert row.log_z_kind == "Bethe estimate"
    assert table["converged"].notna().tolist() == (table["method"] == "bp").tolist()


def test_seconds_time_the_method_and_not_its_score(monkeypatch):
    clock = [1.0]

    def taking(seconds, function):
        def slowed(*given, **options):
            clock[0] += seconds
            return function(*given, **options)

        return slowed

    compare(PAIR, 1.0, "passive", 1)  # loads the kernels, which the real clock times
    monkeypatch.setattr(sweep, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(methods, "passive_policy", taking(3, passive_policy))
    monkeypatch.setattr(tasks, "evaluate", taking(40, evaluate))
    table = compare(PAIR, 1.0, ["passive", uniform], 1, jobs=1)
    np.testing.assert_equal(table["seconds"].to_numpy(), [3, np.nan])


@pytest.mark.parametrize("limits", [{}, {"work_limit": 1e8, "memory_limit": "1GB"}])
def test_a_worker_solves_the_reference_once_for_each_lam(monkeypatch, limits):
    solved, real = [], reference.ExactSolution.__init__

    def counted(self, policy):
        solved.extend([policy.lam] * (policy.problem == game))
        real(self, policy)

    game = PAIR.replace(stag_reward=4 + len(limits))
    monkeypatch.setattr(reference.ExactSolution, "__init__", counted)
    compare(game, [0.5, 1, 2], ["bp", "passive", "ce"], 2, floors=True, jobs=1, **BRIEF, **limits)
    assert solved == [0.5, 1, 2]


def test_a_worker_knows_a_general_problem_again_in_the_next_task():
    one, other = (Problem(np.eye(2), [0], 1, [StateReward({0: reward})]) for reward in (1, 2))
    first, second, third = (
        tasks.task_reference(pickle.loads(pickle.dumps(problem)), 1.0, Limits())
        for problem in (one, one, other)
    )
    assert second is first
    assert (second.solution.log_z, third.solution.log_z) == pytest.approx((1, 2))


def test_a_dask_worker_reads_its_own_default_memory_limit(monkeypatch):
    def on_a_small_worker(waiting, client):
        sent = pickle.dumps(waiting)
        monkeypatch.setenv("KLCONTROL_MEMORY_LIMIT", "10kB")
        yield from ((key, task()) for key, task in pickle.loads(sent).items())

    monkeypatch.setenv("KLCONTROL_MEMORY_LIMIT", "1GB")
    monkeypatch.setattr(sweep, "cluster_client", MagicMock())
    monkeypatch.setattr(sweep, "on_cluster", on_a_small_worker)
    with pytest.warns(UserWarning, match="exact is left out.*10 [kK]B"):
        compare("duo", 1.0, ["exact", uniform], 1, scheduler="a stand-in")


def test_a_row_depends_only_on_its_own_labels_and_can_be_trained_again():
    wide = compare("duo", [0.3, 1.0], ["reinforce", "ce-distributed"], 3, rng=4, **BRIEF)
    narrow = compare("duo", 1.0, "CE", 2, control="distributed", rng=4, **BRIEF)
    same = wide.query("method == 'ce-distributed' and lam == 1 and seed < 2")
    pd.testing.assert_frame_equal(untimed(same), untimed(narrow))
    assert wide["reverse_kl"].nunique() == len(wide)

    game, row = StagHunt.load("duo"), narrow.iloc[1]
    fit = train(game, 1.0, "ce", "distributed", rng=int(row["train_rng"]), **BRIEF)
    assert evaluate(fit.policy, game, 1.0).reverse_kl == row["reverse_kl"]


def test_workers_do_not_change_the_results(monkeypatch):
    monkeypatch.setattr("comparisons.sweep._SECONDS_OF_TRIAL", 0)
    monkeypatch.setattr("comparisons.sweep._SECONDS_ALONE", 0)
    names = ["bp", "reinforce", "ce-distributed", "natural"]
    one, two = (compare("duo", [0.2, 1], names, 2, jobs=jobs, **BRIEF) for jobs in (1, 2))
    pd.testing.assert_frame_equal(untimed(one), untimed(two), check_exact=True)


def test_own_policies_are_scored_by_name(tmp_path):
    game, lock = StagHunt.load("duo"), threading.Lock()

    def unpicklable(t, positions):
        with lock:
            return uniform(t, positions)

    fit = train(game, 1.0, rng=0, **BRIEF)
    fit.policy.save(tmp_path / "saved.npz")
    policies = {"locked": unpicklable, "saved": tmp_path / "saved.npz"}
    table = compare(game, 1.0, [uniform], 1, policies=policies).set_index("method")
    expected = [evaluate(policy, game, 1.0).forward_kl for policy in (uniform, uniform, fit.policy)]
    assert table["forward_kl"].to_dict() == dict(zip(["uniform", *policies], expected, strict=True))


def test_a_method_that_cannot_fit_is_left_out_with_its_reason():
    game = StagHunt.load("field-path").replace(horizon=12)
    with pytest.warns(UserWarning, match="is left out") as warned:
        table = compare(game, 1.0, ["exact", "ce", "passive"], 1, samples=50, reference="exact")
    assert len(warned) == 2
    assert set(table.attrs["left_out"]) == {"exact", "ce"}
    assert table["method"].tolist() == ["passive"]
    assert table["reverse_kl"].isna().all()
    assert np.isfinite(table["expected_cost"]).all()
    with pytest.raises(TooLargeError, match="no method fits"):
        compare("field", 1.0, "ce")


def test_a_general_problem_gets_a_report_and_is_told_from_another(tmp_path):
    def problem(reward):
        return Problem([[0.5, 0.5], [0.1, 0.9]], [0], 1, [StateReward({1: reward})])

    table = compare(problem(1.0), 1.0, seeds=1, out=tmp_path)
    assert table["method"].tolist() == ["exact", "bp", "passive", "natural", "z-learning"]
    assert table["log_z"][0] == pytest.approx(np.log(0.5 + 0.5 * np.e))
    assert "<img" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match="differs in game"):
        compare(problem(2.0), 1.0, seeds=1, out=tmp_path)


def test_a_changed_policy_is_a_different_run(tmp_path, monkeypatch):
    monkeypatch.setattr("comparisons.comparing.report.write_report", lambda *_: None)
    compare(PAIR, 1.0, [], 1, policies={"mine": uniform}, out=tmp_path)
    compare(PAIR, 1.0, [], 1, policies={"mine": lambda t, x: uniform(t, x)}, out=tmp_path)
    changed = {"mine": lambda t, x: uniform(t, x) * [0, 0, 0, 2.5, 2.5]}
    with pytest.raises(ValueError, match="differs in policies: 'mine'"):
        compare(PAIR, 1.0, [], 1, policies=changed, out=tmp_path)


def test_floors_lie_under_their_learners():
    table = compare("duo", 1.0, ["bp", "ce", "ce-distributed"], 1, floors=True, **BRIEF)
    assert table["floor_class"].tolist() == ["independent", "centralized", "distributed"]
    assert (table["floor_forward_kl"] <= table["forward_kl"]).all()
    ax = plot_comparison(table, "forward_kl", ax=new_figure()[1][0, 0])
    drawn = [line.get_ydata()[0] for line in ax.lines if line.get_label().startswith("least")]
    assert drawn == table["floor_forward_kl"].tolist()


def test_inexact_numbers_are_marked():
    table = compare(PAIR, 1.0, ["exact", "bp"], 1)
    assert legend(summary_table(table, [1.0])) == []
    inexact = {"exact": False, "reverse_kl_kind": "estimate", "forward_kl_kind": "lower bound"}
    table.loc[1, [*inexact, "converged"]] = [*inexact.values(), False]
    summary = summary_table(table, [1.0])
    marked = summary.iloc[1]
    assert (marked["method"], marked["reverse KL"][0], marked["forward KL"][0]) == ("bp †", *"~≥")
    assert len(legend(summary)) == 3
    ax = plot_comparison(table, "forward_kl", ax=new_figure()[1][0, 0])
    assert {"lower bound", "not converged"} <= set(ax.get_legend_handles_labels()[1])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"lam": [1.0, 0]}, "positive"),
        ({"lam": float("nan")}, "positive"),
        ({"lam": []}, "empty"),
        ({"methods": ["reinforse"]}, "did you mean 'reinforce'"),
        ({"methods": []}, "nothing to compare"),
        ({"control": "central"}, "unknown control"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": 10**9}, "limit"),
        ({"rollouts": 0}, "rollouts"),
        ({"vision": -1}, "vision"),
        ({"jobs": 0}, "jobs"),
        ({"memory_limit": "lots"}, "memory limit"),
        ({"policies": {"ce": uniform}}, "name of its own"),
        ({"policies": {"logits": lambda t, x: 9 * uniform(t, x)}}, "policy logits"),
    ],
)
def test_bad_arguments_are_refused_before_a_folder_is_made(tmp_path, arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        compare("duo", out=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()

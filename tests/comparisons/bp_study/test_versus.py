import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from enumeration import enumerate_game
from scipy import stats

from comparisons.bp_study.design import Design, Games, paper_game
from comparisons.bp_study.versus import measures, tasks
from comparisons.bp_study.versus.report import versus_sections
from comparisons.reports.page import Table
from klcontrol import Solution
from klcontrol.solvers.monte_carlo.solution import MonteCarloSolution

LAM = 0.5
TINY = Design(0, (), (Games(2, 3, 3, 1),), (LAM,), iterations=2, rollouts=50, samples=50)
SAMPLED = replace(TINY, reference_work=1.0)


def run(design):
    rows = {"versus": [], "cliques": []}
    for key, task in tasks.versus_tasks(design, 0).items():
        rows[key.split()[0]] += task()
    return pd.DataFrame(rows["versus"]), pd.DataFrame(rows["cliques"])


def shown_tables(versus, cliques):
    blocks = [block for part in versus_sections(versus, cliques, TINY) for block in part.blocks]
    return [block.frame for block in blocks if isinstance(block, Table)]


@pytest.fixture(scope="module")
def truth():
    return measures.named(run(TINY)[0])


def test_the_exact_reference_is_used_where_it_fits(truth):
    best = measures.references(truth)
    assert (set(best.method), set(measures.scored(truth).reference)) == ({"exact"}, {"exact"})
    for row, error in zip(best.itertuples(), measures.bethe_errors(truth).error, strict=True):
        game = paper_game(2, 3, row.layout_rng).replace(horizon=3, cost=row.cost)
        log_z = enumerate_game(game).log_z(LAM)
        bethe = truth[(truth.method == "bp") & (truth.cost == row.cost)].log_z.item()
        assert (row.log_z, row.se, error) == pytest.approx((log_z, 0, bethe - log_z), abs=1e-9)


def test_monte_carlo_gives_the_same_kls_within_its_error(truth):
    versus = measures.named(run(SAMPLED)[0])
    assert set(measures.references(versus).method) == {"monte-carlo"}
    found, true = (measures.scored(t).query("method == 'bp'") for t in (versus, truth))
    assert (found.se > 0).all()
    assert (abs(found.reverse_kl - true.reverse_kl) < 4 * found.se).all()


@pytest.mark.parametrize(("doubt", "shortfall"), [("it froze", 0), (None, 2)])
def test_a_reference_in_doubt_gives_only_bounds_and_is_named(truth, doubt, shortfall, monkeypatch):
    def spoil(self, policy, error, _, real=MonteCarloSolution.__init__):
        real(self, policy, error, doubt)
        low = self.log_z - shortfall  # which only the better policies can show
        Solution.__init__(self, self.problem, self.lam, low, self.limits)

    monkeypatch.setattr(MonteCarloSolution, "__init__", spoil)
    versus, cliques = run(SAMPLED)
    rows = measures.scored(named := measures.named(versus))
    assert set(rows.reverse_kl_kind) == {"bounds"}
    found, true = rows.query("method == 'bp'"), measures.scored(truth).query("method == 'bp'")
    assert ((found.low <= true.reverse_kl) & (true.reverse_kl <= found.high + 1e-9)).all()
    assert measures.bethe_errors(named).error.isna().all()
    _, counts, doubted, *_ = shown_tables(versus, cliques)
    counts = counts.set_index(counts.columns[0]).loc[["bounds only", "Monte Carlo"]]
    assert counts.to_numpy().tolist() == [["1", "1"], ["0", "0"]]
    assert doubted.note.str.contains("has not converged").tolist() == [True, True]


def kls(method, end, path, **more):
    costs = ["end"] * len(end) + ["path"] * len(path)
    where = {"hunters": 2, "layout": [*range(len(end)), *range(len(path))], "cost": costs}
    score = {"reverse_kl": [*end, *path], "reverse_kl_se": 0.0, "reverse_kl_kind": "exact"}
    return pd.DataFrame(where | {"lam": 1.0, "method": method} | score | more)


def gains_of(*learners):
    table = pd.concat([kls("passive", [10] * 4, [100] * 4), *learners], ignore_index=True)
    return measures.learners_gains(measures.scored(measures.named(table)))


def test_path_cost_is_judged_from_paired_layouts():
    end, path = [1.0, 3.0, 6.0, 9.0], [0.5, 2.4, 5.6, 8.3]
    gains = gains_of(kls("natural", end, path), kls("ce-distributed", [1] * 4, [50, 51, 52]))
    assert gains[["layouts", "closer", "further"]].to_numpy().tolist() == [[4, 4, 0], [3, 0, 3]]
    assert gains.nats[0] == pytest.approx(
        (-0.55, *stats.ttest_rel(path, end).confidence_interval())
    )
    assert [effect.verdict(0, False) for effect in gains.nats] == ["holds", "fails"]
    assert gains.share[1].value == pytest.approx(0.49 - 0.9)


@pytest.mark.parametrize(
    ("most", "verdict"), [(2.1, "holds"), (30, "undecided"), (math.inf, "undecided")]
)
def test_a_verdict_must_hold_at_both_ends_of_a_range(most, verdict):
    ranges = {
        "reverse_kl_kind": ["exact"] * 7 + ["bounds"],
        "reverse_kl_lower": [np.nan] * 7 + [1.9],
        "reverse_kl_upper": [np.nan] * 7 + [most],
    }
    gains = gains_of(kls("natural", [5] * 4, [2, 2.1, 1.9, np.nan], **ranges))
    assert (gains.layouts[0], gains.nats[0].verdict(0, False)) == (4, verdict)


def test_the_interval_holds_those_of_both_ends():
    rows = kls("natural", [0.0] * 3, [5.0, 5.1, 5.2])
    rows = rows.assign(low=rows.reverse_kl, high=[0, 0, 0, 5.0, 5.1, 9.0])
    widest = stats.ttest_1samp([5.0, 5.1, 9.0], 0).confidence_interval()
    assert measures.path_less_end(rows)[1:] == pytest.approx(widest)

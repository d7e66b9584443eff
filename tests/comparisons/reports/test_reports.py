import base64
import csv
import io
import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from comparisons import compare, evaluate, plot_comparison
from comparisons.plots.comparison import MEASURES
from comparisons.plots.style import label_text, new_figure, plot_curve, plot_regimes, shared_legend
from comparisons.plots.trajectories import plot_trajectories
from comparisons.reports.page import Bullets, Chart, Section, Table, write_joined_page, write_page
from comparisons.run_folder import open_run
from comparisons.terminal import table_text
from comparisons.text import csv_text, plain, strict_json
from klcontrol import StagHunt, passive_policy

AWKWARD = "_<script>$\\bad{$ [red]\x1b[2J猎"


def test_json_is_strict():
    value = {"a": [math.inf, -np.inf, np.nan], "b": np.array([1.5, np.inf]), "c": np.bool_(True)}
    parsed = json.loads(strict_json(value), parse_constant=pytest.fail)
    assert parsed == {"a": ["inf", "-inf", None], "b": [1.5, "inf"], "c": True}


@given(st.text(st.sampled_from("=+-@ \t\r\n\";,a1'"), min_size=1))
def test_csv_cells_are_never_formulas(name):
    text = csv_text(pd.DataFrame({"method": [name], "cost": [-1.5]}))
    _, (cell, cost) = csv.reader(io.StringIO(text))
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert cell.replace("'", "") == plain(name).replace("'", "")
    assert cost == "-1.5"


def test_terminal_tables_show_names_as_they_are():
    text = table_text(["name", "x"], [[AWKWARD, "1"], ["two\nlines", "22"]])
    assert "[red]\\x1b[2J" in text
    assert "\x1b" not in text
    assert len(text.splitlines()) == 4


def test_a_page_is_self_contained_and_keeps_names_as_text(tmp_path):
    figure, axes = new_figure()
    axes[0, 0].plot([0, 1], label=label_text(AWKWARD))
    shared_legend(figure)
    assert len(figure.legends[0].get_texts()) == 1
    table = Table(pd.DataFrame({AWKWARD: [AWKWARD]}), AWKWARD)
    blocks = [AWKWARD, Bullets([AWKWARD]), table, Chart("line", figure, AWKWARD)]
    with open_run(tmp_path, {}) as top, open_run(tmp_path / "part", {}) as folder:
        own = write_page(folder, AWKWARD, AWKWARD, [Section(AWKWARD, blocks)])
        joined = write_joined_page(top, "All", ["part", "absent"])
    for page in (own.read_text(encoding="utf-8"), joined.read_text(encoding="utf-8")):
        assert "<script" not in page
        assert "\x1b" not in page
        assert page.count("&lt;script&gt;") >= 9
        (source,) = re.findall(r'src="([^"]*)"', page)
        assert b"<svg" in base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))
    assert (tmp_path / "part/figures/line.pdf").read_bytes().startswith(b"%PDF")


def test_a_curve_shows_means_and_marks_infinity():
    table = pd.DataFrame({"lam": [1, 1, 2, 2], "kl": [1.0, 3.0, 1.0, np.inf]})
    line, infinite = plot_curve(table, "kl", ax=new_figure()[1][0, 0]).lines
    np.testing.assert_array_equal(line.get_ydata(), [2.0, np.nan])
    assert list(infinite.get_xdata()) == [2]


def test_regime_shares_stack_to_one():
    table = pd.DataFrame({"lam": [1, 1, 2, 2], "regime": ["payoff", "risk", "risk", "none"]})
    bars = plot_regimes(table, ax=new_figure()[1][0, 0]).patches
    assert [list(bar.get_data().values[::2]) for bar in bars] == [[0.5, 0], [1, 0.5], [1, 1]]


def test_trajectories_are_drawn_with_columns_across_and_rows_down():
    game = StagHunt((2, 5), 2, [(0, 3)], hares=[(1, 4)], walls=[(1, 0)])
    ax = plot_trajectories(game, [[(0, 3)], [(0, 4)], [(1, 4)]], ax=new_figure()[1][0, 0])
    (line,) = ax.collections[-2].get_segments()
    np.testing.assert_array_equal(line.round(), [(3, 0), (4, 0), (4, 1)])
    assert ax.yaxis_inverted()


def drawn_lines(table, measure):
    ax = plot_comparison(table, measure, ax=new_figure()[1][0, 0])
    return {line.get_label(): list(line.get_ydata()) for line in ax.lines}


@pytest.fixture(scope="module")
def scores():
    game = StagHunt.load("duo")
    return pd.DataFrame(
        evaluate(passive_policy(game), game, lam, exact=exact, rng=0).summary()
        | {"method": method, "lam": lam}
        for method, exact in (("summed", True), ("sampled", False))
        for lam in (1, 2)
    )


@pytest.mark.parametrize("measure", [name for name in MEASURES if name != "seconds"])
def test_scores_are_plotted_as_they_come(scores, measure):
    lines = drawn_lines(scores, measure)
    assert lines["summed"] + lines["sampled"] == list(scores[measure])
    assert "BP not converged" not in lines
    assert {"sampled estimate", "lower bound"} & set(lines)
    assert set(drawn_lines(scores[:2], measure)) == {"summed"}


def test_a_comparison_plot_needs_only_three_columns(scores):
    needed, full = ["method", "lam", "reverse_kl"], drawn_lines(scores, "reverse_kl")
    for column in ("exact", "reverse_kl_kind", "reverse_kl_se"):
        assert drawn_lines(scores.drop(columns=column), "reverse_kl")["sampled"] == full["sampled"]
    assert set(drawn_lines(scores[needed], "reverse_kl")) == {"summed", "sampled"}
    assert "sampled estimate" in drawn_lines(scores[[*needed, "reverse_kl_se"]], "reverse_kl")
    for column in needed:
        with pytest.raises(ValueError, match=f"no column '{column}'"):
            plot_comparison(scores.drop(columns=column))


def test_a_comparison_plot_takes_tables_as_pandas_leaves_them(scores):
    expected = list(scores["reverse_kl"][:2])
    for table in (
        scores.convert_dtypes(),
        scores.astype(object),
        scores.astype({"method": "category"}).set_axis([0] * 4),
        scores.assign(converged=None, floor_class="stationary", floor_reverse_kl=1.0),
        scores.to_dict("records"),
    ):
        assert drawn_lines(table, "reverse_kl")["summed"] == expected
    assert drawn_lines(scores.assign(method=[1, 1, 2, 2]), "reverse_kl")["1"] == expected
    assert drawn_lines(scores.assign(reverse_kl=None), "reverse_kl") == {}


def test_a_floor_is_named_for_what_it_minimises():
    table = compare("duo", 0.3, ["bp"], 1, floors=True, jobs=1)
    for measure in ("reverse_kl", "forward_kl"):
        assert drawn_lines(table, measure) == {
            "bp": list(table[measure]),
            "least forward KL: independent agents": list(table[f"floor_{measure}"]),
        }

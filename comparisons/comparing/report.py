"""The report of a comparison."""

import html
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import pandas as pd
from matplotlib.artist import setp
from matplotlib.figure import Figure

from comparisons.comparing.results import Comparison
from comparisons.grading.reference import BY_MONTE_CARLO
from comparisons.grading.score import NATS_A_STEP, kl_unit
from comparisons.methods import LEARNER_NAMES, training_game
from comparisons.plots.comparison import plot_comparison
from comparisons.plots.learning import plot_learning_curves
from comparisons.plots.style import (
    BANDS,
    LINEAR_BELOW,
    PAGE_WIDTH,
    label_text,
    mark_transition,
    new_figure,
    plot_regimes,
    shared_legend,
)
from comparisons.plots.trajectories import plot_trajectories
from comparisons.reports.page import Block, Bullets, Chart, Section, Table, write_page
from comparisons.reports.summaries import (
    approximations,
    count_range,
    few_lams,
    legend,
    regime_shares,
    summary_table,
)
from comparisons.run_folder import REPORT, RunFolder
from klcontrol import StagHunt, presets

_REGIMES = "Payoff goes for a stag, risk settles for hares, and none reaches no prey."
_NO_BOUND = "On the left it is no bound: other policies of the class may have a lower reverse KL."
_LEAST_FOUND = (
    "The left shows the least reverse KL that a search of the class found instead; results.csv "
    "says where that is certain."
)
_MOST_LAMS_LISTED = 100  # a longer table is better read from results.csv
_SMALL_GRID, _MOST_ACROSS = 8, 7  # cells a side, and grids in a row, that a page shows legibly


def write_report(comparison: Comparison, folder: RunFolder) -> None:
    """Write ``report.html`` and its figures."""
    keys = folder.settings["game"]
    game = StagHunt(**keys) if isinstance(keys, dict) else None
    sections = [
        Section("Summary", _summary(comparison)),
        Section("Distance from the optimum", _distances(comparison)),
    ]
    if "step" in comparison.table:
        sections.append(Section("Learning curves", _learning(comparison)))
    if game is not None and comparison.table["regime"].notna().any():
        sections.append(Section("Regimes", _regimes(comparison, game)))
    elif game is not None:
        when = "in a step of the long run" if game.endless else "at the last step"
        caption = f"The chance that some stag is caught {when}. {BANDS}"
        chart = Chart("stag-probability", partial(_curves, comparison, "stag_probability"), caption)
        sections.append(Section("Stags", [chart]))
    title, lead = f"KL control on {_name(folder, game)}", _setting(comparison, folder, game)
    write_page(folder, title, lead, sections, comparison.failed)


def _earlier_text(folder: RunFolder, pattern: str) -> str:
    """Version 0.1.0 gave a problem's name and size in its report alone."""
    page = (folder.path / REPORT).read_text("utf-8", "replace") if folder.holds(REPORT) else ""
    return html.unescape(found[1]) if (found := re.search(pattern, page)) else ""


def _name(folder: RunFolder, game: StagHunt | None) -> str:
    name = folder.settings.get("name") or _earlier_text(folder, "<h1>KL control on (.*?)</h1>")
    equal = (preset for preset in presets() if StagHunt.load(preset) == game)
    return name or next(equal, "a stag hunt" if game else "a problem")


def _setting(comparison: Comparison, folder: RunFolder, problem: StagHunt | None) -> str:
    settings, lams = folder.settings, comparison.lams
    if problem is None and "agents" in settings:
        horizon = settings["horizon"]  # or the criterion that takes its place
        length = f"no horizon ({horizon})" if isinstance(horizon, str) else f"horizon {horizon}"
        text = f"Agents: {settings['agents']}; {length}."
    elif problem is None:
        text = _earlier_text(folder, r"(Agents: \d+; horizon \d+\.)")
    else:
        text = problem.description()
    span = f"{len(lams)} values of λ from {min(lams):g} to {max(lams):g}"
    seeds = comparison.final.groupby(["method", "lam"], as_index=False).size()
    everywhere = len(seeds) == len(lams) * comparison.table["method"].nunique()
    text += " Each method is graded at " if everywhere else " Methods are graded at some or all of "
    text += f"{span}." if len(lams) > 1 else f"λ = {lams[0]:g}."
    if trained := seeds["size"][seeds["method"].isin(LEARNER_NAMES)].tolist():
        text += (
            f" Built-in learners get {settings['iterations']:,} iterations of "
            f"{settings['rollouts']:,} rollouts; seeds: {count_range(trained)}."
        )
    cut = {
        training_game(method, problem, settings.get("train_horizon")).horizon
        for method in seeds["method"].unique()
        if problem and problem.endless and method in LEARNER_NAMES
    }
    if cut - {math.inf}:
        text += f" Those that need a horizon are trained on {min(cut)} steps, and graded without."
    own = {name for request in folder.requests for name in request.get("learners", ())}
    if trained := seeds["size"][seeds["method"].isin(own)].tolist():
        text += f" Your learners set their own budgets; seeds: {count_range(trained)}."
    return text


def _summary(comparison: Comparison) -> Iterator[Block]:
    table, lams = comparison.final, comparison.lams
    if comparison.transition:
        yield comparison.transition["text"]
    if cautions := comparison.cautions():
        yield Bullets(cautions)
    if len(shares := regime_shares(table)):
        yield Table(shares, "Each method's regimes over all λ and seeds. " + _REGIMES)
    summary = summary_table(table, few_lams(lams))
    rate = (unit := kl_unit(table)) == NATS_A_STEP
    over = "in the long run, and costs are of one step" if rate else "over whole joint trajectories"
    meaning = (
        f"Means over seeds. KL is in {unit}, {over}. The cost is C(p) = λ KL(p ‖ q) − E[reward]."
    )
    meaning += " A learner counts by its last checkpoint." * ("step" in table)
    marks = [f"{line}." for line in legend(summary)]
    yield Table(summary, " ".join([meaning, *approximations(table), *marks]))
    if len(few_lams(lams)) < len(lams) <= _MOST_LAMS_LISTED:
        everything = summary_table(table, lams)
        yield Table(everything, "; ".join(["Every λ", *legend(everything)]), folded=True)
    noted = table[table["note"].fillna("") != ""].drop_duplicates("method")
    if len(noted):
        notes = noted[["method", "lam", "note"]].rename(columns={"lam": "λ"})
        yield Table(
            notes, "Notes on the scores (each method's first; all are in results.csv)", True
        )


def _distances(comparison: Comparison) -> Iterator[Block]:
    table = comparison.final
    if table["reference"].notna().any():
        caption = f"KL between each method's trajectories and p*'s. {BANDS} The axis is linear "
        caption += f"below {LINEAR_BELOW}; ∞ marks an infinite KL."
        if (table["reference"] == BY_MONTE_CARLO).any():
            caption += " p* is a Monte Carlo estimate, so KLs within its error are as good as 0."
        if "floor_class" in table:
            members = table.groupby("floor_class", sort=False)["method"].unique()
            classes = [f"{name} for {' and '.join(methods)}" for name, methods in members.items()]
            caption += (
                " Each broken black line scores one policy, the one with the least forward KL in a "
                f"class: {'; '.join(classes)}. On the right that is a floor under the class. "
            )
            caption += _LEAST_FOUND if "floor_least_reverse_kl" in table else _NO_BOUND
        yield Chart("kl", partial(_curves, comparison, "reverse_kl", "forward_kl"), caption)
    else:
        yield "There is no reference, and so no KL. Cost ranks policies as reverse KL would."
    timed = ["seconds"] if table["seconds"].notna().any() else []
    caption = "The cost that each policy really incurs, of which p*'s is the least possible"
    caption += ", and the time taken to get the policy, without compilation." if timed else "."
    yield Chart("cost", partial(_curves, comparison, "expected_cost", *timed), caption)


def _learning(comparison: Comparison) -> Iterator[Block]:
    table = comparison.table
    lams = few_lams(sorted(set(table["lam"][table["step"].notna()])))
    graded = table["reference"].notna().any()
    measures = ("reverse_kl", "forward_kl") if graded else ("expected_cost",)
    caption = (
        "Each checkpoint against the steps of the game played in training. A step moves all agents "
        "once, so a built-in learner's iteration is rollouts × horizon steps; your own learners' "
        f"steps are as they state them. {BANDS} Dotted lines are methods without checkpoints."
    )
    if (table["method"].isin(LEARNER_NAMES) & table["step"].isna()).any():
        caption += " --checkpoints N (checkpoints=N) gives the built-in learners curves too."
    yield Chart("learning", partial(_learning_figure, table, lams, measures), caption)


def _learning_figure(table: pd.DataFrame, lams: Sequence[float], measures: Sequence[str]) -> Figure:
    # Values of λ stand side by side with a row for each measure, unless there is only one.
    rows, columns = (len(measures), len(lams)) if len(lams) > 1 else (1, len(measures))
    width, graded = PAGE_WIDTH if columns > 1 else 4.8, "reverse_kl" in measures
    figure, axes = new_figure(rows, columns, height=2.1 * rows + 0.8, width=width)
    for ax, (measure, lam) in zip(axes.flat, product(measures, lams), strict=True):
        plot_learning_curves(table, measure, lam=lam, ax=ax)
    if len(lams) > 1:
        setp(axes[:, 1:], ylabel="")
        setp(axes[:-1], xlabel="")
        setp(axes[1:], title="")
        for row in axes if graded else ():
            setp(row, ylim=max((ax.get_ylim() for ax in row), key=lambda ends: ends[1]))
    return shared_legend(figure, 4 if columns > 1 else 3)


def _regimes(comparison: Comparison, game: StagHunt) -> Iterator[Block]:
    rules = " or ".join(comparison.final["regime_rule"].dropna().unique())
    yield Chart(
        "regimes",
        partial(_regime_figure, comparison),
        "The share of seeds in each regime. A policy is payoff if its greedy path (rule: "
        f"{rules}) catches a stag in its best state, else risk if a hunter is on a hare there.",
    )
    yield Chart(
        "stag-probability",
        partial(_curves, comparison, "stag_probability"),
        f"The chance that some stag is caught at the last step. {BANDS} It can be low while the "
        "regime is still payoff, because the label follows only the most probable moves.",
    )
    if comparison.pictures:
        yield Chart(
            "trajectories",
            partial(_trajectories, comparison, game),
            "Trajectories at the ends of the range of λ, for learners of their first seed. Bold "
            "lines are the greedy path, which decides the regime; faint lines are samples. Each "
            "hunter has a colour, starts at a ring and ends at a dot.",
        )


def _curves(comparison: Comparison, *measures: str) -> Figure:
    wide = len(measures) > 1
    figure, axes = new_figure(1, len(measures), height=3.1, width=PAGE_WIDTH if wide else 4.8)
    for ax, measure in zip(axes[0], measures, strict=True):
        plot_comparison(comparison.table, measure, ax=ax)
        if measure != "seconds":
            mark_transition(ax, comparison.label_flip)
    return shared_legend(figure, 4 if wide else 3)


def _regime_figure(comparison: Comparison) -> Figure:
    groups = list(comparison.final.groupby("method", sort=False))
    columns = min(len(groups), 3)
    rows = -(-len(groups) // columns)
    width = max(PAGE_WIDTH * columns / 3, 4.0)
    figure, axes = new_figure(rows, columns, height=1.35 * rows + 0.45, width=width, sharey=True)
    for ax, (method, runs) in zip(axes.flat, groups, strict=False):
        plot_regimes(runs, ax=ax)
        mark_transition(ax, comparison.label_flip)
        stuck = "" if runs["converged"].all() else " (not converged at some λ)"
        ax.set_title(label_text(method) + stuck)
    for ax in axes.flat[len(groups) :]:
        ax.remove()
    setp(axes[:, 0], ylabel="share of seeds")
    return shared_legend(figure)


def _trajectories(comparison: Comparison, game: StagHunt) -> Figure:
    pictures, drawn = comparison.pictures, dict[str, list[float]]()
    for method, lam in pictures:
        drawn.setdefault(method, []).append(lam)
    ends = {method: sorted({min(lams), max(lams)}) for method, lams in drawn.items()}
    methods, panels = list(ends), max(map(len, ends.values()))
    # Small grids stand side by side with a row for each λ; large ones get a row for each method.
    across = max(game.shape) <= _SMALL_GRID and len(methods) <= _MOST_ACROSS
    rows, columns = (panels, len(methods)) if across else (len(methods), panels)
    side = min(PAGE_WIDTH / columns, 1.9 if across else 3.2)
    tall = side * min(max(game.shape[0] / game.shape[1], 0.3), 1.5)
    width = max(side * columns, 3.2)
    figure, axes = new_figure(rows, columns, height=(tall + 0.3) * rows + 0.3, width=width)
    first = comparison.final.query("seed == 0").set_index(["method", "lam"])
    regimes, unconverged = first["regime"].to_dict(), first["converged"].fillna(True).eq(False)
    for m, method in enumerate(methods):
        line = axes[:, m] if across else axes[m]
        for ax in line[len(ends[method]) :]:
            ax.remove()
        for ax, lam in zip(line, ends[method], strict=False):
            picture = pictures[method, lam]
            plot_trajectories(game, picture["samples"], highlight=picture["greedy"], ax=ax)
            name = label_text(method) + " (not converged)" * bool(unconverged[method, lam])
            ax.set_title(f"{name}\nλ = {lam:g}: {regimes[method, lam]}", fontsize=7.5)
    return shared_legend(figure)

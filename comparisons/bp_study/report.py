"""The report of the BP study. Every statement in it is computed from the run."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from comparisons.bp_study import figures
from comparisons.bp_study.tasks import (
    CENTRALIZED_HUNTERS,
    PAPER_HORIZON,
    PAPER_ROUNDS,
    PICTURED_GAMES,
    VERSUS_CELLS,
    VERSUS_HORIZON,
    VERSUS_METHODS,
    Design,
)
from comparisons.grading.score import EXACT, LOWER_BOUND, vouched_for
from comparisons.reports.page import Block, Chart, Section, Table, write_page
from comparisons.run_folder import RunFolder
from comparisons.text import number
from comparisons.thesis.estimates import Estimate, mean
from klcontrol.model.problem import UNCERTIFIED

_BANDS = "Lines are means over the layouts, and bands hold the middle 80% of them."
_NEAR_ONE = (0.5, 2.0)  # the λ that count as near 1
_GAINS = {"closed": "share of the walk's KL removed", "nats": "nats closer to p*"}


def write_report(tables: dict[str, pd.DataFrame], design: Design, folder: RunFolder) -> None:
    """Write the folder's ``report.html``."""
    versus = tables["versus"]
    left_out = versus.get("left_out", pd.Series(np.nan, versus.index)).notna()
    scored = versus[~left_out & versus.reverse_kl.notna()].astype({"reverse_kl": float})
    layouts, cliques = tables["layouts"], tables["cliques"]
    lead = (
        "Kappen, Gómez and Opper control ten hunters by loopy BP. Here their experiments stand "
        "beside the exact solution. BP's log Z is the Bethe estimate; no KL is computed from it."
    )
    claim = "Does path cost make inference harder and sampling easier?"
    sections = [
        Section("The paper's pictures", _pictures(tables["pictures"])),
        Section("Random layouts across λ", _layouts(layouts, design)),
        *([Section("Does p* change near λ = 1?", _bend(layouts))] * _has_paper_setup(layouts)),
        Section("BP against sampling", _versus(scored, len(versus) - len(scored), design)),
        Section(claim, _path_cost(scored, cliques, design)),
    ]
    write_page(folder, "Belief propagation against the truth", lead, sections)


def _has_paper_setup(layouts: pd.DataFrame) -> bool:
    """Version 0.1 stored no reward curves, and ran ten moves from starts drawn anywhere."""
    return "exact_variance" in layouts


def _kl_text(rows: pd.DataFrame, direction: str = "reverse") -> str:
    """The mean KL of some rows, marked if it is sampled or only a bound."""
    kinds = rows[f"{direction}_kl_kind"]
    sign = "≥ " if (kinds == LOWER_BOUND).any() else "" if (kinds == EXACT).all() else "≈ "
    unsettled = "†" if rows.converged.eq(False).any() else ""
    return f"{sign}{number(round(vouched_for(rows, f'{direction}_kl').mean(), 9), 2)}{unsettled}"


def _interval(found: Estimate) -> str:
    return f"{number(found.low)} to {number(found.high)}"


def _time_text(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.1 else f"{seconds * 1e3:.0f} ms"


def _pictures(pictures: pd.DataFrame) -> Iterator[Block]:
    approximate = pictures[pictures.method != "exact"]
    table = pd.DataFrame(
        {
            "game": approximate.game,
            "λ": approximate.lam,
            "method": approximate.method,
            "exact log Z": approximate.exact_log_z,
            "Bethe error": approximate.log_z_error.round(9),
            "marginal error": approximate.marginal_error.round(9),
            "KL(p‖p*)": [_kl_text(approximate.loc[[k]]) for k in approximate.index],
            "KL(p*‖p)": [_kl_text(approximate.loc[[k]], "forward") for k in approximate.index],
            "regime": approximate.regime,
            "p*'s regime": approximate.exact_regime,
        }
    )
    lines = "Bold lines follow the most probable moves; faint ones are samples. KL is KL(p‖p*)."
    lines += " A ? marks a regime whose moves are the best found, not certified."
    for count, game in zip(("Two", "Ten"), PICTURED_GAMES, strict=True):
        draw = partial(figures.trajectories, pictures, game)
        yield Chart(f"{count.lower()}-hunters", draw, f"{count} hunters. {lines}")
    yield Table(
        table,
        "The marginal error is the largest total variation distance over hunters and "
        "steps. ≈ is sampled, ≥ a lower bound, † not converged.",
    )


def _layouts(layouts: pd.DataFrame, design: Design) -> Iterator[Block]:
    columns: dict[str, Any] = {
        "converged": ("converged", "mean"),
        "median rounds": ("iterations", "median"),
        "Bethe error": ("log_z_error", "mean"),
        "largest": ("log_z_error", "max"),
        "marginal error": ("marginal_error", "mean"),
        "KL(p‖p*)": ("reverse_kl", "mean"),
        "KL(p*‖p)": ("forward_kl", "mean"),
        "same regime": ("agrees", "mean"),
    }
    runs = layouts.assign(agrees=layouts.regime == layouts.exact_regime, λ=layouts.lam)
    table = runs.groupby(["hunters", "λ"], as_index=False).agg(**columns)
    converged = layouts[layouts.converged]
    worst = converged.iloc[int(converged.log_z_error.abs().argmax())]
    count = layouts.get("exact_regime_rule", pd.Series()).eq(UNCERTIFIED).sum()
    unsure = f" In {count} runs, p*'s most probable moves are not certified."
    setup = "ten moves"
    if _has_paper_setup(layouts):
        setup = f"{PAPER_HORIZON} moves, starts and prey on distinct cells, "
        setup += f"at most {PAPER_ROUNDS} rounds of BP"
    yield (
        f"{design.layouts} layouts for each size, with {setup}, a stag for every "
        "two hunters, two hares for each, rewards of 10 and 2, and end cost. BP converged in "
        f"{len(converged)} of {len(layouts)} runs. Among those, its log Z was up to "
        f"{worst.log_z_error:+.3g} nats off ({worst.hunters} hunters, λ = {worst.lam:g}). All "
        "errors and KLs here are exact." + (unsure if count else "")
    )
    caption = f"{_BANDS} Rounds are averaged over the runs that converged."
    yield Chart("log-z-and-rounds", partial(figures.paper_sweep, layouts), caption)
    yield Chart("bp-errors", partial(figures.paper_errors, layouts), f"BP against p*. {_BANDS}")
    yield Table(table, "Means over the layouts", folded=True)


def bend_checks(layouts: pd.DataFrame) -> pd.DataFrame:
    """Whether p* changes near λ = 1 because of the stags, for each number of hunters.

    The mean Var(r)/λ² must peak there, inside the range of λ. The same layouts without stags must
    stay below that peak, and have their own at a lower λ.
    """
    rows = []
    for hunters, table in layouts.groupby("hunters"):
        means = table.groupby("lam")[["exact_variance", "stagless_variance"]].mean()
        lam, stagless_lam = means.idxmax()
        peak = table[table.lam == lam]
        excess = mean(peak.exact_variance - peak.stagless_variance)
        placed = _NEAR_ONE[0] <= lam <= _NEAR_ONE[1] and lam > stagless_lam
        verdict = excess.verdict(0, True) if placed else "fails"
        rows.append(
            {
                "hunters": hunters,
                "peak at λ": lam,
                "height": peak.exact_variance.mean(),
                "without stags there": peak.stagless_variance.mean(),
                "95% interval of the gap": _interval(excess),
                "without stags, peak at λ": stagless_lam,
                "verdict": verdict if means.index[0] < lam < means.index[-1] else "undecided",
            }
        )
    return pd.DataFrame(rows)


def _bend(layouts: pd.DataFrame) -> Iterator[Block]:
    yield (
        "The paper reads a change of regime off BP's ∂(−log Z)/∂λ, which is E[r]/λ². That "
        "falls steeply in any game, so it decides nothing. Var(r)/λ², the rate at which reward "
        "is lost as λ rises, peaks where p* changes most. The claim holds if its mean peaks "
        f"between λ = {_NEAR_ONE[0]:g} and {_NEAR_ONE[1]:g}, at a higher λ than in the same "
        "layouts without stags, and the whole interval over layouts lies above those there."
    )
    yield Table(bend_checks(layouts))
    caption = f"Above, the paper's quantity. {_BANDS}"
    yield Chart("bend", partial(figures.paper_bend, layouts), caption)


def _versus(scored: pd.DataFrame, missing: int, design: Design) -> Iterator[Block]:
    rows = [
        {"cost": cost, "λ": lam, "hunters": hunters}
        | {
            method.removesuffix("-distributed"): (
                f"{_kl_text(own)} ({_time_text(own.seconds.mean())})"
            )
            for method in VERSUS_METHODS
            if len(own := group[group.method == method])
        }
        for (cost, lam, hunters), group in scored.groupby(["cost", "lam", "hunters"])
    ]
    yield (
        f"Random layouts, {design.versus_layouts} for each number of hunters, with about "
        f"{VERSUS_CELLS} cells a hunter and "
        f"T = {VERSUS_HORIZON}, so that p* is known under both costs. Learners get "
        f"{design.iterations} × {design.rollouts:,} rollouts. They use distributed control, and "
        f"with {CENTRALIZED_HUNTERS} hunters centralized control too. The time is that to get the "
        "policy; for bp-coordinated, which reruns BP as it plays, it includes one trajectory."
        + (f" {missing} runs did not fit and are left out." if missing else "")
    )
    yield Chart(
        "bp-versus-sampling",
        partial(figures.versus, scored),
        f"Mean reverse KL against compute time. Markers grow with the hunters, from "
        f"{min(design.versus_hunters)} to {max(design.versus_hunters)}; squares are "
        "centralized learners. The table says which values are sampled.",
    )
    yield Table(
        pd.DataFrame(rows),
        "Mean KL(p‖p*) in nats and mean time; learners are distributed. ≈ is sampled, ≥ a "
        "lower bound, † has a run that did not converge.",
    )


def path_cost_checks(scored: pd.DataFrame, cliques: pd.DataFrame) -> pd.DataFrame:
    """Path cost less end cost, paired by layout, for each measure of the thesis's claim."""

    def gain(table: pd.DataFrame, column: str) -> Estimate:
        paired = table.pivot_table(column, ["hunters", "layout"], "cost")
        paired = paired.reindex(columns=["end", "path"])
        return mean((paired.path - paired.end).dropna())

    # Plans beyond pricing have cliques of at least 2^50, so this understates path cost's effect.
    cliques = cliques.assign(bits=np.log2(cliques.largest_clique.replace(np.inf, 2.0**50)))
    checks = {
        ("inference is harder", f"log₂ largest clique, T = {horizon}"): gain(table, "bits")
        for horizon, table in cliques.groupby("horizon")
    }
    keys = ["hunters", "layout", "cost", "lam"]
    walk = scored[scored.method == "passive"].set_index(keys).reverse_kl
    for method in (name for name in VERSUS_METHODS if name.endswith("-distributed")):
        own = scored[scored.method == method].set_index(keys).reverse_kl
        # Doing worse than the walk counts as no gain, or a walk close to p* would swamp the mean.
        closed = (1 - own / walk[walk > 1e-6]).clip(lower=0)
        gains = pd.DataFrame({"closed": closed, "nats": -own}).reset_index()
        learner = method.removesuffix("-distributed")
        for column, what in _GAINS.items():
            checks["sampling is easier", f"{learner}: {what}"] = gain(gains, column)
    rows = [(*key, e.value, _interval(e), e.verdict(0, True)) for key, e in checks.items()]
    return pd.DataFrame(rows, columns=["claim", "measure", "path − end", "95% interval", "verdict"])


def _path_cost(scored: pd.DataFrame, cliques: pd.DataFrame, design: Design) -> Iterator[Block]:
    yield (
        "The thesis says so. Path cost collects several times the reward, which scales every "
        "KL, so a distributed learner is measured twice: by the share of the random walk's "
        "reverse KL that it removes (0 if it does worse), and by its reverse KL itself. Each "
        "layout is played under both costs, and averaged over λ. A claim holds or fails if "
        "the whole interval over layouts is on one side of zero."
    )
    yield Table(path_cost_checks(scored, cliques))
    caption = f"The largest clique of the exact plan, on {design.layouts} layouts for each "
    caption += f"number of hunters. {_BANDS}"
    yield Chart("clique-sizes", partial(figures.cliques, cliques), caption)

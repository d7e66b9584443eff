"""The report of the BP study. Every statement in it is computed from the run."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from comparisons.bp_study import figures
from comparisons.bp_study.design import PAPER_HORIZON, Design
from comparisons.bp_study.tasks import PAPER_ROUNDS, PICTURED_GAMES
from comparisons.bp_study.versus.report import interval_text, versus_sections
from comparisons.grading.score import EXACT, LOWER_BOUND, vouched_for
from comparisons.reports.page import Block, Chart, Section, Table, write_page
from comparisons.run_folder import RunFolder
from comparisons.text import number
from comparisons.thesis.estimates import mean
from klcontrol.model.problem import UNCERTIFIED

_BANDS = "Lines are means over the layouts, and bands hold the middle 80% of them."
_NEAR_ONE = (0.5, 2.0)  # the λ that count as near 1


def write_report(tables: dict[str, pd.DataFrame], design: Design, folder: RunFolder) -> None:
    """Write the folder's ``report.html``."""
    lead = (
        "Kappen, Gómez and Opper control ten hunters by loopy BP. Here their experiments stand "
        "beside p*. BP's log Z is the Bethe estimate; no KL is computed from it."
    )
    sections = [Section("The paper's pictures", _pictures(tables["pictures"]))]
    if design.layouts:
        sections.append(Section("Random layouts across λ", _layouts(tables["layouts"], design)))
        if _has_paper_setup(tables["layouts"]):
            sections.append(Section("Does p* change near λ = 1?", _bend(tables["layouts"])))
    sections += versus_sections(tables["versus"], tables["cliques"], design)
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
                "95% interval of the gap": interval_text(excess),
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

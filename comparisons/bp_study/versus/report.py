"""The sections on BP against sampling. Every statement in them is computed from the run."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from comparisons.bp_study.design import Design
from comparisons.bp_study.versus import figures, measures
from comparisons.grading.reference import BY_EXACT
from comparisons.reports.page import Block, Chart, Heading, Section, Table
from comparisons.text import number
from comparisons.thesis.estimates import Estimate

_HEADS = {"lam": "λ"}


def versus_sections(versus: pd.DataFrame, cliques: pd.DataFrame, design: Design) -> list[Section]:
    """Return the comparison, its references, and the verdicts on path cost."""
    versus, cliques = measures.named(versus), measures.clique_bits(measures.named(cliques))
    claim = "Does path cost make inference harder and sampling easier?"
    return [
        Section("BP against sampling", _comparison(versus, design)),
        Section("The references, and BP's log Z", _references(versus)),
        Section(claim, _path_cost(measures.scored(versus), cliques)),
    ]


def interval_text(found: Estimate) -> str:
    """Write an estimate's interval."""
    return f"{number(found.low)} to {number(found.high)}"


def _by_game(
    rows: pd.DataFrame, cells: Callable[[pd.DataFrame], dict[str, str]]
) -> Iterator[Table]:
    """A table for each game, with a column of ``cells`` for each cost and λ."""
    for game, own in rows.groupby("game", observed=True):
        cases = own.groupby(["cost", "lam"])
        table = pd.DataFrame(
            {f"{cost} cost, λ = {lam:g}": cells(case) for (cost, lam), case in cases}
        )
        yield Table(table.reset_index(names=str(game)))


def _mean_kls(case: pd.DataFrame) -> dict[str, str]:
    return {str(name): _mean_kl_text(own) for name, own in case.groupby("method", sort=False)}


def _mean_kl_text(rows: pd.DataFrame) -> str:
    """The mean KL on these very layouts, with the error of measuring it, and the mean time."""
    low, high = (number(round(rows[end].mean(), 9)) for end in ("low", "high"))
    se, seconds = np.linalg.norm(rows.se) / len(rows), rows.seconds.mean()
    text = f"{low} to {high}" if low != high else f"{low} ± {se:.2g}" if se > 0 else low
    time = f"{seconds:.1f} s" if seconds >= 0.1 else f"{seconds * 1e3:.0f} ms"
    return f"{text}{'†' * bool(rows.converged.eq(False).any())} ({time})"


def _comparison(versus: pd.DataFrame, design: Design) -> Iterator[Block]:
    policies = measures.scored(versus)
    counts = versus.groupby("game", observed=True).layout.nunique()
    missing = versus.reindex(columns=["left_out"]).left_out.count()
    yield (
        "Random layouts, each played under both costs: "
        f"{'; '.join(f'{count} with {game}' for game, count in counts.items())}. Learners get "
        f"{design.iterations} × {design.rollouts:,} rollouts. The time is that to get the policy; "
        "for bp-coordinated, which reruns BP as it plays, it includes one trajectory."
        + (f" {missing} runs did not fit and are left out." if missing else "")
    )
    yield Chart(
        "bp-versus-sampling",
        partial(figures.kl_against_time, policies),
        "Mean reverse KL against compute time. Markers grow with the games. A bar is the range of "
        "a mean that is known only within bounds, and its marker is at the lower one.",
    )
    yield (
        "The tables give the mean KL(p‖p*) in nats, and the mean time; passive is the random walk. "
        "± is the standard error from sampling and from the references, not the spread over "
        "layouts. A mean is a range if a reference has not converged, or if events too rare for "
        "the sample could carry half of a KL. † has a run of BP that did not converge."
    )
    yield from _by_game(policies, _mean_kls)


def _reference_cells(case: pd.DataFrame) -> dict[str, str]:
    exact, errors = case.method == BY_EXACT, case.error[case.converged].round(9)
    sampled = case.se[case.trusted & ~exact]
    cells = {
        "exact": exact.sum(),
        "Monte Carlo": len(sampled),
        "its largest standard error": sampled.max(),
        "bounds only": (~case.trusted).sum(),
        "BP converged": case.converged.sum(),
        "median size of the Bethe error": errors.abs().median(),
        "lowest Bethe error": errors.min(),
        "highest Bethe error": errors.max(),
    }
    return {name: number(value) for name, value in cells.items()}


def _references(versus: pd.DataFrame) -> Iterator[Block]:
    best = measures.references(versus).merge(
        measures.bethe_errors(versus), on=measures.CASE, suffixes=("_reference", "")
    )
    yield (
        "p* is exact where that is cheap. Elsewhere one Monte Carlo run serves all λ of a layout. "
        "If it has not converged, its estimate is not used, and KLs come from certain bounds on "
        "log Z. The tables count the layouts by their reference; versus.csv has a row for each. "
        "The Bethe error is BP's log Z less the reference's, where both converged."
    )
    yield from _by_game(best, _reference_cells)
    if len(doubted := best[~best.trusted]):
        table = doubted[[*measures.CASE, "low", "high", "bethe", "converged", "note"]]
        heads = {
            "low": "log Z at least",
            "high": "at most",
            "bethe": "BP's",
            "converged": "BP converged",
        }
        yield Table(table.rename(columns=_HEADS | heads), "The references that did not converge")


def _judged(name: str, effect: Estimate, above: bool) -> dict[str, float | str]:
    verdict = effect.verdict(0, above)
    return {name: effect.value, "95% interval": interval_text(effect), "verdict": verdict}


def _path_cost(policies: pd.DataFrame, cliques: pd.DataFrame) -> Iterator[Block]:
    yield (
        "The thesis says both. Each effect is a mean over layouts of path cost less end cost, with "
        "Student's interval. A claim holds or fails if the whole interval is on one side of zero, "
        "and is undecided otherwise. Where a KL is only known to lie in a range, the interval "
        "covers both its ends. The intervals are not adjusted for their number."
    )
    rows = [
        {"game": game} | _judged("path − end", measures.path_less_end(own, "bits", "bits"), True)
        for game, own in cliques.groupby("game", observed=True)
    ]
    yield Heading("Inference is harder")
    yield Table(pd.DataFrame(rows), "The rise in log₂ of the exact plan's largest clique")
    yield Chart("clique-sizes", partial(figures.clique_sizes, cliques), "A dot for each layout.")
    gains = measures.learners_gains(policies)
    labels = gains[["game", "lam", "method", "layouts"]].rename(columns=_HEADS)
    nats = pd.DataFrame([_judged("path − end", effect, False) for effect in gains.nats])
    yield Heading("Sampling is easier, in nats")
    yield Table(
        labels.join(gains[["closer", "further"]]).join(nats),
        "The claim is that KL(p‖p*) falls. Closer and further count the layouts on "
        "which path cost leaves the learner so.",
    )
    yield Chart(
        "paired-kls",
        partial(figures.paired_kls, policies),
        "A dot for each layout and learner. Below the diagonal, path cost leaves the learner "
        "closer to p*. A line from a dot is the range of a KL that is known only within bounds.",
    )
    yield Heading("Sampling is easier, relative to the random walk")
    yield Table(
        labels.join(pd.DataFrame([_judged("path − end", effect, True) for effect in gains.share])),
        "The claim is a rise in the share of the walk's KL that the "
        "learner removes (0 if it does worse). This allows for path cost's larger rewards.",
    )

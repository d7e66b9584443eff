"""The sections on BP against sampling. Every statement in them is computed from the run."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from comparisons.bp_study.design import Design
from comparisons.bp_study.versus import figures, measures
from comparisons.bp_study.versus.tasks import METHODS
from comparisons.grading.reference import BY_EXACT
from comparisons.reports.page import Block, Chart, Section, Table
from comparisons.text import number
from comparisons.thesis.estimates import Estimate

_GROUPS = ["game", "cost", "lam"]
_HEADS = {"lam": "λ", "passive": "random walk", "natural": "natural (centralized)"}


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
        f"{'; '.join(f'{count} of {game}' for game, count in counts.items())}. Learners get "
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
    rows = [
        dict(zip(_GROUPS, key, strict=True))
        | {name: _mean_kl_text(own) for name in METHODS if len(own := case[case.method == name])}
        for key, case in policies.groupby(_GROUPS, observed=True)
    ]
    yield Table(
        pd.DataFrame(rows).rename(columns=_HEADS),
        "Mean KL(p‖p*) in nats, and mean time. ± is the standard error from sampling and from the "
        "references, not the spread over layouts. A mean is a range if a reference has not "
        "converged, or if events too rare for the sample could carry half of a KL. † has a run of "
        "BP that did not converge.",
    )


def _references(versus: pd.DataFrame) -> Iterator[Block]:
    best = measures.references(versus).merge(
        measures.bethe_errors(versus), on=measures.CASE, suffixes=("_reference", "")
    )
    rows = []
    for key, case in best.groupby(_GROUPS, observed=True):
        exact, errors = case.method == BY_EXACT, case.error[case.converged].round(9)
        sampled = case.se[case.trusted & ~exact]
        rows.append(
            dict(zip(_GROUPS, key, strict=True))
            | {"exact": exact.sum(), "Monte Carlo": len(sampled), "largest se": sampled.max()}
            | {"bounds only": (~case.trusted).sum(), "BP converged": case.converged.sum()}
            | {"Bethe error: median size": errors.abs().median(), "mean size": errors.abs().mean()}
            | {"lowest": errors.min(), "highest": errors.max()}
        )
    yield (
        "p* is exact where that is cheap. Elsewhere one Monte Carlo run serves all λ of a layout. "
        "If it has not converged, its estimate is not used, and KLs come from certain bounds on "
        "log Z. versus.csv has a row for each reference."
    )
    yield Table(
        pd.DataFrame(rows).rename(columns=_HEADS),
        "Layouts by their reference, and the largest standard error of log Z. The Bethe error is "
        "BP's log Z less the reference's, over the layouts on which both converged.",
    )
    if len(doubted := best[~best.trusted]):
        bethe = versus[versus.method == "bp"].set_index(measures.CASE).log_z.rename("BP's log Z")
        table = doubted.join(bethe, on=measures.CASE)
        table = table[[*measures.CASE, "low", "high", "BP's log Z", "note"]]
        heads = _HEADS | {"low": "log Z at least", "high": "at most"}
        yield Table(table.rename(columns=heads), "The references that did not converge")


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
    yield Table(pd.DataFrame(rows), "Inference is harder: log₂ of the exact plan's largest clique")
    yield Chart("clique-sizes", partial(figures.clique_sizes, cliques), "A dot for each layout.")
    gains = measures.learners_gains(policies)
    labels = gains[["game", "lam", "method", "layouts"]].rename(columns=_HEADS)
    nats = pd.DataFrame([_judged("path − end", effect, False) for effect in gains.nats])
    yield Table(
        labels.join(gains[["closer", "further"]]).join(nats),
        "Sampling is easier, in nats: KL(p‖p*) falls. Closer and further count the layouts on "
        "which path cost leaves the learner so.",
    )
    yield Chart(
        "paired-kls",
        partial(figures.paired_kls, policies),
        "A dot for each layout and learner. Below the diagonal, path cost leaves the learner "
        "closer to p*. A line from a dot is the range of a KL that is known only within bounds.",
    )
    yield Table(
        labels.join(pd.DataFrame([_judged("path − end", effect, True) for effect in gains.share])),
        "Sampling is easier, relative to the random walk: the share of the walk's KL that the "
        "learner removes (0 if it does worse) rises. This allows for path cost's larger rewards.",
    )

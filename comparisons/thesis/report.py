"""The report of the reproduction. Figures 1 to 12 have the numbers of the thesis's own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import pandas as pd
from matplotlib.figure import Figure

from comparisons.plots.style import BANDS
from comparisons.reports.page import Block, Chart, Heading, Section, Table, write_page
from comparisons.run_folder import RunFolder
from comparisons.text import number
from comparisons.thesis import figures
from comparisons.thesis.conclusions import Conclusion
from comparisons.thesis.design import NAMES, RATE_FACTORS, TRAINING_SET_SIZE
from comparisons.thesis.estimates import last_crossing, mean
from comparisons.thesis.questions.report import question_sections
from comparisons.thesis.results import Results, where
from comparisons.thesis.tasks import GAMES
from comparisons.tournaments import GAMES_PER_MATCH


def write_report(results: Results, conclusions: Sequence[Conclusion], folder: RunFolder) -> None:
    """Write ``report.html`` and its figures."""
    design = results.design
    rates = ", ".join(
        f"{rate:g} for {control} {NAMES[method]}"
        for (method, control), rate in results.rates.items()
    )
    lead = (
        f"{len(where(results.policies, study='thesis')):,} policies on the two-hunter game of "
        f"Requena's 2017 thesis: 2 controls × 2 learners × 2 costs × {len(design.lams)} values of "
        f"λ × {design.seeds} seeds, each trained for {design.iterations:,} iterations of "
        f"{design.rollouts:,} rollouts. The learning rates are {rates}. The thesis's "
        f"measures are means over {GAMES:,} sampled games; the KLs and regimes are exact."
    )
    sections = [
        Section("Do the six conclusions hold?", _verdicts(results, conclusions)),
        Section("The game and the features", _setup(results)),
        Section(
            "Centralized control", chain(_learning(results), _control(results, "centralized", 6))
        ),
        Section("Distributed control", _control(results, "distributed", 9)),
        Section("The tournament", _tournament(results)),
        Section("Beyond the thesis", _beyond(results)),
        *question_sections(results.answers),
    ]
    write_page(folder, "The thesis, against the exact optimum", lead, sections)


def _chart(count: int, name: str, caption: str, draw: Callable[..., Figure], *of: object) -> Chart:
    return Chart(f"{count:02}-{name}", partial(draw, *of), caption, f"Figure {count}")


def _verdicts(results: Results, conclusions: Sequence[Conclusion]) -> Iterator[Block]:
    yield Table(
        pd.DataFrame(
            {"": c.number, "conclusion": c.claim, "verdict": c.verdict}
            | {f"rates × {factor:g}": c.verdict_with(factor) for factor in RATE_FACTORS}
            | {"depends on the rate": "yes" if c.depends_on_rate else "not seen"}
            for c in conclusions
        ),
        "A check holds or fails only if its whole 95% interval is on one side of the threshold; "
        "otherwise it is undecided. A conclusion holds if all its checks do, holds in part if some "
        "hold and some fail, and fails in part if some fail and the rest are undecided. It depends "
        "on the rate if a check holds at one learning rate and fails at another. The other rates "
        f"have {results.design.side_seeds} seeds each.",
    )
    yield (
        "The thesis says that a hunter earns 1.5 to 2 in a tournament game, with path cost at low "
        "λ, and that “almost all” policies win their match, read here as nine in ten. “Sharp” and "
        "“consistently” mean four policies in five, and a plain statement more than half. It "
        "judges optimality by the regime; the bound on the KL is ours. Shares and means are over "
        "all the λ concerned. "
        "Intervals are Wilson's for shares of policies, Student's over seeds for "
        "differences, and the wider of the two for shares of matches."
    )
    for c in conclusions:
        rows = [
            {"check": check.what, "claimed": f"{'>' if check.above else '<'} {check.threshold:g}"}
            | {"found (95%)": str(check.estimate), "verdict": check.verdict}
            | {
                f"rates × {factor:g}": number(round(c.checks[factor][k].estimate.value, 2))
                for factor in RATE_FACTORS
            }
            for k, check in enumerate(c.checks[1.0])
        ]
        depends = "; depends on the learning rate" * c.depends_on_rate
        yield Heading(f"{c.number}. {c.claim}: {c.verdict}{depends}")
        yield Table(pd.DataFrame(rows))
    yield Heading("Where CE changes regime")
    caption = "The last λ at which the share of payoff policies falls through ½, interpolated, "
    yield Table(_transitions(results), caption + "with a bootstrap interval over seeds.")


def _transitions(results: Results) -> pd.DataFrame:
    rows = []
    for cost, flip in results.flips.items():
        row = {"cost": cost, "p*": number(flip)}
        trained = where(results.policies, study="thesis", method="ce", cost=cost)
        for control, runs in trained.groupby("control"):
            payoff = runs.pivot(index="seed", columns="lam", values="regime") == "payoff"
            found = last_crossing(payoff)
            row[f"{control} CE (95%)"] = "nowhere" if pd.isna(found.value) else str(found)
        rows.append(row)
    return pd.DataFrame(rows)


def _setup(results: Results) -> Iterator[Block]:
    caption = (
        "The game: two hunters, four hares worth 1, a stag worth 3, and four steps. The start "
        "cells are inferred from the thesis's text. Beside it, p* with end cost: its greedy "
        "path in bold, and samples."
    )
    yield _chart(1, "game", caption, figures.game_figure, results)
    yield _chart(2, "basis", "The nine radial basis functions on the cells.", figures.basis_figure)
    yield _chart(3, "vision", "What each hunter sees from its start.", figures.vision_figure)


def _learning(results: Results) -> Iterator[Block]:
    caption = "The size of the update of θ at each iteration. Each line is one seed."
    yield _chart(4, "convergence", caption, figures.convergence_figure, results)
    caption = "The share of moves that end on prey while CE learns with path cost, a line a seed. "
    caption += "No prey is within one move, so 0.75 is the most possible."
    yield _chart(5, "prey", caption, figures.prey_figure, results)


def _control(results: Results, control: str, first: int) -> Iterator[Block]:
    action = "joint move" if control == "centralized" else "move of one hunter (for p*, given "
    action += "the moves of the hunters before it)" * (control != "centralized")
    caption = f"How deterministic the policies are. An action is a {action}. {BANDS}"
    yield _chart(first, f"{control}-actions", caption, figures.probability_figure, results, control)
    caption = f"Rewards. The dotted lines are the best reward along the greedy path. {BANDS}"
    yield _chart(first + 1, f"{control}-rewards", caption, figures.reward_figure, results, control)
    caption = "The share of policies whose greedy path catches the stag (payoff), a hare (risk) "
    caption += "or nothing. Left of the vertical line p* is payoff; right of it, risk."
    yield _chart(first + 2, f"{control}-regimes", caption, figures.regime_figure, results, control)


def _tournament(results: Results) -> Iterator[Block]:
    caption = (
        f"Each distributed policy plays a match of {GAMES_PER_MATCH} random games against the "
        "random walk. All four steps are scored, whichever cost it was trained with. p* solves "
        "each game anew for the team's reward, with full sight, and plays fewer matches. It gives "
        "up reward to save control cost, so at large λ a learned policy can earn more."
    )
    yield _chart(12, "tournament", caption, figures.tournament_figure, results)
    caption = (
        "The tournament with path cost: rewards, and how often a stag is caught. A set of games "
        f"is {TRAINING_SET_SIZE} from the tournament's generator, drawn apart from those played."
    )
    yield _chart(13, "stags", caption, figures.stag_figure, results)
    caption = (
        "The tournament with path cost: rewards with 95% intervals, and shares of matches won. "
        "The thesis has a reward of 1.5 to 2 at "
        "low λ, and almost all matches won. It starts from θ ~ N(0, 2²), and what one game does "
        "not correct of that start stays in the policy."
    )
    yield Table(_by_start(results), caption)


def _by_start(results: Results) -> pd.DataFrame:
    lams, starts = results.design.sparse_lams, {"thesis": "N(0, 2²)", "zero": "0"}
    matches = where(results.matches, cost="path")
    matches = matches[matches["study"].isin(starts) & matches["lam"].isin(lams)]
    return pd.DataFrame(
        {"learner": NAMES[str(method)], "first θ": starts[str(study)]}
        | {f"reward at λ = {lams[0]:g}": str(mean(where(played, lam=lams[0])["reward"]))}
        | {f"won at {lam:g}": number(where(played, lam=lam)["match_won"].mean()) for lam in lams}
        for (method, study), played in matches.groupby(["method", "study"])
    )


def _beyond(results: Results) -> Iterator[Block]:
    for count, control in enumerate(("centralized", "distributed"), start=14):
        caption = (
            f"How far the {control} policies are from p*. {BANDS} The dashed line is the policy "
            "with the least forward KL among those with the thesis's features: a floor under "
            "REINFORCE and CE on the right, and no bound on the left. The natural learner has "
            f"richer features, and {results.design.side_seeds} seeds."
        )
        yield _chart(count, f"{control}-kl", caption, figures.kl_figure, results, control)
    yield Table(_reverse_kls(results), "Mean reverse KL in nats, with its 95% interval.", True)
    caption = (
        "The learned weights with path cost, averaged over seeds. Centralized: the logit of both "
        "hunters standing on a cell, less its mean. Distributed: the weight of a hare at each "
        "place around the cell moved to, which is the centre; a stag counts double."
    )
    yield _chart(16, "weights", caption, figures.weights_figure, results)
    caption = "The share of policies in the payoff regime, by multiple of the learning rate."
    yield _chart(17, "learning-rates", caption, figures.rate_figure, results, "payoff")
    caption = "The mean reverse KL, by multiple of the learning rate."
    yield _chart(18, "learning-rates-kl", caption, figures.rate_figure, results, "reverse_kl")


def _reverse_kls(results: Results) -> pd.DataFrame:
    policies = results.policies[results.policies["study"].isin(["thesis", "natural"])]
    return pd.DataFrame(
        {"control": control, "cost": cost, "learner": NAMES[str(method)]}
        | {
            f"λ = {lam:g}": str(mean(where(runs, lam=lam)["reverse_kl"]))
            for lam in results.design.sparse_lams
        }
        for (control, cost, method), runs in policies.groupby(["control", "cost", "method"])
    )

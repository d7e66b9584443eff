"""The report's sections on the open questions. What they claim, an interval of the run decides."""

from collections.abc import Iterator, Mapping
from functools import partial

import pandas as pd

from comparisons.reports.page import Block, Bullets, Chart, Section, Table
from comparisons.thesis.design import NAMES
from comparisons.thesis.estimates import Estimate, mean
from comparisons.thesis.questions import figures
from comparisons.thesis.questions.figures import learner_name, set_name
from comparisons.thesis.questions.tasks import GRADED_GAMES, LAM, LEAST_STAGS
from comparisons.thesis.results import where
from comparisons.thesis.tasks import GAMES

_MOST = 0.5  # of p*'s stags
_BARS = "Points are means over seeds, and bars their 95% intervals."
_LEARNER = ["control", "method"]


def question_sections(answers: Mapping[str, pd.DataFrame]) -> list[Section]:
    """Return a section for each question that the run has rows on."""
    sections = {
        "teams": ("Do larger teams learn the stags?", _teams),
        "generalisation": ("What do vision and the training games change?", _generalisation),
        "endless": ("Do the thesis's policies play the endless hunt?", _endless),
    }
    return [
        Section(title, blocks(answers[study]))
        for study, (title, blocks) in sections.items()
        if study in answers
    ]


def gain(rows: pd.DataFrame, over: pd.DataFrame, column: str) -> Estimate:
    """By how much a column is greater in some rows than in others, paired by seed."""
    return mean((rows.set_index("seed")[column] - over.set_index("seed")[column]).dropna())


def _said(estimate: Estimate, threshold: float, above: str, below: str, neither: str) -> str:
    return {"holds": above, "fails": below}.get(estimate.verdict(threshold, above=True), neither)


def _by_learner(table: pd.DataFrame, column: str, across: str, heading: str) -> pd.DataFrame:
    return pd.DataFrame(
        {"policy": learner_name(method, control)}
        | {heading.format(at): str(mean(some[column])) for at, some in rows.groupby(across)}
        for (control, method), rows in table.groupby(_LEARNER)
    )


def _teams(teams: pd.DataFrame) -> Iterator[Block]:
    largest = where(teams, hunters=teams["hunters"].max())
    yield (
        "The thesis's game with path cost is grown to a team, with as many cells and prey for each "
        f"hunter, at λ = {LAM:g}. Each of {teams['seed'].nunique()} seeds has a random layout of "
        f"each size, on which p* catches at least {LEAST_STAGS:g} stags at the last step. The "
        "rates of REINFORCE and CE are divided by half the hunters, whose steps add up. With "
        f"{teams['hunters'].max()} hunters, p* catches {largest['optimal_stags'].mean():.2g} stags "
        "on average, and:"
    )
    lines = []
    for (control, method), rows in largest[largest["method"] != "passive"].groupby(_LEARNER):
        share = mean(rows["stag_share"])
        said = _said(share, _MOST, "over half", "under half", "not clearly over half")
        name = learner_name(method, control)
        lines.append(f"The {name} policy catches {share} times as many, which is {said}.")
    yield Bullets(lines)
    caption = f"Stags at the last step, and the KL, each estimated from {GAMES:,} games. {_BARS}"
    yield Chart("19-teams", partial(figures.teams_figure, teams), caption, "Figure 19")
    by_size = partial(_by_learner, teams, across="hunters", heading="{} hunters")
    yield Table(by_size("stag_share"), "Stags as a share of p*'s, with 95% intervals.", True)
    yield Table(by_size("reverse_kl"), "The team's reverse KL in nats, likewise.", True)


def _generalisation(table: pd.DataFrame) -> Iterator[Block]:
    yield (
        f"Distributed policies are trained with path cost at λ = {LAM:g}, all on equally many "
        f"rollouts, and CE from θ = 0. Each of {table['seed'].nunique()} seeds has its own "
        "training games and its own match of the tournament. Changes in a hunter's reward there, "
        "paired by seed, with 95% intervals:"
    )
    (narrow, wide), (few, many) = (table[name].agg(["min", "max"]) for name in ("vision", "games"))
    lines = []
    for method, own in table.groupby("method"):
        changes = {
            f"trained on {set_name(games)}, vision {wide} in place of {narrow}": (
                where(rows, vision=wide),
                where(rows, vision=narrow),
            )
            for games, rows in own.groupby("games")
        } | {
            f"with vision {vision}, {set_name(many)} in place of {set_name(few)}": (
                where(rows, games=many),
                where(rows, games=few),
            )
            for vision, rows in own.groupby("vision")
        }
        for change, pair in changes.items():
            found = gain(*pair, "reward")
            said = _said(found, 0, "helps", "harms", "makes no clear difference")
            lines.append(f"For {NAMES[str(method)]} {change} {said}: {found}.")
    yield Bullets(lines)
    caption = (
        "Play on unseen games, with a line for each set of training games. The KL is exact, and "
        f"the mean over {GRADED_GAMES} more games of two hunters for each seed. {_BARS}"
    )
    draw = partial(figures.generalisation_figure, table)
    yield Chart("20-generalisation", draw, caption, "Figure 20")
    columns = {"reward": "reward", "stag_rate": "games with a stag", "reverse_kl": "reverse KL"}
    means = pd.DataFrame(
        {"learner": NAMES[str(method)], "trained on": set_name(games), "vision": vision}
        | {heading: str(mean(rows[column])) for column, heading in columns.items()}
        for (method, games, vision), rows in table.groupby(["method", "games", "vision"])
    )
    yield Table(means, "The same in numbers, with 95% intervals.", True)


def _endless(endless: pd.DataFrame) -> Iterator[Block]:
    yield (
        f"Policies of {endless['seed'].nunique()} seeds, trained on four steps with path cost, "
        "play that game without end. Each is graded exactly against the p* of the average cost."
    )
    lines = []
    for lam, rows in endless.groupby("lam"):
        walk, sides = where(rows, method="passive"), dict[str, list[str]]()
        for (control, method), own in rows.drop(walk.index).groupby(_LEARNER):
            found = gain(own, walk, "reverse_kl")
            said = _said(found, 0, "Losing more", "Losing less", "Not clearly different")
            sides.setdefault(said, []).append(learner_name(method, control))
        lines.append(
            f"At λ = {lam:g} the random walk loses {walk['reverse_kl'].mean():.3g} nats a step. "
            + " ".join(f"{said}: {', '.join(names)}." for said, names in sorted(sides.items()))
        )
    yield Bullets(lines)
    caption = f"The endless hunt, in the long run. {_BARS}"
    yield Chart("21-endless", partial(figures.endless_figure, endless), caption, "Figure 21")
    rates = _by_learner(endless, "reverse_kl", "lam", "λ = {:g}")
    yield Table(rates, "Reverse KL in nats a step, with 95% intervals.", True)

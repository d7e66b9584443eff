"""Arguments that several commands take, and how their text is read."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from comparisons.text import plain

MAX_LAMS = 10_000
_LAMS_HELP = "λ: a number, a list (0.1,0.5,1), or FIRST:LAST:STEP."
_GAME_HELP = "A preset (duo, field, maze, ...), a TOML or JSON file, or FILE.py:NAME of a Problem."

Game = Annotated[str, Argument(help=_GAME_HELP)]
Lam = Annotated[float, Option("--lam", metavar="L", help="The temperature λ.")]
Lams = Annotated[list[str] | None, Option("--lam", metavar="L", help=_LAMS_HELP)]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
Seed = Annotated[int, Option("--rng", "--seed", help="The seed that all randomness comes from.")]
MemoryLimit = Annotated[
    str | None, Option(metavar="SIZE", help="Such as 4GB. Default: half of the free memory.")
]
WorkLimit = Annotated[
    float | None, Option(metavar="TERMS", help="The most work that an exact plan may take, or inf.")
]
Log = Annotated[bool, Option("--log", help="Your function or table gives log-probabilities.")]
Logits = Annotated[bool, Option("--logits", help="Your function or table gives logits.")]
Samples = Annotated[int | None, Option(help="Trajectories to draw where a score is sampled.")]
Reference = Annotated[
    str | None,
    Option(metavar="KIND", help="exact, monte-carlo or none. Default: exact where affordable."),
]
Control = Annotated[str, Option(help="The learners' control: centralized or distributed.")]
Iterations = Annotated[int, Option(help="Iterations of a learner.")]
Rollouts = Annotated[int, Option(help="Rollouts in each iteration.")]
LearningRate = Annotated[
    float | None, Option(help="Of REINFORCE and CE. Default: each learner's own.")
]
Vision = Annotated[int, Option(help="How many cells a distributed hunter sees each way.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The output folder. Default: one under ./results/.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that the folder holds.")]
Jobs = Annotated[int | None, Option(help="Worker processes. Default: one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]


def loaded_game(source: str) -> Any:
    """Load a game or problem, under a name that is safe to print. Each command checks its kind."""
    from comparisons.problem_sources import load_problem

    game = load_problem(source)
    game.name = plain(game.name)
    return game


def listed(texts: list[str]) -> list[str]:
    """Return the items of an option that may be repeated, and may hold commas."""
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def parsed_lams(texts: list[str] | None) -> list[float] | None:
    """Read ``--lam``. Ranges are counted in decimals, so 0.1:0.3:0.1 ends on exactly 0.3."""
    if texts is None:
        return None
    lams: list[float] = []
    for item in listed(texts):
        try:
            lams += _range(*map(Decimal, item.split(":"))) if ":" in item else [float(item)]
        except (ValueError, TypeError, ArithmeticError):
            raise ValueError(
                f"lam (λ) must be a number, a list such as 0.1,0.5,1 or a rising range such as "
                f"0.1:2:0.1 of at most {MAX_LAMS:,} values; got {item!r}"
            ) from None
    if not lams:
        raise ValueError("lam (λ) is empty; give at least one value")
    return lams


def _range(first: Decimal, last: Decimal, step: Decimal) -> list[float]:
    steps = (last - first) / step
    if step < 0 or not 0 <= steps < MAX_LAMS:
        raise ValueError
    return [float(first + k * step) for k in range(int(steps) + 1)]

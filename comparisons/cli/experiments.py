"""The commands that run many policies: compare, tournament, reproduce and report."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import comparisons
from comparisons.cli import options as takes
from comparisons.cli.running import exit_if_failed, show, working
from comparisons.terminal import table_text
from comparisons.text import number, records
from klcontrol.solvers.table import compared_solvers
from policy_gradient.learners.table import METHODS

_TRY_AGAIN = "The rest is written. The same command tries these again."
_METHODS_HELP = (
    f"Any of {', '.join([*compared_solvers(), 'passive', *METHODS])}, with commas; a learner may "
    "end in -distributed. Default: all that suit the game, but not "
    f"{', '.join(n for n, solver in compared_solvers().items() if not solver.compared_by_default)}."
)
_POLICY_HELP = "Your own: [LABEL=]FILE.py:NAME, a saved policy or a .npy table. May be repeated."
_LEARNER_HELP = "Your own fit(game, lam, rng), as [LABEL=]FILE.py:NAME. May be repeated."


def compare(
    game: takes.Game = "duo",
    lam: takes.Lams = None,
    methods: Annotated[list[str] | None, Option(metavar="LIST", help=_METHODS_HELP)] = None,
    seeds: Annotated[int, Option(help="How often each learner is trained at each λ.")] = 10,
    policy: Annotated[list[str] | None, Option(metavar="SOURCE", help=_POLICY_HELP)] = None,
    learner: Annotated[list[str] | None, Option(metavar="SOURCE", help=_LEARNER_HELP)] = None,
    log: takes.Log = False,
    logits: takes.Logits = False,
    control: takes.Control = "centralized",
    iterations: takes.Iterations = 100,
    rollouts: takes.Rollouts = 2000,
    learning_rate: takes.LearningRate = None,
    vision: takes.Vision = 2,
    train_horizon: Annotated[
        int | None, Option(help="On an endless hunt, the horizon that REINFORCE and CE train on.")
    ] = None,
    checkpoints: Annotated[
        int, Option(help="Policies graded along a built-in learner's curve.")
    ] = 1,
    samples: takes.Samples = None,
    reference: takes.Reference = None,
    floors: Annotated[bool, Option(help="Find the floor of each method's policy class.")] = True,
    reverse_floors: Annotated[
        bool, Option("--reverse-floors", help="Also seek each class's least reverse KL.")
    ] = False,
    memory_limit: takes.MemoryLimit = None,
    work_limit: takes.WorkLimit = None,
    out: takes.Out = None,
    overwrite: takes.Overwrite = False,
    jobs: takes.Jobs = None,
    scheduler: takes.Scheduler = None,
    rng: takes.Seed = 0,
    quiet: takes.Quiet = False,
    as_json: takes.Json = False,
) -> None:
    """Grade methods against p* across λ (0.1 to 2), and write a report."""
    with working(resumable=True):
        from comparisons.comparing.request import GROWING, Request
        from comparisons.comparing.run import run_request
        from comparisons.grading.score import kl_unit
        from comparisons.methods import Budget
        from comparisons.policy_sources import labelled_sources
        from comparisons.reports.summaries import approximations, few_lams, legend, summary_table
        from comparisons.run_folder import REPORT, TABLE, default_folder
        from inference.support.limits import Limits

        options = comparisons.SweepOptions(jobs, scheduler, overwrite, progress=not quiet)
        limits = Limits(memory_limit, work_limit)
        problem, lams = takes.loaded_game(game), takes.parsed_lams(lam)
        names, own = methods and takes.listed(methods), labelled_sources(policy or [])
        budget = Budget(
            iterations,
            rollouts,
            learning_rate,
            vision,
            samples,
            limits,
            checkpoints,
            reference,
            train_horizon,
        )
        learners = labelled_sources(learner or [])
        request = Request(
            problem,
            lams,
            names,
            seeds,
            budget,
            floors,
            rng,
            own,
            log,
            control,
            learners,
            logits,
            reverse_floors,
        )
        out = out or default_folder(
            f"compare-{problem.name}", request.settings(), GROWING, request.objection
        )
        comparison = run_request(request, out, options)
    fields = {
        "game": problem.name,
        "critical_lambda": comparison.transition,
        "left_out": comparison.left_out,
        "failed": comparison.failed,
        "out": out,
        "results": records(comparison.table) if as_json else None,
    }
    summary = summary_table(comparison.final, few_lams(comparison.lams))
    show(
        as_json,
        fields,
        f"{problem.name}: means over seeds ({seeds}); KL to p* in {kl_unit(comparison.table)}",
        table_text(
            list(summary.columns), summary.to_numpy().tolist(), left=2 + ("regime" in summary)
        ),
        "\n".join([*legend(summary), *approximations(comparison.table), *comparison.cautions()]),
        comparison.transition and comparison.transition["text"],
        f"Results: {out / TABLE}\nReport:  {out / REPORT}",
    )
    exit_if_failed(comparison.failed, _TRY_AGAIN)


def tournament(
    policies: Annotated[
        list[str], Argument(help="Saved distributed policies, each as [LABEL=]FILE.")
    ],
    games: Annotated[int, Option(help="Random games in a match.")] = 100,
    matches: Annotated[int, Option(help="Matches that each policy plays.")] = 10,
    rng: takes.Seed = 0,
    as_json: takes.Json = False,
) -> None:
    """Play saved policies against the random walk on random games."""
    with working():
        from comparisons.policy_sources import labelled_sources, load_source

        entrants = {name: load_source(file) for name, file in labelled_sources(policies).items()}
        table = comparisons.tournament(entrants, games, matches, rng=rng)
    means = table.drop(columns="match").groupby("policy", sort=False).mean()
    rows = [[str(name), *map(number, values)] for name, values in means.iterrows()]
    heading = f"Means over {matches * games:,} sampled games; rewards are per hunter and game"
    show(as_json, records(table), heading, table_text(["policy", *means.columns], rows))


def reproduce(
    part: Annotated[str, Option(help="thesis, bp (the paper's experiments) or all.")] = "all",
    quick: Annotated[bool, Option("--quick", help="The same report from fewer seeds.")] = False,
    seeds: Annotated[int | None, Option(help="Thesis part. Default: 100, or 5 if quick.")] = None,
    lam: takes.Lams = None,
    iterations: takes.Iterations = 100,
    rollouts: takes.Rollouts = 2000,
    learning_rate: takes.LearningRate = None,
    out: takes.Out = None,
    overwrite: takes.Overwrite = False,
    jobs: takes.Jobs = None,
    scheduler: takes.Scheduler = None,
    rng: takes.Seed = 0,
    quiet: takes.Quiet = False,
    as_json: takes.Json = False,
) -> None:
    """Rerun the thesis's and the paper's experiments beside p*.

    --seeds, --lam, --iterations, --rollouts and --learning-rate change the thesis part only.
    """
    with working(resumable=True):
        from comparisons.comparing.request import checked_lams
        from comparisons.run_folder import REPORT, default_folder, open_run
        from comparisons.stored_runs import PARTS, report_parts
        from comparisons.sweep import root_seed
        from comparisons.thesis import Design, reproduce_thesis
        from comparisons.thesis.design import QUICK_SEEDS
        from inference.support.errors import unknown

        if (part := part.strip().lower()) not in (*PARTS, "all"):
            raise ValueError(unknown("part", part, (*PARTS, "all")))
        options = comparisons.SweepOptions(jobs, scheduler, overwrite, progress=not quiet)
        if seeds is None:
            seeds = QUICK_SEEDS if quick else Design.seeds
        lams = checked_lams(takes.parsed_lams(lam))
        design = Design(seeds, lams, iterations, rollouts, learning_rate)
        settings = {"command": "reproduce", "quick": quick, "rng": root_seed(rng)} | asdict(design)
        growing = ("seeds", "lams", "quick")  # the bp part guards its own size
        out = out or default_folder("reproduce" + "-quick" * quick, settings, growing)
        conclusions: list[Any] = []
        with open_run(out, settings, overwrite=overwrite, growing=growing) as folder:
            shared: dict[str, Any] = {"options": options, "rng": rng}
            thesis = partial(reproduce_thesis, folder.path / "thesis", design, **shared)
            parts: dict[str, Any] = {
                "thesis": lambda: conclusions.extend(thesis()),
                "bp": partial(comparisons.reproduce_bp, folder.path / "bp", quick=quick, **shared),
            }
            failed = report_parts(folder, parts if part == "all" else {part: parts[part]})
    rows = [
        [f"{c.number}. {c.claim}", c.verdict + "; depends on the rate" * c.depends_on_rate]
        for c in conclusions
    ]
    table = table_text(["the thesis's conclusion", "verdict"], rows, left=2) if rows else ""
    fields = {"conclusions": [c.summary() for c in conclusions], "failed": failed, "out": out}
    show(as_json, fields, table, f"Report: {out / REPORT}")
    exit_if_failed(failed, _TRY_AGAIN)


def report(
    folder: Annotated[Path, Argument(help="A folder of compare or reproduce, of any release.")],
    as_json: takes.Json = False,
) -> None:
    """Rebuild a folder's report from its saved rows, recomputing none."""
    with working():
        from comparisons.run_folder import REPORT
        from comparisons.stored_runs import rebuild_report

        failed = rebuild_report(folder)
    show(as_json, {"failed": failed, "out": folder}, f"Report: {folder / REPORT}")
    exit_if_failed(failed, "The report has the rest.")

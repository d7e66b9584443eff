"""The experiments of Requena's 2017 thesis on the stag hunt, with p* beside every result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

from comparisons.run_folder import RunFolder, open_run
from comparisons.sweep import SweepOptions, root_seed, run_sweep
from comparisons.thesis.conclusions import Conclusion, checks_table, judged
from comparisons.thesis.design import Design as Design
from comparisons.thesis.questions.tasks import question_tasks, warm_up_questions
from comparisons.thesis.report import write_report
from comparisons.thesis.results import gathered, saved_tables
from comparisons.thesis.tasks import Row, tournament_tasks, training_tasks, warm_up
from inference.support.arrays import Rng


def reproduce_thesis(
    out: str | Path,
    design: Design | None = None,
    *,
    options: SweepOptions | None = None,
    rng: Rng = 0,
) -> list[Conclusion]:
    """Run the thesis's experiments into a folder, and return the verdicts on its conclusions.

    The folder gets ``report.html`` and CSV tables. The same call resumes an interrupted run.
    """
    design, options, root = design or Design(), options or SweepOptions(), root_seed(rng)
    settings = {"command": "reproduce thesis", "rng": root} | asdict(design)
    with open_run(out, settings, overwrite=options.overwrite, growing=("seeds", "lams")) as folder:
        design, options = grown(design, folder), replace(options, keep_going=True)
        tasks = training_tasks(design, root)
        trained = run_sweep(tasks, folder, options, title="Training", warm_up=warm_up)
        matches = tournament_tasks(design, chain.from_iterable(trained.values()), root)
        played = run_sweep(matches, folder, options, title="Tournament")
        asked = question_tasks(design, root)
        answered = run_sweep(asked, folder, options, title="Questions", warm_up=warm_up_questions)
        return report_thesis(design, trained | played | answered, folder)


def grown(design: Design, folder: RunFolder) -> Design:
    """Return the design with every seed and λ that the folder was ever asked for."""
    lams = tuple(lam for request in folder.requests for lam in request["lams"])
    return replace(design, lams=lams, seeds=max(request["seeds"] for request in folder.requests))


def report_thesis(
    design: Design, finished: Mapping[str, Sequence[Row]], folder: RunFolder
) -> list[Conclusion]:
    """Write the tables and the report from the results of all sweeps, by task. Nothing is run."""
    results = gathered(design, finished)
    conclusions = judged(results)
    tables = saved_tables(finished) | {"conclusions": checks_table(conclusions)}
    for name, table in tables.items():
        folder.write_table(f"{name}.csv", table)
    write_report(results, conclusions, folder)
    return conclusions

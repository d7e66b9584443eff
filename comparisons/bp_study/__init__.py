"""Belief propagation graded against p*: the paper's experiments, and BP against sampling."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from comparisons.bp_study.design import QUICK, Row
from comparisons.bp_study.design import Design as Design
from comparisons.bp_study.report import write_report
from comparisons.bp_study.tasks import paper_tasks
from comparisons.bp_study.versus.tasks import versus_tasks, warm_up
from comparisons.run_folder import RunFolder, open_run
from comparisons.sweep import SweepOptions, root_seed, run_sweep
from inference.support.arrays import Rng


def reproduce_bp(
    out: str | Path,
    design: Design | None = None,
    *,
    quick: bool = False,
    options: SweepOptions | None = None,
    rng: Rng = 0,
) -> dict[str, pd.DataFrame]:
    """Run the BP experiments into a folder, and return their tables by name.

    The folder gets ``report.html`` and the tables as CSV. The same call resumes an interrupted run.
    """
    design = design or (QUICK if quick else Design())
    options, root = replace(options or SweepOptions(), keep_going=True), root_seed(rng)
    settings = {"command": "reproduce bp", "rng": root} | asdict(design)
    with open_run(out, settings, overwrite=options.overwrite) as folder:
        tasks = paper_tasks(design, root) | versus_tasks(design, root)
        done = run_sweep(tasks, folder, options, title="BP", warm_up=warm_up)
        return report_bp(design, done, folder)


def report_bp(
    design: Design, finished: Mapping[str, Sequence[Row]], folder: RunFolder
) -> dict[str, pd.DataFrame]:
    """Write the tables and the report from the tasks' results. Nothing is run."""
    for name, table in saved_tables(finished).items():
        folder.write_table(f"{name}.csv", table)
    write_report(tables := _tables(finished), design, folder)
    return tables


def saved_tables(finished: Mapping[str, Sequence[Row]]) -> dict[str, pd.DataFrame]:
    """Return the tables to save, by name, with every row that is finished, however few."""
    tables = _tables(finished)
    return {name: table.drop(columns="picture", errors="ignore") for name, table in tables.items()}


def _tables(finished: Mapping[str, Sequence[Row]]) -> dict[str, pd.DataFrame]:
    rows: dict[str, list[Row]] = {"layouts": []}  # the first is the default of load_results
    for key, found in finished.items():
        rows.setdefault(key.split()[0], []).extend(found)
    return {name: pd.DataFrame(found) for name, found in rows.items() if found}

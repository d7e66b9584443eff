"""Every feature, through Python and the command line, on small and large fresh problems.

python benchmarks/corners.py [THEME ...] [--cpu] [--show] [--only PATTERN] [--on PATTERN] [--seed N]

A job that is refused or fails is named with its cause, and the rest go on. A failure is a crash or
a RuntimeWarning, and makes the exit status 1.
"""

import argparse
import re
import statistics
import sys
import tempfile
import textwrap
import time
import traceback
import warnings
from pathlib import Path

import matplotlib as mpl
from corner_jobs import endless, frontier, hunts, learning, problems
from numba.core.event import install_recorder
from timing import cpu_time, describe_machine, duration, header, row

THEMES = {t.__name__.split(".")[-1]: t for t in (hunts, learning, frontier, problems, endless)}
SLOW, ENOUGH, MOST_RUNS = 0.6, 0.1, 21  # seconds of a first run, and of all later ones
FAILED = "FAILED"


def measured(job, clock):
    """A job's result and its median time. A slow job runs once, unless it had to compile."""

    def run():
        start = clock()
        return job(), clock() - start

    with install_recorder("numba:compile") as compiled:
        result, first = run()
    if first > SLOW and not compiled.buffer:
        return result, first
    times = []
    while sum(times) < ENOUGH and len(times) < MOST_RUNS:
        times.append(run()[1])
    return result, statistics.median(times)


def mishap(name, error):
    """Print why a job has no time. A refusal is a ValueError that the project itself raised."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    ours = "site-packages" not in place.filename and place.line.startswith("raise")
    if isinstance(error, ValueError) and ours:
        print(f"{name}: refused: {error}", file=sys.stderr)
        return "refused"
    print(f"{name}: {FAILED}", *traceback.format_exception(error), sep="\n", file=sys.stderr)
    return FAILED


def column(theme, title, problem, folder, options):
    """The cell of each job on one problem."""
    try:
        jobs, cells = theme.jobs(problem, folder), {}
    except Exception as error:
        return {"prepare": mishap(title, error)}
    for name, job in jobs.items():
        if job and re.search(options.only, name):
            try:
                result, seconds = measured(job, cpu_time if options.cpu else time.perf_counter)
                cells[name] = duration(seconds)
                if options.show:
                    text = textwrap.indent(f"{result!s:.1500}", "    ")
                    print(f"{title}, {name}: {cells[name]}\n{text}", file=sys.stderr)
            except Exception as error:
                cells[name] = mishap(f"{title}, {name}", error)
    return cells


def table(theme, options):
    """Print a theme's table, and return whether a job failed."""
    columns = {}
    for title, problem in theme.inputs(options.seed).items():
        if re.search(options.on, title):
            with tempfile.TemporaryDirectory() as folder:
                columns[title] = column(theme, title, problem, Path(folder), options)
    header("", *columns)
    for name in dict.fromkeys(name for cells in columns.values() for name in cells):
        row(name, *(cells.get(name, "") for cells in columns.values()))
    return any(FAILED in cells.values() for cells in columns.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("themes", nargs="*", help=f"some of {', '.join(THEMES)}; by default all")
    parser.add_argument("--cpu", action="store_true", help="give CPU time instead of wall time")
    parser.add_argument("--show", action="store_true", help="print what each job returns")
    parser.add_argument("--only", default="", help="run the jobs whose name has this pattern")
    parser.add_argument("--on", default="", help="take the problems whose name has this pattern")
    parser.add_argument("--seed", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.themes) - set(THEMES):
        parser.error(f"no theme {min(unknown)!r}")
    mpl.use("Agg")
    warnings.simplefilter("error", RuntimeWarning)
    describe_machine()
    failures = [table(THEMES[name], options) for name in options.themes or THEMES]
    return int(any(failures))


if __name__ == "__main__":
    sys.exit(main())

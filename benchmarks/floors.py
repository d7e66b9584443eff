"""Floors of each class, and their CPU time: ``python benchmarks/floors.py [PRESET ...]``."""

import sys
import time

from timing import describe_machine, duration, header, row

from comparisons import floor
from comparisons.floors.classes import CLASSES, DIRECTIONS
from inference.support.errors import TooLargeError
from klcontrol import StagHunt, solve

LAM = 0.5


def cell(best, policy_class, direction, exact=None):
    start = time.process_time()
    try:
        found = floor(
            best.problem, LAM, policy_class, direction=direction, exact=exact, reference=best, rng=0
        )
    except TooLargeError:
        return "refused"
    error = f" ± {found.kl_se:.1g}" if found.kl_se else ""
    return f"{found.kl:.3f}{error} ({found.kind}; {duration(time.process_time() - start)})"


def main(names):
    describe_machine()
    duo = solve(StagHunt.load("duo"), LAM)
    for policy_class in CLASSES:  # loads the kernels
        cell(duo, policy_class, "reverse")
    header("game", "class", *DIRECTIONS)
    for name in names:
        best = solve(StagHunt.load(name), LAM)
        for policy_class in CLASSES:
            row(name, policy_class, *(cell(best, policy_class, way) for way in DIRECTIONS))
    for policy_class in ("independent", "distributed"):
        row("duo, sampled", policy_class, *(cell(duo, policy_class, w, False) for w in DIRECTIONS))


if __name__ == "__main__":
    main(sys.argv[1:] or ["duo", "field"])

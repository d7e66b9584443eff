"""What a comparison's rows are graded against. A folder has one kind of reference throughout.

Monte Carlo runs once, in the calling process, for all λ that lack rows, and tasks carry its result.
A folder records each run's λ, limits and log Z. To add rows at those λ, the run is repeated.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from comparisons.comparing.saved_table import upgraded
from comparisons.grading.reference import Reference, estimated_references
from comparisons.run_folder import FolderError, RunFolder, cpu
from comparisons.sweep import stopwatch, task_seed, task_stem
from inference.support.limits import Limits
from klcontrol import Problem

_RUN = "monte-carlo run"  # followed by #, and its first λ
_SAME = 1e-6  # nats by which rounding may move a repeated run


class Estimated(NamedTuple):
    """The Monte Carlo reference at one λ, and its share of the run's time."""

    reference: Reference
    seconds: float


def kind_in(finished: Mapping[str, Any]) -> str | None:
    """Return the kind of reference that a folder's rows have, if any has one."""
    rows = (upgraded(row) for row in finished.values() if "expected_cost" in row)
    return next((row["reference"] for row in rows if row["reference"]), None)


def ran_within(finished: Mapping[str, Any], limits: Limits) -> bool:
    """Whether a folder has Monte Carlo runs, and all were given these limits."""
    runs = _runs(finished)
    return bool(runs) and all(run["limits"] == asdict(limits) for run in runs)


def estimates_at(
    problem: Problem, lams: Sequence[float], limits: Limits, root: int, folder: RunFolder | None
) -> dict[float, Estimated]:
    """Repeat the folder's runs that hold any of these λ, and make one new run for the others."""
    found = dict[float, Estimated]()
    for run in _runs(folder.finished() if folder else {}):
        if folder and {*run["lams"]} & {*lams}:
            then = Limits(run["memory"], run["limits"]["work_limit"])
            found |= (again := _run(problem, run["lams"], then, root))
            if not all(map(_agree, _log_zs(again.values()), run["log_z"])):
                raise FolderError(
                    f"the Monte Carlo reference of {str(folder.path)!r} comes out differently "
                    "here, as it may on another kind of CPU, and rows against two references are "
                    "not mixed; go on where the run began, or choose another folder"
                )
    if new := sorted({*lams} - {*found}):
        found |= (made := _run(problem, new, Limits(limits.memory, limits.work_limit), root))
        if folder and not math.isnan((log_zs := _log_zs(made.values()))[0]):
            run = {"lams": new, "limits": asdict(limits), "memory": limits.memory, "log_z": log_zs}
            folder.record(f"{_RUN}#{new[0]!r}", run, cpu())
    return found


def _runs(finished: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [run for key, run in finished.items() if task_stem(key) == _RUN]


def _run(problem: Problem, lams: list[float], limits: Limits, root: int) -> dict[float, Estimated]:
    with stopwatch() as seconds:
        references = estimated_references(problem, lams, limits, task_seed(root, _RUN))
    return {one.lam: Estimated(one, seconds() / len(lams)) for one in references}


def _log_zs(found: Iterable[Estimated]) -> list[float]:
    return [one.estimate.log_z if one.estimate else math.nan for one, _ in found]


def _agree(now: float, then: float) -> bool:
    return math.isclose(now, then, abs_tol=_SAME)

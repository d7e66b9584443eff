"""What a comparison's rows are graded against. A folder has one kind of reference throughout.

Monte Carlo runs once, in the calling process, for all λ that lack rows, and tasks carry its result.
A folder records each run's λ, limits and log Z. To add rows at those λ, the run is repeated.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from comparisons.comparing.saved_table import upgraded
from comparisons.grading.reference import (
    BY_EXACT,
    BY_MONTE_CARLO,
    BY_NONE,
    Reference,
    checked_kind,
    estimated_references,
)
from comparisons.methods import Budget, refusal
from comparisons.run_folder import FolderError, RunFolder, cpu
from comparisons.sweep import stopwatch, task_seed, task_stem
from inference.support.errors import TooLargeError
from inference.support.limits import DEFAULT_WORK_LIMIT, Limits
from klcontrol import Plan, Problem, plan
from klcontrol.solvers.table import is_exact

_RUN = "monte-carlo run"  # followed by #, and its first λ
_SAME = 1e-6  # nats by which rounding may move a repeated run


class Estimated(NamedTuple):
    """The Monte Carlo reference at one λ, and its share of the run's time."""

    reference: Reference
    seconds: float


class References:
    """One call's choice of ``kind``, and its Monte Carlo ``estimates`` by λ."""

    def __init__(self, problem: Problem, n_lams: int, budget: Budget, root: int) -> None:
        self._problem, self._n_lams, self._limits, self._root = problem, n_lams, budget.limits, root
        self._asked = None if budget.reference is None else checked_kind(budget.reference)
        self._unsampled = refusal(BY_MONTE_CARLO, problem)
        if self._unsampled and self._asked in (BY_MONTE_CARLO, *[BY_NONE] * problem.endless):
            raise ValueError(f"the reference can only be exact here: {self._unsampled}")
        if problem.endless:  # every score needs p*
            self._plan.check_fits()
        self.kind, self.estimates = BY_EXACT, dict[float, Estimated]()
        self.worth_retrying = True  # a method that did not fit

    @cached_property
    def _plan(self) -> Plan:
        return plan(self._problem, **asdict(self._limits))

    @cached_property
    def exact_plan(self) -> Plan | None:
        """The plan for p*, if one fits."""
        with suppress(TooLargeError):
            return self._plan if self._plan.fits else None
        return None

    @property
    def too_dear(self) -> bool:
        """Whether Monte Carlo may stand in, and a pass at every λ is more work than one may be."""
        if self._unsampled or self._asked in (BY_EXACT, BY_NONE):
            return False
        most = max(self._limits.work, DEFAULT_WORK_LIMIT)
        return self.exact_plan is None or self.exact_plan.work * self._n_lams > most

    @property
    def available(self) -> bool:
        """Whether rows will have their KLs."""
        if self.kind == BY_MONTE_CARLO:
            return all(found.reference.estimate for found in self.estimates.values())
        return self.kind == BY_EXACT and self.exact_plan is not None

    def objection(self, folder: RunFolder) -> str | None:
        """Name a folder's rows, if they have another reference than the one asked for."""
        kind = _kind_in(folder.finished()) if self._asked not in (None, BY_NONE) else None
        return f"rows graded against the {kind} reference" if kind and kind != self._asked else None

    def choose(self, finished: Mapping[str, Any], methods: Sequence[str]) -> bool:
        """Settle the kind for a folder's results. Returns whether Monte Carlo has any part."""
        solved_anyway = any(map(is_exact, methods)) and self.exact_plan is not None
        usual = BY_MONTE_CARLO if self.too_dear and not solved_anyway else BY_EXACT
        self.kind = self._asked or _kind_in(finished) or usual
        if self._unsampled or BY_MONTE_CARLO not in (self.kind, *methods):
            return False
        # Only other limits make it worth repeating a run for a method that did not fit.
        limits = [run["limits"] for run in _runs(finished)]
        self.worth_retrying = not limits or any(own != asdict(self._limits) for own in limits)
        return True

    def estimate(self, lams: Collection[float], folder: RunFolder | None) -> None:
        """Repeat the folder's runs that hold any of these λ, and make one run for the others."""
        for run in _runs(folder.finished() if folder else {}):
            if folder and {*run["lams"]} & {*lams}:
                log_zs = self._run(run["lams"], Limits(run["memory"], run["limits"]["work_limit"]))
                if not np.allclose(log_zs, run["log_z"], rtol=1e-9, atol=_SAME):
                    raise FolderError(
                        f"the Monte Carlo reference of {str(folder.path)!r} comes out differently "
                        "here, as it may on another kind of CPU, and rows against two references "
                        "are not mixed; go on where the run began, or choose another folder"
                    )
        if new := sorted({*lams} - {*self.estimates}):
            limits = self._limits
            log_zs = self._run(new, Limits(limits.memory, limits.work_limit))
            if folder and self.estimates[new[0]].reference.estimate:
                run = {"lams": new, "limits": asdict(limits), "memory": limits.memory}
                folder.record(f"{_RUN}#{new[0]!r}", run | {"log_z": log_zs}, cpu())

    def _run(self, lams: list[float], limits: Limits) -> list[float]:
        """Add one run's estimates, and return its log Z."""
        with stopwatch() as seconds:
            found = estimated_references(self._problem, lams, limits, task_seed(self._root, _RUN))
        self.estimates |= {one.lam: Estimated(one, seconds() / len(lams)) for one in found}
        return [one.estimate.log_z if one.estimate else math.nan for one in found]

    def at(self, lam: float, budget: Budget) -> Budget:
        """Return the budget of the tasks at one λ, with their reference."""
        found = self.estimates.get(lam) if self.kind == BY_MONTE_CARLO else None
        return replace(budget, reference=found.reference if found else self.kind)


def _kind_in(finished: Mapping[str, Any]) -> str | None:
    """The kind of reference that a folder's rows have, if any has one."""
    rows = (upgraded(row) for row in finished.values() if "expected_cost" in row)
    return next((row["reference"] for row in rows if row["reference"]), None)


def _runs(finished: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [run for key, run in finished.items() if task_stem(key) == _RUN]

"""A comparison's results: its table, gathered from its tasks, and what a report shows beside it.

A request is the settings of one call of ``compare``. A folder's table covers all of its requests.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from comparisons.comparing.saved_table import LATER_NUMBERS, named_in, saved_rows, upgraded
from comparisons.comparing.tasks import TRANSITION, floor_key, row_key, task_name
from comparisons.grading.score import BOUNDS
from comparisons.methods import LEARNER_NAMES, floor_class
from comparisons.run_folder import RunFolder
from comparisons.sweep import task_stem
from comparisons.text import plain
from inference.support.errors import TooLargeError

_METHOD_COLUMNS = (
    "seconds",
    "converged",
    "iterations",
    "log_z",
    "log_z_se",
    "log_z_kind",
    "train_rng",
)
_TYPES = {"converged": "boolean", "iterations": "Int64", "train_rng": "Int64", "step": "Int64"}
_MAY_BE_EMPTY = ("reverse_kl", "forward_kl", "stag_probability")


@dataclass(frozen=True, eq=False)
class Comparison:
    """A comparison's table, and what a report shows beside it."""

    table: pd.DataFrame
    left_out: dict[str, str]  # method -> why it cannot fit
    failed: dict[str, str]  # what raised -> the reason
    unfinished: dict[str, int]  # method -> rows that were asked for and have not run yet
    transition: dict[str, Any] | None
    pictures: dict[tuple[str, float], dict[str, Any]]  # (method, λ) -> trajectories

    @property
    def final(self) -> pd.DataFrame:
        """The table without the checkpoints that training went on from."""
        return self.table[self.table["final"]] if "final" in self.table else self.table

    @property
    def lams(self) -> list[float]:
        """The values of λ that have rows, rising."""
        return sorted(set(self.table["lam"]))

    @property
    def label_flip(self) -> float | None:
        """The λ at which p* changes regime, if that is known."""
        return self.transition["label_flip"] if self.transition else None

    def cautions(self) -> list[str]:
        """Say which rows are not there, apart from those that failed, and which look mistaken."""
        lines = [f"{method} is left out: {reason}" for method, reason in self.left_out.items()]
        if self.unfinished:
            counts = ", ".join(f"{count:,} of {name}" for name, count in self.unfinished.items())
            lines.append(f"The run is unfinished. Rows still missing: {counts}.")
        if doubted := {*self.table["lam"][self.table["reverse_kl_kind"] == BOUNDS]}:
            lams = ", ".join(f"{lam:g}" for lam in sorted(doubted))
            lines.append(
                f"The Monte Carlo reference has not converged at λ = {lams}, where KLs have only "
                "bounds, or are in doubt. A new run with a higher work limit may help."
            )
        if "step" in self.table:
            runs = self.table.groupby(["method", "lam", "seed"], sort=False)["expected_cost"]
            flat = (runs.nunique() == 1)[runs.size() > 1].groupby("method", sort=False).all()
            lines += [
                f"All checkpoints of {plain(name)} score the same in each run. If they share one "
                "network, give each its own copy.deepcopy of it."
                for name in flat.index[flat]
                if name not in LEARNER_NAMES
            ]
        return lines

    def annotated_table(self) -> pd.DataFrame:
        """Return the table, with what it lacks in its ``attrs``."""
        self.table.attrs.update(
            left_out=self.left_out, failed=self.failed, unfinished=self.unfinished
        )
        return self.table


def stored_comparison(folder: RunFolder) -> Comparison:
    """Return all that a folder of any release holds."""
    results = folder.finished()
    # Version 0.1.0 saved the rows of users' policies in the table alone.
    if not results or (folder.version == "0.1.0" and folder.settings["policies"]):
        results = saved_rows(folder, results) | results
    return gathered(folder.requests, results, folder.failed, folder.version)


def gathered(
    requests: Sequence[Mapping[str, Any]],
    results: Mapping[str, Any],
    failed: Mapping[str, str],
    version: str,
) -> Comparison:
    """Lay out a row for each method, λ and seed that has a result, and for each checkpoint."""
    rows, left_out, pictures, unfinished = [], {}, {}, dict[str, int]()
    learners = set[str]()
    for request in requests:  # a name whose learner gave no row may have passed to a policy
        learners = learners - {*request["policies"]} | {*request.get("learners", ())}
    curves = any(request.get("checkpoints", 1) > 1 for request in requests)
    reasons = {task_name(key, learners): reason for key, reason in failed.items()}
    floors = any(request["floors"] for request in requests)
    for method, seeds_by_lam in _asked(requests).items():
        policy_class = floor_class(method, requests[0]["vision"]) if floors else None
        for lam, seeds in seeds_by_lam.items():
            beside: dict[str, Any] = {}
            for reverse in (False, True) if policy_class else ():
                beside |= results.get(floor_key(str(policy_class), lam, reverse), {})
            for seed in range(seeds):
                if (key := row_key(method, lam, seed, learners)) not in results:
                    if key not in failed:
                        unfinished[method] = unfinished.get(method, 0) + 1
                    continue
                row = dict(results[key])
                if "left_out" in row:
                    if key not in failed:
                        left_out[method] = row["left_out"]
                    continue
                if "failed" in (picture := row.pop("picture", {})):
                    reasons[f"the trajectories of {method} at λ = {lam:g}"] = picture["failed"]
                elif picture:
                    pictures[method, lam] = picture
                labels = {"method": method, "lam": lam, "seed": seed}
                laid_out = _checkpoint_rows(row, curves or method in learners)
                rows += [labels | one | beside | {"version": version} for one in laid_out]
    # The search widens as the folder grows, so the last that fitted is the best.
    searches = [found for key, found in results.items() if task_stem(key) == TRANSITION]
    transition = min(reversed(searches), key=lambda found: "too_large" in found, default=None)
    return Comparison(_table(rows), left_out, reasons, unfinished, transition, pictures)


def _checkpoint_rows(result: dict[str, Any], curve: bool) -> list[dict[str, Any]]:
    """A task's rows. Only the last has a time, which is that of the whole training."""
    result = upgraded(result)
    result.pop("learner", None)
    earlier, step = result.pop("earlier", []), result.pop("step", None)
    own = {column: result.pop(column, None) for column in _METHOD_COLUMNS}
    rows = [{"final": False} | upgraded(row) | own | {"seconds": None} for row in earlier if curve]
    rows.append({"step": step if curve else None, "final": True} | result | own)
    return [{"cpu": None} | row for row in rows]


def check_has_rows(comparison: Comparison) -> None:
    """Refuse a comparison that has nothing to show, and say why."""
    if len(comparison.table):
        return
    reasons = [f"{what}: {why}" for what, why in (comparison.failed | comparison.left_out).items()]
    if comparison.failed or comparison.unfinished:
        raise ValueError(f"no row was finished. {'; '.join(reasons[:5])}".strip())
    raise TooLargeError(f"no method fits. {'; '.join(reasons)}")


def _asked(requests: Sequence[Mapping[str, Any]]) -> dict[str, dict[float, int]]:
    """The number of seeds by method and λ, in the order in which they were first asked for."""
    asked: dict[str, dict[float, int]] = {}
    for request in requests:
        for method in named_in(request):
            seeds = asked.setdefault(method, {})
            seeds |= {lam: max(seeds.get(lam, 0), request["seeds"]) for lam in request["lam"]}
    return asked


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    if not rows:
        return pd.DataFrame(columns=["method", "lam", "seed", "reverse_kl_kind"])
    numbers = [name + suffix for name in _MAY_BE_EMPTY for suffix in ("", "_se")]
    numbers += [*LATER_NUMBERS, "seconds", "log_z"]
    table = pd.DataFrame(rows).astype(_TYPES | dict.fromkeys(numbers, float))
    first = ["method", "lam", "seed", "step", "final"]
    last = ["reference", *LATER_NUMBERS, "kl_unit", "version", "cpu"]
    table = table[[*first, *table.columns.drop([*first, *last]), *last]]
    return table if table["step"].notna().any() else table.drop(columns=["step", "final"])

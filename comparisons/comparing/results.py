"""A comparison's results: its table, gathered from its tasks, and what a report shows beside it.

A request is the settings of one call of ``compare``. A folder's table covers all of its requests.
Rows that the folder holds nowhere else are read back from ``results.csv``.
"""

import csv
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pandas as pd

from comparisons.comparing.tasks import TRANSITION, floor_key, row_key, task_name
from comparisons.methods import floor_class
from comparisons.run_folder import TABLE, RunFolder
from comparisons.sweep import task_stem
from comparisons.text import csv_cell
from inference.support.errors import TooLargeError

_MEASURES = (
    "reverse_kl", "forward_kl", "expected_cost", "expected_reward", "control_cost",
    "stag_probability",
)  # fmt: skip
_FLOORS = ("floor_class", "floor_forward_kl", "floor_reverse_kl")
_NUMBERS = {"lam", "seconds", "log_z", *_FLOORS[1:], *_MEASURES, *(f"{m}_se" for m in _MEASURES)}
_COUNTS = {"seed", "samples", "iterations", "train_rng"}
_TRUTHS = {"exact", "converged", "regime_tie"}
_TEXTS = {"reverse_kl_kind", "forward_kl_kind", "regime", "regime_rule", "note", "log_z_kind"}
_NEEDED = {"method", *_NUMBERS, *_COUNTS, *_TRUTHS, *_TEXTS} - {*_FLOORS}
_KNOWN = {*_NEEDED, *_FLOORS, "cpu"}
_METHOD_COLUMNS = ("seconds", "converged", "iterations", "log_z", "log_z_kind", "train_rng")
_TYPES = {"converged": "boolean", "iterations": "Int64", "train_rng": "Int64"}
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
    def lams(self) -> list[float]:
        """The values of λ that have rows, rising."""
        return sorted(set(self.table["lam"]))

    @property
    def label_flip(self) -> float | None:
        """The λ at which p* changes regime, if that is known."""
        return self.transition["label_flip"] if self.transition else None

    def absences(self) -> list[str]:
        """Say which rows are not there, apart from those that failed."""
        lines = [f"{method} is left out: {reason}" for method, reason in self.left_out.items()]
        if self.unfinished:
            counts = ", ".join(f"{count:,} of {name}" for name, count in self.unfinished.items())
            lines.append(f"The run is unfinished. Rows still missing: {counts}.")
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
    """Lay out a row for each method, λ and seed that was asked for and has a result."""
    rows, left_out, pictures, unfinished = [], {}, {}, dict[str, int]()
    reasons = {task_name(key): reason for key, reason in failed.items()}
    floors = any(request["floors"] for request in requests)
    for method, seeds_by_lam in _asked(requests).items():
        policy_class = floor_class(method, requests[0]["vision"]) if floors else None
        for lam, seeds in seeds_by_lam.items():
            beside = results.get(floor_key(policy_class, lam), {}) if policy_class else {}
            for seed in range(seeds):
                if (key := row_key(method, lam, seed)) not in results:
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
                own = {column: row.pop(column, None) for column in _METHOD_COLUMNS}
                origin = {"version": version, "cpu": row.pop("cpu", None)}
                labels = {"method": method, "lam": lam, "seed": seed}
                rows.append(labels | row | own | beside | origin)
    # The search widens as the folder grows, so the last that fitted is the best.
    searches = [found for key, found in results.items() if task_stem(key) == TRANSITION]
    transition = min(reversed(searches), key=lambda found: "too_large" in found, default=None)
    return Comparison(_table(rows), left_out, reasons, unfinished, transition, pictures)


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
        for method in (*request["methods"], *request["policies"]):
            seeds = asked.setdefault(method, {})
            seeds |= {lam: max(seeds.get(lam, 0), request["seeds"]) for lam in request["lam"]}
    return asked


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    if not rows:
        return pd.DataFrame(columns=["method", "lam", "seed"])
    numbers = [name + suffix for name in _MAY_BE_EMPTY for suffix in ("", "_se")]
    table = pd.DataFrame(rows).astype(_TYPES | dict.fromkeys([*numbers, "seconds", "log_z"], float))
    last = ["version", "cpu"]
    return table[[*table.columns.drop(last), *last]]


def saved_rows(folder: RunFolder, known: Collection[str]) -> dict[str, Any]:
    """Return the table's rows as the results of their tasks, for methods with no known task."""
    if not folder.holds(TABLE):
        return {}
    path, requests = folder.path / TABLE, folder.requests
    names = [name for request in requests for name in (*request["methods"], *request["policies"])]
    # A spreadsheet drops the apostrophe that keeps a name from being run.
    spellings = {name.strip(): name for name in names}
    spellings |= {csv_cell(name).strip().removeprefix("'"): name for name in names}
    spellings |= {csv_cell(name).strip(): name for name in names}
    lams = {f"{lam:.12g}": lam for request in requests for lam in request["lam"]}
    journaled = {key.rsplit("|", 2)[0] for key in known}
    results: dict[str, Any] = {}
    try:
        records = list(_records(path.read_text(encoding="utf-8-sig")))
        for line, cells in records:
            method = spellings.get(cells.pop("method"))
            if method is None or method in journaled:  # such as a row of totals
                continue
            row = {name: _value(name, text, line) for name, text in cells.items()}
            if (lam := lams.get(f"{row.pop('lam') or 0:.12g}")) is None or row["seed"] is None:
                raise ValueError(f"line {line}: the run has no such λ and seed")
            floor = {name: row.pop(name, None) for name in _FLOORS}
            if floor["floor_class"]:
                results[floor_key(floor["floor_class"], lam)] = floor
            if results.setdefault(row_key(method, lam, row.pop("seed")), row) != row:
                raise ValueError(f"line {line}: this row of {method} differs from an earlier one")
        # Version 0.1.0 had no cpu column, and wrote the table only when every row was there.
        if not any("cpu" in cells for _, cells in records):
            for name, lam in product(folder.settings["policies"], folder.settings["lam"]):
                if row_key(name, lam, 0) not in results:
                    raise ValueError(f"it has no row for the policy {name!r} at λ = {lam:g}")
    except (ValueError, csv.Error) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise ValueError(
            f"{str(path)!r} is the only record of some rows, and was changed: {cause}. Restore it, "
            "or move it away to open the other rows"
        ) from None
    return results


def _records(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the known cells of each row under the header."""
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        headings = ([cell.strip().lower().replace(" ", "_") for cell in row] for row in reader)
        if header := next((row for row in headings if {"method", "lam", "seed"} <= {*row}), None):
            break
    else:
        raise ValueError("no line names the columns method, lam and seed")
    if odd := sorted(name for name in _NEEDED if header.count(name) != 1):
        raise ValueError(f"it needs one column each for {', '.join(odd)}")
    for row in reader:
        if any(map(str.strip, row[len(header) :])):
            raise ValueError(f"line {reader.line_num} has more cells than the header")
        cells = zip(header, row + [""] * len(header), strict=False)
        yield reader.line_num, {name: cell.strip() for name, cell in cells if name in _KNOWN}


def _value(column: str, text: str, line: int) -> Any:
    if not text and column not in ("exact", "samples", "expected_cost"):
        return "" if column == "note" else None
    try:
        if column in _TRUTHS:
            return {"true": True, "false": False}[text.lower()]
        if column in _COUNTS:
            return int(text.removesuffix(".0"))
        # The table is written without thousands separators, so a comma is a decimal mark.
        return float(text.replace(",", ".").replace("−", "-")) if column in _NUMBERS else text
    except (KeyError, ValueError):
        raise ValueError(f"line {line}: {column} cannot be {text[:40]!r}") from None

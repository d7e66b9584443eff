"""Rows that a folder holds nowhere else, read back from ``results.csv``."""

import csv
import io
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

from comparisons.comparing.tasks import floor_key, row_key
from comparisons.grading.reference import BY_EXACT
from comparisons.grading.score import LOWER_BOUND, NATS
from comparisons.run_folder import TABLE, RunFolder
from comparisons.text import csv_cell

_MEASURES = (
    "reverse_kl", "forward_kl", "expected_cost", "expected_reward", "control_cost",
    "stag_probability",
)  # fmt: skip
_FLOORS = ("floor_class", "floor_forward_kl", "floor_reverse_kl")
_LEAST = ("floor_least_reverse_kl", "floor_least_reverse_kind")
_KLS = _MEASURES[:2]
LATER_NUMBERS = (  # than version 0.1.0
    *(f"{kl}_{side}" for kl in _KLS for side in ("lower", "upper")),
    "optimal_cost", "optimal_cost_se", "log_z_se",
)  # fmt: skip
_NUMBERS = {"lam", "seconds", "log_z", *_FLOORS[1:], *_MEASURES, *(f"{m}_se" for m in _MEASURES)}
_NUMBERS |= {*LATER_NUMBERS, _LEAST[0]}
_COUNTS = {"seed", "samples", "iterations", "train_rng"}
_TRUTHS = {"exact", "converged", "regime_tie"}
_TEXTS = {"reverse_kl_kind", "forward_kl_kind", "regime", "regime_rule", "note", "log_z_kind"}
_NEEDED = {"method", *_NUMBERS, *_COUNTS, *_TRUTHS, *_TEXTS} - {*_FLOORS, *_LEAST, *LATER_NUMBERS}
_KNOWN = {
    *_NEEDED,
    *_FLOORS,
    *_LEAST,
    *LATER_NUMBERS,
    "kl_unit",
    "reference",
    "cpu",
    "step",
    "final",
}


def upgraded(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a saved row with today's fields.

    Version 0.1.0 had only the exact reference, and saved a lower bound in its estimate's place.
    """
    if "reference" in row:
        return dict(row)
    added: dict[str, Any] = {**dict.fromkeys(LATER_NUMBERS), "kl_unit": NATS}
    added |= {f"{kl}_lower": row[kl] for kl in _KLS if row[f"{kl}_kind"] == LOWER_BOUND}
    return {**row, **added, "reference": None if row["reverse_kl"] is None else BY_EXACT}


def named_in(request: Mapping[str, Any]) -> list[str]:
    """Return the methods, policies and learners of one call's settings."""
    return [*request["methods"], *request["policies"], *request.get("learners", ())]


def saved_rows(folder: RunFolder, known: Collection[str]) -> dict[str, Any]:
    """Return the table's rows as the results of their tasks, for methods with no known task."""
    if not folder.holds(TABLE):
        return {}
    path, requests = folder.path / TABLE, folder.requests
    names = [name for request in requests for name in named_in(request)]
    learners = {name for request in requests for name in request.get("learners", ())}
    earlier: dict[str, list[dict[str, Any]]] = {}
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
            floor |= {name: row.pop(name) for name in _LEAST if name in row}
            if floor["floor_class"]:
                results[floor_key(floor["floor_class"], lam)] = floor
            key = row_key(method, lam, row.pop("seed"), learners)
            if row.pop("final", True) is False:
                earlier.setdefault(key, []).append(row)
            elif results.setdefault(key, row) != row:
                raise ValueError(f"line {line}: this row of {method} differs from an earlier one")
        for key in earlier.keys() & results.keys():
            results[key]["earlier"] = earlier[key]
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
        if column in (*_TRUTHS, "final"):
            return {"true": True, "false": False}[text.lower()]
        if column in (*_COUNTS, "step"):
            return int(text.removesuffix(".0"))
        # The table is written without thousands separators, so a comma is a decimal mark.
        return float(text.replace(",", ".").replace("−", "-")) if column in _NUMBERS else text
    except (KeyError, ValueError):
        raise ValueError(f"line {line}: {column} cannot be {text[:40]!r}") from None

"""Values on their way out: to the terminal, JSON and CSV. Users' text stays text in each."""

import json
import math
import re
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

# Control codes, line separators, marks that reorder text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")


def plain(text: object) -> str:
    """Return one line of text, with control codes spelt out as in ``\\x1b``."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def number(value: float | None, digits: int = 3) -> str:
    """Write a number for people; a missing one is a dash."""
    if value is None or math.isnan(value):
        return "–"
    if 10**digits <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def builtin(value: Any) -> Any:
    """Turn arrays, numpy scalars and paths into what ``json`` can write (its ``default=``)."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def strict_json(value: Any) -> str:
    """Write standard JSON: infinities become ``"inf"`` and ``"-inf"``, NaN becomes ``null``."""
    spelt = {"Infinity": "inf", "-Infinity": "-inf", "NaN": None}
    finite = json.loads(json.dumps(value, default=builtin), parse_constant=spelt.get)
    return json.dumps(finite, indent=2)


def records(table: "pd.DataFrame") -> list[dict[Any, Any]]:
    """Return a table's rows, with ``None`` for every kind of missing value."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def csv_text(table: "pd.DataFrame") -> str:
    """Write a table as CSV. Text that a spreadsheet would run gets an apostrophe in front."""
    safe = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        safe[column] = table[column].map(csv_cell)
    return safe.to_csv(index=False, lineterminator="\n")


def csv_cell(value: Any) -> Any:
    """Return a value as ``csv_text`` writes it."""
    # Spreadsheets in some locales also start a cell after a semicolon.
    return _FORMULA.sub(r"\1'", plain(value)) if isinstance(value, str) else value

"""Trajectory logs as tables: one row for each episode, time and agent."""

import csv
import warnings
from collections.abc import Hashable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from comparisons.text import plain
from inference.support.arrays import Floats, Ints
from klcontrol.model.problem import Problem
from klcontrol.policies.users.outputs import move_names

_SYNONYMS = {"step": "t", "time": "t", "timestep": "t", "hunter": "agent", "col": "column"}
_SYNONYMS |= {"logprob": "log_prob", "logp": "log_prob", "logprobability": "log_prob"}
_KEYS = ("episode", "t", "agent")
_KNOWN = (*_KEYS, "row", "column", "state", "node", "log_prob")
_LINES_BEFORE_HEADER = 50


def _column_name(heading: object) -> str:
    name = "".join(filter(str.isalnum, str(heading))).lower()
    return _SYNONYMS.get(name, name)


def _move_headings(problem: Problem) -> list[str]:
    return [f"p_{name}".replace(" ", "_") for name in move_names(problem)]


def read_table(path: Path) -> pd.DataFrame:
    """Read a CSV file split by commas, semicolons or tabs. The index is the line number."""
    with path.open(encoding="utf-8-sig") as file:
        skipped, separator, headings = _find_header(list(islice(file, _LINES_BEFORE_HEADER)))
    names = [_column_name(heading) for heading in headings]
    labels = {k: "category" for k, name in enumerate(names) if name in ("episode", "agent", "node")}
    empty: Any = {k: [""] if k in labels else ["", "NA", "NaN", "nan"] for k in range(len(names))}
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            warnings.simplefilter("error", pd.errors.ParserWarning)
            table: pd.DataFrame = pd.read_csv(
                path,
                sep=separator,
                encoding="utf-8-sig",
                skiprows=skipped + 1,
                names=range(len(names)),
                dtype=labels,
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=empty,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise ValueError(f"the rows do not fit the header: {cause}") from None
    table.columns = pd.Index(headings)
    table.index = pd.RangeIndex(skipped + 2, skipped + 2 + len(table), name="line")
    if separator != ",":
        for k, name in enumerate(names):
            is_decimal = name == "log_prob" or name.startswith("p")
            if is_decimal and not pd.api.types.is_numeric_dtype(column := table.iloc[:, k]):
                table.isetitem(k, column.astype("string").str.replace(",", ".").array)
    return table


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the line that names most known columns, its separator and its headings."""
    candidates = [
        (number, separator, next(csv.reader([line[:10_000]], delimiter=separator), []))
        for number, line in enumerate(lines)
        for separator in ",;\t"
    ]
    if not candidates:
        raise ValueError("the file is empty")
    return max(candidates, key=lambda found: len(set(map(_column_name, found[2])) & set(_KNOWN)))


def episodes_of(
    source: Any, problem: Problem
) -> tuple[Ints, Floats | None, Floats | None, list[str]]:
    """Return positions (episode, time, agent, ...), log_prob, probabilities and episodes' names."""
    table, place_columns = _needed_columns(_as_frame(source), problem)
    episode, names = _labels(table["episode"])
    t = _whole_numbers(table["t"])
    if len(t) and (t.min(), t.max()) != (0, problem.horizon):
        raise ValueError(
            f"t must run from 0, the start, to the horizon {problem.horizon}; "
            f"it runs from {t.min()} to {t.max()}"
        )
    noun, shape = problem.agent_noun, (len(names), problem.horizon + 1, problem.n_agents)
    row_numbers = np.ravel_multi_index(
        (episode, t, _agents(table["agent"].rename(noun), problem)), shape
    )
    order = row_numbers.argsort(kind="stable")
    _check_complete(row_numbers[order], table.index[order], names, shape, noun)
    if place_columns == ["node"]:
        places = [_node_numbers(table["node"], problem.nodes or [])]
    else:
        places = [_whole_numbers(table[name]) for name in place_columns]
    one_step = problem.to_positions(problem.starts).shape
    positions = np.stack(places, axis=-1)[order].reshape(*shape[:2], *one_step)
    log_prob = _per_episode(table["log_prob"], episode, names) if "log_prob" in table else None
    probabilities = None
    if (headings := _move_headings(problem))[0] in table:
        by_move = np.stack([_optional_numbers(table[name]) for name in headings], axis=-1)
        if not np.isnan(by_move).all():
            probabilities = by_move[order].reshape(*shape, -1)[:, :-1]
    return positions, log_prob, probabilities, names


def _as_frame(source: Any) -> pd.DataFrame:
    """Take records too, and keys that have been made the index."""
    table = pd.DataFrame(source) if isinstance(source, np.ndarray) else source
    absent = set(_KEYS) - set(map(_column_name, table.columns))
    levels = [name for name in table.index.names if _column_name(name) in absent]
    return table.reset_index(levels) if levels else table


def _needed_columns(table: pd.DataFrame, problem: Problem) -> tuple[pd.DataFrame, list[str]]:
    moves = {_column_name(heading): heading for heading in _move_headings(problem)}
    spelt = {_column_name(name): name for name in problem.position_names} | moves
    names = [spelt.get(name, name) for name in map(_column_name, table.columns)]
    by_node = problem.nodes is not None and "node" in names and "state" not in names
    places = ["node"] if by_node else list(problem.position_names)
    needed = [*_KEYS, *places]
    if set(moves.values()) & set(names):
        needed += moves.values()
    for name in (*needed, "log_prob"):
        if names.count(name) > 1:
            raise ValueError(f"two columns stand for {name!r}; keep one")
        if name in needed and name not in names:
            found = plain(", ".join(map(str, table.columns)))[:200]
            wanted = ", ".join(needed).replace("agent", problem.agent_noun)
            raise ValueError(f"the log needs the columns {wanted}; it has {found}")
    kept = [k for k, name in enumerate(names) if name in (*needed, "log_prob")]
    table = table.iloc[:, kept].set_axis([names[k] for k in kept], axis=1)
    return table.dropna(how="all"), places


def _complaint(column: "pd.Series[Any]", wrong: Any, expected: str) -> ValueError:
    row = int(np.argmax(wrong))
    value = column.iloc[row]
    got = "nothing" if pd.isna(value) else repr(str(value)[:40])
    where = f"{column.index.name or 'row'} {column.index[row]}"
    return ValueError(f"{where}: {column.name} must be {expected}, got {got}")


def _labels(column: "pd.Series[Any]") -> tuple[Ints, list[str]]:
    """Number a column's texts in order of first appearance."""
    codes, found = pd.factorize(column)
    if (codes < 0).any():
        raise _complaint(column, codes < 0, "given")
    merged, names = pd.factorize(np.array([str(label).strip() for label in found], object))
    return merged[codes], list(names)


def _agents(column: "pd.Series[Any]", problem: Problem) -> Ints:
    codes, names = _labels(column)
    prefix = f"{problem.agent_noun}_"
    numbers = _numbers(pd.Series([name.lower().removeprefix(prefix) for name in names]))
    if not (known := np.isin(numbers, range(problem.n_agents))).all():
        raise _complaint(column, ~known[codes], f"0 to {problem.n_agents - 1}, or {prefix}0, ...")
    return numbers.astype(np.int64)[codes]


def _node_numbers(column: "pd.Series[Any]", nodes: Sequence[Hashable]) -> Ints:
    numbers = {str(node).strip(): k for k, node in enumerate(nodes)}
    if len(numbers) < len(nodes):
        raise ValueError("two nodes of the graph are written alike; use a 'state' column")
    codes, names = _labels(column)
    found = np.array([numbers.get(name, -1) for name in names], np.int64)[codes]
    if (found < 0).any():
        raise _complaint(column, found < 0, "a node of the graph")
    return found


def _numbers(column: "pd.Series[Any]") -> Floats:
    numbers = pd.to_numeric(column, errors="coerce")
    if column.dtype.kind in "mM" or numbers.dtype.kind == "c":
        raise ValueError(f"the log's {column.name} must hold real numbers, got {column.dtype}")
    return numbers.to_numpy(np.float64, na_value=np.nan)


def _optional_numbers(column: "pd.Series[Any]") -> Floats:
    values = _numbers(column)
    if (wrong := column.notna().to_numpy() & np.isnan(values)).any():
        raise _complaint(column, wrong, "a number or empty")
    return values


def _whole_numbers(column: "pd.Series[Any]") -> Ints:
    values = _numbers(column)
    if (wrong := ~(abs(values) < 2**53) | (values != np.rint(values))).any():
        raise _complaint(column, wrong, "a whole number")
    return values.astype(np.int64)


def _check_complete(
    row_numbers: Ints,
    lines: "pd.Index[Any]",
    names: Sequence[str],
    shape: tuple[int, ...],
    noun: str,
) -> None:
    """Check that the sorted row_numbers are 0, 1, ...: every row is there, and only once."""
    odd = np.flatnonzero(row_numbers != np.arange(len(row_numbers)))
    first = int(odd[0]) if odd.size else len(row_numbers)
    repeated = first < len(row_numbers) and row_numbers[first] < first
    if repeated or first < np.prod(shape):
        episode, t, agent = np.unravel_index(first - repeated, shape)
        what = f"episode {names[int(episode)]!r}, t={t}, {noun} {agent}"
        if repeated:
            raise ValueError(f"{lines.name or 'row'} {lines[first]}: a second row for {what}")
        raise ValueError(f"there is no row for {what}")


def _per_episode(column: "pd.Series[Any]", episode: Ints, names: Sequence[str]) -> Floats | None:
    values = _optional_numbers(column)
    given = ~np.isnan(values)
    if not given.any():
        return None
    log_prob = np.full(len(names), np.nan)
    log_prob[episode[given]] = values[given]
    if (differs := given & (values != log_prob[episode])).any():
        raise ValueError(
            f"episode {names[episode[differs.argmax()]]!r} has several values of log_prob; give "
            "the whole episode's, summed over steps and agents, on all of its rows or on one"
        )
    return log_prob


def table_of(
    positions: Ints, log_prob: Floats | None, probabilities: Floats | None, problem: Problem
) -> pd.DataFrame:
    """Lay positions (episode, time, agent, ...) out as the rows of a log."""
    episode, t, agent = np.indices(positions.shape[:3]).reshape(3, -1)
    table = pd.DataFrame({"episode": episode, "t": t, problem.agent_noun: agent})
    table[list(problem.position_names)] = positions.reshape(len(table), -1)
    if log_prob is not None:
        table["log_prob"] = np.where((t == 0) & (agent == 0), log_prob[episode], np.nan)
    if probabilities is not None:
        padded = np.pad(probabilities, [(0, 0), (0, 1), (0, 0), (0, 0)], constant_values=np.nan)
        moves = pd.DataFrame(padded.reshape(len(table), -1), columns=_move_headings(problem))
        return table.join(moves)
    return table
